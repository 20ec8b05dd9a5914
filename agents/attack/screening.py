"""Try thousands of changes against a drive that the policy has made, without asking the policy."""

import math

import numpy as np

from olcl_gym.agents.attack.changes import LEAD_STEPS
from olcl_gym.agents.attack.courses import Course
from olcl_gym.agents.attack.gates import CLEARANCE, are_within, hits_nobody, keeps_to_road
from olcl_gym.agents.attack.motion import MOVE, drive_change, first_step, furthest_from_log
from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import (
    boxes_overlap,
    from_frame,
    half_extent,
    norm,
    overlap_window,
    rotate_into,
    same_level,
    speed_of,
    to_frame,
    within_reach,
)
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.records import STATE, record
from olcl_gym.sim.contacts import is_at_fault
from olcl_gym.sim.roads import is_straddling
from olcl_gym.sim.scene import Scene

PROSPECT = record(
    miss="f8",  # about the metres by which it misses being a crash, or infinity if it fails a gate
    touches="?",  # the drive meets it, whoever is to blame
    moved="f8",  # m: the furthest that it gets from its log
)
SLOWEST_CRASH = 1.0  # m/s of the ego
HIT = 2.0  # the most that a change counts as missing by, if the drive crashes into it
ALERT_STEPS = 40  # before a crash, from which a policy may see it coming
TOO_FAR = 12.0  # m: a change that misses by more is dropped before its gates are checked
WRONG_CONTACT = 0.5  # m that a contact counts as missing by, if it is not the ego's fault
IN_PLAN = 0.5  # m that a change counts as missing by, for each of the open loop's plans that hits it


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
        prospect.miss, prospect.touches = miss_of(ego, states, first, end)
        prospect.moved = furthest_from_log(course, states, first, end)
        if (
            prospect.miss < TOO_FAR
            and not (len(spared) and touches(spared[0], states, first, end))
            and keeps_to_road(scene, course, change.offset, states, moves, first, end)
            and hits_nobody(scene, states[:end], first)
        ):
            prospect.miss += IN_PLAN * _plans_failed(scene, spared[1:], states, first, end)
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
def miss_of(ego: Array, states: Array, first: int, end: int) -> tuple[float, bool]:
    """How far a drive is from crashing into a road user, and whether the two touch at all.

    The miss is under `HIT` only for a crash. Without one, it grows with the room in front of the ego. With
    one, it grows with how easily the ego could have braked for it, since a policy will do so.
    """
    least = math.inf
    for step in range(first + 1, min(end, len(ego))):
        own, other = ego[step], states[step]
        is_due = is_in_time(step, first, len(ego) - 1)
        if is_due and within_reach(own, other, TOO_FAR) and same_level(own, other):
            least = min(least, HIT + _room(own, other))
        if boxes_overlap(own, other):
            if is_due and runs_into(own, other):
                return HIT * _ease(ego, states, first, step), True
            return min(least + WRONG_CONTACT, TOO_FAR - 1) if step >= first + LEAD_STEPS else math.inf, True
    return least, False


@inline
def _room(ego: Record, other: Record) -> float:
    """The metres between the ego's front and a box, and more if it is too slow to run into that."""
    x, y = from_frame(ego, 0.5 * ego.length, 0.0)
    along, across = to_frame(other, x, y)
    gap = norm(max(abs(along) - 0.5 * other.length, 0.0), max(abs(across) - 0.5 * other.width, 0.0))
    behind = max(0.5 * ego.length - to_frame(ego, other.x, other.y)[0], 0.0)
    closing = rotate_into(ego, ego.vx - other.vx, ego.vy - other.vy)[0]
    too_slow = max(2 * SLOWEST_CRASH - speed_of(ego), 0.0) + 0.5 * max(SLOWEST_CRASH - closing, 0.0)
    return gap + behind + too_slow


@inline
def _ease(ego: Array, states: Array, first: int, crash: int) -> float:
    """From 0 to 1, how gently the ego could brake once a road user's velocity shows that it is in the way."""
    own, alarm = ego[crash], crash
    for step in range(crash - 1, max(first, crash - ALERT_STEPS), -1):
        other = states[step]
        left, drift = to_frame(own, other.x, other.y)[1], rotate_into(own, other.vx, other.vy)[1]
        reach = 0.5 * own.width + half_extent(other, -own.sin, own.cos)
        enters, leaves = overlap_window(left, drift, reach)
        if enters < (crash - step) * DT + 0.3 and leaves > 0:
            alarm = step
    onwards = rotate_into(own, states[crash].vx, states[crash].vy)[0]
    closing = max(speed_of(ego[alarm]) - max(onwards, 0.0), 0.1)
    needed = closing / (2 * DT * max(crash - alarm, 1))
    return 1 / (1 + needed / 3)


@kernel
def touches(path: Array, states: Array, first: int, end: int) -> bool:
    """Whether a road user comes within `CLEARANCE` of a path of the ego."""
    for step in range(first + 1, end):
        if path[step].kind and are_within(path[step], states[step], CLEARANCE):
            return True
    return False


@inline
def _plans_failed(scene: Scene, plans: Array, states: Array, first: int, end: int) -> int:
    failed = 0
    for plan in range(len(plans)):
        for step in range(first + 1, end):
            own, other = plans[plan, step], states[step]
            if own.kind and boxes_overlap(own, other):
                failed += is_at_fault(own, other, wide(speed_of(other)), is_straddling(scene, own))
                break
    return failed
