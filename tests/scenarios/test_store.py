import dataclasses
import errno
import json
import os

import filelock
import gymnasium as gym
import numpy as np
import pytest
import shapely
from typer.testing import CliRunner

from olcl_gym.conventions import EDGES
from olcl_gym.errors import OlclError, ScenarioError, SettingsError
from olcl_gym.eval.cli.scenarios import app
from olcl_gym.scenarios import (
    Feature,
    FeatureKind,
    Track,
    make_scenario,
    open_scenarios,
    pack_scenarios,
)
from olcl_gym.scenarios.simplify import simplify
from tests.scenarios.samples import FILES, assert_identical, write


def car(name, speed=5):
    return make_scenario(name, Track.straight(0, 0, speed))


def simplified(scene):
    return dataclasses.replace(scene, road_map=simplify(scene.road_map))


def map_of(*features):
    return make_scenario("a", Track.straight(0, 0), features=features).road_map


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    "kind, tolerance", [(FeatureKind.EDGE_BOUNDARY, 0.03), (FeatureKind.LANE_STREET, 0.05)]
)
def test_simplifying_agrees_with_shapely_and_is_idempotent(seed, kind, tolerance):
    heading = np.cumsum(np.random.default_rng(seed).normal(0, 0.03, 400))
    roads = map_of(
        Feature(kind, np.cumsum(0.5 * np.column_stack([np.cos(heading), np.sin(heading)]), axis=0))
    )
    thin = simplify(roads)
    expected = shapely.LineString(roads.points[:, :2]).simplify(tolerance, preserve_topology=False)
    np.testing.assert_array_equal(thin.points[:, :2], expected.coords)
    assert simplify(thin) is thin


def test_simplifying_keeps_heights_single_points_rings_and_zigzags():
    x = np.arange(101.0)
    hill = Feature(FeatureKind.LANE_STREET, np.column_stack([x, 0 * x, np.minimum(x, 100 - x) / 10]))
    square = Feature(FeatureKind.CROSSWALK, [(0, 0), (2, 0), (4, 0), (4, 4), (0, 4)])
    zigzag = Feature(FeatureKind.EDGE_MEDIAN, [(i / 10, i % 2) for i in range(5000)])
    thin = simplify(map_of(hill, Feature(FeatureKind.STOP_SIGN, (1, 2)), square, zigzag))
    assert thin.polyline(0).tolist() == [[0, 0, 0], [50, 0, 5], [100, 0, 0]]
    assert np.diff(thin.starts).tolist() == [3, 1, 5, 5000] and simplify(thin) is thin


def test_the_real_set_packs_small_and_to_the_bit(real_set, tmp_path):
    assert pack_scenarios(real_set, tmp_path / "real.olcl").packed == 120
    packed = open_scenarios(tmp_path / "real.olcl")
    for scene, again in zip(real_set, packed, strict=True):
        assert_identical(simplified(scene), again)
        assert simplify(again.road_map) is again.road_map
    assert np.median(packed.parts[0].index.entries["size"]) <= 150_000
    roads, thin = real_set[0].road_map, packed[0].road_map
    for edge in np.flatnonzero(np.isin(roads.kinds, EDGES) & (np.diff(roads.starts) > 1)):
        line = shapely.LineString(thin.polyline(edge)[:, :2])
        assert shapely.distance(shapely.points(roads.polyline(edge)[:, :2]), line).max() <= 0.0301


def test_a_packed_scene_drives_exactly_as_its_source(real_set, tmp_path):
    def drives(scenarios):
        env, results = gym.make("olcl/Drive-v0", scenarios=scenarios, mode="reactive"), []
        for scene in real_set[:10]:
            results.append(env.reset(seed=0, options={"scenario": scene.id})[0])
            for _ in range(80):
                observation, reward, terminated, truncated, _ = env.step(np.float32([0.1, 0.02]))
                results.append(np.append(observation, reward))
                if terminated or truncated:
                    break
        return np.concatenate(results)

    pack_scenarios(real_set[:10], tmp_path / "a.olcl")
    np.testing.assert_array_equal(drives(tmp_path / "a.olcl"), drives(real_set))


def test_workers_do_not_change_the_file(tmp_path):
    for workers in (1, 2):
        pack_scenarios("builtin:test:130", tmp_path / f"{workers}.olcl", workers=workers)
    assert (tmp_path / "1.olcl").read_bytes() == (tmp_path / "2.olcl").read_bytes()
    packed, scene = open_scenarios(tmp_path / "2.olcl"), open_scenarios("builtin")[129]
    assert_identical(packed[packed.find(scene.id)], simplified(scene))


