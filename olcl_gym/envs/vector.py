"""A batch of envs stepped in one call, for `gym.make_vec`."""

import functools
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from olcl_gym.conventions import Array
from olcl_gym.engine.observations import observation_of
from olcl_gym.engine.states import EpisodeState
from olcl_gym.envs.interop import ObjectArray
from olcl_gym.envs.shell import METADATA, Shell, check_options
from olcl_gym.errors import SettingsError
from olcl_gym.sim.world import ENDED, INFO_FLAGS

_NOBODY = np.empty(0, np.intp)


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
        self.metadata = {**self.metadata, "autoreset_mode": self.autoreset_mode}
        self.single_action_space = self.simulator.action.space
        self.single_observation_space = self.simulator.observation.space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.measure_every = 1  # report `metrics` for one episode in so many
        self._rngs = np.random.default_rng().spawn(num_envs)
        self._scenario_ids = np.empty(num_envs, object).view(ObjectArray)
        self._all = np.ones(num_envs, bool)
        self._waiting = _NOBODY  # envs whose episode the latest step ended
        self._episodes = 0

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start new episodes. Options: "scenario" and "start_step", one or one per env, and "reset_mask"."""
        options = check_options(options, "reset_mask")
        scenarios, starts = (self._per_env(options.get(name)) for name in ("scenario", "start_step"))
        if seed is None or isinstance(seed, int | np.integer):
            VectorEnv.reset(self, seed=None if seed is None else int(seed))
            seed = [None if seed is None else int(seed) + index for index in range(self.num_envs)]
        mask = self._all if self.needs_reset else np.asarray(options.get("reset_mask", self._all), bool)
        if not len(scenarios) == len(starts) == len(seed) == len(mask) == self.num_envs:
            raise SettingsError(
                f"Give one seed, scenario, start_step and reset_mask entry for each of {self.num_envs} envs."
            )
        assert self.simulator.drawing is not None
        rows, self.needs_reset = np.flatnonzero(mask).tolist(), True
        for index in rows:
            if seed[index] is not None:
                self._rngs[index] = seeding.np_random(seed[index])[0]
                self.simulator.drawing.drawers["uses_left"][index] = 0
            self.load_scene(index, self._rngs[index], scenarios[index], starts[index])
        observations = self.simulator.reset()
        self._scenario_ids[rows] = list(map(self.scenario_id, rows))
        self._waiting, self.needs_reset = self._waiting[~mask[self._waiting]], False
        return observations, self._info(self._before_any_step())

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        """Drive every env for 0.1 s or until the next plan, and start episodes as `autoreset_mode` says."""
        self._check_running()
        simulator = self.simulator
        if len(self._waiting):
            self._replace(self._waiting)
        observations, rewards, terms, values = self.scored_step(actions)
        self._note_restarts()
        info = self._info(values if terms is None else values | {"reward_terms": self._masked(terms)})
        terminated, truncated = simulator.world.terminated.copy(), simulator.world.truncated.copy()
        if simulator.ended:
            ended = terminated | truncated
            self._waiting = ended.nonzero()[0]
            info |= self._ending_info(ended)
            if self.autoreset_mode == AutoresetMode.SAME_STEP:
                observations, info = self._restart(observations, info, ended, values)
        if self.render_mode == "human":
            self.picture(0)
        return observations, rewards, terminated, truncated, info

    def get_state(self) -> list[EpisodeState]:
        """Each env's episode as it is now, to come back to with `set_state`."""
        return list(map(self.state_of, range(self.num_envs)))

    def set_state(self, state: EpisodeState | Sequence[EpisodeState]) -> Any:
        """Give each env its state, or all of them the same one, and return the observations."""
        states = self._per_env(state)
        if len(states) != self.num_envs:
            raise SettingsError(f"Give one state, or one for each of {self.num_envs} envs.")
        assert self.simulator.drawing is not None
        self.needs_reset = True
        for index, each in enumerate(states):
            self.restore(index, each)
            self.simulator.drawing.use_generator(index, self._rngs[index])
            self._scenario_ids[index] = each.scenario_id
        self._waiting, self.needs_reset = np.flatnonzero(self.simulator.world.envs["status"] == ENDED), False
        return self.simulator.reset()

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

    def _per_env(self, value: Any) -> Sequence:
        is_many = isinstance(value, list | tuple) or np.ndim(value) > 0
        return value if is_many else [value] * self.num_envs

    def _check_running(self) -> None:
        if self.needs_reset or (len(self._waiting) and self.autoreset_mode == AutoresetMode.DISABLED):
            raise gym.error.ResetNeeded("Call reset() first: an episode has ended, or has not begun.")

    def _replace(self, rows: Array) -> None:
        """Have other episodes start in the place of these, which have ended."""
        self.simulator.draw(rows)

    def _note_restarts(self) -> None:
        """Take the ids of the scenes that the waiting envs have drawn."""
        if len(self._waiting):
            drawing = self.simulator.drawing
            assert drawing is not None
            self._scenario_ids[self._waiting] = drawing.pool.ids[drawing.drawers["item"][self._waiting]]
            self._waiting = _NOBODY

    def _restart(
        self, observations: Any, final_info: dict[str, Any], ended: Array, values: dict[str, Array]
    ) -> tuple[Any, dict[str, Any]]:
        final = np.empty(self.num_envs, object).view(ObjectArray)
        for index in self._waiting.tolist():
            observation = observation_of(observations, index)
            final[index] = observation if isinstance(observation, dict) else observation.copy()
        self._replace(self._waiting)
        observations = self.simulator.restart(observations)
        self._note_restarts()
        info = self._info({name: np.where(ended, np.nan, value) for name, value in values.items()})
        info |= self._masked({"final_obs": final, "final_info": _only(final_info, ended)}, ended)
        if self.reward is not None:
            info |= {"reward_terms": final_info["reward_terms"], "_reward_terms": ~ended}
        return observations, info

    def _before_any_step(self) -> dict[str, Array]:
        return {name: np.full(self.num_envs, value) for name, value in self.scorer.at_start().items()}

    def _info(self, more: dict[str, Any]) -> dict[str, Any]:
        flags = zip(INFO_FLAGS, self.simulator.world.flags.copy(), strict=True)
        return self._masked({"scenario_id": self._scenario_ids.copy(), **dict(flags), **more})

    def _ending_info(self, ended: Array) -> dict[str, Any]:
        rows, succeeded = self._waiting, np.zeros(self.num_envs, bool)
        succeeded[rows] = self.successes()[rows]
        info = self._masked({"is_success": succeeded}, ended)
        first, self._episodes = -self._episodes % self.measure_every, self._episodes + len(rows)
        if self.metrics and len(rows := rows[first :: self.measure_every]):
            measured = np.zeros(self.num_envs, bool)
            measured[rows] = True
            columns = self.scorer.measure(rows, self.scorer.reported)
            for name in self.scorer.reported.texts:
                columns[name] = columns[name].view(ObjectArray)
            info |= self._masked({"metrics": self._masked(columns, measured)}, measured)
        return info

    def _masked(self, values: dict[str, Any], mask: Array | None = None) -> dict[str, Any]:
        """Add the "_name" entries with which Gymnasium says which envs have a value."""
        mask = self._all.copy() if mask is None else mask
        return values | dict.fromkeys(_mask_names(tuple(values)), mask)


@functools.cache
def _mask_names(names: tuple[str, ...]) -> list[str]:
    return ["_" + name for name in names]


def _only(info: dict[str, Any], mask: Array) -> dict[str, Any]:
    """The same info, marked as holding values for these envs alone."""
    return {
        name: mask & value
        if name.startswith("_")
        else _only(value, mask)
        if isinstance(value, dict)
        else value
        for name, value in info.items()
    }
