"""What stands in for nuPlan's map polygons, on a map that has only centre lines and road edges."""

import math

from olcl_gym.conventions import Array, Record
from olcl_gym.kernels.geometry import clip, nearest_share, segment_direction
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.metrics.official.workspace import lower
from olcl_gym.sim.cells import LANE_LAYER, cell_at
from olcl_gym.sim.roads import HALF_LANE, beyond_edge, lane_alignment, nearest_lane, offroad_depth, underside
from olcl_gym.sim.route import follow_route, route_point
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.vehicle import follow_ground

WIDEST_ROAD = 20.0  # m from the route, beyond which a lane is on another road
SAME_WAY = math.cos(math.radians(45))
JUNCTION_REACH = 4.0  # m
CROSSING = math.sin(math.radians(25))
WRONG_WAY_STEPS = 11
WRONG_WAY_HALVES, WRONG_WAY_FAILS = 2.0, 6.0  # m within those steps


@kernel
def locate(scene: Scene, path: Array, arc: float, settle: bool, places: Array) -> None:
    """Fill `places` for a path that starts near an arc. To `settle` it is to put it on the ground first."""
    for index in range(len(path)):
        state, place = path[index], places[index]
        if settle and index:
            follow_ground(scene, path[index - 1], state)
        arc, offset = follow_route(scene.route, arc, state)
        place.arc, place.offset, place.depth = arc, offset, offroad_depth(scene, state)
        place.on_route = abs(offset) < HALF_LANE or (
            abs(offset) < WIDEST_ROAD and _in_parallel_lane(scene, route_point(scene.route, arc), state)
        )


@inline
def _in_parallel_lane(scene: Scene, point: Record, state: Record) -> bool:
    """A road block holds every lane that runs its way, out to the road's edge."""
    x, y, z = wide(state.x), wide(state.y), underside(state)
    segment, distance = nearest_lane(scene, x, y, z, wide(point.cos), wide(point.sin))
    if not distance < 2 * HALF_LANE or lane_alignment(scene, segment, point) < SAME_WAY:
        return False
    return not beyond_edge(scene, x, y, z) > 0


@kernel
def in_junction(scene: Scene, state: Record) -> bool:
    """Whether two lanes that pass close to a box's centre run across each other."""
    cell = cell_at(scene, int(LANE_LAYER), wide(state.x), wide(state.y), underside(state))
    feature, cos, sin = -1, 0.0, 0.0
    for place in range(cell.count):
        x, y = state.x - cell.x0[place], state.y - cell.y0[place]
        if nearest_share(x, y, cell.dx[place], cell.dy[place])[1] > JUNCTION_REACH**2:
            continue
        segment = scene.segments[cell.segments[place]]
        if segment.feature != feature:
            other_cos, other_sin = segment_direction(segment)
            if feature < 0:
                feature, cos, sin = segment.feature, wide(other_cos), wide(other_sin)
            elif abs(cos * other_sin - sin * other_cos) > CROSSING:
                return True
    return False


@inline
def judge_drivable_area(scene: Scene, places: Array, parks: Array, margin: float, finding: Record) -> None:
    """0 once a corner is more than `margin` off the road and its `car_parks`. NaN without road edges."""
    finding.value = 1.0 if scene.edges_end else math.nan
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
