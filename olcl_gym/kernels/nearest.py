"""Pick the nearest few of many, without sorting them all."""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from olcl_gym.conventions import Array, Record
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.kernels.records import record

CANDIDATES = 128
PLACE_MASK = CANDIDATES - 1  # a key's low bits hold its place among the candidates, which also breaks ties
BLOCK = 64  # candidates ranked together. A fixed length lets the compiler use whole vectors
SPARE = 48  # candidates beyond those wanted that are cheaper to rank than to rule out
KEYS_AT_ONCE = 4
FIRST_GUESS = 20.0  # m within which the wanted items lie, at which the search starts
LANES = 32  # items that one vector loop tests, giving a bit for each
LAST_KEY = np.int32(2**31 - 1)

RANKING = record(
    order=("u4", CANDIDATES),  # the result: indices, nearest first
    items=("u4", CANDIDATES),
    keys=("i4", CANDIDATES),
    ranks=("u4", CANDIDATES),
)


@inline
def sort_key(distance: float, place: int) -> np.int32:
    """An integer that sorts as a distance does, and carries its place. The distance is not negative."""
    return np.int32(np.float32(distance).view(np.int32) & ~PLACE_MASK | place)


@inline
def bit(lane: int, is_set: bool) -> np.uint32:
    """One lane's bit of a mask. Loops over `LANES` that join these with `|` become vector instructions."""
    return np.uint32(np.uint32(is_set) << np.uint32(lane))


@inline
def take_lowest(mask: int) -> tuple[int, int]:
    """The first lane whose bit is set, and the mask without it."""
    return np.int64(trailing_zeros(mask)), mask & (mask - 1)  # type: ignore[call-arg, return-value]


@kernel
def nearest_first(distances: Array, limit: float, wanted: int, ranking: Record) -> int:
    """List the `wanted` smallest distances under `limit` in `ranking.order`, and return how many there are.

    Args:
        distances: (n,) float32 metres, not negative.
        limit: Anything this far or further is left out.
        wanted: At most 64.
        ranking: A `RANKING` record.
    """
    threshold, found = _threshold(distances, np.float32(limit), wanted), 0
    if len(distances) <= BLOCK:
        # Ranking them all is cheaper than picking some out.
        count = len(distances)
        for item in range(count):
            ranking.items[item], ranking.keys[item] = item, sort_key(distances[item], item)
            found += distances[item] < threshold
    else:
        for first in range(0, len(distances), LANES):
            under = _under(distances[first:], threshold)
            while under and found < CANDIDATES - KEYS_AT_ONCE:
                lane, under = take_lowest(under)
                ranking.items[found], ranking.keys[found] = (
                    first + lane,
                    sort_key(distances[first + lane], found),
                )
                found += 1
        count = found
    _rank(ranking, count, 0)
    if count > BLOCK:
        _rank(ranking, count, BLOCK)
    for place in range(count):
        ranking.order[ranking.ranks[place]] = ranking.items[place]
    return min(found, wanted)


@inline
def _under(distances: Array, threshold: np.float32) -> int:
    """A mask of those of the first `LANES` distances that are under a threshold."""
    mask = np.uint32(0)
    if len(distances) >= LANES:
        for lane in range(LANES):
            mask = np.uint32(mask | bit(lane, distances[lane] < threshold))
    else:
        for lane in range(len(distances)):
            mask = np.uint32(mask | bit(lane, distances[lane] < threshold))
    return np.int64(mask)  # type: ignore[return-value]


@inline
def _threshold(distances: Array, limit: np.float32, wanted: int) -> np.float32:
    """A distance, up to `limit`, under which lie the `wanted` nearest and not many more."""
    low, middle, high = np.float32(0), min(np.float32(FIRST_GUESS), limit), limit
    for _ in range(0 if len(distances) <= wanted + SPARE else 40):
        count = np.int32(0)
        for item in range(len(distances)):
            count = np.int32(count + (distances[item] < middle))
        if count >= wanted or middle == limit:
            high = middle
            if count <= wanted + SPARE:
                break
        else:
            low = middle
        # Along roads, the count grows a little faster than the distance.
        root = math.sqrt((wanted + 0.5 * SPARE) / max(int(count), 1))
        middle = min(np.float32(middle * root * math.sqrt(root)), limit)
        if not (low < middle < high or middle == high == limit):
            middle = np.float32(0.5 * (low + high))
    return high


@inline
def _rank(ranking: Record, count: int, first: int) -> None:
    """Rank one block by counting smaller keys: more comparisons than a sort, but with no branch."""
    for place in range(first, first + BLOCK):
        ranking.ranks[place] = 0
    for spare in range(KEYS_AT_ONCE):
        ranking.keys[(count + spare) & PLACE_MASK] = LAST_KEY
    for other in range(0, count, KEYS_AT_ONCE):
        at = other & (PLACE_MASK - 3)
        a, b, c, d = ranking.keys[at], ranking.keys[at + 1], ranking.keys[at + 2], ranking.keys[at + 3]
        for place in range(first, first + BLOCK):
            key = ranking.keys[place]
            ranking.ranks[place] += (
                np.uint32(a < key) + np.uint32(b < key) + np.uint32(c < key) + np.uint32(d < key)
            )
