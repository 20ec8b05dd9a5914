"""A bad log or map gets an error that names it, and can neither run code nor hang us."""

import contextlib
import dataclasses
import os
import pickle
import re
import shutil
import sqlite3
import struct
import sys

import fsspec
import numpy as np
import pytest

from olcl_gym.errors import OlclError, ScenarioError
from olcl_gym.scenarios import choose, open_scenarios
from olcl_gym.scenarios.locations import File
from olcl_gym.scenarios.readers import sqlite
from tests.scenarios.nuplan import fuzz
from tests.scenarios.nuplan.write import navsim_frames

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
NEW_OBJECTS = f"SELECT randomblob(8), lidar_pc_token, randomblob(8) FROM lidar_box, ({ENDLESS} LIMIT 4)"


@pytest.fixture
def files(written, tmp_path):
    """A copy of one log, with its database, its map and what the writer had."""
    folder, log = written[0], written[1][2]
    shutil.copytree(folder / "maps", tmp_path / "maps")
    database = shutil.copy(next(folder.rglob(f"{log.name}.db")), tmp_path / f"{log.name}.db")
    return database, next(tmp_path.glob(f"maps/{log.city}/*/map.gpkg")), log


def execute(path, script):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def refused(path, message):
    source = open_scenarios(path)
    with pytest.raises(ScenarioError, match=f"^{re.escape(str(path))}.*{message}"):
        source[0]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("DROP TABLE lidar_pc", "no nuPlan log: it lacks the table lidar_pc"),
        ("ALTER TABLE lidar_box RENAME yaw TO heading", "lidar_box lacks the column yaw"),
        (
            f"DROP TABLE category; CREATE VIEW category AS SELECT i AS token, i AS name FROM ({ENDLESS})",
            "lacks the table category",
        ),
        (
            "DROP TABLE category; CREATE VIRTUAL TABLE category USING fts4(token, name)",
            "lacks the table category",
        ),
        ("ALTER TABLE log ADD huge AS (zeroblob(1e9))", "computes a column"),
        ("UPDATE lidar_pc SET token = hex(token)", "not the eight bytes"),
        ("DELETE FROM ego_pose WHERE rowid = 101", "ego pose is missing"),
        ("DELETE FROM track", "track or category is missing"),
        ("UPDATE ego_pose SET x = NULL", "NaN or infinite"),
        ("UPDATE lidar_box SET width = -1", "a size that is NaN, negative"),
        (
            f"INSERT INTO lidar_box (token, lidar_pc_token, track_token) {NEW_OBJECTS}",
            "objects is over the limit",
        ),
        ("DELETE FROM lidar_pc WHERE rowid < 50", "too near the log's start"),
        ("DELETE FROM lidar_pc WHERE rowid BETWEEN 200 AND 240", "a gap of 2.[12] s"),
        ("UPDATE log SET map_version = '../us-ma-boston'", "is not among these: us-nv"),
        ("UPDATE log SET map_version = 'us-ma-boston'", "nowhere near a road of the map us-ma-boston"),
        (
            "UPDATE scene SET roadblock_ids = replace(hex(zeroblob(3000)), '00', '1 ')",
            "roadblocks in a route",
        ),
    ],
)
def test_a_faulty_database_is_named(files, script, message):
    execute(files[0], script)
    refused(files[0], message)


NESTED = (
    b"GP\0\1\0\0\0\0"
    + struct.pack("<BII", 1, 6, 2)
    + struct.pack("<BII", 1, 3, 0)
    + struct.pack("<BII", 1, 6, 1) * 50_000
)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("DELETE FROM gpkg_geometry_columns WHERE table_name = 'boundaries'", "lacks the layer boundaries"),
        ("UPDATE meta SET value = '+init=/etc/passwd:x'", "lacks a plain projectedCoordSystem"),
        ("UPDATE meta SET value = 'epsg:99999'", "projection epsg:99999 is unknown"),
        ("UPDATE baseline_paths SET geom = substr(geom, 1, 70)", "a geometry is damaged"),
        ("UPDATE boundaries SET geom = (SELECT geom FROM lanes_polygons)", "of the wrong type"),
        pytest.param(f"UPDATE lanes_polygons SET geom = x'{NESTED.hex()}'", "of the wrong type", id="nested"),
    ],
)
def test_a_faulty_map_is_named(files, script, message):
    execute(files[1], script)
    refused(files[0], f"its map {re.escape(str(files[1]))}: .*{message}")


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize(
    ("size", "message"), [(0, "empty"), (50, "damaged"), (30_000, "cut short or damaged")]
)
def test_a_cut_database_or_map_is_reported(files, which, size, message):
    os.truncate(files[which], size)
    refused(files[0], message)


