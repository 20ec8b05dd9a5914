"""Everything that NAVSIM checks of a plan, before any of it is weighed."""

import math

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import half_extent, norm, rotate_into, wrap_angle
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.routes import HALF_LANE, is_red, route_point
from olcl_gym.metrics.comfort import motion_rates
from olcl_gym.metrics.official.contacts import judge_plan_contacts
from olcl_gym.metrics.official.map_areas import (
    at_junction,
    judge_direction,
    judge_drivable_area,
    locate,
    locate_on_polygons,
)
from olcl_gym.metrics.official.pdm.course import CENTRE, Course, arc_on_path, signal_ring
from olcl_gym.metrics.official.polygons import ring_touches
from olcl_gym.metrics.official.smoothness import first_discomfort
from olcl_gym.metrics.official.tracker import follow_reference
from olcl_gym.metrics.official.workspace import (
    FORWARD,
    HEADING,
    HISTORY,
    HORIZON,
    NO,
    SIDEWAYS,
    SPIN,
    YES,
    Workspace,
    clear,
    lower,
    polygons_in,
)
from olcl_gym.sim.contacts import AXLE_SHARE
from olcl_gym.sim.lqr import place_axles
from olcl_gym.sim.scene import Scene

# Columns of the findings. Those that end in 1 or 2 differ between NAVSIM v1 and v2. PROGRESS is in metres.
NC1, TTC1, NC2, TTC2, DAC, DDC1, DDC2, TLC, LK, COMFORT, HC, PROGRESS = CHECKS = range(12)

LAST_V2_TTC = HORIZON - 9  # v2 looks no further than the plan's end
LANE_SLACK, LANE_PATIENCE = 0.5, 20  # m from the route, and for how many steps


@kernel
def check_plans(
    scene: Scene,
    work: Workspace,
    course: Course,
    ego: Array,
    steps: Array,
    plans: Array,
    parks: Array,
    accelerations: Array,
    filters: Array,
    findings: Array,
    traces: Array,
) -> None:
    """Track K plans through the log, and check each.

    Args:
        scene: The map and the traffic.
        work: Working memory, and the polygons.
        course: From `course_of`.
        ego: (T,) STATE, up to the latest start.
        steps: (K,) the step at which each plan starts.
        plans: (K, HORIZON, 3) float32 in the ego frame.
        parks: From `car_parks`.
        accelerations: (K,) m/s² at each start if it was logged, or else NaN.
        filters: (2, n) the comfort filters of v1 and of v2.
        findings: (K, len(CHECKS)) FINDING, to fill.
        traces: (K, 4, HORIZON + 1), to fill with the size of the acceleration, heading, x and y.
    """
    for index in range(len(plans)):
        step = steps[index]
        place_axles(work.rows, HORIZON, plans[index], AXLE_SHARE * ego[step].length)
        track_reference(work, ego, step, accelerations[index])
        judge_path(scene, work, course, ego, step, NO, parks, filters, findings[index])
        for ahead in range(HORIZON + 1):
            column, trace = HISTORY + ahead, traces[index]
            trace[0, ahead] = norm(work.motion[FORWARD, column], work.motion[SIDEWAYS, column])
            trace[1, ahead] = work.motion[HEADING, column] + ego[step].heading
            trace[2, ahead], trace[3, ahead] = work.path[ahead].x, work.path[ahead].y


@kernel
def track_reference(work: Workspace, ego: Array, step: int, logged: float) -> None:
    """Drive from `ego[step]` along the poses in `work.rows`, and fill `work.path` and `work.motion`."""
    acceleration, _, yaw_rate, _ = motion_rates(ego, step)
    speed, work.path[0] = _forward_speed(ego[step]), ego[step]
    follow_reference(work, speed, acceleration if math.isnan(logged) else logged)
    work.motion[SIDEWAYS, HISTORY] = speed * yaw_rate


@kernel
def path_progress(work: Workspace, course: Course, start: float, end: float) -> float:
    """The metres by which `work.path` gets along the route, given its two ends' arcs on `scene.route`."""
    if polygons_in(work).has_polygons:  # then the route is the lanes' own line, and is measured exactly
        first, last = work.path[0], work.path[HORIZON]
        start = arc_on_path(course, CENTRE, start, wide(first.x), wide(first.y))
        end = arc_on_path(course, CENTRE, end, wide(last.x), wide(last.y))
    return max(end - start, 0.0)


@kernel
def judge_path(
    scene: Scene,
    work: Workspace,
    course: Course,
    ego: Array,
    step: int,
    in_forecast: bool,
    parks: Array,
    filters: Array,
    found: Array,
) -> None:
    """Check `work.path` in the log's traffic, or else in the workspace's forecast under unchanging lights."""
    clear(found)
    locate(scene, work.path, wide(scene.log_arcs[step]), YES, work.places)
    if polygons_in(work).has_polygons:
        locate_on_polygons(scene, polygons_in(work), work.path, work.places)
    found[PROGRESS].value = path_progress(work, course, work.places[0].arc, work.places[HORIZON].arc)
    judge_drivable_area(scene, work.places, parks, 0.0, found[DAC])
    _judge_lanes(scene, work, found)
    judge_traffic(scene, work, course, step, in_forecast, found)
    _judge_comfort(work, ego, step, filters[: 1 if in_forecast else 2], found)


