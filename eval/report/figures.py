"""The figures with a curve for each policy: radar plots and the snowball."""

from collections.abc import Container

import numpy as np
import pandas as pd

from olcl_gym.conventions import OPEN_LOOP, REFERENCE, Array
from olcl_gym.eval.report import text
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.svg import FAINT, GRID, MUTED, PAPER, Canvas, distinct_labels

PANEL = 350  # px: three fit side by side on a laptop, and one on a phone


def back_to_front(analysis: Analysis, policies: Container[str]) -> dict[str, str]:
    """These policies' colours, in the order in which to draw them: the faint ones first."""
    shown = [(policy, colour) for policy, colour in analysis.colours.items() if policy in policies]
    return dict(sorted(shown, key=lambda pair: pair[1] != FAINT))


def key(analysis: Analysis, policies: Container[str]) -> dict[str, str]:
    """The legend of these policies, in which the faint ones are only counted."""
    shown = back_to_front(analysis, policies)
    named = {policy: colour for policy, colour in shown.items() if colour != FAINT}
    return named | {f"{len(shown) - len(named)} more": FAINT} if len(named) < len(shown) else named


def radars(analysis: Analysis) -> list[Canvas]:
    """One per mode. An axis runs from the worst mean to the best, and the closed loops share their axes."""
    table = analysis.table
    means = analysis.summary.pivot(index=["mode", "policy"], columns="metric", values="mean")
    # Scores of one loop come first, so that the axes that all modes share keep their places.
    means = means[
        sorted((n for n in analysis.headlines if n in means), key=lambda n: len(table.metrics[n].modes))
    ]
    signed = means * [table.direction(name) for name in means]
    by_loop = signed.groupby(signed.index.get_level_values("mode") == OPEN_LOOP)
    best = by_loop.transform("max")
    spread = best - by_loop.transform("min")
    reach = (1 - 0.85 * (best - signed) / spread.where(spread > 0, 1)).dropna(how="all")
    by_mode = {mode: part.droplevel(0).dropna(axis=1, how="all") for mode, part in reach.groupby("mode")}
    modes = [mode for mode in table.modes if mode in by_mode and by_mode[mode].shape[1] >= 3]
    return [_radar(analysis, mode, by_mode[mode]) for mode in modes]


def _radar(analysis: Analysis, mode: str, reach: pd.DataFrame) -> Canvas:
    canvas, radius, x0, y0 = Canvas(f"Profiles, {text.MODE_NAMES[mode]}", PANEL, 280), 92, PANEL / 2, 150
    angles = 2 * np.pi * np.arange(reach.shape[1]) / reach.shape[1]
    across, down = radius * np.sin(angles), -radius * np.cos(angles)
    for ring in (1 / 3, 2 / 3, 1):
        canvas.shape(x0 + ring * across, y0 + ring * down, PAPER, 0, stroke=GRID)
    for name, x, y in zip(reach, across, down, strict=True):
        canvas.line([x0, x0 + x], [y0, y0 + y], GRID)
        anchor = "middle" if abs(x) < 1 else "start" if x > 0 else "end"
        room = int((x0 - abs(x) - 6) / 5.6) * (2 if anchor == "middle" else 1)
        label, tip = distinct_labels(reach, room)[name], text.tip(analysis.table.metrics[name])
        canvas.text(x0 + 1.06 * x, y0 + 1.12 * y + 4, label, anchor, tip, fill=MUTED, font_size=10.5)
    for policy, colour in back_to_front(analysis, reach.index).items():
        xs, ys = (
            start + (reach.loc[policy] * spokes).dropna() for start, spokes in ((x0, across), (y0, down))
        )
        fill, width = (0, 0.6) if colour == FAINT else (0.04, 1.8)
        dashes = "4 3" if policy == REFERENCE else "none"
        canvas.shape(
            xs, ys, colour, fill, stroke=colour, tip=policy, stroke_width=width, stroke_dasharray=dashes
        )
    canvas.legend(key(analysis, reach.index))
    loop = "open loop" if mode == OPEN_LOOP else "either closed loop"
    canvas.note(f"Further out is better. Each axis runs from the worst mean in {loop} to the best.")
    return canvas


def snowballs(analysis: Analysis) -> list[Canvas]:
    """One per mode, on the same axes."""
    curves = analysis.snowball
    seconds, distances = np.r_[0, curves["seconds"]], np.r_[0, curves["mean"], curves["high"]]
    figures = []
    for mode, part in curves.groupby("mode", sort=False):
        canvas = Canvas(f"Distance from the log, {text.MODE_NAMES[str(mode)]}", PANEL, 270)
        x, y = canvas.axes(seconds, distances, "seconds since leaving the log", "distance from the log (m)")
        by_policy = dict(list(part.groupby("policy")))
        for policy, colour in back_to_front(analysis, by_policy).items():
            curve = by_policy[policy]
            at = x(np.r_[0, curve["seconds"]])
            low, mean, high = (
                y(np.r_[0, curve[side].fillna(curve["mean"])]) for side in ("low", "mean", "high")
            )
            draw_curve(canvas, policy, colour, at, low, mean, high)
        canvas.legend(key(analysis, by_policy))
        canvas.note("Lines are means over scenes, and bands are their 95% intervals.")
        figures.append(canvas)
    return figures


def draw_curve(
    canvas: Canvas, policy: str, colour: str, x: Array, low: Array, mean: Array, high: Array
) -> None:
    """A policy's line and band, in pixels. A faint policy gets only a thin line."""
    if colour != FAINT:
        canvas.band(x, low, high, colour)
    canvas.line(x, mean, colour, stroke_width=0.8 if colour == FAINT else 2, tip=policy)
