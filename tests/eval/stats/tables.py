"""Episode tables with a known truth."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from olcl_gym.conventions import ABILITIES, CLOSED_LOOP, MODES, OPEN_LOOP
from olcl_gym.eval.results.finished_run import Results
from olcl_gym.eval.stats import SceneTable
from olcl_gym.metrics.registry import Metric

DECLARED = {
    metric.name: metric
    for metric in [
        Metric("ade", "plan", "m", "lower", "Distance from the log.", headline=True),
        Metric("pdms", "navsim", "", "higher", "An open-loop score.", (OPEN_LOOP,), headline=True),
        Metric("nuplan_cls", "nuplan", "", "higher", "A closed-loop score.", CLOSED_LOOP, headline=True),
        Metric("progress", "progress", "", "higher", "Share of the drive.", headline=True),
        Metric("failure", "safety", "", "lower", "Crashed or left the road.", kind="flag", headline=True),
        Metric("success", "bench2drive_style", "", "higher", "Arrived.", CLOSED_LOOP, "flag"),
        Metric("collision", "safety", "", "lower", "Any overlap.", kind="flag"),
        Metric("at_fault_collision", "safety", "", "lower", "The ego's fault.", kind="flag"),
        Metric("offroad", "safety", "", "lower", "Left the road.", kind="flag"),
        Metric("first_at_fault_step", "safety", "step", None, "When."),
        Metric("fde", "plan", "m", "lower", "Distance at the end."),
        *(Metric(f"drift_{t}s", "plan", "m", "lower", f"Distance after {t} s.") for t in range(1, 9)),
    ]
}


def rows(policy, mode, scenes=None, **columns):
    """One policy's episodes in one mode, in scenes s0, s1... unless named."""
    frame = pd.DataFrame(columns)
    ids = [f"s{i}" for i in range(len(frame))] if scenes is None else list(scenes)
    keys = {"policy": policy, "mode": mode, "scenario_id": ids, "seed": 0, "status": "ok", "error": ""}
    return pd.DataFrame(keys | {"tags": "", "plan_source": ""} | columns)


def table(*parts):
    return SceneTable(pd.concat(parts, ignore_index=True), DECLARED)


def simulate(policies, scenes=100, seed=0, modes=MODES):
    """Episodes of policies given as {name: (open-loop error, closed-loop risk)}, with the reference.

    Scenes differ in difficulty, which raises both, so the modes correlate across scenes.
    """
    rng = np.random.default_rng(seed)
    difficulty = rng.lognormal(0, 0.5, scenes)
    tags = [f"{ABILITIES[i % 5]};type:kind_{i % 12}" for i in range(scenes)]
    parts = []
    for name, (error, risk) in {"log_replay": (0, 0), **policies}.items():
        for mode in modes:
            planned = mode == OPEN_LOOP
            ade = error * difficulty * rng.lognormal(0, 0.3, scenes) * (1 if planned else 3)
            failure = rng.random(scenes) < (0.05 * error if planned else risk) * difficulty
            crash = failure & (rng.random(scenes) < 0.6)
            progress = np.where(failure, rng.random(scenes), 1 - rng.random(scenes) * 0.1 * error)
            columns = {
                "ade": ade,
                "pdms" if planned else "nuplan_cls": progress * ~failure,
                "progress": progress,
                "success": np.nan if planned else 1.0 - failure,
                "failure": failure * 1.0,
                "collision": crash * 1.0,
                "at_fault_collision": crash * 1.0,
                "offroad": (failure & ~crash) * 1.0,
                "first_at_fault_step": np.where(crash, rng.integers(11, 91, scenes), np.nan),
                **{f"drift_{t}s": ade * (t / 4) ** 2 for t in range(1, 9)},
                "fde": ade * (1 if planned else 4),
            }
            parts.append(rows(name, mode, tags=tags, plan_source="trajectory" if planned else "", **columns))
    return pd.concat(parts, ignore_index=True)


def run(episodes, folder=None, declared=DECLARED, **info):
    """A run without drives."""
    metrics = [asdict(metric) for metric in declared.values()]
    defaults = {"metric_version": 1, "settings": {}, "versions": {}, "unreadable": [], "metrics": metrics}
    return Results(episodes, defaults | info, folder)
