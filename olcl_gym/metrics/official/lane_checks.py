"""The parts of nuPlan's closed-loop score that it takes from lane polygons."""

import math

import numpy as np

from olcl_gym.conventions import Array, Record
from olcl_gym.kernels.geometry import corner, speed_of
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.metrics.official.map_areas import beyond_drivable_area, judge_direction
from olcl_gym.metrics.official.polygons import (
    ARC,
    Polygons,
    alignment,
    arc_along,
    in_intersection,
    lane_centre,
    lane_distance,
    lane_holds,
    nearest_on,
)
from olcl_gym.metrics.official.workspace import clear, lower
from olcl_gym.sim.scene import Scene

OFFROAD_MARGIN = 0.3  # m
MOST_SPEEDING = 2.23  # m/s over the limit, on average, that score 0
_MOST_LANES = 16  # that hold one point
_CONNECTOR_REACH = 5.0  # m: within a junction, the ego keeps its connector until it is this far from it


def judge_on_polygons(
    scene: Scene, polygons: Polygons, path: Array, log: Array, findings: Array
) -> tuple[float, float]:
    """Judge drivable area, driving direction and speed into the first three `findings`.

    Returns:
        The metres of progress of `path` and of `log`, which each hold a STATE for each step from the start.
        Both are 0 if the log is never in a lane.
    """
    driven, logged = (np.full((len(states), _MOST_LANES + 1), -1) for states in (path, log))
    _find_lanes(polygons, path, driven)
    _find_lanes(polygons, log, logged)
    _judge(scene, polygons, path, driven, np.zeros(len(path)), findings[:3])
    route = _first_of_each_block(polygons, logged)
    return (_progress(polygons, route, path), _progress(polygons, route, log)) if len(route) else (0.0, 0.0)


# A set of lanes is a row of indices that ends in -1.


@inline
def _count(lanes: Array) -> int:
    count = 0
    while lanes[count] >= 0:
        count += 1
    return count


@kernel
def _has(lanes: Array, lane: int) -> bool:
    for index in range(_count(lanes)):
        if lanes[index] == lane:
            return True
    return False


@kernel
def _add(lanes: Array, lane: int) -> None:
    count = _count(lanes)
    if count < _MOST_LANES:
        lanes[count], lanes[count + 1] = lane, -1


@kernel
def _find_lanes(polygons: Polygons, path: Array, found: Array) -> None:
    """The lanes that each state's centre is in. A lane is kept for as long as it holds the centre."""
    links = polygons.lane_links
    for step in range(len(path)):
        x, y, now, before = wide(path[step].x), wide(path[step].y), found[step], found[max(step - 1, 0)]
        count = _count(before)
        for index in range(count):
            if lane_holds(polygons, before[index], x, y):
                _add(now, before[index])
        if now[0] < 0 and count == 1:
            for link in range(len(links)):
                if links[link, 0] == before[0] and lane_holds(polygons, links[link, 1], x, y):
                    _add(now, links[link, 1])
        if now[0] < 0:
            _lanes_at(polygons, x, y, now)
            if step > 1 and count and polygons.lanes[before[0]].is_connector:
                if polygons.lanes[now[0]].is_connector if now[0] >= 0 else in_intersection(polygons, x, y):
                    _keep_near(polygons, before, x, y, now)
    for step in range(len(path) - 2, -1, -1):
        if _count(found[step]) > 1:
            _drop_connectors_not_taken(polygons, found[step], found[step + 1])
            _put_aligned_first(polygons, found[step], path[step])


@inline
def _lanes_at(polygons: Polygons, x: float, y: float, found: Array) -> None:
    """Connectors count only where there is no other lane."""
    for connectors in range(2):
        if found[0] < 0:
            for lane in range(len(polygons.lanes)):
                if polygons.lanes[lane].is_connector == connectors and lane_holds(polygons, lane, x, y):
                    _add(found, lane)


@inline
def _keep_near(polygons: Polygons, before: Array, x: float, y: float, now: Array) -> None:
    kept = 0
    for index in range(_count(before)):
        if lane_distance(polygons, before[index], x, y) < _CONNECTOR_REACH:
            now[kept], now[kept + 1], kept = before[index], -1, kept + 1


@inline
def _drop_connectors_not_taken(polygons: Polygons, now: Array, after: Array) -> None:
    """Narrow a set down to the next step's, or to the lanes that lead into that."""
    links, count, is_subset = polygons.lane_links, _count(after), True
    for index in range(count):
        is_subset &= _has(now, after[index])
    if is_subset and count < _count(now):
        for index in range(count + 1):
            now[index] = after[index]
    elif count and not polygons.lanes[after[0]].is_connector:
        kept = 0
        for index in range(_count(now)):
            for link in range(len(links)):
                if links[link, 0] == now[index] and links[link, 1] == after[0]:
                    now[kept], kept = now[index], kept + 1
                    break
        if kept:
            now[kept] = -1


