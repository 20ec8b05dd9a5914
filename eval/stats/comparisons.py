"""Paired comparisons between policies and between modes, and the rank reversals among them."""

from collections.abc import Iterable, Mapping
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from olcl_gym.conventions import OPEN_LOOP, Array
from olcl_gym.eval.stats.intervals import ALPHA, resampled_means
from olcl_gym.eval.stats.paired import Correction, Paired, correct, differences, paired_tests
from olcl_gym.eval.stats.summary import is_rate
from olcl_gym.eval.stats.table import Episodes, SceneTable, as_table

# Where policies are ranked, by name: a table and one of its modes.
Stages = Mapping[str, tuple[SceneTable, str]]

_SAME_PLACE = 1e-3  # m
_REVERSAL_COLUMNS = ["mode_a", "metric_a", "mode_b", "metric_b", "leader_a", "leader_b"]


def compare_policies(
    episodes: Episodes, metrics: Iterable[str] | None = None, correction: Correction = "holm"
) -> pd.DataFrame:
    """Each pair of policies in each mode, on the scenes that both ran. `log_replay` is left out.

    Args:
        episodes: The episode table.
        metrics: Names of metrics. By default, the headline ones.
        correction: How p is corrected for all the rows returned.

    Returns:
        Rows of mode, metric, first, second; the fields of `Paired`; q and q_mean (its two p-values,
        corrected); better (the policy with the better mean if a test shows it, else ""); and mixed_plans
        (in open loop, whether the plans of only one of them are traced from controls).
    """
    table = as_table(episodes)
    metrics = table.headlines if metrics is None else list(metrics)
    return _compare_in(table, _by_mode(table), metrics, correction)


def _by_mode(table: SceneTable) -> Stages:
    return {mode: (table, mode) for mode in table.modes}


def _compare_in(
    table: SceneTable, stages: Stages, metrics: list[str], correction: Correction
) -> pd.DataFrame:
    """`compare_policies` in each stage, whose name goes in the column mode."""
    pairs, rows = list(combinations(table.competitors, 2)), []
    for stage, (part, mode) in stages.items():
        for name in part.names(mode, metrics):
            first, second = _sides(part, mode, name, pairs)
            tests = paired_tests(first, second, flag=is_rate(part, name, np.array([first, second])))
            for pair, test in zip(pairs, tests, strict=True):
                rows.append((stage, name, *pair, *test, mode == OPEN_LOOP and _mixed_plans(part, pair)))
    columns = ["mode", "metric", "first", "second", *Paired._fields, "mixed_plans"]
    return _judge(table, pd.DataFrame(rows, columns=columns), correction)


def compare_modes(
    episodes: Episodes, metrics: Iterable[str] | None = None, correction: Correction = "holm"
) -> pd.DataFrame:
    """Each pair of modes for each policy, as `compare_policies` compares policies.

    Only like is tested against like. The two closed loops both score one whole drive, so any metric can be
    tested between them. In open loop the same metric covers several short plans, and a flag is set if any of
    them sets it. So open loop is tested against closed loop on one metric only: the distance from the log at
    the end of the scene (`drift_8s` in a scene of 8 s), for the policies whose first plan reaches that far.

    Args:
        episodes: The episode table.
        metrics: Names of metrics. By default, the headline ones and that distance.
        correction: How p is corrected for all the rows returned.

    Returns:
        As `compare_policies`, but first, second and better name modes, and the column policy replaces mode.
    """
    table = as_table(episodes)
    chosen = None if metrics is None else list(metrics)
    rows = []
    for pair in combinations(table.modes, 2):
        for name, scenes in _comparable(table, pair, chosen).items():
            sides = np.array([table.values(mode, name)[:, scenes] for mode in pair])
            tests = paired_tests(*sides, flag=is_rate(table, name, sides))
            rows += [(policy, name, *pair, *test) for policy, test in zip(table.policies, tests, strict=True)]
    columns = ["policy", "metric", "first", "second", *Paired._fields]
    return _judge(table, pd.DataFrame(rows, columns=columns), correction)


