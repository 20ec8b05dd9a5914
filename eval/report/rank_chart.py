"""The figure of who changes places from one score to another, for a wide page and for a phone."""

from typing import NamedTuple

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.eval.report import text
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.figures import PANEL, back_to_front
from olcl_gym.eval.report.svg import FAINT, GRID, INK, MUTED, PAPER, Canvas, distinct_labels, width_of

Stages = list[tuple[str, str]]  # each a mode and a metric


class RankChart(NamedTuple):
    """One chart in two layouts. The narrow one has names only beside the last ranks."""

    wide: Canvas
    narrow: Canvas


def rank_chart(analysis: Analysis, title: str, stages: Stages) -> RankChart:
    """Each competitor's rank at each stage."""
    chart = RankChart(_wide(analysis, title, stages), _narrow(analysis, title, stages))
    for canvas in chart:
        canvas.note("Policies are ranked by their means, with 1 the best. Equal means share a rank.")
        if len({name for _, name in stages}) == 1:
            canvas.note(text.tip(analysis.table.metrics[stages[0][1]]))
    return chart


def _wide(analysis: Analysis, title: str, stages: Stages) -> Canvas:
    labels = distinct_labels(analysis.table.competitors, 32)
    headings = distinct_labels([name for _, name in stages], 19)
    margin = max(map(width_of, labels.values()))
    xs = margin + 24 + max(116, *(8.4 * len(each) for each in headings.values())) * np.arange(len(stages))
    canvas = Canvas(title, xs[-1] + 24 + margin, 68)
    for x, (mode, name) in zip(xs, stages, strict=True):
        canvas.text(x, 46, text.SCORED[mode], "middle", fill=MUTED, font_size=11)
        canvas.text(x, 62, headings[name], "middle", text.tip(analysis.table.metrics[name]), font_weight=600)
    _draw(canvas, analysis, stages, xs, labels, names_first=True)
    return canvas


def _narrow(analysis: Analysis, title: str, stages: Stages) -> Canvas:
    labels = distinct_labels(analysis.table.competitors, 24 if len(stages) < 6 else 19)
    short = distinct_labels([name for _, name in stages], 19)
    headings = [f"{short[name]}, {text.MODE_NAMES[mode]}" for mode, name in stages]
    xs = np.linspace(14, PANEL - max(110, 18 + max(map(width_of, labels.values()))), len(stages))
    canvas = Canvas(title, PANEL, 40 + 5.3 * max(map(len, headings)))
    for x, heading, (_, name) in zip(xs, headings, stages, strict=True):
        turned = f"translate({x + 2:.1f} {canvas.height - 4:g}) rotate(-60)"
        canvas.text(0, 0, heading, tip=text.tip(analysis.table.metrics[name]), font_size=11, transform=turned)
    _draw(canvas, analysis, stages, xs, labels, names_first=False)
    return canvas


def _draw(
    canvas: Canvas, analysis: Analysis, stages: Stages, xs: Array, labels: dict[str, str], names_first: bool
) -> None:
    """Add the lines, ranks and names under the headings. The canvas grows to hold them."""
    standings = [analysis.standings(*stage) for stage in stages]
    rows = max(map(len, standings))
    step, radius = (36, 11) if rows <= 10 else (20, 9)
    top, canvas.height = canvas.height, canvas.height + step * rows + 6
    places: dict[str, list[tuple[float, float, float, str]]] = {}
    for x, standing, (_, name) in zip(xs, standings, stages, strict=True):
        canvas.line([x, x], [top, canvas.height - 4], GRID)
        for row, (policy, mean, rank) in enumerate(standing.itertuples()):
            value = text.number(mean, analysis.table.metrics[name], unit=True)
            places.setdefault(policy, []).append((x, top + step * (row + 0.5), rank, value))
    colours = back_to_front(analysis, places)
    for policy, colour in colours.items():
        across, down, *_ = zip(*places[policy], strict=True)
        canvas.line(across, down, colour, stroke_width=1 if colour == FAINT else 2.5, opacity=0.8, tip=policy)
    for policy, colour in colours.items():
        digits, name = (INK, INK) if colour == FAINT else (PAPER, colour)
        for x, y, rank, value in places[policy]:
            canvas.dot(x, y, colour, radius, f"{policy}: {value}", stroke=PAPER)
            style = {"fill": digits, "font_size": radius + 1, "font_weight": 700, "pointer_events": "none"}
            canvas.text(x, y + 0.38 * radius, f"{rank:.0f}", "middle", "", **style)
        # A name stands outside the stages, where it cannot cover another policy's rank.
        first, last = places[policy][0], places[policy][-1]
        if names_first and first[0] == xs[0]:
            canvas.text(xs[0] - radius - 5, first[1] + 4, labels[policy], "end", policy, fill=name)
        if last[0] == xs[-1]:
            canvas.text(xs[-1] + radius + 5, last[1] + 4, labels[policy], "start", policy, fill=name)
    if unfinished := {policy: colours[policy] for policy in colours if places[policy][-1][0] != xs[-1]}:
        canvas.legend(unfinished)
