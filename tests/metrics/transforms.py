"""The same scene, seen another way. Each function gives a scenario whose tags are derived afresh."""

import dataclasses

import numpy as np

from olcl_gym.conventions import EDGES, ObjectKind
from olcl_gym.scenarios.assemble import assemble


def rebuilt(scenario, place=lambda points: points, **changes):
    """The scenario with some parts replaced, and with every (..., 3) position passed through `place`."""
    scenario = dataclasses.replace(scenario, **changes)
    tracks, road_map, lights = scenario.tracks, scenario.road_map, scenario.lights
    return assemble(
        scenario.id,
        dataclasses.replace(tracks, position=place(tracks.position)),
        dataclasses.replace(road_map, points=place(road_map.points)),
        dataclasses.replace(lights, stop_points=place(lights.stop_points)),
        route=place(scenario.route.points),
        origin=(0, 0, 0),
    )


def turned(scenario, angle):
    cos, sin, tracks = np.cos(angle), np.sin(angle), scenario.tracks
    matrix = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    velocity = tracks.velocity @ matrix[:2, :2]
    tracks = dataclasses.replace(tracks, heading=tracks.heading + angle, velocity=velocity)
    return rebuilt(scenario, lambda points: points @ matrix, tracks=tracks)


def shifted(scenario, offset):
    return rebuilt(scenario, lambda points: points + offset)


def mirrored(scenario):
    """The scene in left-hand traffic. Road edges are reversed, to keep the road on their left."""
    tracks, road_map = scenario.tracks, scenario.road_map
    points = road_map.points.copy()
    for feature in np.flatnonzero(np.isin(road_map.kinds, EDGES)):
        points[road_map.starts[feature] : road_map.starts[feature + 1]] = road_map.polyline(feature)[::-1]
    return rebuilt(
        scenario,
        lambda points: points * [1, -1, 1],
        tracks=dataclasses.replace(tracks, heading=-tracks.heading, velocity=tracks.velocity * [1, -1]),
        road_map=dataclasses.replace(road_map, points=points),
    )


def tilted(scenario, grade):
    """The scene on a hill that rises by `grade` in the direction in which the ego starts."""
    heading = scenario.tracks.heading[0, 10]
    slope = grade * np.array([np.cos(heading), np.sin(heading)])
    return rebuilt(scenario, lambda points: points + (points[..., :2] @ slope)[..., None] * [0, 0, 1])


def with_far_car(scenario):
    """The scene with one more car, which does 30 m/s 4 km away."""
    tracks, steps = scenario.tracks, np.arange(scenario.num_steps)
    car = {
        "kinds": ObjectKind.VEHICLE,
        "position": [4000, 0, 0.8] + steps[:, None] * [3, 0, 0],
        "heading": 0,
        "velocity": (30, 0),
        "size": (4.5, 2, 1.6),
        "valid": True,
        "scored": False,
    }
    columns = {name: np.insert(getattr(tracks, name), len(tracks.ids), car[name], axis=0) for name in car}
    return rebuilt(scenario, tracks=dataclasses.replace(tracks, ids=(*tracks.ids, "far"), **columns))
