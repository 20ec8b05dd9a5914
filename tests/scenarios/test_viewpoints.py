import pickle

import numpy as np
import pytest

from olcl_gym import evaluate
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import (
    Feature,
    FeatureKind,
    Light,
    LightState,
    ObjectKind,
    Track,
    make_scenario,
    open_scenarios,
    pack_scenarios,
    viewpoints,
)
from olcl_gym.scenarios.store import Store
from tests.scenarios.samples import FILES, assert_identical, write

STEPS = np.arange(91)


def two_way(name="road"):
    """The ego goes east. So does a fast car that is first seen at step 30, and another car comes west."""
    lanes = [
        Feature(FeatureKind.LANE_STREET, [(-300, 0), (300, 0)]),
        Feature(FeatureKind.LANE_STREET, [(300, 4), (-300, 4)]),
    ]
    others = [
        Track.straight(20, -6),
        Track.straight(90, 4, 8, np.pi),
        Track.straight(0, 9, 3, kind=ObjectKind.CYCLIST),
        Track.straight(40, 0, 22, valid=STEPS >= 30),
    ]
    light = Light(0, (-200, 0), np.where(STEPS < 35, LightState.STOP, LightState.GO))
    return make_scenario(name, Track.straight(0, 0, 10), others, lanes, [light], tags=["mine"])


def test_each_moving_vehicle_becomes_the_ego_with_its_own_route_and_tags():
    own, oncoming, late = scenes = list(viewpoints(two_way()))
    assert [(scene.id, scene.parent) for scene in scenes] == [(f"road@{track}", "road") for track in "024"]
    assert [scene.tags for scene in scenes] == [("mine",), (), ("high_speed",)]
    assert_identical(own.route, two_way().route)
    assert oncoming.tracks.ids == ("2", "0", "1", "3", "4")
    np.testing.assert_allclose(oncoming.tracks.position[:2, 10, :2], [(90, 4), (0, 0)], atol=1e-4)
    np.testing.assert_allclose(oncoming.route.points[[0, 100], :2], [(118, 4), (18, 4)], atol=0.01)
    # The late car's log begins at step 30, so its episode starts at the parent's step 40.
    assert late.num_steps == 61 and late.lights.states[4:6, 0].tolist() == [LightState.STOP, LightState.GO]
    np.testing.assert_allclose(late.tracks.position[:2, 10, 0], [106, 30], atol=1e-4)


def moving(x, y=0, **fields):
    return Track(np.column_stack(np.broadcast_arrays(x, y)), **fields)


@pytest.mark.parametrize(
    "other, steps",
    [
        (moving(STEPS, valid=STEPS < 41), 41),
        (moving(STEPS, valid=STEPS < 40), None),
        (moving(STEPS, valid=STEPS != 20), 70),
        (moving(STEPS, valid=STEPS % 30 != 29), None),
        (moving(STEPS + 3.0 * (STEPS >= 60), velocity=(10, 0)), 60),  # a jump
        (moving(STEPS, heading=np.where(STEPS >= 50, np.pi, 0)), 50),  # its box flips round
        (moving(-STEPS / 5, heading=0), None),  # it reverses
        (moving(STEPS, STEPS / 2, heading=0), None),  # it slides sideways
        (moving(np.cumsum(2 + np.sin(STEPS / 3))), None),  # 30 m/s² to and fro
        (moving(np.cumsum(np.clip(6 - 0.08 * STEPS, 0, 2))), 91),  # an emergency stop, at 8 m/s²
        (moving(np.minimum(STEPS, 10) / 3), None),  # it moves only before the start
    ],
)
def test_only_the_stretch_of_a_log_that_a_car_could_drive_is_used(other, steps):
    scenes = viewpoints(make_scenario("a", Track.straight(0, 50, 10), [other]))
    assert [scene.num_steps for scene in scenes][1:] == ([] if steps is None else [steps])


def test_viewpoints_are_lazy_and_can_be_pickled_packed_and_found_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = tmp_path / "a.olcl"
    pack_scenarios([two_way(f"road{number}") for number in range(32)], path)
    reads, read = [], Store.read
    monkeypatch.setattr(Store, "read", lambda store, index: reads.append(index) or read(store, index))
    source = open_scenarios(f"viewpoints:{path}")
    assert source.fingerprint() == viewpoints(path).fingerprint() != open_scenarios(path).fingerprint()
    assert not reads and len(source) == 96
    reads.clear()
    assert len(viewpoints(path)) == len(pickle.loads(pickle.dumps(source))) == 96 and not reads
    text, index = source.origin(source.find("road20@4"))
    assert_identical(open_scenarios(text)[index], source[62])
    assert set(reads) == {20} and source.locate(62) == f"{path}, scene 20, track 4 from step 30"
    pack_scenarios(source[:6], tmp_path / "seen.olcl")
    packed = open_scenarios(tmp_path / "seen.olcl").filter(tags="high_speed")
    assert [(scene.id, scene.parent) for scene in packed] == [("road0@4", "road0"), ("road1@4", "road1")]


def test_packing_a_scene_changes_no_viewpoint_though_it_thins_the_map(tmp_path):
    x = np.arange(-100, 200, 0.5)
    lanes = [Feature(FeatureKind.LANE_STREET, np.column_stack([x, y + 0.02 * np.sin(x)])) for y in (0, 4)]
    scene = make_scenario("wavy", Track.straight(0, 0, 10), [Track.straight(20, 4, 8)], lanes)
    pack_scenarios(scene, tmp_path / "a.olcl")
    seen, packed = viewpoints(scene)[1], viewpoints(tmp_path / "a.olcl")[1]
    assert len(packed.road_map.points) == 4
    assert_identical(seen.road_map, scene.road_map)
    assert_identical(seen.route, packed.route)


def test_unreadable_scenes_are_counted_and_no_viewpoints_is_an_error(tmp_path):
    write(tmp_path / "a.pkl", b"")
    write(tmp_path / "b.pkl", FILES["scenarionet"]("b"))
    source = viewpoints(tmp_path)
    assert len(source) == 3 and [source[1].id, source[2].id] == ["b@9", "b@7"]
    np.testing.assert_array_equal(source[2].origin, open_scenarios(tmp_path)[1].origin)
    with pytest.raises(ScenarioError, match=r"a\.pkl: the file is empty"):
        source[0]
    with pytest.raises(ScenarioError, match="no viewpoints"):
        len(viewpoints(make_scenario("parked", Track.straight(0, 0))))


def test_a_run_of_viewpoints_shows_its_drives_again(tmp_path):
    pack_scenarios(two_way(), tmp_path / "a.olcl")
    scenarios = f"viewpoints:{tmp_path / 'a.olcl'}"
    results = evaluate([], scenarios, modes="nonreactive", out=tmp_path / "run", report=False, videos=0)
    assert results.episodes["scenario_id"].tolist() == ["road@0", "road@2", "road@4"]
    drive = results.drive("log_replay", "nonreactive", "road@2")
    assert drive.ego["x"][-1] == pytest.approx(90 - 64, abs=0.1)
