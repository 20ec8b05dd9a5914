"""What every benchmark shares. A benchmark module has a `run()` that yields `Result`s."""

import functools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

DATA = Path(os.environ.get("OLCL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
REAL_SET = DATA / "womd" / "scenarionet"


@dataclass(frozen=True)
class Result:
    """One measured figure, and its target if it has one."""

    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The shortest wall time of `work`, after one call to warm up."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@functools.cache
def real_scenarios() -> list:
    """The 120 WOMD scenes that the targets refer to."""
    from olcl_gym.scenarios import open_scenarios

    return list(open_scenarios(REAL_SET))
