"""What the single and the vector env have in common."""

import dataclasses
import pkgutil
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from olcl_gym.conventions import DT, NONREACTIVE, OPEN_LOOP, Array
from olcl_gym.engine.drawing import Drawing
from olcl_gym.engine.scene_pool import ScenePool
from olcl_gym.engine.settings import Settings, check_start_step, names_in
from olcl_gym.engine.states import EpisodeState, restore_state, save_state
from olcl_gym.engine.traffic_policy import TRAFFIC_NAMES
from olcl_gym.envs.factory import BackendSpec, make_simulator
from olcl_gym.envs.interop import pass_text_through_conversions
from olcl_gym.errors import SettingsError, check_choice
from olcl_gym.metrics import Metric, select
from olcl_gym.metrics.rewards import Formula, Terms, make_reward
from olcl_gym.metrics.scorer import Scorer, is_compiled
from olcl_gym.sim.world import EXTERNAL_TRAFFIC

RENDER_MODES = ["rgb_array", "human"]
METADATA = {"render_modes": RENDER_MODES, "render_fps": round(1 / DT)}


class Shell:
    """A simulator, the scenes that it draws from, and what to measure and pay.

    Args:
        num_envs: The size of the batch.
        scenarios: "builtin", a file, folder, glob or URL, `Scenario` objects, or a list of those.
        backend: What moves the world.
        metrics: Metrics or families, by name, to report in the last step's `info["metrics"]`.
        step_metrics: Per-step metrics, by name, to report in every step's `info`.
        reward: A preset's name, or weights by metric. By default, route progress with penalties.
        render_mode: "rgb_array" or "human".
        threads: The most threads that share the batch.
        record: Whether to keep every frame of traffic. Rendering, and metrics that need it, turn this on.
        cache_mb: Memory for prepared scenes. Those that a packed store holds ready take none of it.
        as_traffic: The function, or its import path, that turns a policy given as `traffic` into a setting.
            Policies belong to a layer above the envs, so the env's registration supplies it.
        settings: The fields of `Settings`.
    """

    metadata: dict[str, Any] = METADATA

    def __init__(
        self,
        num_envs: int,
        scenarios: Any = "builtin",
        *,
        backend: BackendSpec = "builtin",
        metrics: Iterable[str] = (),
        step_metrics: Iterable[str] = (),
        reward: Any = None,
        render_mode: str | None = None,
        threads: int = 1,
        record: bool = False,
        cache_mb: float = 2048,
        as_traffic: str | Callable[[Any], Any] | None = None,
        **settings: Any,
    ) -> None:
        if unknown := settings.keys() - (known := {field.name for field in dataclasses.fields(Settings)}):
            raise SettingsError(
                f"Unknown setting {min(unknown)!r}. Settings include: {', '.join(sorted(known))}."
            )
        if render_mode is not None:
            check_choice("render_mode", render_mode, RENDER_MODES)
        pass_text_through_conversions()
        self.render_mode = render_mode
        self.metrics: list[Metric] = select(names_in("metrics", metrics))
        self.step_metrics = names_in("step_metrics", step_metrics)
        self.reward = None if reward is None else make_reward(reward)
        self._backend, self._threads, self._viewer = backend, threads, None
        self._as_traffic = as_traffic
        self.simulator = make_simulator(
            Settings(**self._with_traffic(settings)), num_envs, backend, threads, record or bool(render_mode)
        )
        # A backend that brings its own episodes draws from no pool.
        self.pool = None if self.simulator.backend.episode_ids else ScenePool(scenarios, cache_mb)
        self._attach()

    @property
    def settings(self) -> Settings:
        """The mode, the kinds of action and observation, and the rest."""
        return self.simulator.settings

    def set_mode(self, mode: str, **settings: Any) -> None:
        """Switch a `nonreactive` env to another mode, as the mode wrappers do. It then needs a reset."""
        if self.settings.mode not in (NONREACTIVE, mode):
            raise SettingsError(
                f"This env is already in {self.settings.mode} mode, so it cannot be {mode} too. "
                "Make one env for each mode."
            )
        settings = self._with_traffic(settings)
        self._rebuild(dataclasses.replace(self.settings, mode=mode, **settings), self.simulator.world.records)

    def add_metrics(self, names: Iterable[str]) -> None:
        """Report these metrics or families too, as the metric wrappers do."""
        self.metrics = list(dict.fromkeys([*self.metrics, *select(names_in("metrics", names))]))
        self._score()

    def set_reward(self, reward: Any) -> None:
        """Pay by declared metrics, as `MetricReward` does. The env then needs a reset."""
        if self.reward is not None:
            raise SettingsError(
                "This env already has a reward, from reward= or a MetricReward, and a second one would "
                "replace it. Give one reward with all the terms."
            )
        self.reward, self.needs_reset = make_reward(reward), True
        self._score()

    def set_scenario_weights(self, weights: Any) -> None:
        """Draw each scene in proportion to its weight, from each env's next episode on.

        Args:
            weights: One number for each scene, in the source's order; or a dict by scenario id, in which
                case other scenes are never drawn; or None for equal chances.
        """
        if self.pool is None:
            raise SettingsError("This backend chooses among its own episodes, so they cannot be weighted.")
        self.simulator.reweigh(weights)

    def scored_step(self, actions: Array) -> tuple[Any, Array, Terms | None, dict[str, Array]]:
        """Apply a batch of actions. Returns the observations, rewards, their terms, and the step metrics."""
        if not self.simulator.holds_plans:
            return self.simulator.step(actions), *self.scorer.finish_step()
        scored = self.scorer.follow(actions)
        return self.simulator.reset(), *scored

    def episode_metrics(self, index: int) -> dict[str, float | str]:
        """The chosen metrics of one env's episode so far."""
        return self.scorer.episode_metrics(index)

    def successes(self) -> Array:
        """Whether each env has made 80% of the logged progress, with no failure and no rule broken."""
        return self.simulator.world.envs["succeeded"]

    def load_scene(
        self,
        index: int,
        rng: np.random.Generator,
        scenario_id: str | None = None,
        start_step: int | None = None,
    ) -> None:
        """Give one env the scene with this id, or have it draw one. From now on it draws with `rng`."""
        simulator, settings = self.simulator, self.simulator.settings
        assert simulator.drawing is not None
        simulator.drawing.use_generator(index, rng)
        if start_step is not None:
            check_start_step(start_step)
        if scenario_id is None:
            simulator.drawing.drawers["start_step"][index] = start_step or settings.start_step or -1
            simulator.draw(index)
        else:
            scene = simulator.drawing.find(scenario_id).starting_at(start_step or settings.start_step)
            simulator.load(index, scene, settings.start_offset(rng) if settings.shifts_start else None)

    def scenario_id(self, index: int) -> str:
        """The id of the scene that one env drives."""
        drawing = self.simulator.drawing
        if drawing is None or (item := drawing.drawers["item"][index]) < 0:
            return self.simulator.scene(index).scenario.id
        return drawing.pool.ids[item]

    def state_of(self, index: int) -> EpisodeState:
        """One env's episode as it is now."""
        return save_state(self.simulator, index, self.scorer.saved(index))

    def restore(self, index: int, state: EpisodeState) -> None:
        """Put such a state into one env."""
        if not isinstance(state, EpisodeState) or self.simulator.drawing is None:
            raise SettingsError("set_state takes what get_state returned, in an env that can save its state.")
        scene = state.scene or self.simulator.drawing.find(state.scenario_id).starting_at(state.start_step)
        self.scorer.restore(index, state.scoring)
        restore_state(self.simulator, index, state, scene)

    def picture(self, index: int) -> Array | None:
        """Draw one env: an RGB array, or None after showing it in a window."""
        if self.render_mode is None:
            raise SettingsError('To render, make the env with render_mode="rgb_array" or "human".')
        if self._viewer is None:
            self._viewer = pkgutil.resolve_name("olcl_gym.render.viewer:Viewer")(self.render_mode)
        return self._viewer.show(self.simulator, index)

    def release(self) -> None:
        """Close the simulator, and any window."""
        self.simulator.close()
        if self._viewer is not None:
            self._viewer.close()

    def _with_traffic(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The same settings, with a policy that is given as `traffic` loaded."""
        traffic, load = settings.get("traffic", Settings.traffic), self._as_traffic
        if load is None or (isinstance(traffic, str) and traffic in TRAFFIC_NAMES):
            return settings
        return settings | {
            "traffic": (pkgutil.resolve_name(load) if isinstance(load, str) else load)(traffic)
        }

    def _rebuild(self, settings: Settings, record: int) -> None:
        simulator = make_simulator(
            settings, self.simulator.num_envs, self._backend, self._threads, bool(record)
        )
        self.simulator.close()
        self.simulator = simulator
        self._attach()

    def _attach(self) -> None:
        """Connect a new simulator to the pool and the metrics."""
        if self.pool is not None:
            self.simulator.drawing = Drawing(self.pool, self.settings, self.simulator.num_envs)
        steps = self.settings.steps_per_action
        self.metadata = {
            **self.metadata,
            "render_fps": METADATA["render_fps"] if steps == 1 else 1 / (steps * DT),
        }
        self.needs_reset = True
        self._score()

    def _score(self) -> None:
        if self._needs_record() and not self.simulator.world.records:
            self._rebuild(self.settings, True)
        else:
            self.scorer = Scorer(self.simulator, self.metrics, self.reward, self.step_metrics)

    def _needs_record(self) -> bool:
        """Whether episodes will be measured from their `Drive`, or might have to be."""
        measured = [*self.metrics, *(self.reward.metrics if isinstance(self.reward, Formula) else ())]
        if self.settings.mode == OPEN_LOOP or not measured:
            return False
        is_external = self.simulator.world.traffic_kind == EXTERNAL_TRAFFIC
        return is_external or self.settings.duration is not None or not all(map(is_compiled, measured))


def check_options(options: dict[str, Any] | None, *others: str) -> dict[str, Any]:
    """The options of a reset. A mistyped one is an error, and not a random scene."""
    for name in options or ():
        check_choice("reset option", name, ("scenario", "start_step", *others))
    return options or {}
