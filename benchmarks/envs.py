"""Step rates on the real set, resets included, as multiples of CartPole's in the same run."""

import itertools
import time
from unittest import mock

import gymnasium as gym
import numpy as np

from benchmarks.harness import Result, real_scenarios, seconds
from olcl_gym.engine.batch import Batch
from olcl_gym.processes import usable_cores

ROUNDS = 5
ROUND_SECONDS = 0.3
FAMILIES = ["safety", "comfort", "progress", "realism"]
SCORING = {"default reward": {}, "progress preset": {"reward": "progress"}, "metrics": {"metrics": FAMILIES}}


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


def serial_share(timer):
    """The share of a step outside the batch's kernels, which is all that can hold the GIL."""
    inside, run_stages = [], Batch.run

    def timed(*arguments):
        start = time.perf_counter()
        result = run_stages(*arguments)
        inside.append(time.perf_counter() - start)
        return result

    with mock.patch.object(Batch, "run", timed):
        start = time.perf_counter()
        for _ in range(ROUNDS):
            timer()
        return 1 - sum(inside) / (time.perf_counter() - start)


def restore_cost(mode):
    """The time of `set_state` in the middle of an episode, in steps of the same env."""
    env = gym.make("olcl/Drive-v0", scenarios=real_scenarios(), mode=mode).unwrapped
    restoring = stepping = 0
    for scenario in real_scenarios()[::10]:
        env.reset(options={"scenario": scenario.id})
        actions = []
        for _ in range(20):
            state = env.get_state()
            actions.append(env.expert_action())
            env.step(actions[-1])
            if len(actions) == 10:
                middle = env.get_state()

        def replay(middle=middle, actions=actions):
            env.set_state(middle)
            for action in actions[10:]:
                env.step(action)

        once = seconds(lambda state=state: env.set_state(state), 20)
        restoring, stepping = restoring + once, stepping + (seconds(replay, 20) - once) / 10
    return restoring / stepping


def _one_thread():
    by_size = sorted(real_scenarios(), key=lambda scenario: scenario.tracks.valid.sum())
    for name, target, arguments in [
        ("256 envs, nonreactive", 6.3, {"num_envs": 256}),
        ("256 envs, reactive", 2.25, {"num_envs": 256, "mode": "reactive"}),
        ("256 envs, reactive, plain IDM", None, {"num_envs": 256, "mode": "reactive", "traffic": "idm"}),
        ("256 envs, open loop", None, {"num_envs": 256, "mode": "open_loop"}),
        ("256 envs, the 12 emptiest scenes", None, {"num_envs": 256, "scenarios": by_size[:12]}),
        ("256 envs, the 12 most crowded scenes", None, {"num_envs": 256, "scenarios": by_size[-12:]}),
        ("256 envs, built-in suite", None, {"num_envs": 256, "scenarios": "builtin"}),
        ("256 envs, dict observation", None, {"num_envs": 256, "observation": "dict"}),
        ("256 envs, four metric families", 2.5, {"num_envs": 256, "metrics": FAMILIES}),
        ("16 envs, nonreactive", None, {"num_envs": 16}),
        ("One env, nonreactive", 0.9, {}),
        ("One env, reactive", None, {"mode": "reactive"}),
    ]:
        yield Result(name, ratio(env_timer(**arguments)), "× CartPole", at_least=target)
    preset = ratio(env_timer(256, reward="progress"), env_timer(256))
    yield Result("256 envs, progress preset", preset, "× the default reward", at_least=0.7)
    for mode in ("nonreactive", "reactive"):
        yield Result(f"Restoring a state, {mode}", restore_cost(mode), "steps", at_most=10)


def _threads():
    for name, arguments in SCORING.items():
        share = 100 * serial_share(env_timer(4096, **arguments))
        yield Result(f"4,096 envs, {name}: share of a step that holds the GIL", share, "%", at_most=3)
    for name, arguments in (SCORING | {"reactive": {"mode": "reactive"}}).items():
        gain = ratio(env_timer(1024, threads=2, **arguments), env_timer(1024, **arguments))
        target = 1.8 if name in SCORING else None
        yield Result(f"1,024 envs, {name}, two threads", gain, "× one thread", at_least=target)
    for num_envs, threads in itertools.product((64, 256, 4096), (2, 16)):
        gain = ratio(env_timer(num_envs, threads=threads), env_timer(num_envs))
        name = f"{num_envs:,} envs, threads={threads} on {usable_cores()} cores"
        yield Result(name, gain, "× one thread", at_least=1)


def run():
    yield Result("CartPole", max(cartpole_rate() for _ in range(ROUNDS)), "steps/s")
    yield from _one_thread()
    yield from _threads()
