"""WOSAC's features of interaction and of the map, by its own definitions and on the unsimplified map.

Boxes are (steps, objects) arrays of STATE, with the scored objects first.
"""

import math

import numpy as np

from olcl_gym.conventions import EDGES, Array, FeatureKind, LightState, Record
from olcl_gym.kernels.geometry import (
    clip,
    corner,
    half_extent,
    norm,
    project_on_segment,
    rotate_into,
    to_frame,
)
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.records import record
from olcl_gym.scenarios.scenario import RoadMap, Scenario
from olcl_gym.scenarios.segments import segments_of

FAR = 1e10  # m
ROUNDING = 0.35  # of a box's shorter side: the radius of its corners
LONGEST_TTC = 5.0  # s
FOLLOWING, SQUARELY_FOLLOWING = math.radians(75), math.radians(10)
SLIGHT_OVERLAP = 0.5  # m
HEIGHT_STRETCH = 3.0
RUN = 32  # road edge segments that share a bounding circle
LOOP = 1.0  # m between the ends of a closed edge

# A piece of road edge, with the indices of its neighbours, or its own where it has none.
EDGE = record(**dict.fromkeys(("x0", "y0", "x1", "y1", "z0", "z1"), "f8"), before="i8", after="i8")


@kernel
def interactions(boxes: Array, valid: Array, speeds: Array, distances: Array, times: Array) -> None:
    """Fill in each scored object's distance to the nearest other, and its time to collision."""
    for step in range(len(boxes)):
        frame = boxes[step]
        for index in range(distances.shape[1]):
            own, nearest, gap, closing = frame[index], FAR, FAR, 0.0
            for place in range(len(frame)):
                other = frame[place]
                if place == index or not valid[step, place]:
                    continue
                reach = 0.5 * (own.length + own.width + other.length + other.width) + nearest
                if valid[step, index] and norm(other.x - own.x, other.y - own.y) < reach:
                    nearest = min(nearest, _rounded_distance(own, other))
                ahead = _gap_to_leader(own, other)
                if ahead < gap:
                    gap, closing = ahead, speeds[step, index] - speeds[step, place]
            distances[step, index] = nearest
            times[step, index] = min(gap / closing, LONGEST_TTC) if closing > 0 else LONGEST_TTC


@inline
def _gap_to_leader(own: Record, other: Record) -> float:
    turn = abs(other.heading - own.heading)  # not wrapped, as in the official code
    if turn > FOLLOWING:
        return FAR
    forward, left = to_frame(own, other.x, other.y)
    gap = forward - 0.5 * own.length - half_extent(other, own.cos, own.sin)
    overlap = 0.5 * own.width + half_extent(other, -own.sin, own.cos) - abs(left)
    leads = gap > 0 and overlap > (0.0 if turn <= SQUARELY_FOLLOWING else SLIGHT_OVERLAP)
    return gap if leads else FAR


@inline
def _core(box: Record) -> tuple[float, float, float]:
    """A rounded box is a smaller box grown by a radius. Returns that box's half sizes, and the radius."""
    radius = ROUNDING * min(box.length, box.width)
    return 0.5 * box.length - radius, 0.5 * box.width - radius, radius


@inline
def _from_core(own: Record, other: Record) -> tuple[float, float]:
    """How far apart two cores are along `own`'s axes, and how near the other's corners come to it."""
    (length, width, _), (other_length, other_width, _) = _core(own), _core(other)
    forward, left = to_frame(own, other.x, other.y)
    cos, sin = rotate_into(own, other.cos, other.sin)
    apart = max(
        abs(forward) - length - other_length * abs(cos) - other_width * abs(sin),
        abs(left) - width - other_length * abs(sin) - other_width * abs(cos),
    )
    nearest = FAR
    for index in range(4):
        along, across = other_length * (1 - (index & 2)), other_width * (1 - 2 * (index & 1))
        x, y = forward + along * cos - across * sin, left + along * sin + across * cos
        nearest = min(nearest, norm(max(abs(x) - length, 0.0), max(abs(y) - width, 0.0)))
    return apart, nearest


@inline
def _rounded_distance(a: Record, b: Record) -> float:
    """The signed distance between two boxes with rounded corners."""
    (apart, nearest), (other_apart, other_nearest) = _from_core(a, b), _from_core(b, a)
    apart = max(apart, other_apart)
    return (min(nearest, other_nearest) if apart > 0 else apart) - _core(a)[2] - _core(b)[2]


@kernel
def edge_distances(boxes: Array, valid: Array, edges: Array, circles: Array, distances: Array) -> None:
    """Fill in how far each scored object's worst corner is beyond the road's edge.

    `circles`, (runs, 3), holds the centre and radius around each `RUN` of `edges`.
    """
    for index in range(distances.shape[1]):
        nearest = 0
        for step in range(len(boxes)):
            box, worst = boxes[step, index], -FAR
            for which in range(4 if valid[step, index] else 0):
                x, y = corner(box, which)
                nearest = _nearest_edge(edges, circles, nearest, x, y, box.z - 0.5 * box.height)
                distance = math.sqrt(project_on_segment(edges[nearest], x, y)[1])
                worst = max(worst, _side(edges, nearest, x, y) * distance)
            distances[step, index] = worst


