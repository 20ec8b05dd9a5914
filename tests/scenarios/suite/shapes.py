"""Scenes of the suite, and their geometry in Shapely, which shares no code with the generator."""

import functools

import numpy as np
import shapely

from olcl_gym.conventions import EDGES
from olcl_gym.scenarios.suite import SITUATIONS, generate

DRAWS = 6


@functools.cache
def scenes_of(situation):
    """Several draws of a situation: from both splits, and with small and large indices and seeds."""
    first = list(SITUATIONS).index(situation)
    return [
        generate(first + len(SITUATIONS) * draw**12, ("test", "train")[draw % 2], seed=draw // 2 * 10**draw)
        for draw in range(DRAWS)
    ]


def all_scenes():
    return [scene for situation in SITUATIONS for scene in scenes_of(situation)]


def boxes(position, heading, size):
    """Polygons of any shape, from arrays with a last axis of x, y and of length, width."""
    corners = (size[..., :1] * [1, 1, -1, -1] + 1j * size[..., 1:2] * [1, -1, -1, 1]) / 2
    corners = corners * np.exp(1j * heading[..., None]) + position[..., :1] + 1j * position[..., 1:2]
    return shapely.polygons(np.stack([corners.real, corners.imag], axis=-1))


def logged_boxes(scene):
    """(N, T) polygons."""
    return boxes(scene.tracks.position, scene.tracks.heading, scene.tracks.size)


def lines(scene, kinds):
    """The map's features of some kinds, by index."""
    found = np.flatnonzero(np.isin(scene.road_map.kinds, kinds))
    return {feature: shapely.LineString(scene.road_map.polyline(feature)[:, :2]) for feature in found}


def road(scene):
    area = shapely.MultiPolygon([shapely.Polygon(edge) for edge in lines(scene, EDGES).values()])
    shapely.prepare(area)
    return area


def speeds(scene):
    """(N, T) m/s."""
    return np.linalg.norm(scene.tracks.velocity.astype(float), axis=-1)
