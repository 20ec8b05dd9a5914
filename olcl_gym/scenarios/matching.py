"""Which lane the ego drove in, metre by metre: the cheapest sequence of lanes, by Viterbi's algorithm."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from olcl_gym.conventions import DT, Array
from olcl_gym.errors import ScenarioError
from olcl_gym.kernels.polylines import arc_lengths, in_frame, interpolate, smoothed, unit_vectors
from olcl_gym.scenarios.lanes import OFF_LANE, SAME_LEVEL, SPACING, Lanes
from olcl_gym.scenarios.limits import MAX_DRIVE
from olcl_gym.scenarios.scenario import Tracks

_MOVED = 0.5  # m: anything less may be the jitter of a car at rest
_REACH = 3.0  # m from the ego to the lanes that are considered
_MAX_OPTIONS = 8  # lanes for each station
_BATCH = 24  # stations that share one search of the map
_MAX_NEARBY = 20_000  # samples in one search; only a map of lanes piled on one another has more
# Costs, in square metres off a lane's centre at one station.
_OFF_LANE_COST = 4.5  # just above that of straddling two wide lanes
_HEADING_COST = 16.0  # per square radian
_SUPPLIED_BONUS = 1.0
_CHANGE_COST = 8.0  # of moving to a lane that does not follow on, or off or onto the lanes
_OVERLAP_COST = 2.0  # the same, where the two lanes lie on top of each other


@dataclass(frozen=True)
class LoggedPath:
    """The ego's logged path as stations about a metre apart. Reversing and standing are left out."""

    points: Array  # (K, 3) m, on the road surface
    directions: Array  # (K, 2)
    speeds: Array  # (K,) m/s


@dataclass(frozen=True)
class Match:
    """Where each station of a drive lies on the lanes."""

    samples: Array  # (K,) the nearest sample of the lane driven, or OFF_LANE
    points: Array  # (K, 3) m, on the lane's centre line, or else on the log
    gaps: dict[int, Array]  # station: (3,) m, the sideways jump where it does not follow on from the last


class _Option(NamedTuple):
    cost: float
    sample: int = OFF_LANE
    lane: int = OFF_LANE
    aside: float = 0.0  # m from the lane's centre to the ego, to the left
    at_start: bool = False
    at_end: bool = False


def logged_path(tracks: Tracks) -> LoggedPath:
    """The ego's path over the steps at which it is valid."""
    steps = np.flatnonzero(tracks.valid[0])
    points = tracks.position[0, steps] - tracks.size[0, steps] * [0, 0, 0.5]
    directions = unit_vectors(tracks.heading[0, steps].astype(float))
    kept = _advancing(points, directions)
    arcs = arc_lengths(points[kept])
    if arcs[-1] > MAX_DRIVE:
        raise ScenarioError(
            f"the ego drives {arcs[-1]:,.0f} m, which is over the limit of {MAX_DRIVE:,.0f} m"
        )
    speeds = np.gradient(arcs, steps[kept] * DT) if len(kept) > 1 else np.zeros(1)
    at = np.linspace(0, arcs[-1], round(arcs[-1] / SPACING) + 1)
    stations = interpolate(at, arcs, np.column_stack([points[kept], directions[kept], speeds]))
    directions = unit_vectors(np.arctan2(stations[:, 4], stations[:, 3]))
    return LoggedPath(smoothed(stations[:, :3], 1.0), directions, stations[:, 5])


def _advancing(points: Array, directions: Array) -> list[int]:
    """The steps that take the ego forward. When it reverses, the steps that it backs over are dropped."""
    x, y = points[:, :2].T.tolist()
    kept = [0]
    for step, (cos, sin) in enumerate(directions.tolist()):
        while kept and (ahead := (x[step] - x[kept[-1]]) * cos + (y[step] - y[kept[-1]]) * sin) < -_MOVED:
            kept.pop()
        if not kept or ahead > _MOVED:
            kept.append(step)
    return kept


