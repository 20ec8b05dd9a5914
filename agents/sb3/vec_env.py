"""Stable-Baselines3's `VecEnv` over the batched simulator."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import seeding
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from olcl_gym.conventions import Array
from olcl_gym.engine.observations import observation_of
from olcl_gym.envs.shell import INFO_FLAGS, METADATA, Shell, chosen_scenario
from olcl_gym.errors import SettingsError
from olcl_gym.sim.world import ENDED


class DriveVecEnv(Shell, VecEnv):
    """Gives what `DummyVecEnv` gives over single envs, much faster.

    Args:
        num_envs: The size of the batch.
        scenarios: As for `gym.make`.
        measure_every: Report `metrics` for one episode in so many. A whole episode's metrics cost more
            than driving it, and a sample is enough for a training curve.
        arguments: Any other argument of `gym.make("olcl/Drive-v0")`, and `threads`.
    """

    def __init__(
        self, num_envs: int, scenarios: Any = "builtin", *, measure_every: int = 1, **arguments: Any
    ) -> None:
        if measure_every < 1:
            raise SettingsError(f"measure_every must be at least 1, not {measure_every}.")
        Shell.__init__(self, num_envs, scenarios, **arguments)
        self.num_envs, self.measure_every = num_envs, measure_every
        VecEnv.__init__(self, num_envs, self.simulator.observation.space, self.simulator.action.space)
        self.metadata = dict[str, Any](METADATA)
        self._rngs = np.random.default_rng().spawn(num_envs)
        self._scenario_ids = [""] * num_envs
        self._episodes = 0

    def reset(self) -> VecEnvObs:
        """Start new episodes, with the seeds and options that were set since the last reset."""
        for index, (seed, options) in enumerate(zip(self._seeds, self._options, strict=True)):
            if seed is not None:
                self._rngs[index] = seeding.np_random(seed)[0]
            self._scenario_ids[index] = self.load_scene(index, self._rngs[index], chosen_scenario(options))
        self._reset_seeds()
        self._reset_options()
        self.needs_reset = False
        observations = self.simulator.reset()
        self.reset_infos = self._infos(range(self.num_envs))
        return observations

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        if self.needs_reset:
            raise gym.error.ResetNeeded("Call reset() first.")
        simulator = self.simulator
        observations = simulator.step(self._actions)
        rewards, infos = simulator.world.rewards, self._infos(range(self.num_envs), **_NOT_TRUNCATED)
        if self.reward is not None:
            rewards, terms = self.reward(simulator)
            for info in infos:
                info["reward_terms"] = {}
            for name, term in terms.items():
                for info, value in zip(infos, term.tolist(), strict=True):
                    info["reward_terms"][name] = value
        rewards, dones = rewards.astype(np.float32), simulator.world.envs["status"] == ENDED
        if simulator.ended:
            observations = self._restart(dones.nonzero()[0].tolist(), observations, infos)
        if self.render_mode == "human":
            self.picture(0)
        return observations, rewards, dones, infos

    def expert_actions(self) -> Array:
        """The actions that follow the log from where each ego is now."""
        return self.simulator.expert_actions()

    def get_images(self) -> Sequence[Array | None]:
        return [self.picture(index) for index in range(self.num_envs)]

    def render(self, mode: str | None = None) -> Array | None:
        """All envs in one picture. A window shows the first env only."""
        return self.picture(0) if self.render_mode == "human" else VecEnv.render(self, mode)

    def close(self) -> None:
        self.release()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """An attribute, such as `settings`, which all envs of the batch share."""
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an attribute for the whole batch."""
        if len(set(self._get_indices(indices))) < self.num_envs:
            raise SettingsError(f"The envs of a batch share {attr_name!r}, so set it for all of them.")
        setattr(self, attr_name, value)

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        """Call the single env's `drive`, `expert_action` or `render`."""
        methods = {
            "drive": self.simulator.drive,
            "expert_action": lambda index: self.expert_actions()[index],
            "render": self.picture,
        }
        if method_name not in methods:
            raise AttributeError(f"A batched env has no {method_name!r}. It has: {', '.join(methods)}.")
        return [methods[method_name](index) for index in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _restart(self, ended: list[int], observations: Any, infos: list[dict[str, Any]]) -> Any:
        """Finish the infos of the episodes that ended, and start the next ones."""
        terminated, successes = self.simulator.world.terminated.tolist(), self.successes().tolist()
        for index in ended:
            info, last = infos[index], observation_of(observations, index)
            info["terminal_observation"] = last if isinstance(last, dict) else last.copy()
            info["TimeLimit.truncated"], info["is_success"] = not terminated[index], successes[index]
            if self.metrics and self._episodes % self.measure_every == 0:
                info["metrics"] = self.episode_metrics(index)
            self._episodes += 1
            self._scenario_ids[index] = self.load_scene(index, self._rngs[index])
        observations = self.simulator.restart(observations)
        for index, info in zip(ended, self._infos(ended), strict=True):
            self.reset_infos[index] = info
        return observations

    def _infos(self, indices: Sequence[int], **more: Any) -> list[dict[str, Any]]:
        collision, at_fault, offroad = (
            self.simulator.world.events[name].astype(float).tolist() for name in INFO_FLAGS
        )
        return [
            {
                "scenario_id": self._scenario_ids[index],
                "collision": collision[index],
                "at_fault_collision": at_fault[index],
                "offroad": offroad[index],
                **more,
            }
            for index in indices
        ]


_NOT_TRUNCATED = {"TimeLimit.truncated": False}
