"""Bench2Drive's Comfort (Smoothness), from the `metric_info.json` that an agent saves for each drive.

The official script's quirks are kept, so that figures compare with published ones: it takes 20 Hz samples
as 0.1 s apart, holds degrees per second against limits in radians, and never differentiates yaw rate.
"""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from olcl_gym.bench2drive.files import Bench2DriveFileError, read_bytes

SEGMENT = 20  # samples
WINDOW, ORDER = 7, 2  # of the Savitzky-Golay filter
SPACING = 0.1  # seconds
LONGITUDINAL = (-4.05, 2.40)  # m/s²
LATERAL = 4.89  # m/s²
JERK, LONGITUDINAL_JERK = 8.37, 4.13  # m/s³
YAW_RATE = 0.95  # The limit of 1.93 on "yaw acceleration" is put on the same signal, so it never binds.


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
        (LONGITUDINAL[0] < longitudinal)
        & (longitudinal < LONGITUDINAL[1])
        & (abs(lateral) < LATERAL)
        & (abs(jerk) < JERK)
        & (abs(longitudinal_jerk) < LONGITUDINAL_JERK)
        & (abs(yaw_rate) < YAW_RATE)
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
        for levels in ("*/", "*/*RouteScenario_*/"):
            for file in sorted(folder.glob(f"{levels}metric_info.json")):
                # VAD puts the route file's name before the save name.
                _, mark, rest = file.parent.name.rpartition("RouteScenario_")
                found.setdefault(mark + rest, file)
    return found
