"""What NAVSIM's PDM-Closed expects of the others, and which of them are in the way of each of its paths."""

import math

import numpy as np

from olcl_gym.conventions import DT, Array, ObjectKind, Record
from olcl_gym.kernels.geometry import (
    corner,
    footprints_overlap,
    nearest_share,
    norm,
    signed_speed,
    speed_of,
    to_frame,
    within_reach,
)
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.routes import is_red, route_index
from olcl_gym.metrics.official.pdm.course import OFFSETS, Course, arc_on_path, signal_ring, stretch
from olcl_gym.metrics.official.pdm.forecast import SIGHT, climb_of, on_egos_level
from olcl_gym.metrics.official.polygons import ARC, nearest_on, ring_crosses, ring_holds, ring_touches
from olcl_gym.metrics.official.workspace import (
    FORECAST_FRAMES,
    GLANCE,
    LOOK,
    LOOKS,
    MOST_FORECAST,
    Workspace,
)
from olcl_gym.sim.scene import Scene

_MOST_OF_KIND = np.array([0, 50, 25, 10, 50])  # by ObjectKind: only so many of the nearest are seen
_STRIDE = 4  # m between the route's points that tell roughly where an object is
_STRAYING = 3.0  # m by which a simulated proposal may be further from the route than the ego starts


@kernel
def forecast_frames(
    scene: Scene, work: Workspace, ego: Record, frame: Array, arc: float, offset: float, reach: float
) -> None:
    """Move the objects that a proposal could meet along their headings, in strides of `LOOK` steps."""
    count, margin = 0, 0.5 * (_STRIDE + ego.length + ego.width) + abs(offset) + _STRAYING
    for index in range(len(frame)):
        other = frame[index]
        if (
            count < MOST_FORECAST
            and _comes_near(scene, ego, other, arc, reach, margin)
            and _is_seen(ego, frame, other)
        ):
            work.forecast[count] = other
            count += 1
    for step in range(FORECAST_FRAMES):
        work.forecast_starts[step + 1] = (step + 1) * count
    for index in range(count):
        other, climb = work.forecast[index], 0.0
        speed = _forecast_speed(other)
        for step in range(1, FORECAST_FRAMES):
            before, distance = work.forecast[(step - 1) * count + index], speed * (step - step % LOOK) * DT
            if (step - 1) % GLANCE == 0 and speed != 0:
                climb = climb_of(scene, before)
            work.forecast[step * count + index] = other
            later = work.forecast[step * count + index]
            later.x, later.y = other.x + distance * other.cos, other.y + distance * other.sin
            later.z = before.z + climb


@inline
def _forecast_speed(other: Record) -> float:
    return 0.0 if other.kind == ObjectKind.OTHER.value else wide(signed_speed(other))


@inline
def _comes_near(scene: Scene, ego: Record, other: Record, arc: float, reach: float, margin: float) -> bool:
    """Whether an object's forecast passes near the route ahead, on the ego's level."""
    route, travel = scene.route, _forecast_speed(other) * FORECAST_FRAMES * DT + 1e-6
    near = (margin + 0.5 * (other.length + other.width)) ** 2
    for index in range(route_index(route, arc - _STRIDE), route_index(route, arc + reach) + 1, _STRIDE):
        point = route[index]
        if (
            nearest_share(point.x - other.x, point.y - other.y, travel * other.cos, travel * other.sin)[1]
            < near
        ):
            if on_egos_level(scene, ego, other, route[route_index(route, arc)], point):
                return True
    return False


@inline
def _is_seen(ego: Record, frame: Array, other: Record) -> bool:
    squared, nearer = (other.x - ego.x) ** 2 + (other.y - ego.y) ** 2, 0
    for index in range(len(frame) if len(frame) > _MOST_OF_KIND[other.kind] else 0):
        rival = frame[index]
        nearer += rival.kind == other.kind and (rival.x - ego.x) ** 2 + (rival.y - ego.y) ** 2 < squared
    return squared <= SIGHT**2 and nearer < _MOST_OF_KIND[other.kind]


@kernel
def list_leaders(
    scene: Scene, work: Workspace, course: Course, ego: Record, step: int, arc: float, length: float
) -> None:
    """List whatever touches the corridor of each path, at each look, unless the ego starts in it.

    A corridor is as wide as the ego, and runs from its rear axle, `work.corridors[side, 0]`, for `length`.
    """
    count, width = work.forecast_starts[1], wide(ego.width)
    for side in range(len(OFFSETS)):
        work.corridors[side, 1] = work.corridors[side, 0] + length
        for look in range(LOOKS):
            work.leader_counts[side, look] = 0
    for index in range(count):
        first = work.forecast[index]
        if within_reach(ego, first, 0.0) and footprints_overlap(ego, first):
            continue
        looks = LOOKS if _forecast_speed(first) != 0 else 1
        radius = 0.5 * (first.length + first.width + width)
        for look in range(looks):
            other = work.forecast[(look + 1) * LOOK * count + index]
            near, aside = _roughly_on_route(scene.route, other, arc, length)
            if aside > radius + OFFSETS[-1] + _STRIDE:
                continue
            for side in range(len(OFFSETS)):
                nearby = stretch(course, side, near - radius - _STRIDE, near + radius + _STRIDE)
                if _box_in_corridor(work, nearby, side, width, other):
                    place = arc_on_path(course, side, near, wide(other.x), wide(other.y))
                    _list(work, side, look, look + 1 if looks > 1 else LOOKS, index, place)
    for index in range(len(course.signals)):
        ring = signal_ring(course, index)
        if is_red(scene.light_states[step, course.signals[index]]):
            if ring_crosses(ring, ego) or not ring_holds(ring, wide(ego.x), wide(ego.y)):
                for side in range(len(OFFSETS)):
                    if _ring_in_corridor(work, course.paths[side], side, width, ring):
                        _list(work, side, 0, LOOKS, -1 - index, course.signal_arcs[index, side])


