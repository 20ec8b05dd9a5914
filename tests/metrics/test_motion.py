"""Comfort, progress and realism on drives whose answers have a closed form."""

import math

import numpy as np
import pytest
from scipy import stats

from olcl_gym.scenarios import Track
from tests.helpers import TIME, along_x, control, expert, road, run, scene

FUTURE = TIME[11:]


def assert_values(metrics, tolerance=2e-3, **expected):
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=tolerance, nan_ok=True)


def circling(speed, radius):
    angle = speed * TIME / radius
    velocity = speed * np.column_stack([np.cos(angle), np.sin(angle)])
    return Track(radius * np.column_stack([np.sin(angle), 1 - np.cos(angle)]), angle, velocity)


def test_cruising_on_the_log():
    metrics, _ = run(scene(ego=Track.straight(0, 0.4, 10), features=road(speed_limit=11)))
    assert_values(
        metrics, comfortable=1, max_acceleration=0, max_braking=0, jerk=0, max_yaw_rate=0, oscillation=0
    )
    assert_values(metrics, lane_deviation=0.4, steering_rate=0, ade=0, fde=0, speed_kl=0, jerk_vs_human=0)
    assert_values(metrics, progress=1, distance=80, goal_distance=0.4, mean_speed=10, time_stationary=0)
    assert_values(metrics, speed_limit_compliance=1, time_efficiency=1, stop_position_error=math.nan)
    assert (metrics["termination_reason"], metrics["termination_step"]) == ("log_end", 90)


def test_steady_cornering():
    metrics, _ = run(scene(ego=circling(10, 25), features=[]), control(0, 1 / 25))
    assert_values(
        metrics, lateral_acceleration=4, max_lateral_acceleration=4, max_yaw_rate=0.4, comfortable=1
    )
    assert_values(metrics, steering_rate=0, jerk=0, kinematic_infeasibility=0)
    assert run(scene(ego=circling(10, 20), features=[]), control(0, 1 / 20))[0]["comfortable"] == 0


def test_steady_acceleration():
    ego = along_x(10 * TIME + TIME**2, velocity=np.column_stack([10 + 2 * TIME, 0 * TIME]))
    metrics, _ = run(scene(ego=ego), control(2))
    assert_values(metrics, max_acceleration=2, longitudinal_acceleration=2, max_jerk=0, comfortable=1, ade=0)


def test_steady_jerk_and_steering():
    def ramp(acceleration, curvature):
        return lambda env: control(
            *np.multiply([acceleration, curvature], TIME[env.unwrapped.drive().last_step])
        )(env)

    assert_values(run(scene(), ramp(0.5, 0))[0], max_jerk=0.5)
    # The wheels turn at wheelbase × the curvature's rate. The filter takes half a second to see it.
    steering_rate = run(scene(features=[]), ramp(0, 0.002))[0]["steering_rate"]
    assert steering_rate == pytest.approx(4.5 * 3.089 / 5.176 * 0.002 * 7.5 / 8, rel=0.02)


