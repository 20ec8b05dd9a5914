"""Training: how fast it is, and where the time goes.

`run` trains PPO for a sixth of its default steps, which inflates the share of its ten evaluations.
`python -m benchmarks.training SEED` does a whole run.
"""

import contextlib
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
from stable_baselines3 import PPO

import olcl_gym
from benchmarks.envs import ratio
from benchmarks.harness import Result, real_scenarios, seconds
from olcl_gym.agents import networks
from olcl_gym.agents.held_out import HeldOut
from olcl_gym.agents.sb3 import DriveVecEnv
from olcl_gym.agents.training import Training, train
from olcl_gym.engine.scene_pool import ScenePool

_TIMED = {
    "env": (DriveVecEnv, "step_wait"),
    "scenes": (ScenePool, "make_ready"),
    "features": (networks, "route_features"),
    "evaluation": (HeldOut, "log"),
}


def run() -> Iterator[Result]:
    yield from vec_env()
    yield from stock_ppo()
    yield from our_ppo(Training("ppo", steps=250_000, limit=333))
    with tempfile.TemporaryDirectory() as folder, _timing() as spent:
        train(Training("bc"), folder, progress=False)
    yield Result("olcl train bc", spent["all"], "s", at_most=180)


def vec_env() -> Iterator[Result]:
    """SB3's interface, which needs an info dict for each env."""
    envs = DriveVecEnv(256, real_scenarios())
    envs.reset()
    actions = np.random.default_rng(0).normal(0, [0.2, 0.02], (200, 256, 2)).astype(np.float32)

    def drive() -> None:
        for action in actions:
            envs.step(action)

    rate = ratio(lambda: 200 * 256 / seconds(drive, 1))
    yield Result("SB3's VecEnv, 256 envs, real scenes", rate, "× CartPole")


def stock_ppo() -> Iterator[Result]:
    """SB3's own network and defaults, with rollouts of its usual size."""
    model = PPO("MlpPolicy", DriveVecEnv(64, "builtin:train:50", mode="reactive"), n_steps=32).learn(1)
    with _timing() as spent:
        model.learn(16_384)
    ours = spent["env"] + spent["scenes"]
    yield Result("Stock PPO: time in our code", 100 * ours / spent["all"], "%", at_most=20)


def our_ppo(training: Training) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        with _timing() as spent:
            train(training, folder, progress=False)
        table = olcl_gym.evaluate({"ppo": folder}, "builtin", modes="reactive", progress=False).episodes
    name = f"olcl train ppo, {training.steps:,} steps"
    yield Result(name, spent["all"], "s", at_most=900 * training.steps / Training("ppo").steps)
    for label, taken, most in (
        ("stepping the env, with rewards and metrics", spent["env"], 20),
        ("generating scenes", spent["scenes"], None),
        ("the policy's fixed features", spent["features"], None),
        ("held-out evaluations and videos", spent["evaluation"], None),
        ("all of those", sum(spent[part] for part in _TIMED), 20),
    ):
        yield Result(f"{name}: time in {label}", 100 * taken / spent["all"], "%", at_most=most)
    means = table[table["policy"] == "ppo"][["failure", "progress"]].mean()
    yield Result(f"{name}: failures on the test split", 100 * means["failure"], "%", at_most=15)
    yield Result(f"{name}: progress on the test split", means["progress"], "", at_least=0.8)


@contextlib.contextmanager
def _timing() -> Iterator[Counter]:
    """Seconds spent in each of `_TIMED`, and in "all". A nested call counts for the inner one alone."""
    spent: Any = Counter()

    def timed(name: str, function: Any) -> Any:
        def call(*arguments: Any) -> Any:
            start, counted = time.perf_counter(), spent.total()
            result = function(*arguments)
            inner = spent.total() - counted
            spent[name] += time.perf_counter() - start - inner
            return result

        return call

    with contextlib.ExitStack() as stack:
        for name, (owner, attribute) in _TIMED.items():
            stack.enter_context(mock.patch.object(owner, attribute, timed(name, getattr(owner, attribute))))
        start = time.perf_counter()
        yield spent
        spent["all"] = time.perf_counter() - start


if __name__ == "__main__":
    for result in our_ppo(Training("ppo", seed=int(sys.argv[1]))):
        print(f"{result.name}: {result.value:.3g} {result.unit}")
