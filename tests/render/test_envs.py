"""Rendering through Gymnasium."""

import gc
import subprocess
import sys
import weakref

import gymnasium as gym
import imageio.v3 as imageio
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from olcl_gym.conventions import MODES
from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.render import theme
from olcl_gym.scenarios import Track
from tests.helpers import road, scene

STRAIGHT_ON = np.zeros(2, np.float32)


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


def make(scenarios=None, render_mode="rgb_array", **settings):
    return gym.make("olcl/Drive-v0", scenarios=scenarios or scene(), render_mode=render_mode, **settings)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.filterwarnings("error::UserWarning")
def test_check_env_passes_with_rendering(mode):
    check_env(make(mode=mode).unwrapped)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("action", ["control", "trajectory"])
def test_eighty_steps_give_eighty_one_different_frames(mode, action):
    env = make("builtin", "rgb_array_list", mode=mode, action=action)
    env.reset(seed=0)
    for _ in range(80):
        env.step(env.unwrapped.expert_action())
    frames = env.render()
    assert len({frame.tobytes() for frame in frames}) == len(frames) == 81
    assert all(
        frame.shape == (512, 512, 3) and frame.dtype == np.uint8 and frame.std() > 10 for frame in frames
    )


def test_record_video_plays_in_real_time_and_ends_on_the_crash(tmp_path):
    pytest.importorskip("moviepy")
    scenes = [scene(Track.straight(20.25, 0), id="crash"), scene(id="clear")]
    env = gym.wrappers.RecordVideo(make(scenes), tmp_path / "videos", lambda episode: True)
    for name in "crash", "clear":
        env.reset(options={"scenario": name})
        while not any(env.step(STRAIGHT_ON)[2:4]):
            pass
    env.close()
    crash, clear = sorted((tmp_path / "videos").glob("*.mp4"))
    # On Python 3.11, moviepy's rounding drops the last frame of a longer clip.
    for path, counts, marked in (crash, [17], [16]), (clear, [80, 81], []):
        is_red = [(frame[..., 0] // 2 > frame[..., 1] + 20).sum() > 1000 for frame in imageio.imiter(path)]
        assert len(is_red) in counts and np.flatnonzero(is_red).tolist() == marked
        assert imageio.immeta(path)["fps"] == 10


def test_each_env_of_a_batch_is_drawn_as_it_is_alone():
    scenes = [scene(features=road(width), id=str(width)) for width in (3, 9)]
    envs = gym.make_vec("olcl/Drive-v0", 2, scenarios=scenes, render_mode="rgb_array")
    single = make(scenes)
    for names in ["3", "9"], ["9", "3"]:
        envs.reset(options={"scenario": names})
        envs.step(np.zeros((2, 2)))
        for name, frame in zip(names, envs.render(), strict=True):
            single.reset(options={"scenario": name})
            single.step(STRAIGHT_ON)
            assert np.array_equal(frame, single.render())


def test_the_window_shows_the_picture_and_can_be_closed_by_the_user():
    import pygame

    shown, drawn = make(render_mode="human"), make()
    for env in shown, drawn:
        env.reset()
        env.step(STRAIGHT_ON)
    assert np.array_equal(
        pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1), drawn.render()
    )
    pygame.event.post(pygame.event.Event(pygame.QUIT))
    for _ in range(2):
        shown.step(STRAIGHT_ON)
        assert pygame.display.get_surface() is None
    shown.close()


def test_a_window_without_pygame_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(OlclError, match=r"\.\[display\]"):
        make(render_mode="human").reset()


def test_rendering_before_a_reset_says_so():
    with pytest.raises(SettingsError, match="reset"):
        make().unwrapped.render()


def test_a_closed_env_leaves_nothing_behind():
    env = make()
    env.reset()
    assert (env.render() == theme.EGO).all(axis=2).any()
    kept = weakref.ref(env.unwrapped.simulator.scene(0))
    env.close()
    del env
    gc.collect()
    assert kept() is None


def test_pictures_and_logs_import_nothing_heavy(tmp_path):
    code = """
import sys, gymnasium as gym, olcl_gym.wrappers
env = gym.make("olcl/Drive-v0", observation="bev", render_mode="rgb_array")
env = olcl_gym.wrappers.TensorBoardMetrics(env, "logs")
env.reset(), env.render()
print(sorted({"torch", "tensorflow", "moviepy", "pygame", "pandas", "cv2", "matplotlib"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "[]\n"
