"""A planner after PDM-Closed: IDM proposals at several speeds and offsets, simulated and scored.

It is NAVSIM's yardstick for progress, and the heart of the `pdm` baseline. It sees the present only.
"""

import math

import numpy as np

from olcl_gym.conventions import DT, Array
from olcl_gym.metrics.comfort import WHEELBASE_SHARE, motion_rates
from olcl_gym.metrics.official.contacts import judge_plan_contacts
from olcl_gym.metrics.official.forecast import forecast, leader_at
from olcl_gym.metrics.official.places import locate
from olcl_gym.metrics.official.smoothness import first_discomfort
from olcl_gym.metrics.official.tracker import follow_plan
from olcl_gym.metrics.official.workspace import GLANCE, GLANCES, HISTORY, HORIZON, Workspace, clear
from olcl_gym.sim.events import AXLE_SHARE
from olcl_gym.sim.geometry import clip, norm, speed_of, to_frame
from olcl_gym.sim.idm import IDM, following_acceleration, idm_acceleration
from olcl_gym.sim.jit import inline, kernel, wide
from olcl_gym.sim.route import follow_route, route_position
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.vehicle import MAX_ACCELERATION, MAX_CURVATURE

STYLE = IDM(min_gap=1.0, headway=1.5, acceleration=1.5, braking=3.0, exponent=10)
UNKNOWN_LIMIT = 15.0  # m/s
OFFSETS = np.array([0.0, -1.0, 1.0])  # m to the left of the route
SPEED_SHARES = np.array([1.0, 0.8, 0.6, 0.4, 0.2])  # of the cruising speed
OFFSET_COST = 0.02  # of score for each metre, so that ties go to the lane's centre
FAILED = 0.05  # what is left of a score after a failure, so that the least bad proposal still wins
LEAST_PROGRESS = 1.0  # m
EMERGENCY = 20  # steps: a collision sooner than this is met with full braking
SETTLING, SETTLING_DISTANCE = 1.5, 6.0  # s, and m at least, over which the offset changes

_ARCS = 7  # the workspace row of a proposal's arcs


@kernel
def plan_best(
    scene: Scene,
    work: Workspace,
    history: Array,
    frame: Array,
    arc: float,
    cruise: float,
    halt: float,
    filters: Array,
    plan: Array,
) -> None:
    """Write the best proposal.

    Args:
        scene: The map and the route.
        work: Working memory.
        history: The ego's states up to now, a second's worth at least.
        frame: The other objects now.
        arc: About where the ego is on the route.
        cruise: The speed of the fastest proposal.
        halt: The arc at which the ego's centre must stop, or infinity.
        filters: The comfort filters.
        plan: (HORIZON or more, 3) float32, to fill with poses in the ego frame.
    """
    ego = work.path[0] = history[-1]
    arc, offset = follow_route(scene.route, arc, ego)
    acceleration, _, yaw_rate, _ = motion_rates(history, len(history) - 1)
    curvature = clip(yaw_rate / max(speed_of(ego), 1.0), -MAX_CURVATURE, MAX_CURVATURE)
    steering = math.atan(WHEELBASE_SHARE * ego.length * curvature)
    forecast(scene, work, ego, frame, arc, offset, max(cruise, speed_of(ego)))

    furthest, proposal = LEAST_PROGRESS, plan[:HORIZON]
    for side in range(len(OFFSETS)):
        furthest = max(furthest, _roll_out(work, arc, OFFSETS[side], cruise, halt, len(proposal)))
    best, best_target, best_speed, best_crash = -math.inf, 0.0, 0.0, 0
    for share in range(len(SPEED_SHARES)):
        desired, promise = SPEED_SHARES[share] * cruise, -math.inf
        for side in range(len(OFFSETS)):
            target = OFFSETS[side]
            progress = _roll_out(work, arc, target, desired, halt, len(proposal)) / furthest
            # Simulation is the costly part, so skip proposals that could not win with full marks.
            bound = (5 * progress + 7) / 12 - OFFSET_COST * abs(target)
            promise = max(promise, bound)
            if bound > best:
                _lay_out(scene, work, arc, offset, target, proposal)
                follow_plan(work, proposal, wide(speed_of(ego)), acceleration, steering)
                score = _score(scene, work, arc, bound, filters)
                if score > best:
                    best, best_target, best_speed, best_crash = score, target, desired, work.findings[0].step
        if best >= promise:
            break
    if 0 <= best_crash <= EMERGENCY:
        best_speed = 0.0
    _roll_out(work, arc, best_target, best_speed, halt, len(plan))
    _lay_out(scene, work, arc, offset, best_target, plan)


