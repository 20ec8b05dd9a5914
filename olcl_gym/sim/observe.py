"""The vector observation: the present, the past step and the route, in the ego frame and scaled."""

import math

import numpy as np

from olcl_gym.conventions import DT, Array, ObjectKind, Record
from olcl_gym.kernels.geometry import (
    clip,
    from_frame,
    norm,
    on_same_level,
    rotate_into,
    to_frame,
    wrap_angle,
)
from olcl_gym.kernels.idm import ANTICIPATION
from olcl_gym.kernels.jit import inline, kernel, narrow, wide
from olcl_gym.kernels.nearest import LANES, nearest_first, take_lowest
from olcl_gym.kernels.routes import is_green, is_red, is_yellow, route_point
from olcl_gym.sim.cells import WHOLE_MAP, cell_at
from olcl_gym.sim.crowds import WAY_MARGIN, mark_near_way
from olcl_gym.sim.leader import place_ahead
from olcl_gym.sim.roads import underside
from olcl_gym.sim.rules import STOP_AFTER
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.types import NEARBY
from olcl_gym.sim.vehicle import ego_speed

# What a value of 1 stands for.
DISTANCE_SCALE = 20.0  # m
SPEED_SCALE = 10.0  # m/s
ACCELERATION_SCALE = 4.0  # m/s²
SIZE_SCALE = 5.0  # m
OFFSET_SCALE = 2.0  # m
BOUND = 5.0  # every value lies within this of zero

OBJECTS = 16
OBJECT_RANGE = 100.0  # m
SEARCH_STRIDE = 10  # m between the route points that are searched where the route bends
FURTHER_IN_WAY = 6  # objects in the ego's way that may displace nearer ones beside it
STOP_RANGE = 80.0  # m
ROUTE_AHEAD = (2.0, 4.0, 7.0, 10.0, 14.0, 19.0, 25.0, 32.0, 40.0, 50.0, 65.0, 80.0)  # m
EDGE_LABEL, LANE_LABEL, CROSSWALK_LABEL, NO_LABEL = np.array([1, -1, 0.5, 0], np.float32)

# The parts in order: the number of rows, if there are several, and the columns.
LAYOUT = {
    "ego": (
        (),
        ("speed", "acceleration", "yaw_rate", "length", "width", "route_offset", "route_cos", "route_sin"),
    ),
    "speed_limit": ((), ("known", "speed")),
    "light": ((), ("present", "distance", "red", "yellow", "green")),
    "stop_sign": ((), ("present", "distance", "has_stopped")),
    "route": ((len(ROUTE_AHEAD),), ("x", "y")),
    "objects": (
        (OBJECTS,),
        ("present", "x", "y", "cos", "sin", "vx", "vy", "length", "width", "pedestrian", "cyclist"),
    ),
    "map": ((NEARBY,), ("x0", "y0", "x1", "y1")),
    "map_kind": ((NEARBY,), ()),
}
SHAPES = {name: (*rows, len(columns)) if columns else rows for name, (rows, columns) in LAYOUT.items()}
_, _LIMIT, _LIGHT, _SIGN, _ROUTE, _OBJECTS, _MAP, _MAP_KIND, SIZE = _STARTS = np.cumsum(
    [0, *map(math.prod, SHAPES.values())]
).tolist()
SLICES = dict(zip(LAYOUT, map(slice, _STARTS, _STARTS[1:]), strict=True))
_ROUTE_STRIDES = np.array(ROUTE_AHEAD, np.int64)
_OBJECT_COLUMNS, _MAP_COLUMNS = SHAPES["objects"][1], SHAPES["map"][1]
_PER_METRE, _PER_SPEED, _PER_SIZE = (narrow(1 / scale) for scale in (DISTANCE_SCALE, SPEED_SCALE, SIZE_SCALE))


@kernel
def observe(
    scene: Scene,
    events: Record,
    before: Record,
    ego: Record,
    frame: Array,
    crowds: Array,
    step: int,
    out: Array,
) -> None:
    """Fill `out`, (SIZE,) float32. `before` is the ego one step ago."""
    for index in range(_MAP):
        out[index] = 0.0
    _observe_ego(scene, events, before, ego, out)
    _observe_stops(scene, events, step, out)
    _observe_route(scene.route, events.arc, ego, out)
    _observe_objects(scene, events, ego, frame, crowds, out)
    _observe_map(scene, ego, out)
    for index in range(_MAP):
        out[index] = clip(out[index], narrow(-BOUND), narrow(BOUND))


