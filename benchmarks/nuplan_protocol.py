"""What nuPlan's traffic and controller cost, beside the engine's own, on the real set with resets."""

from collections.abc import Iterator

import gymnasium as gym

from benchmarks.envs import env_timer, ratio
from benchmarks.harness import Result, real_scenarios, seconds

BATCH = 64


def _log_replay_seconds(controller: str) -> float:
    """For one step of one env, with plans of 8 s."""
    settings = {"action": "trajectory", "observation": "none", "plan_steps": 80, "controller": controller}
    envs = gym.make_vec("olcl/Drive-v0", BATCH, scenarios=real_scenarios(), **settings)
    envs.reset(seed=0)
    return seconds(lambda: [envs.step(envs.unwrapped.expert_actions()) for _ in range(162)]) / 162 / BATCH


def run() -> Iterator[Result]:
    for num_envs, name in (None, "one env"), (BATCH, f"{BATCH} envs"):
        nuplan, idm = (env_timer(num_envs, mode="reactive", traffic=traffic) for traffic in ("nuplan", "idm"))
        yield Result(f"Step among nuPlan's traffic, {name}", 1e6 / max(nuplan() for _ in range(5)), "µs")
        yield Result(f'Its rate beside `traffic="idm"`, {name}', ratio(nuplan, idm), "×", at_least=0.7)
    lqr, default = map(_log_replay_seconds, ("lqr", "default"))
    yield Result(f"Step with nuPlan's controller and the log's plans, {BATCH} envs", 1e6 * lqr, "µs")
    yield Result("Its time beside the default controller's", lqr / default, "×", at_most=2.5)
