"""nuPlan's and NAVSIM's logs as users meet them. Expected values are those that the writer was given."""

import dataclasses
import json
import pickle
import shutil

import gymnasium as gym
import numpy as np
import pytest
from typer.testing import CliRunner

from olcl_gym.errors import ScenarioError
from olcl_gym.eval.cli import app
from olcl_gym.eval.evaluate import evaluate
from olcl_gym.scenarios import LightState, choose, open_scenarios, pack_scenarios, viewpoints
from olcl_gym.scenarios.id_lists import read_id_list
from olcl_gym.scenarios.readers.nuplan import city, database
from olcl_gym.scenarios.source import Cut
from tests.scenarios.nuplan.write import (
    ANCHOR,
    FIRST,
    NAVSIM_FRAMES,
    navsim_frames,
    write_database,
    write_pickle,
)


def ego_error(scene, log, frames):
    """Metres between the scene's ego and the centre of the log's at these frames."""
    x, y, _, heading = log.ego[frames, :4].T
    centres = np.column_stack([x + 1.461 * np.cos(heading), y + 1.461 * np.sin(heading)])
    assert len(centres) == scene.num_steps
    return np.abs(scene.tracks.position[0, :, :2] + scene.origin[:2] - centres).max()


def saved(folder, log, **changes):
    write_database(dataclasses.replace(log, **changes), folder / "log.db")
    return folder / "log.db"


@pytest.fixture
def junction(written, monkeypatch):
    """The log of a left turn at lights, for files that are written elsewhere."""
    monkeypatch.setenv("NUPLAN_MAPS_ROOT", str(written[0] / "maps"))
    return written[1][2]


def test_a_tagged_frame_names_15_s_after_2_s_of_history_and_another_frame_20_s(written):
    folder, logs = written
    log, untagged = logs[2], FIRST + 1
    source = open_scenarios(folder / "nuplan-v1.1").filter(ids=[log.frame_token(untagged).hex(), log.id])
    tagged, other = (source[source.find(token)] for token in (log.id, log.frame_token(untagged).hex()))
    assert (tagged.start_step, other.start_step) == (20, 20)
    assert ego_error(tagged, log, slice(ANCHOR - 100, ANCHOR + 241, 2)) < 1e-3
    assert ego_error(other, log, slice(untagged - 40, untagged + 401, 2)) < 1e-3
    assert set(log.tags[ANCHOR]) < set(tagged.tags)


@pytest.mark.parametrize(("place", "tolerance"), [("nuplan-v1.1", 1e-3), ("navsim_logs", 0.03)])
def test_navsims_list_cuts_its_own_scenes_from_either_kind_of_log(written, place, tolerance):
    folder, logs = written
    source = choose(folder / place, ids_file=folder / "navsim.yaml")
    assert len(source) == len(logs) * len(NAVSIM_FRAMES)
    frame = NAVSIM_FRAMES[4]
    scene = source[index := source.find(logs[2].frame_token(frame).hex())]
    assert scene.start_step == 15
    assert ego_error(scene, logs[2], slice(frame - 30, frame + 101, 2)) < tolerance
    again = open_scenarios(source.origin(index)[0])[0]
    assert np.array_equal(again.tracks.position, scene.tracks.position)


def test_a_whole_download_opens_without_its_maps_and_sensors_and_gives_each_token_once(written, tmp_path):
    folder = shutil.copytree(written[0], tmp_path / "my data #1?")
    (folder / "nuplan-v1.1" / "sensor_blobs").mkdir()
    (folder / "nuplan-v1.1" / "sensor_blobs" / "calibration.json").write_text("{}")
    shutil.copytree(folder / "nuplan-v1.1/splits/mini", folder / "nuplan-v1.1/splits/trainval")
    before = sorted(folder.rglob("*"))
    assert len(open_scenarios(folder)) == 4 * 4 + 4 + 4
    chosen = choose(folder, ids_file=folder / "nuplan.yaml")
    assert [(scene.id, scene.num_steps) for scene in chosen] == [(log.id, 171) for log in written[1]]
    assert len(choose(folder, ids_file=folder / "navsim.yaml")) == 24
    assert sorted(folder.rglob("*")) == before


