"""What the two-stage score adds to `evaluate`, in processor time for each real scene.

The policies are so cheap that their own time is left in.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import olcl_gym
from benchmarks.harness import Result, real_scenarios
from olcl_gym.agents.adapters import policy
from olcl_gym.scenarios import pack_scenarios

MOST_MILLISECONDS = 20
REPEATS = 2
PLAN = np.column_stack([np.arange(1, 41) / 2, np.zeros((40, 2))])


@policy(action="trajectory", observation="scene", plan_dt=0.1)
def one_at_a_time(view: Any) -> np.ndarray:
    return PLAN


def added(store: Path, policies: list, metric: str = "epdms_two_stage") -> float:
    """The milliseconds a scene that a metric adds to a run of these policies and log_replay."""

    def seconds(metrics: str) -> float:
        began = time.process_time()
        options: dict[str, Any] = {"modes": "open_loop", "duration": 0.1, "workers": 1, "progress": False}
        assert olcl_gym.evaluate(policies, store, metrics=metrics, **options).ok
        return time.process_time() - began

    with_it, without = (min(seconds(metrics) for _ in range(REPEATS)) for metrics in (f"ade,{metric}", "ade"))
    return 1e3 * (with_it - without) / len(real_scenarios())


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        pack_scenarios(real_scenarios(), store := Path(folder, "real.olcl"))
        first = added(store, [])
        yield Result(
            "Two-stage score, log_replay and the starts", first, "ms/scene", at_most=MOST_MILLISECONDS
        )
        for name, spec in (
            ("a planner", "route_follower"),
            ("a control policy", "constant_velocity"),
            ("an unbatched planner with the scene view", one_at_a_time),
        ):
            cost = added(store, [spec]) - first
            yield Result(f"Two-stage score, {name}", cost, "ms/scene", at_most=MOST_MILLISECONDS)
        yield Result(
            "Two-stage score from the own end alone", added(store, [], "epdms_two_stage_own"), "ms/scene"
        )
