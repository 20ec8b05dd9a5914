"""Event files, loaded by TensorBoard's own reader."""

import dataclasses
import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

from olcl_gym.conventions import MODES
from olcl_gym.errors import SettingsError
from olcl_gym.eval.tensorboard import log_run
from olcl_gym.eval.videos import file_name, worst_episodes
from olcl_gym.render.tensorboard import log_video
from olcl_gym.scenarios import Track
from olcl_gym.wrappers import TensorBoardMetrics, VectorTensorBoardMetrics
from tests.helpers import scene
from tests.render.conftest import ODD_POLICY, ODD_SCENE

# Driving straight on takes 80 steps in one, and crashes at the 16th in the other.
SCENES = [scene(id="clear"), scene(Track.straight(20.25, 0), id="crash")]


def load(folder):
    return EventAccumulator(str(folder)).Reload()


def points(folder, tag):
    return [(event.step, pytest.approx(event.value, 1e-5)) for event in load(folder).Scalars(tag)]


def drive(env, *names):
    for name in names:
        env.reset(options={"scenario": name})
        while not any(env.step(np.zeros(2, np.float32))[2:4]):
            pass


def test_each_episode_is_on_disk_as_soon_as_it_ends(tmp_path):
    env = TensorBoardMetrics(gym.make("olcl/Drive-v0", scenarios=SCENES), tmp_path)
    env.reset(options={"scenario": "clear"})
    env.step(np.zeros(2, np.float32))  # left unfinished
    drive(env, "clear", "crash")
    assert points(tmp_path, "safety/collision") == [(81, 0), (97, 1)]
    assert points(tmp_path, "episode/length") == [(81, 80), (97, 16)]
    assert points(tmp_path, "episode/return") == [(81, 8.0), (97, 1.5 - 5)]
    assert points(tmp_path, "episode/success") == [(81, 1), (97, 0)]
    assert points(tmp_path, "safety/first_collision_step") == [(97, 26)]  # what is missing is not 0
    families = {tag.split("/")[0] for tag in load(tmp_path).Tags()["scalars"]}
    assert families == {"episode", "safety", "comfort", "progress", "realism"}


def test_means_of_several_episodes_and_the_rest_at_closing(tmp_path):
    env = TensorBoardMetrics(gym.make("olcl/Drive-v0", scenarios=SCENES), tmp_path, ["collision"], every=2)
    drive(env, "clear", "crash", "crash")
    env.close()
    env.close()
    assert points(tmp_path, "safety/collision") == [(96, 0.5), (112, 1)]


def test_an_episode_that_a_time_limit_ends_is_measured_and_the_spec_rebuilds_the_wrapper(tmp_path):
    env = gym.make(TensorBoardMetrics(gym.make("olcl/Drive-v0", 5), tmp_path).spec)
    drive(env, None)
    assert points(tmp_path, "episode/length") == [(5, 5)] and points(tmp_path, "safety/collision") == [(5, 0)]


@pytest.mark.parametrize("autoreset_mode", AutoresetMode)
def test_a_batch_logs_whole_episodes_however_it_resets(tmp_path, autoreset_mode):
    envs = gym.make_vec("olcl/Drive-v0", 3, scenarios=SCENES[1], autoreset_mode=autoreset_mode)
    envs = VectorTensorBoardMetrics(envs, tmp_path)
    envs.reset(seed=0)
    for _ in range(40):
        ended = envs.step(np.zeros((3, 2), np.float32))[2]
        if ended.any() and autoreset_mode == AutoresetMode.DISABLED:
            envs.reset(options={"reset_mask": ended})
    steps = [3 * 16, 3 * (33 if autoreset_mode == AutoresetMode.NEXT_STEP else 32)]
    for tag, value in {"episode/length": 16, "episode/return": -3.5, "safety/collision": 1}.items():
        assert points(tmp_path, tag) == [(step, value) for step in steps]


@pytest.mark.parametrize(("log_dir", "every"), [("memory://logs", 1), ("logs", 0)])
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, monkeypatch, log_dir, every):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SettingsError):
        TensorBoardMetrics(gym.make("olcl/Drive-v0"), log_dir, every=every)
    assert not list(tmp_path.iterdir())


def test_a_run_has_scalars_histograms_and_a_video_for_each_policy_and_mode(run):
    log_run(run)
    logs = (
        EventMultiplexer().AddRunsFromDirectory(str(log_run(run))).Reload()
    )  # the second replaces the first
    policies = "log_replay", file_name(ODD_POLICY), "brake", "broken"
    assert set(logs.Runs()) == {f"{policy}/{mode}" for policy in policies for mode in MODES}

    straight = f"{file_name(ODD_POLICY)}/reactive"
    assert [event.value for event in logs.Scalars(straight, "safety/collision")] == [pytest.approx(1 / 3)]
    rows = run.episodes[(run.episodes["policy"] == ODD_POLICY) & (run.episodes["mode"] == "reactive")]
    histogram = logs.Histograms(straight, "progress/progress/scenes")[0].histogram_value
    counts, limits = np.histogram(rows["progress"], 30)
    assert histogram.bucket == counts.tolist() and histogram.bucket_limit == pytest.approx(limits[1:])
    assert histogram.sum == pytest.approx(rows["progress"].sum())

    # Braking at 3 m/s² leaves the ego 1.5 t² behind its log.
    snowball = logs.Scalars("brake/nonreactive", "snowball/metres_from_log_by_second")
    assert [(each.step, each.value) for each in snowball[:2]] == [
        (t, pytest.approx(1.5 * t**2, 0.03)) for t in (1, 2)
    ]

    for mode in MODES:
        (video,) = logs.Images(f"brake/{mode}", "worst_scene")
        with Image.open(io.BytesIO(video.encoded_image_string)) as gif:
            assert gif.size == (video.width, video.height)
            assert gif.n_frames * gif.info["duration"] == pytest.approx(8100, abs=400)
    assert logs.Runs()["broken/reactive"]["scalars"] == ["episodes/count", "episodes/not_run"]
    assert logs.Scalars("broken/reactive", "episodes/not_run")[0].value == 3


def test_the_video_is_of_a_failure_and_can_be_left_out(run):
    assert worst_episodes(run.episodes).set_index("policy")["scenario_id"][ODD_POLICY] == ODD_SCENE
    assert not load(log_run(run, videos=0) / "brake" / "reactive").Tags()["images"]
    with pytest.raises(SettingsError, match="out="):
        log_run(dataclasses.replace(run, folder=None))


def test_a_video_goes_into_torch_s_writer(tmp_path):
    writers = pytest.importorskip("torch.utils.tensorboard")
    with writers.SummaryWriter(tmp_path) as writer:
        log_video(writer, "rollout", [np.full((20, 30, 3), value, np.uint8) for value in (0, 90, 200)], 7)
    (video,) = load(tmp_path).Images("rollout")
    assert (video.step, video.width, video.height) == (7, 30, 20)
    assert Image.open(io.BytesIO(video.encoded_image_string)).n_frames == 3
