"""What a nuPlan database and a NAVSIM log both give: the part of a log that makes one scene."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from olcl_gym.conventions import Array

TOKEN = re.compile(r"[0-9a-f]{16}")
MAX_FRAMES = 200_000  # in one log, which is nearly three hours; nuPlan's logs last some minutes
NAVSIM_HISTORY, NAVSIM_FUTURE = 15, 50  # steps before and after the frame that names a NAVSIM scene

Offered = dict[
    str, list[str]
]  # the tokens of the scenes that a log offers unasked, with their scenario types


class Boxes(NamedTuple):
    """B sightings of N objects."""

    ids: list[str]  # (N,)
    categories: list[str]  # (N,)
    tracks: Array  # (B,) which object was seen
    steps: Array  # (B,)
    values: Array  # (B, 8): x, y, heading, vx, vy, length, width, height, in the map's frame


@dataclass(frozen=True)
class Excerpt:
    """T steps at 10 Hz."""

    map_name: str
    start_step: int
    ego: Array  # (T, 6): the rear axle's x, y, heading, velocity forwards and to the left, and acceleration
    boxes: Boxes
    lights: Array  # (K, 3) int64 sightings: step, lane connector id, LightState
    roadblocks: list[int]  # the route, as logged
    types: list[str]


def yaw_of(quaternions: Array) -> Array:
    """The heading of (n, 4) rotations given as w, x, y, z."""
    w, x, y, z = (quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)).T
    # The devkit takes the yaw last of the three angles, so x * y has the other sign than in most formulas.
    return np.arctan2(2 * (w * z - x * y), 1 - 2 * (y * y + z * z))


def rotated(vectors: Array, angles: Array) -> Array:
    """(n, 2) vectors, each turned anticlockwise by its angle."""
    (x, y), cos, sin = vectors.T, np.cos(angles), np.sin(angles)
    return np.column_stack([x * cos - y * sin, x * sin + y * cos])
