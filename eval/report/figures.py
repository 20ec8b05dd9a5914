"""The figures that compare policies: radar plots, rank changes and the snowball curve."""

from itertools import cycle

import numpy as np
import pandas as pd

from olcl_gym.conventions import OPEN_LOOP, REFERENCE
from olcl_gym.eval.report import text
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.svg import GRID, LETTER, MUTED, PAPER, Canvas, shorten
from olcl_gym.eval.stats.table import SceneTable

_PALETTE = "#2563c9 #e2711d #159a74 #c9407f #7a55c7 #b8930a #1ba3c6 #8c5638 #d33a35 #5d7d1f".split()
PANEL = 350  # px: three fit side by side on a laptop, and one on a phone


def colours(table: SceneTable) -> dict[str, str]:
    """One colour for each policy, the same in every figure."""
    chosen = dict(zip(table.competitors, cycle(_PALETTE)))
    return chosen | {REFERENCE: "#98a2b0"} if REFERENCE in table.policies else chosen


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
    return [_radar(text.MODE_NAMES[mode].capitalize(), by_mode[mode], colours(table)) for mode in modes]


def _radar(title: str, reach: pd.DataFrame, colours: dict[str, str]) -> Canvas:
    canvas, radius, x0, y0 = Canvas(title, PANEL, 290), 98, PANEL / 2, 160
    angles = 2 * np.pi * np.arange(reach.shape[1]) / reach.shape[1]
    across, down = radius * np.sin(angles), -radius * np.cos(angles)
    for ring in (1 / 3, 2 / 3, 1):
        canvas.shape(x0 + ring * across, y0 + ring * down, PAPER, 0, stroke=GRID)
    for name, x, y in zip(reach, across, down, strict=True):
        canvas.line([x0, x0 + x], [y0, y0 + y], GRID)
        anchor = "middle" if abs(x) < 1 else "start" if x > 0 else "end"
        room = int((x0 - abs(x) - 6) / 5.6) * (2 if anchor == "middle" else 1)
        canvas.text(
            x0 + 1.06 * x, y0 + 1.12 * y + 4, shorten(name, room), anchor, name, fill=MUTED, font_size=10.5
        )
    shown = {policy: colour for policy, colour in colours.items() if policy in reach.index}
    for policy, colour in shown.items():
        xs, ys = (
            start + (reach.loc[policy] * spokes).dropna() for start, spokes in ((x0, across), (y0, down))
        )
        outline = {"stroke_width": 1.8, "stroke_dasharray": "4 3" if policy == REFERENCE else "none"}
        canvas.shape(xs, ys, colour, 0.04, stroke=colour, tip=policy, **outline)
    canvas.legend(shown)
    return canvas


def rank_changes(analysis: Analysis, title: str, stages: list[tuple[str, str]]) -> Canvas:
    """Each competitor's rank at each (mode, metric). Equal means share a rank."""
    table = analysis.table
    means = pd.concat([analysis.standings(*stage) for stage in stages], axis=1).reindex(table.competitors)
    means.columns = range(len(stages))
    signed = (means * [table.direction(name) for _, name in stages]).astype(np.float32)
    ranks = signed.rank(ascending=False, method="min")
    heights = 52 + 40 * signed.rank(ascending=False, method="first")
    margin = 30 + LETTER * max(len(shorten(name, 24)) for name in table.competitors)
    spacing = max(140, *(8.4 * len(shorten(name, 19)) for _, name in stages))
    xs = margin + 24 + spacing * np.arange(len(stages))
    canvas = Canvas(title, xs[-1] + 24 + margin, 84 + 40 * len(table.competitors))
    for x, (mode, name) in zip(xs, stages, strict=True):
        canvas.line([x, x], [72, canvas.height - 10], GRID)
        canvas.text(x, 46, text.SCORED[mode], "middle", fill=MUTED, font_size=11)
        canvas.text(x, 62, shorten(name, 19), "middle", text.label(table.metrics[name]), font_weight=600)
    present = {policy: np.flatnonzero(row.notna()) for policy, row in heights.iterrows() if row.notna().any()}
    palette = colours(table)
    for policy, at in present.items():
        canvas.line(xs[at], heights.loc[policy, at], palette[policy], stroke_width=2.5, opacity=0.8)
    for policy, at in present.items():
        for stage in at:
            x, y = xs[stage], heights.loc[policy, stage]
            value = text.number(means.loc[policy, stage], table.metrics[stages[stage][1]], unit=True)
            canvas.dot(x, y, palette[policy], 11, f"{policy}: {value}", stroke=PAPER, stroke_width=2)
            rank = f"{ranks.loc[policy, stage]:.0f}"
            canvas.text(x, y + 4, rank, "middle", fill=PAPER, font_weight=700, pointer_events="none")
        for stage, side, anchor in ((at[0], -18, "end"), (at[-1], 18, "start")):
            y = heights.loc[policy, stage] + 4
            canvas.text(xs[stage] + side, y, shorten(policy, 24), anchor, policy, fill=palette[policy])
    return canvas


def snowballs(analysis: Analysis) -> list[Canvas]:
    """One per mode, on the same axes."""
    curves, palette = analysis.snowball, colours(analysis.table)
    seconds, distances = np.r_[0, curves["seconds"]], np.r_[0, curves["mean"], curves["high"]]
    figures = []
    for mode, part in curves.groupby("mode", sort=False):
        canvas = Canvas(text.MODE_NAMES[str(mode)].capitalize(), PANEL, 270)
        x, y = canvas.axes(seconds, distances, "seconds since leaving the log", "distance from the log (m)")
        for policy, curve in part.groupby("policy", sort=False):
            at, colour = x(np.r_[0, curve["seconds"]]), palette[str(policy)]
            low, high = (y(np.r_[0, curve[side].fillna(curve["mean"])]) for side in ("low", "high"))
            canvas.band(at, low, high, colour)
            canvas.line(at, y(np.r_[0, curve["mean"]]), colour, stroke_width=2, tip=policy)
        canvas.legend({policy: colour for policy, colour in palette.items() if policy in set(part["policy"])})
        figures.append(canvas)
    return figures
