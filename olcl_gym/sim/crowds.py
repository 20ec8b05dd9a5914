"""Cheap tests of a whole frame at once, which leave only a few objects for the exact ones.

`gather` turns a frame into crowds of `LANES` objects. A test gives a mask with a bit for each of them, and
object `LANES * crowd + lane` of the frame is the one in that lane.
"""

from typing import NamedTuple

import numpy as np

from olcl_gym.conventions import Array, Record
from olcl_gym.kernels.geometry import norm, rotate_into, to_frame
from olcl_gym.kernels.idm import ANTICIPATION
from olcl_gym.kernels.jit import inline, kernel, narrow
from olcl_gym.kernels.memory import VECTOR, transpose
from olcl_gym.kernels.nearest import LANES, bit
from olcl_gym.kernels.routes import route_index
from olcl_gym.sim.scene import Scene

WAY_MARGIN = 0.5  # m beside the ego's way, within which an object is in it
WAY_AHEAD = np.array([0, 10, 19, 32, 40, 50, 65, 80])  # m: the route points that outline that way
STRAIGHT = 1.5  # m by which a way may bend for one strip to serve for all of it
_LAST = len(WAY_AHEAD) - 1


@inline
def gather(scene: Scene, ego: Record, frame: Array) -> Array:
    """A frame as the ego sees it. This is the thread's working space, so it holds until the next call."""
    crowds = scene.crowds[: (len(frame) + LANES - 1) // LANES]
    for number in range(len(crowds)):
        _fill(crowds[number], ego, frame[number * LANES : (number + 1) * LANES])
    return crowds


@kernel
def _fill(crowd: Record, ego: Record, objects: Array) -> None:
    for first in range(0, len(objects), VECTOR):
        transpose(objects, crowd, first)
    pose, z = _Strip(ego.x, ego.y, ego.cos, ego.sin, ego.length, ego.width), ego.z
    for lane in range(LANES):
        if lane < len(objects):
            crowd.forward[lane], crowd.left[lane] = to_frame(pose, crowd.forward[lane], crowd.left[lane])
            crowd.vx[lane], crowd.vy[lane] = rotate_into(pose, crowd.vx[lane], crowd.vy[lane])
            crowd.cos[lane], crowd.sin[lane] = rotate_into(pose, crowd.cos[lane], crowd.sin[lane])
            crowd.rise[lane] -= z
            crowd.kind[lane] >>= 16  # it shares its word with the track
    crowd.present = (1 << len(objects)) - 1


@inline
def may_meet(crowd: Record, ego: Record, seconds: float, margin: float) -> int:
    """The objects that may not stay clear of the ego for this long, at constant velocity."""
    mask, (own_vx, own_vy) = np.uint32(0), rotate_into(ego, ego.vx, ego.vy)
    own_length, own_width = ego.length + margin, ego.width + margin
    for lane in range(LANES):
        ahead, aside = (crowd.vx[lane] - own_vx) * seconds, (crowd.vy[lane] - own_vy) * seconds
        cos, sin, length, width = (
            abs(crowd.cos[lane]),
            abs(crowd.sin[lane]),
            crowd.length[lane],
            crowd.width[lane],
        )
        # These are twice the distances from the ego to the middle of the object's way, and twice the reaches.
        along = abs(narrow(2) * crowd.forward[lane] + ahead) <= own_length + length * cos + width * sin + abs(
            ahead
        )
        across = abs(narrow(2) * crowd.left[lane] + aside) <= own_width + length * sin + width * cos + abs(
            aside
        )
        mask = np.uint32(mask | bit(lane, along & across))
    return mask & crowd.present


class _Strip(NamedTuple):
    """A rectangle: its centre, direction and size."""

    x: float
    y: float
    cos: float
    sin: float
    length: float
    width: float


@kernel
def mark_near_way(route: Array, events: Record, ego: Record, crowds: Array) -> bool:
    """Set `near_way` for what is near the route ahead, or the ego's lane beside it, or soon will be.

    Returns whether the route bends.
    """
    whole, bend = _strip_along(route, events, ego, 0, _LAST)
    for number in range(len(crowds)):
        crowds[number].near_way = _in_strip(crowds[number], whole) if bend < STRAIGHT else 0
    for first in range(0 if bend < STRAIGHT else _LAST):
        strip = _strip_along(route, events, ego, first, first + 1)[0]
        for number in range(len(crowds)):
            crowds[number].near_way |= _in_strip(crowds[number], strip)
    return not bend < STRAIGHT


@inline
def _strip_along(route: Array, events: Record, ego: Record, first: int, last: int) -> tuple[_Strip, float]:
    """A strip in the ego's frame that holds its way between two of `WAY_AHEAD`, and that way's bend."""
    here, final = route_index(route, events.arc), len(route) - 1
    start, end = route[min(here + WAY_AHEAD[first], final)], route[min(here + WAY_AHEAD[last], final)]
    length = norm(end.x - start.x, end.y - start.y)
    cos, sin = (
        ((end.x - start.x) / length, (end.y - start.y) / length) if length > 0.5 else (start.cos, start.sin)
    )
    # Between two points, the turn from one to the other bounds the bulge.
    bend = (
        narrow(0.25) * length * norm(end.cos - start.cos, end.sin - start.sin)
        if last == first + 1
        else narrow(0)
    )
    for place in range(first + 1, last):
        point = route[min(here + WAY_AHEAD[place], final)]
        bend = max(bend, abs((point.y - start.y) * cos - (point.x - start.x) * sin))
    half, offset = narrow(0.5), events.offset
    x, y = to_frame(ego, half * (start.x + end.x - offset * sin), half * (start.y + end.y + offset * cos))
    width = ego.width + abs(offset) + narrow(2) * (bend + narrow(WAY_MARGIN))
    cos, sin = rotate_into(ego, cos, sin)
    return _Strip(x, y, cos, sin, length + width, width), bend


@inline
def _in_strip(crowd: Record, strip: _Strip) -> int:
    mask = np.uint32(0)
    for lane in range(LANES):
        along, across = to_frame(strip, crowd.forward[lane], crowd.left[lane])
        cos, sin = rotate_into(strip, crowd.cos[lane], crowd.sin[lane])
        crossing = narrow(ANTICIPATION) * rotate_into(strip, crowd.vx[lane], crowd.vy[lane])[1]
        width = strip.width + crowd.length[lane] * abs(sin) + crowd.width[lane] * abs(cos) + abs(crossing)
        inside = (narrow(2) * abs(along) < strip.length) & (abs(narrow(2) * across + crossing) < width)
        mask = np.uint32(mask | bit(lane, inside))
    return mask & crowd.present
