"""Repair a logged route as the PDM planner does, and as NAVSIM and most published planners do after it.

A route is a list of roadblocks and their connectors. Logged ones can miss the ego, have gaps, or loop.
"""

import itertools
from collections.abc import Collection

import numpy as np
import shapely

from olcl_gym.conventions import Array
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.readers.nuplan.city import NONE, City, rows_of

MAX_ROADBLOCKS = 2000  # in a logged route
_AROUND = 1.0  # m around the rear axle in which its block is looked for
_NEAR, _ALIGNED = 3.0, np.pi / 4  # m and rad between the ego and a lane that it is in
_DEPTH_BACKWARDS, _DEPTH_FORWARDS = 15, 30  # blocks in a path that a search may find
_LOOP_OVERLAP = 1.0  # m² between two connectors, from which the route crosses itself


def repaired_route(city: City, logged: list[int], ego: Array) -> list[int]:
    """The rows of the route's blocks, given their logged ids and the rear axle's x, y and heading."""
    limits.at_most(len(logged), MAX_ROADBLOCKS, "roadblocks in a route")
    rows = rows_of(city.block_ids, np.array(logged, np.int64)).tolist()
    route = [row for row in dict.fromkeys(rows) if row != NONE]
    if not route:
        return []
    route = _from_the_ego(city, route, _blocks_at(city, ego, set(route)))
    filled = route[:1]
    for before, after in itertools.pairwise(route):
        filled += _shortest(city, before, [after], 1, _DEPTH_FORWARDS)[1:] or [after]
        limits.at_most(len(filled), MAX_ROADBLOCKS, "roadblocks in a route")
    return list(dict.fromkeys(filled[: _first_loop(city, filled)]))


def misfit(city: City, lane: int, ego: Array) -> tuple[float, float]:
    """The distance to the nearest point of a lane's centre line, and the angle to the lane there."""
    points = shapely.get_coordinates(city.baselines[lane])
    distances = np.hypot(*(points - ego[:2]).T)
    first = min(int(distances.argmin()), len(points) - 2)
    dx, dy = points[first + 1] - points[first]
    return distances.min(), abs((np.arctan2(dy, dx) - ego[2] + np.pi) % (2 * np.pi) - np.pi)


def _blocks_at(city: City, ego: Array, route: set[int]) -> list[int]:
    """The blocks that the ego may be in, the likeliest first."""
    blocks = sorted(
        city.block_tree.query(shapely.box(*(ego[:2] - _AROUND), *(ego[:2] + _AROUND)), "intersects").tolist()
    )
    if not blocks:
        distances = np.nan_to_num(shapely.distance(city.block_outlines, shapely.Point(ego[:2])), nan=np.inf)
        blocks = [
            int(np.where(city.is_block_connector == kind, distances, np.inf).argmin())
            for kind in (False, True)
        ]
    fits = [(*misfit(city, lane, ego), block) for block in blocks for lane in city.lanes_of_block[block]]
    driven = [fit for fit in fits if fit[0] < _NEAR and fit[1] < _ALIGNED]
    likeliest = [fit for fit in driven if fit[2] in route] or driven or fits
    return [block for _, _, block in sorted(likeliest, key=lambda fit: fit[0])] or blocks


def _from_the_ego(city: City, route: list[int], starts: list[int]) -> list[int]:
    if starts[0] in route:
        return route
    if path := _shortest(city, route[0], starts, -1, _DEPTH_BACKWARDS):
        return path[::-1] + route[1:]
    if path := _shortest(city, starts[0], route[:3], 1, _DEPTH_FORWARDS):
        return path + route[route.index(path[-1]) + 1 :]
    return route


def _shortest(city: City, start: int, goals: Collection[int], sign: int, depth: int) -> list[int]:
    """The fewest blocks from `start` to a goal, forwards if `sign` is 1 and backwards if -1, or none."""
    level, parents = {start: NONE}, dict[int, int]()
    for _ in range(depth):
        parents |= level
        if path := [block for block in level if block in goals][:1]:
            while parents[path[-1]] != NONE:
                path.append(parents[path[-1]])
            return path[::-1]
        level = {
            after: block for block in level for after in city.next_blocks[sign][block] if after not in parents
        }
    return []


def _first_loop(city: City, route: list[int]) -> int | None:
    """The place of the first connector that overlaps an earlier one."""
    places = np.flatnonzero(city.is_block_connector[route])
    outlines = city.block_outlines[route][places]
    tree = shapely.STRtree(outlines)
    for number, outline in enumerate(outlines):
        earlier = [other for other in tree.query(outline).tolist() if other < number]
        if earlier and shapely.area(shapely.intersection(outlines[earlier], outline)).max() > _LOOP_OVERLAP:
            return int(places[number])
    return None
