"""The one interface that every policy has inside the package."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.engine.actions import Trajectory
from olcl_gym.engine.simulator import Simulator
from olcl_gym.errors import SettingsError


class Policy(ABC):
    """Stable-Baselines3's `predict`, and the env settings that the policy needs."""

    # Fields of Settings, such as action and observation.
    env_settings: Mapping[str, Any] = MappingProxyType({})
    privileged = False  # it sees the logged future
    batched = True  # if not, it is given one scene at a time

    def attach(self, env: Any) -> Self:
        """Learn which env or `Simulator` the observations will come from. Most policies do not care."""
        return self

    def fork(self, state: Any, real: Simulator, imagined: Simulator) -> tuple["Policy", Any]:
        """A policy and a state that go on from these in another simulator, and leave these as they are."""
        return copy.deepcopy((self, state), {id(real): imagined})

    @abstractmethod
    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Array | None = None,
        deterministic: bool = True,
    ) -> tuple[Array, Any]:
        """The actions for a batch of observations, and the state to pass to the next call."""


class Planner(Policy):
    """A policy that reads the simulator itself, and not an observation. It must be attached first."""

    env_settings = MappingProxyType({"action": "trajectory", "observation": "none", "plan_steps": 80})
    _env: Any = None

    def attach(self, env: Any) -> Self:
        self._env = getattr(env, "unwrapped", env)
        if self._simulator.settings.action != self.env_settings["action"]:
            raise SettingsError(
                f"{type(self).__name__} needs an env made with action={self.env_settings['action']!r}."
            )
        return self

    def predict(
        self,
        observation: Any = None,
        state: Any = None,
        episode_start: Array | None = None,
        deterministic: bool = True,
    ) -> tuple[Array, Any]:
        actions = self.act(self._simulator)
        return (actions if hasattr(self._env, "num_envs") else actions[0]), None

    @abstractmethod
    def act(self, simulator: Simulator) -> Array:
        """The batch of actions."""

    @property
    def _simulator(self) -> Simulator:
        if self._env is None:
            raise SettingsError(f"{type(self).__name__} reads the simulator. Call policy.attach(env) first.")
        return getattr(self._env, "simulator", self._env)


def empty_plans(simulator: Simulator) -> Array:
    """Room for a batch of 10 Hz plans, (B, H, 3), as long as the env's trajectory action."""
    return np.zeros((simulator.num_envs, simulator.settings.plan_length, 3), np.float32)


def as_actions(simulator: Simulator, plans: Array) -> Array:
    """The env's trajectory actions that stand for these 10 Hz plans."""
    assert isinstance(simulator.action, Trajectory)
    return simulator.action.encode(simulator.world, plans)
