"""The settings that fix what an env does and what its spaces are."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from olcl_gym.conventions import DT, HISTORY, MODES, NONREACTIVE, OPEN_LOOP, Array
from olcl_gym.errors import SettingsError, check_choice, check_count

FAILURES = ("at_fault_collision", "offroad")
LONGEST_PLAN = 200  # steps
POLICY_SETTINGS = ("action", "observation", "plan_steps", "plan_dt")  # those that a policy chooses


@dataclasses.dataclass(frozen=True)
class Settings:
    """Keyword arguments of every env, single or vector.

    Attributes:
        mode: "open_loop", "nonreactive" or "reactive".
        action: "control", "discrete", "trajectory", or a kind of the backend's own.
        observation: "vector", "dict" or "bev"; "none" for planners that read the simulator.
        traffic: Who drives the others if they react: "faithful", "idm", a `TrafficPolicy`, and so on.
        terminate_on: The flags that end a closed-loop episode.
        horizon: Seconds over which open loop scores a plan.
        plan_steps: Poses in a trajectory action.
        plan_dt: Seconds between them, a multiple of 0.1. The first is that far ahead.
        start_noise: Largest random shift of the ego's start: m sideways, rad, and m/s.
        max_episode_steps: Steps after which an episode is truncated, if its log has not ended by then.
        start_step: The log step at which the policy takes over. By default, the scenario's own.
        episodes_per_scene: How many episodes in a row an env drives in each scene that it draws.
    """

    mode: str = NONREACTIVE
    action: str = "control"
    observation: str = "vector"
    traffic: str | Callable | Mapping[str, Any] = "faithful"
    terminate_on: Collection[str] = FAILURES
    horizon: float = 4.0
    plan_steps: int = 40
    plan_dt: float = DT
    start_noise: tuple[float, float, float] = (0.0, 0.0, 0.0)
    max_episode_steps: int | None = None
    start_step: int | None = None
    episodes_per_scene: int = 1

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, MODES)
        object.__setattr__(self, "terminate_on", names_in("terminate_on", self.terminate_on))
        for name, seconds in ("horizon", self.horizon), ("plan_dt", self.plan_dt):
            if not DT / 2 < seconds <= LONGEST_PLAN * DT or abs(seconds / DT - round(seconds / DT)) > 1e-6:
                raise SettingsError(
                    f"{name} must be a multiple of {DT} s up to {LONGEST_PLAN * DT:g}, not {seconds}."
                )
        if not isinstance(self.plan_steps, Integral) or not 1 <= self.plan_length <= LONGEST_PLAN:
            raise SettingsError(
                f"plan_steps must be a whole number from 1, for at most {LONGEST_PLAN * DT:g} s."
            )
        check_start_step(self.start_step)
        check_count("episodes_per_scene", self.episodes_per_scene, optional=False)
        check_count("max_episode_steps", self.max_episode_steps)
        if np.shape(self.start_noise) != (3,) or not all(0 <= bound <= 10 for bound in self.start_noise):
            raise SettingsError("start_noise must be three numbers from 0 to 10: m sideways, rad, and m/s.")

    @property
    def plan_length(self) -> int:
        """Steps of 0.1 s that a trajectory action covers."""
        return round(self.plan_steps * self.plan_dt / DT)

    @property
    def shifts_start(self) -> bool:
        """Whether episodes start off the log. In open loop they never do."""
        return any(self.start_noise) and self.mode != OPEN_LOOP

    def start_offset(self, rng: np.random.Generator) -> Array:
        """A random shift of the start, within `start_noise`."""
        return rng.uniform(-1, 1, 3) * self.start_noise


def names_in(argument: str, names: Any) -> tuple[str, ...]:
    """The names in an argument that takes one, several or None."""
    if names and not isinstance(names, Iterable):
        raise SettingsError(f"{argument} takes a name or a list of names, not {names!r}.")
    return (names,) if isinstance(names, str) else tuple(names or ())


def check_start_step(step: Any) -> None:
    """Raise an error unless this is None, or a step with a second of log before it."""
    if step is not None and not (isinstance(step, Integral) and HISTORY <= int(step) < 2**31):
        raise SettingsError(
            f"start_step must be a whole number from {HISTORY}, since a drive needs a second of history, "
            f"not {step!r}."
        )
