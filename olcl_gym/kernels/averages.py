"""Averages that leave missing values out. This module needs no Numba."""

import numpy as np

from olcl_gym.conventions import Array


def mean_known(values: Array, axis: int = -1) -> Array:
    """The mean of the values that are not NaN. It is NaN where there are none, without NumPy's warning."""
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(known, values, 0).sum(axis) / known.sum(axis)
