"""NAVSIM's scores as columns of the episode table: means over an open-loop episode's plans."""

import math

import numpy as np

from olcl_gym.conventions import OPEN_LOOP, PLAN_EVERY, START_STEP
from olcl_gym.metrics.episode import mean_known
from olcl_gym.metrics.official import navsim
from olcl_gym.metrics.official.faults import Fault, trace_metrics, trace_values
from olcl_gym.metrics.official.workspace import HORIZON
from olcl_gym.metrics.registry import Metric, declare
from olcl_gym.sim.drive import Drive

FAMILY = "navsim"

_SCORES = {
    "pdms": "NAVSIM v1.1's PDM score of 4 s plans: NC · DAC · (5 EP + 5 TTC + 2 comfort) / 12.",
    "pdms_nc": "No at-fault collision: 0 after one with a road user, 0.5 with a static object.",
    "pdms_dac": "Drivable area compliance: every corner stays on the road.",
    "pdms_ep": "Ego progress against the PDM planner's. Officially, it is multiplied by NC and DAC first.",
    "pdms_ttc": "Time to collision stays above 0.9 s.",
    "pdms_comfort": "Accelerations, jerk and yaw, smoothed over the whole plan, stay within bounds.",
    "pdms_ddc": "Driving direction compliance, which v1.1 reports without weight.",
    "cl_proxy": "NC · DAC · EP of the PDM score, proposed as a predictor of closed-loop scores.",
    "epdms": "NAVSIM v2's single-stage extended PDM score. It forgives what the logged driver fails too.",
    "epdms_nc": "No at-fault collision.",
    "epdms_dac": "Drivable area compliance.",
    "epdms_ddc": "Driving direction compliance: little travel outside the lanes of the route's road.",
    "epdms_tlc": "Traffic light compliance: the box never touches a lane of the route whose light is red.",
    "epdms_ep": "Ego progress against the PDM planner's, whatever else the plan does.",
    "epdms_ttc": "Time to collision stays above 0.9 s.",
    "epdms_lk": "Lane keeping: never over 0.5 m from the route for 2 s, junctions apart.",
    "epdms_hc": "History comfort: the logged past and the plan together stay within nuPlan's bounds.",
    "epdms_ec": "Extended comfort: the motion agrees with that of the plan half a second earlier.",
}


@declare(
    *(
        Metric(name, FAMILY, "", "higher", description, (OPEN_LOOP,), headline=name in navsim.GATES)
        for name, description in _SCORES.items()
    ),
    Metric("navsim_distance", FAMILY, "m", None, "Route distance of a simulated plan.", (OPEN_LOOP,)),
    *(metric for score in navsim.GATES for metric in trace_metrics(score, FAMILY, (OPEN_LOOP,))),
)
def _navsim(drive: Drive) -> dict[str, float | str]:
    scores = episode_scores(drive)
    if scores is None:
        return {}
    means = mean_known(np.array(list(scores.values.values())).T)
    values: dict[str, float | str] = dict(zip(scores.values, means, strict=True))
    for score, gates in navsim.GATES.items():
        values |= trace_values(score, _worst_faults(scores, score), gates)
    return values


def episode_scores(drive: Drive) -> navsim.PlanScores | None:
    """The scores of each plan of an open-loop drive that has 4 s of plan and of log, if there is any."""
    scene, made = drive.scene, drive.plans
    count = np.count_nonzero((made.lengths >= HORIZON) & (made.starts + HORIZON <= scene.log_end))
    if not count:
        return None
    steps, paths = made.starts[:count], made.states[:count, START_STEP : START_STEP + HORIZON + 1]
    plans = navsim.simulate_plans(scene, drive.ego, steps, navsim.in_first_frame(paths))
    earlier = np.searchsorted(steps, steps - PLAN_EVERY)
    gentle = navsim.extended_comfort(plans.traces, plans.traces[earlier])
    gentle[steps[earlier] != steps - PLAN_EVERY] = math.nan
    return navsim.weigh(scene, steps, plans, *navsim.yardsticks(scene, steps), gentle)


def _worst_faults(scores: navsim.PlanScores, score: str) -> list[Fault]:
    """For each sub-score, the first plan that does worst."""
    parts = scores.findings[score]["value"]
    if score == "epdms":
        parts = np.column_stack([parts, scores["epdms_ec"] != 0])
    worst: dict[str, Fault] = {}
    for plan in sorted(set(parts.argmin(axis=0)[parts.min(axis=0) < 1].tolist())):
        for fault in scores.faults(plan, score):
            if fault.cause not in worst or fault.value < worst[fault.cause].value:
                worst[fault.cause] = fault
    return list(worst.values())
