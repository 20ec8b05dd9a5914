"""Videos for TensorBoard, without the moviepy that `add_video` needs."""

from collections.abc import Iterable
from typing import Any

from olcl_gym.conventions import Array
from olcl_gym.render.video import FPS, encode


def log_video(writer: Any, tag: str, frames: Iterable[Array], step: int = 0, fps: float = FPS) -> None:
    """Log (H, W, 3) uint8 frames as an animation, which plays under "Images".

    Args:
        writer: A `SummaryWriter` of tensorboardX or of torch, such as SB3's.
        tag: The video's name.
        frames: From `env.render()` or `drive_frames`.
        step: Its place on TensorBoard's slider.
        fps: Frames in a second.
    """
    gif = encode(frames, ".gif", fps)
    width, height = (int.from_bytes(gif[at : at + 2], "little") for at in (6, 8))
    image = {"height": height, "width": width, "colorspace": 3, "encoded_image_string": gif}
    # The two libraries have a Summary class each, and protobuf builds either from a dict.
    writer._get_file_writer().add_summary({"value": [{"tag": tag, "image": image}]}, step)
