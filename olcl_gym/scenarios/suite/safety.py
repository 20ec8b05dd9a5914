"""The checks that every log passes before it becomes a scenario."""

import numpy as np

from olcl_gym.conventions import DT, REAR_AXLE, Array
from olcl_gym.kernels.geometry import footprints_overlap, within_reach
from olcl_gym.kernels.jit import kernel
from olcl_gym.kernels.records import STATE

MARGIN = 0.25  # m that any two objects keep between them; the ego keeps half of it from the kerb
# The suite's own limits, which are tighter than nuPlan's. Changing them changes which scenes are generated.
_MAX_BRAKING, _MAX_ACCELERATION, _MAX_JERK = 3.7, 2.3, 3.5  # m/s², m/s², m/s³


def is_safe(poses: Array, actors: Array, kerbs: list[Array]) -> bool:
    """Whether nobody in `poses` (T, N) comes too near anyone else, nor the ego to a kerb."""
    boxes = _boxes(poses["point"], poses["tangent"], actors["length"] + MARGIN, actors["width"] + MARGIN)
    starts = np.concatenate([ring[:-1] for ring in kerbs])
    chords = np.concatenate([ring[1:] for ring in kerbs]) - starts
    lengths = np.abs(chords)
    return _all_apart(boxes, _boxes(starts + chords / 2, chords / lengths, lengths, 0.0))


def is_gentle(drive: Array) -> bool:
    """Whether a drive of poses (T,) stays well inside nuPlan's comfort bounds."""
    accel, turning = drive["accel"], (drive["tangent"][1:] / drive["tangent"][:-1]).imag / DT
    # nuPlan moves the acceleration from the rear axle to the centre in a way that adds these terms.
    felt = accel[1:-1] + REAR_AXLE * (turning[1:] ** 2 + (turning[1:] - turning[:-1]) / DT)
    swing = np.abs(felt[10:] - felt[:-10])  # in one second
    return bool(felt.min() > -_MAX_BRAKING and felt.max() < _MAX_ACCELERATION and swing.max() < _MAX_JERK)


def _boxes(centres: Array, tangents: Array, length: Array, width: Array | float) -> Array:
    boxes = np.empty(centres.shape, STATE)
    boxes["x"], boxes["y"], boxes["cos"], boxes["sin"] = (
        centres.real,
        centres.imag,
        tangents.real,
        tangents.imag,
    )
    boxes["length"], boxes["width"] = length, width
    return boxes


@kernel
def _all_apart(boxes: Array, kerbs: Array) -> bool:
    for step in range(len(boxes)):
        for index in range(boxes.shape[1]):
            box = boxes[step, index]
            # The ego is compared with the kerbs, and everyone else with those before it.
            others, count = (boxes[step], index) if index else (kerbs, len(kerbs))
            for other in range(count):
                if within_reach(box, others[other], 0.0) and footprints_overlap(box, others[other]):
                    return False
    return True
