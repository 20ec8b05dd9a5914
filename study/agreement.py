"""How well open-loop scores agree with closed loop across the study's policies."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from olcl_gym.conventions import OPEN_LOOP, REACTIVE, REFERENCE
from olcl_gym.eval import stats
from olcl_gym.eval.stats import SceneTable, coefficients
from olcl_gym.eval.stats.coefficients import Method
from olcl_gym.eval.stats.correlations import contest_means, family_numbers
from study.predictors import COMBINED, DECLARED, TARGET
from study.roster import FAMILY_OF, LEARNED, members

ENDS = ("", " low", " high")  # of the names of a figure's column, and of those of its interval


def table_of(episodes: pd.DataFrame, policies: Iterable[str] | None = None) -> SceneTable:
    """The table of all policies, or of those named."""
    kept = episodes if policies is None else episodes[episodes["policy"].isin(list(policies))]
    return SceneTable(kept, DECLARED)


def agreement(
    table: SceneTable, predictors: Iterable[str], name: str, method: Method = "pearson"
) -> pd.DataFrame:
    """For each predictor, its agreement with `TARGET` as the column `name`, with that column's interval."""
    found = stats.policy_correlations(table, method, predictors, [TARGET], [REACTIVE], _families(table))
    signs = found["predictor"].map(table.direction)
    ends = np.sort(found[["low", "high"]].mul(signs, axis=0).to_numpy(float))
    values = np.column_stack([found["agreement"], ends])
    return pd.DataFrame(values, found["predictor"], [name + end for end in ENDS])


def every_score(episodes: pd.DataFrame) -> pd.DataFrame:
    """Each open-loop metric's agreement across all policies, across the learned ones, and across scenes."""
    table = table_of(episodes)
    names = [name for name in table.names(OPEN_LOOP) if name not in COMBINED]
    columns = [
        agreement(part, names, f"{method.title()}, {who}", method)
        for who, part in (("all", table), ("learned", table_of(episodes, members(LEARNED))))
        for method in ("pearson", "spearman")
    ]
    within = stats.rank_predictors(stats.scene_correlations(table, "spearman", names, [TARGET], [REACTIVE]))
    means = {name: contest_means(table, OPEN_LOOP, name)[0] for name in names}
    return pd.concat(columns, axis=1).assign(
        **{"Across scenes": within.set_index("predictor")["agreement"]},
        Policies=pd.Series({name: np.isfinite(mean).sum() for name, mean in means.items()}),
    )


def wrong_orders(table: SceneTable, predictors: Iterable[str]) -> pd.DataFrame:
    """Of the pairs of policies that closed loop tells apart, how many each predictor puts the other way."""
    tests = stats.compare_policies(table, [TARGET])
    apart, rows = tests[tests["better"] != ""], {}
    for name in predictors:
        means = pd.Series(contest_means(table, OPEN_LOOP, name)[0], table.competitors) * table.direction(name)
        leads = means[apart["first"]].to_numpy() - means[apart["second"]].to_numpy()
        wrong = int((leads * apart["difference"] < 0).sum())
        rows[name] = {"Pairs": len(tests), "Told apart": len(apart), "In the wrong order": wrong}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("predictor")


def gains(table: SceneTable, pairs: Iterable[tuple[str, str]], name: str) -> pd.DataFrame:
    """By how much the first of each pair of predictors has the higher Pearson agreement, with an interval."""
    families, driven = family_numbers(table, _families(table)), contest_means(table, REACTIVE, TARGET)
    rows = {}
    for pair in pairs:
        planned = np.stack(
            [contest_means(table, OPEN_LOOP, each) * table.direction(each) for each in pair], 1
        )
        resampled, left_out = (
            each[:, 0] - each[:, 1]
            for each in coefficients.replicates(planned, driven[:, None], families, "pearson")
        )
        is_enough = len(left_out) >= coefficients.FEWEST_FAMILIES
        half = coefficients.margin(resampled, left_out).item() if is_enough else np.nan
        rows[" − ".join(pair)] = resampled[0].item() + np.array([0, -half, half])
    return pd.DataFrame.from_dict(rows, orient="index", columns=[name + end for end in ENDS])


def means(episodes: pd.DataFrame, mode: str, metrics: list[str], with_interval: str = "") -> pd.DataFrame:
    """Each policy's means in one mode, the reference's last. One metric may have its interval."""
    found = stats.summarize(episodes[episodes["mode"] == mode], metrics).set_index(["metric", "policy"])
    columns = {
        metric + end: found.loc[metric, part]
        for metric in found.index.unique("metric")
        for end, part in zip(ENDS, ("mean", "low", "high"), strict=True)
        if metric == with_interval or not end
    }
    return pd.DataFrame(columns).sort_index(key=lambda names: names == REFERENCE, kind="stable")


def _families(table: SceneTable) -> dict[str, str]:
    return {policy: FAMILY_OF[policy] for policy in table.competitors}
