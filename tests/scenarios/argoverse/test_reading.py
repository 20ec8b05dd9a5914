"""Argoverse 2's files, as users have them. Expected values are closed forms, or the `av2` package's."""

import json
import os
import pickle
import subprocess
from pathlib import Path

import fsspec
import numpy as np
import pytest
import shapely

import olcl_gym
from olcl_gym.scenarios import (
    FeatureKind,
    ObjectKind,
    StaticKind,
    choose,
    open_scenarios,
    pack_scenarios,
    viewpoints,
)
from tests.scenarios.argoverse import samples

LEVER, TRIMMED = 1.339, 9


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("av2")
    for name in "first", "second":
        samples.write_forecasting(folder / "val", name)
    samples.write_log(folder / "sensor")
    return folder


def in_city(scene, track):
    return scene.tracks.position[scene.tracks.ids.index(track)] + scene.origin


def check_ego(scene, seconds):
    x, y, heading = samples.axle(seconds)
    centre = np.column_stack([x + LEVER * np.cos(heading), y + LEVER * np.sin(heading)])
    assert in_city(scene, "AV")[:, :2] == pytest.approx(centre, abs=1e-3)
    assert in_city(scene, "AV")[:, 2] == pytest.approx(samples.ground(centre[:, 0]) + 1.473 / 2, abs=0.03)
    assert scene.tracks.heading[0] == pytest.approx(heading, abs=1e-6)
    assert scene.tracks.velocity[0, 2:-2] == pytest.approx(np.gradient(centre, 0.1, axis=0)[2:-2], abs=1e-3)


def test_a_forecasting_scene(folder):
    scene = open_scenarios(folder / "val" / "first")[0]
    tracks, steps = scene.tracks, np.arange(TRIMMED, 100)
    assert (scene.id, tracks.ids, scene.num_steps) == ("first", ("AV", "71", "72", "73"), 91)
    check_ego(scene, steps / 10)
    assert tracks.valid[1].tolist() == (steps >= 20).tolist()
    assert in_city(scene, "71")[tracks.valid[1], 0] == pytest.approx(
        1000 + 0.8 * steps[steps >= 20], abs=1e-3
    )
    assert in_city(scene, "72")[0, 2] - tracks.size[2, 0, 2] / 2 == pytest.approx(
        samples.ground(1040), abs=0.02
    )
    assert tracks.kinds.tolist() == [ObjectKind.VEHICLE] * 2 + [ObjectKind.OTHER] * 2
    assert tracks.static_kinds[2:].tolist() == [StaticKind.CONE, StaticKind.GENERIC]
    assert tracks.scored.tolist() == [True, True, False, False]
    assert tracks.size[1, -1, 0] > 10


@pytest.mark.parametrize("name", ["annotations.feather", "annotations_with_ego.feather"])
def test_a_sensor_log(tmp_path, name):
    (scene,) = open_scenarios(samples.write_log(tmp_path, name=name))
    tracks, seconds = scene.tracks, np.arange(samples.LOG_STEPS) / 10
    assert (scene.id, tracks.ids) == ("log", ("AV", "truck", "ridden", "parked", "post"))
    check_ego(scene, seconds)
    x = 1070 - 9 * seconds
    assert in_city(scene, "truck") == pytest.approx(
        np.column_stack([x, 507 + 0 * x, samples.ground(x) + 1.5]), abs=1e-3
    )
    assert np.allclose(tracks.velocity[1], [-9, 0], atol=1e-3) and np.allclose(tracks.size[1], [7, 2.5, 3])
    assert np.allclose(tracks.heading[1], np.pi - 1e-3)
    assert tracks.kinds[2:].tolist() == [ObjectKind.CYCLIST, ObjectKind.OTHER, ObjectKind.OTHER]
    assert tracks.static_kinds[3:].tolist() == [StaticKind.GENERIC, StaticKind.BARRIER]


