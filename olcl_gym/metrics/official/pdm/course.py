"""What NAVSIM takes from the route: its centre line, two lines beside that, and its lanes with lights."""

import dataclasses
import math
from typing import Any

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.kernels.bundle import Bundle, array_field
from olcl_gym.kernels.geometry import norm, wrap_angle
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.polylines import arc_lengths, in_frame, interpolate, unit_vectors
from olcl_gym.kernels.routes import HALF_LANE
from olcl_gym.metrics.official.polygons import ARC, Polygons, arc_along
from olcl_gym.metrics.official.route_lanes import once_per_route, polygons_of
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.sim.scene import Scene

OFFSETS = np.array([0.0, -1.0, 1.0])  # m to the left of the centre line
CENTRE: Any = np.int64(0)  # the first of those; Numba would compile a kernel again for Python's own 0
HEADING = 3  # the column of a path after x, y and ARC
UNKNOWN_CONNECTOR = 20.0  # m, for a light whose lane the map lacks
_LONGEST_SEGMENT = 1.5  # m. A path turns evenly between its points, which suits only close ones
_SEARCH = 8.0  # m along the route, on each side of where a point is roughly known to be


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Course(Bundle):
    """Three paths of n points each, and G lanes with lights."""

    paths: Array = array_field("f8", 3)  # (3, n, 4) x, y, ARC and unwrapped HEADING, at each of OFFSETS
    point_at: Array = array_field("i8")  # for each metre of the route, the last point at or before it
    signals: Array = array_field("i8")  # (G,) index into the scenario's lights
    signal_rings: Array = array_field("f8", 2)  # (P, 2) m: the lanes' closed rings, end to end
    signal_starts: Array = array_field("i8")  # (G + 1,)
    signal_arcs: Array = array_field("f8", 2)  # (G, 3) m: where each ring's centroid is along each path
    connectors: Array = array_field("f8")  # (S,) m: the arc at which the lane behind each stop ends


@once_per_route
def course_of(scene: Scene) -> Course:
    """A scene's course. Without polygons, a light's lane is the route for that lane's length."""
    polygons, route = polygons_of(scene), scene.scenario.route
    is_lanes_own = polygons.has_polygons and route.source == "supplied"  # then NAVSIM has the same points
    paths = _paths(
        np.array(route.points, order="C"), limits.MAX_DISTANCE if is_lanes_own else _LONGEST_SEGMENT
    )
    lengths = [
        _connector_length(scene.scenario, light) if light >= 0 else 0.0 for light in scene.stops["light"]
    ]
    connectors = scene.stops["arc"] + np.array(lengths, np.float64)
    if polygons.has_polygons:
        signalled = _signalled_lanes(scene.scenario, polygons)
    else:
        stops = zip(scene.stops["light"].tolist(), scene.stops["arc"].tolist(), connectors, strict=True)
        signalled = [(light, _strip(paths[0], start, end)) for light, start, end in stops if light >= 0]
    rings = [ring for _, ring in signalled]
    return Course(
        paths=paths,
        point_at=np.searchsorted(paths[0, :, ARC], np.arange(paths[0, -1, ARC] + 2), "right") - 1,
        signals=np.array([light for light, _ in signalled], np.int64),
        signal_rings=np.concatenate([np.empty((0, 2)), *rings]),
        signal_starts=np.cumsum([0, *map(len, rings)]),
        signal_arcs=np.array(
            [[arc_along(path, *_centroid(ring)) for path in paths] for ring in rings]
        ).reshape(-1, 3),
        connectors=connectors,
    )


