"""Training with the defaults of `olcl train`: how long it takes, where the time goes, and how it drives."""

import contextlib
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import olcl_gym
from benchmarks.harness import Result
from olcl_gym.agents import networks
from olcl_gym.agents.sb3 import DriveVecEnv
from olcl_gym.agents.training import Training, train
from olcl_gym.agents.training.run import _Run
from olcl_gym.envs.scenes import ScenePool

_TIMED = {
    "env": (DriveVecEnv, "step_wait"),
    "scenes": (ScenePool, "draw"),
    "features": (networks, "route_features"),
    "evaluation": (_Run, "evaluate"),
}


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        yield from ppo(Path(folder, "ppo"))
        start = time.perf_counter()
        train(Training("bc"), Path(folder, "bc"), progress=False)
        yield Result("olcl train bc", time.perf_counter() - start, "s", at_most=180)


def ppo(folder: Path, seed: int = 0) -> Iterator[Result]:
    start, spent = time.perf_counter(), Counter[str]()
    with contextlib.ExitStack() as stack:
        for name, (owner, attribute) in _TIMED.items():
            stack.enter_context(
                mock.patch.object(owner, attribute, _timed(getattr(owner, attribute), name, spent))
            )
        model = train(Training("ppo", seed=seed), folder, progress=False).model
    total = time.perf_counter() - start
    yield Result("olcl train ppo", total, "s", at_most=900)
    for label, seconds, most in (
        ("stepping the env, with rewards and metrics", spent["env"] - spent["scenes"], 20),
        ("generating the scenes", spent["scenes"], None),
        ("the policy's fixed features", spent["features"], None),
        ("held-out evaluation and videos", spent["evaluation"], None),
    ):
        yield Result(f"PPO's time in {label}", 100 * seconds / total, "%", at_most=most)

    table = olcl_gym.evaluate({"ppo": model}, "builtin", modes="reactive", progress=False).episodes
    means = table[table["policy"] == "ppo"][["failure", "progress"]].mean()
    yield Result("PPO's failures on the test split", 100 * means["failure"], "%", at_most=15)
    yield Result("PPO's progress on the test split", means["progress"], "", at_least=0.8)


def _timed(function: Any, name: str, spent: Any) -> Any:
    def call(*arguments: Any) -> Any:
        start = time.perf_counter()
        try:
            return function(*arguments)
        finally:
            spent[name] += time.perf_counter() - start

    return call
