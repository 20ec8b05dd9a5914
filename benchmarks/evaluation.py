"""How fast `olcl eval` is, from the start of the process to its exit. Episodes include log_replay's."""

import contextlib
import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

import olcl_gym
from benchmarks.harness import Result, repeated_real_set, seconds
from olcl_gym.agents.adapters import as_policy
from olcl_gym.metrics import FAMILIES

OLCL_EVAL = [sys.executable, "-c", "from olcl_gym.eval.cli import main; main()", "eval"]
FOUR_FAMILIES = ["--policy", "idm", "--metrics", ",".join(FAMILIES), "--no-report"]
SCENES = 4400


class Cost(NamedTuple):
    """What a command and its workers used."""

    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of their resident memory, added up


def cost_of(*arguments: Any) -> Cost:
    """Run `olcl eval`."""
    start, before, peak = time.perf_counter(), sum(psutil.Process().cpu_times()[2:4]), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen([*OLCL_EVAL, *map(str, arguments)], stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children()]))
            time.sleep(0.1)
        output.seek(0)
        if process.returncode:
            raise RuntimeError(output.read())
    return Cost(time.perf_counter() - start, sum(psutil.Process().cpu_times()[2:4]) - before, peak / 2**20)


def _users_policies(store: Path) -> Iterator[Result]:
    def coast(observation: np.ndarray) -> np.ndarray:
        return np.zeros((*observation.shape[:-1], 2), np.float32)

    for name, policy in ("one observation at a time", coast), ("batched", as_policy(coast, batched=True)):
        arguments = {"metrics": FAMILIES, "limit": 128, "progress": False}
        taken = seconds(functools.partial(olcl_gym.evaluate, policy, store, **arguments), repeats=2)
        yield Result(f"evaluate, a Python function, {name}, one process", 6 * 128 / taken, "episodes/s")


def run() -> Iterator[Result]:
    """The runner's figures, with warm kernels."""
    with tempfile.TemporaryDirectory() as scratch:
        store, out = (
            repeated_real_set(Path(scratch, "real.olcl"), SCENES),
            ["--out", f"{scratch}/run", "--overwrite"],
        )
        cost_of("--limit", 5, *out)
        yield Result("make demo, peak memory", cost_of(*out).megabytes, "MB")
        yield Result("make demo without the report", cost_of(*out, "--no-report").seconds, "s")
        yield Result("olcl eval, one scene", cost_of(*out, *FOUR_FAMILIES, "--limit", 1).seconds, "s")
        for name, more, target in (
            ("the four families", [], 1000),
            ("the four families, one process", ["--workers", 1], None),
            ("every default metric", ["--metrics", "default"], None),
        ):
            cost = cost_of("--scenarios", store, *out, *FOUR_FAMILIES, *more)
            yield Result(
                f"olcl eval, idm, three modes, {name}", 6 * SCENES / cost.seconds, "episodes/s", target
            )
        yield from _users_policies(store)
