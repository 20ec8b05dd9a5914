"""NAVSIM's PDMS (v1.1) and single-stage EPDMS (v2), for any plans, and as means over an episode's plans."""

import dataclasses
import math
import operator
import weakref
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from olcl_gym.conventions import DT, HISTORY, OPEN_LOOP, PLAN_EVERY, Array
from olcl_gym.errors import SettingsError
from olcl_gym.kernels.averages import mean_known
from olcl_gym.metrics.official import plan_checks as checks
from olcl_gym.metrics.official.faults import Fault, faults_in, trace_metrics, trace_values
from olcl_gym.metrics.official.map_areas import car_parks
from olcl_gym.metrics.official.pdm.course import course_of
from olcl_gym.metrics.official.pdm.reference import LEAST_PROGRESS, PROPOSALS, plan_references
from olcl_gym.metrics.official.route_lanes import polygons_of
from olcl_gym.metrics.official.smoothness import CHANGE_FILTERS, NUPLAN_FILTERS, PDM_FILTERS, changes_gently
from olcl_gym.metrics.official.workspace import FINDING, HORIZON, workspace
from olcl_gym.metrics.registry import Metric, declare
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.sim.contacts import AXLE_SHARE
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.scene import Scene

FAMILY = "navsim"

# Each score's checks, gates first.
PDMS_CHECKS = {
    "nc": checks.NC1,
    "dac": checks.DAC,
    "ttc": checks.TTC1,
    "comfort": checks.COMFORT,
    "ddc": checks.DDC1,
}
EPDMS_CHECKS = {
    "nc": checks.NC2,
    "dac": checks.DAC,
    "ddc": checks.DDC2,
    "tlc": checks.TLC,
    "ttc": checks.TTC2,
    "lk": checks.LK,
    "hc": checks.HC,
}
GATES = {"pdms": ("nc", "dac"), "epdms": ("nc", "dac", "ddc", "tlc")}
FURTHEST_POSE = 1e4  # m

_FILTERS = np.stack([PDM_FILTERS, NUPLAN_FILTERS])


class Tracked(NamedTuple):
    """K plans, simulated and checked."""

    findings: Array  # (K, len(CHECKS)) FINDING
    traces: Array  # (K, 4, 41): size of the acceleration, heading, x and y


@dataclasses.dataclass(frozen=True, eq=False)
class PlanScores:
    """The scores of K plans. `scores["pdms"]` is a (K,) array, and so is every sub-score."""

    values: dict[str, Array]  # by the names of the episode table's columns
    tracked: Array  # (K, 41, 3) x, y and heading of the simulated box centre, in the scenario's coordinates
    scenario: Scenario
    steps: Array  # (K,) the step at which each plan starts
    findings: dict[str, Array]  # (K, checks) FINDING, for "pdms" and "epdms"

    def __getitem__(self, name: str) -> Array:
        return self.values[name]

    def faults(self, plan: int, score: str = "pdms") -> list[Fault]:
        """What lowered one plan's "pdms" or "epdms", other than its progress."""
        names, step = list(PDMS_CHECKS if score == "pdms" else EPDMS_CHECKS), int(self.steps[plan])
        faults = faults_in(self.scenario, names, self.findings[score][plan], step, is_plan=True)
        if score == "epdms" and self.values["epdms_ec"][plan] == 0:
            faults.append(Fault("ec", 0.0, step, plan=step))
        return faults


