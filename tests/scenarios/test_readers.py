import json
import pickle
import warnings

import numpy as np
import pytest

from olcl_gym.conventions import EDGES, LANES, FeatureKind, ObjectKind
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import open_scenarios
from olcl_gym.scenarios.readers.womd_example import TruncatedSceneWarning
from tests.scenarios import samples
from tests.scenarios.protos import ExampleProto, ScenarioProto, tfrecord
from tests.scenarios.samples import FAR, FILES, assert_identical, write

ORDER = [2, 0, 1]  # the sample's ego is its last track
pytestmark = pytest.mark.filterwarnings(
    "ignore::olcl_gym.scenarios.readers.womd_example.TruncatedSceneWarning"
)


@pytest.fixture
def read(tmp_path):
    return lambda content: open_scenarios(write(tmp_path / "no_suffix", content))[0]


@pytest.mark.parametrize("kind", FILES)
def test_every_format_gives_the_same_scene(read, kind):
    scene = read(FILES[kind]())
    tracks, roads, valid = scene.tracks, scene.road_map, samples.VALID[ORDER]
    close = {"atol": 4e-3 if kind == "example" else 1e-5, "rtol": 0}  # tf.Example itself is float32
    assert (scene.id, tracks.ids, tracks.kinds.tolist()) == ("sample", ("9", "7", "8"), [1, 1, 2])
    assert tracks.scored.tolist() == [True, False, kind != "early gpudrive"]
    assert (tracks.valid == valid).all() and not tracks.position[0, 10].any()
    np.testing.assert_allclose(
        (tracks.position + scene.origin)[valid], samples.POSITION[ORDER][valid], **close
    )
    np.testing.assert_allclose(tracks.heading[:, 10], [0, np.pi - 0.01, np.pi / 2], atol=1e-5)
    np.testing.assert_allclose(tracks.velocity[:, 10], samples.VELOCITY[ORDER])
    np.testing.assert_allclose(tracks.size[:, 10], samples.SIZES[ORDER])
    assert not any(
        part[~valid].any() for part in (tracks.position, tracks.heading, tracks.velocity, tracks.size)
    )
    assert (roads.ids.tolist(), roads.kinds.tolist()) == (list(range(101, 107)), [2, 2, 6, 15, 17, 18])
    for index, (_, code, points, _) in enumerate(samples.FEATURES):
        expected = np.vstack([points, points[:1]]) if code == FeatureKind.CROSSWALK else points
        np.testing.assert_allclose(roads.polyline(index) + scene.origin, expected, **close)
    assert (scene.lights.lane_ids.tolist(), scene.lights.states[:, 0].tolist()) == ([102], samples.LIGHT)
    np.testing.assert_allclose(scene.lights.stop_points[0] + scene.origin, samples.STOP_POINT, **close)
    np.testing.assert_allclose(scene.route.points[[0, -1]], [[-28, 0, -1], [472, 0, -1]], atol=0.05)
    assert {"signalised", "pedestrian_interaction"} <= set(scene.tags)


@pytest.mark.parametrize("kind", ["proto", "scenarionet"])
def test_connectivity_and_speed_limits(read, kind):
    roads = read(FILES[kind]()).road_map
    assert (roads.successors.tolist(), roads.stop_lanes.tolist()) == ([[0, 1]], [[4, 1]])
    np.testing.assert_allclose(roads.speed_limits, [11.176, 11.176] + [np.nan] * 4, rtol=1e-6)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_binary_pickle_protocol(read, protocol):
    scene = samples.scenarionet()
    scene["tracks"]["9"]["state"]["position"] = np.asfortranarray(samples.POSITION[2].astype(">f8"))
    assert_identical(read(pickle.dumps(scene, protocol)), read(FILES["scenarionet"]()))


def test_nocturne_is_flat_and_named_after_its_file(read):
    scene = read(json.dumps(samples.gpudrive("shard_12", "nocturne")).encode())
    assert scene.id == "shard_12"
    np.testing.assert_allclose(scene.tracks.heading[:, 10], [0, np.pi - 0.01, np.pi / 2], atol=1e-5)
    ground = scene.tracks.position[:, 10, 2] - scene.tracks.size[:, 10, 2] / 2
    np.testing.assert_allclose(ground, scene.road_map.points[0, 2], atol=1e-6)


def test_early_gpudrive_in_radians(read):
    scene = read(json.dumps(samples.gpudrive(dialect="early", degrees=False)).encode())
    np.testing.assert_allclose(scene.tracks.heading[:, 10], [0, np.pi - 0.01, np.pi / 2], atol=1e-5)


def test_json_as_an_editor_saves_it(read):
    text = "\r\n" + json.dumps(samples.gpudrive(), indent=2).replace("\n", "\r\n")
    assert_identical(read(text.encode("utf-8-sig")), read(FILES["gpudrive"]()))


def test_both_map_sizes_in_one_shard_and_an_unknown_type(tmp_path):
    types = np.array([2] * 42 + [77] * 5 + [15] * 9 + [17] + [20] * 4 + [-1] * (30_000 - 61))
    records = samples.example("a", 20_000), samples.example("b", 30_000, {"roadgraph_samples/type": types})
    with warnings.catch_warnings(action="error"):
        first, second = open_scenarios(write(tmp_path / "x.tfrecord-00000-of-00150", tfrecord(*records)))
    assert first.road_map.kinds.tolist() == [2, 2, 6, 15, 17, 18]
    assert second.road_map.kinds.tolist() == [2, 2, 15, 17, 20]


