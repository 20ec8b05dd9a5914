"""Bench2Drive's Comfort (Smoothness), from the `metric_info.json` that an agent saves for each drive.

The limits are nuPlan's. The official script's quirks are kept, so that figures compare with published
ones: it takes 20 Hz samples as 0.1 s apart, holds degrees per second against limits in radians, and never
differentiates yaw rate.
"""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from olcl_gym.bench2drive.files import Bench2DriveFileError, files_within, read_bytes
from olcl_gym.metrics import comfort as nuplan

SEGMENT = 20  # samples
WINDOW, ORDER = 7, 2  # of the Savitzky-Golay filter
SPACING = 0.1  # seconds


class Motion(NamedTuple):
    """A drive's samples, each (N, 3) in CARLA's world frame and units."""

    acceleration: np.ndarray
    angular_velocity: np.ndarray
    forward_vector: np.ndarray
    right_vector: np.ndarray


def comfort(motion: Motion) -> float:
    """The share, from 0 to 1, of whole segments within every limit. NaN if too short to filter."""
    from scipy.signal import savgol_filter  # Slow to import, and most results come without motion.

    length = min(len(motion.acceleration), SEGMENT)
    if length <= ORDER:
        return math.nan
    whole = len(motion.acceleration) // length * length
    acceleration, turning, forward, right = (values[:whole].reshape(-1, length, 3) for values in motion)
    planar = acceleration[..., :2]
    signals = [
        (planar * forward[..., :2]).sum(-1),
        np.hypot(planar[..., 0], planar[..., 1]),
        (planar * right[..., :2]).sum(-1),
        np.unwrap(turning[..., 2]),
    ]
    window = min(WINDOW, length)
    longitudinal, magnitude, lateral, yaw_rate = savgol_filter(signals, window, ORDER)
    longitudinal_jerk, jerk = savgol_filter([longitudinal, magnitude], window, ORDER, deriv=1, delta=SPACING)
    within = (
        (-nuplan.MOST_BRAKING < longitudinal)
        & (longitudinal < nuplan.MOST_ACCELERATION)
        & (abs(lateral) < nuplan.MOST_LATERAL)
        & (abs(jerk) < nuplan.MOST_JERK)
        & (abs(longitudinal_jerk) < nuplan.MOST_LONGITUDINAL_JERK)
        # The script puts its wider limit on yaw acceleration on this same signal, so that one never binds.
        & (abs(yaw_rate) < nuplan.MOST_YAW_RATE)
    )
    return float(within.all(axis=1).mean())


def read_motion(path: Path) -> Motion:
    """The samples of a `metric_info.json`, in the order of their step numbers."""
    content = read_bytes(path)
    try:
        steps = json.loads(content)
        samples = [steps[step] for step in sorted(steps.keys(), key=float)]
        values = np.array([[sample[name] for sample in samples] for name in Motion._fields], float)
        values = values.reshape(len(Motion._fields), len(samples), 3)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError) as error:
        raise Bench2DriveFileError(f"{path} is damaged ({type(error).__name__}: {error})") from error
    if not np.isfinite(values).all():
        raise Bench2DriveFileError(f"{path} holds a value that is not finite")
    return Motion(*values)


def motion_files(folders: Iterable[Path]) -> dict[str, Path]:
    """Each drive's `metric_info.json`, by save name, from up to two levels below the folders."""
    found: dict[str, Path] = {}
    for folder in dict.fromkeys(folders):
        for file in sorted(files_within(folder, 2), key=lambda file: len(file.parts)):
            # VAD puts the route file's name before the save name.
            _, mark, rest = file.parent.name.rpartition("RouteScenario_")
            depth = len(file.relative_to(folder).parts) - 1
            if file.name == "metric_info.json" and (depth == 1 or (depth == 2 and mark)):
                found.setdefault(mark + rest, file)
    return found
