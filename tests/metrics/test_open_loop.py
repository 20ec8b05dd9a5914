"""Open loop scores plans, by the same code as closed loop scores drives."""

import math

import numpy as np
import pytest

from olcl_gym.errors import SettingsError
from olcl_gym.metrics import METRICS, Metric, declare, registry, select
from olcl_gym.scenarios import ObjectKind, Track
from tests.helpers import TIME, control, expert, run, scene
from tests.metrics.test_motion import assert_values

AHEAD = 0.1 * np.arange(1, 41)


def run_plan(scenario, x, y=0.0, **settings):
    """Return the same ego-frame plan at every step."""
    plan = np.column_stack(np.broadcast_arrays(x, y, 0.0)).astype(np.float32)
    return run(
        scenario, lambda env: plan, mode="open_loop", action="trajectory", plan_steps=len(plan), **settings
    )


def test_a_plan_one_metre_a_second_too_slow():
    metrics, drive = run_plan(scene(), 9 * AHEAD)
    assert_values(
        metrics, ade=2.05, fde=4, miss_rate=1, progress=0.9, mean_speed=9, plan_seconds=4, distance=36
    )
    assert_values(metrics, l2_1s=1, l2_2s=2, l2_3s=3, l2_avg_1s=0.75, l2_avg_2s=1.25, l2_avg_3s=1.75)
    assert_values(metrics, drift_4s=4, drift_5s=math.nan)
    assert drive.plans.source == "trajectory"
    assert "traffic_ade" not in metrics


@pytest.mark.parametrize(("offset", "miss_rate"), [(1.9, 0), (2.1, 1)])
def test_a_miss_is_two_metres(offset, miss_rate):
    assert run_plan(scene(), 10 * AHEAD, offset * AHEAD / 4)[0]["miss_rate"] == miss_rate


def test_a_control_policys_plan_is_the_path_of_its_commands():
    metrics, drive = run(scene(), control(-1), mode="open_loop")
    assert_values(metrics, ade=np.mean(0.5 * AHEAD**2), fde=8, l2_2s=2, max_braking=1, action_error=1 / 6)
    assert_values(metrics, drift_8s=32)
    assert drive.plans.source == "control"
    assert drive.ego["x"][90] == 80


def test_the_log_scores_no_error():
    metrics, _ = run(scene(), expert, mode="open_loop", action="trajectory")
    assert_values(metrics, ade=0, fde=0, miss_rate=0, action_error=0, progress=1, comfortable=1)


def test_the_experts_commands_trace_the_log():
    moving = np.maximum(TIME, 0)
    angle = 0.02 * moving**2
    velocity = (8 + moving)[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    ego = Track(0.1 * np.cumsum(velocity, axis=0) - 0.05 * velocity, angle, velocity)
    metrics, _ = run(scene(ego=ego, features=[], route=None), expert, mode="open_loop")
    assert metrics["action_error"] == pytest.approx(0, abs=1e-6)
    assert metrics["ade"] < 0.2  # the bicycle turns half a step late


def test_a_horizon_that_the_plan_does_not_reach_is_missing():
    metrics, _ = run_plan(scene(), 9 * AHEAD[:20])
    assert_values(metrics, l2_2s=2, plan_seconds=2, collision=0)
    for name in "ade", "fde", "miss_rate", "l2_3s", "l2_avg_3s", "plan_collision_3s":
        assert math.isnan(metrics[name])
    assert_values(run_plan(scene(), 9 * AHEAD[:20], horizon=2.0)[0], ade=1.05, fde=2)


def test_a_log_shorter_than_the_horizon_scores_nothing():
    metrics, _ = run_plan(scene(ego=Track.straight(0, 0, 10, steps=40)), 9 * AHEAD)
    assert_values(metrics, ade=math.nan, collision=math.nan, l2_1s=math.nan, comfortable=math.nan)


def test_a_plan_at_two_hertz_is_filled_in_smoothly():
    times = 0.5 * np.arange(1, 9)
    metrics, _ = run_plan(scene(), 10 * times - 0.5 * times**2, plan_dt=0.5)
    assert_values(metrics, 0.01, ade=np.mean(0.5 * AHEAD**2), max_braking=1)


@pytest.mark.parametrize(("kind", "at_horizon"), [(ObjectKind.VEHICLE, 1), (ObjectKind.PEDESTRIAN, 0)])
def test_plan_collisions_in_both_conventions(kind, at_horizon):
    # The plan drifts into a neighbour that keeps pace, and touches it from 1.8 s on.
    neighbour = Track.straight(0, 3.75, 10, kind=kind, size=(4.5, 2, 1.6))
    metrics, _ = run_plan(scene(neighbour), 10 * AHEAD, AHEAD)
    assert_values(metrics, plan_collision_1s=0, plan_collision_2s=at_horizon, plan_collision_3s=at_horizon)
    assert_values(metrics, plan_collision_avg_1s=0, plan_collision_avg_2s=1 / 4, plan_collision_avg_3s=3 / 6)
    assert_values(metrics, collision=1, first_collision_step=28)


def test_waypoints_where_the_log_collides_too_do_not_count():
    assert run_plan(scene(Track.straight(0, 1.5, 10)), 10 * AHEAD)[0]["plan_collision_avg_3s"] == 0


def test_a_plan_that_slides_sideways_is_infeasible():
    assert run_plan(scene(), 10 * AHEAD, 8 * AHEAD)[0]["kinematic_infeasibility"] == 1


def test_a_users_metric_is_reported_in_its_modes(monkeypatch):
    monkeypatch.setattr(registry, "METRICS", dict(METRICS))
    declare(Metric("end_x", "mine", "m", "higher", "Where it ends.", ("nonreactive",)))(
        lambda drive: {"end_x": float(drive.ego["x"][-1])}
    )
    assert run(scene(), metrics=["mine"])[0]["end_x"] == 80
    assert "end_x" not in run(scene(), metrics=["mine"], mode="open_loop")[0]


def test_an_unknown_metric_lists_the_known_ones():
    with pytest.raises(SettingsError, match=r"'colision'.*at_fault_collision"):
        select(["colision"])
