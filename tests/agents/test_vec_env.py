import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from olcl_gym.agents.sb3 import DriveVecEnv
from olcl_gym.errors import SettingsError
from tests.helpers import scene


def both(scenes, count=3, **settings):
    singles = DummyVecEnv([lambda: gym.make("olcl/Drive-v0", scenarios=scenes, **settings)] * count)
    return DriveVecEnv(count, scenes, **settings), singles


def mostly_expert(env, rng):
    """The first env crashes again and again, and the others reach the log's end."""
    actions = np.array(env.env_method("expert_action"))
    env.action_space.seed(int(rng.integers(1000)))
    actions[0] = env.action_space.sample()
    return actions


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"mode": "reactive", "reward": "progress", "metrics": ["safety"], "start_noise": (0.3, 0.02, 1.0)},
        {"mode": "open_loop", "action": "trajectory", "reward": {"ade": -1}},
        {"observation": "dict", "action": "discrete"},
    ],
    ids=["default", "reactive", "open_loop", "dict"],
)
def test_it_returns_what_dummy_vec_env_does(scenes, settings):
    ours, theirs = both(scenes, **settings)
    ours.seed(7)
    theirs.seed(7)
    np.testing.assert_equal(ours.reset(), theirs.reset())
    rng, truncated = np.random.default_rng(0), []
    for _ in range(170):
        actions = mostly_expert(ours, rng)
        got, expected = ours.step(actions), theirs.step(actions)
        np.testing.assert_equal(got, expected)
        assert got[1].dtype == expected[1].dtype and ours.reset_infos == theirs.reset_infos
        truncated += [info["TimeLimit.truncated"] for info in got[3] if "terminal_observation" in info]
    assert set(truncated) == ({True} if settings.get("mode") == "open_loop" else {True, False})
    np.testing.assert_equal(ours.reset(), theirs.reset())


def test_normalisation_and_monitoring_agree_too(scenes):
    ours, theirs = (VecNormalize(VecMonitor(env)) for env in both(scenes))
    for env in ours, theirs:
        env.seed(1)
        env.reset()
    rng, episodes = np.random.default_rng(0), 0
    for _ in range(90):
        actions = mostly_expert(ours, rng)
        got, expected = ours.step(actions), theirs.step(actions)
        for info in (*got[3], *expected[3]):
            episodes += info.get("episode", {}).pop("t", None) is not None
        np.testing.assert_equal(got, expected)
    assert episodes >= 6


def test_an_ending_tells_a_time_limit_from_a_failure():
    env = DriveVecEnv(2, scene())
    env.reset()
    endings = {}
    for step in range(1, 81):
        for index, info in enumerate(env.step(np.array([[0, 0], [0, 0.1]], np.float32))[3]):
            if "is_success" in info:
                endings.setdefault(index, (step == 80, info["TimeLimit.truncated"], info["is_success"]))
    assert endings == {0: (True, True, True), 1: (False, False, False)}


def test_options_choose_scenes_for_one_reset(scenes):
    env = DriveVecEnv(2, scenes)
    env.set_options([{"scenario": scenes[4].id}, {"scenario": scenes[1].id}])
    env.reset()
    assert [info["scenario_id"] for info in env.reset_infos] == [scenes[4].id, scenes[1].id]


def test_only_one_episode_in_so_many_is_measured():
    env = DriveVecEnv(8, scene(), metrics=["safety"], measure_every=4)
    env.reset()
    infos = [env.step(np.zeros((8, 2), np.float32))[3] for _ in range(80)][-1]
    assert sum("metrics" in info for info in infos) == 2


def test_attributes_belong_to_the_whole_batch(scenes):
    env = DriveVecEnv(3, scenes, mode="reactive")
    assert [settings.mode for settings in env.get_attr("settings", [0, 2])] == ["reactive"] * 2
    assert not env.has_attr("colour") and not env.has_attr("compute_reward")
    env.set_attr("measure_every", 5)
    assert env.get_attr("measure_every") == [5, 5, 5]
    with pytest.raises(SettingsError, match="all of them"):
        env.set_attr("measure_every", 1, 0)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(np.zeros((3, 2)))


def test_it_renders_a_tile_for_each_env(scenes):
    env = DriveVecEnv(2, scenes, render_mode="rgb_array")
    env.reset()
    views = env.get_images()
    assert env.render().size == 2 * views[0].size and views[0].std() > 0
