"""One proposal of the PDM planner: IDM along the route, easing over to an offset from it.

PDM-Closed jumps to its offset and its acceleration, and leaves the smoothing to nuPlan's slow tracker.
Ours follows plans closely, so proposals start from the ego's present motion.
"""

import math
from typing import NamedTuple

from olcl_gym.conventions import DT, Array
from olcl_gym.metrics.official.forecast import leader_at
from olcl_gym.metrics.official.workspace import GLANCE, GLANCES, Workspace
from olcl_gym.sim.events import AXLE_SHARE
from olcl_gym.sim.geometry import clip, norm, speed_of, to_frame
from olcl_gym.sim.idm import IDM, following_acceleration, idm_acceleration
from olcl_gym.sim.jit import inline, kernel, wide
from olcl_gym.sim.route import route_point, route_position
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.vehicle import MAX_ACCELERATION

STYLE = IDM(min_gap=1.0, headway=1.5, acceleration=1.5, braking=3.0, exponent=10)
JERK = 2.0  # m/s³, unless braking is urgent
SETTLING, SETTLING_DISTANCE = 2.0, 10.0  # s, and m at least, over which the offset changes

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
    for step in range(steps):
        if step % GLANCE == 0 and step < GLANCE * GLANCES:
            rear, leader_speed = leader_at(work, step // GLANCE, arc, target)
        gap, line = rear - arc - 0.5 * ego.length, start.halt - arc + STYLE.min_gap
        wanted = idm_acceleration(STYLE, speed, desired, gap, leader_speed)
        if line < math.inf:
            wanted = min(wanted, following_acceleration(STYLE, speed, line, 0.0))
        acceleration = clip(max(wanted, -STYLE.braking), acceleration - JERK * DT, acceleration + JERK * DT)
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
def route_direction(route: Array, arc: float) -> tuple[float, float]:
    """The route's cosine and sine, without the jumps at its points."""
    behind, ahead = route_point(route, arc - 0.5), route_point(route, arc + 0.5)
    blend = arc + 0.5 - math.floor(arc + 0.5)
    return behind.cos + blend * (ahead.cos - behind.cos), behind.sin + blend * (ahead.sin - behind.sin)


@inline
def _beside(route: Array, arc: float, left: float) -> tuple[float, float]:
    (x, y), (cos, sin) = route_position(route, arc, 0.0), route_direction(route, arc)
    return x - left * sin, y + left * cos


@kernel
def lay_out(scene: Scene, work: Workspace, start: Start, target: float, plan: Array) -> None:
    """Turn the latest `roll_out` into ego-frame poses. The trailing rear axle sets the heading."""
    ego = work.path[0]
    lever, settling = AXLE_SHARE * ego.length, max(SETTLING * speed_of(ego), SETTLING_DISTANCE)
    # In a bend, an arc and an offset give the ego's place only roughly.
    start_x, start_y = _beside(scene.route, start.arc, start.offset)
    axle_x, axle_y = -lever, 0.0
    for step in range(len(plan)):
        arc = work.rows[_ARCS, step]
        share = min((arc - start.arc) / settling, 1.0)
        fading = (1 - share) ** 2
        left = target + fading * ((start.offset - target) * (1 + 2 * share) + start.slope * settling * share)
        x, y = _beside(scene.route, arc, left)
        x, y = to_frame(ego, x + fading * (ego.x - start_x), y + fading * (ego.y - start_y))
        dx, dy = x - axle_x, y - axle_y
        axle_x, axle_y = x - lever * dx / norm(dx, dy), y - lever * dy / norm(dx, dy)
        plan[step, 0], plan[step, 1], plan[step, 2] = x, y, math.atan2(dy, dx)
