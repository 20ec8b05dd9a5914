"""The contents of MP4 and GIF files."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import imageio
import numpy as np
from PIL import Image

from olcl_gym.conventions import Array

GIF_COLOURS, EXACT_COLOURS = 63, 15  # one more index stands for a pixel that has not changed
PALETTE_SAMPLE = 100_000  # px

# Browsers play only yuv420p, whose sides must be even.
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


def mp4(frames: Iterable[Array], fps: float) -> bytes:
    """H.264 of one or more (H, W, 3) uint8 frames."""
    # Otherwise FFmpeg is started by a full fork, which is slow and can hang beside JAX's threads.
    os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")
    # FFmpeg and imageio take some file names for options or URLs, so they never see the user's.
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "video.mp4")
        options: dict[str, Any] = {
            "codec": "libx264",
            "pixelformat": "yuv420p",
            "quality": None,
            "macro_block_size": 1,
        }
        with imageio.v2.get_writer(file, fps=fps, output_params=_H264, **options) as writer:
            for frame in frames:
                writer.append_data(frame)
        return file.read_bytes()


def gif(frames: Iterable[Array], fps: float) -> bytes:
    """A looping GIF of such frames. To be small, it has one palette and stores only changed pixels."""
    frames = list(frames)
    palette = Image.new("P", (1, 1))
    palette.putpalette(colours := _palette(frames))
    indices = np.array(
        [Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    )
    unchanged = len(colours) // 3
    np.copyto(indices[1:], unchanged, where=indices[1:] == indices[:-1])
    return imageio.v3.imwrite(
        "<bytes>",
        indices,
        extension=".gif",
        is_batch=True,
        palette=colours + bytes([255, 0, 254]),
        transparency=unchanged,
        disposal=1,
        duration=round(1000 / fps),
        loop=0,
    )


def _palette(frames: list[Array]) -> bytes:
    """The commonest colours as they are, since they fill whole areas, and a spread of the rest."""
    stride = len(frames) * frames[0].size // (3 * PALETTE_SAMPLE) | 1
    sample = np.concatenate(
        [frame.reshape(-1, 3)[index % stride :: stride] for index, frame in enumerate(frames)]
    )
    _, firsts, counts = np.unique(
        sample @ np.array([1 << 16, 1 << 8, 1]), return_index=True, return_counts=True
    )
    distinct = sample[firsts[np.argsort(-counts)]]
    spread = Image.fromarray(distinct[None]).quantize(GIF_COLOURS - EXACT_COLOURS, Image.Quantize.FASTOCTREE)
    others = np.array(spread.getpalette(), np.uint8).reshape(-1, 3)
    return np.unique(np.concatenate([distinct[:EXACT_COLOURS], others]), axis=0).tobytes()
