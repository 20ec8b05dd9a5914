"""The tables of means, predictors, reversals and tests."""

import math
from typing import Any

import numpy as np
import pandas as pd

from olcl_gym.eval.report import text
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.cells import (
    MOST_ROWS,
    Cell,
    Table,
    decimal,
    estimate,
    first_rows,
    make_table,
    meaning,
    metric_cell,
    policy_cell,
    whole,
)
from olcl_gym.eval.report.heat_maps import in_order, shade
from olcl_gym.eval.results.captions import coverage
from olcl_gym.metrics.registry import Metric


def _heading(metric: Metric) -> Cell:
    return Cell(text.label(metric), tip=text.tip(metric))


def _present(analysis: Analysis, mode: str) -> list[str]:
    """The policies that ran in the mode, best driver first."""
    table = analysis.table
    counts = table.counts(mode)
    return [name for name in analysis.policies if counts[table.policies.index(name)].any()]


def summary(analysis: Analysis, mode: str) -> Table:
    """The headline metrics. The best of the competitors is marked, unless all are equal."""
    table = analysis.table
    names = table.names(mode, analysis.headlines)
    ranks = {name: analysis.standings(mode, name)["rank"] for name in names}
    best = {name: each.index[each == 1] if each.nunique() > 1 else () for name, each in ranks.items()}
    rows = []
    for policy in _present(analysis, mode):
        cells = [
            estimate(
                analysis.mean(policy, mode, name),
                table.metrics[name],
                style="best" if policy in best[name] else "",
            )
            for name in names
        ]
        index = table.policies.index(policy)
        episodes, failed = table.counts(mode)[index].sum(), table.failed[mode][index].sum()
        tally = Cell(
            f"{episodes:,}", episodes, f"{failed:,} failed" if failed else "", style="warn" if failed else ""
        )
        rows.append([policy_cell(analysis, policy, analysis.groups.get(policy, "")), *cells, tally])
    head: list[Cell | str] = ["policy", *(_heading(table.metrics[name]) for name in names), "episodes"]
    covers = coverage(table, mode, [run.info["settings"] for run in analysis.runs])
    return make_table(head, rows, f"Headline metrics, {text.MODE_NAMES[mode]}", covers)


def all_metrics(analysis: Analysis, mode: str) -> Table:
    """Every metric of the mode."""
    table, policies = analysis.table, _present(analysis, mode)
    rows = [
        [
            Cell(text.label(metric), tip=text.tip(metric), link=text.link(metric)),
            *(estimate(analysis.mean(policy, mode, metric.name), metric) for policy in policies),
        ]
        for metric in (table.metrics[name] for name in table.names(mode, table.metrics))
    ]
    return make_table(["metric", *policies], rows, f"Every metric, {text.MODE_NAMES[mode]}")


def excused(analysis: Analysis, mode: str) -> Table:
    """Rates over all scenes, and over those that the logged drive gets through."""
    found = {(row.policy, row.metric): row for row in analysis.excused.itertuples() if row.mode == mode}
    metrics = [analysis.table.metrics[name] for name in dict.fromkeys(name for _, name in found)]
    rows = [
        [policy_cell(analysis, policy)]
        + [
            estimate(row, metric)
            for metric in metrics
            for row in (analysis.mean(policy, mode, metric.name), found.get((policy, metric.name)))
        ]
        for policy in _present(analysis, mode)
    ]
    head = [
        Cell(metric.name, note=kind, tip=text.tip(metric))
        for metric in metrics
        for kind in ("raw", "excused")
    ]
    return make_table(["policy", *head], rows, f"Raw and excused rates, {text.MODE_NAMES[mode]}")


def predictors(analysis: Analysis, mode: str, outcome: str) -> Table:
    """The predictors of one outcome with both levels side by side, in the order of the heat maps."""
    ranking, across, within = (
        frame[(frame["mode"] == mode) & (frame["outcome"] == outcome)]
        for frame in (analysis.scene_ranking, analysis.policy_correlations, analysis.group_correlations)
    )
    by_scene, pooled = ({row.predictor: row for row in frame.itertuples()} for frame in (ranking, across))
    by_group = {(row.group, row.predictor): row for row in within.itertuples()}
    groups, unit = within["group"].unique(), analysis.table.matched.unit
    rows: list[list[Cell | str]] = [
        [
            metric_cell(analysis.table.metrics[name], "overall score" * (name in analysis.open_scores)),
            _across_policies(pooled[name]),
            *(_across_policies(by_group.get((group, name))) for group in groups),
            Cell(text.probability(pooled[name].q), pooled[name].q),
            _evidence(pooled[name]),
            *_across_scenes(by_scene[name]),
        ]
        for name in in_order(analysis, by_scene)
    ]
    head: list[Cell | str] = [
        "open-loop metric",
        Cell("across policies", note="with 95% interval"),
        *(Cell(group, note="within the group") for group in groups),
        Cell("q", note="across policies"),
        Cell("evidence", note="across policies"),
        Cell(f"across {unit}s", note="median and range of policies"),
        f"{unit}s",
        Cell("significant in", note="policies"),
        Cell("reading", note=f"across {unit}s"),
    ]
    title = f"{analysis.method.capitalize()} agreement with {outcome}, {text.MODE_NAMES[mode]}"
    return make_table(head, rows, title, meaning(analysis.table.metrics[outcome]))


def _across_policies(row: Any) -> Cell:
    return _agreement(row.agreement, text.agreement_span(row)) if row else _agreement(math.nan, "")


