"""Kendall's tau-b in all resamples at once. A call to SciPy for each would take minutes for a report.

Rows hold levels: their distinct values, numbered in order from 0.
"""

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.kernels.jit import kernel


def taus(x: Array, y: Array, weights: Array) -> Array:
    """The coefficients [resample, a, b] of rows [a, n] and [b, n], under weights [resample, n]."""
    by_observation = np.ascontiguousarray(weights.T, np.float32)
    scores = np.zeros((len(x), len(y), len(weights)))
    for a, row in enumerate(x):
        order = np.argsort(row)
        levels, ordered = row[order], by_observation[order]
        for b, other in enumerate(y):
            tree, equal = np.zeros((2, other.max() + 2, len(weights)), np.float32)
            _count_pairs(levels, other[order], ordered, tree, equal, scores[a, b])
    untied_x, untied_y = (np.array([_untied(row, weights) for row in side]) for side in (x, y))
    with np.errstate(invalid="ignore"):
        return np.moveaxis(scores / np.sqrt(untied_x[:, None] * untied_y), -1, 0)


def null_deviation(x: Array, y: Array) -> Array:
    """The standard deviation [a, b] of tau-b when one side is shuffled, ties allowed for (Kendall, 1970)."""
    size = x.shape[1]
    pairs, triples = size * (size - 1.0), size * (size - 1.0) * (size - 2)

    def untied_triples_per_pair(row: Array) -> float:
        ties = np.bincount(row).astype(float)
        return (triples - ties @ ((ties - 1) * (ties - 2))) / (pairs - ties @ (ties - 1))

    ratios = np.outer([*map(untied_triples_per_pair, x)], [*map(untied_triples_per_pair, y)])
    return np.sqrt(2 / pairs + 4 * ratios / (9 * triples))


def _untied(row: Array, weights: Array) -> Array:
    """In each resample, the pairs of observations that differ."""
    return np.array([(row.size**2 - np.square(np.bincount(row, counts)).sum()) / 2 for counts in weights])


@kernel
def _count_pairs(x: Array, y: Array, weights: Array, tree: Array, equal: Array, scores: Array) -> None:
    """Add concordant minus discordant pairs to `scores` [resample]. The observations are sorted by x.

    By level of y, `equal` holds the weight of the observations with a smaller x, and `tree` is a Fenwick
    tree of the same. Its row 0, which such a tree leaves free, holds their total.
    """
    resamples, entered = len(scores), 0
    for i in range(len(x)):
        while x[entered] < x[i]:
            level = y[entered]
            for r in range(resamples):
                equal[level, r] += weights[entered, r]
                tree[0, r] += weights[entered, r]
            node = level + 1
            while node < len(tree):
                for r in range(resamples):
                    tree[node, r] += weights[entered, r]
                node += node & -node
            entered += 1
        # Concordant - discordant = below - above = 2 * below + equal - total.
        node = y[i]
        for r in range(resamples):
            scores[r] += weights[i, r] * (equal[node, r] - tree[0, r])
        while node > 0:
            for r in range(resamples):
                scores[r] += 2 * weights[i, r] * tree[node, r]
            node -= node & -node