def score_plans(
    scene: Scenario | Scene,
    plans: ArrayLike,
    step: int | None = None,
    *,
    plan_dt: float = DT,
    rear_axle: bool = False,
    previous: ArrayLike | None = None,
    reference: ArrayLike | None = None,
    human_filter: bool = True,
) -> PlanScores:
    """Score candidate plans for one moment of a log. Each is scored as if it were the only one.

    Args:
        scene: A scenario, or `prepare(scenario)`, a snapshot of it that saves work when calling often.
        plans: (K, n, 3) x, y and heading in the logged ego's frame, from `plan_dt` ahead to 4 s or more.
        step: The log step at which they start. By default, the scenario's start step.
        plan_dt: Seconds between poses. Sparse plans are interpolated linearly, as in NAVSIM.
        rear_axle: Whether the frame and the poses are the rear axle's, as in NAVSIM, and not the centre's.
        previous: The plan made half a second earlier, in that step's frame: one, or one for each
            candidate. Without it, EPDMS leaves extended comfort out.
        reference: One plan to compare progress with, in place of the PDM planner's.
        human_filter: Whether EPDMS forgives what the logged driver fails too.

    Raises:
        SettingsError: If the plans or the log do not cover 4 s, or a pose is not finite.
    """
    scene = prepare(scene) if isinstance(scene, Scenario) else scene
    step = scene.start if step is None else operator.index(step)
    earliest = HISTORY + PLAN_EVERY * (previous is not None)
    if not earliest <= step <= scene.log_end - HORIZON:
        raise SettingsError(
            f"step must be at least {earliest}, with {HORIZON} logged steps after it. "
            f"Got {step}, and the log of {scene.scenario.id} ends at step {scene.log_end}."
        )

    def tracked(name: str, poses: ArrayLike, start: int, count: int | None = None) -> Tracked:
        lever = AXLE_SHARE * float(scene.log["length"][start])
        dense = _dense_plans(name, poses, plan_dt, lever, rear_axle)
        if count is not None and len(dense) not in (1, count):
            raise SettingsError(f"{name} holds {len(dense)} plans, where there is room for {count}.")
        return simulate_plans(scene, scene.log, np.full(len(dense), start), dense)

    candidates = tracked("plans", plans, step)
    count = len(candidates.findings)
    planner, human = _reference_checks(scene, np.array([step]))
    if reference is not None:
        planner = _gated_progress(tracked("reference", reference, step, 1).findings["value"])
    gentle = np.full(count, math.nan)
    if previous is not None:
        before = tracked("previous", previous, step - PLAN_EVERY, count).traces
        gentle = extended_comfort(candidates.traces, np.broadcast_to(before, candidates.traces.shape).copy())
    return weigh(scene, np.full(count, step), candidates, planner, human if human_filter else None, gentle)


def _dense_plans(name: str, poses: ArrayLike, plan_dt: float, lever: float, rear_axle: bool) -> Array:
    """Check plans, and return the centre's poses at 10 Hz. As in NAVSIM, the rear axle is interpolated."""
    plans = np.array(poses, np.float64, ndmin=3)
    if plans.ndim != 3 or plans.shape[2] != 3:
        raise SettingsError(f"{name} must have shape (plans, poses, 3), not {np.shape(poses)}.")
    if not HORIZON * DT - 1e-6 <= plans.shape[1] * plan_dt < math.inf:
        raise SettingsError(
            f"{name} must cover {HORIZON * DT:g} s, but has {plans.shape[1]} poses {plan_dt} s apart. "
            "Pass their spacing as plan_dt."
        )
    if not (np.abs(plans) < FURTHEST_POSE).all():
        raise SettingsError(f"{name} must be finite, and in the ego's frame: within {FURTHEST_POSE:g} m.")
    plans = np.concatenate([np.zeros((len(plans), 1, 3)), plans], axis=1)
    plans[..., 2] = np.unwrap(plans[..., 2])
    if not rear_axle:
        _shift(plans, -lever)
    places = np.arange(1, HORIZON + 1) * DT / plan_dt
    before = np.minimum(places.astype(np.intp), plans.shape[1] - 2)
    dense = plans[:, before] + (places - before)[:, None] * (plans[:, before + 1] - plans[:, before])
    _shift(dense, lever)
    return dense.astype(np.float32, order="C")


def _shift(plans: Array, forward: float) -> None:
    """Describe the same motion by a point further forward on the car, in that point's starting frame."""
    plans[..., 0] += forward * (np.cos(plans[..., 2]) - 1)
    plans[..., 1] += forward * np.sin(plans[..., 2])


def simulate_plans(
    scene: Scene, ego: Array, steps: Array, plans: Array, logged: Scene | None = None
) -> Tracked:
    """Simulate and check (K, 40, 3) float32 ego-frame plans, which start from `ego[steps]`.

    `logged` is the scene as it was logged, if `scene` is a copy with other traffic or another ego.
    """
    out = Tracked(np.empty((len(plans), len(checks.CHECKS)), FINDING), np.empty((len(plans), 4, HORIZON + 1)))
    work, parks = workspace(polygons=polygons_of(scene)), _known(logged or scene).parks
    accelerations = logged_accelerations(scene, ego, steps)
    checks.check_plans(scene, work, course_of(scene), ego, steps, plans, parks, accelerations, _FILTERS, *out)
    return out


def logged_accelerations(scene: Scene, ego: Array, steps: Array) -> Array:
    """(K,) m/s² where the source logs it and the ego is as logged. Elsewhere NaN, and it is estimated."""
    tracks = scene.scenario.tracks
    if tracks.ego_acceleration is None:
        return np.full(len(steps), math.nan)
    logged = tracks.position[0].take(steps, axis=0, mode="clip")
    is_logged = (ego["x"][steps] == logged[:, 0]) & (ego["y"][steps] == logged[:, 1])
    return np.where(is_logged, tracks.ego_acceleration.take(steps, mode="clip").astype(float), math.nan)