def compare_values(
    episodes: Episodes, setting: str, metrics: Iterable[str] | None = None, correction: Correction = "holm"
) -> pd.DataFrame:
    """Each value of a varied setting, such as "replan_every", against the main one, for each policy.

    Returns:
        As `compare_policies`, with the column policy too. `first` is the value, `second` the main value,
        and `better` either of them or missing.
    """
    table = as_table(episodes)
    metrics, rows = table.headlines if metrics is None else list(metrics), []
    parts = table.by_value(setting, metrics)
    mains = table.episodes.groupby(["policy", "mode"])[setting].first() if parts else {}
    for value, part in parts.items():
        shared = part.scenes.intersection(table.scenes)
        policies = [table.policies.index(policy) for policy in part.policies]
        for mode, name in [(each, name) for each in part.modes for name in part.names(each, metrics)]:
            first = part.values(mode, name)[:, part.scenes.get_indexer(shared)]
            second = table.values(mode, name)[policies][:, table.scenes.get_indexer(shared)]
            tests = paired_tests(first, second, flag=is_rate(table, name, np.array([first, second])))
            for policy, test in zip(part.policies, tests, strict=True):
                if (main := mains.get((policy, mode), value)) != value:
                    rows.append((policy, mode, name, value, main, *test))
    columns = ["policy", "mode", "metric", "first", "second", *Paired._fields]
    return _judge(table, pd.DataFrame(rows, columns=columns), correction, neither=None)


def _comparable(table: SceneTable, pair: tuple[str, str], chosen: list[str] | None) -> dict[str, Array]:
    """The metrics that measure the same thing in both modes, each with the scenes [scene] where it does."""
    first, second = pair
    last_drift = table.names(second, table.drift_seconds)[-1:]
    wanted = [*table.headlines, *last_drift] if chosen is None else chosen
    names = table.names(second, table.names(first, wanted))
    if first != OPEN_LOOP:
        return dict.fromkeys(names, np.ones(len(table.scenes), bool))
    if not (last_drift and last_drift[0] in names and table.has(second, "fde")):
        return {}
    # Open-loop drift is a mean over all the plans that reach so far before the log ends. If the log ends just
    # then, only the plan made at the drive's own start does. The drift then equals the final displacement.
    goes_on = np.abs(table.values(second, "fde") - table.values(second, last_drift[0])) > _SAME_PLACE
    return {last_drift[0]: ~goes_on.any(0)}


def rank_reversals(episodes: Episodes, comparisons: pd.DataFrame | None = None) -> pd.DataFrame:
    """The pairs of policies that change places from one mode to another, surest first.

    Each metric is set against itself in the other closed loop, and each open-loop metric against each
    closed-loop one. Both leads are tested within their own mode. A reversal from open to closed loop
    therefore shows that two scores rank a pair differently, and not that closing the loop is the cause: even
    under one name, the two cover different stretches of driving.

    Args:
        episodes: The episode table.
        comparisons: The result of `compare_policies`, whose metrics are used. By default, the headline ones.

    Returns:
        Rows of mode_a, metric_a, mode_b, metric_b; leader_a and leader_b (who is ahead in each); lead_a and
        lead_b (by how much); share (of resamples of the scenes in which both leads hold); confirmed (that
        share is at least 95%, and both leads pass their corrected tests); and mixed_plans.
    """
    table = as_table(episodes).matched
    comparisons = compare_policies(table) if comparisons is None else comparisons
    return _reversals(table, _by_mode(table), comparisons)


def traffic_reversals(episodes: Episodes, metrics: Iterable[str] | None = None) -> pd.DataFrame:
    """The pairs of policies that change places from one traffic model to another, tested as the modes' are.

    Returns:
        Rows of traffic_a, traffic_b, metric, and the leaders, leads, share and confirmed of `rank_reversals`.
        "nonreactive" stands for the replayed log. The tests in all traffic models are corrected together.
    """
    table = as_table(episodes)
    metrics = table.headlines if metrics is None else list(metrics)
    stages = table.by_traffic(metrics)
    found = _reversals(table, stages, _compare_in(table, stages, metrics, "holm"))
    names = {"mode_a": "traffic_a", "mode_b": "traffic_b", "metric_a": "metric"}
    return found.drop(columns=["metric_b", "mixed_plans"]).rename(columns=names)


