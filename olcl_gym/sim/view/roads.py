"""The map and the route in the planner's view. `origin` is the state whose frame the view is in."""

import math
from typing import Any

import numpy as np

from olcl_gym.conventions import Array, LightState, Record
from olcl_gym.kernels.geometry import nearest_share, norm, on_same_level, rotate_into, to_frame
from olcl_gym.kernels.jit import inline, kernel, narrow
from olcl_gym.kernels.memory import prefetch
from olcl_gym.kernels.routes import HALF_LANE, lane_cost, route_point, route_position
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.view.arrays import (
    GOAL_DISTANCE,
    ROUTE_SPACING,
    Viewer,
    Views,
    clear,
    copy_into,
    flat,
    rank,
)
from olcl_gym.sim.view.atlas import DX, DY, ROUGHNESS, X, Y
from olcl_gym.sim.view.guide import ROAD_WIDTH, Guide

LEFT, STRAIGHT, RIGHT, UNKNOWN = range(4)  # NAVSIM's driving commands
COMMAND_AHEAD, COMMAND_ASIDE = 20.0, 2.0  # m
_FAR_OFF = 1e30  # m²
_MOST_LANES_AHEAD = 32  # that are followed for the command, in case they form a ring


@kernel
def measure_shapes(
    guide: Guide, first: int, end: int, origin: Record, ground: float, squared: Array, keys: Array
) -> None:
    """Write the rough squared distance of shapes `first` to `end`, or infinity for those on another level."""
    start, stop = guide.sketch_starts[first], guide.sketch_starts[end]
    sketch, begins, x, y = guide.sketch, guide.begins_shape[start:stop], origin.x, origin.y
    xs, ys = sketch[0][start:stop], sketch[1][start:stop]
    dxs, dys, distances = sketch[2][start:stop], sketch[3][start:stop], keys.view(np.float32)
    for index in range(len(begins)):
        distances[index] = nearest_share(x - xs[index], y - ys[index], dxs[index], dys[index])[1]
    # A running minimum that starts afresh with each shape. In this form it compiles without branches.
    lowest, shape = narrow(0), np.uint64(0)
    for index in range(len(begins)):
        lowest += narrow(begins[index]) * narrow(_FAR_OFF)
        lowest, shape = (
            lowest if lowest < distances[index] else distances[index],
            shape + np.uint64(begins[index]),
        )
        squared[shape - np.uint64(1)] = lowest
    bottoms, tops = guide.heights[0][first:end], guide.heights[1][first:end]
    for index in range(end - first):
        rise = max(max(bottoms[index] - narrow(ground), narrow(ground) - tops[index]), narrow(0))
        squared[index] = squared[index] if on_same_level(rise, math.sqrt(squared[index])) else narrow(np.inf)


@kernel
def _show(shapes: Array, order: Array, origin: Record, out: Array, mask: Array) -> None:
    """Copy the rows of `shapes` that `order` lists to the start of a flat `out`, in the view's frame."""
    size = shapes.shape[1]
    for row in range(len(order)):
        prefetch(shapes[order[row]])
    for row in range(len(order)):
        copy_into(out[row * size : (row + 1) * size], shapes[order[row]])
    # One long loop over all points fills the vector registers, which a loop for each shape would not.
    x, y, cos, sin = origin.x, origin.y, origin.cos, origin.sin
    for point in range(len(order) * size // 2):
        dx, dy = out[2 * point] - x, out[2 * point + 1] - y
        out[2 * point], out[2 * point + 1] = dx * cos + dy * sin, dy * cos - dx * sin
    clear(out[len(order) * size :])
    for row in range(len(mask)):
        mask[row] = row < len(order)


@kernel
def _show_nearest(
    guide: Guide, shapes: Array, first: int, sight: tuple, out: Array, mask: Array, work: tuple
) -> int:
    """Show the nearest of some shapes, which begin at number `first`, and return how many those are."""
    (origin, ground, limit), (squared, buckets, order) = sight, work
    measure_shapes(guide, first, first + len(shapes), origin, ground, squared, buckets)
    count = rank(squared[: len(shapes)], limit, len(mask), buckets, order)
    _show(shapes, order[:count], origin, out, mask)
    return count


@kernel
def view_map(views: Views, index: int, lights: Array, guide: Guide, sight: tuple, work: tuple) -> None:
    """Write edges, lines, crosswalks and lanes, and leave the lanes' squared distances in `work`.

    `lights` are their states, and `sight` holds the origin, the height of the ground there, and the range.
    """
    lanes, order = len(guide.lanes), work[2]
    first_lane: Any = np.int64(0)  # a literal would be compiled for separately
    edges, lines = guide.pieces[: guide.edge_count], guide.pieces[guide.edge_count :]
    if views.edges.shape[1]:
        _show_nearest(guide, edges, lanes, sight, flat(views.edges[index]), views.edges_mask[index], work)
    if views.lines.shape[1]:
        first, kinds = lanes + len(edges), views.line_kinds[index]
        count = _show_nearest(
            guide, lines, first, sight, flat(views.lines[index]), views.lines_mask[index], work
        )
        for row in range(len(kinds)):
            kinds[row] = guide.shapes[first + order[row]].kind if row < count else 0
    if views.crosswalks.shape[1]:
        first, out = lanes + len(guide.pieces), flat(views.crosswalks[index])
        _show_nearest(guide, guide.crosswalks, first, sight, out, views.crosswalks_mask[index], work)
    count = _show_nearest(
        guide, guide.lanes, first_lane, sight, flat(views.lanes[index]), views.lanes_mask[index], work
    )
    _describe_lanes(views, index, lights, guide, order[:count], work[1])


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
def view_stops(views: Views, index: int, lights: Array, scene: Scene, sight: tuple, work: tuple) -> None:
    """Write the nearest stop lines, the route's first. A light is left out while its state is unknown."""
    (origin, ground, limit), (squared, buckets, order) = sight, work
    lines, rows, states = scene.stop_lines, views.stops[index], views.stop_lights[index]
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
        if squared[lane] < narrow((HALF_LANE + ROUGHNESS) ** 2) and guide.on_route[lane]:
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
