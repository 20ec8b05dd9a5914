"""The native vector env, against Gymnasium's own vectorisation of single envs."""

import gc

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.vector import AutoresetMode

from olcl_gym import wrappers
from olcl_gym.conventions import MODES
from olcl_gym.scenarios import Track
from tests.helpers import scene

SUITE = "builtin:test:8"


def make(num_envs, scenarios=SUITE, **settings):
    return gym.make_vec("olcl/Drive-v0", num_envs, scenarios=scenarios, **settings)


def random_controls(steps, num_envs):
    return np.random.default_rng(0).normal(0, [0.3, 0.04], (steps, num_envs, 2)).astype(np.float32)


def assert_same_info(ours, theirs):
    for name in (name for name in theirs if not name.startswith("_")):
        mask = theirs["_" + name]
        if isinstance(theirs[name], dict):
            assert_same_info(ours[name], theirs[name])
        else:
            assert np.array_equal(ours["_" + name], mask)
            np.testing.assert_equal(list(ours[name][mask]), list(theirs[name][mask]))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("autoreset_mode", list(AutoresetMode))
@pytest.mark.parametrize("observation", ["vector", "dict"])
def test_it_returns_what_sync_vector_env_does(mode, autoreset_mode, observation):
    settings = {"mode": mode, "observation": observation, "metrics": ["safety", "progress"]}
    ours = make(3, autoreset_mode=autoreset_mode, **settings)
    theirs = make(3, vectorization_mode="sync", vector_kwargs={"autoreset_mode": autoreset_mode}, **settings)
    np.testing.assert_equal(ours.reset(seed=5)[0], theirs.reset(seed=5)[0])
    episodes = 0
    for actions in random_controls(170, 3):
        (*results, info), (*expected, expected_info) = ours.step(actions), theirs.step(actions)
        np.testing.assert_equal(results, expected)
        assert_same_info(info, expected_info)
        ended = results[2] | results[3]
        episodes += ended.sum()
        if autoreset_mode == AutoresetMode.DISABLED and ended.any():
            np.testing.assert_equal(
                *(envs.reset(options={"reset_mask": ended})[0] for envs in (ours, theirs))
            )
    assert episodes >= 6


@pytest.mark.parametrize("mode", MODES)
def test_batch_size_threads_recording_and_cache_size_change_nothing(mode):
    actions = random_controls(200, 7)

    def first_envs(num_envs, **settings):
        envs = make(num_envs, mode=mode, **settings)
        envs.reset(seed=9)
        steps = [np.column_stack(envs.step(action[:num_envs])[:4]) for action in actions]
        envs.close()
        return np.array(steps)

    expected = first_envs(7)
    assert np.array_equal(first_envs(1), expected[:, :1])
    for settings in {"threads": 3}, {"record": True}, {"cache_mb": 0}:
        assert np.array_equal(first_envs(7, **settings), expected)


def test_logs_of_different_lengths_share_a_batch():
    crowd = [Track.straight(10 * place, 4, 9, steps=199) for place in range(100)]
    long = scene(*crowd, ego=Track.straight(0, 0, 10, steps=199), id="long")
    envs = wrappers.VectorRecordMetrics(
        wrappers.VectorClosedLoopReactive(make(2, [scene(Track.straight(30, 0, 10), id="short"), long]))
    )
    envs.reset(seed=0, options={"scenario": "short"})
    for _ in range(20):
        envs.step(np.zeros((2, 2)))
    # The world grows under an episode that is under way.
    envs.reset(options={"scenario": "long", "reset_mask": np.array([False, True])})
    distances = {}
    while 1 not in distances:
        *_, truncated, info = envs.step(np.zeros((2, 2)))
        for index in np.flatnonzero(truncated):
            distances.setdefault(
                index, (info["metrics"]["distance"][index], info["metrics"]["traffic_ade"][index])
            )
    assert distances == {0: (80, 0), 1: (188, 0)}


def test_the_open_loop_twin_and_batched_expert_actions():
    envs = wrappers.VectorOpenLoopReplay(make(4, action="trajectory"))
    envs.reset(seed=0)
    assert envs.step(envs.unwrapped.expert_actions())[1] == pytest.approx(0, abs=1e-6)
    assert (envs.step(np.zeros((4, 40, 3)))[1] < 0).all()


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_async_vector_env_works_after_the_engine_has_run_here():
    ours, actions = make(2, threads=2), random_controls(1, 2)[0]
    ours.reset(seed=0)
    expected = ours.step(actions)[0]
    theirs = make(2, vectorization_mode="async")
    theirs.reset(seed=0)
    assert np.array_equal(theirs.step(actions)[0], expected)
    theirs.close()
    ours.close()


def test_memory_stays_flat_over_many_envs_and_resets():
    def grow(cycles, resets):
        for _ in range(cycles):
            envs = make(100, mode="reactive", threads=2)
            for _ in range(resets // cycles // 100):
                envs.reset()
            envs.step(np.zeros((100, 2)))
            envs.close()
        gc.collect()
        return psutil.Process().memory_info().rss

    # The allocator and the cache of map cells grow now and then, up to a limit. A leak grows in every round.
    assert np.diff([grow(10, 20_000) for _ in range(6)]).min() < 4 * 2**20
