"""Bend a route round parked cars. On narrow streets, lane centres are drawn as if none were there."""

import numpy as np

from olcl_gym.conventions import EDGES, START_STEP, Array, ObjectKind
from olcl_gym.kernels.polylines import in_frame, smoothed, tangents, unit_vectors
from olcl_gym.scenarios.lanes import SAME_LEVEL, SPACING
from olcl_gym.scenarios.matching import LoggedPath
from olcl_gym.scenarios.scenario import RoadMap, Tracks
from olcl_gym.scenarios.segments import segments_of

MARGIN = 0.4  # m between the ego's side and a parked car
_KERB_MARGIN = 0.15  # m
# A car that needs more than this blocks the lane, as the tail of a queue does, unless the log gets past it.
_MAX_SHIFT = 1.3  # m
_SLOPE = 0.08  # m sideways for each metre along
_STANDING = 1.5  # m from its first position, which a parked car's track never leaves
_NEAR = 6.0  # m from the route to a car's centre, or to a kerb
_ALONGSIDE = 3.0  # m between the route and the log
_MAX_PASSES = 4


def steer_clear(points: Array, drive: LoggedPath, tracks: Tracks, road_map: RoadMap) -> Array:
    """Evenly spaced route points, moved sideways as little as clears parked cars and keeps to the road."""
    directions = tangents(points)
    normals = directions[:, ::-1] * [-1, 1]
    least, most = _room_between_cars(points, directions, drive, tracks)
    moved = np.flatnonzero((_spread(least) > 0) | (-_spread(-most) < 0))
    if not len(moved):
        return points
    half_width = tracks.size[0, START_STEP, 1] / 2 + _KERB_MARGIN
    right, left = _kerbs(points[moved], normals[moved], road_map)
    least[moved] = np.maximum(least[moved], np.minimum(right + half_width, 0))
    most[moved] = np.minimum(most[moved], np.maximum(left - half_width, 0))
    least, most = _spread(least), -_spread(-most)
    shift = np.where(least < most, np.clip(0, least, most), (least + most) / 2)
    return points + np.pad(smoothed(shift[:, None], 3.0) * normals, [(0, 0), (0, 1)])


def _room_between_cars(
    points: Array, directions: Array, drive: LoggedPath, tracks: Tracks
) -> tuple[Array, Array]:
    """For each point, the least and the most that it may move to the left."""
    least, most = np.full(len(points), -_NEAR), np.full(len(points), _NEAR)
    ego_length, ego_width, _ = tracks.size[0, START_STEP]
    for centre, facing, (length, width, height) in zip(*_parked_cars(tracks), strict=True):
        for at in _passes(points, centre - [0, 0, height / 2]):
            cos, sin = np.abs(in_frame(facing, directions[at]))
            along = (length * cos + width * sin + ego_length) / 2
            across = (length * sin + width * cos + ego_width) / 2
            _, aside = in_frame(centre - points[at], directions[at])
            logged_aside = aside - _logged_shift(drive, points[at], directions[at])
            is_passed = abs(logged_aside) > across - MARGIN
            if not is_passed and across + MARGIN - abs(aside) > _MAX_SHIFT:
                continue
            reach = int(along / SPACING) + 1
            beside = slice(max(at - reach, 0), at + reach + 1)
            if (logged_aside if is_passed else aside) < 0:
                least[beside] = np.maximum(least[beside], aside + across + MARGIN)
            else:
                most[beside] = np.minimum(most[beside], aside - across - MARGIN)
    return least, most


def _passes(points: Array, place: Array) -> Array:
    """The points at which a route comes closest to a place. In a car park it may pass more than once."""
    distances = np.hypot(points[:, 0] - place[0], points[:, 1] - place[1])
    inner = distances[1:-1]
    closest = 1 + np.flatnonzero((inner < _NEAR) & (inner <= distances[:-2]) & (inner < distances[2:]))
    return closest[np.abs(points[closest, 2] - place[2]) < SAME_LEVEL][:_MAX_PASSES]


def _logged_shift(drive: LoggedPath, point: Array, direction: Array) -> float:
    """How far to the left of a route point the log runs, or 0 if it does not come this way."""
    offsets = drive.points - point
    station = np.hypot(offsets[:, 0], offsets[:, 1]).argmin()
    ahead, aside = in_frame(offsets[station], direction)
    is_alongside = (
        abs(ahead) < _ALONGSIDE and abs(aside) < _ALONGSIDE and drive.directions[station] @ direction > 0
    )
    return float(aside) if is_alongside else 0.0


def _parked_cars(tracks: Tracks) -> tuple[Array, Array, Array]:
    """The centre, direction and size of each vehicle that is seen for a second or more and never moves."""
    cars = np.flatnonzero((tracks.kinds == ObjectKind.VEHICLE) & (tracks.valid.sum(axis=1) >= 10))
    cars = cars[cars > 0]
    valid, position = tracks.valid[cars], tracks.position[cars]
    first = position[np.arange(len(cars)), valid.argmax(axis=1), None]
    strayed = np.hypot(position[..., 0] - first[..., 0], position[..., 1] - first[..., 1]) * valid
    cars = cars[strayed.max(axis=1) < _STANDING]
    # Take each box from the step at which the ego is nearest, where perception is most accurate.
    offsets = tracks.position[cars] - tracks.position[0]
    steps = np.where(tracks.valid[cars], np.hypot(offsets[..., 0], offsets[..., 1]), np.inf).argmin(axis=1)
    return tracks.position[cars, steps], unit_vectors(tracks.heading[cars, steps]), tracks.size[cars, steps]


def _spread(bounds: Array) -> Array:
    """Raise lower bounds on the sideways shift until they change no faster than a car can steer."""
    ramp = _SLOPE * SPACING * np.arange(len(bounds))
    forwards = np.maximum.accumulate(bounds + ramp) - ramp
    return np.maximum(forwards, np.maximum.accumulate((bounds - ramp)[::-1])[::-1] + ramp)


def _kerbs(points: Array, normals: Array, road_map: RoadMap) -> tuple[Array, Array]:
    """How far to the left of each point the nearest road edges lie: the right one, then the left."""
    _, starts, ends = segments_of(road_map, EDGES)
    low, high = np.minimum(starts, ends).T.copy(), np.maximum(starts, ends).T.copy()
    kerbs = np.empty((2, len(points)))
    for batch in np.array_split(np.arange(len(points)), len(points) // 32 + 1):
        reach = np.array([_NEAR, _NEAR, SAME_LEVEL])
        above, below = points[batch].min(axis=0) - reach, points[batch].max(axis=0) + reach
        near = np.flatnonzero(((high > above[:, None]) & (low < below[:, None])).all(axis=0))[:20_000]
        start_aside, start_off = in_frame(starts[near] - points[batch, None], normals[batch, None])
        end_aside, end_off = in_frame(ends[near] - points[batch, None], normals[batch, None])
        crosses = (start_off > 0) != (end_off > 0)
        aside = start_aside + (end_aside - start_aside) * start_off / np.where(
            crosses, start_off - end_off, 1
        )
        kerbs[0, batch] = aside.max(axis=1, where=crosses & (aside < 0), initial=-_NEAR)
        kerbs[1, batch] = aside.min(axis=1, where=crosses & (aside >= 0), initial=_NEAR)
    return kerbs[0], kerbs[1]
