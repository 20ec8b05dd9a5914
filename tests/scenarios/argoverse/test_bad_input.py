"""Damaged, incomplete and oversized Argoverse 2 files are refused by name. None harms the engine."""

import collections
import gzip
import json
import random
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from olcl_gym.errors import ScenarioError
from olcl_gym.metrics.official import score_plans
from olcl_gym.scenarios import open_scenarios, pack_scenarios
from tests.scenarios import fuzz
from tests.scenarios.argoverse import samples


def refused(path, message):
    source = open_scenarios(path)
    assert len(source) == 1
    with pytest.raises(ScenarioError, match=message) as caught:
        source[0]
    assert str(caught.value).startswith(source.locate(0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table[table["observed"]], "no future.*test split"),
        (lambda table: table[table["track_id"] != "AV"], "no ego"),
        (lambda table: table[(table["track_id"] != "AV") | (table["timestep"] != 12)], "ego is missing"),
        (lambda table: table[table["timestep"] < 15].assign(observed=False), "no future"),
        (lambda table: table.drop(columns="heading"), "lacks the column 'heading'"),
        (lambda table: table[:0], "no rows"),
        (lambda table: pd.concat([table, table]), "two rows for one step"),
        (lambda table: table.assign(position_x=np.inf), "NaN or infinite"),
        (lambda table: table.assign(position_x=np.nan), "'position_x' has empty cells"),
        (lambda table: table.assign(position_x="east"), "'position_x' must hold numbers"),
        (lambda table: table.assign(timestep=table["timestep"] / 10), "whole numbers"),
        (lambda table: table.assign(timestep=table["timestep"] - 1), "steps start at 0"),
        (lambda table: table.assign(timestep=table["timestep"] * 10**9), "steps is over the limit"),
    ],
)
def test_a_faulty_forecasting_table(tmp_path, change, message):
    refused(samples.write_forecasting(tmp_path, table=change(samples.forecasting_table())), message)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("labels", lambda table: table.assign(timestamp_ns=table["timestamp_ns"] + 10**12), "same log"),
        (
            "labels",
            lambda table: table.assign(timestamp_ns=table["timestamp_ns"] + table.index),
            "0.1 s apart",
        ),
        ("labels", lambda table: table.assign(qw=0.0, qz=0.0), "quaternion"),
        ("labels", lambda table: table.assign(length_m=-1.0), "a size"),
        ("poses", lambda table: table[:1], "only one pose"),
    ],
)
def test_a_faulty_sensor_table(tmp_path, name, change, message):
    refused(samples.write_log(tmp_path, **{name: change(getattr(samples, f"{name}_table")())}), message)


@pytest.mark.parametrize(
    ("pattern", "missing", "changed"),
    [
        ("scene/*.parquet", "No such file", "Parquet"),
        ("scene/*.json", "lacks this file, which holds its map", "log_map_archive_scene.json"),
        ("log/city*", "No such file", "Feather"),
        ("log/annotations*", "test split", "annotations.feather.*Feather"),
        ("log/map/log_map*", "lacks this file, which holds its map", "log_map_archive_log_"),
    ],
)
def test_a_missing_or_damaged_file(tmp_path, pattern, missing, changed):
    samples.write_forecasting(tmp_path), samples.write_log(tmp_path)
    (path,), folder = tmp_path.glob(pattern), tmp_path / pattern.split("/")[0]
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    refused(folder, f"{changed}.*cut short")
    for content_now, message in (
        (b"", "empty"),
        (gzip.compress(content), "gzip"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ):
        path.write_bytes(content_now)
        refused(folder, message)
    with path.open("wb") as stream:
        stream.truncate(2**30)
    refused(folder, "over the limit")
    path.unlink()
    refused(folder, missing)
    report = pack_scenarios(tmp_path, tmp_path / "rest.olcl")
    assert (report.packed, len(report.unreadable)) == (1, 1)


def test_a_renamed_table_names_the_fix(tmp_path):
    refused(samples.write_forecasting(tmp_path).rename(tmp_path / "mine.parquet"), "keep their names")


@pytest.mark.parametrize("kind", ["rows", "text"])
def test_compressed_bombs_are_refused_unopened(tmp_path, kind):
    column = np.zeros(10**7) if kind == "rows" else ["x" * 70 * 2**20]
    bomb, table, log = (
        pa.table({"track_id": column}),
        samples.write_forecasting(tmp_path),
        samples.write_log(tmp_path),
    )
    pyarrow.parquet.write_table(bomb, table, compression="zstd", write_statistics=False)
    for compression in "zstd", "lz4":
        pyarrow.feather.write_feather(bomb, log / "annotations.feather", compression=compression)
        for path in table, log:
            refused(path, "over the limit")


def test_one_long_text_in_every_row_takes_its_memory_once(tmp_path):
    table = pd.concat([samples.forecasting_table()] * 100)
    kinds = pa.DictionaryArray.from_arrays(np.zeros(len(table), np.int32), ["x" * 2**20])
    bomb, path = pa.Table.from_pandas(table.drop(columns="object_type")), samples.write_forecasting(tmp_path)
    pyarrow.parquet.write_table(
        bomb.append_column("object_type", kinds), path, store_schema=False, write_statistics=False
    )
    refused(path, "two rows for one step")  # written out, the column would take 40 GB


def mutated(folder, seeds):
    """Read a scene with one mutated file for each seed. Anything but a scene or a named error is raised."""
    samples.write_forecasting(folder, compression=None), samples.write_log(folder, compression="uncompressed")
    samples.write_log(folder, "packed")
    patterns = "*/*.parquet", "*/city*", "*/annotations*", "scene/*.json", "scene/*.json"
    paths, outcomes = (
        [path for pattern in patterns for path in sorted(folder.glob(pattern))],
        collections.Counter(),
    )
    for seed in seeds:
        rng, start = random.Random(seed), time.process_time()
        path = rng.choice(paths)
        content = path.read_bytes()
        if path.suffix == ".json" and rng.random() < 0.8:
            path.write_text(json.dumps(fuzz.mutate_value(samples.archive(), rng, fuzz.ODD_VALUES)))
        else:
            path.write_bytes(fuzz.mutate_bytes(content, rng))
        try:
            scene = open_scenarios(path)[0]
            fuzz.drive(scene)
            if scene.tracks.valid[0, :51].sum() == 51:
                score_plans(scene, np.zeros((40, 3)))
            outcomes["read"] += 1
        except ScenarioError as error:
            assert str(error).startswith(str(path.parent)), seed
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        path.write_bytes(content)
        outcomes["slowest ms"] = max(outcomes["slowest ms"], round(1000 * (time.process_time() - start)))
    return outcomes


def test_mutated_files(tmp_path):
    outcomes = mutated(tmp_path, range(150))
    assert min(outcomes["read"], outcomes["refused"]) > 20
