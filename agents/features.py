"""Fixed geometry on top of the vector observation, which a small network would take long to learn.

Objects are placed along and across the route, and the map shrinks to the room on each side of it.
Nothing here is learned, nothing chooses an action, and nothing is seen that the observation lacks.
"""

import math

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.kernels.geometry import clip
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.sim.observe import (
    DISTANCE_SCALE,
    EDGE_LABEL,
    LAYOUT,
    OBJECTS,
    OFFSET_SCALE,
    ROUTE_AHEAD,
    SIZE_SCALE,
    SLICES,
    SPEED_SCALE,
)

KEPT_OBJECTS = 8  # those that come nearest to the ego's way
FORESIGHT = 2.0  # s over which objects are extrapolated
STEERING_ACCELERATION, STEERING_SPEED = 4.0, 4.0  # m/s² and m/s, see `steering_scale`
MOST_ROOM = 8.0  # m
ROOM_AT = (0, 3, 5, 7)  # points of the path at which the room is measured
PURSUED = 8  # route points for which the curvature that reaches them is a feature


def _columns(part: str, *names: str) -> list[int]:
    return [SLICES[part].start + LAYOUT[part][1].index(name) for name in names]


SPEED, _LENGTH, _WIDTH, _OFFSET, _ROUTE_COS, _ROUTE_SIN = _columns(
    "ego", "speed", "length", "width", "route_offset", "route_cos", "route_sin"
)
_LIMIT_KNOWN, _LIMIT = _columns("speed_limit", "known", "speed")
_LIGHT, _LIGHT_DISTANCE, _GREEN = _columns("light", "present", "distance", "green")
_SIGN, _SIGN_DISTANCE, _HAS_STOPPED = _columns("stop_sign", "present", "distance", "has_stopped")
_ROUTE_X, _ROUTE_Y = _columns("route", "x", "y")
_PRESENT, _X, _Y, _COS, _SIN, _VX, _VY, _OBJECT_LENGTH, _OBJECT_WIDTH, _PEDESTRIAN, _CYCLIST = _columns(
    "objects", "present", "x", "y", "cos", "sin", "vx", "vy", "length", "width", "pedestrian", "cyclist"
)
_X0, _Y0, _X1, _Y1 = _columns("map", "x0", "y0", "x1", "y1")
_ROUTE_STRIDE, _OBJECT_STRIDE, _MAP_STRIDE = (len(LAYOUT[part][1]) for part in ("route", "objects", "map"))
_KIND, _SEGMENTS = SLICES["map_kind"].start, LAYOUT["map"][0][0]
_COPIED = np.r_[tuple(SLICES[part] for part in ("ego", "speed_limit", "light", "stop_sign"))]

# The path is the route from abreast of the ego on. Its rows are these, and its columns the points.
_PATH_X, _PATH_Y, _PATH_COS, _PATH_SIN = range(4)
_ARCS = np.array([0.0, *ROUTE_AHEAD], np.float32)
_PIECES = len(ROUTE_AHEAD)

EGO_FEATURES = len(_COPIED) + 5 + PURSUED + _PIECES + 2 * len(ROOM_AT)
OBJECT_FEATURES = 20


def route_features(observations: Array) -> tuple[Array, Array]:
    """(B, EGO_FEATURES) and (B, KEPT_OBJECTS, OBJECT_FEATURES) float32, for (B, SIZE) observations."""
    ego = np.empty((len(observations), EGO_FEATURES), np.float32)
    objects = np.zeros((len(observations), KEPT_OBJECTS, OBJECT_FEATURES), np.float32)
    scratch = np.empty((4, _PIECES + 1), np.float32), np.empty((7, 2 * OBJECTS), np.float32)
    _fill(np.ascontiguousarray(observations, np.float32), *scratch, ego, objects)
    return ego, objects


@inline
def steering_scale(speed: Array) -> Array:
    """The curvature of a firm turn at this speed: a tight one at rest, and 4 m/s² sideways when fast."""
    return STEERING_ACCELERATION / (speed * speed + STEERING_SPEED * STEERING_SPEED)


@kernel
def _fill(observations: Array, path: Array, points: Array, ego: Array, objects: Array) -> None:
    for index in range(len(observations)):
        seen = observations[index]
        _trace_path(seen, path)
        _ego_features(seen, path, ego[index])
        _project_objects(seen, path, points)
        _keep_nearest(seen, points, objects[index])


