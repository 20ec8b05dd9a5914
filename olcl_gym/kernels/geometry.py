"""Angles, segments and boxes. A box is any record with the fields of `STATE`."""

import math
from typing import Any

from olcl_gym.conventions import Record
from olcl_gym.kernels.jit import inline, kernel, narrow

LEVEL_BAND = 3.0  # m of height between two things on one level, apart from what a hill explains
HILL_SLOPE = 0.15


@inline
def clip(value: float, low: float, high: float) -> float:
    """`value`, kept between two bounds."""
    return min(max(value, low), high)


@inline
def norm(x: float, y: float) -> float:
    """The length of a vector. Several times faster than `math.hypot`."""
    return math.sqrt(x * x + y * y)


@inline
def wrap_angle(angle: float) -> float:
    """The same angle, in [-pi, pi)."""
    return angle - 2 * math.pi * math.floor(angle * (0.5 / math.pi) + 0.5)


@inline
def rotate_into(frame: Record, x: float, y: float) -> tuple[float, float]:
    """A vector's forward and left components, as seen from anything with a `cos` and a `sin`."""
    return x * frame.cos + y * frame.sin, y * frame.cos - x * frame.sin


@inline
def to_frame(frame: Record, x: float, y: float) -> tuple[float, float]:
    """How far a point is ahead of a pose, and to its left."""
    return rotate_into(frame, x - frame.x, y - frame.y)


@inline
def from_frame(frame: Record, forward: float, left: float) -> tuple[float, float]:
    """The point that is this far ahead of a pose, and to its left."""
    return frame.x + forward * frame.cos - left * frame.sin, frame.y + forward * frame.sin + left * frame.cos


@inline
def speed_of(state: Record) -> float:
    """Speed over the ground."""
    return norm(state.vx, state.vy)


@inline
def signed_speed(state: Record) -> float:
    """Speed, negative when reversing."""
    return math.copysign(speed_of(state), state.vx * state.cos + state.vy * state.sin)


@inline
def set_heading(state: Record, heading: float) -> None:
    """Turn a state, keeping its cosine and sine in step."""
    state.heading = wrap_angle(heading)
    state.cos = math.cos(state.heading)
    state.sin = math.sin(state.heading)


@inline
def per_squared_length(dx: float, dy: float) -> float:
    """One over a vector's squared length. Callers that multiply by this share one slow division."""
    return narrow(1) / (dx * dx + dy * dy)


@inline
def nearest_share(px: float, py: float, dx: float, dy: float) -> tuple[float, float]:
    """The share of the way along (dx, dy) to the point nearest (px, py), and the squared distance to it."""
    share = min(max((px * dx + py * dy) * per_squared_length(dx, dy), narrow(0)), narrow(1))
    off_x, off_y = px - share * dx, py - share * dy
    return share, off_x * off_x + off_y * off_y


@inline
def project_on_segment(segment: Record, x: float, y: float) -> tuple[float, float]:
    """The share of the way along a segment to its point nearest (x, y), and the squared distance."""
    return nearest_share(x - segment.x0, y - segment.y0, segment.x1 - segment.x0, segment.y1 - segment.y0)


@inline
def segment_direction(segment: Record) -> tuple[float, float]:
    """The cosine and sine of a segment's direction."""
    dx, dy = segment.x1 - segment.x0, segment.y1 - segment.y0
    length = norm(dx, dy)
    return dx / length, dy / length


@inline
def corner(box: Record, index: int) -> tuple[float, float]:
    """Corner 0 to 3: front left, front right, rear right, rear left."""
    forward = 0.5 if index < 2 else -0.5
    left = 0.5 if index == 0 or index == 3 else -0.5
    return from_frame(box, forward * box.length, left * box.width)


@inline
def half_extent(box: Record, cos: float, sin: float) -> float:
    """How far a box reaches from its centre along a unit direction."""
    along, across = rotate_into(box, cos, sin)
    return 0.5 * (box.length * abs(along) + box.width * abs(across))


@inline
def _axis(a: Record, b: Record, index: int) -> tuple[float, float]:
    """The four directions along which two boxes can be apart."""
    cos, sin = (a.cos, a.sin) if index < 2 else (b.cos, b.sin)
    return (cos, sin) if index % 2 == 0 else (-sin, cos)


@inline
def on_same_level(rise: Any, distance: Any) -> Any:
    """Whether a hill can explain a difference in height over a distance, so that it is no bridge.

    This is the one test of levels. `on_same_level.py_func` takes arrays.
    """
    return abs(rise) <= narrow(LEVEL_BAND) + narrow(HILL_SLOPE) * distance


@inline
def same_level(a: Record, b: Record) -> bool:
    """`on_same_level` for two boxes."""
    return on_same_level(b.z - a.z, norm(b.x - a.x, b.y - a.y))


@inline
def heights_overlap(a: Record, b: Record) -> bool:
    """What stood for `same_level` in version 1 runs, whose drives are replayed with it."""
    return abs(a.z - b.z) < 0.5 * (a.height + b.height)


@inline
def within_reach(a: Record, b: Record, margin: float) -> bool:
    """A cheap test that fails only if two boxes are more than `margin` apart."""
    reach = narrow(0.5) * (a.length + a.width + b.length + b.width) + narrow(margin)
    dx, dy = b.x - a.x, b.y - a.y
    return dx * dx + dy * dy < reach * reach


@inline
def _gap_along(a: Record, b: Record, axis: int) -> float:
    cos, sin = _axis(a, b, axis)
    return abs((b.x - a.x) * cos + (b.y - a.y) * sin) - (half_extent(a, cos, sin) + half_extent(b, cos, sin))


@kernel
def footprints_overlap(a: Record, b: Record) -> bool:
    """Whether two boxes overlap as seen from above."""
    for axis in range(4):
        if _gap_along(a, b, axis) >= 0:
            return False
    return True


@inline
def separation(a: Record, b: Record) -> float:
    """The widest gap between two boxes along the sides of either. It is negative if they overlap."""
    widest = -math.inf
    for axis in range(4):
        widest = max(widest, _gap_along(a, b, axis))
    return widest


@inline
def boxes_overlap(a: Record, b: Record) -> bool:
    """Whether two boxes on the same level overlap."""
    return within_reach(a, b, 0.0) and same_level(a, b) and footprints_overlap(a, b)


@inline
def overlap_window(offset: float, rate: float, reach: float) -> tuple[float, float]:
    """The times between which `offset + rate * time` is within `reach` of zero. Empty if never."""
    if abs(rate) < 1e-6:
        return (-math.inf, math.inf) if abs(offset) < reach else (math.inf, -math.inf)
    first, second = (-reach - offset) / rate, (reach - offset) / rate
    return min(first, second), max(first, second)


@inline
def first_overlap(a: Record, b: Record, vx: float, vy: float, start: float, end: float) -> float:
    """When two footprints first overlap between two times, if `b` moves at (vx, vy) against `a`.

    Time 0 is now. The result is infinite if they never do.
    """
    for index in range(4):
        cos, sin = _axis(a, b, index)
        enters, leaves = overlap_window(
            (b.x - a.x) * cos + (b.y - a.y) * sin,
            vx * cos + vy * sin,
            half_extent(a, cos, sin) + half_extent(b, cos, sin),
        )
        start, end = max(start, enters), min(end, leaves)
        if start >= end:
            return math.inf
    return start


@inline
def time_to_collision(a: Record, b: Record) -> float:
    """Seconds until two footprints overlap at constant velocity: 0 if they do now, infinite if never."""
    return first_overlap(a, b, b.vx - a.vx, b.vy - a.vy, 0.0, math.inf)
