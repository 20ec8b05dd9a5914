"""TensorBoard's event files, written without torch, and videos for them, without moviepy."""

import struct
import time
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event

from olcl_gym.conventions import DT, Array
from olcl_gym.files import masked_crc

Value = dict[str, Any]  # the fields of TensorBoard's Summary.Value, such as "tag" and "simple_value"


class EventFile:
    """A new event file in a folder. Each write is on disk when it returns, so there is nothing to close.

    The usual writers import torch or TensorFlow, and lose what they have queued if a run is cut short.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"
        self._append(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def write(self, values: list[Value], step: int = 0) -> None:
        """Add values at one step."""
        self._append(Event(wall_time=time.time(), step=step, summary={"value": values}))

    def _append(self, event: Event) -> None:
        data = event.SerializeToString()
        with self.path.open("ab") as file:
            for part in struct.pack("<Q", len(data)), data:
                file.write(part + struct.pack("<I", masked_crc(part)))


def video_value(tag: str, frames: Iterable[Array], fps: float = 1 / DT) -> Value:
    """(H, W, 3) uint8 frames as a GIF, which is how TensorBoard stores a video."""
    from olcl_gym.render.video import encode

    gif = encode(frames, ".gif", fps)
    width, height = struct.unpack_from("<HH", gif, 6)
    return {
        "tag": tag,
        "image": {"height": height, "width": width, "colorspace": 3, "encoded_image_string": gif},
    }


def log_video(writer: Any, tag: str, frames: Iterable[Array], step: int = 0, fps: float = 1 / DT) -> None:
    """Log (H, W, 3) uint8 frames as an animation, which plays under "Images".

    Args:
        writer: A `SummaryWriter` of torch, such as SB3's, or of tensorboardX.
        tag: The video's name.
        frames: From `env.render()` or `drive_frames`.
        step: Its place on TensorBoard's slider.
        fps: Frames in a second.
    """
    writer._get_file_writer().add_summary({"value": [video_value(tag, frames, fps)]}, step)
