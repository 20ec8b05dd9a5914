"""A way of its own for a driver that is given no route: it follows the lanes that it sees.

At a fork it takes the lane that turns most nearly as it prefers to. The result stands in the view as the
route would, so the planner's network reads it unchanged. Nothing that depends on the true route is read.
"""

import math

import numpy as np

from olcl_gym.agents.planner.features import HISTORY, HISTORY_DT, LANE_POINTS, LINE_POINTS, LINE_SPACING
from olcl_gym.conventions import Array, FeatureKind
from olcl_gym.engine.scene_observation import SceneObservation
from olcl_gym.kernels.geometry import nearest_share, norm, wrap_angle
from olcl_gym.kernels.jit import inline, kernel

LEFT, STRAIGHT, RIGHT = range(3)
CHANCES = (0.2, 0.6, 0.2)  # of those preferences
_TURNS = np.array([math.pi / 2, 0.0, -math.pi / 2])
_THINNING = 4  # the network's lanes have every fourth point
FURTHEST_LANE = 4.0  # m, with the cost of its angle. A driver that has no lane so near goes straight on
ANGLE_COST, PREFERENCE_COST = 4.0, 0.3  # m for a radian between a lane and the ego, or its preference
JOINT = 1.0  # m between the end of a lane and the start of the next
SAME_LANE = 1.5  # m to the side of the way, within which a stop sign's line is on it

ROUTELESS_VIEW = SceneObservation(
    history=HISTORY,
    history_dt=HISTORY_DT,
    objects=40,
    statics=4,
    lanes=32,
    lane_points=_THINNING * (LANE_POINTS - 1) + 1,
    edges=0,
    lines=0,
    crosswalks=0,
    # The view lists the route's stop lines first. With room for all that are in range, that tells nothing.
    stops=128,
    map_range=60.0,
    route_points=0,
    goal_distance=None,
)


def with_own_way(view: dict[str, Array], preferences: Array, lanes: int) -> dict[str, Array]:
    """A batch of `ROUTELESS_VIEW`, as the planner's view with so many lanes, for (B,) preferences."""
    count = len(preferences)
    route, owners, stops, lights = _ways(view, preferences)
    limits = np.take_along_axis(view["lane_speed_limits"], owners.clip(min=0), axis=1) * (owners >= 0)
    has_stop = lights >= 0
    own = {name: part for name, part in view.items() if name.startswith(("ego", "object", "static"))}
    for name in "lanes_mask", "lane_lights", "lane_speed_limits", "lane_in_junction":
        own[name] = view[name][:, :lanes]
    return own | {
        "lanes": np.ascontiguousarray(view["lanes"][:, :lanes, :, ::_THINNING]),
        "lane_on_route": np.zeros_like(own["lanes_mask"]),
        "command": np.zeros((count, 4), np.float32),
        "route": route,
        "route_mask": np.ones((count, LINE_POINTS), bool),
        "route_speed_limits": limits,
        "stops": stops,
        "stop_lights": lights.clip(min=0),
        "stops_mask": has_stop,
        "stop_on_route": has_stop,
    }


def shown_preferences(view: dict[str, Array], plans: Array) -> Array:
    """For training: the preference whose way comes nearest to the end of each of (B, T, 3) logged plans."""
    misses = []
    for preference in LEFT, STRAIGHT, RIGHT:
        route = _ways(view, np.full(len(plans), preference))[0]
        miss = np.linalg.norm(route[..., :2] - plans[:, -1:, :2], axis=2).min(axis=1)
        misses.append(miss + 0.1 * (preference != STRAIGHT))
    return np.argmin(misses, axis=0)


def _ways(view: dict[str, Array], preferences: Array) -> tuple[Array, Array, Array, Array]:
    """Each way's points, the lane of each point or -1, its next stop line, and that line's light or -1."""
    count, usable = len(preferences), view["lanes_mask"] & (view["lane_kinds"] != FeatureKind.LANE_BIKE)
    route, owners = np.empty((count, LINE_POINTS, 4), np.float32), np.empty((count, LINE_POINTS), np.int64)
    stops, lights = np.zeros((count, 1, 4), np.float32), np.full((count, 1), -1)
    _follow_lanes(np.ascontiguousarray(view["lanes"]), usable, _TURNS[preferences], route, owners)
    is_sign = view["stops_mask"] & (view["stop_lights"] == 0)
    lane_lights, signs = np.ascontiguousarray(view["lane_lights"]), np.ascontiguousarray(view["stops"])
    _find_stops(
        np.ascontiguousarray(view["lanes"]), lane_lights, signs, is_sign, route, owners, stops, lights
    )
    return route, owners, stops, lights


