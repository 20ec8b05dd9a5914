"""How actions reach the world, and what the logged driver would do. Plans are the engine's own kind."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from olcl_gym.conventions import DT, PLAN_EVERY, Array
from olcl_gym.engine.settings import Settings
from olcl_gym.errors import SettingsError
from olcl_gym.sim.contacts import AXLE_SHARE
from olcl_gym.sim.execution import Execution, delay_commands, take_plans
from olcl_gym.sim.expert import expert_actions
from olcl_gym.sim.stages import Stage
from olcl_gym.sim.world import World

PLAN_REACH = 1000.0  # m


class ActionKind(ABC):
    """One way for a policy to drive. Methods take and return a batch."""

    space: spaces.Space
    execution: Execution  # once `make_room` has been called
    follows_plans = False
    can_be_delayed = True  # it comes down to a plan, or to an acceleration and a curvature

    def __init__(self, settings: Settings) -> None:
        if settings.latency and not self.can_be_delayed:
            raise SettingsError(
                f"latency needs a control, discrete or trajectory action, not {settings.action}."
            )
        self.settings = settings

    @abstractmethod
    def apply(self, world: World, actions: Array) -> None:
        """Hand a batch of actions to the coming step. Raises ValueError for actions that mean nothing."""

    def expert(self, world: World) -> Array:
        """The actions that follow the log from where each ego is."""
        return self.encode(world, *logged_actions(world, world.expert_plan.shape[1]))

    def encode(self, world: World, plans: Array, commands: Array) -> Array:
        """The actions that stand for these plans, or for the commands that follow them.

        Args:
            world: Holds the egos, each at its present step.
            plans: (B, H, 3) poses of the box centre in the ego frame, at 10 Hz.
            commands: (B, 2) m/s² and 1/m.
        """
        raise SettingsError(f"A {self.settings.action} action cannot be worked out from a plan.")

    def make_room(self, world: World) -> None:
        """Get ready for a world, or for the larger one that replaces it. This may replace `execution`."""
        if not hasattr(self, "execution"):
            self.execution = self._new_execution(world)
        self.execution = self.execution.with_room(world.ego.shape[1] if self.follows_plans else 0)

    def stages(self) -> list[Stage]:
        """What runs before each step decides on its commands."""
        return [Stage(delay_commands, self.execution.address)] if self.execution.latency else []

    def record(self, world: World, index: int) -> dict[str, Any]:
        """The fields of `Drive` that hold one env's plans. With none, its commands are traced."""
        return {}

    def state_rows(self, world: World, index: int) -> list[Array]:
        """The parts of `execution` that belong to one env's saved state."""
        execution, count = self.execution, self.execution.kept_count(world.envs[index])
        rows = [
            execution.actuators[index],
            execution.kept[index, :count],
            execution.kept_scores[index, :count],
        ]
        return [*rows, execution.queue[index]] if execution.latency else rows

    def _new_execution(self, world: World) -> Execution:
        settings, count = self.settings, len(world.envs)
        every, latency, candidates = (
            settings.steps_per_action,
            settings.latency_steps,
            settings.candidates or 1,
        )
        poses = (settings.plan_length if self.follows_plans else 1, 3)
        kept = candidates if world.records or world.open_loop else 1
        return Execution(
            every=every,
            latency=latency,
            keep_every=-(-PLAN_EVERY // every) * every,
            has_headings=settings.headings,
            at_rear_axle=settings.rear_axle,
            given=np.zeros((count, candidates, *poses), np.float32),
            scores=np.zeros((count, candidates), np.float32),
            queue=np.zeros((count, -(-latency // every) + 1, *poses), np.float32),
            actuators=np.zeros((count, 2)),
            kept=np.zeros((count, 0, kept, *poses), np.float32),
            kept_scores=np.zeros((count, 0, kept), np.float32),
        )

    def _batch(self, world: World, actions: Array) -> Array:
        actions, shape = np.asarray(actions), self.space.shape or ()
        if actions.shape != (len(world.envs), *shape):
            raise ValueError(
                f"A {self.settings.action} action has shape {shape}; got a batch of shape {actions.shape}."
            )
        return actions


class Trajectory(ActionKind):
    """Future poses in the ego frame: x and y in metres, and heading in radians unless `headings` is off.

    With `candidates`, there are that many plans, and a last column whose first pose holds each one's score.
    """

    follows_plans = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._columns = 3 if settings.headings else 2
        bound = np.tile([PLAN_REACH, PLAN_REACH, np.pi][: self._columns], (settings.plan_steps, 1))
        if settings.candidates:
            bound = with_scores([bound] * settings.candidates, np.full(settings.candidates, PLAN_REACH))
        self.space = spaces.Box(-bound.astype(np.float32), bound.astype(np.float32))
        self._stride = round(settings.plan_dt / DT)
        self._upsample = _spline_weights(settings.plan_steps, self._stride) if self._stride > 1 else None

    def apply(self, world: World, actions: Array) -> None:
        plans = self._batch(world, actions).astype(np.float32, copy=False)
        if self.settings.candidates:
            plans, self.execution.scores[...] = plans[..., :-1], plans[:, :, 0, -1]
            if np.isnan(self.execution.scores).any():
                raise ValueError("The score of a candidate plan is NaN.")
        else:
            plans = plans[:, None]
        if not (plans.min() >= -PLAN_REACH and plans.max() <= PLAN_REACH):
            if not np.isfinite(plans).all():
                raise ValueError("Actions must be finite, and one holds NaN or infinity.")
            plans = plans.clip(-PLAN_REACH, PLAN_REACH)
        if self._upsample is not None:
            plans = self._upsample @ np.concatenate(
                [plans[..., :2], np.unwrap(plans[..., 2:], axis=2)], axis=3
            )
        self.execution.given[..., : self._columns] = plans

    def encode(self, world: World, plans: Array, commands: Array | None = None) -> Array:
        plans, candidates = plans[:, self._stride - 1 :: self._stride], self.settings.candidates
        if self.settings.rear_axle:
            levers = AXLE_SHARE * world.ego["length"][np.arange(len(plans)), world.envs["step"]]
            shifts = np.dstack(
                [1 - np.cos(plans[..., 2]), -np.sin(plans[..., 2]), np.zeros_like(plans[..., 2])]
            )
            plans = plans + levers[:, None, None] * shifts
        plans = plans[..., : self._columns]
        if not candidates:
            return plans
        return with_scores(plans[:, None].repeat(candidates, axis=1), np.zeros((len(plans), candidates)))

    def stages(self) -> list[Stage]:
        return [Stage(take_plans, self.execution.address)]

    def record(self, world: World, index: int) -> dict[str, Any]:
        execution, env = self.execution, world.envs[index]
        order = np.arange(execution.kept_count(env))
        plans, scores = execution.kept[index, : len(order)], execution.kept_scores[index, : len(order)]
        fields = {"planned": plans[order, scores.argmax(axis=1)]}
        if execution.keep_every != PLAN_EVERY:
            fields["plan_starts"] = env["start"] + order * execution.keep_every
        if plans.shape[1] == self.settings.candidates:
            fields |= {"candidates": plans.copy(), "candidate_scores": scores.copy()}
        return fields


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
