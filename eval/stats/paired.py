"""Paired tests over scenes, and corrections for making many of them."""

import functools
from typing import Literal, NamedTuple

import numpy as np
import numpy.typing as npt
import scipy  # scipy.stats takes a second to import, and this way loads on first use
from scipy import special

from olcl_gym.conventions import Array
from olcl_gym.errors import SettingsError
from olcl_gym.eval.stats.intervals import bootstrap_intervals, rate_difference_intervals

Correction = Literal["holm", "bh"]
_ROUNDING = 1e-6  # relative; the simulator works in float32
_MOST_EXACT = 50  # scenes that differ, beyond which Wilcoxon's statistic is as good as normal


class Paired(NamedTuple):
    """How one side differs from another, on the scenes where both have a value."""

    difference: float  # mean of first - second
    low: float  # its 95% interval
    high: float
    effect: float  # rank-biserial correlation: +1 if the first is higher wherever they differ, -1 if lower
    p: float  # two-sided, not corrected
    p_mean: float  # the same for the mean difference, by the sign-flip test; NaN for flags, where p tests it
    scenes: int


def paired_test(first: npt.ArrayLike, second: npt.ArrayLike, *, flag: bool = False) -> Paired:
    """Compare two sides, given one value per scene each, in the same order. Average seeds beforehand.

    Flags get the exact sign test, which is McNemar's. Numbers get Wilcoxon's signed-rank test, and a test
    of the mean as well: ranks miss a policy that is a little better in most scenes and crashes in the rest.

    Example:
        >>> paired_test([1] * 6 + [0] * 4, [0] * 10, flag=True).p
        0.03125
    """
    return paired_tests(np.array([first], float), np.array([second], float), flag=flag)[0]


def paired_tests(first: Array, second: Array, *, flag: bool) -> list[Paired]:
    """`paired_test` for each row of two arrays [row, scene]."""
    gaps = differences(first, second)
    bounds = rate_difference_intervals(gaps) if flag else bootstrap_intervals(gaps)
    scenes = (~np.isnan(gaps)).sum(1)
    # Forty policies make thirty thousand tests, and SciPy takes a millisecond for each.
    results = np.where(scenes > 0, (_sign_tests if flag else _rank_tests)(np.nan_to_num(gaps)), np.nan)
    rows = np.vstack([bounds, results]).T.tolist()
    return [Paired._make([*row, count]) for row, count in zip(rows, scenes.tolist(), strict=True)]


def differences(first: Array, second: Array) -> Array:
    """first - second, with what is only rounding set to 0: a rank test would count it as a win."""
    gaps = first - second
    return np.where(np.abs(gaps) <= _ROUNDING * np.abs(first), 0.0, gaps)


def _sign_tests(gaps: Array) -> Array:
    """Effect, p and p_mean [3, row] of the differences of flags [row, scene]."""
    wins, losses = (gaps > 0).sum(1), (gaps < 0).sum(1)
    p = np.minimum(2 * special.bdtr(np.minimum(wins, losses), wins + losses, 0.5), 1)
    return np.array([(wins - losses) / np.maximum(wins + losses, 1), p, np.full(len(gaps), np.nan)])


def _rank_tests(gaps: Array) -> Array:
    """Effect, p and p_mean [3, row] of differences [row, scene]. Zeros take no part."""
    sizes = (gaps != 0).sum(1)
    ranks = np.sign(gaps) * (scipy.stats.rankdata(np.abs(gaps), axis=1) - (gaps.shape[1] - sizes)[:, None])
    totals, p = np.abs(ranks).sum(1), _sign_flip_p(ranks)
    smaller_sums = np.ceil((totals - np.abs(ranks.sum(1))) / 2).astype(int)  # ties round it towards caution
    for row in np.flatnonzero(sizes <= _MOST_EXACT):
        p[row] = min(2 * _rank_sum_cdf(sizes[row])[smaller_sums[row]], 1)
    return np.array([ranks.sum(1) / np.maximum(totals, 1), p, _sign_flip_p(gaps)])


def _sign_flip_p(values: Array) -> Array:
    """Two-sided p [row] of each row's sum if its signs were random, by the normal approximation."""
    norms = np.linalg.norm(values, axis=1)
    return 2 * special.ndtr(-np.abs(values.sum(1)) / np.where(norms > 0, norms, 1))


@functools.cache
def _rank_sum_cdf(size: int) -> Array:
    """For each sum, the chance that a random subset of the ranks from 1 to `size` adds up to no more."""
    chances = np.ones(1)
    for rank in range(1, size + 1):
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    return chances.cumsum()


def correct(p: npt.ArrayLike, correction: Correction = "holm") -> Array:
    """P-values corrected for their number. NaN is no test, and stays NaN.

    "holm" bounds the chance of any false finding; "bh" (Benjamini-Hochberg) their expected share.
    """
    if correction not in ("holm", "bh"):
        raise SettingsError(f"Unknown correction {correction!r}. Use 'holm' or 'bh'.")
    corrected = np.array(p, float)
    order = np.argsort(corrected)[: np.count_nonzero(~np.isnan(corrected))]
    if correction == "holm":
        corrected[order] = np.maximum.accumulate(corrected[order] * np.arange(order.size, 0, -1))
    elif order.size:
        corrected[order] = scipy.stats.false_discovery_control(corrected[order])
    return np.minimum(corrected, 1)
