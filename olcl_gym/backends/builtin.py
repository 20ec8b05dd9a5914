"""The built-in engine, and users' own traffic on top of it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from olcl_gym.backends.base import Backend
from olcl_gym.conventions import REACTIVE, Array, ObjectKind, Record
from olcl_gym.envs.settings import Settings, check_choice
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.sim.external import place_traffic
from olcl_gym.sim.step import DECIDE, EVERYTHING, JUDGE, MOVE, OBSERVE, START, advance
from olcl_gym.sim.traffic import advance_traffic
from olcl_gym.sim.types import STATE
from olcl_gym.sim.world import EXTERNAL_TRAFFIC, FAITHFUL_TRAFFIC, IDM_TRAFFIC, LOG_TRAFFIC, RUNNING

if TYPE_CHECKING:
    from olcl_gym.envs.simulator import Simulator

TRAFFIC = {"faithful": FAITHFUL_TRAFFIC, "idm": IDM_TRAFFIC}
_NUMBERS = ["x", "y", "z", "heading", "vx", "vy", "length", "width", "height"]


@dataclass(frozen=True)
class TrafficView:
    """What a traffic policy sees of one env. Its arrays are copies, of dtype `STATE`."""

    env: int  # which env of the batch, for policies that keep state; an episode starts at step 10
    scenario: Scenario
    step: int
    ego: Record
    others: Array  # the objects present now
    logged: Array  # the objects as the log has them one step on


class TrafficPolicy(Protocol):
    """Drives the other road users."""

    def __call__(self, view: TrafficView) -> Array:
        """The objects one step on, usually an edited `view.logged` or `view.others`."""


class BuiltinBackend(Backend):
    """The compiled engine."""

    def __init__(self, settings: Settings, num_envs: int) -> None:
        super().__init__(settings, num_envs)
        if not callable(settings.traffic):
            check_choice("traffic", settings.traffic, TRAFFIC)
            if settings.mode == REACTIVE:
                self.traffic_kind = TRAFFIC[str(settings.traffic)]

    def step(self, simulator: "Simulator", vectors: Array) -> int:
        if self.traffic_kind == EXTERNAL_TRAFFIC:
            return super().step(simulator, vectors)
        if self.traffic_kind == LOG_TRAFFIC:
            return simulator.advance(EVERYTHING, vectors)
        world = simulator.world

        def react(first: int, end: int) -> int:
            # Traffic is a kernel of its own, so that it is compiled only when used.
            advance(world, first, end, DECIDE | MOVE, vectors)
            advance_traffic(world, first, end)
            return advance(world, first, end, JUDGE | START | OBSERVE, vectors)

        return simulator.in_threads(react)

    def move(self, simulator: "Simulator") -> None:
        assert callable(self.settings.traffic)
        move_by_policy(simulator, self.settings.traffic)
        simulator.advance(MOVE)


def move_by_policy(simulator: "Simulator", policy: TrafficPolicy) -> None:
    """Have a traffic policy write every running env's coming frame."""
    world = simulator.world
    for index in np.flatnonzero(world.envs["status"] == RUNNING).tolist():
        scene, step = simulator.scenes[index], int(world.envs["step"][index])
        logged = scene.frame(step + 1)
        ego, others = world.ego[index, step].copy(), simulator.frame(index).copy()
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
