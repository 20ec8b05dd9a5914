"""`olcl render`, and the files that it writes."""

import sys
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from olcl_gym.conventions import MODES
from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.eval.cli import main
from olcl_gym.eval.videos import file_name
from olcl_gym.render.picture import draw
from olcl_gym.render.video import drive_frames, write_video
from olcl_gym.scenarios import Track
from tests import helpers
from tests.render.conftest import ODD_POLICY, ODD_SCENE


@pytest.fixture
def olcl_render(run, monkeypatch, capsys, tmp_path):
    """Render the run in an empty folder, and return the exit status, the files named and the errors."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["olcl", "render", str(run.folder), "--size", "160", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        return stop.value.code, [Path(line) for line in printed.out.splitlines()], printed.err

    return command


def test_each_policy_that_ran_gets_a_video_that_browsers_play(run, olcl_render):
    status, paths, errors = olcl_render(ODD_SCENE)
    assert status == 2 and "broken" in errors and "no action" in errors
    assert len(paths) == 3 and set(paths) == set((run.folder / "videos").iterdir())  # with log_replay
    meta, data = imageio.immeta(paths[0]), paths[0].read_bytes()
    assert (meta["codec"], meta["pix_fmt"][:7], meta["size"]) == ("h264", "yuv420p", (480, 160))
    assert (meta["fps"], meta["duration"]) == (10, 8.1)
    assert data.index(b"moov") < data.index(b"mdat")  # it starts before it has all loaded


@pytest.mark.parametrize("name", ["-a b.mp4", "new/a:%d.GIF"])
def test_the_modes_stand_side_by_side_and_show_the_scored_drives(run, olcl_render, name):
    assert olcl_render(ODD_SCENE, "--policy", ODD_POLICY, f"--out={name}")[:2] == (0, [Path(name)])
    video = imageio.imread(Path(name).read_bytes(), extension=Path(name).suffix.lower())[..., :3].astype(int)
    assert video.shape == (81, 160, 480, 3)
    for step in 10, 47, 90:
        drives = [run.drive(ODD_POLICY, mode, ODD_SCENE) for mode in MODES]
        views = [draw(drive, step, 160, caption=f"{ODD_POLICY} in {ODD_SCENE}") for drive in drives]
        errors = np.abs(video - np.hstack(views)).mean(axis=(1, 2, 3))
        assert errors.argmin() == step - 10 and errors.min() < 5


def test_fewer_frames_still_play_in_real_time(olcl_render):
    _, (path,), _ = olcl_render(
        "clear", "--policy", "brake", "--gif", "--out", "x", "--every", "2", "--modes", "reactive,"
    )
    with Image.open(path) as gif:
        assert (path.parent, gif.size, gif.n_frames) == (Path("x"), (160, 160), 41)
        assert (gif.info["duration"], gif.info["loop"]) == (200, 0)


def test_an_odd_size_is_padded(olcl_render):
    _, (path,), _ = olcl_render(
        "clear", "--policy", "brake", "--size", "129", "--out", "a.mp4", "--every", "40"
    )
    assert imageio.immeta(path)["size"] == (388, 130)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "no scenario 'nowhere'"),
        (["clear", "--policy", "idm"], "brake, broken"),
        (["clear", "--modes", "closed"], "open_loop, nonreactive, reactive"),
        (["clear", "--seed", "7"], "seed"),
        (["clear", "--out", "kept.mp4"], "--policy"),
        (["clear", "--policy", "brake", "--out", "kept.avi"], ".mp4 or .gif"),
        (["clear", "--policy", "brake", "--out", "kept.mp4", "--size", "9"], "size"),
        (["clear", "--policy", "broken", "--out", "kept.mp4"], "no action"),
    ],
)
def test_a_mistake_is_one_message_and_loses_no_file(olcl_render, tmp_path, arguments, message):
    (tmp_path / "kept.mp4").write_text("mine")
    status, paths, errors = olcl_render(*arguments)
    assert (status, paths) == (2, []) and message in errors and errors.count("\n") == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_drive_that_ends_early_stays_on_show():
    crash = helpers.scene(Track.straight(20, 0))
    drives = [helpers.run(crash, terminate_on=ends)[1] for ends in (["at_fault_collision"], [])]
    frames = list(drive_frames(drives, 128))
    assert len(frames) == 81 and np.array_equal(frames[-1][:, :128], draw(drives[0], size=128))


@pytest.mark.parametrize("frames", [[], [np.zeros((8, 8, 3))], [np.zeros((8, 8), np.uint8)]])
def test_frames_must_be_rgb(tmp_path, frames):
    with pytest.raises(SettingsError, match="uint8"):
        write_video(tmp_path / "a.mp4", frames)


def test_a_video_that_cannot_be_written_whole_keeps_the_older_one(tmp_path):
    resource = pytest.importorskip("resource")
    path = write_video(tmp_path / "a.gif", [np.zeros((4, 4, 3), np.uint8)])
    older, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    noise = np.random.default_rng(0).integers(0, 255, (3, 64, 64, 3), np.uint8)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # as on a full disk
    try:
        with pytest.raises(OlclError, match=r"Cannot write .*a\.gif"):
            write_video(path, noise)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == older and list(tmp_path.iterdir()) == [path]


def test_a_gif_keeps_flat_colours_and_still_moments(tmp_path):
    colours = [(10, 20, 30), (255, 0, 254), (255, 0, 254), (255, 0, 254), (10, 20, 30)]
    path = write_video(tmp_path / "a.gif", [np.full((4, 4, 3), colour, np.uint8) for colour in colours])
    shown = []
    with Image.open(path) as gif:
        for index in range(gif.n_frames):
            gif.seek(index)
            shown += [gif.convert("RGB").getpixel((1, 1))] * (gif.info["duration"] // 100)
    assert shown == colours


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(max_size=300), st.sampled_from(["/", "_", " ", ".", "é" * 200]))
def test_file_names_are_single_distinct_and_short(name, more):
    safe = file_name(name)
    assert Path("/a", safe).resolve().parent == Path("/a") and not safe.startswith(("-", "."))
    assert len(safe.encode()) < 120 and safe != file_name(name + more)
