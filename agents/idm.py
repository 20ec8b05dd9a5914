"""The `idm` baseline: follow the route, behind whatever is on it. It sees the map and the present."""

import math

from olcl_gym.agents.policy import Planner, as_actions, empty_plans
from olcl_gym.conventions import DT, Array, Record
from olcl_gym.engine.simulator import Simulator
from olcl_gym.kernels.geometry import clip, rotate_into, speed_of, to_frame, within_reach
from olcl_gym.kernels.idm import IDM, following_acceleration, idm_acceleration, look_ahead
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.routes import route_point, route_position
from olcl_gym.sim.leader import gap_on_route
from olcl_gym.sim.route_following import route_direction, stop_line
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.world import RUNNING, World, current_frame, scene_of

STYLE = IDM(min_gap=2.0, headway=1.2, acceleration=1.5, braking=3.0)
HARDEST_BRAKING = 6.0  # m/s²
DEFAULT_SPEED = 12.0  # m/s, where the limit is unknown and the ego is no faster
CORNERING = 2.5  # m/s² of lateral acceleration
EASING = 1.5  # m/s² of braking for a bend or a lower limit
BEND_SPAN = 4  # m of route over which curvature is taken
SETTLING = 1.5  # s over which an offset from the route fades
SETTLING_DISTANCE = 6.0  # m: the shortest distance over which it fades


class IDMPlanner(Planner):
    """IDM along the route. It slows for bends and stops for lights and signs, but never overtakes."""

    def act(self, simulator: Simulator) -> Array:
        plans = empty_plans(simulator)
        _plan_all(simulator.world, plans)
        return as_actions(simulator, plans)


@kernel
def _plan_all(world: World, plans: Array) -> None:
    for index in range(len(plans)):
        env = world.envs[index]
        if env.status == RUNNING:
            scene = scene_of(world, index)
            frame = current_frame(world, index, scene)
            _plan(scene, world.events[index], world.ego[index, env.step], frame, env.step, plans[index])


@inline
def _plan(scene: Scene, events: Record, ego: Record, frame: Array, step: int, plan: Array) -> None:
    speed, start, offset = wide(speed_of(ego)), wide(events.arc), wide(events.offset)
    gap, leader_speed = _leader(scene, ego, start, frame)
    line = stop_line(scene, ego, events.arc, step, events.has_stopped)
    arc, desired, settling = start, 0.0, max(SETTLING * speed, SETTLING_DISTANCE)
    for ahead in range(len(plan)):
        if ahead % 5 == 0:
            desired = safe_speed(scene.route, arc, speed, max(DEFAULT_SPEED, wide(speed_of(ego))))
        free = max(idm_acceleration(STYLE, speed, desired, math.inf, 0.0), -STYLE.braking)
        behind = following_acceleration(
            STYLE, speed, gap + leader_speed * ahead * DT - (arc - start), leader_speed
        )
        stopping = following_acceleration(STYLE, speed, line - arc + STYLE.min_gap, 0.0)
        following = max(speed + max(min(free, behind, stopping), -HARDEST_BRAKING) * DT, 0.0)
        arc, speed = arc + 0.5 * (speed + following) * DT, following
        pose_on_route(scene.route, ego, arc, offset, 0.0, (arc - start) / settling, settling, plan[ahead])


@inline
def _leader(scene: Scene, ego: Record, arc: float, frame: Array) -> tuple[float, float]:
    """The gap to, and the speed of, the object that asks for the most braking."""
    speed = wide(speed_of(ego))
    reach, worst, leader = 30.0 + look_ahead(STYLE, speed), math.inf, (math.inf, 0.0)
    for index in range(len(frame)):
        if within_reach(ego, frame[index], reach) and to_frame(ego, frame[index].x, frame[index].y)[0] > 0:
            gap, other_speed = gap_on_route(scene.route, ego, speed, arc, 0.0, frame[index])
            allowed = following_acceleration(STYLE, speed, gap, max(other_speed, 0.0))
            if allowed < worst:
                worst, leader = allowed, (gap, max(other_speed, 0.0))
    return leader


@kernel
def safe_speed(route: Array, arc: float, speed: float, unknown_limit: float) -> float:
    """The speed from which the limits and bends ahead can be met with gentle braking."""
    squared = math.inf
    for distance in range(0, int(BEND_SPAN + speed * speed / (2 * EASING)) + 1, BEND_SPAN):
        point, further = route_point(route, arc + distance), route_point(route, arc + distance + BEND_SPAN)
        curvature = abs(rotate_into(point, further.cos, further.sin)[1]) / BEND_SPAN
        limit = unknown_limit if math.isnan(point.speed_limit) else point.speed_limit
        squared = min(squared, min(limit * limit, CORNERING / max(curvature, 1e-6)) + 2 * EASING * distance)
    return math.sqrt(squared)


@inline
def pose_on_route(
    route: Array,
    ego: Record,
    arc: float,
    offset: float,
    target: float,
    share: float,
    settling: float,
    pose: Array,
) -> None:
    """Write the ego-frame pose at an arc, on a path that eases sideways from `offset` to `target`.

    The change takes `settling` metres, of which a `share` has been driven.
    """
    remaining = 1 - clip(share, 0.0, 1.0)
    x, y = route_position(route, arc, target + (offset - target) * remaining * remaining)
    along_x, along_y = route_direction(route, arc)
    cos, sin = rotate_into(ego, along_x, along_y)
    slope = -2 * (offset - target) * remaining / settling * min(share * settling, 1.0)
    pose[0], pose[1] = to_frame(ego, x, y)
    pose[2] = math.atan2(sin + slope * cos, cos - slope * sin)
