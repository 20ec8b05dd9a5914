"""The arrays of a batch of views, and how things are ranked for them."""

import dataclasses
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from olcl_gym.conventions import Array
from olcl_gym.kernels.bundle import Bundle, array_field, integer_field
from olcl_gym.kernels.jit import inline, kernel, narrow
from olcl_gym.kernels.memory import pointer

BUCKETS = 128
_intrinsic: Any = intrinsic  # type checkers do not know that callers leave out the first argument


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Views(Bundle):
    """B views. docs/planners.md describes each array, and a part that is left out has no rows."""

    ego: Array = array_field("f4", 2)
    ego_history: Array = array_field("f4", 3)
    ego_history_mask: Array = array_field("?", 2)
    objects: Array = array_field("f4", 4)
    objects_mask: Array = array_field("?", 3)
    object_sizes: Array = array_field("f4", 3)
    object_kinds: Array = array_field("i8", 2)
    object_ids: Array = array_field("i8", 2)
    statics: Array = array_field("f4", 3)
    statics_mask: Array = array_field("?", 2)
    static_kinds: Array = array_field("i8", 2)
    lanes: Array = array_field("f4", 5)
    lanes_mask: Array = array_field("?", 2)
    lane_kinds: Array = array_field("i8", 2)
    lane_lights: Array = array_field("i8", 2)
    lane_speed_limits: Array = array_field("f4", 2)
    lane_speed_limits_mask: Array = array_field("?", 2)
    lane_on_route: Array = array_field("?", 2)
    lane_in_junction: Array = array_field("?", 2)
    edges: Array = array_field("f4", 4)
    edges_mask: Array = array_field("?", 2)
    lines: Array = array_field("f4", 4)
    lines_mask: Array = array_field("?", 2)
    line_kinds: Array = array_field("i8", 2)
    crosswalks: Array = array_field("f4", 4)
    crosswalks_mask: Array = array_field("?", 2)
    stops: Array = array_field("f4", 3)
    stops_mask: Array = array_field("?", 2)
    stop_lights: Array = array_field("i8", 2)
    stop_on_route: Array = array_field("?", 2)
    route: Array = array_field("f4", 3)
    route_mask: Array = array_field("?", 2)
    route_speed_limits: Array = array_field("f4", 2)
    route_speed_limits_mask: Array = array_field("?", 2)
    goal: Array = array_field("f4", 2)
    command: Array = array_field("f4", 2)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Viewer(Bundle):
    """How the B envs of a simulator are viewed."""

    guides: Array = array_field("i8", 2)  # (B, 2) the addresses of each env's Guide and Atlas
    tracks: Array = array_field("i8", 2)  # (B, A) the track in each row of `objects`, or -1
    metres: Array = array_field("f4")  # object range, map range, route spacing and goal distance
    stride: int = integer_field()  # steps between the states of a history
    rear_axle: int = integer_field()


OBJECT_RANGE, MAP_RANGE, ROUTE_SPACING, GOAL_DISTANCE = range(4)


@inline
def flat(array: Array) -> Array:
    """A contiguous array with one dimension. Numba's own `reshape` calls into C."""
    return numba.carray(pointer(np.int64(array.ctypes.data)), array.size, array.dtype)


@inline
def clear(array: Array) -> None:
    """Set a contiguous array to zero."""
    values = flat(array)
    for index in range(len(values)):
        values[index] = 0


@_intrinsic
def copy_into(typing_context: Any, target: Any, source: Any) -> Any:
    """Fill a contiguous array from a like one. A loop would move a short one word by word."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        into, out_of = (
            context.make_array(kind)(context, builder, arg)
            for kind, arg in zip(signature.args, args, strict=True)
        )
        cgutils.raw_memcpy(builder, into.data, out_of.data, into.nitems, into.itemsize)

    return numba.types.none(target, source), generate


@kernel
def rank(squared: Array, limit: float, wanted: int, buckets: Array, order: Array) -> int:
    """List the `wanted` nearest items within `limit` in `order`, and return how many there are.

    Unlike `nearest_first`, this takes any number. Items go into buckets by distance, and are sorted there.

    Args:
        squared: (n,) float32 squared distances.
        limit: Metres. Anything this far or further is left out.
        wanted: How many to list, at most.
        buckets: (n + BUCKETS + 2,) uint32 working space.
        order: (n + 1,) uint32.
    """
    starts, scale = buckets[len(squared) :], narrow(BUCKETS / limit)
    clear(starts[: BUCKETS + 2])
    for item in range(len(squared)):
        buckets[item] = np.uint32(np.int32(min(np.sqrt(squared[item]) * scale, narrow(BUCKETS))))
    for item in range(len(squared)):
        starts[buckets[item]] += 1
    found, last = 0, 0
    while last < BUCKETS and found < wanted:
        count, starts[last] = starts[last], found
        found, last = found + count, last + 1
    # Items in later buckets all go to one spare place.
    starts[last] = found
    for item in range(len(squared)):
        bucket = min(buckets[item], np.uint32(last))
        order[starts[bucket]] = item
        starts[bucket] += bucket < last
    for place in range(1, found):
        item, at = order[place], min(place, wanted)
        while at > 0 and squared[order[at - 1]] > squared[item]:
            order[at], at = order[at - 1], at - 1
        order[at] = item
    return min(found, wanted)
