"""Action kinds: their spaces, how they reach the world, and what the logged driver would do."""

import itertools
from abc import ABC, abstractmethod

import numpy as np
from gymnasium import spaces

from olcl_gym.conventions import DT, Array
from olcl_gym.envs.settings import Settings
from olcl_gym.sim.expert import expert_actions
from olcl_gym.sim.geometry import clip
from olcl_gym.sim.jit import kernel
from olcl_gym.sim.vehicle import MAX_ACCELERATION, MAX_CURVATURE
from olcl_gym.sim.world import World

CONTROL_SCALE = np.array([MAX_ACCELERATION, MAX_CURVATURE], np.float32)
PLAN_REACH = 1000.0  # m

# Finer near zero, where most driving happens. Action i is DISCRETE_COMMANDS[i]: m/s² and 1/m.
_ACCELERATIONS = (-6.0, -3.0, -1.0, 0.0, 1.0, 2.0, 4.0)
_CURVATURES = (-0.3, -0.14, -0.07, -0.03, -0.012, -0.003, 0.0, 0.003, 0.012, 0.03, 0.07, 0.14, 0.3)
DISCRETE_COMMANDS = np.array(list(itertools.product(_ACCELERATIONS, _CURVATURES)), np.float32)


class ActionKind(ABC):
    """One way for a policy to drive. Methods take and return a batch."""

    space: spaces.Space
    follows_plans = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def apply(self, world: World, actions: Array) -> None:
        """Write `world.command` or `world.plan`. Raises ValueError for actions that mean nothing."""

    @abstractmethod
    def expert(self, world: World) -> Array:
        """The actions that follow the log from where each ego is."""

    def planned(self, world: World, index: int) -> Array | None:
        """The ego-frame plans of one env's episode, or None to trace its commands with the bicycle."""
        return None

    def _batch(self, world: World, actions: Array) -> Array:
        actions, shape = np.asarray(actions), self.space.shape or ()
        if actions.shape != (len(world.envs), *shape):
            raise ValueError(
                f"A {self.settings.action} action has shape {shape}; got a batch of shape {actions.shape}."
            )
        return actions


class Control(ActionKind):
    """Acceleration and curvature in [-1, 1], which stand for ±6 m/s² and ±0.3 /m. More is clipped."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.space = spaces.Box(-1.0, 1.0, (2,), np.float32)

    def apply(self, world: World, actions: Array) -> None:
        if not _scale_controls(np.array(self._batch(world, actions), np.float32, order="C"), world.command):
            raise ValueError("Actions must be finite, and one holds NaN or infinity.")

    def expert(self, world: World) -> Array:
        return _expert(world, world.expert_plan.shape[1])[1] / CONTROL_SCALE


class Discrete(ActionKind):
    """An index into `DISCRETE_COMMANDS`."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.space = spaces.Discrete(len(DISCRETE_COMMANDS))

    def apply(self, world: World, actions: Array) -> None:
        actions = self._batch(world, actions)
        if actions.dtype.kind not in "iu" or actions.min() < 0 or actions.max() >= len(DISCRETE_COMMANDS):
            raise ValueError(f"Discrete actions are integers from 0 to {len(DISCRETE_COMMANDS) - 1}.")
        world.command[:, :2] = DISCRETE_COMMANDS[actions]

    def expert(self, world: World) -> Array:
        commands = _expert(world, world.expert_plan.shape[1])[1]
        acceleration = np.abs(commands[:, :1] - _ACCELERATIONS).argmin(axis=1)
        return acceleration * len(_CURVATURES) + np.abs(commands[:, 1:] - _CURVATURES).argmin(axis=1)


class Trajectory(ActionKind):
    """Future poses of the box centre in the ego frame: x and y in metres, and heading in radians."""

    follows_plans = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        bound = np.tile(np.array([PLAN_REACH, PLAN_REACH, np.pi], np.float32), (settings.plan_steps, 1))
        self.space = spaces.Box(-bound, bound)
        self._stride = round(settings.plan_dt / DT)
        self._upsample = _spline_weights(settings.plan_steps, self._stride) if self._stride > 1 else None

    def apply(self, world: World, actions: Array) -> None:
        plans = self._batch(world, actions).astype(np.float32, copy=False)
        if not (plans.min() >= -PLAN_REACH and plans.max() <= PLAN_REACH):
            if not np.isfinite(plans).all():
                raise ValueError("Actions must be finite, and one holds NaN or infinity.")
            plans = plans.clip(-PLAN_REACH, PLAN_REACH)
        if self._upsample is not None:
            plans = self._upsample @ np.dstack([plans[..., :2], np.unwrap(plans[..., 2])])
        world.plan[...] = plans

    def expert(self, world: World) -> Array:
        return _expert(world, self.settings.plan_length)[0][:, self._stride - 1 :: self._stride]

    def planned(self, world: World, index: int) -> Array | None:
        return world.plans[index].copy()


ACTIONS: dict[str, type[ActionKind]] = {"control": Control, "discrete": Discrete, "trajectory": Trajectory}


def _expert(world: World, steps: int) -> tuple[Array, Array]:
    plans, commands = (
        np.zeros((len(world.envs), steps, 3), np.float32),
        np.zeros((len(world.envs), 2), np.float32),
    )
    expert_actions(world, plans, commands)
    return plans, commands


def _spline_weights(poses: int, stride: int) -> Array:
    """The matrix that fills in a sparse plan at 10 Hz, with a cubic spline that starts at the ego."""
    from scipy.interpolate import CubicSpline

    spline = CubicSpline(np.arange(poses + 1) * stride, np.eye(poses + 1)[:, 1:])
    return spline(np.arange(1, poses * stride + 1)).astype(np.float32)


@kernel
def _scale_controls(actions: Array, commands: Array) -> bool:
    """Write the commands that control actions stand for. Returns whether all were finite."""
    finite = True
    for index in range(len(actions)):
        finite &= np.isfinite(actions[index, 0]) and np.isfinite(actions[index, 1])
        commands[index, 0] = MAX_ACCELERATION * clip(actions[index, 0], -1.0, 1.0)
        commands[index, 1] = MAX_CURVATURE * clip(actions[index, 1], -1.0, 1.0)
    return finite
