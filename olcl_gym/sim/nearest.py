"""Pick the nearest few of many, without sorting them all."""

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.sim.jit import inline, kernel

PLACE_BITS = 7  # a key's low bits hold its place among at most 128 candidates, which also breaks ties
SPARE = 32  # candidates beyond those wanted that are cheaper to rank than to rule out


@kernel
def nearest_first(distances: Array, limit: float, wanted: int, work: Array) -> Array:
    """Indices of the `wanted` smallest distances under `limit`, in order, as a view of `work`.

    Args:
        distances: (n,) float32, not negative. Squared distances do as well.
        limit: Anything this far or further is left out.
        wanted: At most 96.
        work: (4, 128) int32.
    """
    keys, items, ranks, order = work[0], work[1], work[2], work[3]
    threshold = _threshold(distances, np.float32(limit), wanted)
    count = 0
    for item in range(len(distances)):
        items[count] = item
        count += (distances[item] < threshold) & (count < len(items) - 1)
    for place in range(count):
        # The bits of a float that is not negative sort as the float does.
        bits = np.float32(distances[items[place]]).view(np.int32)
        keys[place] = bits >> PLACE_BITS << PLACE_BITS | place
    _rank(keys, ranks, count)
    for place in range(count):
        order[ranks[place]] = items[place]
    return order[: min(count, wanted)]


@inline
def _threshold(distances: Array, limit: np.float32, wanted: int) -> np.float32:
    """A distance, up to `limit`, under which lie the `wanted` nearest and not many more."""
    low, high = np.float32(0), limit
    if len(distances) <= wanted + SPARE or _count_under(distances, high) <= wanted + SPARE:
        return high
    for _ in range(40):
        middle = np.float32(0.75 * low + 0.25 * high)
        count = _count_under(distances, middle)
        if count < wanted:
            low = middle
        else:
            high = middle
            if count <= wanted + SPARE:
                break
    return high


@inline
def _count_under(distances: Array, threshold: np.float32) -> int:
    count = np.int32(0)
    for item in range(len(distances)):
        count = np.int32(count + (distances[item] < threshold))
    return int(count)


@inline
def _rank(keys: Array, ranks: Array, count: int) -> None:
    """Rank by counting smaller keys: more comparisons than a sort, but in vectors and with no branch."""
    for place in range(count):
        key, rank = keys[place], np.int32(0)
        for other in range(count):
            rank = np.int32(rank + (keys[other] < key))
        ranks[place] = rank
