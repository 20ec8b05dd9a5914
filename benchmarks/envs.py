"""Step rates on the real set, resets included, as multiples of CartPole's in the same run."""

import itertools
import time

import gymnasium as gym
import numpy as np

import olcl_gym  # noqa: F401
from benchmarks.harness import Result, real_scenarios

ROUNDS = 5
ROUND_SECONDS = 0.3


def cartpole_rate():
    """The yardstick: steps a second of `gym.make("CartPole-v1")`, with alternating actions."""
    env = gym.make("CartPole-v1")
    env.reset(seed=0)
    return _single_rate(env, [0, 1] * 50)


def _single_rate(env, actions):
    steps, start = 0, time.perf_counter()
    while time.perf_counter() - start < ROUND_SECONDS:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        steps += len(actions)
    return steps / (time.perf_counter() - start)


def _vector_rate(envs, actions):
    """A step that only resets an env takes its time, and is not counted."""
    steps, start = 0, time.perf_counter()
    while time.perf_counter() - start < ROUND_SECONDS:
        for action in actions:
            _, _, terminated, truncated, _ = envs.step(action)
            steps += envs.num_envs - np.count_nonzero(terminated | truncated)
    return steps / (time.perf_counter() - start)


def env_timer(num_envs=None, scenarios=None, **arguments):
    """A function that times a warmed-up env for one round, under gentle random controls."""
    arguments["scenarios"] = scenarios or real_scenarios()
    env = (
        gym.make_vec("olcl/Drive-v0", num_envs, **arguments)
        if num_envs
        else gym.make("olcl/Drive-v0", **arguments)
    )
    env.reset(seed=0)
    actions = (
        np.random.default_rng(0).normal(0, [0.2, 0.02], (23, *env.action_space.shape)).astype(np.float32)
    )
    rate = _vector_rate if num_envs else _single_rate
    for _ in range(4):
        rate(env, actions)
    return lambda: rate(env, actions)


def ratio(timer, yardstick=cartpole_rate):
    """The best rate over the yardstick's best. Rounds take turns, so that both meet the same load."""
    rates, yardsticks = zip(*((timer(), yardstick()) for _ in range(ROUNDS)), strict=True)
    return max(rates) / max(yardsticks)


def run():
    yield Result("CartPole", max(cartpole_rate() for _ in range(ROUNDS)), "steps/s")
    by_size = sorted(real_scenarios(), key=lambda scenario: scenario.tracks.valid.sum())
    for name, target, arguments in [
        ("256 envs, nonreactive", 5.8, {"num_envs": 256}),
        ("256 envs, reactive", 1.5, {"num_envs": 256, "mode": "reactive"}),
        ("256 envs, reactive, plain IDM", None, {"num_envs": 256, "mode": "reactive", "traffic": "idm"}),
        ("256 envs, open loop", None, {"num_envs": 256, "mode": "open_loop"}),
        ("256 envs, the 12 emptiest scenes", None, {"num_envs": 256, "scenarios": by_size[:12]}),
        ("256 envs, the 12 most crowded scenes", None, {"num_envs": 256, "scenarios": by_size[-12:]}),
        ("256 envs, built-in suite", None, {"num_envs": 256, "scenarios": "builtin"}),
        ("256 envs, dict observation", None, {"num_envs": 256, "observation": "dict"}),
        (
            "256 envs, four metric families",
            None,
            {"num_envs": 256, "metrics": ["safety", "comfort", "progress", "realism"]},
        ),
        ("256 envs, every episode on a scene not yet prepared", None, {"num_envs": 256, "cache_mb": 0}),
        ("16 envs, nonreactive", None, {"num_envs": 16}),
        ("One env, nonreactive", 0.5, {}),
        ("One env, reactive", None, {"mode": "reactive"}),
    ]:
        yield Result(name, ratio(env_timer(**arguments)), "× CartPole", at_least=target)
    for num_envs, mode in itertools.product((256, 1024, 4096), ("nonreactive", "reactive")):
        gain = ratio(env_timer(num_envs, mode=mode, threads=2), env_timer(num_envs, mode=mode))
        yield Result(f"{num_envs} envs, {mode}, two threads", gain, "× one thread", at_least=1.7)
