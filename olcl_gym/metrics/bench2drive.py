"""Bench2Drive's own figures, as metrics. Only drives of the Bench2Drive env have them."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from olcl_gym.bench2drive.records import parse_record
from olcl_gym.conventions import HISTORY, OPEN_LOOP, REACTIVE, Array
from olcl_gym.metrics.registry import Metric, declare

if TYPE_CHECKING:
    from olcl_gym.sim.drive import Drive

FAMILY = "carla"
L2_STEPS = np.array([5, 10, 15, 20])  # 0.5 to 2 s ahead
L2_PAST, L2_FUTURE = 10, 30  # steps that a clip must have before and after a frame for VAD to score it


def _live(name: str, unit: str, description: str, **more: object) -> Metric:
    settings: dict = {"better": "higher", "modes": (REACTIVE,), **more}
    return Metric(name, FAMILY, unit, description=description, **settings)


@declare(
    _live(
        "carla_driving_score",
        "",
        "Bench2Drive's evaluator gives the route this Driving Score, from 0 to 100.",
        headline=True,
    ),
    _live(
        "carla_success",
        "",
        "The ego finishes the route in CARLA with no infraction.",
        kind="flag",
        headline=True,
    ),
    _live("carla_route_completion", "%", "Bench2Drive's evaluator sees this share of the route driven."),
    _live(
        "carla_efficiency", "%", "The ego drives at this share of the surrounding traffic's speed in CARLA."
    ),
    _live(
        "carla_status",
        "",
        "Bench2Drive's evaluator says that the route ended in this way.",
        kind="text",
        better=None,
    ),
)
def official_record(drive: "Drive") -> dict[str, float | str]:
    return record_values(drive.extras["record"]) if drive.extras.get("record") else {}


def record_values(entry: dict) -> dict[str, float | str]:
    """The metrics that an official record holds."""
    record = parse_record(entry)
    return {
        "carla_driving_score": record.score,
        "carla_success": float(record.success),
        "carla_route_completion": record.completion,
        "carla_efficiency": record.efficiency,
        "carla_status": record.status,
    }


def _replayed(name: str, unit: str, description: str, **more: object) -> Metric:
    settings: dict = {"better": "lower", "modes": (OPEN_LOOP,), **more}
    return Metric(name, FAMILY, unit, description=description, **settings)


@declare(
    _replayed(
        "b2d_l2",
        "m",
        "This is Bench2Drive's open-loop error as VAD takes it: a plan's mean distance from the log at 0.5 "
        "to 2 s, over the frames with 1 s of past and 3 s of future.",
        headline=True,
    ),
    _replayed("b2d_l2_samples", "", "The mean in `b2d_l2` is taken over this many frames.", better=None),
    _replayed(
        "b2d_l2_uniad",
        "m",
        "This is Bench2Drive's open-loop error as UniAD takes it: a plan's mean distance from the log at 0.5 "
        "to 2 s over all frames, with no error counted past the clip's end.",
    ),
)
def official_l2(drive: "Drive") -> dict[str, float]:
    """The error of the point, `plan_origin` ahead of the car's centre, whose path the policy predicts."""
    if "plan_origin" not in drive.extras:
        return {}
    origin = drive.extras["plan_origin"]
    logged = np.append(_point(drive.ego, origin), np.full(L2_STEPS[-1], np.nan))
    errors = {step: np.abs(path - logged[step + L2_STEPS]) for step, path in _planned_points(drive, origin)}
    for_vad = [
        each
        for step, each in errors.items()
        if drive.start_step + L2_PAST <= step <= drive.last_step - L2_FUTURE
    ]
    for_uniad = list(errors.values())
    if (
        len(errors) == drive.last_step - drive.start_step
    ):  # UniAD also counts the last frame, which has no future
        for_uniad.append(np.full(len(L2_STEPS), np.nan))
    return {
        "b2d_l2": np.mean(for_vad) if for_vad else math.nan,
        "b2d_l2_samples": float(len(for_vad)),
        "b2d_l2_uniad": np.nan_to_num(for_uniad).mean() if np.isfinite(for_uniad).any() else math.nan,
    }


def _point(states: Array, origin: float) -> Array:
    """The position of the point whose path the policy predicts, as x + iy."""
    return states["x"] + 1j * states["y"] + origin * (states["cos"] + 1j * states["sin"])


def _planned_points(drive: "Drive", origin: float) -> Iterator[tuple[int, Array]]:
    """The step of each plan that is long enough, and where it puts that point at `L2_STEPS`."""
    if "plans_by_step" not in drive.extras:  # the paths that a control policy's commands trace
        for step, length, states in zip(
            drive.plans.starts, drive.plans.lengths, drive.plans.states, strict=True
        ):
            if length >= L2_STEPS[-1]:
                yield step, _point(states[HISTORY + L2_STEPS], origin)
    for step, plan in drive.extras.get("plans_by_step", {}).items():
        if len(plan) >= L2_STEPS[-1]:
            (x, y, heading), ego = plan[L2_STEPS - 1].T, drive.ego[step]
            ahead = x + 1j * y + origin * np.exp(1j * heading)
            yield step, _point(ego, 0.0) + ahead * (ego["cos"] + 1j * ego["sin"])
