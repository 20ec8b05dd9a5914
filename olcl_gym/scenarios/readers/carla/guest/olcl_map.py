"""The part of a `carla.Map` that lies along a route, as plain lists in CARLA's own frame."""

from __future__ import annotations

from typing import Any

import numpy as np

MARGIN = 100.0  # m around the route
SPACING = 1.0  # m between a lane's points
# A lane is on the route's level if their heights differ by less than _LEVEL plus _SLOPE times the distance.
_LEVEL, _SLOPE = 3.5, 0.1
_PAVED = ("Shoulder", "Parking", "Bidirectional", "Biking", "Stop")


def survey(town: Any, route: np.ndarray) -> dict[str, Any]:
    """The driving lanes and crosswalks near (N, 3) route points.

    A lane's points are x, y, z, yaw, half its width, and how far the paving reaches to the left and
    to the right. Its marks name the line on each side, at each point.
    """
    route = route[:: max(1, len(route) // 200)]
    starts: dict[str, Any] = {}
    ends: dict[str, list[Any]] = {}
    for start, end in town.get_topology():
        starts[_key(start)] = start
        starts.setdefault(_key(end), end)  # the topology can leave out a lane that leads nowhere
        ends.setdefault(_key(start), []).append(end)
    lanes = []
    for key, start in starts.items():
        following = ends.get(key, [])
        if following:
            # A lane that winds can come near the route although both its ends are far off.
            reach = MARGIN + 2 * start.transform.location.distance(following[0].transform.location)
            if _distances(_positions([start]), route).min() > reach:
                continue
        waypoints = _walk(start) + following[:1]
        beside = np.flatnonzero(_is_beside(_positions(waypoints), route))
        if len(beside) > 1:
            if beside[-1] < len(waypoints) - 1:
                following = []
            waypoints = waypoints[beside[0] : beside[-1] + 1]
            lanes.append(
                {
                    "key": key,
                    "junction": start.is_junction,
                    "successors": [_key(end) for end in following if _key(end) != key],
                    "points": [_cross_section(waypoint) for waypoint in waypoints],
                    "marks": [_marks(waypoint) for waypoint in waypoints[:-1]],
                }
            )
    crosswalks = [outline for outline in _crosswalks(town) if _is_beside(np.array(outline), route).any()]
    return {"version": 1, "lanes": lanes, "crosswalks": crosswalks}


def _key(waypoint: Any) -> str:
    return f"{waypoint.road_id}/{waypoint.section_id}/{waypoint.lane_id}"


def _walk(start: Any) -> list[Any]:
    waypoints = [start]
    while True:
        here = waypoints[-1]
        onward = [
            there
            for there in here.next(SPACING)
            # On a road that is a loop, s starts again.
            if _key(there) == _key(here) and (there.s - here.s) * here.lane_id < 0
        ]
        if not onward:
            return waypoints
        waypoints.append(onward[0])


def _positions(waypoints: list[Any]) -> np.ndarray:
    return np.array([(p.x, p.y, p.z) for p in (waypoint.transform.location for waypoint in waypoints)])


def _distances(points: np.ndarray, route: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points[:, None, :2] - route[None, :, :2], axis=2)


def _is_beside(points: np.ndarray, route: np.ndarray) -> np.ndarray:
    """Which of a line's points are near the route. A bridge has none, or it would merge with the road."""
    distances = _distances(points, route)
    point, nearest = np.unravel_index(distances.argmin(), distances.shape)
    is_level = abs(points[point, 2] - route[nearest, 2]) < _LEVEL + _SLOPE * distances.min()
    return is_level & (distances.min(axis=1) < MARGIN)


def _cross_section(waypoint: Any) -> list[float]:
    at, half = waypoint.transform.location, waypoint.lane_width / 2
    left, right = half + _paving(waypoint, left=True), half + _paving(waypoint, left=False)
    return [at.x, at.y, at.z, waypoint.transform.rotation.yaw, half, left, right]


def _paving(waypoint: Any, left: bool) -> float:
    """The width of the shoulders and parking lanes next to a lane."""
    width, lane = 0.0, waypoint
    while True:
        opposed = lane.lane_id * waypoint.lane_id < 0  # its left is then our right
        lane = lane.get_left_lane() if left != opposed else lane.get_right_lane()
        if lane is None or str(lane.lane_type) not in _PAVED:
            return width
        width += lane.lane_width


def _marks(waypoint: Any) -> list[str]:
    """The lines to the left and right. One that two lanes share belongs to only one of them."""
    if waypoint.is_junction:
        return ["", ""]
    beside = waypoint.get_left_lane()
    shared = beside is not None and str(beside.lane_type) == "Driving" and waypoint.lane_id != -1
    marks = (None if shared else waypoint.left_lane_marking, waypoint.right_lane_marking)
    return ["" if mark is None else f"{mark.type} {mark.color}" for mark in marks]


def _crosswalks(town: Any) -> list[list[list[float]]]:
    """CARLA lists all outlines end to end, each closed by repeating its first corner."""
    outlines: list[list[list[float]]] = [[]]
    for corner in town.get_crosswalks():
        point = [corner.x, corner.y, corner.z]
        if outlines[-1] and point == outlines[-1][0]:
            outlines.append([])
        else:
            outlines[-1].append(point)
    return outlines[:-1]
