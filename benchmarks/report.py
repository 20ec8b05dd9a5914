"""The report, for the demo's run and for one the size of WOMD's validation split."""

import dataclasses
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import olcl_gym
from benchmarks.harness import Result, seconds
from olcl_gym.eval.report import write_report
from olcl_gym.eval.results.finished_run import Results

SCENES = 44_000


def enlarged(run: Results) -> Results:
    """The run repeated under new scene ids. Numbers are jittered, since ties would make ranking cheap."""
    copies = SCENES // run.episodes["scenario_id"].nunique()
    episodes = run.episodes.loc[np.tile(run.episodes.index, copies)].reset_index(drop=True)
    episodes["scenario_id"] += "-" + pd.Series(episodes.index // len(run.episodes)).astype(str)
    rng = np.random.default_rng(0)
    for metric in run.info["metrics"]:
        if metric["kind"] == "number" and metric["unit"]:
            episodes[metric["name"]] *= rng.uniform(0.95, 1.05, len(episodes))
    return dataclasses.replace(run, episodes=episodes)


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        small = olcl_gym.evaluate(out=folder / "run", report=False, progress=False)
        name = f"report, {small.episodes['policy'].nunique()} policies × 3 modes"
        yield Result(f"{name} × 200 scenes", seconds(lambda: write_report([small], folder, 0), 2), "s")
        yield Result("the same with 3 videos", seconds(lambda: write_report([small], folder, 3), 2), "s")

        large = enlarged(small)
        start = time.perf_counter()
        page = write_report([large], folder, videos=0)
        yield Result(f"{name} × {SCENES:,} scenes", time.perf_counter() - start, "s", at_most=60)
        yield Result("the size of that page", page.stat().st_size / 1e6, "MB", at_most=25)
