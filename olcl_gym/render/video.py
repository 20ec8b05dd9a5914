"""Frames of drives side by side, and MP4 and GIF files of frames."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from olcl_gym.conventions import DT, Array
from olcl_gym.errors import SettingsError
from olcl_gym.files import writing
from olcl_gym.render import encoders, theme
from olcl_gym.render.picture import SIZE, Painter
from olcl_gym.sim.drive import Drive

FPS = round(1 / DT)

_ENCODERS = {".mp4": encoders.mp4, ".gif": encoders.gif}


def drive_frames(
    drives: Sequence[Drive], size: int = SIZE, span: float | None = None, caption: str = "", every: int = 1
) -> Iterator[Array]:
    """Pictures of one scenario's drives side by side, from step 10. A drive that ends early stays on show.

    Args:
        drives: From left to right.
        size: The width and height of each view, in pixels.
        span: The same in metres.
        caption: A line under each view's title.
        every: Steps from one frame to the next. The last step is always shown.
    """
    if len({drive.scenario.id for drive in drives}) != 1 or every < 1:
        raise SettingsError("Give one or more drives of one scenario, and an `every` of at least 1.")
    painter, last = Painter(drives[0].scene, size, span), max(drive.last_step for drive in drives)
    for step in [*range(drives[0].start_step, last, every), last]:
        views = [painter.draw(drive, min(step, drive.last_step), caption) for drive in drives]
        for view in views[1:]:
            view[:, :2] = theme.LANE
        yield np.hstack(views)


def write_video(path: str | Path, frames: Iterable[Array], fps: float = FPS) -> Path:
    """Write RGB frames as H.264 or as a GIF, by the name's ending. A failure keeps any older file."""
    path = Path(path).expanduser()
    data = encode(frames, path.suffix.lower(), fps)
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing(path) as file:
        file.write(data)
    return path


def encode(frames: Iterable[Array], suffix: str, fps: float = FPS) -> bytes:
    """The contents of an ".mp4" or ".gif" file of (H, W, 3) uint8 frames."""
    if suffix not in _ENCODERS:
        raise SettingsError(f"A video's name must end in .mp4 or .gif, not {suffix!r}.")
    frames = iter(frames)
    first = next(frames, None)
    if first is None or first.dtype != np.uint8 or first.shape[2:] != (3,) or not fps > 0:
        raise SettingsError("A video needs (height, width, 3) uint8 frames, and an fps above 0.")
    return _ENCODERS[suffix](itertools.chain([first], frames), fps)
