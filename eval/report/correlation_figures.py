"""The figures that set open loop against closed loop: heat maps and scatter plots."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from olcl_gym.conventions import OPEN_LOOP, Array
from olcl_gym.eval.report import text
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.figures import PANEL, colours
from olcl_gym.eval.report.svg import INK, MUTED, PAPER, Canvas, shorten
from olcl_gym.eval.stats.coefficients import varies
from olcl_gym.eval.stats.intervals import ALPHA

_BAD, _NEUTRAL, _GOOD = (196, 78, 26), (246, 246, 244), (29, 92, 178)
_MOST_ROWS, _MOST_DOTS = 20, 300


class HeatMaps(NamedTuple):
    """Heat maps with the same rows and columns."""

    within: dict[str, Canvas]  # across scenes, by policy
    across: Canvas  # across policies


def shade(value: float) -> str:
    """The colour of a value from -1 (bad) to 1 (good)."""
    ends = zip(_NEUTRAL, _GOOD if value > 0 else _BAD, strict=True)
    return "#" + "".join(f"{round(start + abs(value) * (end - start)):02x}" for start, end in ends)


def heat_maps(analysis: Analysis, mode: str) -> HeatMaps | None:
    """The correlations with one closed-loop mode, at both levels."""
    outcomes = analysis.table.names(mode, analysis.headlines)
    ranking, within, across = (
        frame[(frame["mode"] == mode) & frame["outcome"].isin(outcomes)]
        for frame in (analysis.scene_ranking, analysis.scene_correlations, analysis.policy_correlations)
    )
    if ranking.empty:
        return None
    # The headline metrics and the strongest predictors of the main outcome. The tables have the rest.
    ranked = list(ranking["predictor"][ranking["outcome"] == outcomes[0]])
    kept = [name for name in dict.fromkeys([*analysis.headlines, *ranked]) if name in ranked][:_MOST_ROWS]
    grid = [name for name in ranked if name in kept], outcomes
    typical = ranking.assign(
        sure=(ranking["supported"] - ranking["opposed"]).abs() * 2 > ranking["defined"],
        tip=[
            f"{text.coefficient(row.lowest)} to {text.coefficient(row.highest)} in {row.defined} policies"
            for row in ranking.itertuples()
        ],
    )
    unit = analysis.table.matched.unit
    maps = {"the median policy": _heat_map(f"Across {unit}s: the median policy", typical, *grid)}
    for policy, part in within.groupby("policy", sort=False):
        maps[str(policy)] = _heat_map(f"Across {unit}s: {policy}", _annotated(part), *grid)
    return HeatMaps(maps, _heat_map("Across policies", _annotated(across), *grid))


def _annotated(correlations: pd.DataFrame) -> pd.DataFrame:
    tips = [
        f"r {text.coefficient(row.r)} ({text.coefficient(row.low)} to {text.coefficient(row.high)}), "
        f"q {text.probability(row.q)}, n {row.n}"
        for row in correlations.itertuples()
    ]
    return correlations.assign(sure=correlations["q"] < ALPHA, tip=tips)


def _heat_map(title: str, cells: pd.DataFrame, predictors: list[str], outcomes: list[str]) -> Canvas:
    left, width, height = 168, max(36, 290 // len(outcomes)), 21
    top = 40 + 5 * min(max(map(len, outcomes)), 18)
    canvas = Canvas(title, left + width * len(outcomes) + 48, top + height * len(predictors) + 26)
    canvas.text(left - 8, top - 8, "open loop", "end", fill=MUTED, font_style="italic")
    for row, name in enumerate(predictors):
        canvas.text(left - 8, top + height * row + 14, shorten(name, 26), "end", name, font_size=11)
    for column, name in enumerate(outcomes):
        turned = f"translate({left + width * (column + 0.45):g} {top - 6}) rotate(-50)"
        canvas.text(0, 0, shorten(name, 18), tip=f"{name} in closed loop", font_size=11, transform=turned)
    for cell in cells[cells["predictor"].isin(predictors)].itertuples():
        x, y = left + width * outcomes.index(cell.outcome), top + height * predictors.index(cell.predictor)
        known = not np.isnan(cell.agreement)
        tip = f"{cell.predictor} → {cell.outcome}: {cell.tip if known else 'undefined'}"
        fill = shade(cell.agreement) if known else PAPER
        canvas.add("rect", tip, x=x, y=y, width=width - 1, height=height - 1, rx=2, fill=fill)
        star = "*" if cell.sure else ""
        value = text.coefficient(cell.agreement).replace("0.", ".") + star if known else text.MISSING
        style: dict[str, Any] = {
            "font_size": 10,
            "font_weight": 700 if cell.sure else 400,
            "pointer_events": "none",
        }
        canvas.text(
            x + width / 2, y + 14, value, "middle", fill=PAPER if abs(cell.agreement) > 0.7 else INK, **style
        )
    key = {"better goes with better": shade(0.9), "wrong way": shade(-0.9)}
    canvas.text(4, canvas.height - 6, "* significant, – undefined", fill=MUTED, font_size=11)
    canvas.legend(key)
    return canvas


def scatter_plots(analysis: Analysis, predictor: str, outcome: str) -> list[Canvas]:
    """The policies' means in one plot, then each policy's scenes in a plot of its own."""
    table, palette = analysis.table.matched, colours(analysis.table)
    labels = (
        f"open loop: {text.label(table.metrics[predictor])}",
        f"{text.MODE_NAMES[analysis.mode]}: {text.label(table.metrics[outcome])}",
    )
    sides = (OPEN_LOOP, predictor), (analysis.mode, outcome)
    means = pd.concat([analysis.standings(*side) for side in sides], axis=1).dropna()
    figures = []
    if len(means) > 1:
        canvas = Canvas("Across policies", PANEL, 250)
        points = means.to_numpy().T
        x, y = _regression(canvas, points, labels, MUTED)
        for index, policy in enumerate(means.index):
            canvas.dot(x[index], y[index], palette[policy], 6, policy, stroke=PAPER)
        canvas.legend({policy: palette[policy] for policy in means.index})
        figures.append(canvas)
    values = np.array([table.values(*side) for side in sides])
    for policy in table.competitors:
        points = values[:, table.policies.index(policy)]
        points = points[:, ~np.isnan(points).any(0)]
        if points.size:
            canvas = Canvas(f"Across {table.unit}s: {policy}", PANEL, 250)
            x, y = _regression(canvas, points, labels, palette[policy])
            for index in np.random.default_rng(0).permutation(len(x))[:_MOST_DOTS]:
                canvas.dot(x[index], y[index], palette[policy], 2.4, opacity=0.45)
            figures.append(canvas)
    return figures


def _regression(canvas: Canvas, points: Array, labels: tuple[str, str], colour: str) -> tuple[Array, Array]:
    """Draw axes and a fitted line with its band, and return the pixels of the points [2, n]."""
    x, y = canvas.axes(points[0], points[1], *labels)
    if points.shape[1] > 2 and varies(points[0]):
        at = np.linspace(points[0].min(), points[0].max(), 60)
        fit, half = regression_band(points[0], points[1], at)
        canvas.band(x(at), y(fit - half), y(fit + half), colour)
        inside = (y.low <= fit) & (fit <= y.high)
        canvas.line(x(at[inside]), y(fit[inside]), colour, stroke_width=2)
    return x(points[0]), y(points[1])


def regression_band(x: Array, y: Array, at: Array) -> tuple[Array, Array]:
    """The least-squares line at these places, and the half-width of its 95% band.

    The errors are HC3, which do not assume equal scatter along the line: a flag's is far from equal.
    """
    design, places = (np.column_stack([np.ones_like(values), values - x.mean()]) for values in (x, at))
    solver = np.linalg.pinv(design)
    line, leverage = solver @ y, np.vecdot(design, solver.T)
    errors = solver * (y - design @ line) / np.maximum(1 - leverage, 1e-6)
    variance = np.maximum(np.vecdot(places @ (errors @ errors.T), places), 0)
    return places @ line, special.stdtrit(len(x) - 2, 1 - ALPHA / 2) * np.sqrt(variance)
