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
FEWEST_FAMILIES = 6  # of policies. Fewer say too little about others like them, so the interval is missing.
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


def replicates(x: Array, y: Array, families: Array, method: Method) -> tuple[Array, Array]:
    """Coefficients across policies, between means [1 + resample, a, policy] and [1 + resample, b, policy].

    Returns:
        Those as measured and in each resample of the scenes, [1 + resample, a, b], and those as measured
        without each of the policies' `families` in turn, [family, a, b].
    """
    kept = [families != family for family in np.unique(families)]
    return few(x, y, method), np.array([few(x[0][:, each], y[0][:, each], method) for each in kept])


def margin(resampled: Array, left_out: Array, least_variance: float = 0.0) -> Array:
    """Half of the 95% interval of any function of the `replicates`, over both scenes and families.

    It adds the bootstrap's variance over scenes to the jackknife's over families. A bootstrap of so few
    families would be too narrow.
    """
    normal, freedom = special.ndtri(1 - ALPHA / 2), len(left_out) - 1
    of_families = special.stdtrit(freedom, 1 - ALPHA / 2) ** 2 * freedom * left_out.var(0)
    of_scenes = normal**2 * np.ma.masked_invalid(resampled[1:]).var(0).filled(np.nan)
    return np.sqrt(np.maximum(of_families, normal**2 * least_variance) + of_scenes)


def across_families(x: Array, y: Array, families: Array, method: Method) -> Array:
    """Coefficient, low and high [3, a, b], for the arguments of `replicates`."""
    size = len(families)
    if len(np.unique(families)) < FEWEST_FAMILIES:
        r = few(x[0], y[0], method)
        return np.array([r, r * np.nan, r * np.nan])
    resampled, left_out = replicates(x, y, families, method)
    # A perfect order stays perfect without any one family, so the jackknife sees no doubt in it. It is
    # given the coefficient of one swapped pair, and at least the variance of z for independent policies.
    limit, least_variance = {
        "pearson": (1 - 1e-6, 1 / (size - 3)),
        "spearman": (1 - 12 / (size**3 - size), 1.06 / (size - 3)),
        "kendall": (1 - 4 / (size**2 - size), 0.437 / (size - 4)),
    }[method]
    z, z_left_out = (np.arctanh(np.clip(each, -limit, limit)) for each in (resampled, left_out))
    return _bounded(resampled[0], z[0], margin(z, z_left_out, least_variance))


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
    bounded = _bounded(values[0], z[0].filled(np.nan), half.filled(np.nan))
    return np.array([*bounded, _p_values(x, y, values[0] / null_deviation, method)])


def _bounded(r: Array, z: Array, half: Array) -> Array:
    """The coefficient, and the ends of an interval on Fisher's z scale, which always hold it."""
    return np.array([r, np.minimum(np.tanh(z - half), r), np.maximum(np.tanh(z + half), r)])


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
