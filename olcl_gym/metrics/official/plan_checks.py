"""Everything that NAVSIM checks of a plan, before any of it is weighed."""

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import half_extent, norm, rotate_into, wrap_angle
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.routes import HALF_LANE, is_red, route_point
from olcl_gym.metrics.comfort import motion_rates
from olcl_gym.metrics.official.contacts import judge_plan_contacts
from olcl_gym.metrics.official.map_areas import in_junction, judge_direction, judge_drivable_area, locate
from olcl_gym.metrics.official.smoothness import first_discomfort
from olcl_gym.metrics.official.tracker import follow_plan
from olcl_gym.metrics.official.workspace import (
    FORWARD,
    HEADING,
    HISTORY,
    HORIZON,
    SIDEWAYS,
    SPIN,
    YES,
    Workspace,
    clear,
    lower,
)
from olcl_gym.sim.contacts import AXLE_SHARE
from olcl_gym.sim.scene import Scene

# Columns of the findings. Those that end in 1 or 2 differ between NAVSIM v1 and v2. PROGRESS is in metres.
NC1, TTC1, NC2, TTC2, DAC, DDC1, DDC2, TLC, LK, COMFORT, HC, PROGRESS = CHECKS = range(12)

LAST_V2_TTC = HORIZON - 9  # v2 looks no further than the plan's end
LANE_SLACK, LANE_PATIENCE = 0.5, 20  # m from the route, and for how many steps


@kernel
def check_plans(
    scene: Scene,
    work: Workspace,
    ego: Array,
    steps: Array,
    plans: Array,
    connectors: Array,
    parks: Array,
    filters: Array,
    findings: Array,
    traces: Array,
) -> None:
    """Track K plans through the log, and check each.

    Args:
        scene: The map and the traffic.
        work: Working memory.
        ego: (T,) STATE, up to the latest start.
        steps: (K,) the step at which each plan starts.
        plans: (K, HORIZON, 3) float32 in the ego frame.
        connectors: (S,) m: the arc at which the lane behind each of the scene's stops ends.
        parks: From `car_parks`.
        filters: (2, n) the comfort filters of v1 and of v2.
        findings: (K, len(CHECKS)) FINDING, to fill.
        traces: (K, 4, HORIZON + 1), to fill with the size of the acceleration, heading, x and y.
    """
    for index in range(len(plans)):
        step, found = steps[index], findings[index]
        clear(found)
        acceleration, _, yaw_rate, _ = motion_rates(ego, step)
        speed, work.path[0] = _forward_speed(ego[step]), ego[step]
        follow_plan(work, plans[index], speed, acceleration)
        work.motion[SIDEWAYS, HISTORY] = speed * yaw_rate
        locate(scene, work.path, wide(scene.log_arcs[step]), YES, work.places)
        found[PROGRESS].value = max(work.places[HORIZON].arc - work.places[0].arc, 0.0)

        _judge_contacts(scene, work, step, found)
        judge_drivable_area(scene, work.places, parks, 0.0, found[DAC])
        _judge_lanes(scene, work, found)
        _judge_lights(scene, work, step, connectors, found[TLC])
        _judge_comfort(work, ego, step, filters, found)
        for ahead in range(HORIZON + 1):
            column, trace = HISTORY + ahead, traces[index]
            trace[0, ahead] = norm(work.motion[FORWARD, column], work.motion[SIDEWAYS, column])
            trace[1, ahead] = work.motion[HEADING, column] + ego[step].heading
            trace[2, ahead], trace[3, ahead] = work.path[ahead].x, work.path[ahead].y


@inline
def _forward_speed(state: Record) -> float:
    """The rear axle's speed, which is the centre's along the heading."""
    return wide(rotate_into(state, state.vx, state.vy)[0])


@inline
def _judge_contacts(scene: Scene, work: Workspace, step: int, found: Array) -> None:
    for first in range(NC2, NC1 - 1, -2):
        starts = scene.frame_starts[step:]
        if not judge_plan_contacts(scene, work, scene.states, starts, first == NC2, found[first:]):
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
        if (strays or strayed) and not in_junction(scene, state):
            outside_junctions[ahead], strayed = off_route[ahead], strayed + 1 if strays else 0
            lower(found[LK], 1.0 if strayed < LANE_PATIENCE else 0.0, ahead)
    judge_direction(off_route, found[DDC1])
    judge_direction(outside_junctions, found[DDC2])


@inline
def _judge_lights(scene: Scene, work: Workspace, step: int, connectors: Array, finding: Record) -> None:
    """0 if the box touches a lane of the route while that lane's light is red, whenever it entered."""
    for ahead in range(HORIZON + 1):
        state, place = work.path[ahead], work.places[ahead]
        for index in range(len(scene.stops)):
            stop = scene.stops[index]
            if stop.light >= 0 and is_red(scene.light_states[step + ahead, stop.light]):
                point = route_point(scene.route, place.arc)
                along = half_extent(state, point.cos, point.sin)
                across = half_extent(state, -point.sin, point.cos)
                if stop.arc - along < place.arc < connectors[index] + along:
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
    for version in range(2):
        lever = version * AXLE_SHARE * ego[step].length
        broken = first_discomfort(work, first if version else HISTORY, end, filters[version], lever)
        lower(found[COMFORT + version], 1.0 if broken == end else 0.0, max(broken - HISTORY, 0))
