"""Who is in the ego's way along its route."""

import math

from olcl_gym.conventions import Array, Record
from olcl_gym.kernels.geometry import from_frame, norm, on_same_level, to_frame
from olcl_gym.kernels.idm import gap_on_leg
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.routes import route_index

SIDEWAYS_REACH = 12.0  # m from the route, beyond which nothing can be about to cross it


@inline
def place_ahead(route: Array, arc: float, other: Record) -> int:
    """The route point, from an arc on, that is abreast of an object. A bend takes a few iterations."""
    index = first = route_index(route, arc)
    for _ in range(5):
        forward = to_frame(route[index], other.x, other.y)[0]
        following = max(route_index(route, index + forward), first)
        if following == index:
            break
        index = following
    return index


@kernel
def gap_on_route(
    route: Array, ego: Record, speed: float, arc: float, left: float, other: Record
) -> tuple[float, float]:
    """`gap_on_leg` for an ego that is at an arc, and keeps a distance to the left of the route."""
    index = place_ahead(route, arc, other)
    point = route[index]
    if norm(other.x - point.x, other.y - point.y) > SIDEWAYS_REACH:
        return math.inf, 0.0
    if not on_same_level(other.z - ego.z, abs(index - arc)):
        return math.inf, 0.0
    (x0, y0), (x1, y1) = from_frame(point, -1.0, left), from_frame(point, 2.0, left)
    return gap_on_leg(ego, speed, index - 1.0 - arc, wide(x0), wide(y0), wide(x1), wide(y1), other)