@kernel
def _roll_out(work: Workspace, start: float, target: float, desired: float, halt: float, steps: int) -> float:
    """Fill a row with the arcs that IDM reaches, and return the progress. Desiring 0 means full braking."""
    ego, arc = work.path[0], start
    speed, rear, leader_speed = wide(speed_of(ego)), math.inf, 0.0
    for step in range(steps):
        if step % GLANCE == 0 and step < GLANCE * GLANCES:
            rear, leader_speed = leader_at(work, step // GLANCE, arc, target)
        gap = rear - arc - 0.5 * ego.length
        acceleration = min(
            max(idm_acceleration(STYLE, speed, desired, gap, leader_speed), -STYLE.braking),
            _urgent(speed, gap, leader_speed),
            following_acceleration(STYLE, speed, halt - arc + STYLE.min_gap, 0.0) if halt < math.inf else 9.0,
        )
        acceleration = max(acceleration, -MAX_ACCELERATION) if desired > 0 else -MAX_ACCELERATION
        following = max(speed + acceleration * DT, 0.0)
        arc, speed, rear = arc + 0.5 * (speed + following) * DT, following, rear + leader_speed * DT
        work.rows[_ARCS, step] = arc
    return arc - start


@inline
def _urgent(speed: float, gap: float, leader_speed: float) -> float:
    """The braking that just avoids the leader, where that is more than IDM's comfortable rate."""
    needed = max(speed - leader_speed, 0.0) ** 2 / (2 * max(gap - STYLE.min_gap, 0.1))
    return -needed if needed > STYLE.braking else math.inf


@kernel
def _lay_out(scene: Scene, work: Workspace, start: float, offset: float, target: float, plan: Array) -> None:
    """Turn the rolled-out arcs into poses. The rear axle trails the centre, which gives the heading."""
    ego = work.path[0]
    lever, settling = AXLE_SHARE * ego.length, max(SETTLING * speed_of(ego), SETTLING_DISTANCE)
    # On the outside of a bend, an arc and an offset give the ego's place only roughly.
    start_x, start_y = route_position(scene.route, start, offset)
    axle_x, axle_y = -lever, 0.0
    for step in range(len(plan)):
        arc = work.rows[_ARCS, step]
        left = max(1 - (arc - start) / settling, 0.0) ** 2
        x, y = route_position(scene.route, arc, target + (offset - target) * left)
        x, y = to_frame(ego, x + left * (ego.x - start_x), y + left * (ego.y - start_y))
        dx, dy = x - axle_x, y - axle_y
        axle_x, axle_y = x - lever * dx / norm(dx, dy), y - lever * dy / norm(dx, dy)
        plan[step, 0], plan[step, 1], plan[step, 2] = x, y, math.atan2(dy, dx)


@inline
def _score(scene: Scene, work: Workspace, arc: float, full_marks: float, filters: Array) -> float:
    """The PDM score of the tracked proposal, against the forecast."""
    found, always = work.findings, len(work.path) > 0
    clear(found)
    locate(scene, work.path, arc, always, work.places)
    judge_plan_contacts(scene, work, work.forecast, work.forecast_starts, always, found)
    end = HISTORY + len(work.path)
    comfortable = first_discomfort(work, end - len(work.path), end, filters, 0.0) == end
    score = full_marks - (5 * (1 - found[1].value) + 2 * (1 - comfortable)) / 12
    if found[0].step >= 0:
        return FAILED * FAILED * (found[0].step + score) / HORIZON
    depth = _deepest(work)
    return score * FAILED / (1 + 10 * depth) + FAILED * FAILED if depth > 0 else score


@inline
def _deepest(work: Workspace) -> float:
    """How far the located path leaves the road, beyond where it starts."""
    depth = 0.0
    for step in range(1, len(work.path)):
        depth = max(depth, work.places[step].depth - max(work.places[0].depth, 0.0))
    return depth