def test_a_supplied_path_is_used_when_present(read):
    x = np.arange(0.0, 200.0)
    bends = [
        FAR + np.column_stack([x, side * np.clip(x - 100, 0, None) ** 2 / 200, 0 * x]) for side in (-1, 1)
    ]
    paths = {
        "path_samples/xyz": np.array(bends),
        "path_samples/valid": np.ones((2, 200), int),
        "path_samples/on_route": np.array([0, 1]),
    }
    without, given = read(tfrecord(samples.example())), read(tfrecord(samples.example(extra=paths)))
    assert (without.route.source, given.route.source) == ("lanes", "supplied")
    assert np.interp(180, *given.route.points[:, :2].T) == pytest.approx(32, abs=0.1)
    assert len(given.route.points) == len(without.route.points)


def test_no_object_is_cut(read):
    scene = samples.scenarionet()
    scene["tracks"] = {str(1000 + i): scene["tracks"]["9" if i == 400 else "7"] for i in range(640)}
    scene["metadata"]["sdc_id"] = "1400"
    ids = read(pickle.dumps(scene)).tracks.ids
    assert ids == ("1400", *(str(1000 + i) for i in range(640) if i != 400))


@pytest.mark.parametrize("name", ["motion_data_one_scenario", "womd_scenario_input"])
def test_real_protos_agree_with_the_protobuf_library(data, name):
    path = data / "womd" / "tfrecord" / f"{name}.tfrecord"
    scene, message = open_scenarios(path)[0], ScenarioProto.FromString(path.read_bytes()[12:-4])
    tracks, roads = scene.tracks, scene.road_map
    assert (scene.id, tracks.ids[0]) == (message.id, str(message.tracks[message.sdc].id))
    assert len(tracks.ids) == len(message.tracks)
    for track in message.tracks:
        row = tracks.ids.index(str(track.id))
        assert tracks.valid[row].tolist() == [state.valid for state in track.states]
        found = np.hstack([tracks.position[row] + scene.origin, tracks.size[row], tracks.velocity[row]])
        expected = [(s.x, s.y, s.z, s.length, s.width, s.height, s.vx, s.vy) for s in track.states if s.valid]
        np.testing.assert_allclose(found[tracks.valid[row]], np.reshape(expected, (-1, 8)), atol=1e-4, rtol=0)
    lanes = {feature.id: feature.lane for feature in message.features if feature.HasField("lane")}
    for lane_id, lane in lanes.items():
        points = roads.polyline(roads.ids.tolist().index(lane_id)) + scene.origin
        np.testing.assert_allclose(points, [(p.x, p.y, p.z) for p in lane.points], atol=1e-4, rtol=0)
    links = [[lane_id, to] for lane_id, lane in lanes.items() for to in lane.exit_lanes if to in lanes]
    assert roads.ids[roads.successors].tolist() == links
    for step, signals in enumerate(message.signals):
        shown = dict(zip(scene.lights.lane_ids.tolist(), scene.lights.states[step].tolist(), strict=True))
        assert all(shown[signal.lane] == signal.state for signal in signals.lane_states)


def test_the_real_example_agrees_with_the_protobuf_library_and_is_flagged_as_full(data):
    path = data / "womd" / "tfrecord" / "motion_data_one_example.tfrecord"
    with pytest.warns(TruncatedSceneWarning):
        scene = open_scenarios(path)[0]
    values = {e.key: e.value for e in ExampleProto.FromString(path.read_bytes()[12:-4]).features.entries}
    ego = list(values["state/is_sdc"].integers.value).index(1)
    future = np.reshape(values["state/future/y"].floats.value, (128, 80))[ego]
    np.testing.assert_allclose(scene.tracks.position[0, 11:, 1] + scene.origin[1], future, atol=1e-4, rtol=0)
    points = np.reshape(values["roadgraph_samples/xyz"].floats.value, (-1, 3))
    np.testing.assert_allclose(scene.road_map.points + scene.origin, points, atol=1e-4, rtol=0)
    assert (scene.id, len(scene.tracks.ids)) == ("a3bb37c25ce56418", 128) and "truncated" in scene.tags


def test_every_usable_real_file_loads(data, real_set):
    folders = ["womd/scenarionet_other", "womd/gpudrive", "womd/tfrecord", "nuscenes"]
    scenes = real_set + list(open_scenarios([data / folder for folder in folders]))
    assert len(scenes) == 120 + 5 + 6 + 3 + 2
    for scene in scenes:
        tracks, is_womd = scene.tracks, not scene.id.startswith("scene-")
        assert tracks.valid[0].all() and tracks.kinds[0] == ObjectKind.VEHICLE
        assert tracks.size[0, 10, :2] == pytest.approx((5.286, 2.332) if is_womd else (4.08, 1.73), abs=0.01)
        assert (
            np.isin(scene.road_map.kinds, LANES).any()
            and np.isin(scene.road_map.kinds, EDGES).any() == is_womd
        )
        velocity = tracks.velocity[0]
        sideways = velocity[:, 1] * np.cos(tracks.heading[0]) - velocity[:, 0] * np.sin(tracks.heading[0])
        assert np.abs(sideways).max() < 2.0, scene.id
    untyped = next(scene for scene in scenes if scene.id.startswith("903f0fd7"))
    assert FeatureKind.LANE_UNKNOWN in untyped.road_map.kinds


@pytest.mark.parametrize("index, cause", [(0, "5c0c934484aa3c17.json: there is no ego"), (1, "no future")])
def test_real_files_that_cannot_be_driven(data, index, cause):
    with pytest.raises(ScenarioError, match=cause):
        open_scenarios(data / "womd" / "gpudrive_no_future")[index]
