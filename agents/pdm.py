"""The `pdm` baseline: simulate IDM proposals, and drive the best. It sees the map and the present."""

import numpy as np

from olcl_gym.agents.idm import safe_speed
from olcl_gym.agents.policy import Planner, as_actions
from olcl_gym.conventions import Array
from olcl_gym.engine.simulator import Simulator
from olcl_gym.kernels.geometry import speed_of
from olcl_gym.kernels.jit import kernel, wide
from olcl_gym.metrics.official.pdm.proposals import UNKNOWN_LIMIT, plan_best
from olcl_gym.metrics.official.smoothness import PDM_FILTERS
from olcl_gym.metrics.official.workspace import HORIZON, Workspace, workspace
from olcl_gym.sim.route_following import stop_line
from olcl_gym.sim.world import RUNNING, World, current_frame, scene_of


class PDMPlanner(Planner):
    """PDM-Closed's search over speeds and offsets. It also slows for bends, and heeds signs and yellow."""

    def act(self, simulator: Simulator) -> Array:
        length = simulator.settings.plan_length
        plans = np.zeros((simulator.num_envs, max(length, HORIZON), 3), np.float32)
        _plan_all(simulator.world, workspace(), PDM_FILTERS, plans)
        return as_actions(simulator, plans[:, :length])


@kernel
def _plan_all(world: World, work: Workspace, filters: Array, plans: Array) -> None:
    for index in range(len(plans)):
        env, events = world.envs[index], world.events[index]
        if env.status == RUNNING:
            scene, step, arc = scene_of(world, index), int(env.step), wide(events.arc)
            history, frame = world.ego[index][: step + 1], current_frame(world, index, scene)
            speed = wide(speed_of(history[step]))
            cruise = safe_speed(scene.route, arc, speed, max(UNKNOWN_LIMIT, speed))
            halt = stop_line(scene, history[step], events.arc, step, events.has_stopped)
            plan_best(scene, work, history, frame, arc, cruise, halt, filters, plans[index])
