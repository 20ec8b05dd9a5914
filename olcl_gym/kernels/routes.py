"""Places along the route, and the lanes and lights on it. An arc is a distance along it, in metres."""

import math

from olcl_gym.conventions import Array, LightState, Record
from olcl_gym.kernels.geometry import (
    from_frame,
    nearest_share,
    norm,
    per_squared_length,
    rotate_into,
    to_frame,
)
from olcl_gym.kernels.jit import inline, kernel, narrow

MAX_STRIDE = 8  # m that a projection may move in one step, so that it cannot jump to another leg
HALF_LANE = 2.05  # m: half a wide lane, for maps that give centre lines only
TURN_COST = 2.0  # m added to the distance of a lane at right angles, to choose among lanes in a junction
LINE_REACH = 12.0  # m to the side of a stop line, up to which it holds for an ego in no lane of its own
SAME_LINE = 6.0  # m along the road: closer stop lines belong to one approach


@inline
def route_index(route: Array, arc: float) -> int:
    """The index of the last route point at or before an arc. It is 0 before the route, and for NaN."""
    return int(min(arc, len(route) - 1.0)) if arc > 0 else 0


@inline
def route_point(route: Array, arc: float) -> Record:
    """The last route point at or before an arc, or the first one."""
    return route[route_index(route, arc)]


@inline
def route_position(route: Array, arc: float, left: float = 0.0) -> tuple[float, float]:
    """The point at an arc, and to the left of it. The route runs straight on past its ends."""
    index = route_index(route, arc)
    return from_frame(route[index], arc - index, left)


@kernel
def follow_route(route: Array, arc: float, state: Record) -> tuple[float, float]:
    """A state's arc, found near its last one, and its offset to the left of the route."""
    index = route_index(route, arc)
    for _ in range(MAX_STRIDE):
        if index + 1 < len(route) and to_frame(route[index + 1], state.x, state.y)[0] >= 0:
            index += 1
        elif index > 0 and to_frame(route[index], state.x, state.y)[0] < 0:
            index -= 1
        else:
            break
    forward, left = to_frame(route[index], state.x, state.y)
    forward = max(forward, 0.0) if index > 0 else forward
    return index + (min(forward, 1.0) if index + 1 < len(route) else forward), left


@inline
def join_route(route: Array, state: Record) -> float:
    """Roughly where a state is on the route, with no earlier arc to go by."""
    best, best_index = math.inf, 0
    for index in range(len(route)):
        point = route[index]
        facing = rotate_into(point, state.cos, state.sin)[0]
        # A route may pass one place twice: prefer the same direction, and then the earlier pass.
        cost = norm(point.x - state.x, point.y - state.y) + 3 * (1 - facing) + 0.02 * index
        if cost < best:
            best, best_index = cost, index
    return float(best_index)


@inline
def lane_cost(px: float, py: float, dx: float, dy: float, cos: float, sin: float) -> float:
    """How badly a lane segment from the origin to (dx, dy) fits something at (px, py) that heads this way.

    It is the distance. Among lanes that hold the point, direction counts too.
    """
    distance = math.sqrt(nearest_share(px, py, dx, dy)[1])
    turn = abs(narrow(1) - (cos * dx + sin * dy) * math.sqrt(per_squared_length(dx, dy)))
    return distance + narrow(TURN_COST) * (turn if distance < narrow(HALF_LANE) else narrow(2))


@inline
def is_red(state: int) -> bool:
    """Whether a light says stop and wait."""
    return state == LightState.STOP.value or state == LightState.ARROW_STOP.value


@inline
def is_yellow(state: int) -> bool:
    """Whether a light is about to turn red."""
    return state == LightState.CAUTION.value or state == LightState.ARROW_CAUTION.value


@inline
def is_green(state: int) -> bool:
    """Whether a light says go."""
    return state == LightState.GO.value or state == LightState.ARROW_GO.value
