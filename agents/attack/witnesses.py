"""Show that a variant's crash can be avoided, by a drive in the engine that is safe and makes progress."""

import math
from collections.abc import Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from olcl_gym.agents.attack.changes import Changes
from olcl_gym.agents.attack.courses import Course, course_of
from olcl_gym.agents.attack.gates import are_within, hits_nobody, keeps_to_road
from olcl_gym.agents.attack.motion import (
    JERK,
    MOVE,
    drive_change,
    locate,
    logged_speed,
    move_on,
    returning_acceleration,
)
from olcl_gym.agents.attack.variants import Variant
from olcl_gym.agents.attack.verdicts import LEAST_PROGRESS, is_witness
from olcl_gym.agents.policy import Planner
from olcl_gym.agents.rollout import drive_to_end
from olcl_gym.conventions import DT, Array, Record
from olcl_gym.engine.settings import Settings
from olcl_gym.engine.simulator import Simulator
from olcl_gym.envs.actions import CONTROL_SCALE
from olcl_gym.envs.factory import make_simulator
from olcl_gym.kernels.geometry import clip, from_frame, signed_speed, speed_of, to_frame
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.records import STATE
from olcl_gym.kernels.routes import route_point, route_position
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.scene import Scene

CAREFUL, FORESIGHT = GRADES = ("careful", "foresight")
REACTION_STEPS = 5  # by which what the careful driver acts on is out of date
LOOKING_STEPS = 36  # for which it looks ahead
MARGIN = 0.4  # m that it wants to keep
MANOEUVRES = 256  # that are tried with foresight


class Witness(NamedTuple):
    """A safe drive through a variant."""

    grade: str  # one of GRADES
    drive: Drive


class Replay(Planner):
    """Gives each env the commands of one drive again: m/s² and 1/m, by log step."""

    env_settings = MappingProxyType({"action": "control", "observation": "none"})
    privileged = True

    def __init__(self, commands: Sequence[Array]) -> None:
        self._actions = np.array([each[:, :2] for each in commands], np.float32) / CONTROL_SCALE

    def act(self, simulator: Simulator) -> Array:
        steps = simulator.world.envs["step"].clip(max=self._actions.shape[1] - 1)
        return self._actions[np.arange(len(steps)), steps]


def replayed(scenes: Sequence[Scene], commands: Sequence[Array], mode: str) -> list[Drive]:
    """The drives that these commands give, in scenes of one length."""
    simulator = make_simulator(Settings(mode=mode, terminate_on=(), **Replay.env_settings), len(scenes))
    return list(drive_to_end(simulator, Replay(commands), scenes, seed=0))


class Witnesses:
    """Seeks witnesses for the variants of one scene."""

    def __init__(self, scene: Scene, mode: str, rng: np.random.Generator) -> None:
        self._scene, self._mode, self._course = scene, mode, course_of(scene, 0)
        self._course.can_begin[scene.start : scene.log_end] = True
        self._changes = Changes(self._course, scene.log_end, rng)

    def careful(self, variants: Sequence[Variant]) -> list[Witness | None]:
        """For each variant, the logged driver who brakes for what it sees, if that is enough."""
        moves = [_react(self._scene, self._course, each.log, each.states, each.first) for each in variants]
        return self._verified(CAREFUL, variants, moves)

    def with_foresight(self, variant: Variant) -> Witness | None:
        """One of many random changes to the logged drive, picked for how the variant turns out."""
        if not len(self._changes.steps):
            return None
        moves = _evade(variant.scene, self._course, self._changes.drawn(MANOEUVRES))
        return next(filter(None, self._verified(FORESIGHT, [variant] * len(moves), list(moves))), None)

    def _verified(self, grade: str, variants: Sequence[Variant], moves: list[Array]) -> list[Witness | None]:
        commands = [np.column_stack([each["acceleration"], each["curvature"]]) for each in moves]
        drives = replayed([each.scene for each in variants], commands, self._mode) if variants else []
        return [Witness(grade, drive) if is_witness(drive) else None for drive in drives]


@kernel
def _react(scene: Scene, course: Course, log: Array, other: Array, first: int) -> Array:
    """The (T,) moves of a driver who follows the log, and brakes as gently as will avoid one road user.

    The log already answers everyone else, and this one too until its change begins at step `first`.
    """
    states, moves, boxes = log.copy(), np.zeros(len(log), MOVE), np.empty(2, STATE)
    arc, acceleration = course.arcs[scene.start], 0.0
    for step in range(scene.start, scene.log_end):
        arc, speed = locate(course, arc, states[step], moves[step]), wide(speed_of(states[step]))
        wanted, seen = returning_acceleration(course, step, arc, speed), step - REACTION_STEPS
        if seen > first and other[seen].kind:
            boxes[0], boxes[1], braking = states[step], other[seen], 0.0
            while braking < course.limits[0].braking and _foresees_hit(
                course, step, arc, speed, braking, other, boxes
            ):
                braking += 1.0
            wanted = min(wanted, -braking) if braking else wanted
        acceleration = clip(wanted, acceleration - 2 * JERK * DT, acceleration + JERK * DT)
        move_on(course, step, acceleration, 0.0, states, moves)
    return moves


@inline
def _foresees_hit(
    course: Course, step: int, arc: float, speed: float, braking: float, other: Array, boxes: Array
) -> bool:
    """Whether this braking, or with 0 the log's speeds, runs into a road user that goes on as last seen."""
    seen, own, expected = other[step - REACTION_STEPS], boxes[0], boxes[1]
    other_speed = wide(signed_speed(seen))
    slowing = min(other_speed - signed_speed(other[step - REACTION_STEPS - 1]), 0.0) / DT
    for ahead in range(1, LOOKING_STEPS):
        if braking:
            speed = max(speed - braking * DT, 0.0)
        else:
            speed = min(speed + 2 * DT, logged_speed(course, step + ahead) + 1.0)
        arc += speed * DT
        if speed == 0:
            return False
        seconds = min((ahead + REACTION_STEPS) * DT, -other_speed / slowing if slowing < 0 else math.inf)
        expected.x, expected.y = from_frame(seen, (other_speed + 0.5 * slowing * seconds) * seconds, 0.0)
        _place(course.path, arc, own)
        if are_within(own, expected, MARGIN):
            return to_frame(own, expected.x, expected.y)[0] > 0  # braking is no answer to what is behind
    return False


@inline
def _place(path: Array, arc: float, box: Record) -> None:
    box.x, box.y = route_position(path, arc, 0.0)
    point = route_point(path, arc)
    box.cos, box.sin = point.cos, point.sin


@kernel
def _evade(scene: Scene, course: Course, changes: Array) -> Array:
    """(n, T) the moves of the first few of the ego's changes that promise to be a witness."""
    states, moves, count = scene.log.copy(), np.zeros((3, len(scene.log)), MOVE), 0
    start, end = scene.start, scene.log_end + 1
    needed = course.arcs[start] + LEAST_PROGRESS * (course.arcs[end - 1] - course.arcs[start])
    for index in range(len(changes)):
        tried = moves[count]
        drive_change(scene, course, changes[index], start, states[:end], tried[:end])
        count += (
            tried[end - 1].arc >= needed
            and hits_nobody(scene, states[:end], start)
            and keeps_to_road(scene, course, changes[index].offset, states, tried, start, end)
        )
        if count == len(moves):
            break
    return moves[:count]
