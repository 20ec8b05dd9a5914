"""Where a state is on the map: by its polygons if it has them, and else by centre lines and road edges."""

import math
import weakref

import numpy as np

from olcl_gym.conventions import Array, Record
from olcl_gym.kernels.geometry import clip, corner, from_frame, nearest_share, segment_direction
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.routes import HALF_LANE, follow_route, route_index, route_point
from olcl_gym.metrics.official.polygons import Polygons, beyond_outline, in_intersection, in_route_lane
from olcl_gym.metrics.official.route_lanes import SAME_WAY
from olcl_gym.metrics.official.workspace import PLACE, lower
from olcl_gym.sim.cells import LANE_LAYER, cell_at
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.roads import beyond_edge, lane_alignment, nearest_lane, offroad_depth, underside
from olcl_gym.sim.scene import Scene, segment_at
from olcl_gym.sim.vehicle import follow_ground

WIDEST_ROAD = 20.0  # m from the route, beyond which a lane is on another road
JUNCTION_REACH = 4.0  # m
CROSSING = math.sin(math.radians(25))
WRONG_WAY_STEPS = 11
WRONG_WAY_HALVES, WRONG_WAY_FAILS = 2.0, 6.0  # m within those steps
_ON_EDGE = 0.06  # m by which a road edge and the outline may differ, each being simplified
CAR_PARK_REACH = 6  # m along the route, about a car's length
CAR_PARK_SLACK = 0.5  # m deeper than the log goes

# Keyed by the prepared scene, which is a snapshot. A scenario's own arrays may be edited in place.
_LOGGED: weakref.WeakKeyDictionary[Scene, Array] = weakref.WeakKeyDictionary()


def driven_places(drive: Drive) -> Array:
    """A `PLACE` for each step from 10. Use it as `drive.shared(driven_places)`."""
    return _places(drive.scene, drive.ego)


def logged_places(scene: Scene) -> Array:
    """A `PLACE` for each step of the logged ego, from step 10."""
    if scene not in _LOGGED:
        _LOGGED[scene] = _places(scene, scene.log[: scene.log_end + 1])
    return _LOGGED[scene]


def car_parks(scene: Scene) -> Array:
    """For each metre of the route, how far the drivable area reaches beyond the road's edge.

    nuPlan counts car parks as drivable, and WOMD's edges often leave them and driveways out. So there is
    taken to be one wherever the logged driver is beyond an edge.
    """
    depths, places = np.zeros(len(scene.route)), logged_places(scene)
    for arc, _, depth, _ in places[places["depth"] > 0].tolist():
        near = depths[max(int(arc) - CAR_PARK_REACH, 0) : max(int(arc) + CAR_PARK_REACH + 1, 1)]
        np.maximum(near, depth + CAR_PARK_SLACK, out=near)
    return depths


def _places(scene: Scene, ego: Array) -> Array:
    places = np.empty(len(ego) - scene.start, PLACE)
    locate(scene, ego[scene.start :], float(scene.log_arcs[scene.start]), False, places)
    return places


@kernel
def locate(scene: Scene, path: Array, arc: float, settle: bool, places: Array) -> None:
    """Fill `places` for a path that starts near an arc. With `settle`, its heights follow the road."""
    for index in range(len(path)):
        state, place = path[index], places[index]
        if settle and index:
            follow_ground(scene, path[index - 1], state)
        arc, offset = follow_route(scene.route, arc, state)
        place.arc, place.offset, place.depth = arc, offset, offroad_depth(scene, state)
        place.on_route = abs(offset) < HALF_LANE or (
            abs(offset) < WIDEST_ROAD and _in_parallel_lane(scene, route_point(scene.route, arc), state)
        )


