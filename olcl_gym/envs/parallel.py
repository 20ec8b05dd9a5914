"""`olcl_gym.parallel_env`: one scene of `olcl/MultiDrive-v0` at a time, as PettingZoo's `ParallelEnv`."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from olcl_gym.conventions import Array
from olcl_gym.engine.observations import observation_of
from olcl_gym.envs.interop import infos_by_env
from olcl_gym.envs.multi import MultiDriveEnv
from olcl_gym.errors import SettingsError, needing_extra

with needing_extra("pettingzoo"):
    from pettingzoo import ParallelEnv


class ParallelDriveEnv(ParallelEnv):
    """It takes the arguments of `olcl/MultiDrive-v0`.

    A scene's agents are "agent_0", "agent_1" and so on, in the order of its tracks, so the ego is first.
    Each one's info has its track's `agent_id`.
    """

    def __init__(self, scenarios: Any = "builtin", **arguments: Any) -> None:
        self.batch = MultiDriveEnv(1, AutoresetMode.DISABLED, scenarios=scenarios, max_scenes=1, **arguments)
        self.metadata = {**self.batch.metadata, "name": "olcl_multi_drive_v0", "is_parallelizable": True}
        self.render_mode = self.batch.render_mode
        self.possible_agents = [f"agent_{row}" for row in range(self.batch.num_envs)]
        self.agents: list[str] = []
        self._rows = {name: row for row, name in enumerate(self.possible_agents)}
        # Each agent has spaces of its own, since they hold the generators that sample from them.
        self.observation_spaces = {
            name: copy.copy(self.batch.single_observation_space) for name in self._rows
        }
        self.action_spaces = {name: copy.deepcopy(self.batch.single_action_space) for name in self._rows}

    def observation_space(self, agent: str) -> spaces.Space:
        """The same as that of `olcl/Drive-v0`."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        """The same as that of `olcl/Drive-v0`."""
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        """Start a scene. Options: "scenario" and "start_step". PettingZoo asks that others be ignored."""
        known = {name: value for name, value in (options or {}).items() if name in ("scenario", "start_step")}
        observations, info = self.batch.reset(seed=seed, options=known)
        rows = info["active"].nonzero()[0]
        self.agents = [self.possible_agents[row] for row in rows]
        return self._by_agent(observations, info, rows)

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        """Apply an action of each live agent. One whose episode ends is in all five results a last time."""
        if missing := [name for name in self.agents if name not in actions]:
            raise SettingsError(f"Every live agent needs an action, and {missing[0]} has none.")
        names, rows = self.agents, np.array([self._rows[name] for name in self.agents], np.int64)
        batch = np.zeros(self.batch.action_space.shape or (), self.batch.action_space.dtype)
        for name, row in zip(names, rows, strict=True):
            batch[row] = np.reshape(actions[name], batch.shape[1:])
        observations, *results, info = self.batch.step(batch)
        rewards, terminated, truncated = (
            dict(zip(names, each[rows].tolist(), strict=True)) for each in results
        )
        observed, infos = self._by_agent(observations, info, rows)
        self.agents = [name for name in names if not (terminated[name] or truncated[name])]
        return observed, rewards, terminated, truncated, infos

    def expert_actions(self) -> dict[str, Array]:
        """The action with which each live agent follows its log."""
        actions = self.batch.expert_actions()
        return {name: actions[self._rows[name]] for name in self.agents}

    def render(self) -> Any:
        """A top-down picture around the first agent that is still there."""
        pictures = self.batch.render()
        return pictures and pictures[0]

    def close(self) -> None:
        """Release the simulator."""
        self.batch.close()

    def _by_agent(self, observations: Any, info: dict[str, Any], rows: Array) -> tuple[dict, dict]:
        observed = {name: observation_of(observations, self._rows[name]) for name in self.agents}
        return observed, dict(zip(self.agents, infos_by_env(info, rows), strict=True))


def parallel_env(scenarios: Any = "builtin", **arguments: Any) -> ParallelDriveEnv:
    """A PettingZoo env in which many vehicles of a scene are agents."""
    return ParallelDriveEnv(scenarios, **arguments)