@inline
def _trace_path(seen: Array, path: Array) -> None:
    offset = seen[_OFFSET] * OFFSET_SCALE
    path[_PATH_X, 0], path[_PATH_Y, 0] = offset * seen[_ROUTE_SIN], -offset * seen[_ROUTE_COS]
    for piece in range(_PIECES):
        x = path[_PATH_X, piece + 1] = seen[_ROUTE_X + piece * _ROUTE_STRIDE] * DISTANCE_SCALE
        y = path[_PATH_Y, piece + 1] = seen[_ROUTE_Y + piece * _ROUTE_STRIDE] * DISTANCE_SCALE
        dx, dy = x - path[_PATH_X, piece], y - path[_PATH_Y, piece]
        length = max(math.sqrt(dx * dx + dy * dy), 1e-3)
        path[_PATH_COS, piece], path[_PATH_SIN, piece] = dx / length, dy / length


@inline
def _ego_features(seen: Array, path: Array, out: Array) -> None:
    for place in range(len(_COPIED)):
        out[place] = seen[_COPIED[place]]
    at, speed = len(_COPIED), seen[SPEED] * SPEED_SCALE
    out[at] = clip(0.3 * (speed - seen[_LIMIT] * SPEED_SCALE), -2.0, 2.0) * seen[_LIMIT_KNOWN]
    out[at + 1] = seen[_LIGHT] * (1 - seen[_GREEN]) * _braking(speed, seen[_LIGHT_DISTANCE] * DISTANCE_SCALE)
    out[at + 2] = (
        seen[_SIGN] * (1 - seen[_HAS_STOPPED]) * _braking(speed, seen[_SIGN_DISTANCE] * DISTANCE_SCALE)
    )
    out[at + 3] = clip(0.5 * speed * seen[_ROUTE_SIN], -3.0, 3.0)
    out[at + 4] = 1 / (1 + speed)
    at += 5
    for point in range(PURSUED):
        x, y = path[_PATH_X, point + 1], path[_PATH_Y, point + 1]
        out[at + point] = clip(2 * y / max(x * x + y * y, 1.0) / steering_scale(speed), -2.0, 2.0)
    at += PURSUED
    for piece in range(_PIECES):
        out[at + piece] = path[_PATH_SIN, piece]
    at += _PIECES
    for place, point in enumerate(ROOM_AT):
        out[at + 2 * place], out[at + 2 * place + 1] = _room(seen, path, point)


@inline
def _braking(speed: float, distance: float) -> float:
    """The deceleration that sheds a speed within a distance, from 0 to 2 in units of 3 m/s²."""
    return min(speed * speed / (6 * max(distance, 0.1)), 2.0)


@inline
def _room(seen: Array, path: Array, point: int) -> tuple[float, float]:
    """The distances from a point of the path to the road's left and right edge, from 0 to 2."""
    x, y = path[_PATH_X, point] / DISTANCE_SCALE, path[_PATH_Y, point] / DISTANCE_SCALE
    cos, sin = path[_PATH_COS, point], path[_PATH_SIN, point]
    left = right = most = MOST_ROOM / DISTANCE_SCALE
    for segment in range(_SEGMENTS):
        if seen[_KIND + segment] == EDGE_LABEL:
            at = segment * _MAP_STRIDE
            x0, y0, x1, y1 = seen[_X0 + at] - x, seen[_Y0 + at] - y, seen[_X1 + at] - x, seen[_Y1 + at] - y
            ahead0, ahead1 = x0 * cos + y0 * sin, x1 * cos + y1 * sin
            if (ahead0 < 0) != (ahead1 < 0):
                side = (x0 * y1 - x1 * y0) / (ahead0 - ahead1)
                left, right = (min(left, side), right) if side > 0 else (left, min(right, -side))
    return 2 * left / most, 2 * right / most


# Rows of `points`, whose columns are each object now, and then each object after FORESIGHT.
_POINT_X, _POINT_Y, _SQUARED, _ARC, _SIDE, _ALONG_COS, _ALONG_SIN = range(7)