def extended_comfort(now: Array, before: Array) -> Array:
    """0 or 1 for each pair of traces of plans made half a second apart."""
    gentle = np.empty(len(now))
    changes_gently(workspace(), now, before, PLAN_EVERY, CHANGE_FILTERS, gentle)
    return gentle


def weigh(
    scene: Scene, steps: Array, plans: Tracked, planner: Array, human: Array | None, gentle: Array
) -> PlanScores:
    """Combine checks into scores. `planner` is from `planner_progress`; `human` holds the log's checks."""
    progress = plans.findings["value"][:, checks.PROGRESS]
    first, second = list(PDMS_CHECKS.values()), list(EPDMS_CHECKS.values())
    findings = {"pdms": plans.findings.take(first, axis=1), "epdms": plans.findings.take(second, axis=1)}

    nc, dac, ttc, comfort, ddc = findings["pdms"]["value"].T
    gate = nc * dac
    best = np.maximum(gate * progress, planner[:, 0])
    ep = np.where(best <= LEAST_PROGRESS, np.sign(gate), gate * progress / np.maximum(best, LEAST_PROGRESS))
    values = {"pdms": gate * (5 * ep + 5 * ttc + 2 * comfort) / 12, "cl_proxy": gate * ep, "pdms_ep": ep}
    values |= {"pdms_nc": nc, "pdms_dac": dac, "pdms_ttc": ttc, "pdms_comfort": comfort, "pdms_ddc": ddc}

    parts = findings["epdms"]["value"]
    # Officially, progress is normalised before the human filter is applied.
    best = np.maximum(parts[:, :4].prod(axis=1) * progress, planner[:, 1])
    ep = np.where(best <= LEAST_PROGRESS, 1.0, np.minimum(progress / np.maximum(best, LEAST_PROGRESS), 1.0))
    if human is not None:
        np.copyto(parts, 1.0, where=human[:, second] == 0)
    total = 5 * ep + parts[:, 4:] @ np.array([5.0, 2.0, 2.0])
    weighted = np.where(np.isnan(gentle), total / 14, (total + 2 * gentle) / 16)
    values |= {"epdms": parts[:, :4].prod(axis=1) * weighted, "epdms_ep": ep, "epdms_ec": gentle}
    values |= {f"epdms_{name}": part for name, part in zip(EPDMS_CHECKS, parts.T, strict=True)}
    values["navsim_distance"] = progress
    tracked = plans.traces[:, [2, 3, 1]].transpose(0, 2, 1)
    return PlanScores(values, tracked, scene.scenario, steps, findings)


def in_first_frame(paths: Array) -> Array:
    """(K, 1 + n) STATE paths as (K, n, 3) float32 plans, each in the frame of its first state."""
    start, rest = paths[:, :1], paths[:, 1:]
    dx, dy = rest["x"] - start["x"], rest["y"] - start["y"]
    cos, sin = start["cos"], start["sin"]
    return np.stack([dx * cos + dy * sin, dy * cos - dx * sin, rest["heading"] - start["heading"]], axis=2)


class _Known(NamedTuple):
    """What is the same for every policy on a scene."""

    parks: Array  # from `car_parks`; a map with polygons has its own
    references: dict[bytes, tuple[Array, Array]]  # the results of `_reference_checks`, by its steps


# Keyed by the prepared scene, which is a snapshot. A scenario's own arrays may be edited in place.
_KNOWN: weakref.WeakKeyDictionary[Scene, _Known] = weakref.WeakKeyDictionary()


def _known(scene: Scene) -> _Known:
    if scene not in _KNOWN:
        _KNOWN[scene] = _Known(np.zeros(1) if polygons_of(scene).has_polygons else car_parks(scene), {})
    return _KNOWN[scene]


def _reference_checks(scene: Scene, steps: Array) -> tuple[Array, Array]:
    """The PDM planner's progress at these steps, and the values of the checks for the logged driver."""
    known, key = _known(scene).references, steps.tobytes()
    if key not in known:
        logged = in_first_frame(scene.log[steps[:, None] + np.arange(HORIZON + 1)])
        human = simulate_plans(scene, scene.log, steps, logged).findings["value"]
        known[key] = planner_progress(scene, steps), human.copy()
    return known[key]


