"""PDM-Closed as NAVSIM runs it, to find how far a plan should get. It sees the present only."""

import math
from typing import cast

import numpy as np

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import clip, from_frame, rotate_into, set_heading, to_frame
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.routes import follow_route, route_point
from olcl_gym.metrics.official import plan_checks as checks
from olcl_gym.metrics.official.pdm.course import HEADING, OFFSETS, Course, arc_on_path
from olcl_gym.metrics.official.pdm.leaders import forecast_frames, list_leaders, nearest_leader
from olcl_gym.metrics.official.pdm.proposals import UNKNOWN_LIMIT
from olcl_gym.metrics.official.plan_checks import judge_path, judge_traffic, path_progress, track_reference
from olcl_gym.metrics.official.polygons import ARC, alignment, lane_centre, lane_holds, nearest_on
from olcl_gym.metrics.official.workspace import (
    FORECAST_FRAMES,
    HORIZON,
    LOOK,
    NO,
    PATHS,
    SPEEDS,
    YES,
    Workspace,
    polygons_in,
)
from olcl_gym.sim import lqr
from olcl_gym.sim.contacts import AXLE_SHARE
from olcl_gym.sim.scene import Scene

LEAST_PROGRESS = 5.0  # m: if no plan gets further, progress is not compared
SPEED_SHARES = np.array([0.2, 0.4, 0.6, 0.8, 1.0])  # of the speed limit
MIN_GAP, HEADWAY, ACCELERATION, BRAKING, EXPONENT = 1.0, 1.5, 1.5, 3.0, 10  # IDM's, in m, s and m/s²

PROPOSALS = PATHS * SPEEDS  # numbered by path and then by speed; the first of the best wins
# NumPy integers, because Numba compiles a function anew for each Python integer.
_V1, _V2 = cast(list[int], np.arange(2))
_WEIGHTS = np.array([12.0, 14.0])  # of all that each version weighs


@kernel
def plan_references(
    scene: Scene,
    work: Workspace,
    course: Course,
    steps: Array,
    parks: Array,
    accelerations: Array,
    filters: Array,
    found: Array,
    out: Array,
) -> None:
    """For each step, the metres that the planner gets among the logged traffic, times its gates.

    `out` is (K, 2): NAVSIM v1 and v2 each let their own score choose the proposal. `found` is room for the
    findings of all `PROPOSALS`, and the other arguments are as in `check_plans`.
    """
    for index in range(len(steps)):
        step = steps[index]
        _check_proposals(scene, work, course, step, parks, accelerations[index], filters, found)
        winners = _best(found, _V1)[0], _best(found, _V2)[0]
        for version in range(2):
            winner = winners[version]
            if version == _V1 or winner != winners[0]:
                for ahead in range(HORIZON + 1):
                    work.path[ahead] = work.proposed_paths[winner, ahead]
                    work.places[ahead] = work.proposed_places[winner, ahead]
                judge_traffic(scene, work, course, step, NO, found[winner])
            out[index, version] = _gate(found[winner], version) * found[winner, checks.PROGRESS].value


@inline
def _check_proposals(
    scene: Scene,
    work: Workspace,
    course: Course,
    step: int,
    parks: Array,
    acceleration: float,
    filters: Array,
    found: Array,
) -> None:
    """Check in the forecast each proposal that could win. The others' progress is NaN.

    A slower proposal gets less far along its path, so a path is dropped once that could not win either.
    """
    limit, furthest, dropped = _look_around(scene, work, course, step), 0.0, 0
    for proposal in range(PROPOSALS):
        found[proposal, checks.PROGRESS].value = math.nan
    for share in range(SPEEDS - 1, -1, -1):
        for side in range(PATHS):
            if dropped >> side & 1:
                continue
            _propose(scene, work, course, step, side, SPEED_SHARES[share] * limit)
            track_reference(work, scene.log, step, acceleration)
            proposal, progress = side * SPEEDS + share, _progress(scene, work, course, step)
            furthest = max(furthest, progress)
            if _could_win(found, progress):
                judge_path(scene, work, course, scene.log, step, YES, parks, filters, found[proposal])
                for ahead in range(HORIZON + 1):
                    work.proposed_paths[proposal, ahead] = work.path[ahead]
                    work.proposed_places[proposal, ahead] = work.places[ahead]
            dropped |= int(not _could_win(found, progress)) << side
        if furthest <= LEAST_PROGRESS:  # whichever wins, it does not get far enough to count
            break


@inline
def _progress(scene: Scene, work: Workspace, course: Course, step: int) -> float:
    start = end = wide(follow_route(scene.route, wide(scene.log_arcs[step]), work.path[0])[0])
    for ahead in range(1, HORIZON + 1):
        end = wide(follow_route(scene.route, end, work.path[ahead])[0])
    return path_progress(work, course, start, end)


@inline
def _look_around(scene: Scene, work: Workspace, course: Course, step: int) -> float:
    """Forecast the others, list the leaders, and return the speed limit."""
    ego = scene.log[step]
    x, y = from_frame(ego, -AXLE_SHARE * ego.length, 0.0)
    arc, offset = follow_route(scene.route, wide(scene.log_arcs[step]), ego)
    limit = _speed_limit(scene, work, ego, x, y, arc)
    for side in range(len(OFFSETS)):
        work.corridors[side, 0] = arc_on_path(course, side, arc, x, y)
    seconds = FORECAST_FRAMES * DT
    reach = max(limit, wide(rotate_into(ego, ego.vx, ego.vy)[0])) * seconds + 2 * ego.length
    frame = scene.states[scene.frame_starts[step] : scene.frame_starts[step + 1]]
    forecast_frames(scene, work, ego, frame, wide(arc), wide(offset), reach)
    list_leaders(scene, work, course, ego, step, wide(arc), limit * seconds)
    return limit


