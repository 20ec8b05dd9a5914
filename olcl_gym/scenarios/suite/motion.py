"""Move everyone in a scene along their paths.

Drivers keep to a preferred speed, slow for bends, stop where a hold tells them to, and brake for whatever
is in their way or about to be. They judge that from the present alone, and after a reaction time.
"""

import math

import numpy as np

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import clip, norm
from olcl_gym.kernels.idm import following_acceleration
from olcl_gym.kernels.jit import inline, kernel

NOBODY = -1
HARDEST_BRAKING = 5.6  # m/s²
STOPPING_JERK = 4.0  # m/s³ with which the brake is let off in the last moment of a stop
EMERGENCY_JERK = 9.0  # m/s³
REACTION_STEPS = 3  # by which drivers' sense of others' speed and braking lags
SIGHT = 90.0  # m ahead, in a cone of 90°
RESPONSE_TIME = 0.8  # s in which a driver closes a small difference in speed
YELLOW_BRAKING = 3.2  # m/s²: whoever would need more drives through a yellow light

# One point of a path. `cap` is the highest speed there that the bends ahead allow.
NODE = np.dtype([("point", "c16"), ("tangent", "c16"), ("station", "f8"), ("cap", "f8")])
# The path is nodes[first:last + 1], and the actor is `along` metres past `node`. The rest: see `Actor`.
ACTOR = np.dtype(
    [(name, "i8") for name in ("first", "last", "node", "follows")]
    + [(name, "f8") for name in ("along", "speed", "desired", "length", "width", "clearance")]
    + [(name, "f8") for name in ("headway", "min_gap", "acceleration", "braking", "jerk", "cornering")]
    + [(name, "f8") for name in ("anticipation", "sway", "phase", "change_at", "change_to", "change_rate")]
)
# See `Hold`.
HOLD = np.dtype(
    [("actor", "i8"), ("other", "i8")]
    + [(name, "f8") for name in ("clear", "line", "start", "until", "dwell")]
)
# An actor at one step.
POSE = np.dtype([("point", "c16"), ("tangent", "c16"), ("station", "f8"), ("speed", "f8"), ("accel", "f8")])


@kernel
def simulate(nodes: Array, actors: Array, holds: Array, nearest: Array, poses: Array) -> bool:
    """Fill `poses` (T, N), and say whether everyone managed to stop at their holds.

    `nearest` (N, N) remembers the node of each actor's path that is nearest to each other actor.
    """
    for index in range(len(actors)):
        _cap_speeds(nodes, actors[index])
    for step in range(len(poses)):
        for index in range(len(actors)):
            _place(nodes, actors[index], poses[step, index])
        for index in range(len(actors)):
            actor = actors[index]
            free = _free_accel(nodes, actor, step * DT)
            wanted = min(free, _traffic_accel(nodes, actors, nearest, poses, step, index))
            for hold in range(len(holds)):
                if holds[hold].actor == index and _is_held(holds[hold], actor, poses[step], step * DT):
                    room = holds[hold].line - poses[step, index].station - actor.length / 2
                    if room < -0.3:
                        return False
                    wanted = min(wanted, _stopping_accel(actor, room, free))
            last = poses[step - 1, index].accel if step else wanted
            poses[step, index].accel = _advance(nodes, actor, wanted, last)
    return True


@inline
def _size(vector: complex) -> float:
    return norm(vector.real, vector.imag)


@inline
def _seen_from(origin: Record, pose: Record) -> complex:
    """How far a pose is ahead of a node or another pose (real), and to its left (imaginary)."""
    return (pose.point - origin.point) * origin.tangent.conjugate()


@kernel
def _cap_speeds(nodes: Array, actor: Record) -> None:
    """Work back from the path's end, so that each bend is reached with unhurried braking."""
    nodes[actor.last].cap = 1e3
    for index in range(actor.last - 1, actor.node - 1, -1):
        node, ahead = nodes[index], nodes[index + 1]
        length = _size(ahead.point - node.point)
        curvature = _size(ahead.tangent - node.tangent) / length + 1e-6
        node.cap = math.sqrt(min(actor.cornering / curvature, ahead.cap**2 + 1.6 * actor.braking * length))
    actor.speed = min(actor.speed, nodes[actor.node].cap)


@kernel
def _place(nodes: Array, actor: Record, pose: Record) -> None:
    node, ahead = nodes[actor.node], nodes[actor.node + 1]
    chord = ahead.point - node.point
    share = actor.along / _size(chord)
    # An arc rather than the chord, or the drive would have a kink at every node.
    bulge = (node.tangent - ahead.tangent) * (actor.along * (1 - share) / 2)
    tangent = node.tangent + share * (ahead.tangent - node.tangent)
    pose.point = node.point + share * chord + bulge
    pose.tangent = tangent * (1 / _size(tangent))
    pose.station = node.station + share * (ahead.station - node.station)
    pose.speed = actor.speed


@kernel
def _free_accel(nodes: Array, actor: Record, time: float) -> float:
    """The acceleration on an empty road."""
    desired, accel, brake = actor.desired, actor.acceleration, actor.braking
    if time >= actor.change_at:
        desired, accel, brake = actor.change_to, actor.change_rate, actor.change_rate
    if desired == 0:
        return -brake
    desired *= 1 + actor.sway * math.sin(0.6 * time + actor.phase)
    index, horizon = actor.node, nodes[actor.node].station + actor.along + RESPONSE_TIME * actor.speed
    while index < actor.last and nodes[index].station <= horizon:
        desired = min(desired, nodes[index + 1].cap)
        index += 1
    accel *= 1 - 0.5 * min(actor.speed / desired, 1.0) ** 2  # ease off near the desired speed
    return clip((desired - actor.speed) / RESPONSE_TIME, -brake, accel)