@inline
def _observe_ego(scene: Scene, events: Record, before: Record, ego: Record, out: Array) -> None:
    point, speed = route_point(scene.route, events.arc), ego_speed(scene, ego)
    out[0] = speed * _PER_SPEED
    out[1] = (speed - ego_speed(scene, before)) / (DT * ACCELERATION_SCALE)
    out[2] = wrap_angle(ego.heading - before.heading) / DT
    out[3], out[4] = ego.length * _PER_SIZE, ego.width * _PER_SIZE
    out[5] = events.offset / OFFSET_SCALE
    out[6], out[7] = rotate_into(ego, point.cos, point.sin)
    if not math.isnan(point.speed_limit):
        out[_LIMIT], out[_LIMIT + 1] = 1.0, point.speed_limit * _PER_SPEED


@inline
def _observe_route(route: Array, arc: float, ego: Record, out: Array) -> None:
    whole, last = math.floor(arc), len(route) - 1
    for place in range(len(_ROUTE_STRIDES)):
        # As `route_position`, with one rounding for all the points.
        index = max(min(whole + _ROUTE_STRIDES[place], last), 0)
        x, y = from_frame(route[index], arc + narrow(_ROUTE_STRIDES[place] - index), narrow(0))
        forward, left = to_frame(ego, x, y)
        out[_ROUTE + 2 * place], out[_ROUTE + 2 * place + 1] = forward * _PER_METRE, left * _PER_METRE


@inline
def _observe_stops(scene: Scene, events: Record, step: int, out: Array) -> None:
    """The next light and the next stop sign on the route."""
    for index in range(len(scene.stops)):
        stop = scene.stops[index]
        distance = stop.arc - events.arc
        if stop.light >= 0 and 0 < distance < STOP_RANGE and not out[_LIGHT]:
            state = scene.light_states[step, stop.light]
            out[_LIGHT], out[_LIGHT + 1] = 1.0, distance * _PER_METRE
            out[_LIGHT + 2], out[_LIGHT + 3], out[_LIGHT + 4] = (
                is_red(state),
                is_yellow(state),
                is_green(state),
            )
        elif stop.light < 0 and -STOP_AFTER < distance < STOP_RANGE and not out[_SIGN]:
            out[_SIGN], out[_SIGN + 1], out[_SIGN + 2] = 1.0, distance * _PER_METRE, events.has_stopped


@inline
def _observe_objects(
    scene: Scene, events: Record, ego: Record, frame: Array, crowds: Array, out: Array
) -> None:
    """The nearest objects on the ego's level, and those in its way, nearest first."""
    for number in range(len(crowds)):
        _measure(crowds[number], scene.distances[number * LANES :])
    ranking = scene.ranking[0]
    count = nearest_first(scene.distances[: len(frame)], OBJECT_RANGE, OBJECTS, ranking)
    if count == OBJECTS and len(frame) > OBJECTS:
        _add_those_in_the_way(scene, events, ego, frame, crowds)
    for place in range(count):
        other, at = frame[ranking.order[place]], _OBJECTS + place * _OBJECT_COLUMNS
        forward, left = to_frame(ego, other.x, other.y)
        vx, vy = rotate_into(ego, other.vx, other.vy)
        out[at], out[at + 1], out[at + 2] = 1.0, forward * _PER_METRE, left * _PER_METRE
        out[at + 3], out[at + 4] = rotate_into(ego, other.cos, other.sin)
        out[at + 5], out[at + 6] = vx * _PER_SPEED, vy * _PER_SPEED
        out[at + 7], out[at + 8] = other.length * _PER_SIZE, other.width * _PER_SIZE
        out[at + 9] = other.kind == ObjectKind.PEDESTRIAN.value
        out[at + 10] = other.kind == ObjectKind.CYCLIST.value


@inline
def _measure(crowd: Record, distances: Array) -> None:
    """Write each object's distance, or infinity if it is on another level."""
    for lane in range(LANES):
        distance = norm(crowd.forward[lane], crowd.left[lane])
        distances[lane] = distance if on_same_level(crowd.rise[lane], distance) else narrow(np.inf)


