"""Scatter plots of an open-loop metric against a closed-loop one."""

from itertools import cycle

import numpy as np
import pandas as pd
from scipy import special

from olcl_gym.conventions import OPEN_LOOP, Array
from olcl_gym.eval.report import text
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.figures import PANEL, back_to_front, key
from olcl_gym.eval.report.svg import FAINT, MUTED, PALETTE, PAPER, Canvas, Scale
from olcl_gym.eval.stats.coefficients import varies
from olcl_gym.eval.stats.intervals import ALPHA

_MOST_DOTS = 300


def scatter_plots(analysis: Analysis, predictor: str, outcome: str) -> list[Canvas]:
    """The policies' means, pooled and by group, then each featured policy's scenes in a plot of its own."""
    table = analysis.table.matched
    labels = (
        f"open loop: {text.label(table.metrics[predictor])}",
        f"{text.MODE_NAMES[analysis.mode]}: {text.label(table.metrics[outcome])}",
    )
    sides = (OPEN_LOOP, predictor), (analysis.mode, outcome)
    means = pd.concat([analysis.standings(*side)["mean"] for side in sides], axis=1).dropna()
    figures = []
    if len(means) > 1:
        figures.append(_pooled(analysis, means, labels))
        if analysis.groups:
            figures.append(_by_group(analysis, means, labels))
    values = np.array([table.values(*side) for side in sides])
    for policy in (policy for policy in analysis.featured if policy in table.policies):
        points, colour = values[:, table.policies.index(policy)], analysis.colours[policy]
        points = points[:, ~np.isnan(points).any(0)]
        if points.size:
            canvas = Canvas(f"Across {table.unit}s: {policy}", PANEL, 250)
            x, y = canvas.axes(points[0], points[1], *labels)
            line = _fit(canvas, points, x, y, colour)
            shown = points[:, np.random.default_rng(0).permutation(points.shape[1])[:_MOST_DOTS]]
            canvas.dots(x(shown[0]), y(shown[1]), colour)
            sample = f"a sample of {_MOST_DOTS} of " if points.shape[1] > _MOST_DOTS else ""
            canvas.note(f"The dots are {sample}{text.count(points.shape[1], table.unit)}. {line}")
            figures.append(canvas)
    return figures


def _pooled(analysis: Analysis, means: pd.DataFrame, labels: tuple[str, str]) -> Canvas:
    canvas, points = Canvas("Across policies", PANEL, 250), means.to_numpy().T
    x, y = canvas.axes(points[0], points[1], *labels)
    line = _fit(canvas, points, x, y, MUTED)
    for policy, colour in back_to_front(analysis, means.index).items():
        across, up = means.loc[policy]
        canvas.dot(
            x(across),
            y(up),
            colour,
            4 if colour == FAINT else 6,
            policy,
            stroke=MUTED if colour == FAINT else PAPER,
        )
    canvas.legend(key(analysis, means.index))
    canvas.note(f"Each dot is a policy's two means. {line}")
    return canvas


def _by_group(analysis: Analysis, means: pd.DataFrame, labels: tuple[str, str]) -> Canvas:
    canvas = Canvas("Across policies, by group", PANEL, 250)
    x, y = canvas.axes(means.iloc[:, 0].to_numpy(), means.iloc[:, 1].to_numpy(), *labels)
    colours, lines = dict(zip(dict.fromkeys(analysis.groups.values()), cycle(PALETTE))), set()
    for group, part in means.groupby(analysis.groups):
        lines.add(_fit(canvas, part.to_numpy().T, x, y, colours[str(group)]))
        for policy, across, up in part.itertuples():
            canvas.dot(x(across), y(up), colours[str(group)], 4.5, policy, stroke=PAPER)
    canvas.legend(colours)
    line = " Each group has its own least-squares line, with a 95% band." if any(lines) else ""
    canvas.note(f"Each dot is a policy's two means.{line}")
    return canvas


def _fit(canvas: Canvas, points: Array, x: Scale, y: Scale, colour: str) -> str:
    """Draw a line with its band through the points [2, n], if they allow one, and say so in a sentence."""
    if points.shape[1] <= 2 or not varies(points[0]):
        return ""
    at = np.linspace(points[0].min(), points[0].max(), 30)
    fit, half = regression_band(points[0], points[1], at)
    canvas.band(x(at), y(fit - half), y(fit + half), colour)
    inside = (y.low <= fit) & (fit <= y.high)
    canvas.line(x(at[inside]), y(fit[inside]), colour, stroke_width=2)
    return "The line is a least-squares fit, with its 95% band."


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
