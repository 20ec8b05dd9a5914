"""One proposal of the `pdm` baseline: IDM along the route, easing over to an offset from it."""

import math
from typing import NamedTuple

from olcl_gym.conventions import DT, Array
from olcl_gym.kernels.geometry import clip, from_frame, norm, speed_of, to_frame, wrap_angle
from olcl_gym.kernels.idm import IDM, following_acceleration, idm_acceleration
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.routes import route_position
from olcl_gym.metrics.official.pdm.forecast import leader_at
from olcl_gym.metrics.official.workspace import (
    FORWARD,
    GLANCE,
    GLANCES,
    HEADING,
    HISTORY,
    HORIZON,
    SIDEWAYS,
    Workspace,
)
from olcl_gym.sim.route_following import route_direction
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.vehicle import MAX_ACCELERATION, SPEED_PREVIEW, STEER_DISTANCE, step_bicycle, track_plan

STYLE = IDM(min_gap=1.0, headway=1.5, acceleration=1.5, braking=3.0, exponent=10)
SETTLING = 2.0  # s over which the offset changes
SETTLING_DISTANCE = 10.0  # m: the shortest distance over which it changes
JERK = 1.3  # m/s³, unless braking is urgent. Our tracker looks ahead, which about doubles it.
SHORT_LEVER = 0.3  # m: our vehicle turns about its centre, so a short lever only smooths the plan's heading

_ARCS = 7  # the workspace row that `roll_out` hands to `lay_out`


class Start(NamedTuple):
    """What all proposals of one moment share."""

    arc: float  # m along the route
    offset: float  # m to its left
    slope: float  # of the offset along the route
    acceleration: float  # m/s²
    halt: float  # the arc at which the ego's centre must stop, or infinity


@kernel
def roll_out(work: Workspace, start: Start, target: float, desired: float, steps: int) -> float:
    """Drive by IDM behind whatever is at a `target` offset, and return the progress.

    A `desired` speed of 0 means full braking.
    """
    ego, arc, acceleration = work.path[0], start.arc, start.acceleration
    speed, rear, leader_speed = wide(speed_of(ego)), math.inf, 0.0
    change = JERK * DT
    for step in range(steps):
        if step % GLANCE == 0 and step < GLANCE * GLANCES:
            rear, leader_speed = leader_at(work, step // GLANCE, arc, target)
        gap, line = rear - arc - 0.5 * ego.length, start.halt - arc + STYLE.min_gap
        wanted = idm_acceleration(STYLE, speed, desired, gap, leader_speed)
        if line < math.inf:
            wanted = min(wanted, following_acceleration(STYLE, speed, line, 0.0))
        acceleration = clip(max(wanted, -STYLE.braking), acceleration - change, acceleration + change)
        urgent = max(_needed(speed - leader_speed, gap), _needed(speed, line)) if desired > 0 else math.inf
        if urgent > STYLE.braking:
            acceleration = -min(max(urgent, -acceleration), MAX_ACCELERATION)
        acceleration = max(acceleration, -speed / DT)
        arc, speed = arc + (speed + 0.5 * acceleration * DT) * DT, speed + acceleration * DT
        rear += leader_speed * DT
        work.rows[_ARCS, step] = arc
    return arc - start.arc


@inline
def _needed(closing: float, gap: float) -> float:
    """The braking that just keeps clear of something ahead."""
    return max(closing, 0.0) ** 2 / (2 * max(gap - 0.5 * STYLE.min_gap, 0.1))


@inline
def _point(route: Array, start: Start, target: float, settling: float, arc: float) -> tuple[float, float]:
    """The path at an arc. Its offset is a cubic, from the ego's own offset and slope to the target."""
    share = min((arc - start.arc) / settling, 1.0)
    left = target + (1 - share) ** 2 * (
        (start.offset - target) * (1 + 2 * share) + start.slope * settling * share
    )
    (x, y), (cos, sin) = route_position(route, arc, 0.0), route_direction(route, arc)
    return x - left * sin, y + left * cos


@kernel
def lay_out(scene: Scene, work: Workspace, start: Start, target: float, plan: Array) -> None:
    """Turn the latest `roll_out` into ego-frame poses. The trailing rear axle sets the heading."""
    ego, lever = work.path[0], SHORT_LEVER
    settling = max(SETTLING * speed_of(ego), SETTLING_DISTANCE)
    # In a bend, an arc and an offset give the ego's place only roughly, so the path starts from its own.
    first_x, first_y = x, y = _point(scene.route, start, target, settling, start.arc)
    arc, rolled, axle_x, axle_y = start.arc, start.arc, -lever, 0.0
    for step in range(len(plan)):
        # In a bend, an offset path is longer or shorter than the route, so rescale the distance.
        distance, rolled = work.rows[_ARCS, step] - rolled, work.rows[_ARCS, step]
        next_x, next_y = _point(scene.route, start, target, settling, arc + distance)
        arc += distance * clip(distance / max(norm(next_x - x, next_y - y), 1e-9), 0.5, 2.0)
        x, y = _point(scene.route, start, target, settling, arc)
        fading = max(1 - (arc - start.arc) / settling, 0.0)
        forward, left = to_frame(ego, x + fading * (ego.x - first_x), y + fading * (ego.y - first_y))
        dx, dy = forward - axle_x, left - axle_y
        axle_x, axle_y = forward - lever * dx / norm(dx, dy), left - lever * dy / norm(dx, dy)
        plan[step, 0], plan[step, 1], plan[step, 2] = forward, left, math.atan2(dy, dx)


@kernel
def drive_plan(work: Workspace, plan: Array) -> None:
    """As `follow_plan`, but with the tracker and the vehicle of our own simulator."""
    path, motion, seen = work.path, work.motion, work.seen_plan
    motion[HEADING, HISTORY] = 0.0
    for step in range(HORIZON):
        now, turned, count = path[step], motion[HEADING, HISTORY + step], 0
        for ahead in range(step, HORIZON):
            x, y = from_frame(path[0], plan[ahead, 0], plan[ahead, 1])
            seen[count, 0], seen[count, 1] = to_frame(now, x, y)
            seen[count, 2], count = plan[ahead, 2] - turned, count + 1
            if count >= SPEED_PREVIEW and seen[count - 1, 0] >= STEER_DISTANCE:
                break
        acceleration, curvature = track_plan(seen[:count], wide(speed_of(now)))
        path[step + 1] = now
        step_bicycle(now, acceleration, curvature, path[step + 1])
        column = HISTORY + step + 1
        motion[FORWARD, column] = (speed_of(path[step + 1]) - speed_of(now)) / DT
        motion[SIDEWAYS, column] = curvature * speed_of(now) ** 2
        motion[HEADING, column] = turned + wrap_angle(path[step + 1].heading - now.heading)
    motion[FORWARD, HISTORY], motion[SIDEWAYS, HISTORY] = (
        motion[FORWARD, HISTORY + 1],
        motion[SIDEWAYS, HISTORY + 1],
    )
