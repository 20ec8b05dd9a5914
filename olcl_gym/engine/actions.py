"""How actions reach the world, and what the logged driver would do. Plans are the engine's own kind."""

from abc import ABC, abstractmethod

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from olcl_gym.conventions import DT, PLAN_EVERY, Array
from olcl_gym.engine.settings import Settings
from olcl_gym.sim.expert import expert_actions
from olcl_gym.sim.world import World

PLAN_REACH = 1000.0  # m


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

    def plan_starts(self) -> Array | None:
        """The steps at which those plans were made, or None for every half second."""
        return None

    def _batch(self, world: World, actions: Array) -> Array:
        actions, shape = np.asarray(actions), self.space.shape or ()
        if actions.shape != (len(world.envs), *shape):
            raise ValueError(
                f"A {self.settings.action} action has shape {shape}; got a batch of shape {actions.shape}."
            )
        return actions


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
        return logged_actions(world, self.settings.plan_length)[0][:, self._stride - 1 :: self._stride]

    def planned(self, world: World, index: int) -> Array | None:
        steps = range(world.envs["start"][index], world.envs["step"][index], PLAN_EVERY)
        return world.plans[index, : len(steps)].copy()


def with_scores(plans: ArrayLike, scores: ArrayLike) -> Array:
    """The action for `candidates=K`, from plans, (..., K, steps, 2 or 3), and their scores, (..., K)."""
    plans, scores = np.asarray(plans, np.float32), np.asarray(scores, np.float32)
    if plans.ndim < 3 or scores.shape != plans.shape[:-2]:
        raise ValueError(
            f"Give plans of shape (K, steps, 3) and K scores, or a batch of each. "
            f"Got {plans.shape} and {scores.shape}."
        )
    return np.concatenate([plans, np.broadcast_to(scores[..., None, None], (*plans.shape[:-1], 1))], axis=-1)


def logged_actions(world: World, steps: int) -> tuple[Array, Array]:
    """Each env's logged plan, (B, steps, 3), and the command that follows it, (B, 2)."""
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
