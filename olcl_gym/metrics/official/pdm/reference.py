"""PDM-Closed as NAVSIM runs it, to find how far a plan should get. It sees the present only."""

import math

import numpy as np

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import clip, from_frame, rotate_into, set_heading, to_frame
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.routes import follow_route, route_point
from olcl_gym.metrics.official import plan_checks as checks
from olcl_gym.metrics.official.pdm.course import HEADING, OFFSETS, Course, arc_on_path
from olcl_gym.metrics.official.pdm.leaders import forecast_frames, list_leaders, nearest_leader
from olcl_gym.metrics.official.pdm.proposals import UNKNOWN_LIMIT
from olcl_gym.metrics.official.plan_checks import judge_path, path_progress, track_reference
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

# Proposals are numbered by path and then by speed, and the first of the best wins.
_PROPOSALS = PATHS * SPEEDS
# Columns of `Workspace.proposals`. There is a gate, and a weighted sum of the other checks, for each version.
_PROGRESS, _GATE, _OTHERS = 0, 1, 3
_WEIGHTS = np.array([12.0, 14.0])  # of all that each version weighs


@kernel
def plan_references(
    scene: Scene,
    work: Workspace,
    course: Course,
    steps: Array,
    parks: Array,
    filters: Array,
    found: Array,
    out: Array,
) -> None:
    """For each step, the metres that the planner gets among the logged traffic, times its gates.

    `out` is (K, 2): NAVSIM v1 and v2 each let their own score choose the proposal. `found` is room for
    one plan's findings, and the other arguments are as in `check_plans`.
    """
    for index in range(len(steps)):
        step = steps[index]
        limit = _look_around(scene, work, course, step)
        winners = _choose(scene, work, course, step, limit, parks, filters, found)
        for version in range(2):
            if version == 0 or winners[0] != winners[1]:
                _simulate(scene, work, course, step, limit, winners[version])
                judge_path(scene, work, course, scene.log, step, NO, parks, filters, found)
            out[index, version] = _gate(found, version) * found[checks.PROGRESS].value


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
def _choose(
    scene: Scene,
    work: Workspace,
    course: Course,
    step: int,
    limit: float,
    parks: Array,
    filters: Array,
    found: Array,
) -> tuple[int, int]:
    """The best proposal by each version's score. Those that could not win are not checked."""
    table, furthest = work.proposals, 0.0
    for proposal in range(_PROPOSALS):
        table[proposal, _PROGRESS] = math.nan
    for share in range(SPEEDS - 1, -1, -1):
        is_open = False
        for side in range(len(OFFSETS)):
            proposal = side * SPEEDS + share
            _simulate(scene, work, course, step, limit, proposal)
            progress = path_progress(scene, work, course, step)
            furthest = max(furthest, progress)
            if _could_win(table, progress):
                judge_path(scene, work, course, scene.log, step, YES, parks, filters, found)
                _enter(table[proposal], found)
                is_open = True
        # Slower proposals get less far, so they can neither win now nor get far enough to matter.
        if not is_open or furthest <= LEAST_PROGRESS:
            break
    return _best(table, 0)[0], _best(table, 1)[0]


@inline
def _gate(found: Array, version: int) -> float:
    """On a map without road edges, every proposal is on the road."""
    on_road = 0.0 if found[checks.DAC].value == 0 else 1.0
    if version == 0:
        return on_road * found[checks.NC1].value
    return on_road * found[checks.NC2].value * found[checks.DDC2].value * found[checks.TLC].value


@inline
def _enter(row: Array, found: Array) -> None:
    row[_PROGRESS] = found[checks.PROGRESS].value
    row[_OTHERS] = 5 * found[checks.TTC1].value + 2 * found[checks.COMFORT].value
    row[_OTHERS + 1] = 5 * found[checks.TTC2].value + 2 * found[checks.LK].value + 2  # it is given no history
    for version in range(2):
        row[_GATE + version] = _gate(found, version)


@kernel
def _best(table: Array, version: int) -> tuple[int, float, float]:
    """The best of the checked proposals, its score, and the progress that scores are measured against."""
    furthest, winner, best = 0.0, 0, -math.inf
    for proposal in range(_PROPOSALS):
        if table[proposal, _PROGRESS] >= 0:
            furthest = max(furthest, table[proposal, _GATE + version] * table[proposal, _PROGRESS])
    for proposal in range(_PROPOSALS):
        progress, gate = table[proposal, _PROGRESS], table[proposal, _GATE + version]
        if progress >= 0:
            share = (
                min(progress * (1.0 if version else gate) / furthest, 1.0)
                if furthest > LEAST_PROGRESS
                else 1.0
            )
            score = gate * (5 * share + table[proposal, _OTHERS + version]) / _WEIGHTS[version]
            if score > best:
                winner, best = proposal, score
    return winner, best, furthest


@inline
def _could_win(table: Array, progress: float) -> bool:
    """Whether a proposal that gets this far would be a version's best if it passed every check."""
    for version in range(2):
        _, best, furthest = _best(table, version)
        if furthest <= LEAST_PROGRESS or 1 - 5 * (1 - progress / furthest) / _WEIGHTS[version] >= best:
            return True
    return False


@kernel
def _simulate(scene: Scene, work: Workspace, course: Course, step: int, limit: float, proposal: int) -> None:
    """Drive by IDM along a path, and let the tracker follow that from where the ego really is."""
    side, desired = proposal // SPEEDS, SPEED_SHARES[proposal % SPEEDS] * limit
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
    track_reference(work, scene.log, step)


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
