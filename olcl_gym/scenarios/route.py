"""Routes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.scenarios.scenario import RoadMap, Route, Tracks


@dataclass(frozen=True)
class Course:
    """A route."""

    route: Route


def derive_route(tracks: Tracks, road_map: RoadMap, paths: Sequence[Array]) -> Course:
    """The logged path, and straight on."""
    valid = tracks.valid[0]
    path = (tracks.position[0] - tracks.size[0] * [0, 0, 0.5])[valid]
    first, last = (np.array([np.cos(h), np.sin(h), 0]) for h in tracks.heading[0, valid][[0, -1]])
    points = [path[0] - 20 * first]
    for point in [*path, path[-1] + 300 * last]:
        if np.hypot(*(point - points[-1])[:2]) > 1:
            points.append(point)
    return Course(Route(np.array(points, np.float32), "log"))


def supplied_route(tracks: Tracks, road_map: RoadMap, points: Array) -> Course:
    """The points as they are."""
    return Course(Route(points, "supplied"))
