"""Do open-loop metrics predict closed-loop ones? Asked at two levels, which are never mixed."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import permutations, product

import numpy as np
import pandas as pd

from olcl_gym.conventions import OPEN_LOOP, Array
from olcl_gym.errors import check_choice
from olcl_gym.eval.stats import coefficients
from olcl_gym.eval.stats.coefficients import Method
from olcl_gym.eval.stats.intervals import ALPHA, FEWEST_SCENES, resampled_means
from olcl_gym.eval.stats.paired import correct
from olcl_gym.eval.stats.table import Episodes, SceneTable, as_table
from olcl_gym.kernels.averages import mean_known

FEWEST_POLICIES = 3
_STRENGTHS = {"strong": 0.5, "moderate": 0.3, "weak": 0.1, "negligible": 0.0}  # Cohen's lower bounds
_MOST_ENUMERATED = 7  # policies up to which every order is tried
_POLICY_RESAMPLES = 400
_RESULTS = ["r", "low", "high", "p"]


def scene_correlations(
    episodes: Episodes,
    method: Method = "spearman",
    predictors: Iterable[str] | None = None,
    outcomes: Iterable[str] | None = None,
    modes: Iterable[str] | None = None,
) -> pd.DataFrame:
    """Within each policy: are the scenes that score badly in open loop those that go badly in closed loop?

    Args:
        episodes: The episode table. `log_replay` is left out.
        method: "pearson", "spearman" or "kendall".
        predictors: Open-loop metrics. By default, all that have a better direction.
        outcomes: Closed-loop metrics, likewise.
        modes: Closed-loop modes. By default, those in the table.

    Returns:
        Rows of policy, predictor, mode, outcome; r with its 95% interval low, high; p, and q (corrected by
        Benjamini-Hochberg); n (scenes with both values); and agreement (r, signed so that positive means
        that better goes with better). Where a column is constant the coefficient is undefined: NaN.
    """
    table, names, targets = _prepare(episodes, method, predictors, outcomes, modes)
    frames = [pd.DataFrame(columns=["policy", *_grid([], []), *_RESULTS, "n"])]
    if names and targets and table.competitors:
        x = np.stack([table.values(OPEN_LOOP, name) for name in names], axis=1)
        y = np.stack([table.values(*target) for target in targets], axis=1)
        frames = []
        for policy in table.competitors:
            row = table.policies.index(policy)
            results = _pairwise(x[row], y[row], method)
            frames.append(pd.DataFrame({"policy": policy, **_grid(names, targets), **results}))
    return _finish(table, pd.concat(frames, ignore_index=True))


def policy_correlations(
    episodes: Episodes,
    method: Method = "spearman",
    predictors: Iterable[str] | None = None,
    outcomes: Iterable[str] | None = None,
    modes: Iterable[str] | None = None,
    families: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Across policies: does a better open-loop mean go with a better closed-loop mean?

    As `scene_correlations`, without the column policy, and n counts policies. The interval covers the choice
    of both the scenes and the policies, and is missing for fewer than six families of them. p shuffles the
    families. `log_replay` is left out: perfect on both axes, it would make any metric look like a good
    predictor.

    `families` maps policies to the names of their families. Give one name to policies that are not
    independent, such as the seeds and checkpoints of one model. Any other policy is a family of its own.
    """
    table, names, targets = _prepare(episodes, method, predictors, outcomes, modes)
    family = family_numbers(table, families or {})
    results = np.full((5, len(names), len(targets)), np.nan)
    results[4] = 0
    if names and targets and table.competitors:
        x = np.stack([contest_means(table, OPEN_LOOP, name) for name in names], axis=1)
        y = np.stack([contest_means(table, *target) for target in targets], axis=1)
        for rows, columns, known in _blocks(x[0], y[0]):
            results[4, rows[:, None], columns] = known.sum()
            if known.sum() >= FEWEST_POLICIES:
                results[:4, rows[:, None], columns] = _across(
                    x[:, rows][..., known], y[:, columns][..., known], family[known], method
                )
    if len(table.scenes) < FEWEST_SCENES:
        results[1:3] = np.nan
    return _finish(table, pd.DataFrame({**_grid(names, targets), **_columns(results)}))


def rank_predictors(correlations: pd.DataFrame) -> pd.DataFrame:
    """For each closed-loop outcome, its predictors from strong to negligible.

    Args:
        correlations: The result of `scene_correlations` or of `policy_correlations`.

    Returns:
        Rows of mode, outcome, predictor; agreement (the median over policies, if there is one row for
        each), lowest and highest; n (the most behind any of them); defined, supported and opposed (how many
        rows have a coefficient, and how many are significant the right and the wrong way); strength (of the
        median, or "undefined"); and wrong_way (the median is negative, and more rows oppose than support).
    """
    significant = correlations["q"] < ALPHA
    marked = correlations.assign(
        supported=significant & (correlations["agreement"] > 0),
        opposed=significant & (correlations["agreement"] < 0),
    )
    ranked = marked.groupby(["mode", "outcome", "predictor"], sort=False, as_index=False).agg(
        agreement=("agreement", "median"),
        lowest=("agreement", "min"),
        highest=("agreement", "max"),
        n=("n", "max"),
        defined=("agreement", "count"),
        supported=("supported", "sum"),
        opposed=("opposed", "sum"),
    )
    ranked["strength"] = ranked["agreement"].map(strength)
    ranked["wrong_way"] = (ranked["agreement"] < 0) & (ranked["opposed"] > ranked["supported"])
    outcome = ranked.groupby(["mode", "outcome"], sort=False).ngroup()
    return ranked.iloc[np.lexsort([-ranked["agreement"].abs(), outcome])].reset_index(drop=True)


