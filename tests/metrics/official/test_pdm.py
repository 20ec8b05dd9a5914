import dataclasses

import gymnasium as gym
import numpy as np
import pytest

from olcl_gym.agents.baselines import baseline
from olcl_gym.scenarios import ObjectKind, Track
from olcl_gym.wrappers import RecordMetrics
from tests.metrics.official.road import car, ego, road


def start(scenario, **settings):
    policy = baseline("pdm")
    env = gym.make(
        "olcl/Drive-v0", scenarios=scenario, terminate_on=(), **{**policy.env_settings, **settings}
    )
    env = RecordMetrics(env, ["safety", "progress", "nuplan"])
    env.reset(seed=0)
    return env, policy.attach(env)


def drive(scenario, **settings):
    env, policy = start(scenario, **settings)
    info = {}
    while "metrics" not in info:
        info = env.step(policy.predict()[0])[4]
    return info["metrics"], env.unwrapped.drive().ego


@pytest.mark.parametrize("settings", [{}, {"plan_steps": 6, "plan_dt": 0.5}])
def test_it_settles_on_the_lane_centre_at_the_limit(settings):
    row, path = drive(road(ego(8, y=0.5)), **settings)
    assert (path["y"][-1], path["vx"][-1]) == pytest.approx((0, 11), abs=0.1)
    assert row["nuplan_cls"] == pytest.approx(1, abs=0.01)


def test_it_steers_round_a_car_that_reaches_into_the_lane():
    row, path = drive(road(others=[car(45, -1.8)]))
    assert (row["collision"], row["progress"]) == (0, 1)
    assert 0.4 < path["y"].max() < 1.2


@pytest.mark.parametrize(("scene", "line"), [({"others": [car(45)]}, 45 - 2.25), ({"red": (45, 0)}, 45)])
def test_it_stops_for_a_blocked_lane_or_a_red_light(scene, line):
    _, path = drive(road(**scene))
    assert line - 4 < path["x"][-1] + path["length"][-1] / 2 < line
    assert path["vx"][-1] < 1


def test_it_gives_way_to_someone_about_to_cross():
    walker = Track.straight(35, -5, 1.5, np.pi / 2, kind=ObjectKind.PEDESTRIAN)
    row, path = drive(road(others=[walker]))
    assert row["collision"] == 0
    assert path["x"][-1] > 40


def test_it_slows_for_a_bend():
    row, path = drive(road(ego(7), curvature=0.02, limit=20.0))
    assert row["offroad"] == 0
    assert np.hypot(path["vx"], path["vy"]).max() < 12


def test_it_does_not_see_the_logged_future():
    scenario = road(others=[car(30, speed=8)], red=(40, 20))
    tracks, lights = scenario.tracks, scenario.lights
    position, states = tracks.position.copy(), lights.states.copy()
    position[:, 11:], states[11:] = position[:, 10:11], states[10]
    frozen = dataclasses.replace(
        scenario,
        tracks=dataclasses.replace(tracks, position=position),
        lights=dataclasses.replace(lights, states=states),
    )
    first, second, free = (start(each)[1].predict()[0] for each in (scenario, frozen, road()))
    assert np.array_equal(first, second)
    assert first[-1, 0] < free[-1, 0] - 5
