"""Means with 95% confidence intervals. The scene is the unit: its seeds are not independent."""

import functools
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pandas as pd
from scipy import special

from olcl_gym.conventions import Array
from olcl_gym.kernels.averages import mean_known

ALPHA = 0.05  # intervals cover 1 - ALPHA, and tests reject at ALPHA
RESAMPLES = 2000
FEWEST_SCENES = 5  # a bootstrap of fewer says nothing, so the interval is missing
_MOST_GROUPS = 1000  # more scenes are dealt at random into this many groups, and those are resampled
_Z = special.ndtri(1 - ALPHA / 2)


class Interval(NamedTuple):
    """A mean and its 95% interval. What cannot be computed is NaN."""

    mean: float
    low: float
    high: float
    scenes: int  # scenes that have a value


def mean_interval(
    values: npt.ArrayLike, scenes: npt.ArrayLike | None = None, *, flag: bool = False
) -> Interval:
    """The mean over scenes of one metric, with its interval.

    Args:
        values: One value per episode. NaN is missing.
        scenes: The scene of each value, if some scenes were run more than once.
        flag: The values are 0 or 1, so the mean is a rate.

    Example:
        >>> round(mean_interval([0] * 100, flag=True).high, 3)
        0.037
    """
    series = pd.Series(np.asarray(values, float))
    per_scene = series if scenes is None else series.groupby(np.asarray(scenes)).mean()
    row = per_scene.to_numpy()[None]
    bounds = rate_intervals(row, series.count()) if flag else bootstrap_intervals(row)
    mean, low, high = bounds[:, 0].tolist()
    return Interval(mean, low, high, int(per_scene.count()))


def draw_counts(resamples: int, size: int) -> Array:
    """How often each of `size` items is drawn in each resample: [resamples, size]. The seed is fixed."""
    drawn = np.random.default_rng(0).integers(size, size=(resamples, size))
    drawn += size * np.arange(resamples)[:, None]
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)


@functools.lru_cache(maxsize=64)
def _group_counts(groups: int) -> Array:
    return draw_counts(RESAMPLES, groups).T.astype(np.uint8)


def resampled_means(values: Array) -> Array:
    """Bootstrap means [row, resample] of values [row, scene].

    Rows of equal length see the same resamples, in one call or several, so they stay paired.
    """
    scenes = values.shape[1]
    groups = min(scenes, _MOST_GROUPS)
    starts, counts = np.arange(groups) * scenes // groups, _group_counts(groups).astype(float)
    if groups < scenes:
        values = values.take(np.random.default_rng(1).permutation(scenes), axis=1)
    known = ~np.isnan(values)
    totals = np.add.reduceat(np.where(known, values, 0), starts, axis=1) @ counts
    sizes = np.add.reduceat(known[:1] if (known == known[:1]).all() else known, starts, axis=1, dtype=float)
    with np.errstate(invalid="ignore"):
        return totals / (sizes @ counts)


def quantiles(samples: Array, levels: Array) -> Array:
    """Quantiles [row, level] of samples [row, resample], leaving NaN out. Levels may differ by row."""
    last = np.maximum((~np.isnan(samples)).sum(1, keepdims=True) - 1, 0)
    return np.take_along_axis(np.sort(samples), np.rint(levels * last).astype(int), axis=1)


def bootstrap_intervals(values: Array) -> Array:
    """Mean, low and high [3, row] of values [row, scene], by the BCa bootstrap.

    The tails are widened as Student's t widens the normal, since the bootstrap is too narrow for few scenes.
    """
    mean, scenes = mean_known(values), (~np.isnan(values)).sum(1)
    if values.shape[1] < FEWEST_SCENES:
        return np.vstack([mean, np.full((2, len(mean)), np.nan)])
    centred = values - mean[:, None]
    squared = centred * centred
    shifts = resampled_means(centred)
    with np.errstate(invalid="ignore", divide="ignore"):
        below = ((shifts < 0).sum(1) + (shifts == 0).sum(1) / 2) / (~np.isnan(shifts)).sum(1)
        acceleration = mean_known(squared * centred) / (6 * mean_known(squared) ** 1.5 * np.sqrt(scenes))
        bias = special.ndtri(below)[:, None]
        tail = special.stdtrit(scenes - 1, 1 - ALPHA / 2) * np.sqrt(scenes / (scenes - 1))
        z = bias + np.outer(tail, [-1, 1])
        levels = special.ndtr(bias + z / (1 - acceleration[:, None] * z))
    bounds = mean[:, None] + quantiles(shifts, np.nan_to_num(levels, nan=0.5))
    bounds[scenes < FEWEST_SCENES] = np.nan
    return np.array([mean, *bounds.T])


def rate_intervals(rates: Array, episodes: Array | int) -> Array:
    """Mean, low and high [3, row] of each scene's rate [row, scene], by Wilson's score interval.

    A resample of scenes that all passed would claim a rate of exactly 0. Wilson's interval does not. Its
    sample size lies between the scenes and the `episodes`, by how much the seeds of a scene disagree.
    """
    rate, scenes = mean_known(rates), (~np.isnan(rates)).sum(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        # This is the inverse of the design effect. A few events say little about how they cluster, so the
        # estimate is made cautious by adding one scene whose seeds all agree.
        gain = (scenes * rate * (1 - rate) + 1) / (scenes * mean_known((rates - rate[:, None]) ** 2) + 1)
        size = np.clip(scenes * gain, scenes, episodes)
        centre = rate + _Z**2 / (2 * size)
        half = _Z * np.sqrt(rate * (1 - rate) / size + _Z**2 / (4 * size**2))
        low, high = np.array([centre - half, centre + half]) / (1 + _Z**2 / size)
    return np.array([rate, np.clip(low, 0, rate), np.clip(high, rate, 1)])


def rate_difference_intervals(differences: Array) -> Array:
    """Mean, low and high [3, row] of paired differences of rates [row, scene], after Bonett and Price.

    One pseudo-observation is added in each direction, so that the interval has a width even when the two
    sides never disagree.
    """
    mean = mean_known(differences)
    padded = np.hstack([differences, np.tile([-1.0, 1.0], (len(differences), 1))])
    centre = mean_known(padded)
    half = _Z * np.sqrt(mean_known((padded - centre[:, None]) ** 2) / (~np.isnan(padded)).sum(1))
    return np.array([mean, np.clip(centre - half, -1, mean), np.clip(centre + half, mean, 1)])
