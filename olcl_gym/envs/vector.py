"""A batch of envs stepped in one call, for `gym.make_vec`."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from olcl_gym.conventions import Array
from olcl_gym.engine.observations import observation_of
from olcl_gym.envs.shell import INFO_FLAGS, METADATA, Shell, chosen_scenario
from olcl_gym.errors import SettingsError
from olcl_gym.sim.world import ENDED


class DriveVectorEnv(Shell, VectorEnv):
    """Gives what `SyncVectorEnv` gives over single envs, much faster. It takes the arguments of `Shell`.

    Env i draws its scenes from `seed + i`, so its episodes do not depend on the batch size or threads.
    """

    metadata = {**METADATA, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **arguments: Any,
    ) -> None:
        Shell.__init__(self, num_envs, **arguments)
        self.num_envs, self.autoreset_mode = num_envs, AutoresetMode(autoreset_mode)
        self.metadata = {**METADATA, "autoreset_mode": self.autoreset_mode}
        self.single_action_space = self.simulator.action.space
        self.single_observation_space = self.simulator.observation.space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self._rngs = np.random.default_rng().spawn(num_envs)
        self._scenario_ids = np.empty(num_envs, object)
        self._all = np.ones(num_envs, bool)
        self._waiting: list[int] = []  # envs whose episode the latest step ended

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start new episodes. Options: "scenario", one id or one per env, and "reset_mask"."""
        scenarios = chosen_scenario(options, "reset_mask")
        if scenarios is None or isinstance(scenarios, str):
            scenarios = [scenarios] * self.num_envs
        if seed is None or isinstance(seed, int | np.integer):
            VectorEnv.reset(self, seed=None if seed is None else int(seed))
            seed = [None if seed is None else int(seed) + index for index in range(self.num_envs)]
        mask = self._all if self.needs_reset else (options or {}).get("reset_mask", self._all)
        if not len(scenarios) == len(seed) == len(mask) == self.num_envs:
            raise SettingsError(
                f"Give one seed, scenario and reset_mask entry for each of {self.num_envs} envs."
            )
        for index in np.flatnonzero(mask).tolist():
            if seed[index] is not None:
                self._rngs[index] = seeding.np_random(seed[index])[0]
            self._scenario_ids[index] = self.load_scene(index, self._rngs[index], scenarios[index])
        self._waiting = [index for index in self._waiting if not mask[index]]
        self.needs_reset = False
        return self.simulator.reset(), self._info()

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        """Drive every env for 0.1 s, starting new episodes as `autoreset_mode` says."""
        if self.needs_reset or (self._waiting and self.autoreset_mode == AutoresetMode.DISABLED):
            raise gym.error.ResetNeeded("Call reset() first: an episode has ended, or has not begun.")
        self._load_waiting()
        simulator = self.simulator
        observations = simulator.step(actions)
        world, info = simulator.world, self._info()
        rewards, terminated, truncated = world.rewards.copy(), world.terminated.copy(), world.truncated.copy()
        if self.reward is not None:
            rewards, terms = self.reward(simulator)
            info |= self._masked({"reward_terms": self._masked(terms)})
        if simulator.ended:
            ended = world.envs["status"] == ENDED
            self._waiting = ended.nonzero()[0].tolist()
            info |= self._ending_info(ended)
            if self.autoreset_mode == AutoresetMode.SAME_STEP:
                observations, info = self._restart(observations, info, ended)
        if self.render_mode == "human":
            self.picture(0)
        return observations, rewards, terminated, truncated, info

    def expert_actions(self) -> Array:
        """The actions that follow the log from where each ego is now."""
        return self.simulator.expert_actions()

    def render(self) -> Any:
        """A top-down picture of each env. A window shows the first env only."""
        return (
            self.picture(0) if self.render_mode == "human" else tuple(map(self.picture, range(self.num_envs)))
        )

    def close_extras(self, **arguments: Any) -> None:
        """Release the simulator."""
        self.release()

    def _load_waiting(self) -> None:
        for index in self._waiting:
            self._scenario_ids[index] = self.load_scene(index, self._rngs[index])
        self._waiting = []

    def _restart(
        self, observations: Any, final_info: dict[str, Any], ended: Array
    ) -> tuple[Any, dict[str, Any]]:
        final = np.full(self.num_envs, None)
        for index in self._waiting:
            observation = observation_of(observations, index)
            final[index] = observation if isinstance(observation, dict) else observation.copy()
        self._load_waiting()
        observations = self.simulator.restart(observations)
        info = self._info() | self._masked(
            {"final_obs": final, "final_info": _only(final_info, ended)}, ended
        )
        if self.reward is not None:
            info |= {"reward_terms": final_info["reward_terms"], "_reward_terms": ~ended}
        return observations, info

    def _info(self) -> dict[str, Any]:
        events = self.simulator.world.events
        flags = {name: events[name].astype(float) for name in INFO_FLAGS}
        return self._masked({"scenario_id": self._scenario_ids.copy(), **flags})

    def _ending_info(self, ended: Array) -> dict[str, Any]:
        info: dict[str, Any] = {"is_success": self.successes() & ended}
        if self.metrics:
            rows = [self.episode_metrics(index) for index in self._waiting]
            columns = {}
            for name, value in rows[0].items():
                columns[name] = np.full(self.num_envs, None if isinstance(value, str) else np.nan)
                columns[name][ended] = [row[name] for row in rows]
            info["metrics"] = self._masked(columns, ended)
        return self._masked(info, ended)

    def _masked(self, values: dict[str, Any], mask: Array | None = None) -> dict[str, Any]:
        """Add the "_name" entries with which Gymnasium says which envs have a value."""
        mask = self._all.copy() if mask is None else mask
        return values | {"_" + name: mask for name in values}


def _only(info: dict[str, Any], mask: Array) -> dict[str, Any]:
    """The same info, marked as holding values for these envs alone."""
    return {
        name: mask if name.startswith("_") else _only(value, mask) if isinstance(value, dict) else value
        for name, value in info.items()
    }
