"""The map and the route in the planner's view. `origin` is the state whose frame the view is in."""

import math

import numpy as np

from olcl_gym.conventions import Array, LightState, Record
from olcl_gym.kernels.geometry import nearest_share, norm, on_same_level, rotate_into, to_frame
from olcl_gym.kernels.jit import inline, kernel, narrow, wide
from olcl_gym.kernels.routes import HALF_LANE, lane_cost, route_point, route_position
from olcl_gym.sim.roads import ground_near, underside
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.view.arrays import (
    GOAL_DISTANCE,
    MAP_RANGE,
    ROUTE_SPACING,
    Viewer,
    Views,
    clear,
    flat,
    rank,
)
from olcl_gym.sim.view.atlas import DX, DY, DZ, X, Y, Z
from olcl_gym.sim.view.guide import ROAD_WIDTH, Guide

LEFT, STRAIGHT, RIGHT, UNKNOWN = range(4)  # NAVSIM's driving commands
COMMAND_AHEAD, COMMAND_ASIDE = 20.0, 2.0  # m
_MOST_LANES_AHEAD = 32  # that are followed for the command, in case they form a ring
_NOWHERE = narrow(np.inf).view(np.uint32)  # type: ignore[attr-defined]


@kernel
def measure_shapes(scene: Scene, guide: Guide, origin: Record, squared: Array, keys: Array) -> None:
    """Write each shape's squared distance, or infinity if its nearest point is on another level."""
    x, y = origin.x, origin.y
    ground = narrow(ground_near(scene, wide(x), wide(y), underside(origin)))
    segments, owners, least = guide.segments, guide.owners, squared.view(np.uint32)
    xs, ys, zs, dxs, dys, dzs = (
        segments[X],
        segments[Y],
        segments[Z],
        segments[DX],
        segments[DY],
        segments[DZ],
    )
    # A distance sorts as its bits do, and the lowest bit carries whether the segment is on another level.
    for index in range(len(owners)):
        share, distance = nearest_share(x - xs[index], y - ys[index], dxs[index], dys[index])
        is_level = on_same_level(zs[index] + share * dzs[index] - ground, math.sqrt(distance))
        keys[index] = (narrow(distance).view(np.uint32) | 1) - is_level  # type: ignore[attr-defined]
    for shape in range(len(guide.shapes)):
        least[shape] = _NOWHERE
    for index in range(len(owners)):
        least[owners[index]] = min(least[owners[index]], keys[index])
    for shape in range(len(guide.shapes)):
        least[shape] = _NOWHERE if least[shape] & 1 else least[shape]


