"""Whom the ego touches, and whose fault that is. Both are judged at the moment of first touch."""

import math

from olcl_gym.conventions import DT, REAR_AXLE, Array, ObjectKind, Record
from olcl_gym.kernels.geometry import (
    first_overlap,
    footprints_overlap,
    half_extent,
    norm,
    rotate_into,
    same_level,
    signed_speed,
    speed_of,
    to_frame,
)
from olcl_gym.kernels.jit import inline, kernel, narrow, wide
from olcl_gym.kernels.nearest import LANES, take_lowest
from olcl_gym.sim.crowds import may_meet
from olcl_gym.sim.roads import is_straddling
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.types import CONTACTS_KEPT

STANDING = 0.05  # m/s: nuPlan's limit for being stopped in a collision
AXLE_SHARE = REAR_AXLE / 5.176  # the rear axle is this share of the length behind the centre
WHEELBASE_SHARE = 3.089 / 5.176  # of the ego's length, as on nuPlan's car
BEHIND = math.cos(math.radians(150))
TOUCHING = 0.02  # m between the ego's front edge and a box that it has only just met
PARTED_STEPS = 10  # after so many steps apart, a new touch is a new collision


@inline
def bearing_cosine(ego: Record, other: Record) -> float:
    """The cosine of the angle between the ego's heading and the ray from its rear axle to `other`."""
    forward, left = to_frame(ego, other.x, other.y)
    return _bearing_cosine(ego, forward, left)


@inline
def _bearing_cosine(ego: Record, forward: float, left: float) -> float:
    forward += AXLE_SHARE * ego.length
    return forward / max(norm(forward, left), 1e-9)


@inline
def _front_touches(ego: Record, other: Record, forward: float, left: float, slack: float) -> bool:
    """Whether the ego's front edge meets the other box: no axis of either separates them."""
    forward -= 0.5 * ego.length
    cos, sin = rotate_into(ego, other.cos, other.sin)
    return (
        abs(forward) - slack <= half_extent(other, ego.cos, ego.sin)
        and abs(left) - slack <= 0.5 * ego.width + half_extent(other, -ego.sin, ego.cos)
        and abs(forward * cos + left * sin) - slack <= 0.5 * (other.length + ego.width * abs(sin))
        and abs(left * cos - forward * sin) - slack <= 0.5 * (other.width + ego.width * abs(cos))
    )


@inline
def _nuplan_rule(
    ego: Record,
    other: Record,
    place: tuple[float, float],
    speeds: tuple[float, float],
    straddling: bool,
    slack: float,
) -> bool:
    """Whether the ego is to blame, given the other's place in its frame, and its speed and the other's."""
    if speeds[0] <= STANDING:
        return False
    if other.kind == ObjectKind.OTHER.value or speeds[1] <= STANDING:
        return True
    if _bearing_cosine(ego, place[0], place[1]) < BEHIND:
        return False
    return _front_touches(ego, other, place[0], place[1], slack) or straddling


@kernel
def is_at_fault(ego: Record, other: Record, other_speed: float, straddling: bool) -> bool:
    """nuPlan's rule as its own scores apply it: at the first step at which two boxes overlap."""
    place = to_frame(ego, other.x, other.y)
    return _nuplan_rule(ego, other, place, (speed_of(ego), other_speed), straddling, 0.0)


@inline
def update_contacts(
    scene: Scene,
    events: Record,
    before: Record,
    ego: Record,
    frame: Array,
    crowds: Array,
    step: int,
    first: bool,
) -> None:
    """Find the contacts of the step from `before` to `ego`. The `first` step of a drive blames nobody."""
    events.collision = events.at_fault_collision = False
    events.other = -1
    # The ego's velocity tells its way only roughly, and not at all where a backend has set its pose.
    slip = abs(ego.x - before.x - ego.vx * narrow(DT)) + abs(ego.y - before.y - ego.vy * narrow(DT))
    for number in range(len(crowds)):
        near = may_meet(crowds[number], ego, narrow(-DT), narrow(2) * slip + narrow(TOUCHING))
        while near:
            lane, near = take_lowest(near)
            _judge_object(scene, events, before, ego, frame[number * LANES + lane], step, first)


@kernel
def _judge_object(
    scene: Scene, events: Record, before: Record, ego: Record, other: Record, step: int, first: bool
) -> None:
    vx, vy = other.vx - (ego.x - before.x) / DT, other.vy - (ego.y - before.y) / DT
    touch = -DT if first else first_overlap(ego, other, vx, vy, -DT, 1e-6)  # s from now
    # Boxes that were in contact a step ago, and have parted, are no longer in a collision.
    if (
        touch == math.inf
        or (touch == -DT and not footprints_overlap(ego, other))
        or not same_level(ego, other)
    ):
        return
    place = _remembered(events, other.track, step)
    if place < 0:
        place = events.contact_count % CONTACTS_KEPT
        events.contact_count += 1
        events.contacts[place] = other.track
        events.blamed[place] = not first and _blamed_at_touch(scene, before, ego, other, vx, vy, touch)
    events.touched_at[place], blamed = step, events.blamed[place] == 1
    if not events.collision or (blamed and not events.at_fault_collision):
        events.other, events.other_kind = other.track, other.kind
    events.collision = True
    events.at_fault_collision |= blamed


@inline
def _remembered(events: Record, track: int, step: int) -> int:
    """The place of a contact with this track that is still going on, or -1."""
    for place in range(min(events.contact_count, CONTACTS_KEPT)):
        if events.contacts[place] == track and step - events.touched_at[place] <= PARTED_STEPS:
            return place
    return -1


@inline
def _blamed_at_touch(
    scene: Scene, before: Record, ego: Record, other: Record, vx: float, vy: float, touch: float
) -> bool:
    """nuPlan's rule, with both boxes taken back to where they were at the time `touch`."""
    forward, left = to_frame(ego, other.x + vx * touch, other.y + vy * touch)
    speed = speed_of(ego) + (speed_of(ego) - speed_of(before)) * touch / DT
    if signed_speed(ego) < -STANDING and forward < 0:
        return True  # it has reversed into the other, which the rule does not foresee
    speeds = speed, wide(speed_of(other))
    return _nuplan_rule(ego, other, (forward, left), speeds, is_straddling(scene, ego), TOUCHING)
