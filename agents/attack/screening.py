"""Try thousands of changes against a drive that the policy has made, without asking the policy."""

import math

import numpy as np

from olcl_gym.agents.attack.changes import LEAD_STEPS
from olcl_gym.agents.attack.courses import Course
from olcl_gym.agents.attack.gates import CLEARANCE, are_within, hits_nobody, keeps_to_road
from olcl_gym.agents.attack.motion import MOVE, drive_change, first_step
from olcl_gym.conventions import Array, Record
from olcl_gym.kernels.geometry import (
    boxes_overlap,
    from_frame,
    norm,
    rotate_into,
    same_level,
    speed_of,
    to_frame,
)
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.records import STATE, record
from olcl_gym.kernels.routes import route_position
from olcl_gym.sim.contacts import is_at_fault
from olcl_gym.sim.scene import Scene

PROSPECT = record(
    miss="f8",  # about the metres by which it misses being a crash, or infinity if it fails a gate
    size="f8",  # m: the furthest that it gets from its log
)
SLOWEST_CRASH = 1.0  # m/s of the ego
TOO_FAR = 8.0  # m: a change that misses by more is dropped before its gates are checked
WRONG_CONTACT = 0.5  # m that a contact counts as missing by, if it is not the ego's fault
IN_PLAN = 1.0  # m that a change counts as missing by, if one of the open loop's plans hits it


@kernel
def screen(scene: Scene, course: Course, changes: Array, ego: Array, spared: Array) -> Array:
    """Each change's `PROSPECT`.

    Args:
        scene: The unchanged scene.
        course: The road user's.
        changes: (n,) `CHANGE`.
        ego: STATE by step: the drive to crash.
        spared: (P, T) STATE, with zeros for steps that a path lacks. The first is the log, which must stay
            safe, and the others are open-loop plans. For the goal `crash` there are none.
    """
    prospects = np.empty(len(changes), PROSPECT)
    states, moves = np.empty(len(course.log), STATE), np.empty(len(course.log), MOVE)
    for index in range(len(changes)):
        change, prospect, first = changes[index], prospects[index], first_step(changes[index])
        states[first] = course.log[first]
        end = drive_change(scene, course, change, first, states, moves)
        prospect.miss, prospect.size = miss_of(ego, states, first, end), _size(course, states, first, end)
        if (
            prospect.miss < TOO_FAR
            and not (len(spared) and touches(spared[0], states, first, end))
            and keeps_to_road(scene, course, change.offset, states, moves, first, end)
            and hits_nobody(scene, states[:end], first)
        ):
            prospect.miss += IN_PLAN * _is_in_a_plan(spared[1:], states, first, end)
        else:
            prospect.miss = math.inf
    return prospects


@inline
def is_in_time(step: int, first: int, last_step: int) -> bool:
    """Whether a crash leaves a while after the change began, and a while for a witness to get through it."""
    return first + LEAD_STEPS <= step <= last_step - LEAD_STEPS


@kernel
def runs_into(ego: Record, other: Record) -> bool:
    """Whether the moving ego drives into a road user that it touches, and is not rammed or swiped by it.

    This is stricter than nuPlan's rule, which blames an ego that straddles a line for any touch on its side.
    """
    is_ahead = to_frame(ego, other.x, other.y)[0] > 0.5 * ego.length
    gains = rotate_into(ego, ego.vx - other.vx, ego.vy - other.vy)[0] > 0
    is_blamed = is_at_fault(ego, other, wide(speed_of(other)), False)
    return speed_of(ego) >= SLOWEST_CRASH and is_ahead and gains and is_blamed


@kernel
def miss_of(ego: Array, states: Array, first: int, end: int) -> float:
    """How near the ego's front comes to a road user while it moves. It is 0 for what would be a crash."""
    least = math.inf
    for step in range(first + 1, min(end, len(ego))):
        own, other = ego[step], states[step]
        is_due, slowness = (
            is_in_time(step, first, len(ego) - 1),
            max(1.5 * SLOWEST_CRASH - speed_of(own), 0.0),
        )
        if is_due and same_level(own, other):
            x, y = from_frame(own, 0.5 * own.length, 0.0)
            along, across = to_frame(other, x, y)
            gap = norm(max(abs(along) - 0.5 * other.length, 0.0), max(abs(across) - 0.5 * other.width, 0.0))
            least = min(least, gap + slowness)
        if boxes_overlap(own, other):
            if is_due and runs_into(own, other):
                return 0.0
            return min(least + WRONG_CONTACT, TOO_FAR - 1) if step >= first + LEAD_STEPS else math.inf
    return least


@kernel
def touches(path: Array, states: Array, first: int, end: int) -> bool:
    """Whether a road user comes within `CLEARANCE` of a path of the ego."""
    for step in range(first + 1, end):
        if path[step].kind and are_within(path[step], states[step], CLEARANCE):
            return True
    return False


@inline
def _is_in_a_plan(plans: Array, states: Array, first: int, end: int) -> bool:
    for plan in range(len(plans)):
        for step in range(first + 1, end):
            own, other = plans[plan, step], states[step]
            if own.kind and boxes_overlap(own, other):
                if is_at_fault(own, other, wide(speed_of(other)), False):
                    return True
                break
    return False


@inline
def _size(course: Course, states: Array, first: int, end: int) -> float:
    furthest = 0.0
    for step in range(first + 1, end):
        x, y = _logged_place(course, course.log[step], step)
        furthest = max(furthest, norm(states[step].x - x, states[step].y - y))
    return furthest


@inline
def _logged_place(course: Course, logged: Record, step: int) -> tuple[float, float]:
    """Where the log lacks a step, that is where the road user would have coasted to."""
    return (
        (wide(logged.x), wide(logged.y))
        if logged.kind
        else route_position(course.path, course.arcs[step], 0.0)
    )
