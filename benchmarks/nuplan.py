"""How fast nuPlan and NAVSIM scenes are found and read, in files as large as the real ones.

The tests' writer makes the files. The map is real WOMD maps side by side, until it has as many lane
connectors as Las Vegas, with a point every 25 cm. The log lasts 400 s, and has only its keys as indexes.
"""

import dataclasses
import os
import pickle
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import shapely

from benchmarks.harness import DATA, REAL_SET, Result, seconds
from olcl_gym.scenarios import ScenarioSource, choose, open_scenarios, with_details
from olcl_gym.scenarios.id_lists import read_id_list
from olcl_gym.scenarios.readers.nuplan import city, navsim
from tests.scenarios.nuplan import write
from tests.scenarios.nuplan.write_map import City, Roads

CONNECTORS, FRAMES, LIGHTS = 2544, 8000, 40
VALIDATION_LOGS = 1381
LAS_VEGAS = "us-nv-las-vegas-strip"
VAL14 = DATA / "nuplan" / "splits" / "val14_split.yaml"
_APART = 250.0  # m between WOMD maps
_LIFETIME = 120  # frames for which an object is tracked


def _write_city(folder: Path) -> list[write.Log]:
    """Write the map, and return a short log in each of its parts."""
    _, epsg, corner = write.CITIES[LAS_VEGAS]
    layers, logs = City(epsg), []
    for number, scenario in enumerate(map(with_details, open_scenarios(REAL_SET))):
        shift = np.add(corner, [_APART * (number % 3), _APART * (number // 3), 0])
        logs.append(write.make_log("", LAS_VEGAS, scenario, Roads(layers, scenario, shift[:2]), shift))
        if len(layers.rows["lane_connectors"]) >= CONNECTORS:
            break
    for name in ("baseline_paths", "boundaries"):
        for row in layers.rows[name].values():
            row["geom"] = shapely.segmentize(row["geom"], 0.25)
    write.write_maps(folder / "maps", {LAS_VEGAS: layers})
    return logs


def _write_log(folder: Path, parts: list[write.Log], crowd: int) -> list[str]:
    """Write the short logs end to end, with `crowd` boxes in each frame. Returns a token in each."""
    length, rng = len(parts[0].times), np.random.default_rng(0)
    ego = np.resize(np.vstack([part.ego for part in parts]), (FRAMES, 9))
    starts = range(0, FRAMES - length, length)
    lights = [lane for part in parts for lane in part.lights][:LIGHTS]
    log = dataclasses.replace(
        parts[0],
        name=f"2021.06.06.00.00.00_veh-01_00000_{crowd:05}",
        times=parts[0].times[0] + 50_000 * np.arange(FRAMES),
        ego=ego,
        boxes=np.empty((0, FRAMES, 9)),
        categories=[],
        lights=dict.fromkeys(lights, ["red"] * FRAMES),
        tags={frame: ["stationary", "on_intersection"] for frame in range(FRAMES)},
        scene_starts=tuple(starts),
        indexed=False,
    )
    write.write_database(log, path := folder / f"{log.name}.db")
    frames, slots = np.divmod(np.arange(FRAMES * crowd), crowd)
    tracks = slots + crowd * ((frames + slots) // _LIFETIME)
    names = [log.track_token(track) for track in range(tracks.max() + 1)]
    places = ego[frames, :2] + rng.uniform(-60, 60, (len(names), 2))[tracks]
    tokens = [log.frame_token(frame) for frame in range(FRAMES)]
    routes = [" ".join(map(str, part.roadblocks)) for part in parts * 2]
    db = sqlite3.connect(path)
    db.executemany(
        "INSERT INTO track VALUES (?, ?, 1, 1, 1)", ((name, write.token("vehicle")) for name in names)
    )
    db.executemany(
        "INSERT INTO lidar_box VALUES "
        "(?1, ?2, ?3, ?1, ?1, ?4, ?5, 606.3, 1.9, 4.6, 1.6, 0.3, 0.2, 0.1, 0.7, 0.9)",
        (
            (row.to_bytes(8), tokens[frame], names[track], x, y)
            for row, (frame, track, (x, y)) in enumerate(
                zip(frames.tolist(), tracks.tolist(), places.tolist(), strict=True)
            )
        ),
    )
    db.executemany(
        "UPDATE scene SET roadblock_ids = ? WHERE token = ?",
        zip(routes, map(log.scene_token, starts), strict=False),
    )
    db.commit()
    db.close()

    pickled = write.navsim_frames(log)
    for frame, saved in zip(range(0, FRAMES, 10), pickled, strict=True):
        rows = slice(frame * crowd, (frame + 1) * crowd)
        saved["roadblock_ids"] = routes[frame // length].split()
        saved["anns"] = {
            "gt_boxes": np.column_stack([places[rows] - ego[frame, :2], np.ones((crowd, 5))]),
            "gt_names": np.array(["generic_object"] * crowd),
            "gt_velocity_3d": np.ones((crowd, 3)),
            "instance_tokens": [f"{row:016x}" for row in range(rows.start, rows.stop)],
            "track_tokens": [names[track].hex() for track in tracks[rows]],
        }
    path.with_suffix(".pkl").write_bytes(pickle.dumps(pickled, 5))
    return [tokens[start + write.ANCHOR].hex() for start in starts]


def _once(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _ms_per_scene(source: ScenarioSource) -> float:
    return 1000 * seconds(lambda: sum(1 for _ in source), repeats=3) / len(source)


def _reading(folder: Path, parts: list[write.Log]) -> Iterator[Result]:
    tokens = _write_log(folder, parts, 100)
    (database,), (pickled,) = folder.glob("*.db"), folder.glob("*.pkl")
    path = str(next(folder.glob(f"maps/{LAS_VEGAS}/*/map.gpkg")))
    yield Result("Parse a nuPlan map of the size of Las Vegas", _once(lambda: city.load_city(path)), "s")
    city._loaded.cache_clear()
    yield Result("Load that map from the cache", _once(lambda: city.load_city(path)), "s")
    open_scenarios(pickled).filter(ids=open_scenarios(pickled).read_id(1))[0]  # loads the kernels
    navsim._loaded.cache_clear()
    source = open_scenarios(database).filter(ids=tokens)
    yield Result("Read the first scene of a nuPlan log, which indexes it", _once(lambda: source[0]), "s")
    yield Result("Read a nuPlan scene, 100 boxes a frame", _ms_per_scene(source), "ms", at_most=100)
    source = open_scenarios(f"navsim:{database}").filter(ids=tokens)
    yield Result("Read a NAVSIM scene from a nuPlan log", _ms_per_scene(source), "ms")
    source = open_scenarios(pickled)[1:4]
    yield Result("Read the first scene of a NAVSIM pickle", _once(lambda: source[0]), "s")
    yield Result("Read another scene of that pickle", _ms_per_scene(source), "ms")
    (folder / "crowded").mkdir()
    tokens = _write_log(folder / "crowded", parts, 250)
    source = open_scenarios(next(folder.glob("crowded/*.db"))).filter(ids=tokens)
    yield Result("Read a nuPlan scene, 250 boxes a frame", _ms_per_scene(source), "ms")


def _choosing(folder: Path) -> Iterator[Result]:
    """One log has Val14's tokens, and the others are links to one file, which the page cache holds."""
    logs, (database,) = folder / "val", folder.glob("*.db")
    logs.mkdir()
    for number in range(1, VALIDATION_LOGS):
        os.link(database, logs / f"2021.06.06.00.00.00_veh-01_{number:05}_99999.db")
    db = sqlite3.connect(shutil.copy(database, logs))
    rows = enumerate(read_id_list(VAL14)[0], 200)
    db.executemany(
        "UPDATE lidar_pc SET token = ? WHERE rowid = ?", ((bytes.fromhex(name), row) for row, name in rows)
    )
    db.commit()
    db.close()
    for when in ("for the first time", "again"):
        taken = _once(lambda: choose(logs, ids_file=VAL14))
        yield Result(f"Find Val14 in {VALIDATION_LOGS:,} logs {when}", taken, "s")


def run() -> Iterator[Result]:
    """The figures, with a cache folder that starts empty."""
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, NUPLAN_MAPS_ROOT=""):
        folder = Path(scratch)
        cache = SimpleNamespace(user_cache_path=lambda _: folder / "cache")
        with mock.patch("olcl_gym.scenarios.index_cache.platformdirs", cache):
            yield from _reading(folder, _write_city(folder))
            yield from _choosing(folder)