def test_a_query_that_does_not_end_is_stopped(files):
    with (
        pytest.raises(ScenarioError, match="interrupted"),
        sqlite.opened(File(str(files[0])), "log") as database,
    ):
        database.rows(
            "log", ["token"], 1, "(SELECT count(*) FROM lidar_pc, lidar_box, ego_pose, lidar_box AS b)"
        )


def test_missing_maps_say_how_to_name_them(files, tmp_path, monkeypatch):
    database, city, log = files
    (tmp_path / "maps").rename(tmp_path / "elsewhere")
    refused(database, "Set NUPLAN_MAPS_ROOT to the folder that holds nuplan-maps-v1.0.json")
    monkeypatch.setenv("NUPLAN_MAPS_ROOT", str(tmp_path))
    refused(database, "lacks nuplan-maps-v1.0.json; set NUPLAN_MAPS_ROOT")
    monkeypatch.setenv("NUPLAN_MAPS_ROOT", str(tmp_path / "elsewhere"))
    source = open_scenarios(database)
    monkeypatch.delenv("NUPLAN_MAPS_ROOT")  # as on a worker elsewhere
    assert pickle.loads(pickle.dumps(source))[0].id == log.id
    shutil.rmtree(tmp_path / "elsewhere" / log.city)
    with pytest.raises(ScenarioError, match=f"{city.name} is missing"):
        source[0]


def test_without_pyproj_the_error_names_the_extra(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyproj", None)
    with pytest.raises(OlclError, match=r"\[nuplan\]"):
        open_scenarios(files[0])[0]


def test_a_missing_token_says_which_logs_were_searched(files, written, tmp_path):
    (tmp_path / "2021.06.06.00.00.00_veh-02_00000_00100.db").write_bytes(files[0].read_bytes()[:9000])
    with pytest.raises(
        ScenarioError, match=r"3 of the 4 ids.*these 2 logs.*1 of the logs are unreadable.*veh-02"
    ):
        choose(tmp_path, ids_file=written[0] / "nuplan.yaml")
    execute(files[0], "UPDATE lidar_pc SET token = x'00' WHERE rowid = 1")
    with pytest.raises(ScenarioError, match="not the eight bytes"):
        open_scenarios(files[0]).filter(ids=files[2].id)
    with pytest.raises(ScenarioError, match="NAVSIM's logs do not hold"):
        choose(written[0] / "navsim_logs", ids_file=written[0] / "nuplan.yaml")
    with pytest.raises(ScenarioError, match="no frame with this token"):
        open_scenarios(f"nuplan@{'0' * 16}:{files[0]}")[0]


def test_a_log_without_tags_says_how_to_choose_its_frames(files):
    execute(files[0], "DELETE FROM scenario_tag")
    with pytest.raises(ScenarioError, match=f"{files[0].name}: no frame .* choose frames with --ids"):
        len(open_scenarios(files[0]))
    assert open_scenarios(files[0]).filter(ids=files[2].id)[0].num_steps == 221


def test_other_databases_in_a_folder_are_passed_over(files, tmp_path):
    execute(tmp_path / "study.db", "CREATE TABLE trials (number)")
    (tmp_path / "Thumbs.db").write_bytes(b"\xd0\xcf\x11\xe0")
    assert len(open_scenarios(tmp_path)) == 1
    refused(files[1], "no nuPlan log")


def test_a_database_at_a_url_must_be_copied(files):
    fsspec.filesystem("memory").pipe("/nuplan/log.db", files[0].read_bytes())
    refused("memory:///nuplan/log.db", "copy it to this machine")


class Code:
    def __reduce__(self):
        return os.getcwd, ()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cams": Code()}, "which is code"),
        ({"anns": None}, "has no boxes"),
        ({"token": "x"}, "16 hexadecimal digits"),
        ({"timestamp": 0}, "half a second apart"),
        ({"ego2global_rotation": np.zeros(4)}, "NaN or infinite"),
    ],
)
def test_a_faulty_pickle_is_named(files, change, message):
    frames = [
        frame | change for frame in navsim_frames(dataclasses.replace(files[2], times=files[2].times[:200]))
    ]
    (path := files[0].with_suffix(".pkl")).write_bytes(pickle.dumps(frames))
    refused(path, message)


def test_a_cut_or_huge_pickle_is_refused(files):
    (path := files[0].with_suffix(".pkl")).write_bytes(pickle.dumps(navsim_frames(files[2]))[:50_000])
    refused(path, "cut short")
    os.truncate(path, 2**30)
    refused(path, "bytes in one log is over the limit")


def test_damaged_files_give_a_checked_scene_or_a_named_error(tmp_path):
    outcomes = fuzz.run(tmp_path, range(80))
    assert min(outcomes["read"], outcomes["refused"]) > 10
