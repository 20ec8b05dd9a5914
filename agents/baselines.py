"""Reference policies, by name."""

import math
import pkgutil
from types import MappingProxyType

import numpy as np

from olcl_gym.agents.idm import SETTLING, SETTLING_DISTANCE, pose_on_route
from olcl_gym.agents.policy import Planner, Policy, as_actions, empty_plans
from olcl_gym.conventions import DT, Array
from olcl_gym.engine.simulator import Simulator
from olcl_gym.errors import check_choice
from olcl_gym.kernels.geometry import clip, speed_of, wrap_angle
from olcl_gym.kernels.jit import kernel, wide
from olcl_gym.sim.vehicle import MAX_ACCELERATION, MAX_CURVATURE
from olcl_gym.sim.world import RUNNING, World, scene_of

# By import path, so that only the baselines in use are imported.
BASELINES = {
    "log_replay": "olcl_gym.agents.baselines:LogReplay",
    "constant_velocity": "olcl_gym.agents.baselines:ConstantVelocity",
    "brake": "olcl_gym.agents.baselines:Brake",
    "ego_status": "olcl_gym.agents.baselines:EgoStatus",
    "route_follower": "olcl_gym.agents.baselines:RouteFollower",
    "idm": "olcl_gym.agents.idm:IDMPlanner",
    "nuplan_idm": "olcl_gym.agents.nuplan_idm:NuPlanIDMPlanner",
    "pdm": "olcl_gym.agents.pdm:PDMPlanner",
}
DEFAULT_BASELINES = tuple(name for name in BASELINES if name != "nuplan_idm")  # if a run names no policy


def baseline(name: str) -> Policy:
    """A new baseline. Make its env with `**policy.env_settings`, then call `policy.attach(env)`."""
    check_choice("baseline", name, BASELINES)
    return pkgutil.resolve_name(BASELINES[name])()


class LogReplay(Planner):
    """Follows the log. It shows what the scenes and the simulator allow, and is no competitor."""

    privileged = True

    def act(self, simulator: Simulator) -> Array:
        return simulator.expert_actions()


class ConstantVelocity(Planner):
    """Zero control: straight on at the same speed."""

    env_settings = MappingProxyType({"action": "control", "observation": "none"})
    acceleration = 0.0  # m/s²

    def act(self, simulator: Simulator) -> Array:
        return np.full((simulator.num_envs, 2), [self.acceleration / MAX_ACCELERATION, 0.0], np.float32)


class Brake(ConstantVelocity):
    """Straight on, at 3 m/s² to a stop."""

    acceleration = -3.0


class EgoStatus(Planner):
    """Keeps its acceleration and yaw rate, and sees nothing else."""

    def act(self, simulator: Simulator) -> Array:
        plans = empty_plans(simulator)
        _extrapolate(simulator.world, plans)
        return as_actions(simulator, plans)


class RouteFollower(Planner):
    """Keeps its speed along the route, and sees nothing else. It shows what the route gives away."""

    def act(self, simulator: Simulator) -> Array:
        plans = empty_plans(simulator)
        _follow_route(simulator.world, plans)
        return as_actions(simulator, plans)


@kernel
def _follow_route(world: World, plans: Array) -> None:
    for index in range(len(plans)):
        env, events = world.envs[index], world.events[index]
        if env.status != RUNNING:
            continue
        route, ego, plan = scene_of(world, index).route, world.ego[index, env.step], plans[index]
        speed, start, offset = wide(speed_of(ego)), wide(events.arc), wide(events.offset)
        settling = max(SETTLING * speed, SETTLING_DISTANCE)
        for ahead in range(len(plan)):
            distance = speed * (ahead + 1) * DT
            pose_on_route(
                route, ego, start + distance, offset, 0.0, distance / settling, settling, plan[ahead]
            )


@kernel
def _extrapolate(world: World, plans: Array) -> None:
    for index in range(len(plans)):
        if world.envs[index].status != RUNNING:
            continue
        step, plan = world.envs[index].step, plans[index]
        # Over 0.3 s, since one step of a log is noisy.
        before, ego, elapsed = world.ego[index, step - 3], world.ego[index, step], 3 * DT
        speed = wide(speed_of(ego))
        acceleration = clip((speed - speed_of(before)) / elapsed, -MAX_ACCELERATION, MAX_ACCELERATION)
        yaw_rate = wrap_angle(ego.heading - before.heading) / elapsed
        x = y = heading = 0.0
        for ahead in range(len(plan)):
            following = max(speed + acceleration * DT, 0.0)
            distance = 0.5 * (speed + following) * DT
            turn = clip(yaw_rate * DT, -MAX_CURVATURE * distance, MAX_CURVATURE * distance)
            x, y = x + distance * math.cos(heading), y + distance * math.sin(heading)
            heading, speed = wrap_angle(heading + turn), following
            plan[ahead, 0], plan[ahead, 1], plan[ahead, 2] = x, y, heading