@kernel
def _is_held(hold: Record, actor: Record, now: Array, time: float) -> bool:
    """Whether a hold still applies. Standing at its line uses up its `dwell`."""
    if time < hold.start:
        return False
    room = hold.line - now[hold.actor].station - actor.length / 2
    if hold.start > 0 and time - hold.start < DT and actor.speed**2 > 2 * YELLOW_BRAKING * room:
        hold.until = 0.0  # too late to stop
    if actor.speed == 0 and room < 1:
        hold.dwell -= DT
    waiting = hold.other != NOBODY and now[hold.other].station < hold.clear
    return time < hold.until or hold.dwell > 0 or waiting


@kernel
def _stopping_accel(actor: Record, room: float, free: float) -> float:
    """Drive on while the braking needed to stop within `room` is slight, and then brake just enough."""
    if room < 0.5 and actor.speed < 0.8:
        return -actor.braking
    needed = actor.speed**2 / (2 * max(room - 0.1 * actor.speed, 0.1))
    urgency = min(1.0, needed / actor.braking) ** 2
    return (1 - urgency) * min(free, room) - urgency * needed


@kernel
def _traffic_accel(nodes: Array, actors: Array, nearest: Array, poses: Array, step: int, index: int) -> float:
    """The highest acceleration that keeps an actor clear of everyone else."""
    actor, own, wanted = actors[index], poses[step, index], np.inf
    if actor.anticipation < 0:
        return wanted
    for other in range(len(actors)):
        pose = poses[step, other]
        apart = _seen_from(own, pose)
        if other == index or (other != actor.follows and not abs(apart.imag) - 10 < apart.real < SIGHT):
            continue
        nearest[index, other] = _nearest_node(nodes, actor, max(nearest[index, other], actor.node), pose)
        node, seen = nodes[nearest[index, other]], poses[max(step - REACTION_STEPS, 0), other]
        place = _seen_from(node, pose)
        facing = pose.tangent * node.tangent.conjugate()
        if facing.real < -0.7:
            continue  # drivers avoid oncoming traffic by holds and swerves, not by braking
        ahead = node.station + place.real - own.station
        length, width = actors[other].length, actors[other].width
        gap = ahead - (actor.length + length * abs(facing.real) + width * abs(facing.imag)) / 2
        reach = (actor.width + length * abs(facing.imag) + width * abs(facing.real)) / 2
        reach += actors[other].clearance
        if other == actor.follows or (ahead > 0 and _in_the_way(actor, gap, place.imag, reach, facing, seen)):
            forwards = max(facing.real, 0.0)
            braking = max(-seen.accel * forwards, 0.0)
            wanted = min(wanted, _following_accel(actor, gap, seen.speed * forwards, braking))
    return wanted


@kernel
def _nearest_node(nodes: Array, actor: Record, index: int, pose: Record) -> int:
    while index < actor.last and _seen_from(nodes[index], pose).real > 0:
        index += 1
    while index > actor.first and _seen_from(nodes[index], pose).real < 0:
        index -= 1
    return index


@kernel
def _in_the_way(actor: Record, gap: float, left: float, reach: float, facing: complex, seen: Record) -> bool:
    """Whether something `left` metres beside the path is within `reach` of it, or soon will be."""
    distance = abs(left)
    closing = -math.copysign(1.0, left) * facing.imag * seen.speed
    arrival = gap / max(actor.speed, 0.1)
    if abs(closing) > 0.7:
        gone = (reach + math.copysign(distance, closing)) / abs(closing)
        if gone + 1.0 < arrival:  # it will have crossed with a second to spare
            return False
    horizon = min(actor.anticipation, arrival + 1.5)
    if seen.accel < -0.5:  # it may be stopping short of the path
        horizon = min(horizon, seen.speed / (-2 * seen.accel))
    return distance - max(closing, 0.0) * horizon < reach


@kernel
def _following_accel(actor: Record, gap: float, speed: float, braking: float) -> float:
    """IDM's pull towards a safe gap, but with no harder braking than the situation calls for."""
    closing = actor.speed - speed
    wanted = following_acceleration(actor, actor.speed, gap, speed)
    room = max(gap - 0.7 * actor.min_gap, 0.5)
    needed = max(closing, 0.0) ** 2 / (2 * room)
    if braking > 0.5:  # stop behind the place where the leader will stop
        needed = max(needed, actor.speed**2 / (2 * room + speed**2 / braking))
    if needed > actor.braking:
        return -1.15 * needed
    # IDM alone stamps on the brake when someone cuts in. People drop back gradually.
    dropping_back = actor.braking * clip(0.25 + 0.15 * closing, 0.0, 0.5)
    return max(wanted, -dropping_back - 0.65 * needed)


@kernel
def _advance(nodes: Array, actor: Record, wanted: float, last: float) -> float:
    """Move on by one step, with an acceleration as near to `wanted` as smoothness allows, and return it."""
    jerk = EMERGENCY_JERK if wanted < -1.5 * actor.braking else actor.jerk
    accel = clip(wanted, last - jerk * DT, last + actor.jerk * DT)
    accel = max(accel, -HARDEST_BRAKING, -math.sqrt(2 * STOPPING_JERK * actor.speed))
    speed = max(actor.speed + accel * DT, 0.0)
    accel = (speed - actor.speed) / DT
    actor.along += (actor.speed + speed) / 2 * DT
    actor.speed = speed
    while actor.node + 1 < actor.last:
        length = _size(nodes[actor.node + 1].point - nodes[actor.node].point)
        if actor.along < length:
            break
        actor.along -= length
        actor.node += 1
    return accel
