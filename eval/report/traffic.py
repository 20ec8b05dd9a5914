"""The tables that compare traffic models: planners in each, their reversals, and each model's own conduct."""

from typing import Any

import numpy as np
import pandas as pd

from olcl_gym.conventions import NONREACTIVE, REFERENCE
from olcl_gym.eval.report import text
from olcl_gym.eval.report.analysis import TRAFFIC_CARD, Analysis
from olcl_gym.eval.report.cells import (
    MOST_ROWS,
    Cell,
    Table,
    estimate,
    first_rows,
    make_table,
    meaning,
    metric_cell,
    policy_cell,
)


def name_of(traffic: str) -> str:
    """A traffic model's name. The log stands beside them under its mode's."""
    return "the log" if traffic == NONREACTIVE else traffic


def planners(analysis: Analysis) -> dict[str, Table]:
    """For each headline metric, each policy's mean and rank in each traffic model."""
    means = analysis.traffic
    if means["traffic"][means["traffic"] != NONREACTIVE].nunique() < 2:
        return {}
    parts = {name: means[means["metric"] == name] for name in analysis.headlines}
    return {name: _planners(analysis, name, part) for name, part in parts.items() if len(part)}


def _planners(analysis: Analysis, name: str, part: pd.DataFrame) -> Table:
    table, models = analysis.table, part["traffic"].unique()
    signed = (part["mean"] * table.direction(name)).astype(np.float32).where(part["policy"] != REFERENCE)
    part = part.assign(place=signed.groupby(part["traffic"]).rank(ascending=False, method="min"))
    found = {(row.policy, row.traffic): row for row in part.itertuples()}
    rows = []
    for policy in (policy for policy in analysis.policies if policy in set(part["policy"])):
        means: list[Any] = [found.get((policy, model)) for model in models]
        cells = [
            estimate(row, table.metrics[name], style="best" if row and row.place == 1 else "")
            for row in means
        ]
        rows.append([policy_cell(analysis, policy), *cells])
    title = f"{text.label(table.metrics[name])} among each traffic model"
    return make_table(["policy", *map(name_of, models)], rows, title, meaning(table.metrics[name]))


def reversals(analysis: Analysis) -> Table:
    """The pairs of policies that change places from one traffic model to another."""

    def leader(name: str, lead: float, metric: str) -> Cell:
        by = f"by {text.gap(lead, analysis.table.metrics[metric])}"
        return Cell(name, note=by, colour=analysis.colours[name])

    rows: list[list[Cell | str]] = [
        [
            metric_cell(analysis.table.metrics[row.metric]),
            *(name_of(row.traffic_a), leader(row.leader_a, row.lead_a, row.metric)),
            *(name_of(row.traffic_b), leader(row.leader_b, row.lead_b, row.metric)),
            Cell(text.share(row.share), row.share),
            Cell("established", style="best") if row.confirmed else "not established",
        ]
        for row in analysis.traffic_reversals[:MOST_ROWS].itertuples()
    ]
    head = ["on", "among", "the leader is", "but among", "it is"]
    return make_table(
        [*head, Cell("holds in", note="of resamples"), "evidence"],
        rows,
        "Reversals between traffic models",
        first_rows(len(analysis.traffic_reversals), "traffic_reversals.csv"),
    )


def report_card(analysis: Analysis) -> Table:
    """What each traffic model does around the logged drive. Without rows if the run did not measure that."""
    card = analysis.traffic_card
    found, names = {(row.traffic, row.metric): row for row in card.itertuples()}, card["metric"].unique()
    names = [name for name in TRAFFIC_CARD if name in names]
    if "traffic_collision_rate" not in names:
        return Table([], [])
    metrics = analysis.table.metrics
    rows: list[list[Cell | str]] = [
        [name_of(model), *(estimate(found.get((model, name)), metrics[name]) for name in names)]
        for model in card["traffic"].unique()
    ]
    head = [Cell(TRAFFIC_CARD[name], note=name, tip=text.tip(metrics[name])) for name in names]
    return make_table(["traffic", *head], rows, "Each traffic model around the logged drive")
