"""Traffic that a user's function or a policy drives, on any backend."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from olcl_gym.conventions import Array, ObjectKind, Record
from olcl_gym.engine.batch import Batch
from olcl_gym.errors import SettingsError
from olcl_gym.kernels.records import STATE
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.sim.external import place_traffic
from olcl_gym.sim.world import RUNNING

TRAFFIC_NAMES = ("faithful", "idm", "nuplan", "stock")  # of the backends' own traffic models
_NUMBERS = ["x", "y", "z", "heading", "vx", "vy", "length", "width", "height"]


@dataclass(frozen=True)
class TrafficView:
    """What a traffic policy sees of one env. Its arrays are copies, of dtype `STATE`."""

    env: int  # which env of the batch, for policies that keep state; `step` tells when an episode starts
    scenario: Scenario
    step: int
    ego: Record
    others: Array  # the objects present now
    logged: Array  # the objects as the log has them one step on


class TrafficPolicy(Protocol):
    """Drives the other road users."""

    def __call__(self, view: TrafficView) -> Array:
        """The objects one step on, usually an edited `view.logged` or `view.others`."""


class TrafficMover(ABC):
    """Moves the traffic of one batch, in Python."""

    restorable = True  # it keeps nothing that a saved state would need

    @abstractmethod
    def move(self, batch: Batch) -> None:
        """Write the coming frame of every running env, whose ego has moved."""

    def close(self) -> None:  # noqa: B027
        """Release whatever it holds."""


class DrivenTraffic(ABC):
    """A value of the `traffic` setting that brings its own way of moving a batch."""

    @abstractmethod
    def mover(self, num_envs: int) -> TrafficMover:
        """A new one, for a batch of this size."""


class _FunctionMover(TrafficMover):
    def __init__(self, policy: TrafficPolicy) -> None:
        self._policy = policy

    def move(self, batch: Batch) -> None:
        world = batch.world
        for index in np.flatnonzero(world.envs["status"] == RUNNING).tolist():
            scene, step = batch.scene(index), int(world.envs["step"][index])
            logged = scene.frame(step + 1)
            ego, others = world.ego[index, step].copy(), batch.frame(index).copy()
            frame = self._policy(TrafficView(index, scene.scenario, step, ego, others, logged.copy()))
            place_traffic(world, index, _checked(frame, len(scene.state_at)))


def mover_of(traffic: Any, num_envs: int) -> TrafficMover | None:
    """What moves this traffic on any backend, or None if it is a backend's own kind."""
    if isinstance(traffic, DrivenTraffic):
        return traffic.mover(num_envs)
    return _FunctionMover(traffic) if callable(traffic) else None


def _checked(frame: Array, tracks: int) -> Array:
    if not isinstance(frame, np.ndarray) or frame.dtype != STATE or frame.ndim != 1:
        raise SettingsError(
            "A traffic policy must return an array like view.logged, with one record per object."
        )
    if not all((np.abs(frame[name]) < 1e6).all() for name in _NUMBERS):
        raise SettingsError("The traffic policy returned a value that is NaN, infinite or over a million.")
    if not np.isin(frame["kind"], list(ObjectKind)).all():
        raise SettingsError("The traffic policy returned a kind that is not an ObjectKind.")
    if (
        len(np.unique(frame["track"])) < len(frame)
        or ((frame["track"] < 1) | (frame["track"] >= tracks)).any()
    ):
        raise SettingsError(
            f"A traffic policy must return each track at most once, numbered from 1 to {tracks - 1}."
        )
    return np.array(frame, order="C")
