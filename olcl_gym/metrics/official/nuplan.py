"""nuPlan's open-loop and closed-loop scores."""

import math

import numpy as np

from olcl_gym.conventions import CLOSED_LOOP, DT, HISTORY, OPEN_LOOP, Array, Record
from olcl_gym.kernels.geometry import segment_direction, signed_speed, speed_of, wrap_angle
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.kernels.routes import HALF_LANE
from olcl_gym.metrics.official.contacts import judge_drive_contacts
from olcl_gym.metrics.official.faults import Fault, faults_in, trace_metrics, trace_values
from olcl_gym.metrics.official.lane_checks import MOST_SPEEDING, OFFROAD_MARGIN, judge_on_polygons
from olcl_gym.metrics.official.map_areas import (
    car_parks,
    driven_places,
    in_junction,
    judge_direction,
    judge_drivable_area,
    logged_places,
)
from olcl_gym.metrics.official.route_lanes import polygons_of
from olcl_gym.metrics.official.smoothness import NUPLAN_FILTERS, first_discomfort
from olcl_gym.metrics.official.workspace import (
    FINDING,
    FORWARD,
    HEADING,
    SIDEWAYS,
    SPIN,
    Workspace,
    clear,
    workspace,
)
from olcl_gym.metrics.registry import Metric, declare
from olcl_gym.sim.contacts import AXLE_SHARE
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.roads import lane_of
from olcl_gym.sim.scene import Scene, segment_at

FAMILY = "nuplan"

SECOND = round(1 / DT)
MISS_BY_HORIZON = {3: 6.0, 5: 8.0, 8: 16.0}  # s: m
MOST_MISSES = 0.3
ERROR_LIMITS = np.array([8.0, 0.8])  # m and rad, at which a sub-score reaches 0
LEAST_PROGRESS = 2.0  # m
MAKING_PROGRESS = 0.2  # of the log's progress

NC, TTC, DAC, DDC, SPEED_LIMIT, COMFORT, EP, MP = CHECKS = range(8)  # the findings of a closed-loop drive

_AHEADS = SECOND * np.arange(1, max(MISS_BY_HORIZON) + 1)
_OPEN = {
    "": "This is nuPlan's open-loop score: it weighs the distance and heading errors of 8 s plans, and is 0 "
    "if too many plans miss.",
    "_ade": "nuPlan scores the mean distance from the log over 3, 5 and 8 s, from 1 for none to 0 for 8 m.",
    "_fde": "nuPlan scores the distance from the log at 3, 5 and 8 s, from 1 for none to 0 for 8 m.",
    "_ahe": "nuPlan scores the mean heading error over 3, 5 and 8 s, from 1 for none to 0 for 0.8 rad.",
    "_fhe": "nuPlan scores the heading error at 3, 5 and 8 s, from 1 for none to 0 for 0.8 rad.",
    "_mr": "nuPlan's miss rate check passes if at most 30% of plans stray over 6, 8 and 16 m within 3, 5 "
    "and 8 s.",
}
_CLOSED = {  # after the first, in the order of the findings
    "": "This is nuPlan's closed-loop score: it weighs progress, time to collision, speed limits and "
    "comfort, and is cut by at-fault collisions, leaving the road, wrong-way driving or too little progress.",
    "_nc": "nuPlan's collision score is 0 after an at-fault collision with a road user, and loses 0.5 for "
    "each static object.",
    "_ttc": "nuPlan's time-to-collision check passes if that time stays above 0.95 s.",
    "_dac": "nuPlan's drivable area check passes if no corner is ever 0.3 m off the road.",
    "_ddc": "nuPlan's driving direction score is 0.5 after 2 m against a lane within a second, and 0 after "
    "6 m.",
    "_sl": "nuPlan's speed limit score falls from 1 to 0 as the mean speed over the limit nears 2.23 m/s.",
    "_comfort": "This is nuPlan's own comfort check: accelerations, jerk and yaw stay within its bounds "
    "after its smoothing, which makes it more lenient than `comfortable`.",
    "_ep": "nuPlan's ego progress is the distance driven along the route's road, as a share of the log's.",
    "_mp": "nuPlan's check for making progress passes if the ego gets at least a fifth as far as the log.",
}
_CAUSES = [suffix[1:] for suffix in _CLOSED if suffix]