@inline
def _project_objects(seen: Array, path: Array, points: Array) -> None:
    """Find the nearest place on the path to each point. The path runs on straight at both ends."""
    for place in range(OBJECTS):
        at = place * _OBJECT_STRIDE
        x = points[_POINT_X, place] = seen[_X + at] * DISTANCE_SCALE
        y = points[_POINT_Y, place] = seen[_Y + at] * DISTANCE_SCALE
        points[_POINT_X, OBJECTS + place] = x + seen[_VX + at] * SPEED_SCALE * FORESIGHT
        points[_POINT_Y, OBJECTS + place] = y + seen[_VY + at] * SPEED_SCALE * FORESIGHT
        points[_SQUARED, place] = points[_SQUARED, OBJECTS + place] = np.inf
    for piece in range(_PIECES):
        x0, y0, cos, sin = path[0, piece], path[1, piece], path[2, piece], path[3, piece]
        least = np.float32(0 if piece else -np.inf)
        most = _ARCS[piece + 1] - _ARCS[piece] if piece < _PIECES - 1 else np.float32(np.inf)
        for place in range(2 * OBJECTS):
            x, y = points[_POINT_X, place] - x0, points[_POINT_Y, place] - y0
            along, side = x * cos + y * sin, y * cos - x * sin
            within = min(max(along, least), most)
            squared = side * side + (along - within) * (along - within)
            if squared < points[_SQUARED, place]:
                points[_SQUARED, place], points[_ARC, place] = squared, _ARCS[piece] + within
                points[_SIDE, place], points[_ALONG_COS, place], points[_ALONG_SIN, place] = side, cos, sin


@inline
def _keep_nearest(seen: Array, points: Array, out: Array) -> None:
    """Describe the objects that are, or soon will be, nearest to the ego's way. Other rows stay zero."""
    remoteness, offset = points[_SQUARED], seen[_OFFSET] * OFFSET_SCALE
    for place in range(OBJECTS):
        side, later = points[_SIDE, place] - offset, points[_SIDE, OBJECTS + place] - offset
        aside = min(abs(side), abs(later)) if side * later > 0 else 0.0
        arc = points[_ARC, place]
        present = seen[_PRESENT + place * _OBJECT_STRIDE] > 0
        remoteness[place] = aside + max(0.1 * arc, -0.3 * arc) if present else np.inf
    for row in range(KEPT_OBJECTS):
        nearest = 0
        for place in range(1, OBJECTS):
            nearest = place if remoteness[place] < remoteness[nearest] else nearest
        if remoteness[nearest] == np.inf:
            break
        remoteness[nearest] = np.inf
        _object_features(seen, points, nearest, out[row])


@inline
def _object_features(seen: Array, points: Array, place: int, out: Array) -> None:
    at, speed, offset = place * _OBJECT_STRIDE, seen[SPEED] * SPEED_SCALE, seen[_OFFSET] * OFFSET_SCALE
    arc, side = points[_ARC, place], points[_SIDE, place] - offset
    later_arc, later_side = points[_ARC, OBJECTS + place], points[_SIDE, OBJECTS + place] - offset
    route_cos, route_sin = points[_ALONG_COS, place], points[_ALONG_SIN, place]
    cos = seen[_COS + at] * route_cos + seen[_SIN + at] * route_sin
    sin = seen[_SIN + at] * route_cos - seen[_COS + at] * route_sin
    along = (seen[_VX + at] * route_cos + seen[_VY + at] * route_sin) * SPEED_SCALE
    across = (seen[_VY + at] * route_cos - seen[_VX + at] * route_sin) * SPEED_SCALE
    length, width = seen[_OBJECT_LENGTH + at], seen[_OBJECT_WIDTH + at]
    # Between the boxes, and negative where they overlap in that direction.
    gap = abs(arc) - 0.5 * SIZE_SCALE * (seen[_LENGTH] + length * abs(cos) + width * abs(sin))
    reach = 0.5 * SIZE_SCALE * (seen[_WIDTH] + length * abs(sin) + width * abs(cos))
    closing = math.copysign(1.0, arc) * (speed - along)
    meeting = min(max(gap, 0.0) / max(closing, 0.5), 4.0)  # s until the ego draws level
    side_then = side + across * meeting

    out[0], out[1], out[2] = 1.0, seen[_PEDESTRIAN + at], seen[_CYCLIST + at]
    out[3], out[4], out[5] = (
        _squash(arc, 15.0),
        _squash(gap, 4.0),
        _squash(later_arc - speed * FORESIGHT, 15.0),
    )
    out[6], out[7], out[8] = _squash(side, 3.0), _squash(later_side, 3.0), _squash(side_then, 3.0)
    out[9], out[10] = _squash(abs(side) - reach, 1.0), _squash(abs(side_then) - reach, 1.0)
    out[11], out[12], out[13] = along / SPEED_SCALE, _squash(across, 2.0), _squash(closing, 5.0)
    out[14], out[15], out[16] = cos, sin, 2 - 0.5 * meeting
    out[17], out[18], out[19] = _braking(max(closing, 0.0), gap), _squash(side + offset, 3.0), seen[SPEED]


@inline
def _squash(value: float, scale: float) -> float:
    """From -2 to 2, and 1 at `scale`: fine near zero, where it matters."""
    return 2 * value / (abs(value) + scale)