def _evidence(row: Any) -> Cell | str:
    if row.established:
        return Cell("established", style="best") if row.agreement > 0 else Cell("wrong way", style="warn")
    if math.isnan(row.agreement):
        return text.MISSING
    return Cell("not established", note="may only separate groups" if row.between_groups else "")


def _across_scenes(row: Any) -> list[Cell]:
    backed, reading = row.supported if row.agreement > 0 else row.opposed, row.strength
    if row.wrong_way:
        reading += ", wrong way"
    elif row.defined and not backed:
        reading += ", not established"
    return [
        _agreement(row.agreement, f"{text.coefficient(row.lowest)} to {text.coefficient(row.highest)}"),
        whole(row.n),
        Cell(f"{backed} of {row.defined}", backed),
        Cell(reading, style="warn" if row.wrong_way else ""),
    ]


def _agreement(value: float, span: str) -> Cell:
    if math.isnan(value):
        return Cell("undefined", value)
    return Cell(text.coefficient(value), value, span, colour=shade(0.4 * value))


def reversals(analysis: Analysis) -> Table:
    """The pairs that change places."""
    metrics = analysis.table.metrics

    def side(mode: str, name: str, leader: str, lead: float) -> list[Cell]:
        by = f"by {text.gap(lead, metrics[name])}"
        return [
            metric_cell(metrics[name], text.SCORED[mode]),
            Cell(leader, note=by, colour=analysis.colours[leader]),
        ]

    rows = [
        [
            *side(row.mode_a, row.metric_a, row.leader_a, row.lead_a),
            *side(row.mode_b, row.metric_b, row.leader_b, row.lead_b),
            Cell(text.share(row.share), row.share),
            Cell(
                "established" if row.confirmed else "not established",
                note="plans differ in kind" if row.mixed_plans else "",
                style="best" if row.confirmed else "",
            ),
        ]
        for row in analysis.reversals[:MOST_ROWS].itertuples()
    ]
    return make_table(
        ["on", "the leader is", "but on", "it is", Cell("holds in", note="of resamples"), "evidence"],
        rows,
        "Reversals between modes",
        first_rows(len(analysis.reversals), "reversals.csv"),
    )


def paired(analysis: Analysis, tests: pd.DataFrame, within: str) -> Table:
    """One metric's tests between policies `within` each "mode", or between modes within each "policy"."""
    metric, between = (
        analysis.table.metrics[tests["metric"].iloc[0]],
        "policy" if within == "mode" else "mode",
    )
    # The best drivers come first, so that a table that is cut keeps the pairs that matter most.
    names = tests[["first", "second"] if between == "policy" else ["policy"]]
    places = np.sort([pd.Index(analysis.policies).get_indexer(names[side]) for side in names], axis=0)
    rows = []
    for row in tests.iloc[np.lexsort(places)[:MOST_ROWS]].itertuples():
        difference = text.number(row.difference, metric, sign=True)
        mixed = "plans differ in kind" if getattr(row, "mixed_plans", False) else ""
        rows.append(
            [
                getattr(row, within),
                row.first,
                row.second,
                Cell(difference, row.difference, text.span(row.low, row.high, metric)),
                Cell(text.coefficient(row.effect), row.effect),
                *(Cell(text.probability(q), q) for q in (row.q, row.q_mean)),
                whole(row.scenes),
                Cell(row.better or "not shown", note=mixed, style="best" if row.better else ""),
            ]
        )
    head = [within, "first", "second", "first − second", "effect size"]
    return make_table(
        [*head, Cell("q", note="of ranks"), Cell("q", note="of the mean"), "n", "better"],
        rows,
        f"Paired tests of {text.label(metric)} between {'policies' if within == 'mode' else 'modes'}",
        f"{meaning(metric)} {first_rows(len(tests), f'{between}_tests.csv')}",
    )


def breakdown(analysis: Analysis, part: pd.DataFrame) -> Table:
    """One metric in one mode by tag, abilities first. Darker is worse."""
    name, policies = part["metric"].iloc[0], _present(analysis, part["mode"].iloc[0])
    signed = part["mean"] * analysis.table.direction(name)
    part = part.assign(badness=((signed.max() - signed) / (signed.max() - signed.min())).fillna(0))
    found = {(row.tag, row.policy): row for row in part.itertuples()}
    rows = []
    for tag, ability in (
        part.sort_values(["ability", "tag"], ascending=[False, True])[["tag", "ability"]]
        .drop_duplicates()
        .to_numpy()
    ):
        cells = [found.get((tag, policy)) for policy in policies]
        rows.append(
            [Cell(tag, note="ability" if ability else ""), whole(max(row.scenes for row in cells if row))]
            + [
                estimate(row, analysis.table.metrics[name], colour=row and shade(-0.45 * row.badness))
                for row in cells
            ]
        )
    metric = analysis.table.metrics[name]
    title = f"{text.label(metric)} by tag, {text.MODE_NAMES[part['mode'].iloc[0]]}"
    return make_table(["tag", "scenes", *policies], rows, title, meaning(metric))


def abilities(analysis: Analysis) -> Table:
    """Bench2Drive's table of success by ability. Without rows if the scenes have no abilities."""
    found = analysis.abilities[analysis.abilities["mode"] == analysis.mode].drop(columns="mode")
    found = found.set_index("policy")
    rows = [
        [policy_cell(analysis, policy), *(decimal(value, 1) for value in found.loc[policy])]
        for policy in analysis.policies
        if policy in found.index
    ]
    title = f"Success in percent by ability, {text.MODE_NAMES[analysis.mode]}"
    note = "An episode that failed to run counts as no success. These are not CARLA results."
    return make_table(["policy", *found], rows, title, note)
