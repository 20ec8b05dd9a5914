"""How fast Argoverse 2's scenes are found and read. Reading includes the checks, the route and the tags."""

import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import DATA, Result, seconds
from olcl_gym.scenarios import open_scenarios

SCENES, TRAINING_SPLIT = 10_000, 200_000


def _slowest_ms(path: Path) -> float:
    source = open_scenarios(path)
    return 1000 * max(seconds(lambda index=index: source[index]) for index in range(len(source)))  # type: ignore[misc]


def run() -> Iterator[Result]:
    yield Result(
        "Read a forecasting scene, the slowest", _slowest_ms(DATA / "av2" / "forecasting"), "ms", at_most=50
    )
    yield Result("Read a sensor log, the slowest", _slowest_ms(DATA / "av2" / "sensor"), "ms")
    with tempfile.TemporaryDirectory() as split:
        for name in (str(uuid.UUID(int=number)) for number in range(SCENES)):
            Path(split, name).mkdir()
            Path(split, name, f"scenario_{name}.parquet").touch()
            Path(split, name, f"log_map_archive_{name}.json").touch()
        taken = seconds(lambda: open_scenarios(split).find(name), 2) * TRAINING_SPLIT / SCENES
        yield Result(
            f"Open a split and find one scene, scaled from {SCENES:,} to {TRAINING_SPLIT:,}", taken, "s"
        )
