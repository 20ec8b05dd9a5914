"""The kernels behind WOSAC's features. Boxes are (steps, objects) arrays of STATE, scored objects first."""

import math

from olcl_gym.conventions import Array, Record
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
from olcl_gym.sim.types import SEGMENT

FAR = 1e10  # m
ROUNDING = 0.35  # of a box's shorter side: the radius of its corners
LONGEST_TTC = 5.0  # s
FOLLOWING, SQUARELY_FOLLOWING = math.radians(75), math.radians(10)
SLIGHT_OVERLAP = 0.5  # m
HEIGHT_STRETCH = 3.0
RUN = 32  # road edge segments that share a bounding circle

# A piece of road edge, with the indices of its neighbours, or its own where it has none.
EDGE = record(**dict.fromkeys(SEGMENT.names[:6], "f8"), before="i8", after="i8")  # type: ignore[index]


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
    """Half the length and width of what is left of a box without its rounding, and the radius of that."""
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
    """1 to the right of an edge, and -1 to its left. Past a vertex, the neighbour has a say."""
    edge = edges[index]
    share = project_on_segment(edge, x, y)[0]
    first = edges[edge.before] if share == 0 else edge
    second = edges[edge.after] if share == 1 else edge
    turns_left = _rightness(first, first.x0 + second.x1 - second.x0, first.y0 + second.y1 - second.y0) < 0
    one, two = _rightness(first, x, y), _rightness(second, x, y)
    return clip(wide(max(one, two) if turns_left else min(one, two)) * FAR, -1.0, 1.0)
