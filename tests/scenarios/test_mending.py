"""What version 2 of the readers corrects, and that version 1 can still be had for old run folders."""

import contextlib
import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest

from olcl_gym.scenarios import (
    LightState,
    ObjectKind,
    Track,
    make_scenario,
    open_scenarios,
    pack_scenarios,
    store,
)
from olcl_gym.scenarios.readers.formats import READING_AS
from tests.scenarios import samples
from tests.scenarios.samples import assert_identical, write

RELEASED_STORE = Path(__file__).parents[1] / "released" / "f5c491f" / "scenes.olcl"


@contextlib.contextmanager
def version_1():
    token = READING_AS.set(1)
    try:
        yield
    finally:
        READING_AS.reset(token)


def speeds(scene):
    return np.linalg.norm(scene.tracks.velocity, axis=2)


@pytest.fixture
def converted(tmp_path):
    """The sample, whose ego drives at 8 m/s, with the faults of ScenarioNet's nuScenes converter."""
    scene = samples.scenarionet()
    ego = scene["tracks"]["9"]["state"]
    ego["position"][41:, 0] += 0.16  # a lost message
    ego["position"][87:, 0] += 1.0  # another source of positions
    ego["velocity"][:-1] = np.diff(ego["position"][:, :2], axis=0) * 10
    for track in scene["tracks"].values():
        state = track["state"]
        state["velocity"][~np.append(state["valid"][1:], False)] = 0
    return write(tmp_path / "scene.pkl", pickle.dumps(scene))


def assert_mended(scene):
    assert "hard_braking" not in scene.tags and "stop_sign" in scene.tags
    np.testing.assert_allclose(speeds(scene)[0], 8, atol=0.15)
    np.testing.assert_allclose(np.diff(scene.tracks.position[0, :, 0]) * 10, 8, atol=0.15)
    assert scene.tracks.position[0, 80, 0] == pytest.approx(56.16, abs=0.001)  # back on the logged positions
    assert speeds(scene)[1, [39, 90]].tolist() == [6, 6] and speeds(scene)[2, 90] == 1.25


def test_ends_that_contradict_the_positions_are_mended(converted):
    assert_mended(open_scenarios(converted)[0])
    with version_1():
        old = open_scenarios(converted)[0]
    assert speeds(old)[0, -5:].round().tolist() == [18, 8, 8, 8, 0] and "hard_braking" in old.tags


def test_a_store_packed_by_the_old_readers_is_mended_too(converted, tmp_path, monkeypatch):
    with version_1():
        old = open_scenarios(converted)[0]
    with monkeypatch.context() as patch:
        patch.setattr(store, "READER_VERSION", 1)
        pack_scenarios(old, tmp_path / "old.olcl")
    assert_mended(open_scenarios(tmp_path / "old.olcl")[0])
    with version_1():
        assert_identical(open_scenarios(tmp_path / "old.olcl")[0].tracks, old.tracks)


def test_halved_first_and_last_velocities_are_mended_in_other_formats(tmp_path):
    scene = samples.gpudrive()
    velocities = [0, *[8] * 88, 4, 0]
    scene["objects"][samples.EGO]["velocity"] = [{"x": speed, "y": 0} for speed in velocities]
    assert (speeds(open_scenarios(write(tmp_path / "a.json", json.dumps(scene).encode()))[0])[0] == 8).all()


def test_real_stops_and_built_scenes_are_left_alone(tmp_path):
    scene = samples.scenarionet()
    ego, speed = scene["tracks"]["9"]["state"], np.minimum(8, 0.8 * np.arange(90, -1, -1))
    ego["velocity"][:, 0] = speed
    ego["position"][1:, 0] = ego["position"][0, 0] + np.cumsum(speed[:-1]) / 10
    read = open_scenarios(write(tmp_path / "a.pkl", pickle.dumps(scene)))[0]
    np.testing.assert_allclose(speeds(read)[0], speed, atol=1e-6)
    velocity = [(5, 0)] * 90 + [(0, 0)]
    assert (
        speeds(make_scenario("mine", Track(Track.straight(0, 0, 5).position, velocity=velocity)))[0, -1] == 0
    )


def test_no_real_nuscenes_track_stops_dead_and_womd_is_unchanged(data):
    for scene in open_scenarios(data / "nuscenes"):
        valid = scene.tracks.valid
        is_last = valid[:, :-1] & valid[:, 1:] & ~np.pad(valid[:, 2:], [(0, 0), (0, 1)])
        assert np.abs(np.diff(speeds(scene)))[is_last].max() < 0.3
        assert np.abs(np.diff(speeds(scene)[0])).max() < 0.4
    training = open_scenarios(data / "womd" / "training.olcl")
    with version_1():
        old = list(training)
    for before, after in zip(old, training, strict=True):
        assert_identical(before, after)


def test_the_released_store_opens_whole_and_without_a_warning():
    with warnings.catch_warnings(action="error"):
        scenes = list(open_scenarios(RELEASED_STORE))
    suite = open_scenarios("builtin")
    for scene in scenes:
        assert_identical(scene.tracks, suite[suite.find(scene.id)].tracks)
        assert (scene.start_step, scene.parent, scene.road_map.left_borders) == (10, None, None)


def recased(value, change):
    if isinstance(value, dict):
        is_name = ("type", "state", "object_state").__contains__
        return {
            key: recased(item, change if is_name(key) or not isinstance(item, str) else str)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [recased(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


@pytest.mark.parametrize("change", [str.title, str.swapcase, " {} ".format])
@pytest.mark.parametrize(
    "sample, dump",
    [(samples.gpudrive, lambda scene: json.dumps(scene).encode()), (samples.scenarionet, pickle.dumps)],
)
def test_names_may_be_in_any_letter_case(tmp_path, sample, dump, change):
    usual = write(tmp_path / "usual", dump(sample()))
    odd = write(tmp_path / "odd", dump(recased(sample(), change)))
    scene = open_scenarios(odd)[0]
    assert scene.tracks.kinds.tolist() == [ObjectKind.VEHICLE, ObjectKind.VEHICLE, ObjectKind.PEDESTRIAN]
    assert scene.lights.states[-1, 0] == LightState.GO
    assert_identical(scene, open_scenarios(usual)[0])
    with version_1():
        assert (open_scenarios(odd)[0].tracks.kinds == ObjectKind.OTHER).all()
