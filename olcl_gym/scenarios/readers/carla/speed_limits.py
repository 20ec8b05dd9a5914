"""Speed limits as CARLA applies them: 30 km/h, until a vehicle drives through the trigger of a speed sign."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.kernels.polylines import arc_lengths, interpolate
from olcl_gym.scenarios.readers.carla.boxes import SPEED_SIGN, Box, right_handed
from olcl_gym.scenarios.readers.carla.road import Lane

DEFAULT_LIMIT = 30 / 3.6  # m/s
HALF_WIDTH = 0.92  # m, of the ego: it sets off a trigger as soon as its box touches it
SPACING = 0.5  # m between the route points that are compared with signs and lanes
MOST_POINTS = 4000  # longer routes get a wider spacing


def with_speed_limits(lanes: Sequence[Lane], signs: Iterable[Box], route: Array, origin: Array) -> list[Lane]:
    """The lanes, each with the limit that the ego has at the nearest part of its route.

    A lane has a single limit, so those that pass a sign are cut in two there.
    """
    arcs = arc_lengths(route)
    route = interpolate(np.linspace(0, arcs[-1], min(int(arcs[-1] / SPACING), MOST_POINTS) + 2), arcs, route)
    passed = []
    for sign in signs:
        trigger = right_handed(sign["trigger_volume_location"]) - origin
        reach = max(sign["trigger_volume_extent"][:2]) + HALF_WIDTH
        distances = np.linalg.norm(route - trigger, axis=1)
        if distances.argmin() > 0 and distances.min() < reach:  # at 0, the ego starts past the sign
            passed.append((distances.argmin(), float(sign["type_id"].removeprefix(SPEED_SIGN)) / 3.6))
            lanes = _cut_at(lanes, trigger, reach)
    limits = np.full(len(route), DEFAULT_LIMIT)
    for index, limit in sorted(passed):
        limits[index:] = limit
    return [dataclasses.replace(lane, speed_limit=limits[_nearest_part(route, lane)]) for lane in lanes]


def _cut_at(lanes: Sequence[Lane], place: Array, reach: float) -> list[Lane]:
    """Cut each lane that passes within `reach` of a place. The second halves become new lanes at the end."""
    cut = list(lanes)
    for lane in lanes:
        distances = np.linalg.norm(lane.points - place, axis=1)
        index = int(distances.argmin())
        if distances[index] < reach and 0 < index < len(distances) - 1:
            cut[lane.id] = _stretch(lane, 0, index, id=lane.id, successors=[len(cut)])
            cut.append(_stretch(lane, index, len(distances) - 1, id=len(cut), successors=lane.successors))
    return cut


def _stretch(lane: Lane, first: int, last: int, id: int, successors: list[int]) -> Lane:
    arrays = {name: getattr(lane, name)[first : last + 1] for name in ("points", "forward", "reach")}
    return dataclasses.replace(lane, id=id, successors=successors, marks=lane.marks[first:last], **arrays)


def _nearest_part(route: Array, lane: Lane) -> int:
    """The route point that is nearest to the middle of the stretch along which a lane is closest to it."""
    distances = np.linalg.norm(lane.points[:, None, :2] - route[None, :, :2], axis=2)
    beside = np.flatnonzero(distances.min(axis=1) < distances.min() + 1)
    return int(distances[beside[len(beside) // 2]].argmin())
