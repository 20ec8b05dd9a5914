"""The settings that fix what an env does and what its spaces are."""

import dataclasses
import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from olcl_gym.conventions import DT, HISTORY, MODES, NONREACTIVE, OPEN_LOOP, PLAN_EVERY, Array
from olcl_gym.errors import SettingsError, check_choice, check_count

FAILURES = ("at_fault_collision", "offroad")
LONGEST_PLAN = 200  # steps
LONGEST_HOLD = 4.0  # s between plans
LONGEST_LATENCY = 2.0  # s
LONGEST_DURATION = 3600.0  # s
MOST_CANDIDATES = 256
CONTROLLERS = ("default", "lqr", "perfect")
# The settings that a policy chooses.
POLICY_SETTINGS = ("action", "observation", "plan_steps", "plan_dt", "candidates", "headings", "rear_axle")


@dataclasses.dataclass(frozen=True)
class Settings:
    """Keyword arguments of every env, single or vector.

    Attributes:
        mode: "open_loop", "nonreactive" or "reactive".
        action: "control", "discrete", "trajectory", or a kind of the backend's own.
        observation: "vector", "dict", "bev" or "scene"; a `SceneObservation`, or a function of that view;
            or "none" for planners that read the simulator.
        traffic: Who drives the others if they react: "faithful", "idm", a `TrafficPolicy`, and so on.
        terminate_on: The flags that end a closed-loop episode.
        horizon: Seconds over which open loop scores a plan.
        plan_steps: Poses in a trajectory action.
        plan_dt: Seconds between them, a multiple of 0.1. The first is that far ahead.
        candidates: How many plans a trajectory action holds, each with a score. The best is driven.
        headings: Whether the poses of a trajectory action have headings. Otherwise they face along the path.
        rear_axle: Whether plans, and the scene view, are of the rear axle and not of the box centre.
        replan_every: Seconds for which a plan is followed. One step of the env lasts that long.
        latency: Seconds after which an action takes effect, in closed loop.
        controller: What follows a plan: our "default" tracker, nuPlan's "lqr", or "perfect" tracking.
        perception_noise: Standard deviations of the errors in what observations show of other objects:
            m along each axis, rad, and m/s along each axis.
        drop_objects: The chance that an object is missing from the observation of a step.
        occlusion: Whether observations leave out objects that vehicles hide from the ego.
        start_noise: Largest random shift of the ego's start: m sideways, rad, and m/s.
        max_episode_steps: Steps after which an episode is truncated, if its log has not ended by then.
        duration: Seconds of the log to drive, at most. Progress is then judged against that part of the log.
        start_step: The log step at which the policy takes over. By default, the scenario's own.
        episodes_per_scene: How many episodes in a row an env drives in each scene that it draws.
    """

    mode: str = NONREACTIVE
    action: str = "control"
    observation: Any = "vector"
    traffic: Any = "faithful"
    terminate_on: Collection[str] = FAILURES
    horizon: float = 4.0
    plan_steps: int = 40
    plan_dt: float = DT
    start_noise: tuple[float, float, float] = (0.0, 0.0, 0.0)
    max_episode_steps: int | None = None
    start_step: int | None = None
    episodes_per_scene: int = 1
    candidates: int | None = None
    headings: bool = True
    rear_axle: bool = False
    replan_every: float = DT
    latency: float = 0.0
    controller: str = "default"
    perception_noise: tuple[float, float, float] = (0.0, 0.0, 0.0)
    drop_objects: float = 0.0
    occlusion: bool = False
    duration: float | None = None

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, MODES)
        object.__setattr__(self, "terminate_on", names_in("terminate_on", self.terminate_on))
        _check_seconds("horizon", self.horizon, DT, LONGEST_PLAN * DT)
        _check_seconds("plan_dt", self.plan_dt, DT, LONGEST_PLAN * DT)
        if not isinstance(self.plan_steps, Integral) or not 1 <= self.plan_length <= LONGEST_PLAN:
            raise SettingsError(
                f"plan_steps must be a whole number from 1, for at most {LONGEST_PLAN * DT:g} s."
            )
        check_start_step(self.start_step)
        check_count("episodes_per_scene", self.episodes_per_scene, optional=False)
        check_count("max_episode_steps", self.max_episode_steps)
        if self.duration is not None:
            _check_seconds("duration", self.duration, DT, LONGEST_DURATION)
        for name, first in ("start_noise", "m sideways"), ("perception_noise", "m"):
            noise = getattr(self, name)
            if np.shape(noise) != (3,) or not all(_is_within(each, 0, 10) for each in noise):
                raise SettingsError(f"{name} must be three numbers from 0 to 10: {first}, rad, and m/s.")
        if not _is_within(self.drop_objects, 0, 1):
            raise SettingsError(f"drop_objects must be a chance from 0 to 1, not {self.drop_objects!r}.")
        self._check_execution()

    def _check_execution(self) -> None:
        _check_seconds("replan_every", self.replan_every, DT, LONGEST_HOLD)
        _check_seconds("latency", self.latency, 0, LONGEST_LATENCY)
        check_choice("controller", self.controller, CONTROLLERS)
        check_count("candidates", self.candidates)
        if (self.candidates or 1) > MOST_CANDIDATES:
            raise SettingsError(f"candidates must be at most {MOST_CANDIDATES}, not {self.candidates}.")
        for name in "headings", "rear_axle", "occlusion":
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise SettingsError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if self.action != "trajectory":
            for name in "replan_every", "controller", "candidates", "headings":
                if getattr(self, name) != getattr(Settings, name):
                    raise SettingsError(f'{name} is about plans, so it needs action="trajectory".')
        elif self.plan_length < max(round(self.replan_every / DT), round(self.latency / DT) + 1):
            raise SettingsError(
                f"A plan of {self.plan_length * DT:g} s is too short for replan_every={self.replan_every:g} "
                f"and latency={self.latency:g}. Lower those, or plan further ahead."
            )

    @property
    def steps_per_action(self) -> int:
        """Steps of 0.1 s between two actions. Open loop needs a plan for every half second."""
        steps = round(self.replan_every / DT)
        return math.gcd(steps, PLAN_EVERY) if self.mode == OPEN_LOOP else steps

    @property
    def duration_steps(self) -> int:
        """`duration` in steps of 0.1 s, or more than any log has."""
        return 2**31 if self.duration is None else round(self.duration / DT)

    @property
    def most_steps(self) -> int:
        """Steps of 0.1 s after which an episode is truncated."""
        return min(self.duration_steps, (self.max_episode_steps or 2**31) * self.steps_per_action)

    @property
    def latency_steps(self) -> int:
        """Steps of 0.1 s after which an action takes effect. Open loop scores actions as they are given."""
        return 0 if self.mode == OPEN_LOOP else round(self.latency / DT)

    @property
    def plan_length(self) -> int:
        """Steps of 0.1 s that a trajectory action covers."""
        return round(self.plan_steps * self.plan_dt / DT)

    @property
    def degrades_perception(self) -> bool:
        """Whether observations show other objects otherwise than they are."""
        return bool(any(self.perception_noise) or self.drop_objects or self.occlusion)

    @property
    def shifts_start(self) -> bool:
        """Whether episodes start off the log. In open loop they never do."""
        return any(self.start_noise) and self.mode != OPEN_LOOP

    def start_offset(self, rng: np.random.Generator) -> Array:
        """A random shift of the start, within `start_noise`."""
        return rng.uniform(-1, 1, 3) * self.start_noise


def _is_within(value: Any, least: float, most: float) -> bool:
    return isinstance(value, Real) and least <= float(value) <= most


def _check_seconds(name: str, seconds: Any, least: float, most: float) -> None:
    if not _is_within(seconds, least - 1e-6, most + 1e-6) or abs(seconds / DT - round(seconds / DT)) > 1e-6:
        raise SettingsError(
            f"{name} must be a multiple of {DT} s from {least:g} to {most:g}, not {seconds!r}."
        )


def names_in(argument: str, names: Any) -> tuple[str, ...]:
    """The names in an argument that takes one, several or None."""
    if names is None or names is False:
        return ()
    if not isinstance(names, Iterable):
        raise SettingsError(f"{argument} takes a name or a list of names, not {names!r}.")
    return (names,) if isinstance(names, str) else tuple(names)


def check_start_step(step: Any) -> None:
    """Raise an error unless this is None, or a step with a second of log before it."""
    if step is not None and not (isinstance(step, Integral) and HISTORY <= int(step) < 2**31):
        raise SettingsError(
            f"start_step must be a whole number from {HISTORY}, since a drive needs a second of history, "
            f"not {step!r}."
        )