def test_a_sweep_without_labels_keeps_its_step(tmp_path):
    labels = samples.labels_table()
    labels = labels[labels["timestamp_ns"] != labels["timestamp_ns"][30]].sample(frac=1, random_state=0)
    (scene,) = open_scenarios(samples.write_log(tmp_path, labels=labels))
    check_ego(scene, np.arange(samples.LOG_STEPS) / 10)
    assert np.flatnonzero(~scene.tracks.valid[1]).tolist() == [30]


def test_the_map(folder):
    scene = open_scenarios(folder)[0]
    roads = scene.road_map

    def flat(line):
        return (line + scene.origin)[:, :2].round(3).tolist()

    assert roads.ids[:5].tolist() == [1, 2, 3, 4, 7]
    assert flat(roads.polyline(2)) == [[1080, 507], [1050, 507], [990, 507]]
    assert flat(roads.left_borders[2]) == [[1080, 505.25], [990, 505.25]]
    assert (roads.left_neighbours.tolist(), roads.right_neighbours.tolist()) == ([[0, 1]], [[1, 0]])
    assert (roads.successors.tolist(), np.flatnonzero(roads.in_junction).tolist()) == ([[0, 3]], [3])
    assert shapely.Polygon(flat(roads.polyline(4))).area == 33
    assert sorted(roads.kinds[5:7]) == [FeatureKind.LINE_BROKEN_WHITE, FeatureKind.LINE_DOUBLE_YELLOW]
    (outline,) = (shapely.LinearRing(flat(ring)) for ring in roads.drivable_areas)
    assert outline.is_ccw and shapely.Polygon(outline).equals(shapely.box(990, 498, 1110, 509))
    # The road goes on where the map is cut, so there is no edge across it.
    edges = [flat(roads.polyline(edge)) for edge in np.flatnonzero(roads.kinds == FeatureKind.EDGE_BOUNDARY)]
    assert sorted([edge[0], edge[-1]] for edge in edges) == [
        [[990, 498], [1110, 498]],
        [[1110, 509], [990, 509]],
    ]


def test_objects_stand_on_the_lane_that_runs_their_way(tmp_path):
    road = samples.archive()
    bridge = road["lane_segments"]["5"] = dict(road["lane_segments"]["4"], id=5, successors=[])
    for side, x in ("left", 1038), ("right", 1042):
        bridge[f"{side}_lane_boundary"] = [{"x": x, "y": y, "z": 28.0} for y in (480, 520)]
    scene = open_scenarios(samples.write_forecasting(tmp_path, road=road))[0]
    check_ego(scene, np.arange(TRIMMED, 100) / 10)


@pytest.mark.parametrize(
    ("pattern", "ids"),
    [
        ("", ["log", "first", "second"]),
        ("val/first/scenario_first.parquet", ["first"]),
        ("val/first/log_map_archive_first.json", ["first"]),
        ("val/*/*.parquet", ["first", "second"]),
        ("val/s*", ["second"]),
        ("sensor/log/annotations.feather", ["log"]),
        ("**/*.feather", ["log"]),
        ("**/*.json", ["log", "first", "second"]),
    ],
)
def test_any_of_a_scenes_files_opens_it_once(folder, pattern, ids):
    source = pickle.loads(pickle.dumps(open_scenarios(str(folder / pattern))))
    assert [scene.id for scene in source] == ids
    location, index = source.origin(-1)
    assert open_scenarios(location)[index].id == ids[-1]


def test_a_url(folder):
    memory = fsspec.filesystem("memory")
    memory.put(str(folder), "/av2", recursive=True)
    try:
        assert [scene.id for scene in open_scenarios("memory://av2")] == ["log", "first", "second"]
    finally:
        memory.rm("/av2", recursive=True)


def test_ids_are_found_without_reading_other_scenes(tmp_path, monkeypatch):
    for name in "abc":
        samples.write_forecasting(tmp_path / "val", name)
    (tmp_path / "ids.txt").write_text("c\na\n")
    monkeypatch.setattr("olcl_gym.scenarios.argoverse_files.ArgoverseScenes.read", None)
    chosen = choose(tmp_path / "val", ids_file=tmp_path / "ids.txt")
    assert ([chosen.read_id(index) for index in range(len(chosen))], chosen.find("c")) == (["a", "c"], 1)