def _metrics(score: str, descriptions: dict[str, str], modes: tuple[str, ...]) -> list[Metric]:
    scores = [
        Metric(score + suffix, FAMILY, "", "higher", description, modes, headline=not suffix)
        for suffix, description in descriptions.items()
    ]
    return [*scores, *trace_metrics(score, FAMILY, modes)]


@declare(*_metrics("nuplan_ols", _OPEN, (OPEN_LOOP,)))
def _open_loop(drive: Drive) -> dict[str, float | str]:
    plans, scene = drive.plans, drive.scene
    chosen = np.flatnonzero(
        np.diff((plans.starts - scene.start) // SECOND, prepend=-1)
    )  # the first of each second
    starts = plans.starts[chosen]
    covered = np.minimum(plans.lengths[chosen], scene.log_end - starts)
    if not len(starts) or covered[0] < _AHEADS[-1]:
        return {}
    planned = plans.states[chosen, HISTORY + SECOND : HISTORY + _AHEADS[-1] + 1 : SECOND]
    logged = scene.log.take(starts[:, None] + _AHEADS, mode="clip")
    distances = np.hypot(planned["x"] - logged["x"], planned["y"] - logged["y"])
    errors = np.array(
        [distances, np.abs((planned["heading"] - logged["heading"] + np.pi) % math.tau - np.pi)]
    )

    totals, faults = np.zeros((2, 2)), list[Fault]()
    for seconds, miss in MISS_BY_HORIZON.items():
        within = errors[:, : np.count_nonzero(covered >= seconds * SECOND), :seconds]
        totals += within.mean(axis=(1, 2)), within[..., -1].mean(axis=1)
        missing, aheads = (within[0] > miss).nonzero()
        if len(set(missing.tolist())) > MOST_MISSES * within.shape[1] and not faults:
            start = int(starts[missing[0]])
            faults.append(Fault("mr", 0.0, start + int(_AHEADS[aheads[0]]), plan=start))
    (ade, ahe), (fde, fhe) = np.maximum(1 - totals / len(MISS_BY_HORIZON) / ERROR_LIMITS, 0).tolist()
    hits = float(not faults)
    scores = hits * (ade + fde + 2 * ahe + 2 * fhe) / 6, ade, fde, ahe, fhe, hits
    values = {f"nuplan_ols{suffix}": score for suffix, score in zip(_OPEN, scores, strict=True)}
    return values | trace_values("nuplan_ols", faults, ["mr"])


@declare(*_metrics("nuplan_cls", _CLOSED, CLOSED_LOOP))
def _closed_loop(drive: Drive) -> dict[str, float | str]:
    scene, path = drive.scene, drive.ego[drive.start_step :]
    if len(path) < 2:
        return {}
    polygons = polygons_of(scene)
    work, found = workspace(len(path), polygons), np.empty(len(CHECKS), FINDING)
    places = drive.shared(driven_places)
    _check_drive(scene, work, drive.ego, places, car_parks(scene), found)
    broken = first_discomfort(work, 0, len(path), NUPLAN_FILTERS, AXLE_SHARE * float(path["length"][0]))
    if broken < len(path):
        found[COMFORT] = 0.0, broken, -1
    judge_drive_contacts(scene, work, path, drive.states, drive.frame_starts[scene.start :], found)

    if polygons.has_polygons:
        log = scene.log[scene.start : scene.log_end + 1]
        progress, expert = judge_on_polygons(scene, polygons, path, log, found[DAC:])
    else:
        progress, expert = _progress(places), _progress(logged_places(scene))
    if drive.live:  # there is no expert to compare with
        found[EP] = found[MP] = math.nan, -1, -1
    else:
        expert = max(expert, LEAST_PROGRESS)
        share = 0.0 if progress < -LEAST_PROGRESS else min(max(progress, LEAST_PROGRESS) / expert, 1.0)
        found[EP], found[MP] = (share, -1, -1), (share >= MAKING_PROGRESS, len(path) - 1, -1)

    nc, ttc, dac, ddc, limit, comfort, ep, moves = parts = found["value"].tolist()
    score = nc * dac * ddc * moves * (5 * ep + 5 * ttc + 4 * limit + 2 * comfort) / 16
    values = {f"nuplan_cls{suffix}": part for suffix, part in zip(_CLOSED, [score, *parts], strict=True)}
    faults = faults_in(scene.scenario, _CAUSES, found, scene.start)
    return values | trace_values("nuplan_cls", faults, ("nc", "dac", "ddc", "mp"))


def _progress(places: Array) -> float:
    """Metres along the route, as of the last step on the route's road."""
    arcs = places["arc"][places["on_route"]]
    return float(arcs[-1] - places["arc"][0]) if len(arcs) else 0.0


@kernel
def _check_drive(
    scene: Scene, work: Workspace, ego: Array, places: Array, parks: Array, findings: Array
) -> None:
    """Judge drivable area, driving direction and speed for `ego`, (T,) STATE, with `places` from the start.

    Also fills `work.motion`, for the comfort check.
    """
    clear(findings)
    judge_drivable_area(scene, places, parks, OFFROAD_MARGIN, findings[DAC])
    _judge_lanes(scene, work, ego[scene.start :], places, findings[DDC], findings[SPEED_LIMIT])
    motion, heading, yaw_rate = work.motion, 0.0, 0.0
    for index in range(1, len(ego) - scene.start):
        before, state = ego[scene.start + index - 1], ego[scene.start + index]
        turning = wrap_angle(state.heading - before.heading) / DT
        heading += turning * DT
        # nuPlan's bicycle stores no sideways acceleration.
        motion[FORWARD, index] = (signed_speed(state) - signed_speed(before)) / DT
        motion[SIDEWAYS, index], motion[HEADING, index] = 0.0, heading
        motion[SPIN, index], yaw_rate = turning * turning + (index > 1) * (turning - yaw_rate) / DT, turning
    # The log's noise is not the policy's doing, so the start takes the rates of the first step.
    motion[FORWARD, 0], motion[SPIN, 0] = motion[FORWARD, 1], motion[SPIN, 1]
    motion[SIDEWAYS, 0] = motion[HEADING, 0] = 0.0


@inline
def _judge_lanes(
    scene: Scene, work: Workspace, path: Array, places: Array, direction: Record, speeding: Record
) -> None:
    backwards, lane, samples, excess = work.rows[0][: len(path)], -1, 0, 0.0
    for index in range(len(path)):
        state, backwards[index] = path[index], 0.0
        nearest, distance = lane_of(scene, state)
        if not distance < HALF_LANE:
            continue
        segment = segment_at(scene, nearest)
        # nuPlan counts nothing on its first two samples of a lane, or on the first of the drive.
        samples = samples + 1 if segment.feature == lane else 1 if index else 2
        lane = segment.feature
        if samples > 2:
            cos, sin = segment_direction(segment)
            backwards[index] = (path[index - 1].x - state.x) * cos + (path[index - 1].y - state.y) * sin
            # In a junction nuPlan keeps to the ego's own connector, which the map may lack.
            if backwards[index] > 0 and abs(places[index].offset) < HALF_LANE and in_junction(scene, state):
                backwards[index] = places[index - 1].arc - places[index].arc
        if speed_of(state) > scene.speed_limits[lane]:
            speeding.step = index if excess == 0 else speeding.step
            excess += speed_of(state) - scene.speed_limits[lane]
    judge_direction(backwards, direction)
    speeding.value = max(1 - excess / (MOST_SPEEDING * (len(path) - 1)), 0.0)
