"""The curve from closed loop to open loop: each metric against the seconds for which a plan is followed."""

import numpy as np
import pandas as pd

from olcl_gym.eval.report import text
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.cells import Table, estimate, make_table, meaning, policy_cell
from olcl_gym.eval.report.figures import PANEL, back_to_front, draw_curve, key
from olcl_gym.eval.report.svg import PAPER, Canvas
from olcl_gym.eval.stats.varied import REPLAN_EVERY


def panels(analysis: Analysis) -> dict[str, list[tuple[Canvas, Table]]]:
    """For each headline metric, a figure and its table in each closed loop, the most realistic first."""
    found = {}
    for name in analysis.headlines:
        means = analysis.replanning[analysis.replanning["metric"] == name]
        parts = (means[means["mode"] == mode] for mode in reversed(analysis.table.closed_modes))
        if drawn := [part for part in parts if part["mean"].notna().any()]:
            found[name] = [(_figure(analysis, part, means), _table(analysis, part)) for part in drawn]
    return found


def _figure(analysis: Analysis, part: pd.DataFrame, all_modes: pd.DataFrame) -> Canvas:
    """One mode's curves, on axes that hold every mode's."""
    metric = analysis.table.metrics[part["metric"].iloc[0]]
    scale, label = (100, f"{text.label(metric)}, %") if metric.kind == "flag" else (1, text.label(metric))
    canvas = Canvas(f"{metric.name}, {text.MODE_NAMES[part['mode'].iloc[0]]}", PANEL, 270)
    reach = scale * all_modes[["mean", "low", "high"]].to_numpy(float)
    x, y = canvas.axes(np.r_[0, all_modes[REPLAN_EVERY]], reach, "seconds between plans", label)
    curves = dict(list(part.dropna(subset="mean").groupby("policy")))
    for policy, colour in back_to_front(analysis, curves).items():
        curve = curves[policy]
        at = x(curve[REPLAN_EVERY])
        low, mean, high = (y(scale * curve[side].fillna(curve["mean"])) for side in ("low", "mean", "high"))
        if len(curve) > 1:
            draw_curve(canvas, policy, colour, at, low, mean, high)
        else:
            canvas.line(np.r_[at, at], np.r_[low, high], colour, stroke_width=1.5)
        for across, up, row in zip(at, mean, curve.itertuples(), strict=True):
            tip = f"{policy}, every {row.replan_every:g} s: {text.number(row.mean, metric, unit=True)}"
            canvas.dot(
                across, up, colour if len(curve) > 1 else PAPER, 3, tip, stroke=colour, stroke_width=1.5
            )
    canvas.legend(key(analysis, curves))
    canvas.note(f"Bands and bars are 95% intervals. {text.tip(metric)}")
    return canvas


def _table(analysis: Analysis, part: pd.DataFrame) -> Table:
    table, (mode, name) = analysis.table, part[["mode", "metric"]].iloc[0]
    tests = analysis.replanning_tests
    tests = tests[(tests["mode"] == mode) & (tests["metric"] == name)].dropna(subset="better")
    styles = {
        (row.policy, row.first): "best" if row.better == row.first else "warn" for row in tests.itertuples()
    }
    means = {(row.policy, row.replan_every): row for row in part.itertuples()}
    values, rows = part[REPLAN_EVERY].unique(), []
    for policy in (policy for policy in analysis.policies if policy in set(part["policy"])):
        label = policy_cell(analysis, policy, "returns commands" if policy in table.control_policies else "")
        cells = [
            estimate(means.get((policy, value)), table.metrics[name], style=styles.get((policy, value), ""))
            for value in values
        ]
        rows.append([label, *cells])
    title = f"{text.label(table.metrics[name])} by the time between plans, {text.MODE_NAMES[mode]}"
    head = ["policy", *(f"{value:g}\u00a0s" for value in values)]
    return make_table(head, rows, title, meaning(table.metrics[name]))
