"""Stable-Baselines3 as its own tutorials use it."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecMonitor

import olcl_gym
from olcl_gym.agents.sb3 import DriveVecEnv

ON_POLICY = {"n_steps": 32, "batch_size": 32, "n_epochs": 1}
OFF_POLICY = {"buffer_size": 100, "learning_starts": 16, "batch_size": 8}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"mode": "open_loop"},
        {"mode": "reactive", "reward": "carl"},
        {"action": "discrete"},
        {"observation": "bev"},
    ],
    ids=str,
)
def test_check_env_passes_without_a_warning(scenes, settings):
    check_env(gym.make("olcl/Drive-v0", scenarios=scenes, **settings))


@pytest.mark.filterwarnings("ignore:.*(unconventional shape|symmetric and normalized)")
@pytest.mark.parametrize("settings", [{"observation": "dict"}, {"action": "trajectory"}], ids=str)
def test_check_env_passes_on_tables_and_metres(scenes, settings):
    check_env(gym.make("olcl/Drive-v0", scenarios=scenes, **settings))


@pytest.mark.parametrize(
    ("algorithm", "policy", "arguments", "settings"),
    [
        (PPO, "MlpPolicy", ON_POLICY, {}),
        (PPO, "MultiInputPolicy", ON_POLICY, {"observation": "dict"}),
        (PPO, "CnnPolicy", ON_POLICY, {"observation": "bev"}),
        (SAC, "MlpPolicy", OFF_POLICY, {}),
        (DQN, "MlpPolicy", OFF_POLICY, {"action": "discrete"}),
    ],
    ids=["ppo", "dict", "bev", "sac", "dqn"],
)
def test_stock_models_train_and_are_evaluated(scenes, tmp_path, algorithm, policy, arguments, settings):
    model = algorithm(policy, gym.make("olcl/Drive-v0", scenarios=scenes, **settings), **arguments)
    before = torch.nn.utils.parameters_to_vector(model.policy.parameters())
    model.learn(32).save(tmp_path / "model")
    assert not torch.equal(before, torch.nn.utils.parameters_to_vector(model.policy.parameters()))

    policies = {"live": model, "saved": tmp_path / "model"}
    table = olcl_gym.evaluate(
        policies, scenes[:2], modes="reactive", metrics="realism", progress=False
    ).episodes
    live, saved = (table[table["policy"] == name]["ade"].to_numpy() for name in policies)
    assert (table["status"] == "ok").all() and np.array_equal(live, saved)


def test_the_helpers_work(scenes, tmp_path):
    env = make_vec_env("olcl/Drive-v0", 2, seed=0, env_kwargs={"scenarios": scenes})
    held_out = VecMonitor(DriveVecEnv(2, scenes))
    with pytest.warns(UserWarning, match="not of the same type"):
        callback = EvalCallback(held_out, n_eval_episodes=2, eval_freq=16, log_path=tmp_path, verbose=0)
        model = PPO("MlpPolicy", env, **ON_POLICY).learn(64, callback)
    assert np.load(tmp_path / "evaluations.npz")["successes"].shape == (2, 2)
    returns, lengths = evaluate_policy(model, held_out, 3, return_episode_rewards=True)
    assert np.isfinite(returns).all() and len(lengths) == 3 and max(lengths) <= 80


def test_subprocesses_give_what_the_native_env_does():
    arguments = {"scenarios": "builtin:train:2"}
    env = make_vec_env(
        "olcl_gym:olcl/Drive-v0",
        2,
        seed=3,
        env_kwargs=arguments,
        vec_env_cls=SubprocVecEnv,
        vec_env_kwargs={"start_method": "forkserver"},
    )
    native = DriveVecEnv(2, **arguments)
    native.seed(3)
    try:
        assert np.array_equal(env.reset(), native.reset())
        actions = native.expert_actions()
        assert np.array_equal(env.step(actions)[0], native.step(actions)[0])
    finally:
        env.close()
