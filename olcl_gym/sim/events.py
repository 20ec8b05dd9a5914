"""What happens to the ego step by step: contact, leaving the road, progress, lights and signs.

Envs end episodes and pay rewards by these events, and metrics are built on them.
"""

import math

from olcl_gym.conventions import Array, ObjectKind, Record
from olcl_gym.kernels.geometry import boxes_overlap, half_extent, norm, rotate_into, speed_of, to_frame
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.records import record
from olcl_gym.sim.roads import is_straddling, offroad_depth
from olcl_gym.sim.route import follow_route, forbids_crossing
from olcl_gym.sim.scene import Scene

STANDING = 0.05  # m/s: nuPlan's limit for being stopped in a collision
AXLE_SHARE = 1.461 / 5.176  # the rear axle is this share of the length behind the centre, as on nuPlan's car
BEHIND = math.cos(math.radians(150))
STOP_SPEED = 0.5  # m/s that count as a stop at a sign
STOP_BEFORE, STOP_AFTER = 8.0, 2.0  # m around the line within which the ego's centre must make that stop
STOP_LINE_REACH = 5.0  # m: further from the route than this, the ego is on another road
EXCUSED_DEPTH = 0.5  # m
CONTACTS_KEPT = 32

EVENTS = record(
    collision="?",  # the ego overlaps something now
    at_fault_collision="?",  # ... and was at fault when they first touched
    offroad="?",  # a corner is off the road now
    excused="?",  # ... since the start, and no deeper than the start or the log: the scene's fault
    failure="?",  # an at-fault collision, or off the road by the ego's own doing
    red_light="?",  # it ran a red light in this step
    stop_sign="?",  # it passed a sign in this step, without having stopped
    has_stopped="?",  # it has stopped for the sign ahead
    other="i4",  # the track that it overlaps, one at fault first, or -1
    offroad_depth="f4",  # m, negative on the road, NaN without road edges
    start_depth="f4",  # m, the same at the first step
    arc="f4",  # m along the route
    offset="f4",  # m to the left of the route
    advance="f4",  # m of arc gained in this step
    contact_count="i4",
    contacts=("i2", CONTACTS_KEPT),  # the latest tracks touched
    blamed=("u1", CONTACTS_KEPT),  # 1 where that was the ego's fault
)


@inline
def bearing_cosine(ego: Record, other: Record) -> float:
    """The cosine of the angle between the ego's heading and the ray from its rear axle to `other`."""
    forward, left = to_frame(ego, other.x, other.y)
    forward += AXLE_SHARE * ego.length
    return forward / max(norm(forward, left), 1e-9)


@inline
def _front_touches(ego: Record, other: Record) -> bool:
    """Whether the ego's front edge meets the other box: no axis of either separates them."""
    forward, left = to_frame(ego, other.x, other.y)
    forward -= 0.5 * ego.length
    cos, sin = rotate_into(ego, other.cos, other.sin)
    return (
        abs(forward) <= half_extent(other, ego.cos, ego.sin)
        and abs(left) <= 0.5 * ego.width + half_extent(other, -ego.sin, ego.cos)
        and abs(forward * cos + left * sin) <= 0.5 * (other.length + ego.width * abs(sin))
        and abs(left * cos - forward * sin) <= 0.5 * (other.width + ego.width * abs(cos))
    )


@kernel
def is_at_fault(ego: Record, other: Record, other_speed: float, straddling: bool) -> bool:
    """nuPlan's rule for blame, at the first contact of two boxes."""
    if speed_of(ego) <= STANDING:
        return False
    if other.kind == ObjectKind.OTHER.value or other_speed <= STANDING:
        return True
    if bearing_cosine(ego, other) < BEHIND:
        return False
    return _front_touches(ego, other) or straddling


@kernel
def update_events(scene: Scene, events: Record, ego: Record, frame: Array, step: int, first: bool) -> None:
    """Bring `events` up to a step. The `first` step of a drive sets the scene, and blames nothing."""
    if first:
        events.contact_count = 0
        events.arc = scene.log_arcs[step]
    _update_contacts(scene, events, ego, frame, first)

    events.offroad_depth = offroad_depth(scene, ego)
    events.offroad = events.offroad_depth > 0
    if first:
        events.start_depth = events.offroad_depth
    events.excused = events.offroad and (first or (events.excused and not _goes_deeper(scene, events, step)))
    events.failure = events.at_fault_collision or (events.offroad and not events.excused)

    previous = events.arc
    events.arc, events.offset = follow_route(scene.route, wide(previous), ego)
    events.advance = 0.0 if first else events.arc - previous
    _update_stops(scene, events, speed_of(ego), step, first)


@inline
def _goes_deeper(scene: Scene, events: Record, step: int) -> bool:
    logged = offroad_depth(scene, scene.log[min(step, scene.log_end)])
    return events.offroad_depth > max(events.start_depth, logged) + EXCUSED_DEPTH


@inline
def _update_contacts(scene: Scene, events: Record, ego: Record, frame: Array, first: bool) -> None:
    events.collision = events.at_fault_collision = False
    events.other = -1
    for index in range(len(frame)):
        other = frame[index]
        if boxes_overlap(ego, other):
            blamed = _blame(scene, events, ego, other, first)
            if not events.collision or (blamed and not events.at_fault_collision):
                events.other = other.track
            events.collision = True
            events.at_fault_collision |= blamed


@kernel
def _blame(scene: Scene, events: Record, ego: Record, other: Record, first: bool) -> bool:
    """Each track is judged once, when it first touches the ego."""
    for place in range(min(events.contact_count, CONTACTS_KEPT)):
        if events.contacts[place] == other.track:
            return events.blamed[place] == 1
    place = events.contact_count % CONTACTS_KEPT
    events.contact_count += 1
    events.contacts[place] = other.track
    events.blamed[place] = not first and is_at_fault(
        ego, other, wide(speed_of(other)), is_straddling(scene, ego)
    )
    return events.blamed[place] == 1


@inline
def _update_stops(scene: Scene, events: Record, speed: float, step: int, first: bool) -> None:
    events.red_light = events.stop_sign = False
    previous, on_route = events.arc - events.advance, abs(events.offset) < STOP_LINE_REACH
    at_sign = False
    for index in range(len(scene.stops)):
        stop = scene.stops[index]
        if stop.light >= 0:
            crossed = on_route and previous < stop.arc <= events.arc
            events.red_light |= crossed and forbids_crossing(scene, stop, step)
        elif previous < stop.arc + STOP_AFTER <= events.arc:
            events.stop_sign = on_route and not events.has_stopped
            events.has_stopped = False
        elif stop.arc - STOP_BEFORE <= events.arc < stop.arc + STOP_AFTER:
            at_sign = True
    # A drive that starts at the sign may have made its stop before the log began.
    events.has_stopped = at_sign and (first or events.has_stopped or speed < STOP_SPEED)