@kernel
def _paths(route: Array, longest: float) -> Array:
    """The route, in segments up to `longest`, at each offset. As in NAVSIM, a point heads for the next."""
    pieces = np.empty(len(route) - 1, np.int64)
    for index in range(len(pieces)):
        pieces[index] = math.ceil(norm(*_step(route, index)) / longest)
    paths, count, heading = np.empty((len(OFFSETS), pieces.sum() + 1, 4)), 0, 0.0
    for index in range(len(pieces)):
        if not pieces[index]:
            continue
        dx, dy = _step(route, index)
        heading += wrap_angle(math.atan2(dy, dx) - heading)
        cos, sin = dx / norm(dx, dy), dy / norm(dx, dy)
        for piece in range(pieces[index] + 1):  # the next segment starts by writing over the last of these
            for side in range(len(OFFSETS)):
                point, before = paths[side, count + piece], paths[side, max(count + piece - 1, 0)]
                point[0] = route[index, 0] + dx * piece / pieces[index] - OFFSETS[side] * sin
                point[1] = route[index, 1] + dy * piece / pieces[index] + OFFSETS[side] * cos
                point[ARC] = (
                    before[ARC] + norm(point[0] - before[0], point[1] - before[1]) if count + piece else 0
                )
                point[HEADING] = heading
        count += pieces[index]
    return paths


@inline
def _step(line: Array, index: int) -> tuple[float, float]:
    return wide(line[index + 1, 0]) - line[index, 0], wide(line[index + 1, 1]) - line[index, 1]


def _signalled_lanes(scenario: Scenario, polygons: Polygons) -> list[tuple[int, Array]]:
    """Each light that controls a lane of the route's road blocks, and that lane's ring."""
    ids = scenario.road_map.ids[polygons.lanes["feature"][polygons.route_lanes]]
    lights, places = np.nonzero(scenario.lights.lane_ids[:, None] == ids)
    lanes, starts = polygons.route_lanes[places], polygons.ring_starts
    return [
        (light, polygons.lane_rings[starts[lane] : starts[lane + 1]])
        for light, lane in zip(lights.tolist(), lanes.tolist(), strict=True)
    ]


def _connector_length(scenario: Scenario, light: int) -> float:
    """How far a light's lane runs on after its stop point."""
    lanes = np.flatnonzero(scenario.road_map.ids == scenario.lights.lane_ids[light])
    if not len(lanes):
        return UNKNOWN_CONNECTOR
    points = scenario.road_map.polyline(lanes[0])
    nearest = np.square(points - scenario.lights.stop_points[light]).sum(axis=1).argmin()
    return float(arc_lengths(points[nearest:])[-1])


def _strip(path: Array, start: float, end: float) -> Array:
    """The ring of a lane around a stretch of a path."""
    along = interpolate(np.linspace(start, max(end, start + 1), 8), path[:, ARC], path)
    aside = HALF_LANE * unit_vectors(along[:, HEADING] + np.pi / 2)
    right, left = along[:, :2] - aside, along[:, :2] + aside
    return np.concatenate([right, left[::-1], right[:1]])


def _centroid(ring: Array) -> list[float]:
    offsets = ring - ring[0]
    areas = in_frame(offsets[1:], offsets[:-1])[1]
    return (ring[0] + areas @ (offsets[1:] + offsets[:-1]) / (3 * areas.sum() or np.inf)).tolist()


@inline
def signal_ring(course: Course, index: int) -> Array:
    """The polygon of one lane with a light."""
    return course.signal_rings[course.signal_starts[index] : course.signal_starts[index + 1]]


@inline
def _point_at(course: Course, arc: float) -> int:
    return course.point_at[int(min(arc, len(course.point_at) - 1.0)) if arc > 0 else 0]


@kernel
def stretch(course: Course, side: int, start: float, end: float) -> Array:
    """Two points or more of one path, which cover the route between two arcs."""
    path = course.paths[side]
    first = min(_point_at(course, start), len(path) - 2)
    return path[first : max(_point_at(course, end + 1), first) + 2]


@kernel
def arc_on_path(course: Course, side: int, near: float, x: float, y: float) -> float:
    """How far along one path a point is, which is at about the arc `near` of the route."""
    return arc_along(stretch(course, side, near - _SEARCH, near + _SEARCH), x, y)
