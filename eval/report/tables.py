"""The tables of means, predictors, reversals and tests."""

import numpy as np
import pandas as pd

from olcl_gym.conventions import ABILITIES
from olcl_gym.eval.report import text
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.cells import (
    MOST_ROWS,
    Cell,
    Table,
    decimal,
    estimate,
    make_table,
    policy_cell,
    whole,
)
from olcl_gym.eval.report.correlation_figures import shade
from olcl_gym.eval.report.figures import colours
from olcl_gym.metrics.official import ability_table
from olcl_gym.metrics.registry import Metric


def _heading(metric: Metric) -> Cell:
    return Cell(text.label(metric), tip=text.description(metric))


def _present(analysis: Analysis, mode: str) -> list[str]:
    """The policies that ran in the mode, with the reference last."""
    table = analysis.table
    counts = table.counts(mode)
    return [name for name in colours(table) if counts[table.policies.index(name)].any()]


def summary(analysis: Analysis, mode: str) -> Table:
    """The headline metrics. The best of the competitors is marked, unless all are equal."""
    table = analysis.table
    names = table.names(mode, analysis.headlines)
    standings = {name: analysis.standings(mode, name) for name in names}
    best = {n: s.index[np.isclose(s, s.iloc[0])] if s.nunique() > 1 else () for n, s in standings.items()}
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
        rows.append([policy_cell(analysis, policy), *cells, tally])
    return make_table(["policy", *(_heading(table.metrics[name]) for name in names), "episodes"], rows)


def all_metrics(analysis: Analysis, mode: str) -> Table:
    """Every metric of the mode, with what it means."""
    table, policies = analysis.table, _present(analysis, mode)
    rows = [
        [
            Cell(text.label(metric), note=text.description(metric), style="wrap"),
            *(estimate(analysis.mean(policy, mode, metric.name), metric) for policy in policies),
        ]
        for metric in (table.metrics[name] for name in table.names(mode, table.metrics))
    ]
    return make_table(["metric", *policies], rows)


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
    head = [Cell(metric.name, note=kind) for metric in metrics for kind in ("raw", "excused")]
    return make_table(["policy", *head], rows)


def predictors(analysis: Analysis, mode: str, outcome: str) -> Table:
    """The predictors of one outcome, from strong to negligible, with both levels side by side."""
    ranking, across = (
        frame[(frame["mode"] == mode) & (frame["outcome"] == outcome)]
        for frame in (analysis.scene_ranking, analysis.policy_correlations)
    )
    by_policy = {row.predictor: row for row in across.itertuples()}
    rows = []
    for row in ranking.itertuples():
        other = by_policy[row.predictor]
        backed = row.supported if row.agreement > 0 else row.opposed
        reading = row.strength
        if row.wrong_way:
            reading += ", wrong way"
        elif row.defined and not backed:
            reading += ", not established"
        bounds = sorted(np.copysign(1, other.agreement * other.r) * np.array([other.low, other.high]))
        rows.append(
            [
                Cell(row.predictor, tip=text.description(analysis.table.metrics[row.predictor])),
                whole(row.n),
                _agreement(row.agreement, row.lowest, row.highest),
                Cell(f"{backed} of {row.defined}", backed),
                Cell(reading, style="warn" if row.wrong_way else ""),
                _agreement(other.agreement, *bounds),
                Cell(text.probability(other.q), other.q),
            ]
        )
    head: list[Cell | str] = [
        "open-loop metric",
        f"{analysis.table.matched.unit}s",
        Cell(f"across {analysis.table.matched.unit}s", note="median and range of policies"),
        Cell("significant in", note="policies"),
        "reading",
        Cell("across policies", note="with 95% interval"),
        Cell("q", note="across policies"),
    ]
    return make_table(head, rows)


def _agreement(value: float, low: float, high: float) -> Cell:
    if np.isnan(value):
        return Cell("undefined", value)
    note = "" if np.isnan(low) else f"{text.coefficient(low)} to {text.coefficient(high)}"
    return Cell(text.coefficient(value), value, note, colour=shade(0.4 * value))


def reversals(analysis: Analysis) -> Table:
    """The pairs that change places."""
    metrics = analysis.table.metrics

    def side(mode: str, name: str, leader: str, lead: float) -> list[Cell]:
        by = f"by {text.gap(lead, metrics[name])}"
        return [
            Cell(name, note=text.SCORED[mode]),
            Cell(leader, note=by, colour=colours(analysis.table)[leader]),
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
        ["on", "the leader is", "but on", "it is", Cell("holds in", note="of resamples"), "evidence"], rows
    )


def paired(analysis: Analysis, tests: pd.DataFrame, within: str) -> Table:
    """Tests between policies `within` each "mode", or between modes within each "policy"."""
    rows = []
    for row in tests[:MOST_ROWS].itertuples():
        metric = analysis.table.metrics[row.metric]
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
    return make_table([*head, Cell("q", note="of ranks"), Cell("q", note="of the mean"), "n", "better"], rows)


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
    return make_table(["tag", "scenes", *policies], rows)


def abilities(analysis: Analysis, mode: str) -> Table:
    """Bench2Drive's table of success by ability. Without rows if the scenes have no abilities."""
    table = analysis.table
    if not (table.has(mode, "success") and table.tags.keys() & ABILITIES):
        return Table([], [])
    episodes = table.episodes[["policy", "mode", "status", "tags", "success"]]
    found = ability_table(episodes[episodes["mode"] == mode]).loc[mode]
    rows = [
        [policy_cell(analysis, policy), *(decimal(value, 1) for value in found.loc[policy])]
        for policy in _present(analysis, mode)
    ]
    return make_table(["policy", *found], rows)