@inline
def _add_those_in_the_way(scene: Scene, events: Record, ego: Record, frame: Array, crowds: Array) -> None:
    """Give the last places of a full ranking to objects further off that are in the ego's way."""
    distances, order = scene.distances, scene.ranking[0].order
    cut_off, end = distances[order[OBJECTS - 1]], OBJECTS
    turns = mark_near_way(scene.route, events, ego, crowds)
    for number in range(len(crowds)):
        near = crowds[number].near_way
        while near:
            lane, near = take_lowest(near)
            index = number * LANES + lane
            if cut_off < distances[index] < OBJECT_RANGE and _is_in_way(
                scene.route, events, ego, frame[index], turns
            ):
                place = end
                while place > OBJECTS and distances[order[place - 1]] > distances[index]:
                    order[place], place = order[place - 1], place - 1
                order[place], end = index, min(end + 1, OBJECTS + FURTHER_IN_WAY)
    place = OBJECTS - 1
    while end > OBJECTS and place >= 0:
        index = int(order[place])
        is_near = crowds[index // LANES].near_way >> index % LANES & 1
        if not (is_near and _is_in_way(scene.route, events, ego, frame[index], turns)):
            end -= 1
            for later in range(place, end):
                order[later] = order[later + 1]
        place -= 1


@inline
def _comes_within(line: Record, other: Record, left: float, reach: float) -> bool:
    """Whether an object this far to the left of a line is within reach of it, or soon will be."""
    cos, sin = rotate_into(line, other.cos, other.sin)
    crossing = narrow(ANTICIPATION) * rotate_into(line, other.vx, other.vy)[1]
    return abs(left + left + crossing) < reach + reach + other.length * abs(sin) + other.width * abs(
        cos
    ) + abs(crossing)


@kernel
def _is_in_way(route: Array, events: Record, ego: Record, other: Record, turns: bool) -> bool:
    """Whether an object is on the route ahead or about to be, or likewise in the lane that the ego is in."""
    least, nearest = math.inf, wide(events.arc)
    for ahead in range(0, int(OBJECT_RANGE) if turns else 0, SEARCH_STRIDE):
        point = route_point(route, events.arc + ahead)
        distance = abs(other.x - point.x) + abs(other.y - point.y)
        if distance < least:
            least, nearest = distance, events.arc + max(ahead - SEARCH_STRIDE, 0)
    abreast = route[place_ahead(route, nearest, other)]
    forward, left = to_frame(abreast, other.x, other.y)
    reach = narrow(0.5) * ego.width + narrow(WAY_MARGIN)
    in_a_lane = _comes_within(abreast, other, left, reach) | _comes_within(
        abreast, other, left - events.offset, reach
    )
    return in_a_lane & (abs(forward) < 2)


@inline
def _observe_map(scene: Scene, ego: Record, out: Array) -> None:
    """The segments nearest to the centre of the ego's cell, nearest first."""
    cell = cell_at(scene, WHOLE_MAP, wide(ego.x), wide(ego.y), underside(ego))
    x, y, cos, sin = ego.x, ego.y, ego.cos * _PER_METRE, ego.sin * _PER_METRE
    edges_end, lanes_end, count = np.int32(scene.edges_end), np.int32(scene.lanes_end), cell.in_sight
    for place in range(NEARBY):
        x0, y0, at = cell.x0[place] - x, cell.y0[place] - y, _MAP + place * _MAP_COLUMNS
        x1, y1 = x0 + cell.dx[place], y0 + cell.dy[place]
        out[at], out[at + 1] = x0 * cos + y0 * sin, y0 * cos - x0 * sin
        out[at + 2], out[at + 3] = x1 * cos + y1 * sin, y1 * cos - x1 * sin
    for place in range(NEARBY):
        index = cell.segments[place]
        label = EDGE_LABEL if index < edges_end else LANE_LABEL if index < lanes_end else CROSSWALK_LABEL
        out[_MAP_KIND + place] = label if place < count else NO_LABEL
    for index in range(_MAP + count * _MAP_COLUMNS, _MAP_KIND):
        out[index] = 0.0
