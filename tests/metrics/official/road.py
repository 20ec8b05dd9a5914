"""Scenarios and drives on the road of `layout`."""

import numpy as np

from olcl_gym.metrics import measure, select
from olcl_gym.scenarios import Feature, FeatureKind, Light, LightState, ObjectKind, Track, make_scenario
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.prepare import prepare
from tests.metrics.official.layout import LENGTH, LEVER, WIDTH, ego_log, moved, object_log, on_road

CAR, CONE = (4.5, 2.0, 1.5), (0.4, 0.4, 1.0)


def car(x, y=0.0, speed=0.0, heading=0.0, **more):
    return Track.straight(x, y, speed, heading, size=CAR, **more)


def cone(x, y=0.0, **more):
    return Track.straight(x, y, size=CONE, kind=ObjectKind.OTHER, **more)


def ego(speed=10.0, y=0.0, steps=91):
    return Track.straight(LEVER, y, speed, size=(LENGTH, WIDTH, 1.8), steps=steps)


def road(
    log=None, others=(), *, curvature=0.0, lane=3.7, oncoming=True, red=None, limit=11.0, edges=True, extra=()
):
    """A scenario. `red` is where a light's lane of 15 m begins, and the step from which it is red."""
    log, along = log or ego(), np.arange(-50, 220.1, 0.5)

    def line(kind, left, along=along, **more):
        return Feature(kind, on_road(curvature, along, left)[:, :2], **more)

    features = [
        line(FeatureKind.LANE_STREET, 0.0, speed_limit=limit),
        line(FeatureKind.LANE_STREET, lane, along[:: -1 if oncoming else 1], speed_limit=limit),
    ]
    if edges:
        features += [
            line(FeatureKind.EDGE_BOUNDARY, -lane / 2),
            line(FeatureKind.EDGE_BOUNDARY, 1.5 * lane, along[::-1]),
        ]
    lights = []
    if red:
        features.append(line(FeatureKind.LANE_STREET, 0.0, red[0] + np.arange(16.0), speed_limit=limit))
        states = np.where(np.arange(len(log.position)) >= red[1], LightState.STOP, LightState.GO)
        lights.append(Light(len(features) - 1, features[-1].points[0], states))
    return make_scenario("road", log, others, [*features, *extra], lights, route=features[0].points)


def scenario_of(case):
    """The scenario of a stored case. Its lanes are as wide as those that stand in for lane polygons."""
    axle, speeds = ego_log(case)
    cos, sin, slip = np.cos(axle[:, 2]), np.sin(axle[:, 2]), LEVER * case["curvature"]
    velocity = speeds[:, None] * np.column_stack([cos - slip * sin, sin + slip * cos])
    log = Track(moved(axle, LEVER)[:, :2], axle[:, 2], velocity, (LENGTH, WIDTH, 1.8))
    others = []
    for other in case["others"]:
        poses, velocity, valid = object_log(other)
        size, kind = (*other["size"], 1.5), ObjectKind(other["kind"])
        others.append(Track(poses[:, :2], poses[:, 2], velocity, size, valid, kind))
    return road(
        log, others, curvature=case["curvature"], lane=4.1, oncoming=case["oncoming"], red=case["red"]
    )


def driven(scenario, path=None, mode="nonreactive", planned=None):
    """The drive of an ego that follows a `Track` among the scenario's logged traffic."""
    scene = prepare(scenario)
    states = scene.log if path is None else prepare(make_scenario("path", path)).log
    commands = np.zeros((len(states) - 1, 3), np.float32)
    return Drive(scene, mode, states, scene.states, scene.frame_starts, commands, planned)


def scores(drive, family):
    return measure(drive, select([family]))