def test_pumping_the_pedals_oscillates():
    def pump(env):
        return control(2 if env.unwrapped.drive().last_step // 10 % 2 else -2)(env)

    assert_values(run(scene(), pump)[0], oscillation=7 / 8)


def test_braking_to_a_stop_while_the_log_drives_on():
    metrics, _ = run(scene(features=road(speed_limit=7.2)), control(-5))
    moving = np.minimum(FUTURE, 2)
    error, speeds = 10 * FUTURE - (10 * moving - 2.5 * moving**2), 10 - 5 * moving
    assert_values(metrics, max_braking=5, comfortable=0, distance=10, progress=10 / 80, goal_distance=70)
    assert_values(metrics, time_stationary=6.1, mean_speed=speeds.mean(), speed_limit_compliance=76 / 80)
    assert_values(metrics, ade=error.mean(), fde=70, longitudinal_error=error.mean(), lateral_error=0)
    assert_values(metrics, speed_error=10 - speeds.mean(), drift_1s=2.5, drift_4s=30, drift_8s=70)
    assert_values(metrics, 0.013, time_efficiency=1 / 8)
    assert metrics["jerk_vs_human"] == pytest.approx(metrics["jerk"], abs=1e-3)
    assert metrics["jerk"] > 1


def test_speed_divergence_agrees_with_scipy():
    metrics, _ = run(scene(), control(0.53))
    human, ego = (
        np.histogram(v, np.arange(41) - 0.5)[0] + 0.1 for v in (np.full(80, 10), 10 + 0.53 * FUTURE)
    )
    assert metrics["speed_kl"] == pytest.approx(stats.entropy(human, ego))


def test_errors_are_split_along_and_across_the_log():
    sliding = along_x(10 * TIME, 0.2 * np.maximum(TIME, 0), velocity=np.tile([10, 0], (91, 1)))
    assert_values(run(scene(ego=sliding))[0], lateral_error=0.2 * FUTURE.mean(), longitudinal_error=0)
    assert_values(run(scene(features=[]), control(0, 0.01))[0], heading_error=0.1 * FUTURE.mean())


def test_stopping_short_of_where_the_log_stops():
    moving = np.minimum(TIME, 5)
    ego = along_x(10 * moving - moving**2, velocity=np.column_stack([10 - 2 * moving, 0 * TIME]))
    assert_values(run(scene(ego=ego), control(-5))[0], stop_position_error=25 - 10)
    assert_values(run(scene(ego=ego), control())[0], stop_position_error=80 - 25, progress=1)


def test_hurrying_is_efficient_but_progress_stops_at_one():
    metrics, _ = run(scene(), control(5))
    assert_values(metrics, progress=1, time_efficiency=2)  # 80 m take 4 s


def test_progress_stops_counting_at_the_first_failure():
    blocked = scene(Track.straight(30, 0))
    for terminate_on in (), ("at_fault_collision",):
        metrics, drive = run(blocked, terminate_on=terminate_on)
        assert_values(metrics, progress=26 / 80, termination_step=36)
        assert metrics["termination_reason"] == "at_fault_collision"
        assert drive.last_step == (36 if terminate_on else 90)


def test_an_ego_that_never_moves_has_no_progress_to_share():
    assert_values(
        run(scene(ego=Track.straight(0, 0)))[0], progress=math.nan, time_efficiency=math.nan, distance=0
    )


def test_progress_does_not_jump_to_the_other_leg_of_a_u_turn():
    bend = np.linspace(0, np.pi, 12)
    route = np.vstack(
        [[(-50, 0)], np.column_stack([40 + 2 * np.sin(bend), 2 - 2 * np.cos(bend)]), [(-300, 4)]]
    )
    arcs = np.append(0, np.cumsum(np.linalg.norm(np.diff(route, axis=0), axis=1)))
    log = Track(np.column_stack([np.interp(50 + 10 * TIME, arcs, axis) for axis in route.T]))
    # Swerving puts the ego nearer to the returning leg than to its own.
    metrics, drive = run(scene(ego=log, route=route, features=[]), control(-2.5, 0.018))
    assert drive.ego["y"][90] > 3
    assert metrics["progress"] == pytest.approx(drive.ego["x"][90] / 80, abs=0.01)


@pytest.mark.parametrize(("action", "bound"), [("control", 0.15), ("trajectory", 0.15), ("discrete", 0.4)])
def test_expert_actions_follow_the_log_through_a_stop_and_a_heading_of_pi(action, bound):
    speed = np.clip(2 * np.abs(TIME - 3) - 1, 0, None)
    angle = 2.6 + np.cumsum(speed) * 0.1 / 20
    position = 20 * np.column_stack([np.sin(angle), -np.cos(angle)])
    _, drive = run(scene(ego=Track(position, angle), features=[], route=None), expert, action=action)
    log = drive.scene.log
    assert np.hypot(drive.ego["x"] - log["x"], drive.ego["y"] - log["y"]).max() < bound
