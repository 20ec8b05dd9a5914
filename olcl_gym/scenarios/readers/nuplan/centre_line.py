"""From nuPlan's route, which is a corridor of parallel lanes, to the one line that a `Route` is."""

import heapq
import itertools

import numpy as np
import shapely

from olcl_gym.conventions import DT, Array
from olcl_gym.kernels.polylines import arc_lengths, interpolate, smoothstep, tangents
from olcl_gym.scenarios.readers.nuplan.city import NONE, City
from olcl_gym.scenarios.readers.nuplan.excerpt import Excerpt
from olcl_gym.scenarios.readers.nuplan.roadblocks import misfit, repaired_route
from olcl_gym.scenarios.route import BEHIND

_FASTEST = 30.0  # m/s: the line is long enough for this speed, so its end says nothing about the log's
_BEYOND = 100.0  # m more than that
_SEARCHED = 30  # blocks ahead of the ego to which PDM plans
_RUN_UP = 12.0  # m along the road for each metre of a lane change
_SAME_POINT = 0.02  # m; a shorter step has no reliable direction
_OFF_CORRIDOR, _OFF_LINE = (
    2.0,
    14.0,
)  # m from the route's blocks and from its line, beyond which a log leaves it
_MAX_LANES_ADDED = 100


def centre_line(city: City, excerpt: Excerpt, navsim: bool) -> Array | None:
    """(R, 2) points, or None if the logged route is of no use.

    The line is PDM's: the shortest way along the route from the ego's lane, without a lane change. NAVSIM
    measures progress along it, so its scenes keep it whatever the log does. In nuPlan's longer scenes it
    changes lanes where it would otherwise end, and it is given up if the logged ego goes elsewhere.
    """
    ego = excerpt.ego[excerpt.start_step]
    route = repaired_route(city, excerpt.roadblocks, ego)
    on_route = [lane for block in route for lane in city.lanes_of_block[block]]
    if not on_route:
        return None
    allowed, start = set(on_route), _starting_lane(city, on_route, ego)
    goal = route[route.index(city.lane_blocks[start]) :][:_SEARCHED][-1]
    legs = [_way(city, start, allowed, goal)]
    while (
        not navsim
        and len(legs) < _SEARCHED
        and (leg := _after_lane_change(city, legs[-1][-1], allowed, goal))
    ):
        legs.append(leg)

    driven = arc_lengths(excerpt.ego)
    behind = driven[excerpt.start_step] + BEHIND
    ahead = max(_FASTEST * DT * (len(driven) - 1 - excerpt.start_step), driven[-1]) + _BEYOND
    earlier = _onward(city, start, -1, behind, allowed)[::-1]
    later = [] if navsim else _onward(city, legs[-1][-1], 1, ahead, allowed)
    points = (_with_joints if navsim else _points)(city, earlier + legs[0])
    for leg in legs[1:]:
        points = np.vstack([_moved_over(points, _points(city, leg[:1])[-1]), _points(city, leg[1:])])
    points = np.vstack([points, _points(city, later)])
    at = sum(city.lane_lengths[lane] for lane in earlier) + city.baselines[start].project(
        shapely.Point(ego[:2])
    )
    # NAVSIM's planner brakes for the line's end, and its progress stops there.
    end = arc_lengths(points)[-1] if navsim else at + ahead
    points = _stretch(points, at - behind, end)
    lanes = [*earlier, *itertools.chain(*legs), *later]
    return points if navsim or _is_followed(city, lanes, points, excerpt.ego[excerpt.start_step :]) else None


def _starting_lane(city: City, lanes: list[int], ego: Array) -> int:
    """Of the lanes that hold the rear axle, the one most nearly its way; or else the nearest."""
    distances = np.nan_to_num(shapely.distance(city.lane_outlines[lanes], shapely.Point(ego[:2])), nan=np.inf)
    holding = [lane for lane, distance in zip(lanes, distances, strict=True) if distance == 0]
    return min(holding, key=lambda lane: misfit(city, lane, ego)[1], default=lanes[distances.argmin()])


