"""The multi-agent env as a Stable-Baselines3 `VecEnv` in which every row is a live agent at every step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from olcl_gym.agents.sb3.vec_env import DriveVecEnv
from olcl_gym.conventions import Array
from olcl_gym.engine.casts import MAX_AGENTS
from olcl_gym.envs.multi import MultiDriveEnv
from olcl_gym.errors import SettingsError, check_count

# These parts of an info are about the agent that acted, and the others about the one that acts next.
_OF_THE_STEP = ("final_obs", "final_info", "reward_terms")


class MultiDriveVecEnv(DriveVecEnv):
    """One shared policy for all the agents of `olcl/MultiDrive-v0`, whose arguments it takes.

    When an agent's episode ends, its row goes to another at once. Scenes start whole, so a few agents may be
    without a row for some steps. Those follow their logs until they get one.
    """

    batch: MultiDriveEnv

    def _make_batch(self, num_envs: int, **arguments: Any) -> MultiDriveEnv:
        check_count("num_envs", num_envs, optional=False)
        if arguments.get("max_scenes") is not None:
            raise SettingsError("max_scenes could leave rows without an agent, which SB3 would train on.")
        spare = arguments.get("max_agents", MAX_AGENTS) - 1
        batch = MultiDriveEnv(num_envs + spare, AutoresetMode.SAME_STEP, **arguments)
        batch.enough_agents = num_envs
        return batch

    def _reset_batch(self, options: dict[str, list]) -> tuple[Any, dict[str, Any]]:
        if any(value is not None for values in options.values() for value in values):
            raise SettingsError("Rows change their agents, so they take no options. Use the env's arguments.")
        observations, info = self.batch.reset(seed=self._seeds[0])
        self._active = info["active"]
        self._rows = self._active.nonzero()[0][: self.num_envs]
        return _taken(observations, self._rows), _taken(info, self._rows)

    def _step_batch(self, actions: Array) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        batch, acted = self.batch, self._rows
        if np.count_nonzero(self._active) > len(acted):
            all_actions = np.array(batch.expert_actions())
        else:
            all_actions = np.zeros(batch.action_space.shape or (), batch.action_space.dtype)
        all_actions[acted] = actions
        observations, rewards, terminated, truncated, info = batch.step(all_actions)
        self._active, ended = info["active"], (terminated | truncated)[acted]
        if ended.any():
            self._rows = acted.copy()
            self._rows[ended] = self._longest_waiting(acted[~ended])[: np.count_nonzero(ended)]
        info = {
            name: _taken(value, acted if name.lstrip("_") in _OF_THE_STEP else self._rows)
            for name, value in info.items()
        }
        return _taken(observations, self._rows), rewards[acted], terminated[acted], truncated[acted], info

    def _longest_waiting(self, taken: Array) -> Array:
        """The live agents that have no row, from the one whose scene started first."""
        waiting, envs = self._active.copy(), self.batch.simulator.world.envs
        waiting[taken] = False
        rows = waiting.nonzero()[0]
        return rows[np.argsort(envs["start"][rows] - envs["step"][rows], kind="stable")]

    def _batch_rows(self, indices: Sequence[int]) -> Sequence[int]:
        return self._rows[list(indices)].tolist()


def _taken(values: Any, rows: Array) -> Any:
    """Some rows of an array, or of each array in nested dicts."""
    return (
        {name: _taken(part, rows) for name, part in values.items()}
        if isinstance(values, dict)
        else values[rows]
    )