@kernel
def _show(shapes: Array, order: Array, origin: Record, out: Array, mask: Array) -> None:
    """Copy the rows of `shapes` that `order` lists to the start of a flat `out`, in the view's frame."""
    size = shapes.shape[1]
    for row in range(len(order)):
        source, target = shapes[order[row]], out[row * size :]
        for index in range(size):
            target[index] = source[index]
    # One long loop over all points fills the vector registers, which a loop for each shape would not.
    x, y, cos, sin = origin.x, origin.y, origin.cos, origin.sin
    for point in range(len(order) * size // 2):
        dx, dy = out[2 * point] - x, out[2 * point + 1] - y
        out[2 * point], out[2 * point + 1] = dx * cos + dy * sin, dy * cos - dx * sin
    clear(out[len(order) * size :])
    for row in range(len(mask)):
        mask[row] = row < len(order)


@inline
def _show_nearest(
    shapes: Array, first: int, limit: float, origin: Record, out: Array, mask: Array, work: tuple
) -> Array:
    """Show the nearest of some shapes, which begin at number `first`, and return which those are."""
    squared, buckets, order = work
    count = rank(squared[first : first + len(shapes)], limit, len(mask), buckets, order) if len(mask) else 0
    _show(shapes, order[:count], origin, flat(out), mask)
    return order[:count]


@kernel
def view_map(
    views: Views, viewer: Viewer, index: int, lights: Array, guide: Guide, origin: Record, work: tuple
) -> None:
    """Write lanes, edges, lines and crosswalks, once `measure_shapes` has run. `lights` are their states."""
    limit, first = wide(viewer.metres[MAP_RANGE]), len(guide.lanes)
    shown = _show_nearest(guide.lanes, 0, limit, origin, views.lanes[index], views.lanes_mask[index], work)
    _describe_lanes(views, index, lights, guide, shown, work[1])

    edges, lines = guide.pieces[: guide.edge_count], guide.pieces[guide.edge_count :]
    _show_nearest(edges, first, limit, origin, views.edges[index], views.edges_mask[index], work)
    first += len(edges)
    shown = _show_nearest(lines, first, limit, origin, views.lines[index], views.lines_mask[index], work)
    kinds = views.line_kinds[index]
    for row in range(len(kinds)):
        kinds[row] = guide.shapes[first + shown[row]].kind if row < len(shown) else 0
    first += len(lines)
    mask = views.crosswalks_mask[index]
    _show_nearest(guide.crosswalks, first, limit, origin, views.crosswalks[index], mask, work)


@inline
def _describe_lanes(
    views: Views, index: int, lights: Array, guide: Guide, shown: Array, states: Array
) -> None:
    clear(states[: len(guide.lanes)])
    for light in range(len(lights)):
        if guide.light_lanes[light] >= 0 and lights[light] != LightState.UNKNOWN.value:
            states[guide.light_lanes[light]] = lights[light]
    kinds, lane_lights = views.lane_kinds[index], views.lane_lights[index]
    limits, has_limit = views.lane_speed_limits[index], views.lane_speed_limits_mask[index]
    on_route, in_junction = views.lane_on_route[index], views.lane_in_junction[index]
    for row in range(len(shown)):
        lane = guide.shapes[shown[row]]
        kinds[row], lane_lights[row] = lane.kind, states[shown[row]]
        has_limit[row] = not math.isnan(lane.speed_limit)
        limits[row] = lane.speed_limit if has_limit[row] else narrow(0)
        on_route[row], in_junction[row] = guide.on_route[shown[row]], lane.in_junction
    for row in range(len(shown), len(kinds)):
        kinds[row], lane_lights[row], limits[row] = 0, 0, 0.0
        has_limit[row], on_route[row], in_junction[row] = False, False, False


@kernel
def view_stops(
    views: Views, viewer: Viewer, index: int, scene: Scene, lights: Array, origin: Record, work: tuple
) -> None:
    """Write the nearest stop lines, the route's first. A light is left out while its state is unknown."""
    squared, buckets, order = work
    lines, rows, states = scene.stop_lines, views.stops[index], views.stop_lights[index]
    ground = ground_near(scene, wide(origin.x), wide(origin.y), underside(origin))
    limit = wide(viewer.metres[MAP_RANGE])
    for place in range(len(lines)):
        line = lines[place]
        distance = norm(line.x - origin.x, line.y - origin.y)
        is_known = line.light < 0 or lights[line.light] != LightState.UNKNOWN.value
        is_shown = is_known and distance < limit and on_same_level(line.z - ground, distance)
        squared[place] = (distance + (0.0 if line.on_route else limit)) ** 2 if is_shown else np.inf
    count = rank(squared[: len(lines)], 2 * limit, len(rows), buckets, order)
    for row in range(len(rows)):
        views.stops_mask[index, row], states[row], views.stop_on_route[index, row] = row < count, 0, False
        if row < count:
            line = lines[order[row]]
            rows[row, 0], rows[row, 1] = to_frame(origin, line.x, line.y)
            rows[row, 2], rows[row, 3] = rotate_into(origin, line.cos, line.sin)
            states[row] = lights[line.light] if line.light >= 0 else 0
            views.stop_on_route[index, row] = line.on_route
    clear(rows[count:])


@kernel
def view_route(views: Views, viewer: Viewer, index: int, route: Array, arc: float, origin: Record) -> None:
    """Write the route line and the goal, given the origin's arc."""
    rows, mask, end = views.route[index], views.route_mask[index], len(route) - 1.0
    limits, has_limit = views.route_speed_limits[index], views.route_speed_limits_mask[index]
    for row in range(len(rows)):
        at = arc + row * viewer.metres[ROUTE_SPACING]
        point = route_point(route, at)
        mask[row], has_limit[row] = at <= end, at <= end and not math.isnan(point.speed_limit)
        limits[row] = point.speed_limit if has_limit[row] else narrow(0)
        if at <= end:
            x, y = route_position(route, at, 0.0)
            rows[row, 0], rows[row, 1] = to_frame(origin, x, y)
            rows[row, 2], rows[row, 3] = rotate_into(origin, point.cos, point.sin)
        else:
            clear(rows[row])
    if views.goal.shape[1]:
        x, y = route_position(route, min(arc + viewer.metres[GOAL_DISTANCE], end), 0.0)
        views.goal[index, 0], views.goal[index, 1] = to_frame(origin, x, y)


@kernel
def driving_command(guide: Guide, route: Array, arc: float, origin: Record, squared: Array) -> int:
    """NAVSIM's command: to which side the ego's own lane of the route has gone, 20 m on.

    Where the ego is in no lane of the route, the route line stands in for one.
    """
    segment, share = _own_lane(guide, origin, squared)
    if segment >= 0:
        x, y = _along_lanes(guide, segment, share)
    else:
        point = route_point(route, arc)
        if norm(point.x - origin.x, point.y - origin.y) > ROAD_WIDTH:
            return UNKNOWN
        x, y = route_position(route, arc + COMMAND_AHEAD, 0.0)
    left = to_frame(origin, x, y)[1]
    return LEFT if left >= COMMAND_ASIDE else RIGHT if left <= -COMMAND_ASIDE else STRAIGHT


@inline
def _own_lane(guide: Guide, origin: Record, squared: Array) -> tuple[int, float]:
    """The segment of the route's lanes that fits the ego best, or -1, and the share of it that is behind."""
    least, best, behind, segments = math.inf, -1, 0.0, guide.segments
    for lane in range(len(guide.lanes)):
        if squared[lane] < narrow(HALF_LANE**2) and guide.on_route[lane]:
            for index in range(guide.segment_starts[lane], guide.segment_starts[lane + 1]):
                x, y = origin.x - segments[X, index], origin.y - segments[Y, index]
                dx, dy = segments[DX, index], segments[DY, index]
                cost = lane_cost(x, y, dx, dy, origin.cos, origin.sin)
                if cost < least:
                    least, best, behind = cost, index, nearest_share(x, y, dx, dy)[0]
    return best, behind


@inline
def _along_lanes(guide: Guide, segment: int, share: float) -> tuple[float, float]:
    """The point `COMMAND_AHEAD` further on. Where the route's lanes end, it lies straight on."""
    segments, changes = guide.segments, 0
    length = norm(segments[DX, segment], segments[DY, segment])
    ahead = COMMAND_AHEAD + share * length
    while ahead > length and changes < _MOST_LANES_AHEAD:
        lane = guide.owners[segment]
        if segment + 1 < guide.segment_starts[lane + 1]:
            segment += 1
        elif guide.onward[lane] >= 0:
            segment, changes = guide.segment_starts[guide.onward[lane]], changes + 1
        else:
            break
        ahead, length = ahead - length, norm(segments[DX, segment], segments[DY, segment])
    share = ahead / length
    return (
        segments[X, segment] + share * segments[DX, segment],
        segments[Y, segment] + share * segments[DY, segment],
    )
