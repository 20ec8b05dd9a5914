"""Thin a map's polylines to the few points that shape them."""

import dataclasses

import numpy as np

from olcl_gym.conventions import EDGES, Array
from olcl_gym.kernels.jit import kernel
from olcl_gym.scenarios.scenario import Polylines, RoadMap

EDGE_TOLERANCE = 0.03  # m; tighter, because road edges decide whether the ego is off the road
TOLERANCE = 0.05  # m, for everything else
# Douglas-Peucker is quadratic on a zigzag. Below this depth points are simply kept, which bounds the work.
_MAX_DEPTH = 64
_TOLERANCE_BY_KIND = np.where(np.isin(np.arange(256), EDGES), EDGE_TOLERANCE, TOLERANCE)
_DETAIL_TOLERANCES = {"left_borders": TOLERANCE, "right_borders": TOLERANCE, "drivable_areas": EDGE_TOLERANCE}


def simplify(road_map: RoadMap) -> RoadMap:
    """The same features, each within its tolerance of the original in three dimensions.

    The points are a subset of the original ones, ends included. Simplifying twice changes nothing.
    """
    features = Polylines(road_map.points, road_map.starts)
    thin = simplify_lines(features, _TOLERANCE_BY_KIND[road_map.kinds])
    changes: dict = {} if thin is features else {"points": thin.points, "starts": thin.starts}
    for name, tolerance in _DETAIL_TOLERANCES.items():
        lines = getattr(road_map, name)
        if lines is not None and (thin := simplify_lines(lines, tolerance)) is not lines:
            changes[name] = thin
    return dataclasses.replace(road_map, **changes) if changes else road_map


def simplify_lines(lines: Polylines, tolerance: float | Array) -> Polylines:
    """Douglas-Peucker, with one tolerance in metres or one for each line. Unchanged lines are not copied."""
    keep, starts = np.zeros(len(lines.points), np.bool_), np.zeros(len(lines.starts), np.int32)
    pending = np.empty((_MAX_DEPTH + 2, 3), np.int64)
    _mark(lines.points, lines.starts, np.full(len(lines), tolerance), pending, keep, starts)
    return lines if starts[-1] == len(keep) else Polylines(lines.points.compress(keep, axis=0), starts)


@kernel
def _mark(
    points: Array, starts: Array, tolerances: Array, pending: Array, keep: Array, new_starts: Array
) -> None:
    for feature in range(len(tolerances)):
        first, last = starts[feature], starts[feature + 1] - 1
        if last < first:
            new_starts[feature + 1] = new_starts[feature]
            continue
        keep[first] = keep[last] = True
        kept = 2 if last > first else 1
        pending[0, 0], pending[0, 1], pending[0, 2] = first, last, 0
        count = 1
        while count > 0:
            count -= 1
            low, high, depth = pending[count, 0], pending[count, 1], pending[count, 2]
            if depth == _MAX_DEPTH:
                for index in range(low + 1, high):
                    keep[index] = True
                    kept += 1
                continue
            split = _farthest(points, low, high, tolerances[feature])
            if split >= 0:
                keep[split] = True
                kept += 1
                pending[count, 1], pending[count, 2] = split, depth + 1
                pending[count + 1, 0], pending[count + 1, 1], pending[count + 1, 2] = split, high, depth + 1
                count += 2
        new_starts[feature + 1] = new_starts[feature] + kept


@kernel
def _farthest(points: Array, low: int, high: int, tolerance: float) -> int:
    """The point between two others that is farthest from their chord, or -1 if all are within tolerance."""
    x, y, z = np.float64(points[low, 0]), np.float64(points[low, 1]), np.float64(points[low, 2])
    dx, dy, dz = points[high, 0] - x, points[high, 1] - y, points[high, 2] - z
    scale = 1.0 / (dx * dx + dy * dy + dz * dz + 1e-18)
    farthest, worst = -1, tolerance * tolerance
    for index in range(low + 1, high):
        px, py, pz = points[index, 0] - x, points[index, 1] - y, points[index, 2] - z
        share = (px * dx + py * dy + pz * dz) * scale
        share = 0.0 if share < 0.0 else 1.0 if share > 1.0 else share
        px, py, pz = px - share * dx, py - share * dy, pz - share * dz
        distance = px * px + py * py + pz * pz
        if distance > worst:
            farthest, worst = index, distance
    return farthest