def match_lanes(drive: LoggedPath, lanes: Lanes) -> Match:
    """The lanes that the drive follows. Only geometry is used, so maps need not say how lanes connect."""
    chosen = _cheapest(_options(drive, lanes))
    samples = np.array([option.sample for option in chosen])
    points, on_lane = drive.points.copy(), samples != OFF_LANE
    centres, directions = lanes.points[samples[on_lane]], lanes.directions[samples[on_lane]]
    centres[:, :2] += in_frame(points[on_lane] - centres, directions)[0][:, None] * directions
    points[on_lane] = centres
    courses = drive.directions.copy()
    courses[on_lane] = directions
    jumps = [k for k in range(1, len(chosen)) if _change_cost(chosen[k - 1], chosen[k]) > 0]
    gaps = {}
    for k in jumps:
        course = courses[k - 1] + courses[k]
        normal = np.array([-course[1], course[0], 0]) / max(np.hypot(*course), 1e-9)
        climb = (points[k, 2] - drive.points[k, 2]) - (points[k - 1, 2] - drive.points[k - 1, 2])
        gaps[k] = (points[k] - points[k - 1]) @ normal * normal + [0, 0, climb]
    return Match(samples, points, gaps)


def _options(drive: LoggedPath, lanes: Lanes) -> list[list[_Option]]:
    """List the candidates at each station: being off the lanes, and the best few lanes that pass it."""
    options = [[_Option(_OFF_LANE_COST)] for _ in drive.points]
    for start in range(0, len(options), _BATCH):
        points, directions = drive.points[start : start + _BATCH], drive.directions[start : start + _BATCH]
        nearby = lanes.near(points, _REACH)[:_MAX_NEARBY]
        offsets = points[:, None] - lanes.points[nearby]
        ahead, aside = in_frame(offsets, lanes.directions[nearby])
        aligned = directions @ lanes.directions[nearby].T
        passes = (np.abs(ahead) < 0.75 * SPACING) & (np.abs(aside) < _REACH) & (aligned > 0.5)
        pairs = np.nonzero(passes & (np.abs(offsets[..., 2]) < SAME_LEVEL))
        samples = nearby[pairs[1]]
        lane = lanes.lane[samples]
        costs = aside[pairs] ** 2 + _HEADING_COST * 2 * (1 - aligned[pairs])
        costs -= _SUPPLIED_BONUS * (lanes.features[lane] < 0)
        at_start, at_end = samples - lanes.first[lane] < 2, lanes.last[lane] - samples < 2
        order = np.argsort(costs + 0.1 * np.abs(ahead[pairs]), kind="stable")[: 4 * _MAX_OPTIONS * _BATCH]
        columns = (pairs[0] + start, costs, samples, lane, aside[pairs], at_start, at_end)
        seen = set()
        for station, *option in zip(*(column[order].tolist() for column in columns), strict=True):
            if (station, option[2]) not in seen and len(options[station]) <= _MAX_OPTIONS:
                seen.add((station, option[2]))
                options[station].append(_Option(*option))
    return options


def _change_cost(before: _Option, after: _Option) -> float:
    if before.lane == after.lane:
        return 0.0
    if OFF_LANE in (before.lane, after.lane) or abs(before.aside - after.aside) > 0.5:
        return _CHANGE_COST
    return 0.0 if before.at_end and after.at_start else _OVERLAP_COST


def _cheapest(options: list[list[_Option]]) -> list[_Option]:
    totals, history = [option.cost for option in options[0]], []
    for earlier, later in itertools.pairwise(options):
        best = []
        for after in later:
            lowest, origin = math.inf, 0
            for index, total in enumerate(totals):
                if total < lowest and (total := total + _change_cost(earlier[index], after)) < lowest:
                    lowest, origin = total, index
            best.append((lowest + after.cost, origin))
        totals = [total for total, _ in best]
        history.append(best)
    picks = [totals.index(min(totals))]
    for best in reversed(history):
        picks.append(best[picks[-1]][1])
    return [choices[pick] for choices, pick in zip(options, reversed(picks), strict=True)]
