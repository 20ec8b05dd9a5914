"""The `nuplan_idm` baseline on hand-made roads. `test_against_devkit` compares it with the devkit's."""

import gymnasium as gym
import numpy as np
import pytest

from olcl_gym import protocol_settings
from olcl_gym.agents.baselines import baseline
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios import Feature, FeatureKind, Light, LightState, Track
from tests.helpers import road, run, scene

PLANNER = baseline("nuplan_idm")


def drive(scenario, **settings):
    settings = {**PLANNER.env_settings, **protocol_settings("nuplan"), **settings}
    return run(scenario, lambda env: PLANNER.attach(env).predict()[0], **settings)


@pytest.mark.parametrize(("start", "limit", "end"), [(8, np.nan, 10), (8, 9, 9), (14, 9, 14)])
def test_it_wants_the_limit_or_its_first_speed(start, limit, end):
    ego = drive(scene(ego=Track.straight(0, 0, start), features=road(speed_limit=limit)))[1].ego
    assert ego["vx"][-1] == pytest.approx(end, abs=0.4)


@pytest.mark.parametrize("controller", ["lqr", "default", "perfect"])
def test_it_sets_off_and_stops_with_any_controller(controller):
    metrics, driven = drive(
        scene(Track.straight(25, 0, steps=161), ego=Track.straight(0, 0, 0, steps=161)), controller=controller
    )
    assert metrics["collision"] == 0
    assert 17 < driven.ego["x"][-1] < 20.5


def test_it_returns_to_the_lanes_centre():
    assert drive(scene(ego=Track.straight(0, 1, 10)))[1].ego["y"][-1] == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(("speed", "collides"), [(10, 0), (20, 1)])
def test_it_sees_40_m_and_brakes_at_3_m_s2(speed, collides):
    metrics, _ = drive(scene(Track.straight(60, 0), ego=Track.straight(0, 0, speed)))
    assert metrics["at_fault_collision"] == collides


@pytest.mark.parametrize(("red_from", "low", "high"), [(0, 20, 27.75), (45, 30, 70), (78, 79, 81)])
def test_it_stops_before_or_in_a_red_lane_but_not_after_it(red_from, low, high):
    ends = [-100, 30, 60, 700]
    lanes = [Feature(FeatureKind.LANE_STREET, [(ends[at], 0), (ends[at + 1], 0)]) for at in range(3)]
    light = Light(1, (30, 0), np.where(np.arange(91) < red_from, LightState.GO, LightState.STOP))
    assert low < drive(scene(features=lanes, lights=[light]))[1].ego["x"][-1] < high


def test_the_protocol_drives_15_s_and_judges_progress_by_those():
    metrics, driven = drive(scene(ego=Track.straight(0, 0, 10, steps=250)))
    assert driven.last_step - driven.start_step == 150
    assert metrics["progress"] == pytest.approx(1, abs=0.01)


def test_an_unknown_protocol_is_refused():
    with pytest.raises(SettingsError, match="nuplan"):
        gym.make("olcl/Drive-v0", **protocol_settings("nuPlan2"))