@kernel
def judge_traffic(
    scene: Scene, work: Workspace, course: Course, step: int, in_forecast: bool, found: Array
) -> None:
    """The part of `judge_path` that depends on other objects and on the lights, for a located path."""
    clear(found[NC1 : TTC2 + 1])
    clear(found[TLC : TLC + 1])
    _judge_contacts(scene, work, step, in_forecast, found)
    _judge_lights(scene, work, course, step, in_forecast, found[TLC])


@inline
def _forward_speed(state: Record) -> float:
    """The rear axle's speed, which is the centre's along the heading."""
    return wide(rotate_into(state, state.vx, state.vy)[0])


@inline
def _judge_contacts(scene: Scene, work: Workspace, step: int, in_forecast: bool, found: Array) -> None:
    states = work.forecast if in_forecast else scene.states
    starts = work.forecast_starts if in_forecast else scene.frame_starts[step:]
    for first in range(NC2, NC1 - 1, -2):
        if not judge_plan_contacts(scene, work, states, starts, first == NC2, found[first:]) or in_forecast:
            # The versions differ only in objects that overlap the ego from the start.
            found[NC1], found[TTC1] = found[first], found[first + 1]
            break
    if found[TTC2].step > LAST_V2_TTC:
        clear(found[TTC2 : TTC2 + 1])


@inline
def _judge_lanes(scene: Scene, work: Workspace, found: Array) -> None:
    """Driving direction, in which NAVSIM counts any travel off the route's road, and lane keeping."""
    off_route, outside_junctions, strayed = work.rows[0][: HORIZON + 1], work.rows[1][: HORIZON + 1], 0
    for ahead in range(HORIZON + 1):
        state, before, place = work.path[ahead], work.path[max(ahead - 1, 0)], work.places[ahead]
        off_route[ahead] = 0.0 if place.on_route else norm(state.x - before.x, state.y - before.y)
        outside_junctions[ahead], strays = 0.0, abs(place.offset) > LANE_SLACK
        matters = not place.on_route or (found[LK].value > 0 and (strays or strayed > 0))
        if matters and not at_junction(scene, polygons_in(work), state, 0.0):
            outside_junctions[ahead], strayed = off_route[ahead], strayed + 1 if strays else 0
            lower(found[LK], 1.0 if strayed < LANE_PATIENCE else 0.0, ahead)
    judge_direction(off_route, found[DDC1])
    judge_direction(outside_junctions, found[DDC2])


@inline
def _judge_lights(
    scene: Scene, work: Workspace, course: Course, step: int, are_frozen: bool, finding: Record
) -> None:
    """0 if the box touches a lane of the route while that lane's light is red, whenever it entered."""
    for ahead in range(HORIZON + 1):
        state, place = work.path[ahead], work.places[ahead]
        shown = scene.light_states[step if are_frozen else step + ahead]
        if polygons_in(work).has_polygons:
            for index in range(len(course.signals)):
                if is_red(shown[course.signals[index]]) and ring_touches(signal_ring(course, index), state):
                    lower(finding, 0.0, ahead)
            continue
        for index in range(len(scene.stops)):
            stop = scene.stops[index]
            if stop.light >= 0 and is_red(shown[stop.light]):
                point = route_point(scene.route, place.arc)
                along = half_extent(state, point.cos, point.sin)
                across = half_extent(state, -point.sin, point.cos)
                if stop.arc - along < place.arc < course.connectors[index] + along:
                    lower(finding, 0.0 if abs(place.offset) < HALF_LANE + across else 1.0, ahead)


@inline
def _judge_comfort(work: Workspace, ego: Array, step: int, filters: Array, found: Array) -> None:
    motion, end = work.motion, HISTORY + HORIZON + 1
    # NAVSIM drops the state just before the start, yet treats the rest as evenly spaced.
    first = max(HISTORY + 1 - step, 0)
    for column in range(first, HISTORY):
        past = step - HISTORY - 1 + column
        low, high = max(past - 2, 0), past + 2
        seconds, turned = (high - low) * DT, wrap_angle(ego[high].heading - ego[low].heading)
        motion[FORWARD, column] = (_forward_speed(ego[high]) - _forward_speed(ego[low])) / seconds
        motion[SIDEWAYS, column], motion[SPIN, column] = _forward_speed(ego[past]) * turned / seconds, 0.0
        motion[HEADING, column] = wrap_angle(ego[past].heading - ego[step].heading)
    for version in range(len(filters)):
        lever = version * AXLE_SHARE * ego[step].length
        broken = first_discomfort(work, first if version else HISTORY, end, filters[version], lever)
        lower(found[COMFORT + version], 1.0 if broken == end else 0.0, max(broken - HISTORY, 0))
