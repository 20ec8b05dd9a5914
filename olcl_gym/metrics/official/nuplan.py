"""nuPlan's open-loop and closed-loop scores."""

import math

import numpy as np

from olcl_gym.conventions import CLOSED_LOOP, DT, OPEN_LOOP, START_STEP, Array
from olcl_gym.metrics.official import drive_checks as checks
from olcl_gym.metrics.official.contacts import judge_drive_contacts
from olcl_gym.metrics.official.faults import Fault, faults_in, trace_metrics, trace_values
from olcl_gym.metrics.official.lane_positions import car_parks, driven_places, logged_places
from olcl_gym.metrics.official.smoothness import NUPLAN_FILTERS, first_discomfort
from olcl_gym.metrics.official.workspace import FINDING, workspace
from olcl_gym.metrics.registry import Metric, declare
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.events import AXLE_SHARE

FAMILY = "nuplan"

SECOND = round(1 / DT)
MISS_BY_HORIZON = {3: 6.0, 5: 8.0, 8: 16.0}  # s: m
MOST_MISSES = 0.3
ERROR_LIMITS = np.array([8.0, 0.8])  # m and rad, at which a sub-score reaches 0
LEAST_PROGRESS = 2.0  # m
MAKING_PROGRESS = 0.2

_AHEADS = SECOND * np.arange(1, max(MISS_BY_HORIZON) + 1)
_OPEN = {
    "": "nuPlan's open-loop score of 8 s plans: MR · (ADE + FDE + 2 AHE + 2 FHE) / 6.",
    "_ade": "1 − mean distance from the log / 8 m, over horizons of 3, 5 and 8 s.",
    "_fde": "The same for the final distance.",
    "_ahe": "1 − mean heading error / 0.8 rad.",
    "_fhe": "The same for the final heading error.",
    "_mr": "At most 30% of plans stray over 6, 8 and 16 m within those horizons.",
}
_CLOSED = {  # after the first, in the order of the findings
    "": "nuPlan's closed-loop score: NC · DAC · DDC · MP · (5 EP + 5 TTC + 4 SL + 2 comfort) / 16.",
    "_nc": "No at-fault collision: 0 after one with a road user, and 0.5 less for each static object.",
    "_ttc": "Time to collision stays above 0.95 s.",
    "_dac": "Drivable area compliance: no corner is ever 0.3 m off the road.",
    "_ddc": "Driving direction compliance: 0.5 for 2 m against a lane within a second, 0 for 6 m.",
    "_sl": "Speed limit compliance: 1 − mean speed over the limit / 2.23 m/s.",
    "_comfort": "Accelerations, jerk and yaw stay within bounds, by nuPlan's own filters.",
    "_ep": "Ego progress along the route's road, as a share of the log's.",
    "_mp": "Making progress: that share is at least 0.2.",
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
    chosen = np.flatnonzero(np.diff(plans.starts // SECOND, prepend=-1))  # the first of each second
    starts = plans.starts[chosen]
    covered = np.minimum(plans.lengths[chosen], scene.log_end - starts)
    if not len(starts) or covered[0] < _AHEADS[-1]:
        return {}
    planned = plans.states[chosen, START_STEP + SECOND : START_STEP + _AHEADS[-1] + 1 : SECOND]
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
    scene, path = drive.scene, drive.ego[START_STEP:]
    if len(path) < 2:
        return {}
    work, found = workspace(len(path)), np.empty(len(checks.CHECKS), FINDING)
    places = drive.shared(driven_places)
    checks.check_drive(scene, work, drive.ego, places, car_parks(scene), found)
    broken = first_discomfort(work, 0, len(path), NUPLAN_FILTERS, AXLE_SHARE * float(path["length"][0]))
    if broken < len(path):
        found[checks.COMFORT] = 0.0, broken, -1
    judge_drive_contacts(scene, work, path, drive.states, drive.frame_starts[START_STEP:], found)

    share = math.nan  # a live drive has no expert to compare with
    if scene.log_end > START_STEP:
        progress, expert = _progress(places), max(_progress(logged_places(scene)), LEAST_PROGRESS)
        share = 0.0 if progress < -LEAST_PROGRESS else min(max(progress, LEAST_PROGRESS) / expert, 1.0)
    found[checks.EP] = share, -1, -1
    found[checks.MAKING_PROGRESS] = (share >= MAKING_PROGRESS) + 0 * share, len(path) - 1, -1

    nc, ttc, dac, ddc, limit, comfort, ep, moves = parts = found["value"].tolist()
    score = nc * dac * ddc * moves * (5 * ep + 5 * ttc + 4 * limit + 2 * comfort) / 16
    values = {f"nuplan_cls{suffix}": part for suffix, part in zip(_CLOSED, [score, *parts], strict=True)}
    faults = faults_in(scene.scenario, _CAUSES, found, START_STEP)
    return values | trace_values("nuplan_cls", faults, ("nc", "dac", "ddc", "mp"))


def _progress(places: Array) -> float:
    """Metres along the route, as of the last step on the route's road."""
    arcs = places["arc"][places["on_route"]]
    return float(arcs[-1] - places["arc"][0]) if len(arcs) else 0.0
