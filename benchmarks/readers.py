"""How fast scenes are opened, read and packed. Reading includes the checks, the route and the tags."""

import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import DATA, REAL_SET, Result, real_scenarios, seconds
from olcl_gym.scenarios import ScenarioSource, check_scenario, open_scenarios, pack_scenarios
from olcl_gym.scenarios.codec import encode

WOMD_VALIDATION = 44_000  # scenes


def _ms_per_scene(source: ScenarioSource, repeats: int = 3) -> float:
    return 1000 * seconds(lambda: sum(1 for _ in source), repeats) / len(source)


def _formats() -> Iterator[Result]:
    records = DATA / "womd" / "tfrecord"
    for name, path, target in (
        ("WOMD Scenario proto", records / "*scenario*", 25.0),
        ("WOMD tf.Example", records / "*example*", 25.0),
        ("ScenarioNet pickle", REAL_SET, None),
        ("GPUDrive JSON", DATA / "womd" / "gpudrive", None),
    ):
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # the one tf.Example is full
            taken = _ms_per_scene(open_scenarios(path))
        yield Result(f"Read a {name}", taken, "ms", at_most=target)


def _store(folder: Path) -> Iterator[Result]:
    path, scenes = folder / "real.olcl", real_scenarios()
    taken = seconds(lambda: pack_scenarios(REAL_SET, path, overwrite=True), repeats=1)
    yield Result("Pack ScenarioNet pickles, one process", len(scenes) / taken, "scenes/s")
    yield Result("Read a packed scene", _ms_per_scene(open_scenarios(path), 20), "ms", at_most=0.2)
    sizes = [len(encode(scene)) for scene in scenes]
    yield Result("Size of the median packed scene", float(np.median(sizes)) / 1000, "KB", at_most=150)
    taken = seconds(lambda: list(map(check_scenario, scenes)))
    yield Result("Check a scene with its full map", 1000 * taken / len(scenes), "ms")


def _large_folder(folder: Path) -> Iterator[Result]:
    original = folder / "original"
    original.write_bytes(min(REAL_SET.iterdir()).read_bytes())
    (folder / "many").mkdir()
    for index in range(WOMD_VALIDATION):
        os.link(original, folder / "many" / f"{index}.pkl")
    start = time.perf_counter()
    source = open_scenarios(folder / "many")
    source[source.draw(np.random.default_rng(0))]
    yield Result(f"Open {WOMD_VALIDATION:,} files and read one at random", time.perf_counter() - start, "s")


def run() -> Iterator[Result]:
    """Every reader's figures."""
    yield from _formats()
    with tempfile.TemporaryDirectory() as scratch:
        yield from _store(Path(scratch))
        yield from _large_folder(Path(scratch))
