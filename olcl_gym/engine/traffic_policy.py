"""Traffic that a user's function drives, on any backend."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from olcl_gym.conventions import Array, ObjectKind, Record
from olcl_gym.engine.batch import Batch
from olcl_gym.errors import SettingsError
from olcl_gym.kernels.records import STATE
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.sim.external import place_traffic
from olcl_gym.sim.world import RUNNING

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


def move_by_policy(batch: Batch, policy: TrafficPolicy) -> None:
    """Have a traffic policy write every running env's coming frame."""
    world = batch.world
    for index in np.flatnonzero(world.envs["status"] == RUNNING).tolist():
        scene, step = batch.scene(index), int(world.envs["step"][index])
        logged = scene.frame(step + 1)
        ego, others = world.ego[index, step].copy(), batch.frame(index).copy()
        frame = policy(TrafficView(index, scene.scenario, step, ego, others, logged.copy()))
        place_traffic(world, index, _checked(frame, len(scene.state_at)))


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
