"""Starting at any step, and saving and restoring an episode."""

import copy
import dataclasses
import pickle

import gymnasium as gym
import numpy as np
import pytest

import olcl_gym
from olcl_gym.errors import OlclError, ScenarioError, SettingsError
from olcl_gym.metrics import FAMILIES
from olcl_gym.scenarios import Track
from tests.helpers import scene


def play(env, actions):
    """The results of each step, until the episode or the actions end."""
    results = []
    for action in actions:
        results.append(env.step(action))
        if results[-1][2] or results[-1][3]:
            break
    return results


def wander(seed, *shape):
    return np.random.default_rng(seed).normal([-0.2, 0], [0.3, 0.01], (*shape, 2)).astype(np.float32)


def cut_before(scenario, steps):
    """The same scenario without its first steps, so that its own start is so many steps later."""
    tracks, later = scenario.tracks, ("position", "heading", "velocity", "size", "valid")
    tracks = dataclasses.replace(tracks, **{name: getattr(tracks, name)[:, steps:].copy() for name in later})
    lights = dataclasses.replace(scenario.lights, states=scenario.lights.states[steps:])
    return dataclasses.replace(scenario, tracks=tracks, lights=lights)


def test_an_episode_starts_on_the_log_at_its_start_step():
    env = gym.make("olcl/Drive-v0", scenarios=scene(), start_step=30, metrics=FAMILIES)
    for options, start in (
        ({}, 30),
        ({"start_step": 60}, 60),
        ({"scenario": "scene", "start_step": 11}, 11),
        ({}, 30),
    ):
        env.reset(seed=0, options=options)
        assert env.unwrapped.drive().ego["x"][-1] == pytest.approx(start - 10)
        results = play(env, np.zeros((99, 2)))
        metrics = results[-1][4]["metrics"]
        assert len(results) == 90 - start and results[-1][4]["is_success"]
        assert (metrics["start_step"], metrics["distance"]) == pytest.approx((start, 90 - start))
        assert (metrics["progress"], metrics["ade"]) == pytest.approx((1, 0), abs=1e-4)


def test_a_later_start_scores_as_the_log_cut_there_does(scenes):
    policies = ["constant_velocity", "idm", "pdm"]
    later = olcl_gym.evaluate(policies, scenes, start_step=30, progress=False)
    cut = olcl_gym.evaluate(policies, [cut_before(each, 20) for each in scenes], progress=False)
    assert later.ok and cut.ok
    for name, metric in later.metrics.items():
        # History comfort looks 1.5 s back, which the cut log does not have at first.
        if metric.kind != "text" and name not in ("epdms", "epdms_hc", "epdms_step", "epdms_plan"):
            found, expected = later.episodes[name] - 20 * (metric.unit == "step"), cut.episodes[name]
            np.testing.assert_allclose(found, expected, atol=2e-3, rtol=1e-3, err_msg=name)
    drive = later.drive("idm", "reactive", scenes[0].id)
    assert drive.start_step == 30 and drive.plans.starts[0] == 30


@pytest.mark.parametrize("start", [9, 10.5, "ten"])
def test_a_start_without_history_is_refused(start):
    with pytest.raises(SettingsError, match="start_step must be a whole number from 10"):
        gym.make("olcl/Drive-v0", start_step=start)


def test_a_scene_too_short_for_the_start_is_named():
    short = scene(ego=Track.straight(0, 0, 10, steps=41), id="short")
    env = gym.make("olcl/Drive-v0", scenarios=[short, scene()], start_step=50)
    with pytest.warns(UserWarning, match="short: start_step must be from 10 to 39"):
        assert {env.reset(seed=seed)[1]["scenario_id"] for seed in range(8)} == {"scene"}
    with pytest.raises(ScenarioError, match="short: start_step"):
        gym.make("olcl/Drive-v0", scenarios=short, start_step=50).reset()


def slow_down(view):
    others = view.others
    others["x"] += 0.05 * others["vx"]
    return others


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"mode": "open_loop"},
        {"mode": "reactive", "reward": "progress", "start_noise": (0.5, 0.05, 1)},
        {"mode": "reactive", "traffic": "idm", "reward": {"progress": 1, "max_jerk": -1}},
        {"mode": "reactive", "traffic": slow_down, "observation": "dict"},
    ],
    ids=["nonreactive", "open loop", "faithful", "idm", "own traffic"],
)
def test_a_restored_state_goes_on_as_if_nothing_had_happened(scenes, settings):
    settings = {"scenarios": scenes, "terminate_on": (), "metrics": "default", **settings}
    env, other = (gym.make("olcl/Drive-v0", **settings).unwrapped for _ in range(2))
    env.reset(seed=1)
    observation = play(env, wander(0, 30))[-1][0]
    state = env.get_state()
    expected, drive = play(env, wander(1, 50)), env.drive()

    env.reset(seed=5)
    play(env, wander(2, 60))
    for target, saved in (env, state), (env, state), (other, pickle.loads(pickle.dumps(state))):
        np.testing.assert_equal(target.set_state(saved), observation)
        np.testing.assert_equal(play(target, wander(1, 50)), expected)
        assert target.drive().states.tobytes() == drive.states.tobytes()


def test_a_state_is_a_few_kilobytes(scenes):
    env = gym.make("olcl/Drive-v0", scenarios=scenes, mode="reactive", metrics=FAMILIES, terminate_on=())
    env.reset(seed=0)
    play(env, wander(0, 60))
    assert len(pickle.dumps(env.unwrapped.get_state())) < 8000


def test_one_state_branches_into_a_batch(scenes):
    settings = {"scenarios": scenes, "mode": "reactive", "metrics": FAMILIES, "terminate_on": ()}
    root, batch = (gym.make_vec("olcl/Drive-v0", count, **settings) for count in (1, 3))
    root.reset(seed=3)
    play(root, wander(0, 40, 1))
    (state,), actions = root.get_state(), wander(1, 40, 3)
    batch.set_state(state)
    *_, info = [batch.step(action) for action in actions][-1]
    for index in range(3):
        alone = play(copy.deepcopy(root), actions[:, index : index + 1])[-1][4]["metrics"]
        for name in "ade", "traffic_ade", "progress", "min_ttc":
            assert info["metrics"][name][index] == alone[name][0]
    assert len(set(info["metrics"]["ade"])) == 3


def test_a_state_is_refused_where_it_does_not_fit(scenes):
    env = gym.make("olcl/Drive-v0", scenarios=scene()).unwrapped
    with pytest.raises(SettingsError, match="reset"):
        env.get_state()
    env.reset()
    pickled = pickle.loads(pickle.dumps(env.get_state()))
    namesake = {"scenarios": scene(Track.straight(30, 0))}
    for settings in {"scenarios": scene(), "mode": "reactive"}, namesake, {"scenarios": scenes}:
        with pytest.raises(OlclError, match=r"other settings|no scenario has the id"):
            gym.make("olcl/Drive-v0", **settings).unwrapped.set_state(pickled)


def test_a_single_envs_state_branches_into_a_vector_env():
    single = gym.make("olcl/Drive-v0", mode="reactive").unwrapped
    single.reset(seed=3)
    for _ in range(10):
        single.step([-0.5, 0.0])
    branches = gym.make_vec("olcl/Drive-v0", 3, mode="reactive")
    branches.set_state(single.get_state())
    for _ in range(10):
        np.testing.assert_array_equal(branches.step(np.zeros((3, 2)))[0][2], single.step([0.0, 0.0])[0])