@kernel
def locate_on_polygons(scene: Scene, polygons: Polygons, path: Array, places: Array) -> None:
    """Correct what `locate` took from stand-ins. Where the route itself is in no lane, it stands for one."""
    for index in range(len(path)):
        state, place = path[index], places[index]
        place.depth = 0.0
        for number in range(4):
            x, y = corner(state, number)
            place.depth = max(place.depth, beyond_drivable_area(scene, polygons, x, y, state))
        is_unmapped = polygons.is_unmapped[route_index(scene.route, place.arc)]
        place.on_route = (is_unmapped and place.on_route) or in_route_lane(
            polygons, wide(state.x), wide(state.y)
        )


@kernel
def beyond_drivable_area(scene: Scene, polygons: Polygons, x: float, y: float, box: Record) -> float:
    """How far a point of a box is off the drivable area. Where the map is cropped, the road goes on."""
    depth = beyond_outline(polygons, x, y)
    if depth > 0 and polygons.is_cropped and beyond_edge(scene, x, y, underside(box)) < -_ON_EDGE:
        return 0.0
    return depth


@inline
def _in_parallel_lane(scene: Scene, point: Record, state: Record) -> bool:
    """Whether a state is on the road, in a lane that runs the same way as the route does at `point`."""
    x, y, z = wide(state.x), wide(state.y), underside(state)
    segment, distance = nearest_lane(scene, x, y, z, wide(point.cos), wide(point.sin))
    if not distance < 2 * HALF_LANE or lane_alignment(scene, segment, point) < SAME_WAY:
        return False
    return not beyond_edge(scene, x, y, z) > 0


@kernel
def in_junction(scene: Scene, state: Record) -> bool:
    """Whether two lanes that pass close to a box's centre run across each other."""
    cell = cell_at(scene, int(LANE_LAYER), wide(state.x), wide(state.y), underside(state))
    for first in range(cell.count):
        if not _passes_close(cell, first, state):
            continue
        one = segment_at(scene, cell.segments[first])
        cos, sin = segment_direction(one)
        for second in range(first + 1, cell.count):
            other = segment_at(scene, cell.segments[second])
            if other.feature != one.feature and _passes_close(cell, second, state):
                other_cos, other_sin = segment_direction(other)
                if abs(wide(cos) * other_sin - wide(sin) * other_cos) > CROSSING:
                    return True
        if scene.version_1:  # version 1 compared the other lanes with the cell's first one only
            break
    return False


@inline
def at_junction(scene: Scene, polygons: Polygons, state: Record, behind: float) -> bool:
    """`in_junction`, or with polygons, whether a point `behind` a box's centre is in an intersection."""
    if polygons.has_polygons:
        x, y = from_frame(state, -behind, 0.0)
        return in_intersection(polygons, x, y)
    return in_junction(scene, state)


@inline
def _passes_close(cell: Record, place: int, state: Record) -> bool:
    x, y = state.x - cell.x0[place], state.y - cell.y0[place]
    return nearest_share(x, y, cell.dx[place], cell.dy[place])[1] <= JUNCTION_REACH**2


@inline
def judge_drivable_area(scene: Scene, places: Array, parks: Array, margin: float, finding: Record) -> None:
    """0 once a corner is more than `margin` off the road and its `car_parks`. NaN if that is unknown."""
    finding.value = math.nan if math.isnan(places[0].depth) else 1.0
    for index in range(len(places)):
        if places[index].depth > margin + parks[int(clip(places[index].arc, 0.0, len(parks) - 1.0))]:
            lower(finding, 0.0, index)


@inline
def judge_direction(wrong: Array, finding: Record) -> None:
    """Driving direction compliance, from the metres driven the wrong way in each step."""
    total = 0.0
    for index in range(len(wrong)):
        total += wrong[index] - (wrong[index - WRONG_WAY_STEPS] if index >= WRONG_WAY_STEPS else 0.0)
        lower(finding, 1.0 if total < WRONG_WAY_HALVES else 0.5 if total < WRONG_WAY_FAILS else 0.0, index)
