"""Stable-Baselines3's `VecEnv`, as an adapter of the vector env."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from olcl_gym.agents.traffic import as_traffic
from olcl_gym.conventions import Array
from olcl_gym.envs.interop import infos_by_env
from olcl_gym.envs.shell import METADATA, check_options
from olcl_gym.envs.vector import DriveVectorEnv
from olcl_gym.errors import SettingsError

_FINAL = ("final_obs", "final_info")


class DriveVecEnv(VecEnv):
    """Gives what `DummyVecEnv` gives over single envs, much faster.

    Attributes and methods of the vector env, such as `settings` and `set_scenario_weights`, are its own too.

    Args:
        num_envs: The size of the batch.
        scenarios: As for `gym.make`.
        measure_every: Report `metrics` for one episode in so many. A sample is enough for a training curve.
        arguments: Any other argument of `gym.make("olcl/Drive-v0")`, and `threads`.
    """

    def __init__(
        self, num_envs: int, scenarios: Any = "builtin", *, measure_every: int = 1, **arguments: Any
    ) -> None:
        if measure_every < 1:
            raise SettingsError(f"measure_every must be at least 1, not {measure_every}.")
        self.batch = self._make_batch(num_envs, scenarios=scenarios, **arguments)
        self.batch.measure_every = measure_every
        super().__init__(num_envs, self.batch.single_observation_space, self.batch.single_action_space)
        self.metadata = dict[str, Any](METADATA, render_fps=self.batch.metadata["render_fps"])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "batch":
            raise AttributeError(name)
        return getattr(self.batch, name)

    def reset(self) -> VecEnvObs:
        """Start new episodes, with the seeds and options that were set since the last reset."""
        given = [check_options(options) for options in self._options]
        options = {name: [each.get(name) for each in given] for name in ("scenario", "start_step")}
        observations, info = self._reset_batch(options)
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = infos_by_env(info, slice(None))
        return observations

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, info = self._step_batch(self._actions)
        final_observations, final_info = (info.pop(name, None) for name in _FINAL)
        dones, infos = terminated | truncated, infos_by_env(info, slice(None))
        for each in infos:
            each["TimeLimit.truncated"] = False
        if final_info is not None:
            ended = dones.nonzero()[0]
            for index, last in zip(ended.tolist(), infos_by_env(final_info, ended), strict=True):
                del infos[index]["TimeLimit.truncated"]
                self.reset_infos[index], infos[index] = infos[index], last
                last["TimeLimit.truncated"] = not terminated[index]
                last["terminal_observation"] = final_observations[index]
        return observations, rewards.astype(np.float32), dones, infos

    def get_images(self) -> Sequence[Array | None]:
        return [self.batch.picture(index) for index in self._batch_rows(range(self.num_envs))]

    def render(self, mode: str | None = None) -> Array | None:
        """All envs in one picture. A window shows the first env only."""
        return (
            self.batch.picture(self._batch_rows([0])[0])
            if self.render_mode == "human"
            else super().render(mode)
        )

    def close(self) -> None:
        self.batch.release()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """An attribute, such as `settings`, which all envs of the batch share."""
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an attribute for the whole batch."""
        self._check_all(attr_name, indices)
        setattr(self.batch, attr_name, value)

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        """Call the single env's `set_scenario_weights`, `get_state`, `drive`, `expert_action` or `render`."""
        if method_name == "set_scenario_weights":
            self._check_all("their scenario weights", indices)
            self.batch.set_scenario_weights(*method_args, **method_kwargs)
            return [None] * self.num_envs
        methods = {
            "get_state": self.batch.state_of,
            "drive": self.batch.simulator.drive,
            "expert_action": lambda index: self.batch.expert_actions()[index],
            "render": self.batch.picture,
        }
        if method_name not in methods:
            raise AttributeError(
                f"A batched env has no {method_name!r}. It has: set_scenario_weights, {', '.join(methods)}."
            )
        return [methods[method_name](index) for index in self._batch_rows(list(self._get_indices(indices)))]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _make_batch(self, num_envs: int, **arguments: Any) -> DriveVectorEnv:
        return DriveVectorEnv(num_envs, AutoresetMode.SAME_STEP, as_traffic=as_traffic, **arguments)

    def _reset_batch(self, options: dict[str, list]) -> tuple[Any, dict[str, Any]]:
        return self.batch.reset(seed=self._seeds, options=options)

    def _step_batch(self, actions: Array) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        return self.batch.step(actions)

    def _batch_rows(self, indices: Sequence[int]) -> Sequence[int]:
        """The rows of the vector env that these envs are."""
        return indices

    def _check_all(self, shared: str, indices: VecEnvIndices) -> None:
        if len(set(self._get_indices(indices))) < self.num_envs:
            raise SettingsError(f"The envs of a batch share {shared}, so set it for all of them.")
