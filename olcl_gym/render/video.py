"""Frames of drives side by side, and MP4 and GIF files of frames."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
import numpy as np

from olcl_gym.conventions import DT, START_STEP, Array
from olcl_gym.errors import SettingsError
from olcl_gym.render.picture import SIZE, Painter
from olcl_gym.sim.drive import Drive

FPS = round(1 / DT)

# Players take only yuv420p, whose sides must be even. Flat colours need no dithering.
_H264 = [
    "-preset",
    "superfast",
    "-crf",
    "25",
    "-movflags",
    "+faststart",
    "-vf",
    "pad=ceil(iw/2)*2:ceil(ih/2)*2",
]
_GIF = ["-vf", "split[a][b];[a]palettegen=max_colors=64[palette];[b][palette]paletteuse=dither=none"]
_ENCODERS: dict[str, dict[str, Any]] = {
    ".mp4": {"codec": "libx264", "pixelformat": "yuv420p", "output_params": _H264},
    ".gif": {"codec": "gif", "pixelformat": "pal8", "output_params": [*_GIF, "-f", "gif"]},
}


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
    painter, last = Painter(drives[0].scene, size, span), max(drive.last_step for drive in drives)
    for step in video_steps(last, every):
        views = [painter.draw(drive, min(step, drive.last_step), caption) for drive in drives]
        for view in views[1:]:
            view[:, :2] = 0
        yield np.hstack(views)


def video_steps(last_step: int, every: int = 1) -> list[int]:
    """The steps that a video shows."""
    return [*range(START_STEP, last_step, every), last_step]


def write_video(path: str | Path, frames: Iterable[Array], fps: float = FPS) -> Path:
    """Write RGB frames as H.264 or as a GIF, by the name's ending. A failure leaves the path as it was."""
    path = Path(path).expanduser()
    data = encode(frames, path.suffix.lower(), fps)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def encode(frames: Iterable[Array], suffix: str, fps: float = FPS) -> bytes:
    """The contents of an ".mp4" or ".gif" file of (H, W, 3) uint8 frames."""
    if suffix not in _ENCODERS:
        raise SettingsError(f"A video's name must end in .mp4 or .gif, not {suffix!r}.")
    # FFmpeg and imageio read meaning into names, so they get none of the user's.
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "video.mp4")
        with imageio.get_writer(
            file, fps=fps, quality=None, macro_block_size=1, **_ENCODERS[suffix]
        ) as writer:
            for frame in frames:
                writer.append_data(frame)
        if not file.exists():
            raise SettingsError("A video needs at least one frame.")
        return file.read_bytes()