@inline
def _roughly_on_route(route: Array, other: Record, arc: float, length: float) -> tuple[float, float]:
    """The arc of a route point near an object, and the distance to that."""
    nearest, least = 0, math.inf
    for index in range(
        route_index(route, arc - _STRIDE), route_index(route, arc + length + 2 * _STRIDE) + 1, _STRIDE
    ):
        squared = wide((route[index].x - other.x) ** 2 + (route[index].y - other.y) ** 2)
        if squared < least:
            nearest, least = index, squared
    return float(nearest), math.sqrt(least)


@kernel
def _list(work: Workspace, side: int, first: int, end: int, index: int, arc: float) -> None:
    for look in range(first, end):
        count = work.leader_counts[side, look]
        if count < MOST_FORECAST:
            work.leaders[side, look, count].index, work.leaders[side, look, count].arc = index, arc
            work.leader_counts[side, look] += 1


@inline
def _corridor_piece(work: Workspace, path: Array, index: int, side: int, width: float) -> bool:
    """Make `work.probes[1]` the corridor along one segment, if it has any. Its two ends are squared off."""
    start, end = work.corridors[side, 0], work.corridors[side, 1]
    if not (start <= path[index, ARC] < path[index + 1, ARC] <= end):
        return False
    is_first = index == 0 or path[index - 1, ARC] < start
    is_last = index + 2 == len(path) or path[index + 2, ARC] > end
    behind, ahead = 0.5 * width * is_first, 0.5 * width * is_last
    piece, length = work.probes[1], path[index + 1, ARC] - path[index, ARC]
    piece.cos, piece.sin = (
        (path[index + 1, 0] - path[index, 0]) / length,
        (path[index + 1, 1] - path[index, 1]) / length,
    )
    middle, piece.length, piece.width = 0.5 * (length + ahead - behind), length + ahead + behind, width
    piece.x, piece.y = path[index, 0] + middle * piece.cos, path[index, 1] + middle * piece.sin
    return True


@inline
def _box_in_corridor(work: Workspace, path: Array, side: int, width: float, other: Record) -> bool:
    for index in range(len(path) - 1):
        if _corridor_piece(work, path, index, side, width) and within_reach(work.probes[1], other, 0.0):
            if footprints_overlap(work.probes[1], other):
                return True
    return False


@inline
def _ring_in_corridor(work: Workspace, path: Array, side: int, width: float, ring: Array) -> bool:
    for index in range(len(path) - 1):
        if _corridor_piece(work, path, index, side, width) and ring_touches(ring, work.probes[1]):
            return True
    return False


@kernel
def nearest_leader(
    work: Workspace, course: Course, side: int, step: int, arc: float, ego: Record
) -> tuple[float, float]:
    """The gap from the ego's box to the nearest leader beyond an arc, or infinity, and its speed."""
    look, gap, speed = step // LOOK - 1, math.inf, 0.0
    for place in range(work.leader_counts[side, look]):
        leader = work.leaders[side, look, place]
        if leader.arc <= arc:
            continue
        if leader.index < 0:
            distance, along = _ring_gap(signal_ring(course, -1 - leader.index), ego), 0.0
        else:
            other = work.forecast[work.forecast_starts[step] + leader.index]
            distance = _box_gap(ego, other) if gap == math.inf or within_reach(ego, other, gap) else math.inf
            is_static = other.kind == ObjectKind.OTHER.value
            along = 0.0 if is_static else wide(speed_of(other) * (other.cos * ego.cos + other.sin * ego.sin))
        if distance < gap:
            gap, speed = distance, along
    return gap, speed


@inline
def _outside(box: Record, x: float, y: float) -> float:
    forward, left = to_frame(box, x, y)
    return norm(max(abs(forward) - 0.5 * box.length, 0.0), max(abs(left) - 0.5 * box.width, 0.0))


@inline
def _box_gap(one: Record, other: Record) -> float:
    if within_reach(one, other, 0.0) and footprints_overlap(one, other):
        return 0.0
    gap = math.inf
    for index in range(4):
        (x, y), (other_x, other_y) = corner(one, index), corner(other, index)
        gap = min(gap, _outside(other, x, y), _outside(one, other_x, other_y))
    return gap


@inline
def _ring_gap(ring: Array, box: Record) -> float:
    if ring_touches(ring, box):
        return 0.0
    gap = math.inf
    for index in range(4):
        x, y = corner(box, index)
        gap = min(gap, nearest_on(ring, x, y)[2])
    for index in range(len(ring)):
        gap = min(gap, _outside(box, ring[index, 0], ring[index, 1]))
    return gap
