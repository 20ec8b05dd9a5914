"""How fast scenes are opened, read and packed. Reading includes the checks, the route and the tags."""

import dataclasses
import itertools
import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import DATA, REAL_SET, Result, real_scenarios, seconds
from olcl_gym.scenarios import (
    ScenarioSource,
    Track,
    check_scenario,
    make_scenario,
    open_scenarios,
    pack_scenarios,
    viewpoints,
)
from olcl_gym.scenarios.codec import encode
from olcl_gym.scenarios.details import with_drivable_areas, with_lane_details
from olcl_gym.scenarios.layout.blocks import to_block
from olcl_gym.scenarios.layout.build import lay_out
from olcl_gym.scenarios.store import write_store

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
    sizes = [len(encode(scene)) + len(to_block(lay_out(scene))) for scene in scenes]
    yield Result("Size of the median packed scene", float(np.median(sizes)) / 1000, "KB", at_most=300)
    taken = seconds(lambda: list(map(check_scenario, scenes)))
    yield Result("Check a scene with its full map", 1000 * taken / len(scenes), "ms")


def _details() -> Iterator[Result]:
    scenes = real_scenarios()
    for name, derive in (("lane details", with_lane_details), ("drivable areas", with_drivable_areas)):
        derive(scenes[0].road_map)
        taken = seconds(lambda derive=derive: [derive(scene.road_map) for scene in scenes], repeats=1)
        yield Result(f"Derive a scene's {name}", 1000 * taken / len(scenes), "ms")
    yield Result("Make a viewpoint of a scene in memory", _ms_per_scene(viewpoints(scenes[:20]), 1), "ms")


def _large_store(folder: Path) -> Iterator[Result]:
    path, small = folder / "large.olcl", make_scenario("small", Track.straight(0, 0, 10))
    payloads = [encode(dataclasses.replace(small, tags=scene.tags)) for scene in real_scenarios()]
    ids = [f"{index:016x}" for index in range(WOMD_VALIDATION)]
    with path.open("wb") as stream:
        write_store(stream, zip(ids, itertools.cycle(payloads), itertools.repeat(b"")))
    for name, work in (
        ("Open", lambda: len(open_scenarios(path))),
        ("Choose a tag in", lambda: open_scenarios(path).filter(tags="left_turn")),
        ("Choose 11,000 ids in", lambda: open_scenarios(path).filter(ids=ids[::4])),
    ):
        yield Result(f"{name} a store of {WOMD_VALIDATION:,} scenes", 1000 * seconds(work), "ms")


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
    yield from _details()
    with tempfile.TemporaryDirectory() as scratch:
        yield from _store(Path(scratch))
        yield from _large_store(Path(scratch))
        yield from _large_folder(Path(scratch))
