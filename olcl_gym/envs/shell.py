"""What the single and the vector env have in common."""

import dataclasses
import pkgutil
from collections.abc import Iterable
from typing import Any

import numpy as np

from olcl_gym.conventions import DT, NONREACTIVE, Array
from olcl_gym.engine.scene_pool import ScenePool
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.factory import BackendSpec, make_simulator
from olcl_gym.errors import SettingsError, check_choice
from olcl_gym.metrics import Metric, measure, select
from olcl_gym.metrics.rewards import make_reward

RENDER_MODES = ["rgb_array", "human"]
METADATA = {"render_modes": RENDER_MODES, "render_fps": round(1 / DT)}
INFO_FLAGS = ("collision", "at_fault_collision", "offroad")


class Shell:
    """A simulator, the scenes that it draws from, and what to measure and pay.

    Args:
        num_envs: The size of the batch.
        scenarios: "builtin", a file, folder, glob or URL, `Scenario` objects, or a list of those.
        backend: What moves the world.
        metrics: Metrics or families, by name, to report in the last step's `info["metrics"]`.
        reward: A preset's name, or weights by metric. By default, route progress with penalties.
        render_mode: "rgb_array" or "human".
        threads: How many threads share the batch.
        record: Whether to keep whole episodes. Metrics, rewards and rendering turn this on.
        cache_mb: Memory for prepared scenes.
        settings: The fields of `Settings`.
    """

    def __init__(
        self,
        num_envs: int,
        scenarios: Any = "builtin",
        *,
        backend: BackendSpec = "builtin",
        metrics: Iterable[str] = (),
        reward: Any = None,
        render_mode: str | None = None,
        threads: int = 1,
        record: bool = False,
        cache_mb: float = 2048,
        **settings: Any,
    ) -> None:
        if unknown := settings.keys() - (known := {field.name for field in dataclasses.fields(Settings)}):
            raise SettingsError(
                f"Unknown setting {min(unknown)!r}. Settings include: {', '.join(sorted(known))}."
            )
        if render_mode is not None:
            check_choice("render_mode", render_mode, RENDER_MODES)
        self.render_mode = render_mode
        self.pool = ScenePool(scenarios, cache_mb)
        self.metrics: list[Metric] = []
        self.reward: Any = None
        self.needs_reset = True
        self._backend, self._threads, self._viewer = backend, threads, None
        self.simulator = make_simulator(
            Settings(**settings), num_envs, backend, threads, record or bool(render_mode)
        )
        if metrics:
            self.add_metrics(metrics)
        if reward is not None:
            self.set_reward(reward)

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
        self._rebuild(dataclasses.replace(self.settings, mode=mode, **settings), self.simulator.world.records)

    def add_metrics(self, names: Iterable[str]) -> None:
        """Report these metrics or families too, as the metric wrappers do."""
        self.metrics = list(
            dict.fromkeys([*self.metrics, *select([names] if isinstance(names, str) else names)])
        )
        self._start_recording()

    def set_reward(self, reward: Any) -> None:
        """Pay by declared metrics, as `MetricReward` does."""
        self.reward = make_reward(reward)
        self._start_recording()

    def episode_metrics(self, index: int) -> dict[str, float | str]:
        """The chosen metrics of one env's episode so far."""
        return measure(self.simulator.drive(index), self.metrics)

    def successes(self) -> Array:
        """Whether each env has had no failure, and made 80% of the logged progress."""
        return self.simulator.world.envs["succeeded"]

    def load_scene(self, index: int, rng: np.random.Generator, scenario_id: str | None = None) -> str:
        """Give one env the scene with this id, or a random one, and return its id."""
        scene = self.pool.draw(rng) if scenario_id is None else self.pool.find(scenario_id)
        settings = self.simulator.settings
        self.simulator.load(index, scene, settings.start_offset(rng) if settings.shifts_start else None)
        return scene.scenario.id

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

    def _start_recording(self) -> None:
        if not self.simulator.world.records:
            self._rebuild(self.settings, True)

    def _rebuild(self, settings: Settings, record: int) -> None:
        simulator = make_simulator(
            settings, self.simulator.num_envs, self._backend, self._threads, bool(record)
        )
        self.simulator.close()
        self.simulator, self.needs_reset = simulator, True


def chosen_scenario(options: dict[str, Any] | None, *others: str) -> Any:
    """The "scenario" option of a reset. A mistyped option is an error, and not a random scene."""
    for name in options or ():
        check_choice("reset option", name, ("scenario", *others))
    return (options or {}).get("scenario")
