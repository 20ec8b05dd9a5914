"""Structured records, and the one that describes a road user."""

from typing import Any

import numpy as np


def record(**fields: Any) -> np.dtype:
    """A structured dtype with these fields, in order."""
    return np.dtype(list(fields.items()), align=True)


# One object at one step. A frame is an array of the objects present at a step, without the ego.
STATE = record(
    x="f4",  # m, box centre
    y="f4",
    z="f4",
    heading="f4",  # rad
    cos="f4",  # of the heading
    sin="f4",
    vx="f4",  # m/s
    vy="f4",
    length="f4",  # m
    width="f4",
    height="f4",
    track="i2",  # index into the scenario's tracks
    kind="i2",  # ObjectKind
)
