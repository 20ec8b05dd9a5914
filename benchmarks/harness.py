"""What every benchmark shares. A benchmark module has a `run()` that yields `Result`s."""

import dataclasses
import functools
import os
import random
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


def repeated_real_set(path: Path, count: int) -> Path:
    """Pack the real set again and again. Each copy has its own id and map key, so copies share no cache."""
    from olcl_gym.scenarios.codec import encode
    from olcl_gym.scenarios.layout.blocks import to_block
    from olcl_gym.scenarios.layout.build import lay_out
    from olcl_gym.scenarios.store import write_store

    originals = [(encode(scenario), lay_out(scenario)) for scenario in real_scenarios()]

    def copy(number: int) -> tuple[str, bytes, bytes]:
        encoded, layout = originals[number % len(originals)]
        shared = dataclasses.replace(layout.shared, map_key=random.Random(number).getrandbits(63))
        return f"scene-{number}", encoded, to_block(layout._replace(shared=shared))

    with path.open("wb") as file:
        write_store(file, map(copy, range(count)))
    return path