def test_duplicate_ids_lose_nothing(tmp_path):
    scenes = [car("é"), car("é"), car("é", 6), car("é~2", 7), car("é", 8), car("é", 6)]
    report = pack_scenarios(scenes, tmp_path / "a.olcl")
    packed = open_scenarios(tmp_path / "a.olcl")
    speeds = {scene.id: round(float(scene.tracks.velocity[0, 0, 0])) for scene in packed}
    assert speeds == {"é": 5, "é~2": 6, "é~2~2": 7, "é~3": 8}
    assert (report.packed, len(report.repeated), len(report.renamed), packed.find("é~3")) == (4, 2, 3, 3)


def test_nothing_is_overwritten_silently(tmp_path):
    out, other = tmp_path / "a.olcl", write(tmp_path / "scene.pkl", FILES["scenarionet"]())
    pack_scenarios(car("first"), out)
    with pytest.raises(SettingsError, match="--overwrite"):
        pack_scenarios(car("second"), out)
    with pytest.raises(SettingsError, match="no packed store"):
        pack_scenarios(other, other, overwrite=True)
    with filelock.FileLock(tmp_path / ".a.olcl.lock"), pytest.raises(OlclError, match="Another process"):
        pack_scenarios(car("second"), out, overwrite=True)
    pack_scenarios([out, car("second")], out, overwrite=True)
    assert [scene.id for scene in open_scenarios(tmp_path)] == ["first", "second", "sample"]


def test_a_failed_pack_leaves_the_old_store(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    out = tmp_path / "a.olcl"
    pack_scenarios(car("first"), out)
    with pytest.raises(ScenarioError, match=r"nothing was written.*empty"):
        pack_scenarios(write(tmp_path / "empty.pkl", b""), out, overwrite=True)
    write(tmp_path / ".a.olcl.0123abcd.unfinished", b"left by a pack that was killed")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OlclError, match="No space"):
        pack_scenarios(car("second"), out, overwrite=True)
    assert open_scenarios(out)[0].id == "first" and not list(tmp_path.glob(".*.unfinished"))


def test_damage_and_other_versions_are_named(tmp_path):
    out = tmp_path / "a.olcl"
    pack_scenarios([car("a"), car("b")], out)
    content = out.read_bytes()
    flipped = open_scenarios(
        write(tmp_path / "b.olcl", content[:500] + bytes([content[500] ^ 1]) + content[501:])
    )
    with pytest.raises(ScenarioError, match=r"b\.olcl, scene 0: a checksum is wrong"):
        flipped[0]
    assert flipped[1].id == "b"
    for length in (20, 900):
        with pytest.raises(ScenarioError, match=r"c\.olcl: the store is cut short"):
            open_scenarios(write(tmp_path / "c.olcl", content[:length]))[0]
    with pytest.warns(UserWarning, match="packed by a later release"):
        assert open_scenarios(write(out, content[:12] + b"\x63" + content[13:]))[1].id == "b"
    with pytest.raises(ScenarioError, match="has format 99"):
        open_scenarios(write(out, content[:8] + b"\x63" + content[9:]))[0]


def test_the_commands_name_unreadable_files_and_go_on(tmp_path):
    folder, out, run = tmp_path / "my scènes", str(tmp_path / "new" / "a.olcl"), CliRunner().invoke
    write(folder / "a.pkl", FILES["scenarionet"]("a"))
    write(folder / "b.pkl", b"")
    listing = run(app, ["list", str(folder)])
    assert listing.exit_code == 1 and "b.pkl: the file is empty" in listing.stderr
    assert listing.stdout.splitlines()[1].split()[:6] == ["a", "91", "3", "1", "64.0", "lanes"]
    packing = run(app, ["pack", str(folder), "builtin:test:3", "--out", out])
    assert packing.exit_code == 1 and "4 scenes" in packing.stdout and "1 unreadable" in packing.stdout
    chosen = run(app, ["list", out, "--json", "--tag", "stop_sign", "--tag", "signalised"])
    assert chosen.exit_code == 0 and [json.loads(line)["id"] for line in chosen.stdout.splitlines()] == ["a"]
    assert len(run(app, ["list", out, "--limit", "2"]).stdout.splitlines()) == 3