@inline
def _put_aligned_first(polygons: Polygons, lanes: Array, state: Record) -> None:
    """nuPlan takes whichever lane its table lists first. One that runs against the ego must not be that."""
    for index in range(_count(lanes)):
        line = lane_centre(polygons, lanes[index])
        if alignment(line, nearest_on(line, wide(state.x), wide(state.y))[0], state.cos, state.sin) > 0:
            lanes[0], lanes[index] = lanes[index], lanes[0]
            break


@kernel
def _judge(
    scene: Scene, polygons: Polygons, path: Array, lanes: Array, backwards: Array, findings: Array
) -> None:
    clear(findings)
    area, direction, speeding = findings[0], findings[1], findings[2]
    lane, arc, excess = lanes[0, 0], math.nan, 0.0
    for step in range(len(path)):
        state, now = path[step], lanes[step]
        if area.value > 0 and _is_off_road(scene, polygons, state, now):
            lower(area, 0.0, step)
        if now[0] < 0:
            continue
        if now[0] == lane:
            earlier, arc = arc, arc_along(lane_centre(polygons, lane), wide(state.x), wide(state.y))
            backwards[step] = earlier - arc if earlier >= 0 and arc > 0 else 0.0
        else:
            lane, arc = now[0], math.nan
        over = speed_of(state) - _speed_limit(polygons, now)
        if over > 0:
            speeding.step, excess = step if excess == 0 else speeding.step, excess + over
    judge_direction(backwards, direction)
    speeding.value = max(1 - excess / (MOST_SPEEDING * (len(path) - 1)), 0.0)


@inline
def _is_off_road(scene: Scene, polygons: Polygons, state: Record, own: Array) -> bool:
    """Whether a corner is in no lane, and beyond the margin of both the drivable area and the ego's lane."""
    for index in range(4):
        x, y = corner(state, index)
        is_off = beyond_drivable_area(scene, polygons, x, y, state) >= OFFROAD_MARGIN
        for lane in range(len(polygons.lanes) if is_off else 0):
            is_close = _has(own, lane) and lane_distance(polygons, lane, x, y) < OFFROAD_MARGIN
            is_off &= not (is_close or lane_holds(polygons, lane, x, y))
        if is_off:
            return True
    return False


@inline
def _speed_limit(polygons: Polygons, lanes: Array) -> float:
    """Connectors take the highest limit of the lanes that they join. It is NaN if any is unknown."""
    links, limit = polygons.lane_links, -math.inf
    for link in range(len(links) if polygons.lanes[lanes[0]].is_connector else 0):
        for end in range(2):
            if _has(lanes, links[link, end]):
                limit = np.maximum(limit, polygons.lanes[links[link, 1 - end]].speed_limit)
    return polygons.lanes[lanes[0]].speed_limit if limit < 0 else limit


def _first_of_each_block(polygons: Polygons, logged: Array) -> Array:
    """The lane by which the log enters each of its road blocks."""
    changes = np.append(True, (logged[1:] != logged[:-1]).any(axis=1)) & (logged[:, 0] >= 0)
    route, entered, blocks = list[int](), set[int](), polygons.lanes["block"]
    for row in logged[changes].tolist():
        if entered.isdisjoint(lanes := row[: row.index(-1)]):
            entered = set(lanes)
            if not route or blocks[route[-1]] != blocks[lanes[0]]:
                route.append(lanes[0])
    return np.array(route, np.int64)


@kernel
def _block_holds(polygons: Polygons, member: int, x: float, y: float) -> bool:
    for lane in range(len(polygons.lanes)):
        if polygons.lanes[lane].block == polygons.lanes[member].block and lane_holds(polygons, lane, x, y):
            return True
    return False


@kernel
def _progress(polygons: Polygons, route: Array, path: Array) -> float:
    """Metres along the lanes of `route`, gained while in the current one's block or in a later one."""
    current, arc = 0, arc_along(lane_centre(polygons, route[0]), wide(path[0].x), wide(path[0].y))
    behind = -arc  # the progress at the start of the current lane
    for step in range(1, len(path)):
        x, y = wide(path[step].x), wide(path[step].y)
        for later in range(current, len(route)):
            if _block_holds(polygons, route[later], x, y):
                behind += _between_starts(polygons, route[current : later + 1]) if later > current else 0.0
                current, arc = later, arc_along(lane_centre(polygons, route[later]), x, y)
                break
    return behind + arc


@inline
def _between_starts(polygons: Polygons, lanes: Array) -> float:
    """How far it is from the start of the first of some lanes to the start of the last."""
    left = lane_centre(polygons, lanes[0])
    distance = left[-1, ARC] - arc_along(lane_centre(polygons, lanes[-1]), left[-1, 0], left[-1, 1])
    for index in range(1, len(lanes) - 1):
        before, skipped = lane_centre(polygons, lanes[index - 1]), lane_centre(polygons, lanes[index])
        after = lane_centre(polygons, lanes[index + 1])
        distance += arc_along(skipped, after[0, 0], after[0, 1]) - arc_along(
            skipped, before[-1, 0], before[-1, 1]
        )
    return distance
