"""The baselines in a plain env loop."""

import gymnasium as gym
import numpy as np
import pytest

from olcl_gym.agents.baselines import baseline
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios import Feature, FeatureKind, Light, LightState, Track
from tests.helpers import road, run, scene
from tests.metrics.test_motion import circling

LANE_AT_50 = Feature(FeatureKind.LANE_STREET, [(50, 0), (80, 0)])


def run_baseline(name, scenario, **settings):
    policy = baseline(name)
    return run(
        scenario, lambda env: policy.attach(env).predict(None)[0], **{**policy.env_settings, **settings}
    )


def test_constant_velocity_and_brake():
    assert run_baseline("constant_velocity", scene())[0]["distance"] == pytest.approx(80)
    assert run_baseline("brake", scene())[0]["distance"] == pytest.approx(100 / 6, abs=0.02)


def test_ego_status_keeps_turning():
    metrics, _ = run_baseline("ego_status", scene(ego=circling(10, 40), features=[]))
    assert (metrics["max_yaw_rate"], metrics["mean_speed"]) == pytest.approx((0.25, 10), abs=0.02)
    assert metrics["ade"] < 1.5


def test_idm_reaches_the_limit_and_returns_to_the_route():
    _, drive = run_baseline("idm", scene(ego=Track.straight(0, 1.5, 10), features=road(speed_limit=13)))
    assert drive.ego[90][["y", "vx"]].item() == pytest.approx((0, 13), abs=0.15)


@pytest.mark.parametrize("plan", [{}, {"plan_steps": 8, "plan_dt": 0.5}])
def test_idm_stops_behind_a_parked_car(plan):
    metrics, drive = run_baseline("idm", scene(Track.straight(35, 0)), **plan)
    assert metrics["collision"] == 0
    assert 1.5 < 35 - 4.5 - drive.ego["x"][90] < 3


def test_idm_waits_at_a_red_light():
    red = scene(features=[LANE_AT_50, *road()], lights=[Light(0, (50, 0), LightState.STOP)])
    metrics, drive = run_baseline("idm", red)
    assert metrics["red_light"] == 0
    assert 42 < drive.ego["x"][90] < 50 - 2.25


def test_idm_stops_at_a_sign_and_goes_on():
    features = [LANE_AT_50, Feature(FeatureKind.STOP_SIGN, [(50, -4)], leads_to=[0]), *road()]
    metrics, drive = run_baseline("idm", scene(ego=Track.straight(0, 0, 10, steps=191), features=features))
    assert metrics["stop_sign"] == 0
    assert np.abs(drive.ego["vx"]).min() < 0.5
    assert drive.ego["x"][-1] > 70


def test_a_baseline_says_what_it_needs():
    with pytest.raises(SettingsError, match="attach"):
        baseline("idm").predict(None)
    with pytest.raises(SettingsError, match="action='trajectory'"):
        baseline("idm").attach(gym.make("olcl/Drive-v0", scenarios=scene()))
