"""Derive where the ego should go from the lanes that it drove, without giving away where its log stops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from olcl_gym.conventions import DT, Array
from olcl_gym.kernels.polylines import arc_lengths, in_frame, interpolate, smoothed, smoothstep, tangents
from olcl_gym.scenarios.check import check_route
from olcl_gym.scenarios.clearance import steer_clear
from olcl_gym.scenarios.lanes import OFF_LANE, SPACING, Lanes, Leg
from olcl_gym.scenarios.limits import MAX_DRIVE
from olcl_gym.scenarios.matching import LoggedPath, Match, logged_path, match_lanes
from olcl_gym.scenarios.scenario import RoadMap, Route, Tracks

BEHIND = 20.0  # m of route before the ego's first position
LENGTH_PER_10_S = 500.0  # m of route for every 10 s of log or part of it, however far the ego drove
_LEAST_BEYOND = 100.0  # m after the log's end; only a mean speed above 40 m/s needs the route lengthened
_OVERRUN = 5.0  # m that a log may run past the end of a supplied route
_SPARE = 60.0  # m of extra route beyond each end, which keeps the edge effects of smoothing out of it
_TIGHT = 0.2  # 1/m: the curvature above which a corner is widened
_EASING_TIME = 2.5  # s before and after the middle of a lane change
_EASING_RANGE = (6.0, 40.0)  # m


@dataclass(frozen=True)
class Course:
    """A route, with the logged path and the lanes that were matched to it. Tags are derived from these."""

    route: Route
    drive: LoggedPath
    features: Array  # map indices of the lanes that the ego drove
    changes_lane: bool


def derive_route(tracks: Tracks, road_map: RoadMap, paths: Sequence[Array] = ()) -> Course:
    """Derive a route. It prefers the closest of `paths`, then lane centres, then the log itself."""
    drive = logged_path(tracks)
    lanes = Lanes(road_map, _closest_path(drive, paths))
    match = match_lanes(drive, lanes)
    length = min(LENGTH_PER_10_S * math.ceil((tracks.valid.shape[1] - 1) * DT / 10), MAX_DRIVE)
    while length < BEHIND + len(drive.points) * SPACING + _LEAST_BEYOND:
        length += LENGTH_PER_10_S
    points, start = _join(drive, match, lanes, length)
    followed = lanes.features[lanes.lane[match.samples[match.samples != OFF_LANE]]]
    source = "supplied" if (followed < 0).any() else "lanes" if len(followed) else "log"
    points = _rounded(points)
    if source != "log":
        points = steer_clear(points, drive, tracks, road_map)
    arcs = arc_lengths(points)
    points = interpolate(arcs[start] - BEHIND + np.arange(0, length + SPACING / 2, SPACING), arcs, points)
    return _course(Route(points.astype(np.float32), source), drive, match, lanes)


def supplied_route(tracks: Tracks, road_map: RoadMap, points: Array) -> Course:
    """A route through exactly these points, unless it runs out before the log does and has to be extended."""
    check_route(Route(points, "supplied"))
    points = points[np.append(True, np.diff(points[:, :2], axis=0).any(axis=1))]
    drive = logged_path(tracks)
    last_step = points[-1, :2] - points[-2, :2]
    overrun, _ = in_frame(drive.points[-1] - points[-1], last_step / np.hypot(*last_step))
    if overrun > _OVERRUN and arc_lengths(points)[-1] < BEHIND + len(drive.points) * SPACING:
        return derive_route(tracks, road_map, [points])
    lanes = Lanes(road_map)
    return _course(Route(points, "supplied"), drive, match_lanes(drive, lanes), lanes)


def _closest_path(drive: LoggedPath, paths: Sequence[Array]) -> list[Array]:
    """The one path that stays closest to the drive, if there are any."""
    probes = drive.points[:: len(drive.points) // 20 + 1, None, :2]
    usable = [path for path in paths if (path[:, :2] != path[:1, :2]).any()]
    for path in usable:
        check_route(Route(path, "supplied"))
    misses = [np.linalg.norm(probes - path[:, :2], axis=2).min(axis=1).sum() for path in usable]
    return [usable[np.argmin(misses)]] if usable else []


def _join(drive: LoggedPath, match: Match, lanes: Lanes, length: float) -> tuple[Array, int]:
    """Evenly spaced points before, along and after the drive, and the index at which the drive starts."""

    def follow(station: int, distance: float, sign: int) -> list[Leg]:
        point, sample = match.points[station], match.samples[station]
        return lanes.follow(point, drive.directions[station], sample, distance + _SPARE, sign)

    before, after = follow(0, BEHIND, -1), follow(-1, length - len(drive.points) * SPACING, 1)
    behind, ahead = (np.concatenate([leg.points for leg in legs]) for legs in (before, after))
    points = np.concatenate([behind[::-1], match.points, ahead])
    start, end = len(behind), len(points) - len(ahead)
    jumps = [(start + station, gap) for station, gap in match.gaps.items()]
    for legs, origin, sign in ((before, start, -1), (after, end, 1)):
        places = np.cumsum([0, *(len(leg.points) for leg in legs[:-1])])
        jumps += [(origin + sign * place, sign * leg.gap) for place, leg in zip(places, legs, strict=True)]
    for place, gap in jumps:
        if gap.any():
            _ease(points, place, gap, drive.speeds[min(max(place - start, 0), len(drive.speeds) - 1)])
    arcs = arc_lengths(points)
    first = int(arcs[start] / SPACING)
    at = np.arange(arcs[start] - first * SPACING, arcs[-1], SPACING)
    return interpolate(at, arcs, points), first


def _ease(points: Array, place: int, gap: Array, speed: float) -> None:
    """Spread a sideways jump, just before `place`, over the distance of an unhurried lane change."""
    reach = int(min(max(speed * _EASING_TIME, _EASING_RANGE[0]), _EASING_RANGE[1]) / SPACING)
    indices = np.arange(max(place - reach, 0), min(place + reach, len(points)))
    share = smoothstep((indices - place + 0.5 + reach) / (2 * reach)) - (indices >= place)
    points[indices] += share[:, None] * gap


def _rounded(points: Array) -> Array:
    """Smooth kinks away, and widen corners that the map draws tighter than a car can turn."""
    points = smoothed(points, 1.5)
    curvature = np.hypot(*np.gradient(tangents(points), SPACING, axis=0).T)
    is_tight = curvature > _TIGHT
    if not is_tight.any():
        return points
    share = smoothed(np.convolve(is_tight, np.ones(15), "same").clip(0, 1)[:, None], 3.0)
    return points + share * (smoothed(points, 3.0) - points)


def _course(route: Route, drive: LoggedPath, match: Match, lanes: Lanes) -> Course:
    on_lane = np.flatnonzero(match.samples != OFF_LANE)
    samples = match.samples[on_lane]
    # A lane change is a sideways step between lanes that run side by side, at stations close together.
    directions = lanes.directions[samples]
    _, aside = in_frame(np.diff(match.points[on_lane], axis=0), directions[:-1])
    parallel = (directions[1:] * directions[:-1]).sum(axis=1) > 0.97
    changes = (np.abs(aside) > 2.0) & parallel & (np.diff(on_lane) < 15)
    return Course(route, drive, lanes.features[lanes.lane[samples]], bool(changes.any()))