@inline
def _speed_limit(scene: Scene, work: Workspace, ego: Record, x: float, y: float, arc: float) -> float:
    """That of the route's lane which holds the rear axle and runs most nearly the ego's way."""
    polygons, limit, best = polygons_in(work), wide(route_point(scene.route, arc).speed_limit), -math.inf
    for index in range(len(polygons.route_lanes)):
        lane = polygons.route_lanes[index]
        if lane_holds(polygons, lane, x, y):
            line = lane_centre(polygons, lane)
            fit = alignment(line, nearest_on(line, x, y)[0], ego.cos, ego.sin)
            if fit > best:
                limit, best = polygons.lanes[lane].speed_limit, fit
    return limit if limit > 0 else UNKNOWN_LIMIT


@inline
def _gate(found: Array, version: int) -> float:
    """On a map without road edges, every proposal is on the road."""
    on_road = 0.0 if found[checks.DAC].value == 0 else 1.0
    if version == _V1:
        return on_road * found[checks.NC1].value
    return on_road * found[checks.NC2].value * found[checks.DDC2].value * found[checks.TLC].value


@kernel
def _best(found: Array, version: int) -> tuple[int, float, float]:
    """The best of the checked proposals, its score, and the progress that scores are measured against."""
    furthest, winner, best = 0.0, 0, -math.inf
    for proposal in range(PROPOSALS):
        progress = found[proposal, checks.PROGRESS].value
        if progress >= 0:
            furthest = max(furthest, _gate(found[proposal], version) * progress)
    for proposal in range(PROPOSALS):
        own = found[proposal]
        progress = own[checks.PROGRESS].value
        if progress >= 0:
            gate = _gate(own, version)
            if version == _V1:
                counted, others = gate * progress, 5 * own[checks.TTC1].value + 2 * own[checks.COMFORT].value
            else:  # the planner's scorer is given no history, so history comfort passes
                counted, others = progress, 5 * own[checks.TTC2].value + 2 * own[checks.LK].value + 2
            share = min(counted / furthest, 1.0) if furthest > LEAST_PROGRESS else 1.0
            score = gate * (5 * share + others) / _WEIGHTS[version]
            if score > best:
                winner, best = proposal, score
    return winner, best, furthest


@kernel
def _could_win(found: Array, progress: float) -> bool:
    """Whether a proposal that gets this far would be a version's best if it passed every check."""
    for version in range(2):
        _, best, furthest = _best(found, version)
        if furthest <= LEAST_PROGRESS or 1 - 5 * (1 - progress / furthest) / _WEIGHTS[version] > best + 1e-9:
            return True
    return False


@inline
def _propose(scene: Scene, work: Workspace, course: Course, step: int, side: int, desired: float) -> None:
    """Drive by IDM along a path, from its point beside the ego, and leave the poses for the tracker."""
    ego, path, box = scene.log[step], course.paths[side], work.probes[0]
    work.probes[0] = ego
    arc, speed = work.corridors[side, 0], wide(rotate_into(ego, ego.vx, ego.vy)[0])
    # The official planner first looks for a leader in its second step, and brakes in its first.
    leader_arc = leader_speed = 0.0
    index = _place(work, path, 0, arc, ego, 0)
    for ahead in range(1, HORIZON + 1):
        if ahead % LOOK == 0:
            gap, leader_speed = nearest_leader(work, course, side, ahead, arc, box)
            leader_arc = arc + gap if gap < math.inf else path[-1, ARC] - 0.5 * ego.length
        closing = speed * (speed - leader_speed) / (2 * math.sqrt(ACCELERATION * BRAKING))
        crowding = (MIN_GAP + speed * HEADWAY + closing) / max(leader_arc - arc, MIN_GAP)
        acceleration = ACCELERATION * (1 - (speed / desired) ** EXPONENT - crowding**2)
        arc, speed = arc + speed * DT, speed + clip(acceleration, -BRAKING, ACCELERATION) * DT
        index = _place(work, path, index, arc, ego, ahead)


@inline
def _place(work: Workspace, path: Array, index: int, arc: float, ego: Record, column: int) -> int:
    """Put the rear axle at an arc, for the tracker and in `work.probes[0]`, and return its segment."""
    arc = clip(arc, 0.0, path[-1, ARC])
    while index + 2 < len(path) and path[index + 1, ARC] < arc:
        index += 1
    while index > 0 and path[index, ARC] > arc:
        index -= 1
    here, there = path[index], path[index + 1]
    share = (arc - here[ARC]) / max(there[ARC] - here[ARC], 1e-9)
    x, y = here[0] + share * (there[0] - here[0]), here[1] + share * (there[1] - here[1])
    heading = here[HEADING] + share * (there[HEADING] - here[HEADING])
    box, rows, lever = work.probes[0], work.rows, AXLE_SHARE * ego.length
    set_heading(box, heading)
    box.x, box.y = x + lever * box.cos, y + lever * box.sin
    rows[lqr.X, column], rows[lqr.Y, column] = to_frame(ego, x, y)
    rows[lqr.COS, column], rows[lqr.SIN, column] = rotate_into(ego, wide(box.cos), wide(box.sin))
    rows[lqr.HEADING, column] = heading - ego.heading
    return index
