"""`olcl/MultiDrive-v0`: a batch with one row for each agent, in scenes where many vehicles are agents."""

import dataclasses
import functools
import heapq
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv

from olcl_gym.backends.multi import MultiBackend
from olcl_gym.conventions import Array
from olcl_gym.engine.casts import MAX_AGENTS, Agents, Cast, check_agents, pooled_cast
from olcl_gym.engine.drawing import MOST_FAILED_DRAWS, first_seed
from olcl_gym.engine.settings import check_start_step, names_in
from olcl_gym.envs.interop import ObjectArray
from olcl_gym.envs.shell import check_options
from olcl_gym.envs.vector import DriveVectorEnv
from olcl_gym.errors import ScenarioError, SettingsError, check_count
from olcl_gym.sim.groups import load_agents, vacate
from olcl_gym.sim.world import EMPTY, RUNNING


@dataclasses.dataclass
class _Drawer:
    """How one group gets its scenes. As an env of `olcl/Drive-v0` does, it has a generator of its own."""

    rng: np.random.Generator
    seed: int  # of its next agent's errors of perception
    item: int = -1
    uses_left: int = 0
    agents_left: int = 0  # of its present scene
    waiting: Cast | None = None  # the next scene, until enough rows are free


class MultiDriveEnv(DriveVectorEnv):
    """Each row is one agent, with the spaces, rewards and metrics of `olcl/Drive-v0`.

    A scene starts as soon as its agents fit into the free rows, so nearly all rows are live. It takes the
    arguments of `Shell`, and these.

    Args:
        num_envs: The number of rows. It is raised to `max_agents`, so that any scene fits.
        agents: "all" vehicles that move, the "ego" alone, a list of track ids, or a function of the
            scenario that returns such a list.
        max_agents: Of a scene with more agents, those nearest to the ego are driven.
        max_scenes: How many scenes run at once, at most.
        on_failure: "remove" or "stop" an agent whose episode a flag of `terminate_on` has ended.
        on_arrival: "drive_on", or "remove" or "stop" an agent that has got as far as its log.
    """

    def __init__(
        self,
        num_envs: int = MAX_AGENTS,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        *,
        agents: Agents = "all",
        max_agents: int = MAX_AGENTS,
        max_scenes: int | None = None,
        on_failure: str = "remove",
        on_arrival: str = "drive_on",
        **arguments: Any,
    ) -> None:
        check_count("num_envs", num_envs, optional=False)
        check_count("max_agents", max_agents, optional=False)
        check_count("max_scenes", max_scenes)
        if arguments.pop("backend", "builtin") != "builtin":
            raise SettingsError("Only the built-in engine drives several agents in a scene.")
        self.agents = check_agents(agents)
        self.max_agents = 1 if agents == "ego" else max_agents
        backend = functools.partial(MultiBackend, on_failure=on_failure, on_arrival=on_arrival)
        super().__init__(max(num_envs, self.max_agents), autoreset_mode, backend=backend, **arguments)
        self.enough_agents = self.num_envs  # no scene starts while this many are live
        self._drawers = [_Drawer(rng, first_seed(rng)) for rng in self._rngs[:max_scenes]]
        self._free_groups: list[int] = []  # a heap
        self._agent_ids = np.empty(self.num_envs, object).view(ObjectArray)

    @property
    def backend(self) -> MultiBackend:
        """What knows the agent of each row."""
        assert isinstance(self.simulator.backend, MultiBackend)
        return self.simulator.backend

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start as many scenes as fit. Options: "scenario", the ids of the only ones, and "start_step"."""
        options, self.needs_reset = check_options(options), True
        start_step = options.get("start_step") or self.settings.start_step
        check_start_step(start_step)
        if (first := seed[0] if isinstance(seed, Sequence) else seed) is not None:
            VectorEnv.reset(self, seed=int(first))
            rngs = (seeding.np_random(int(first) + group)[0] for group in range(len(self._drawers)))
            self._drawers = [_Drawer(rng, first_seed(rng)) for rng in rngs]
        self._free(np.arange(self.num_envs))
        self._free_groups = list(range(len(self._drawers)))
        for drawer in self._drawers:
            drawer.waiting = None
        if named := names_in("scenario", options.get("scenario")):
            self._start_named(named, start_step)
        else:
            self._fill(start_step)
            self._drop_waiting()
        observations = self.simulator.reset()
        self._note_restarts()
        self.needs_reset = False
        return observations, self._info(self._before_any_step())

    def set_scenario_weights(self, weights: Any) -> None:
        super().set_scenario_weights(weights)
        for drawer in self._drawers:
            drawer.uses_left, drawer.waiting = 0, None

    def render(self) -> Any:
        """A picture of each scene under way, around its first live agent. A window shows the first scene."""
        rows = np.flatnonzero(self.simulator.world.envs["status"] != EMPTY)
        firsts = rows[np.unique(self.backend.seats["group"][rows], return_index=True)[1]].tolist()
        return self.picture(firsts[0]) if self.render_mode == "human" else tuple(map(self.picture, firsts))

    def _check_running(self) -> None:
        is_over = self.autoreset_mode == AutoresetMode.DISABLED and not self._is_active().any()
        if self.needs_reset or is_over:
            raise gym.error.ResetNeeded("Call reset() first: no agent is driving.")

    def _replace(self, rows: Array) -> None:
        """Free the rows whose episodes have ended, and start the scenes that now fit."""
        self.backend.retire(self.simulator)
        for group in self.backend.seats["group"][rows].tolist():
            self._drawers[group].agents_left -= 1
            if not self._drawers[group].agents_left:
                heapq.heappush(self._free_groups, group)
        self._free(rows)
        if self.autoreset_mode != AutoresetMode.DISABLED:
            self._fill(self.settings.start_step)

    def _free(self, rows: Array) -> None:
        vacate(self.simulator.world, self.backend.seats, rows)
        self._scenario_ids[rows] = self._agent_ids[rows] = None

    def _fill(self, start_step: int | None) -> None:
        """Start scenes in the lowest free groups and rows, until the next one does not fit."""
        free = np.flatnonzero(self.simulator.world.envs["status"] == EMPTY)
        while self._free_groups and self.num_envs - len(free) < self.enough_agents:
            drawer = self._drawers[self._free_groups[0]]
            drawer.waiting = drawer.waiting or self._draw(drawer, start_step)
            if (count := len(drawer.waiting.scenes)) > len(free):
                return
            self._start(drawer.waiting, free[:count])
            drawer.waiting, free = None, free[count:]

    def _drop_waiting(self) -> None:
        """A scene that was drawn with a reset's own start step must not start later with it."""
        drawer = self._drawers[self._free_groups[0]] if self._free_groups else None
        if drawer and drawer.waiting:
            drawer.waiting, drawer.uses_left = None, drawer.uses_left + 1

    def _start_named(self, scenario_ids: Sequence[str], start_step: int | None) -> None:
        assert self.pool is not None
        casts = [self._cast(self.pool.source.find(name), start_step) for name in scenario_ids]
        ends = np.cumsum([len(cast.scenes) for cast in casts])
        if ends[-1] > self.num_envs or len(casts) > len(self._drawers):
            raise SettingsError(
                f"These {len(casts)} scenes have {ends[-1]} agents, and the env has room for "
                f"{len(self._drawers)} scenes in {self.num_envs} rows. Name fewer, or raise num_envs."
            )
        for cast, end in zip(casts, ends, strict=True):
            self._start(cast, np.arange(end - len(cast.scenes), end))

    def _draw(self, drawer: _Drawer, start_step: int | None) -> Cast:
        """A group's next scene. One that cannot be driven is skipped with a warning."""
        assert self.pool is not None
        errors: list[ScenarioError] = []
        while len(errors) <= MOST_FAILED_DRAWS:
            if drawer.uses_left <= 0:
                drawer.item = self.pool.item_at(drawer.rng.random())
                drawer.uses_left = self.settings.episodes_per_scene
            drawer.uses_left -= 1
            try:
                cast = self._cast(drawer.item, start_step)
            except ScenarioError as error:
                errors.append(error)
                drawer.uses_left = 0
                continue
            for skipped in errors:
                warnings.warn(f"Skipped a scenario: {skipped}", stacklevel=2)
            return cast
        raise errors[0]

    def _cast(self, item: int, start_step: int | None) -> Cast:
        assert self.simulator.drawing is not None
        return pooled_cast(self.simulator.drawing, item, start_step, self.agents, self.max_agents)

    def _start(self, cast: Cast, rows: Array) -> None:
        group, simulator, lead = heapq.heappop(self._free_groups), self.simulator, cast.scenes[cast.lead]
        drawer, count = self._drawers[group], len(rows)
        simulator.hold(rows, cast.scenes, lead)
        load_agents(simulator.world, rows, cast.agents, lead.start, drawer.seed)
        if self.settings.shifts_start:
            simulator.world.envs["start_offset"][rows] = [
                self.settings.start_offset(drawer.rng) for _ in rows
            ]
        self.backend.seats[rows] = self.backend.groups.open(group, cast)
        self._scenario_ids[rows], self._agent_ids[rows] = cast.scenario.id, cast.ids
        drawer.agents_left, drawer.seed = count, drawer.seed + count

    def _note_restarts(self) -> None:
        self._waiting = self._waiting[:0]

    def _is_active(self) -> Array:
        return self.simulator.world.envs["status"] == RUNNING

    def _info(self, more: dict[str, Any]) -> dict[str, Any]:
        envs, active = self.simulator.world.envs, self._is_active()
        started = active & (envs["step"] == envs["start"])
        return super()._info(
            {"agent_id": self._agent_ids.copy(), "active": active, "started": started, **more}
        )


def refuse_single_env(**_arguments: Any) -> NoReturn:
    """What `gym.make` gets."""
    raise SettingsError(
        "olcl/MultiDrive-v0 is a batch of agents. Make it with gym.make_vec and its default vectorization, "
        "or use olcl_gym.parallel_env() for PettingZoo."
    )