def _reversals(table: SceneTable, stages: Stages, comparisons: pd.DataFrame) -> pd.DataFrame:
    pairs = list(combinations(table.competitors, 2))
    tests = {(row.mode, row.metric, row.first, row.second): row for row in comparisons.itertuples()}
    scores = [key for key in dict.fromkeys(key[:2] for key in tests) if table.metrics[key[1]].better]
    ahead = {  # [pair, resample]: +1 where the first of the pair is better
        (stage, name): np.sign(resampled_means(differences(*_sides(*stages[stage], name, pairs))))
        * table.direction(name)
        for stage, name in scores
    }
    rows = []
    for (a, b), (index, pair) in product(_contrasts(scores), enumerate(pairs)):
        test_a, test_b = tests.get((*a, *pair)), tests.get((*b, *pair))
        if test_a is None or test_b is None:
            continue
        lead_a, lead_b = test_a.difference * table.direction(a[1]), test_b.difference * table.direction(b[1])
        if lead_a * lead_b < 0:
            share = np.mean((ahead[a][index] * lead_a > 0) & (ahead[b][index] * lead_b > 0))
            confirmed = bool(test_a.better and test_b.better and share >= 1 - ALPHA)
            leaders = pair if lead_a > 0 else pair[::-1]
            rows.append((*a, *b, *leaders, abs(lead_a), abs(lead_b), share, confirmed, test_a.mixed_plans))
    columns = [*_REVERSAL_COLUMNS, "lead_a", "lead_b", "share", "confirmed", "mixed_plans"]
    frame = pd.DataFrame(rows, columns=columns).astype({"confirmed": bool, "mixed_plans": bool})
    return frame.sort_values(["confirmed", "share"], ascending=False, kind="stable", ignore_index=True)


def _contrasts(scores: list[tuple[str, str]]) -> list[tuple[tuple[str, str], tuple[str, str]]]:
    """The pairs of (mode, metric) whose rankings are set against each other. Open loop comes first."""
    return [
        (a, b) for a, b in combinations(scores, 2) if a[0] != b[0] and (a[1] == b[1] or a[0] == OPEN_LOOP)
    ]


def _sides(table: SceneTable, mode: str, name: str, pairs: list[tuple[str, str]]) -> tuple[Array, Array]:
    """The values [pair, scene] of the first and of the second policy of each pair."""
    # A policy that the table lacks gets the index -1, which reads this extra row of NaN.
    values = np.vstack([table.values(mode, name), np.full(len(table.scenes), np.nan)])
    first, second = (pd.Index(table.policies).get_indexer([pair[side] for pair in pairs]) for side in (0, 1))
    return values[first], values[second]


def _mixed_plans(table: SceneTable, pair: tuple[str, str]) -> bool:
    return len({table.plan_sources[name] == "control" for name in pair if name in table.plan_sources}) > 1


def _judge(table: SceneTable, tests: pd.DataFrame, correction: Correction, neither: Any = "") -> pd.DataFrame:
    """Add q, q_mean and the better side. Both kinds of test are corrected as one family."""
    tests = tests[tests["scenes"] > 0].reset_index(drop=True)
    q, q_mean = correct(np.r_[tests["p"], tests["p_mean"]], correction).reshape(2, -1)
    lead = tests["difference"].to_numpy(float) * [table.direction(name) for name in tests["metric"]]
    # Policies are ranked by their means, so the rank test counts only if the mean's interval agrees with it.
    borne_out = (tests["difference"] * tests["effect"] > 0) & (tests["low"] * tests["high"] > 0)
    shown = (q_mean < ALPHA) | ((q < ALPHA) & borne_out.to_numpy(bool))
    better = np.select(
        [shown & (lead > 0), shown & (lead < 0)], [tests["first"], tests["second"]], neither
    ).tolist()
    return tests.assign(q=q, q_mean=q_mean, better=better)
