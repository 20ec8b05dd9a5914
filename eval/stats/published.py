"""The across-policy analysis, on a table of published results."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import scipy

from olcl_gym.errors import SettingsError
from olcl_gym.eval.stats import coefficients
from olcl_gym.eval.stats.correlations import FEWEST_POLICIES, shuffled_p
from olcl_gym.eval.stats.csv_reader import bare_name
from olcl_gym.eval.stats.intervals import ALPHA, FEWEST_SCENES, RESAMPLES, quantiles
from olcl_gym.eval.stats.paired import correct

PROXY, _PROXY_FACTORS = "CL-Proxy", ("nc", "dac", "ep")
_SHARES = (*_PROXY_FACTORS, "pdms", "epdms")  # some papers give these out of 1, and others out of 100
# The names that papers give to metrics for which lower is better.
_ERRORS = re.compile(r"(min|brier|ave?)*[af]de\d*|col+|collisions|[cm]r|infractions?(km)?|latency(ms)?")
_COLUMNS = [
    "n",
    "spearman",
    "low",
    "high",
    "p",
    "p_shuffled",
    "pearson",
    "kendall",
    "inversions",
    "agreement",
]


def correlate_table(table: pd.DataFrame, target: str, lower_is_better: Iterable[str] = ()) -> pd.DataFrame:
    """How well each column predicts `target` across the rows, strongest first.

    CL-Proxy = NC · DAC · EP (Wang et al., arXiv 2605.00066) is added where those columns are present.

    Args:
        table: One row per method. Missing values are NaN, and are left out pair by pair.
        target: The column to predict. Names are matched whatever their case.
        lower_is_better: Columns that are errors. Also taken as such are those named like a metric of
            this package or of the literature for which lower is better (L2, minADE, Col.), or headed with ↓.

    Returns:
        For each predictor: n (rows used); spearman with its bootstrap interval low, high and SciPy's p;
        p_shuffled (by permutation, which few rows call for) and q (that, corrected by
        Benjamini-Hochberg); pearson; kendall; inversions (pairs of rows in which the one with the better
        predictor has the worse target); agreement (spearman, signed so that positive is the right way);
        and lower_is_better. What is undefined is NaN.
    """
    arrows = table.attrs.get("arrows", {})
    table = table.select_dtypes("number").astype(float)
    target = _find(table, target)
    _check_scales(table)
    by_key = {_key(name): name for name in table if name != target}
    if all(key in by_key for key in _PROXY_FACTORS) and _key(PROXY) not in map(_key, table):
        table[PROXY] = table[[by_key[key] for key in _PROXY_FACTORS]].prod(axis=1, skipna=False)
    signs = {name: arrows.get(name, _usual_sign(name)) for name in table}
    signs |= {_find(table, name): -1 for name in lower_is_better}
    if table[target].count() < FEWEST_POLICIES or table.shape[1] < 2:
        raise SettingsError(
            f"A correlation needs {target} for at least {FEWEST_POLICIES} methods, and one more column of "
            "numbers. Give one row per method and one column per score."
        )
    rows = {
        name: _correlate(table[[name, target]].dropna(), signs[name] * signs[target])
        for name in table
        if name != target
    }
    frame = pd.DataFrame.from_dict(rows, orient="index", columns=_COLUMNS)
    frame = frame.assign(q=correct(frame["p_shuffled"], "bh"), lower_is_better=[signs[n] < 0 for n in rows])
    return frame.sort_values("spearman", key=lambda r: -r.abs().round(9), kind="stable")


def _check_scales(table: pd.DataFrame) -> None:
    for name, values in table.items():
        fractions = values[(values > 0) & (values <= 1)]
        if _key(str(name)) in _SHARES and len(fractions) and values.max() > 50:
            raise SettingsError(
                f"The column {name} has both {fractions.iloc[0]:g} and {values.max():g}. Give all of its "
                "values out of 1, or all out of 100."
            )


def _correlate(columns: pd.DataFrame, sign: int) -> list[float]:
    x, y = columns.to_numpy().T
    size = len(x)
    if size < FEWEST_POLICIES or not (coefficients.varies(x) and coefficients.varies(y)):
        return [size] + [np.nan] * (len(_COLUMNS) - 1)
    rho, p = scipy.stats.spearmanr(x, y)
    drawn = np.random.default_rng(0).integers(size, size=(RESAMPLES, 1, size))
    resampled = coefficients.few(x[drawn], y[drawn], "spearman").reshape(1, -1)
    bounds = quantiles(resampled, np.array([ALPHA / 2, 1 - ALPHA / 2]))[0]
    inversions = np.sum(np.subtract.outer(x, x) * np.subtract.outer(y, y) * sign < 0) // 2
    return [
        size,
        rho,
        *(bounds if size >= FEWEST_SCENES else (np.nan, np.nan)),
        p,
        shuffled_p(x[None], y[None], "spearman").item(),
        scipy.stats.pearsonr(x, y).statistic,
        scipy.stats.kendalltau(x, y).statistic,
        inversions,
        rho * sign,
    ]


def _key(name: str) -> str:
    """A name reduced to what it measures: "Avg. L2 (3s)" and "l2_3s" are both "l2"."""
    words = re.split(r"[\W_]+", str(name).casefold())
    return "".join(word for word in words if not re.fullmatch(r"\d+s|avg|average|mean|rate|error|m", word))


def _usual_sign(name: str) -> int:
    from olcl_gym.metrics import METRICS

    declared = {metric.better for metric in METRICS.values() if _key(metric.name) == _key(name)}
    return -1 if declared == {"lower"} or _ERRORS.fullmatch(_key(name)) else 1


def _find(table: pd.DataFrame, name: str) -> str:
    for column in table:
        if bare_name(str(column)).casefold() == bare_name(name).casefold():
            return column
    raise SettingsError(f"No column of numbers is named {name!r}. There are: {', '.join(map(str, table))}.")
