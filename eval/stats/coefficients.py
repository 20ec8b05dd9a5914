"""Pearson's, Spearman's and Kendall's coefficients for many columns and many resamples at once.

Each is the cosine between two columns' features: centred values, centred ranks, or the signs of the
differences between all pairs. A resample only reweights the observations, so nothing is sorted twice.
"""

from typing import Literal, get_args

import numpy as np
import scipy
from scipy import special

from olcl_gym.conventions import Array
from olcl_gym.errors import SettingsError
from olcl_gym.eval.stats.intervals import ALPHA, draw_counts

Method = Literal["pearson", "spearman", "kendall"]
METHODS: tuple[Method, ...] = get_args(Method)
_CHUNK = 50_000  # weights handled at a time, to stay in cache


def check_method(method: str) -> None:
    """Refuse what is not one of the three coefficients."""
    if method not in METHODS:
        raise SettingsError(f"Unknown correlation {method!r}. Use one of: {', '.join(METHODS)}.")


def varies(values: Array) -> Array:
    """Whether each row [..., observation] varies by more than rounding."""
    return np.ptp(values, axis=-1) > 1e-6 * np.abs(values).max(-1)


def few(x: Array, y: Array, method: Method) -> Array:
    """The coefficients [..., a, b] between a handful of observations [..., a, n] and [..., b, n]."""
    features = []
    for values in (x, y):
        if method == "kendall":
            feature = _pair_signs(values)
        else:
            feature = scipy.stats.rankdata(values, axis=-1) if method == "spearman" else values
            feature = feature - feature.mean(-1, keepdims=True)
        features.append(np.where(varies(values)[..., None], feature, np.nan))
    return _cosines(*features)


def with_intervals(x: Array, y: Array, method: Method) -> Array:
    """Coefficient, low, high and p [4, a, b] between rows [a, n] and [b, n] that vary and have no NaN.

    The interval is the bootstrap's standard error on Fisher's z scale. That needs few resamples, fewer as
    n grows, and Student's t allows for their number.
    """
    size = x.shape[1]
    resamples = int(np.clip(400_000 // size, 20, 200))
    weights = np.vstack([np.ones(size), draw_counts(resamples, size)])
    if method != "pearson":
        # From here on, only the order matters: number each row's distinct values from 0.
        x, y = (np.array([np.unique(row, return_inverse=True)[1] for row in side]) for side in (x, y))
    if method == "kendall":
        from olcl_gym.eval.stats import kendall  # it loads Numba

        values, null_deviation = kendall.taus(x, y, weights), kendall.null_deviation(x, y)
    else:
        values, null_deviation = _moments(x, y, weights, method), 1 / np.sqrt(size - 1)
    # Fisher's z is infinite at ±1, so clip to the coefficient that one misplaced observation would give.
    limit = max(1 - 6 / size**2, np.tanh(1.0))
    z = np.ma.masked_invalid(np.arctanh(np.clip(values, -limit, limit)))
    half = special.stdtrit(resamples - 1, 1 - ALPHA / 2) * z[1:].std(0, ddof=1)
    r = values[0]
    low, high = np.tanh(z[0] - half).filled(np.nan), np.tanh(z[0] + half).filled(np.nan)
    return np.array([r, np.minimum(low, r), np.maximum(high, r), _p_values(x, y, r / null_deviation, method)])


def _p_values(x: Array, y: Array, z: Array, method: Method) -> Array:
    """Two-sided p from the mean, variance and skew of the coefficient when one side is shuffled.

    `z` is the coefficient in standard deviations of that distribution.
    The textbook p ignores the skew. For two rare flags that coincide once in 200 scenes it gives 1e-13,
    where shuffling gives 0.02, and a table of collisions is full of such pairs.
    """
    size = x.shape[1]
    skew = np.outer(_skews(x, method), _skews(y, method)) * np.sqrt(size - 1) / (size - 2)
    tail = np.maximum(special.ndtr(-np.abs(z)), scipy.stats.pearson3.sf(np.abs(z), skew * np.sign(z)))
    return np.minimum(2 * tail, 1)


def _cosines(x: Array, y: Array, weights: Array | float = 1.0) -> Array:
    weighted = y * weights
    norms = np.vecdot(x * weights, x)[..., :, None] * np.vecdot(weighted, y)[..., None, :]
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.clip(x @ weighted.mT / np.sqrt(norms), -1, 1)


def _pair_signs(values: Array) -> Array:
    first, second = np.triu_indices(values.shape[-1], 1)
    return np.sign(values[..., first] - values[..., second])


def _skews(rows: Array, method: Method) -> Array:
    centred = _centred(rows, np.ones((1, rows.shape[1])), method)[0]
    squared = centred * centred
    return np.mean(squared * centred, axis=1) / np.mean(squared, axis=1) ** 1.5


def _moments(x: Array, y: Array, weights: Array, method: Method) -> Array:
    """Pearson's or Spearman's coefficient [resample, a, b]."""
    chunks = np.array_split(weights, min(len(weights), 1 + weights.size // _CHUNK))
    return np.concatenate(
        [_cosines(_centred(x, chunk, method), _centred(y, chunk, method), chunk[:, None]) for chunk in chunks]
    )


def _centred(rows: Array, weights: Array, method: Method) -> Array:
    """Values or ranks [resample, row, n], less their mean in that resample."""
    if method != "pearson":
        return np.stack([_centred_ranks(row, weights) for row in rows], axis=1)
    # Measured from a value that was drawn, a resample that is constant comes out as exactly 0.
    shifted = rows - rows.T[weights.argmax(1), :, None]
    return shifted - np.vecdot(shifted, weights[:, None])[..., None] / rows.shape[1]


def _centred_ranks(level: Array, weights: Array) -> Array:
    """Mid-ranks [resample, n] within each resample, where `level` numbers the distinct values in order."""
    count = level.max() + 1
    cells = level + count * np.arange(len(weights))[:, None]
    drawn = np.bincount(cells.ravel(), weights.ravel()).reshape(-1, count)
    return (drawn.cumsum(1) - (drawn + level.size) / 2).take(cells)