def test_unasked_a_log_offers_each_type_15_s_apart(junction, tmp_path):
    tags = {frame: ["stationary"] for frame in range(10, 500) if frame >= 100 or frame < 40}
    tags[150] = ["stationary", "behind_bike"]
    tags[151] = ["behind_bike"]
    source = open_scenarios(saved(tmp_path, junction, tags=tags))
    assert [source.read_id(k) for k in range(len(source))] == [
        junction.frame_token(k).hex() for k in (100, 150, 450)
    ]
    assert source.filter(tags="behind_bike").read_id(0) == junction.frame_token(150).hex()
    assert len(open_scenarios(f"navsim:{tmp_path}")) == len(range(30, 561 - 100, 140))


def test_choosing_by_scenario_type_reads_no_scene(written, tmp_path):
    shutil.copytree(written[0] / "nuplan-v1.1", tmp_path / "logs")  # without their maps
    assert len(open_scenarios(tmp_path / "logs").filter(tags="changing_lane")) == 2
    with pytest.raises(ScenarioError, match="Their tags are: changing_lane, "):
        open_scenarios(tmp_path / "logs").filter(tags="changing_lanes")
    both = open_scenarios(written[0] / "nuplan-v1.1").filter(tags=["low_magnitude_speed", "stop_sign"])
    assert [scene.id for scene in both] == [written[1][3].id]


@pytest.mark.parametrize(
    ("name", "count", "cut"),
    [
        ("val14_split", 1118, Cut.NUPLAN),
        ("test14-hard", 272, Cut.NUPLAN),
        ("navtest", 12146, Cut.NAVSIM),
        ("navmini", 396, Cut.NAVSIM),
    ],
)
def test_the_published_filters_give_their_tokens(data, name, count, cut):
    tokens, found = read_id_list(data / "nuplan" / "splits" / f"{name}.yaml")
    assert (len(set(tokens)), {len(bytes.fromhex(token)) for token in tokens}, found) == (count, {8}, cut)


def test_a_filters_tokens_stay_text(tmp_path):
    path = tmp_path / "filter.yaml"
    path.write_bytes(
        b"\xef\xbb\xbf_target_: x.ScenarioFilter\r\nscenario_types:\r\n- changing_lane\r\n"
        b"scenario_tokens:  # hard\r\n"
        b"- 0012345678901234\r\n# - aaaaaaaaaaaaaaaa\r\n- '12e4567890123456'\r\n"
        b"log_names: ${splitter.log_splits.val}\r\n"
    )
    assert read_id_list(path) == (["0012345678901234", "12e4567890123456"], Cut.NUPLAN)
    path.write_text("_target_: x.ScenarioFilter\nscenario_tokens: null\nnum_scenarios_per_type: 20\n")
    with pytest.raises(ScenarioError, match="lists no scenario_tokens"):
        read_id_list(path)


def test_indexes_and_maps_are_made_once_and_again_when_their_file_changes(junction, tmp_path, monkeypatch):
    monkeypatch.setattr("olcl_gym.scenarios.index_cache._WORTH_CACHING_BYTES", 0)
    city._loaded.cache_clear()
    path = saved(tmp_path, junction, indexed=False)
    first = open_scenarios(path).filter(ids=junction.id)[0]
    city._loaded.cache_clear()
    with monkeypatch.context() as patch:
        for owner, name in ((database, "frame_tokens"), (database.Database, "row_ranges"), (city, "_parsed")):
            patch.setattr(owner, name, None)
        again = open_scenarios(path).filter(ids=junction.id)[0]
    assert np.array_equal(again.road_map.points, first.road_map.points)
    assert np.array_equal(again.tracks.position, first.tracks.position)

    fingerprint = open_scenarios(path).fingerprint()
    for cached in (tmp_path / ".cache").rglob("*/*"):
        cached.write_bytes(cached.read_bytes()[:-9])
    city._loaded.cache_clear()
    assert np.array_equal(open_scenarios(path).filter(ids=junction.id)[0].tracks.valid, first.tracks.valid)
    path.unlink()
    other = dataclasses.replace(junction, name="another log")
    assert open_scenarios(saved(tmp_path, other)).filter(ids=other.id).read_id(0) == other.id
    assert open_scenarios(path).fingerprint() != fingerprint


def test_a_light_that_the_log_never_reports_is_unknown(junction, tmp_path):
    silent, *reported = junction.lights
    lights = open_scenarios(saved(tmp_path, junction, lights={lane: ["red"] * 561 for lane in reported}))[
        0
    ].lights
    states = dict(zip(lights.lane_ids.tolist(), map(set, lights.states.T.tolist()), strict=True))
    assert states == {silent: {LightState.UNKNOWN}} | {lane: {LightState.STOP} for lane in reported}