def planner_progress(scene: Scene, steps: Array, logged: Scene | None = None) -> Array:
    """(K, 2) how many metres the PDM planner gets from each step, times its gates in `pdms` and in `epdms`.

    `logged` is as in `simulate_plans`.
    """
    progress, found = np.empty((len(steps), 2)), np.empty((PROPOSALS, len(checks.CHECKS)), FINDING)
    work, parks = workspace(polygons=polygons_of(scene)), _known(logged or scene).parks
    accelerations = logged_accelerations(scene, scene.log, steps)
    plan_references(scene, work, course_of(scene), steps, parks, accelerations, _FILTERS, found, progress)
    return progress


def _gated_progress(values: Array) -> Array:
    """As `planner_progress`, from the (K, len(CHECKS)) values of any plans' checks."""
    gates = [
        [named[gate] for gate in GATES[score]]
        for score, named in (("pdms", PDMS_CHECKS), ("epdms", EPDMS_CHECKS))
    ]
    return np.column_stack([values[:, [*columns, checks.PROGRESS]].prod(axis=1) for columns in gates])


_SUB_SCORES = {
    "nc": "the collision term is 0 after hitting a road user at fault, and 0.5 after a static object",
    "dac": "the drivable area check passes if every corner stays on the road",
    "ep": "ego progress is the plan's distance along the route, as a share of the PDM planner's",
    "ttc": "the time-to-collision check passes if that time stays above 0.9 s",
    "comfort": "comfort passes if accelerations, jerk and yaw stay within nuPlan's bounds when smoothed over "
    "the whole plan, which is more lenient than nuPlan's own check",
    "ddc": "driving direction is 0.5 after 2 m outside the route's lanes within a second, and 0 after 6 m",
    "tlc": "the traffic light check passes if the box never touches a lane of the route whose light is red",
    "lk": "lane keeping passes unless the ego is over 0.5 m from the route for 2 s outside junctions",
    "hc": "history comfort passes if the logged past and the plan together pass nuPlan's own comfort check",
    "ec": "extended comfort passes if the motion agrees with that of the plan made half a second earlier",
}


def _described(score: str, *parts: str) -> dict[str, str]:
    return {f"{score}_{part}": f"In NAVSIM's `{score}`, {_SUB_SCORES[part]}." for part in parts}


_SCORES = {
    "pdms": "This is NAVSIM v1.1's PDM score of 4 s plans: it weighs progress, time to collision and "
    "comfort, and is cut by at-fault collisions or leaving the road.",
    **_described("pdms", "nc", "dac", "ep", "ttc", "comfort", "ddc"),
    "cl_proxy": "This is the product of the collision, drivable area and progress terms of `pdms`, which has "
    "been proposed as a predictor of closed-loop scores.",
    "epdms": "This is NAVSIM v2's single-stage extended PDM score, which adds driving direction, lights, "
    "lane keeping and two comfort checks, and forgives what the logged driver fails too.",
    **_described("epdms", "nc", "dac", "ddc", "tlc", "ep", "ttc", "lk", "hc", "ec"),
}


@declare(
    *(
        Metric(name, FAMILY, "", "higher", description, (OPEN_LOOP,), headline=name in GATES)
        for name, description in _SCORES.items()
    ),
    Metric(
        "navsim_distance", FAMILY, "m", None, "A simulated plan gets this far along the route.", (OPEN_LOOP,)
    ),
    *(metric for score in GATES for metric in trace_metrics(score, FAMILY, (OPEN_LOOP,))),
)
def _navsim(drive: Drive) -> dict[str, float | str]:
    scores = episode_scores(drive)
    if scores is None:
        return {}
    means = mean_known(np.array(list(scores.values.values()))).tolist()
    values: dict[str, float | str] = dict(zip(scores.values, means, strict=True))
    for score, gates in GATES.items():
        values |= trace_values(score, _worst_faults(scores, score), gates)
    return values


def episode_scores(drive: Drive) -> PlanScores | None:
    """The scores of each plan of an open-loop drive that has 4 s of plan and of log, if there is any."""
    scene, made = drive.scene, drive.plans
    count = np.count_nonzero((made.lengths >= HORIZON) & (made.starts + HORIZON <= scene.log_end))
    if not count:
        return None
    steps, paths = made.starts[:count], made.states[:count, HISTORY : HISTORY + HORIZON + 1]
    plans = simulate_plans(scene, drive.ego, steps, in_first_frame(paths))
    earlier = np.searchsorted(steps, steps - PLAN_EVERY)
    gentle = extended_comfort(plans.traces, plans.traces[earlier])
    gentle[steps[earlier] != steps - PLAN_EVERY] = math.nan
    return weigh(scene, steps, plans, *_reference_checks(scene, steps), gentle)


def _worst_faults(scores: PlanScores, score: str) -> list[Fault]:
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
