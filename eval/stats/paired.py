"""Paired tests over scenes, and corrections for making many of them."""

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
    known = [row[~np.isnan(row)] for row in gaps]
    return [
        Paired(mean, low, high, *_effect_and_p(row, flag), len(row))
        for row, (mean, low, high) in zip(known, bounds.T.tolist(), strict=True)
    ]


def differences(first: Array, second: Array) -> Array:
    """first - second, with what is only rounding set to 0: a rank test would count it as a win."""
    gaps = first - second
    return np.where(np.abs(gaps) <= _ROUNDING * np.abs(first), 0.0, gaps)


def _effect_and_p(gaps: Array, flag: bool) -> tuple[float, float, float]:
    if not gaps.size:
        return np.nan, np.nan, np.nan
    gaps = gaps[gaps != 0]
    if not gaps.size:
        return 0.0, 1.0, np.nan if flag else 1.0
    if flag:
        wins = int((gaps > 0).sum())
        return 2 * wins / gaps.size - 1, float(scipy.stats.binomtest(wins, gaps.size).pvalue), np.nan
    ranks = scipy.stats.rankdata(np.abs(gaps))
    test = scipy.stats.wilcoxon(gaps, method="exact" if gaps.size <= _MOST_EXACT else "asymptotic")
    p_mean = 2 * special.ndtr(-abs(gaps.sum()) / np.linalg.norm(gaps))
    return float(ranks @ np.sign(gaps) / ranks.sum()), float(test.pvalue), float(p_mean)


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