def test_a_missing_velocity_comes_from_the_last_step(junction, tmp_path):
    boxes = junction.boxes.copy()
    boxes[..., 7:] = np.nan
    truth = open_scenarios(saved(tmp_path / "a", junction))[0].tracks
    tracks = open_scenarios(saved(tmp_path / "b", junction, boxes=boxes))[0].tracks
    tracked = tracks.valid[:, 1:] & tracks.valid[:, :-1]
    assert np.abs(truth.velocity[1:]).max() > 3
    assert np.abs(tracks.velocity - truth.velocity)[:, 1:][tracked].max() < 0.3


def test_a_pickle_that_lacks_a_frame_keeps_time_and_its_history_ignores_the_future(junction, tmp_path):
    frames, token = navsim_frames(junction), junction.frame_token(200).hex()
    write_pickle(frames[:22] + frames[23:], tmp_path / "gap.pkl")
    scene = open_scenarios(f"navsim@{token}:{tmp_path}/gap.pkl")[0]
    assert ego_error(scene, junction, slice(170, 301, 2)) < 0.1

    ego, boxes = junction.ego.copy(), junction.boxes.copy()
    ego[201:, [0, 3, 4]] += 0.5
    boxes[:, 201:] += 0.5
    (tmp_path / "other").write_bytes(
        pickle.dumps(navsim_frames(dataclasses.replace(junction, ego=ego, boxes=boxes)), 5)
    )
    other = open_scenarios(tmp_path / "other").filter(ids=token)[0]
    for name in ("position", "heading", "velocity", "size"):
        assert np.array_equal(getattr(other.tracks, name)[:, :16], getattr(scene.tracks, name)[:, :16])
    assert not np.array_equal(other.tracks.position[:, 16], scene.tracks.position[:, 16])


def test_logs_are_listed_packed_driven_and_seen_from_other_vehicles(written, tmp_path):
    folder, logs = written
    arguments = [str(folder / "nuplan-v1.1"), "--ids", str(folder / "nuplan.yaml"), "--workers", "1"]
    listed = CliRunner().invoke(app, ["scenarios", "list", *arguments, "--json", "--tag", "changing_lane"])
    assert [json.loads(line)["id"] for line in listed.stdout.splitlines()] == [log.id for log in logs[:2]]

    source = pickle.loads(pickle.dumps(choose(folder / "nuplan-v1.1", ids_file=folder / "nuplan.yaml")))
    assert pack_scenarios(source, tmp_path / "all.olcl").packed == 4
    packed = choose(tmp_path / "all.olcl", ids_file=folder / "nuplan.yaml")[2]
    assert (packed.start_step, packed.tags) == (20, source[2].tags)
    assert np.array_equal(packed.tracks.ego_acceleration, logs[2].ego[40:381:2, 6].astype(np.float32))

    env = gym.make("olcl/Drive-v0", scenarios=source, mode="reactive")
    assert env.reset(options={"scenario": logs[2].id})[1]["scenario_id"] == logs[2].id
    assert np.isfinite(env.step(np.zeros(2, np.float32))[0]).all()

    seen = viewpoints(source[2:3])
    assert (seen[1].parent, seen[1].tracks.ego_acceleration) == (logs[2].id, None)
    assert open_scenarios(seen.origin(1)[0])[seen.origin(1)[1]].id == seen[1].id
    assert viewpoints(folder / "nuplan-v1.1").filter(ids=seen[1].id)[0].id == seen[1].id


def test_a_run_is_shown_again_from_its_logs_also_after_they_move(written, tmp_path):
    folder = shutil.copytree(written[0], tmp_path / "data")
    token = written[1][2].frame_token(ANCHOR + 1).hex()  # which the log does not offer unasked
    settings = {"modes": ["nonreactive"], "workers": 1, "report": False, "out": tmp_path / "run"}
    results = evaluate("idm", scenarios=folder / "nuplan-v1.1", ids=[token], **settings)
    before = results.drive("idm", "nonreactive", token)
    folder.rename(tmp_path / "moved")
    with pytest.raises(ScenarioError, match="no longer has it"):
        results.drive("idm", "nonreactive", token)
    after = results.drive("idm", "nonreactive", token, scenarios=tmp_path / "moved" / "nuplan-v1.1")
    assert before.scenario.num_steps == after.scenario.num_steps == 221
