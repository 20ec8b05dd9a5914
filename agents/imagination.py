"""A second simulator, in which a control policy drives on from the present to show what it plans."""

import dataclasses

import numpy as np

from olcl_gym.conventions import NONREACTIVE, OPEN_LOOP, Array
from olcl_gym.engine.settings import Settings
from olcl_gym.engine.simulator import Simulator
from olcl_gym.envs.factory import make_simulator
from olcl_gym.sim.forecast import blank_scene, branch_off, poses_since


def can_imagine(simulator: Simulator) -> bool:
    """Whether this is an open loop with commands and observations that the built-in engine has too."""
    settings, backend = simulator.settings, simulator.backend
    is_command = not simulator.action.follows_plans and settings.action not in backend.own_actions()
    is_shared = all(settings.observation != name for name in backend.own_observations())
    return settings.mode == OPEN_LOOP and is_command and is_shared


class Imagination:
    """Follows the first `count` envs of an open-loop simulator, which have been started.

    Its own scenes are never given the log after the present. Road users keep their velocity, lights keep
    their colour, and nobody appears. A plan is `steps` long.
    """

    def __init__(self, real: Simulator, count: int, steps: int) -> None:
        self.steps, self._real, self._known = steps, real, np.zeros(count, np.int64)
        settings = dataclasses.replace(
            real.settings, mode=NONREACTIVE, traffic=Settings.traffic, terminate_on=(), latency=0.0
        )
        self.simulator = make_simulator(settings, real.num_envs)
        for index in range(count):
            self.simulator.load(index, blank_scene(real.scene(index), steps))

    def branch_off(self) -> None:
        """Start again from where the real envs are now."""
        branch_off(self._real.world, self.simulator.world, self._known, self.steps)

    def plans(self) -> Array:
        """(B, steps, 3) the paths driven since then, as ego-frame plans."""
        plans = np.zeros((len(self._known), self.steps, 3), np.float32)
        poses_since(self.simulator.world, self._known, plans)
        return plans