@kernel
def _follow_lanes(lanes: Array, usable: Array, turns: Array, route: Array, owners: Array) -> None:
    for index in range(len(lanes)):
        centres = lanes[index, :, 0]
        lane, piece, ahead = _own_lane(centres, usable[index], turns[index])
        x, y, cos, sin, length = 0.0, 0.0, 1.0, 0.0, math.inf
        if lane >= 0:
            x, y, cos, sin, length = _piece(centres[lane], piece)
        for point in range(LINE_POINTS):
            # A way has no more pieces than the lanes have, even if they run in a ring.
            for _ in range(centres.shape[0] * centres.shape[1]):
                if ahead <= length:
                    break
                ahead, piece = ahead - length, piece + 1
                if piece == centres.shape[1] - 1:
                    lane, piece = _next_lane(centres, usable[index], lane, turns[index]), 0
                if lane >= 0:
                    x, y, cos, sin, length = _piece(centres[lane], piece)
                else:  # past the last lane in view, it runs straight on
                    x, y, length = x + length * cos, y + length * sin, math.inf
            out, owners[index, point] = route[index, point], lane
            out[0], out[1], out[2], out[3] = x + ahead * cos, y + ahead * sin, cos, sin
            ahead += LINE_SPACING


@inline
def _piece(centre: Array, piece: int) -> tuple[float, float, float, float, float]:
    """The start, the direction and the length of one straight piece of a lane."""
    x, y = np.float64(centre[piece, 0]), np.float64(centre[piece, 1])
    dx, dy = centre[piece + 1, 0] - x, centre[piece + 1, 1] - y
    length = max(norm(dx, dy), 1e-6)
    return x, y, dx / length, dy / length, length


@inline
def _heading(centre: Array, piece: int) -> float:
    _, _, cos, sin, _ = _piece(centre, piece)
    return math.atan2(sin, cos)


@kernel
def _own_lane(centres: Array, usable: Array, turn: float) -> tuple[int, int, float]:
    """The lane that the ego is in or -1, the piece abreast of it, and the m along that piece."""
    best, least, last = (-1, 0, 0.0), FURTHEST_LANE, centres.shape[1] - 2
    for lane in range(len(centres)):
        for piece in range(last + 1 if usable[lane] else 0):
            x, y = centres[lane, piece, 0], centres[lane, piece, 1]
            share, squared = nearest_share(
                -x, -y, centres[lane, piece + 1, 0] - x, centres[lane, piece + 1, 1] - y
            )
            if squared < least * least:
                cost = math.sqrt(squared) + ANGLE_COST * abs(_heading(centres[lane], piece))
                cost += PREFERENCE_COST * abs(wrap_angle(_heading(centres[lane], last) - turn))
                if cost < least:
                    best, least = (lane, piece, share * _piece(centres[lane], piece)[4]), cost
    return best


@kernel
def _next_lane(centres: Array, usable: Array, lane: int, turn: float) -> int:
    """Of the lanes that begin where this one ends, the one that turns most nearly as preferred, or -1."""
    end, last = centres[lane, -1], centres.shape[1] - 2
    best, least, heading = -1, math.inf, _heading(centres[lane], last)
    for other in range(len(centres)):
        start = centres[other, 0]
        if usable[other] and other != lane and norm(start[0] - end[0], start[1] - end[1]) < JOINT:
            miss = abs(wrap_angle(_heading(centres[other], last) - heading - turn))
            if miss < least and abs(wrap_angle(_heading(centres[other], 0) - heading)) < 1:
                best, least = other, miss
    return best


@kernel
def _find_stops(
    lanes: Array,
    lane_lights: Array,
    signs: Array,
    is_sign: Array,
    route: Array,
    owners: Array,
    stops: Array,
    lights: Array,
) -> None:
    """The first stop line on each way: a sign's, or the start of a coming lane that has a light."""
    for index in range(len(route)):
        stop, nearest = stops[index, 0], math.inf
        for lane in owners[index]:
            if lane >= 0 and lane != owners[index, 0] and lane_lights[index, lane]:
                stop[:2], lights[index, 0] = lanes[index, lane, 0, 0], lane_lights[index, lane]
                nearest = norm(stop[0], stop[1])
                break
        for row in range(signs.shape[1]):
            sign = signs[index, row]
            if is_sign[index, row] and norm(sign[0], sign[1]) < nearest and _crosses(route[index], sign):
                stop[:2], lights[index, 0], nearest = sign[:2], 0, norm(sign[0], sign[1])


@inline
def _crosses(route: Array, line: Array) -> bool:
    for x, y, cos, sin in route:
        ahead, left = (line[0] - x) * cos + (line[1] - y) * sin, (line[1] - y) * cos - (line[0] - x) * sin
        if abs(ahead) < LINE_SPACING and abs(left) < SAME_LANE and cos * line[2] + sin * line[3] > 0.7:
            return True
    return False
