"""The `pdm` baseline's search, after PDM-Closed: IDM proposals at several speeds and offsets, each scored."""

import math

import numpy as np

from olcl_gym.conventions import DT, Array
from olcl_gym.kernels.geometry import clip, speed_of
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.routes import follow_route
from olcl_gym.metrics.official.contacts import judge_plan_contacts
from olcl_gym.metrics.official.map_areas import locate
from olcl_gym.metrics.official.pdm.forecast import forecast
from olcl_gym.metrics.official.pdm.manoeuvres import (
    STYLE,
    Start,
    drive_plan,
    lay_out,
    roll_out,
)
from olcl_gym.metrics.official.smoothness import first_discomfort
from olcl_gym.metrics.official.workspace import HISTORY, HORIZON, YES, Workspace, clear
from olcl_gym.sim.route_following import route_direction
from olcl_gym.sim.scene import Scene

UNKNOWN_LIMIT = 15.0  # m/s
OFFSETS = np.array([0.0, -1.0, 1.0])  # m to the left of the route
SPEED_SHARES = np.array([1.0, 0.8, 0.6, 0.4, 0.2])  # of the cruising speed
OFFSET_COST = 0.04  # of score for each metre, so that ties go to the lane's centre
SWERVE_COST = 0.03  # for each metre from where the ego is heading, so that it does not dither
FAILED = 0.05  # what is left of a score after a failure, so that the least bad proposal still wins
LEAST_PROGRESS = 1.0  # m
EMERGENCY = 20  # steps: a collision sooner than this is met with full braking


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
    start, speed = _start_of(scene, history, arc, halt), wide(speed_of(ego))
    forecast(scene, work, ego, frame, start.arc, start.offset, max(cruise, speed))

    furthest, proposal = LEAST_PROGRESS, plan[:HORIZON]
    for side in range(len(OFFSETS)):
        furthest = max(furthest, roll_out(work, start, OFFSETS[side], cruise, len(proposal)))
    best, best_target, best_speed, best_crash = -math.inf, 0.0, 0.0, 0
    for share in range(len(SPEED_SHARES)):
        desired, promise = SPEED_SHARES[share] * cruise, -math.inf
        for side in range(len(OFFSETS)):
            target = OFFSETS[side]
            progress = roll_out(work, start, target, desired, len(proposal)) / furthest
            swerve = abs(target - start.offset - start.slope * speed)
            # Simulation is the costly part, so skip proposals that could not win with full marks.
            bound = (5 * progress + 7) / 12 - OFFSET_COST * abs(target) - SWERVE_COST * min(swerve, 2.0)
            promise = max(promise, bound)
            if bound > best:
                lay_out(scene, work, start, target, proposal)
                drive_plan(work, proposal)
                score = _score(scene, work, start.arc, bound, filters)
                if score > best:
                    best, best_target, best_speed, best_crash = score, target, desired, work.findings[0].step
        if best >= promise:
            break
    roll_out(work, start, best_target, 0.0 if 0 <= best_crash <= EMERGENCY else best_speed, len(plan))
    lay_out(scene, work, start, best_target, plan)


@inline
def _start_of(scene: Scene, history: Array, arc: float, halt: float) -> Start:
    ego = history[-1]
    arc, offset = follow_route(scene.route, arc, ego)
    cos, sin = route_direction(scene.route, arc)
    # The direction of travel, which at a crawl is better told by the heading.
    dx, dy = ego.vx + ego.cos, ego.vy + ego.sin
    slope = clip((dy * cos - dx * sin) / max(dx * cos + dy * sin, 0.1), -1.0, 1.0)
    acceleration = min((speed_of(ego) - speed_of(history[-2])) / DT, STYLE.acceleration)
    return Start(arc, offset, slope, acceleration, halt)


@inline
def _score(scene: Scene, work: Workspace, arc: float, full_marks: float, filters: Array) -> float:
    """The PDM score of the tracked proposal. Among failures, later crashes and shallower excursions win."""
    found = work.findings
    clear(found)
    locate(scene, work.path, arc, YES, work.places)
    judge_plan_contacts(scene, work, work.forecast, work.forecast_starts, YES, found)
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