def _way(city: City, start: int, allowed: set[int], goal: int) -> list[int]:
    """The shortest chain of lanes into the block `goal`, or if there is none, the one of the most lanes."""
    arrivals = itertools.count()
    queue, reached = [(0.0, next(arrivals), [start])], dict[int, list[int]]()
    while queue:
        length, _, way = heapq.heappop(queue)
        if city.lane_blocks[way[-1]] == goal:
            return way
        if way[-1] not in reached:
            reached[way[-1]] = way
            for lane in city.next_lanes[1][way[-1]]:
                if lane in allowed:
                    heapq.heappush(queue, (length + city.lane_lengths[lane], next(arrivals), [*way, lane]))
    return max(reached.values(), key=len)


def _after_lane_change(city: City, last: int, allowed: set[int], goal: int) -> list[int]:
    """The way on from the nearest lane beside `last` that leads further along the route, if one does."""
    block = city.lane_blocks[last]
    if block == goal:
        return []
    beside = [lane for lane in city.lanes_of_block[block] if allowed.intersection(city.next_lanes[1][lane])]
    end = _points(city, [last])[-1]
    nearest = min(beside, key=lambda lane: np.hypot(*(_points(city, [lane])[-1] - end)), default=last)
    return [] if nearest == last else _way(city, nearest, allowed, goal)


def _onward(city: City, lane: int, sign: int, length: float, preferred: set[int]) -> list[int]:
    """The straightest lanes after this one if `sign` is 1, or before it if -1, for up to `length`."""

    def bend(option: int) -> float:
        directions = tangents(_points(city, [option]))
        return -directions[0] @ directions[-1]

    lanes = [lane]
    while length > 0 and len(lanes) < _MAX_LANES_ADDED:
        options = [option for option in city.next_lanes[sign][lanes[-1]] if option not in lanes]
        options = [option for option in options if option in preferred] or options
        if not options:
            break
        lanes.append(min(options, key=bend) if len(options) > 1 else options[0])
        length -= city.lane_lengths[lanes[-1]]
    return lanes[1:]


def _points(city: City, lanes: list[int]) -> Array:
    return shapely.get_coordinates(city.baselines[lanes])


def _with_joints(city: City, lanes: list[int]) -> Array:
    """The lanes' points, with one more just before each lane's end.

    PDM turns evenly from each point to the next. It has each joint twice, so it does not turn early.
    """
    points, lasts = _points(city, lanes), np.cumsum(shapely.get_num_coordinates(city.baselines[lanes])) - 1
    steps, short = points[lasts] - points[lasts - 1], 1.05 * _SAME_POINT
    shares = short / np.maximum(np.hypot(*steps.T), short)
    return np.insert(points, lasts, points[lasts] - steps * shares[:, None], axis=0)


def _moved_over(points: Array, end: Array) -> Array:
    """A line whose last stretch changes lanes, so that it ends at `end`."""
    arcs, gap = arc_lengths(points), end - points[-1]
    start = max(arcs[-1] - _RUN_UP * max(np.hypot(*gap), 1.0), 0.0)
    at = np.append(arcs[arcs < start], np.linspace(start, arcs[-1], 50))
    return interpolate(at, arcs, points) + smoothstep((at - start) / (arcs[-1] - start))[:, None] * gap


def _stretch(points: Array, start: float, end: float) -> Array:
    """The part of a line between two distances along it. Beyond its ends it goes straight on."""
    arcs = arc_lengths(points)
    is_new = np.diff(arcs, prepend=-np.inf) > _SAME_POINT
    points, arcs = (points[is_new], arcs[is_new]) if is_new.sum() > 1 else (points[[0, -1]], arcs[[0, -1]])
    directions, reach = tangents(points), end - start
    points = np.vstack([points[0] - reach * directions[0], points, points[-1] + reach * directions[-1]])
    arcs = np.concatenate([arcs[:1] - reach, arcs, arcs[-1:] + reach])
    inner = arcs[(arcs > start + _SAME_POINT) & (arcs < end - _SAME_POINT)]
    return interpolate(np.concatenate([[start], inner, [end]]), arcs, points)


def _is_followed(city: City, lanes: list[int], points: Array, log: Array) -> bool:
    blocks = city.lane_blocks[lanes]
    probes = shapely.points(log[::-5, :2])
    corridor = shapely.STRtree(city.block_outlines[blocks[blocks != NONE]])
    inside = np.unique(corridor.query(probes, "dwithin", _OFF_CORRIDOR)[0])
    return (
        len(inside) == len(probes) and shapely.distance(probes, shapely.LineString(points)).max() < _OFF_LINE
    )
