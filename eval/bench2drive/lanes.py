"""A route traced over a CARLA map, waypoint for waypoint as CARLA's route planner does at 1 m.

The Traffic Signs rule counts these waypoints, so repeats and overshoots at the joins are kept on purpose.
That planner is not in the `carla` wheel, and samples a whole town first; this one samples only the lanes
that a route comes near.
"""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import carla

STEP = 1.0  # metres between waypoints
LANE_CHANGE_STEPS = 5  # A lane change lands this many waypoints ahead.
MOST_OFF_LANE = 5.0  # metres; a route further from the lanes was drawn on another map
MOST_STEPS = 20_000  # Ends the sampling of a lane whose end is never met.

Waypoint = Any  # carla.Waypoint
Point = tuple[float, float, float]


class TraceError(ValueError):
    """The map has no way from one of a route's positions to the next."""


def _lane_id(waypoint: Waypoint) -> tuple[int, int, int]:
    return waypoint.road_id, waypoint.section_id, waypoint.lane_id


def _node(waypoint: Waypoint) -> Point:
    """Lanes whose ends round to the same metre are joined."""
    place = waypoint.transform.location
    return round(place.x), round(place.y), round(place.z)


def _nearest(waypoints: Sequence[Waypoint], target: Waypoint) -> int:
    place = target.transform.location
    distances = [waypoint.transform.location.distance(place) for waypoint in waypoints]
    return distances.index(min(distances))


def _ahead(waypoint: Waypoint) -> Iterator[Waypoint]:
    for _ in range(MOST_STEPS):
        following = waypoint.next(STEP)
        if not following:
            return
        waypoint = following[0]
        yield waypoint


class _Lane:
    """A stretch of lane between two nodes of the map's topology."""

    def __init__(self, first: Waypoint, last: Waypoint) -> None:
        self.first, self.last = first, last
        self.start, self.end = _node(first), _node(last)

    @cached_property
    def inner(self) -> list[Waypoint]:
        end = self.last.transform.location
        if self.first.transform.location.distance(end) <= STEP:
            return self.first.next(STEP)[:1]
        return list(
            itertools.takewhile(lambda at: at.transform.location.distance(end) > STEP, _ahead(self.first))
        )


class _DeadEnd(_Lane):
    """A lane that leads nowhere, which the topology leaves out."""

    def __init__(self, first: Waypoint) -> None:
        self.inner = list(itertools.takewhile(lambda at: _lane_id(at) == _lane_id(first), _ahead(first)))
        self.first, self.last = first, (self.inner or [first])[-1]
        place = self.last.transform.location
        self.start, self.end = _node(first), (place.x, place.y, place.z)


class _Move(NamedTuple):
    lane: _Lane
    sideways: bool = False  # Change into the lane, at no cost, instead of following it.


class LaneGraph:
    """The lanes of one `carla.Map`."""

    def __init__(self, town: Any) -> None:
        self._town = town
        lanes = [_Lane(first, last) for first, last in town.get_topology()]
        self._lanes = {_lane_id(lane.first): lane for lane in lanes}
        self._leaving: dict[Point, list[_Lane]] = defaultdict(list)
        self._known_moves: dict[Point, dict[Point, _Move]] = {}
        for lane in list(lanes):
            if _lane_id(lane.last) not in self._lanes:
                lanes.append(_DeadEnd(lane.last))
                self._lanes[_lane_id(lane.last)] = lanes[-1]
        for lane in lanes:
            self._leaving[lane.start].append(lane)

    def trace(self, positions: Sequence[Sequence[float]]) -> list[Waypoint]:
        """The waypoints from each position (x, y, z) to the next, end to end."""
        places = [carla.Location(*position) for position in positions]
        return [waypoint for pair in itertools.pairwise(places) for waypoint in self._leg(*pair)]

    def _leg(self, origin: Any, goal: Any) -> Iterator[Waypoint]:
        (current, first), (arrival, last) = self._locate(origin), self._locate(goal)
        nodes = [*self._search(first.start, last.start), last.end]
        for index, (node, following) in enumerate(itertools.pairwise(nodes), 2):
            lane, sideways = self._moves(node)[following]
            if sideways:
                yield current
                landing = lane.inner or [lane.last]
                current = landing[min(_nearest(landing, current) + LANE_CHANGE_STEPS, len(landing) - 1)]
                yield current
                continue
            path = [lane.first, *lane.inner, lane.last]
            start = _nearest(path, current)
            overshot = index == len(nodes) and start > _nearest(path, arrival)
            for current in path[start:]:
                yield current
                arrived = index == len(nodes) and current.transform.location.distance(goal) < 2 * STEP
                if arrived or (overshot and _lane_id(current) == _lane_id(arrival)):
                    break

    def _locate(self, place: Any) -> tuple[Waypoint, _Lane]:
        waypoint = self._town.get_waypoint(place)
        lane = self._lane_at(waypoint)
        if lane is None or waypoint.transform.location.distance_2d(place) > MOST_OFF_LANE:
            raise TraceError("it does not follow the map's lanes")
        return waypoint, lane

    def _lane_at(self, waypoint: Waypoint | None) -> _Lane | None:
        return None if waypoint is None else self._lanes.get(_lane_id(waypoint))

    def _moves(self, node: Point) -> dict[Point, _Move]:
        """The ways out of a node, by the node that each leads to."""
        if node not in self._known_moves:
            lanes = self._leaving[node]
            moves = {lane.end: _Move(lane) for lane in lanes}
            for lane in lanes:
                moves.update({beside.start: _Move(beside, True) for beside in self._beside(lane)})
            self._known_moves[node] = moves
        return self._known_moves[node]

    def _beside(self, lane: _Lane) -> list[_Lane]:
        """The first lane on each side that the markings allow a change into."""
        if lane.first.is_junction or isinstance(lane, _DeadEnd):
            return []
        found: dict[str, _Lane] = {}
        for at in lane.inner:
            for side, allowed, neighbour in (
                ("right", at.right_lane_marking.lane_change & carla.LaneChange.Right, at.get_right_lane),
                ("left", at.left_lane_marking.lane_change & carla.LaneChange.Left, at.get_left_lane),
            ):
                other = neighbour() if allowed and side not in found else None
                if other and other.lane_type == carla.LaneType.Driving and other.road_id == at.road_id:
                    if target := self._lane_at(self._town.get_waypoint(other.transform.location)):
                        found[side] = target
        return list(found.values())

    def _search(self, start: Point, goal: Point) -> list[Point]:
        """The nodes from `start` to `goal`, by A* with ties going to the first found."""
        order = itertools.count()
        queue = [(0.0, next(order), 0, [start])]
        cheapest = {start: 0}
        while queue:
            _, _, cost, path = heapq.heappop(queue)
            if path[-1] == goal:
                return path
            if cost > cheapest[path[-1]]:
                continue
            for node, move in self._moves(path[-1]).items():
                total = cost + (0 if move.sideways else len(move.lane.inner) + 1)
                if total < cheapest.get(node, math.inf):
                    cheapest[node] = total
                    heapq.heappush(queue, (total + math.dist(node, goal), next(order), total, [*path, node]))
        raise TraceError("no lane leads from one waypoint to the next")