def strength(r: float) -> str:
    """A coefficient's size in a word."""
    return next((word for word, bound in _STRENGTHS.items() if abs(r) >= bound), "undefined")


def contest_means(table: SceneTable, mode: str, name: str) -> Array:
    """Each competitor's mean [1 + resample, competitor]: as measured, then in resamples of the scenes."""
    values = table.contest(mode, name)
    means = np.vstack([mean_known(values), resampled_means(values).T[:_POLICY_RESAMPLES]])
    # Rounded, so that equal rates stay tied whatever the order of their sums.
    return means.astype(np.float32).astype(float)


def family_numbers(table: SceneTable, families: Mapping[str, str]) -> Array:
    """A number [competitor] that the members of each family share."""
    for policy in families:
        check_choice("policy", policy, table.policies)
    keys = [(policy in families, families.get(policy, policy)) for policy in table.competitors]
    return np.array([keys.index(key) for key in keys])


def shuffled_p(x: Array, y: Array, method: Method) -> Array:
    """Two-sided permutation p [a, b] between rows [a, n] and [b, n]: exact for a handful of policies."""
    observed = np.abs(coefficients.few(x, y, method))
    orders = _orders(x.shape[1])
    p = np.empty_like(observed)
    for column, row in enumerate(y):
        shuffled = np.abs(coefficients.few(x, row[orders], method))
        p[:, column] = (shuffled >= observed[:, [column]] - 1e-9).mean(1)
    return np.where(np.isnan(observed), np.nan, p)


@functools.lru_cache(maxsize=4)
def _orders(size: int) -> Array:
    """Every order of `size` items, or for many items, their own order and a sample of others."""
    if size <= _MOST_ENUMERATED:
        return np.array(list(permutations(range(size))))
    orders = np.tile(np.arange(size), (10_000, 1))
    np.random.default_rng(0).permuted(orders[1:], axis=1, out=orders[1:])
    return orders


def _prepare(
    episodes: Episodes,
    method: Method,
    predictors: Iterable[str] | None,
    outcomes: Iterable[str] | None,
    modes: Iterable[str] | None,
) -> tuple[SceneTable, list[str], list[tuple[str, str]]]:
    coefficients.check_method(method)
    table = as_table(episodes).matched
    outcomes = None if outcomes is None else list(outcomes)
    modes = table.closed_modes if modes is None else modes
    targets = [(mode, name) for mode in modes for name in table.names(mode, outcomes)]
    return table, table.names(OPEN_LOOP, predictors), targets


def _blocks(x: Array, y: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Group rows that miss the same observations. Yields rows of x, rows of y, and what they all have."""
    groups = []
    for values in (x, y):
        by_gaps = defaultdict(list)
        for index, row in enumerate(np.isnan(values)):
            by_gaps[row.tobytes()].append(index)
        groups.append([np.array(rows) for rows in by_gaps.values()])
    for rows, columns in product(*groups):
        yield rows, columns, ~np.isnan(x[rows[0]] + y[columns[0]])


def _pairwise(x: Array, y: Array, method: Method) -> dict[str, Array]:
    results = np.full((5, len(x), len(y)), np.nan)
    for rows, columns, known in _blocks(x, y):
        results[4, rows[:, None], columns] = known.sum()
        if known.sum() < FEWEST_SCENES:
            continue
        a, b = x[rows].compress(known, axis=1), y[columns].compress(known, axis=1)
        use_a, use_b = coefficients.varies(a), coefficients.varies(b)
        if use_a.any() and use_b.any():
            found = coefficients.with_intervals(a[use_a], b[use_b], method)
            results[:4, rows[use_a, None], columns[use_b]] = found
    return _columns(results)


def _across(x: Array, y: Array, families: Array, method: Method) -> Array:
    found = coefficients.across_families(x, y, families, method)
    members = np.unique(families)[:, None] == families
    a, b = (side[0] @ members.T / members.sum(1) for side in (x, y))
    # Families whose means go the other way are no evidence for the coefficient of their policies.
    is_opposed = coefficients.few(a, b, method) * found[0] < 0
    return np.array([*found, np.where(is_opposed, 1.0, shuffled_p(a, b, method))])


def _grid(names: list[str], targets: list[tuple[str, str]]) -> dict[str, list[str]]:
    cells = [(name, *target) for name, target in product(names, targets)]
    return {key: [cell[i] for cell in cells] for i, key in enumerate(["predictor", "mode", "outcome"])}


def _columns(results: Array) -> dict[str, Array]:
    return {**dict(zip(_RESULTS, results.reshape(5, -1), strict=False)), "n": results[4].ravel().astype(int)}


def _finish(table: SceneTable, frame: pd.DataFrame) -> pd.DataFrame:
    directions = {name: table.direction(name) for name in table.metrics}
    sign = frame["predictor"].map(directions).astype(float) * frame["outcome"].map(directions).astype(float)
    return frame.assign(q=correct(frame["p"], "bh"), agreement=frame["r"].astype(float) * sign)