@inline
def _stretched(edge: Record, x: float, y: float, z: float) -> float:
    share, squared = project_on_segment(edge, x, y)
    return squared + (HEIGHT_STRETCH * (z - edge.z0 - share * (edge.z1 - edge.z0))) ** 2


@inline
def _nearest_edge(edges: Array, circles: Array, guess: int, x: float, y: float, z: float) -> int:
    nearest, best = guess, _stretched(edges[guess], x, y, z) * (1 + 1e-9) + 1e-9
    reach = math.sqrt(best)
    for run in range(len(circles)):
        if (circles[run, 0] - x) ** 2 + (circles[run, 1] - y) ** 2 < (reach + circles[run, 2]) ** 2:
            for index in range(run * RUN, min((run + 1) * RUN, len(edges))):
                squared = _stretched(edges[index], x, y, z)
                if squared < best:
                    nearest, best = index, squared
            reach = math.sqrt(best)
    return nearest


@inline
def _rightness(edge: Record, x: float, y: float) -> float:
    return (x - edge.x0) * (edge.y1 - edge.y0) - (y - edge.y0) * (edge.x1 - edge.x0)


@inline
def _side(edges: Array, index: int, x: float, y: float) -> float:
    """1 to the right of an edge, and -1 to its left. Past a vertex, the adjoining segment counts too."""
    edge = edges[index]
    share = project_on_segment(edge, x, y)[0]
    first = edges[edge.before] if share == 0 else edge
    second = edges[edge.after] if share == 1 else edge
    turns_left = _rightness(first, first.x0 + second.x1 - second.x0, first.y0 + second.y1 - second.y0) < 0
    one, two = _rightness(first, x, y), _rightness(second, x, y)
    return clip(wide(max(one, two) if turns_left else min(one, two)) * FAR, -1.0, 1.0)


def road_edges(road_map: RoadMap) -> tuple[Array, Array]:
    """`EDGE` records, and the circle around each run of them."""
    feature, start, end = segments_of(road_map, EDGES)
    counts = np.bincount(feature, minlength=len(road_map.kinds))
    kept = (start[:, :2] != end[:, :2]).any(axis=1)
    feature, start, end = feature[kept], start[kept], end[kept]
    edges, index = np.empty(len(feature), EDGE), np.arange(len(feature))
    if not len(edges):
        return edges, np.empty((0, 3))
    (edges["x0"], edges["y0"], edges["z0"]), (edges["x1"], edges["y1"], edges["z1"]) = start.T, end.T
    first, last = np.searchsorted(feature, feature), np.searchsorted(feature, feature, "right") - 1
    # The official code pads every edge to the longest one's length, so only that one can wrap around.
    wraps = (counts[feature] == counts.max()) & (np.linalg.norm(start[first] - end[last], axis=1) < LOOP)
    edges["before"] = np.where(index > first, index - 1, np.where(wraps, last, index))
    edges["after"] = np.where(index < last, index + 1, np.where(wraps, first, index))

    low = np.minimum.reduceat(np.minimum(start, end)[:, :2], index[::RUN]).astype(np.float64)
    high = np.maximum.reduceat(np.maximum(start, end)[:, :2], index[::RUN])
    return edges, np.column_stack([(low + high) / 2, np.hypot(*(high - low).T) / 2])


def red_light_runs(scenario: Scenario, xy: Array) -> Array:
    """Where paths, (..., T, 2) from step 0, pass the stop point of a red light in their nearest lane."""
    lights, runs = scenario.lights, np.zeros(xy.shape[:-1], bool)
    red = np.isin(lights.states[: xy.shape[-2]], [LightState.STOP, LightState.ARROW_STOP])
    feature, start, end = segments_of(scenario.road_map, (FeatureKind.LANE_STREET,))
    lane_ids, start, span = scenario.road_map.ids[feature], start[:, :2], (end - start)[:, :2]
    for light in np.flatnonzero(red.any(axis=0) & np.isin(lights.lane_ids, lane_ids)):
        own, stop = np.flatnonzero(lane_ids == lights.lane_ids[light]), lights.stop_points[light, :2]
        past = (xy - stop) @ span[own[_distances(start[own], span[own], stop).argmin()]]
        crossings = np.argwhere((past[..., :-1] < 0) & (past[..., 1:] > 0) & red[1:, light])
        crossings[:, -1] += 1
        for place in map(tuple, crossings):
            # The stop line is unbounded, so most crossings are in other lanes. A sample rules those out.
            distance = _distances(start[own], span[own], xy[place]).min()
            if not (_distances(start[::16], span[::16], xy[place]) < distance).any():
                runs[place] |= lane_ids[_distances(start, span, xy[place]).argmin()] == lights.lane_ids[light]
    return runs


def _distances(start: Array, span: Array, point: Array) -> Array:
    """The official squared distance to segments, which adds the projection where it should subtract it."""
    (x, y), (dx, dy) = (point - start).T, span.T
    share = np.clip((x * dx + y * dy) / np.maximum(dx * dx + dy * dy, 1e-30), 0, 1)
    return (x + share * dx) ** 2 + (y + share * dy) ** 2