def test_the_fingerprint_follows_each_of_a_scenes_files(tmp_path):
    table, log = samples.write_forecasting(tmp_path), samples.write_log(tmp_path)
    seen = {open_scenarios(tmp_path).fingerprint()}
    for path in table, *tmp_path.rglob("log_map*"), log / "annotations.feather":
        os.utime(path, (0, 0))
        seen.add(open_scenarios(tmp_path).fingerprint())
    assert len(seen) == 5


def test_packing_and_viewpoints(folder, tmp_path):
    assert pack_scenarios(folder, tmp_path / "av2.olcl").packed == 3
    for read, packed in zip(open_scenarios(folder), open_scenarios(tmp_path / "av2.olcl"), strict=True):
        assert np.array_equal(read.tracks.position, packed.tracks.position)
        assert np.array_equal(read.tracks.static_kinds, packed.tracks.static_kinds)
        assert np.array_equal(read.road_map.in_junction, packed.road_map.in_junction)
        assert len(packed.road_map.drivable_areas) == 1
    assert [scene.id for scene in viewpoints(folder / "sensor")] == ["log@AV", "log@truck"]


def test_the_real_logs_replay_well(data):
    run = olcl_gym.evaluate(
        "log_replay", data / "av2", modes=["nonreactive", "reactive"], workers=1, progress=False
    )
    assert len(run.episodes) == 12
    assert (run.episodes["failure"] == 0).all() and (run.episodes["nuplan_cls"] >= 0.85).all()


def test_the_av2_package_reads_the_same(data, tmp_path):
    if not (python := os.environ.get("OLCL_TEST_AV2_PYTHON")):
        pytest.skip("set OLCL_TEST_AV2_PYTHON to a Python that has the av2 package")
    subprocess.run(
        [python, Path(__file__).with_name("judge.py"), data / "av2", tmp_path / "read.json"], check=True
    )
    official, worst = json.loads((tmp_path / "read.json").read_text()), {"tracks": 0.0, "lanes": 0.0}
    assert len(official) == 6
    for scene in open_scenarios(data / "av2"):
        tracks, roads, theirs = scene.tracks, scene.road_map, official[scene.id]
        assert set(tracks.ids) == theirs["tracks"].keys()
        for track, id in enumerate(tracks.ids):
            rows = np.array(theirs["tracks"][id])
            steps = rows[:, 0].astype(int) - TRIMMED * (scene.num_steps == 91)
            rows, steps = (values[(steps >= 0) & (steps < scene.num_steps)] for values in (rows, steps))
            assert sorted(steps) == np.flatnonzero(tracks.valid[track]).tolist()
            position, heading = tracks.position[track, steps] + scene.origin, tracks.heading[track, steps]
            position[:, :2] -= (id == "AV") * LEVER * np.column_stack([np.cos(heading), np.sin(heading)])
            assert np.abs(np.exp(1j * heading) - np.exp(1j * rows[:, 3])).max(initial=0) < 1e-5
            ours, rows = (
                np.column_stack([position, tracks.size[track, steps]]),
                np.delete(rows, [0, 3], axis=1),
            )
            worst["tracks"] = np.abs(ours[:, : rows.shape[1]] - rows).max(initial=worst["tracks"])
        for id, lane in theirs["lanes"].items():
            (feature,) = np.flatnonzero(roads.ids == int(id))
            centre = shapely.LineString(roads.polyline(feature) + scene.origin)
            gaps = [shapely.distance(centre, shapely.points(lane["centre"]))]
            gaps += [np.abs(np.array(centre.coords)[[0, -1]] - np.array(lane["centre"])[[0, -1]])]
            gaps += [
                np.abs(getattr(roads, f"{side}_borders")[feature] + scene.origin - lane[side])
                for side in ("left", "right")
            ]
            worst["lanes"] = max(worst["lanes"], *map(np.max, gaps))
            assert roads.in_junction[feature] == lane["in_junction"]
            assert set(roads.ids[roads.successors[roads.successors[:, 0] == feature, 1]]) >= set(
                lane["successors"]
            )
    print(worst)
    assert max(worst.values()) < 0.01
