"""Steps of live agents on the real set, as scenes start and end, and what policies cost as traffic."""

import time

import gymnasium as gym
import numpy as np

from benchmarks.envs import FAMILIES, ROUND_SECONDS, env_timer, ratio
from benchmarks.harness import Result, real_scenarios
from olcl_gym.engine.casts import cast_of
from olcl_gym.sim.prepare import prepare


def agent_timer(rows, **arguments):
    """A function that times the multi-agent env for one round. Only agents that act are counted."""
    env = gym.make_vec("olcl/MultiDrive-v0", rows, scenarios=real_scenarios(), **arguments)
    env.reset(seed=0)
    actions = np.random.default_rng(0).normal(0, [0.2, 0.02], (23, rows, 2)).astype(np.float32)

    def rate():
        steps, start = 0, time.perf_counter()
        while time.perf_counter() - start < ROUND_SECONDS:
            for action in actions:
                steps += np.count_nonzero(env.step(action)[4]["active"])
        return steps / (time.perf_counter() - start)

    for _ in range(8):
        rate()
    return rate


def run():
    scenes = list(map(prepare, real_scenarios()))
    cast_of(scenes.pop())
    start = time.perf_counter()
    sizes = [len(cast_of(scene).scenes) for scene in scenes]
    yield Result("Preparing a scene's agents", 1e3 * (time.perf_counter() - start) / len(scenes), "ms")
    yield Result("Agents in a scene", np.mean(sizes), "on average")
    yield Result("256 agents, nonreactive", ratio(agent_timer(256)), "× CartPole", at_least=4)
    yield Result("256 agents, reactive", ratio(agent_timer(256, mode="reactive")), "× CartPole")
    yield Result("256 agents, four metric families", ratio(agent_timer(256, metrics=FAMILIES)), "× CartPole")
    one_thread = agent_timer(1024)
    yield Result("1,024 agents, nonreactive", ratio(one_thread), "× CartPole", at_least=4)
    gain = ratio(agent_timer(1024, threads=2), one_thread)
    yield Result("1,024 agents, two threads", gain, "× one thread", at_least=1.8)
    traffic = ratio(env_timer(256, mode="reactive", traffic=["idm"]))
    yield Result("256 envs, the `idm` baseline in every other car", traffic, "× CartPole")
