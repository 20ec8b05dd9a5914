"""Heat maps of how each open-loop metric agrees with each closed-loop one."""

import functools
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import pandas as pd

from olcl_gym.eval.report import text
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.svg import INK, MUTED, PAPER, Canvas, distinct_labels
from olcl_gym.eval.stats.intervals import ALPHA

_BAD, _NEUTRAL, _GOOD = (196, 78, 26), (246, 246, 244), (29, 92, 178)
_MOST_ROWS = 20


class HeatMaps(NamedTuple):
    """Heat maps with the same rows and columns."""

    across: dict[str, Canvas]  # across policies, pooled and by group
    within: dict[str, Canvas]  # across scenes, by policy


def shade(value: float) -> str:
    """The colour of a value from -1 (bad) to 1 (good)."""
    return _shade(round(100 * value))


@functools.cache
def _shade(percent: int) -> str:
    ends = zip(_NEUTRAL, _GOOD if percent > 0 else _BAD, strict=True)
    return "#" + "".join(f"{round(start + abs(percent) / 100 * (end - start)):02x}" for start, end in ends)


def in_order(analysis: Analysis, predictors: Collection[str]) -> list[str]:
    """The predictors, with the one that the findings name first, and then the other overall scores."""
    first = [name for name in (analysis.predictor, *analysis.open_scores) if name in predictors]
    return list(dict.fromkeys([*first, *predictors]))


def heat_maps(analysis: Analysis, mode: str) -> HeatMaps | None:
    """The correlations with one closed-loop mode, at both levels."""
    outcomes = analysis.table.names(mode, analysis.headlines)
    ranking, by_policy, pooled, by_group = (
        frame[(frame["mode"] == mode) & frame["outcome"].isin(outcomes)]
        for frame in (
            analysis.scene_ranking,
            analysis.scene_correlations,
            analysis.policy_correlations,
            analysis.group_correlations,
        )
    )
    if ranking.empty:
        return None
    # The metrics that the findings name, and the strongest predictors of the main outcome.
    ranked = list(ranking["predictor"][ranking["outcome"] == outcomes[0]])
    named = [*analysis.open_scores, *analysis.misleading["predictor"][:1], *analysis.headlines]
    kept = [name for name in dict.fromkeys([*named, *ranked]) if name in ranked][:_MOST_ROWS]
    predictors = in_order(analysis, [name for name in ranked if name in kept])
    draw = functools.partial(_heat_map, analysis, mode, predictors, outcomes)

    significant, unit = "significant after correction", analysis.table.matched.unit
    sure = f"{significant}, with no interval that holds 0"
    star = f"{sure}, and borne out within the groups" if analysis.groups else sure
    across = {"all": draw("Across policies", _annotated(pooled, pooled["established"]), star)}
    for group, part in by_group.groupby("group", sort=False):
        cells = _annotated(part, part["established"])
        across[f"the group {group}"] = draw(f"Across policies: the group {group}", cells, sure)
    typical = ranking.assign(
        sure=(ranking["supported"] - ranking["opposed"]).abs() * 2 > ranking["defined"],
        tip=[
            f"{text.coefficient(row.lowest)} to {text.coefficient(row.highest)} in {row.defined} policies"
            for row in ranking.itertuples()
        ],
    )
    title = f"Across {unit}s: the median policy"
    within = {"the median policy": draw(title, typical, f"{significant} in most policies")}
    for policy in analysis.featured:
        part = by_policy[(by_policy["policy"] == policy) & by_policy["predictor"].isin(predictors)]
        within[policy] = draw(f"Across {unit}s: {policy}", _annotated(part, part["q"] < ALPHA), significant)
    return HeatMaps(across, within)


def _annotated(correlations: pd.DataFrame, sure: pd.Series) -> pd.DataFrame:
    tips = [
        f"{text.agreement_span(row) or 'no interval'}, q {text.probability(row.q)}, n {row.n}"
        for row in correlations.itertuples()
    ]
    return correlations.assign(sure=sure, tip=tips)


def _heat_map(
    analysis: Analysis,
    mode: str,
    predictors: list[str],
    outcomes: list[str],
    title: str,
    cells: pd.DataFrame,
    star: str,
) -> Canvas:
    rows, columns, metrics = (
        distinct_labels(predictors, 26),
        distinct_labels(outcomes, 18),
        analysis.table.metrics,
    )
    left = max(112, 12 + 6.3 * max(map(len, rows.values())))
    top, width, height = 58 + 5.6 * max(map(len, columns.values())), max(34, 250 // len(outcomes)), 21
    canvas = Canvas(title, left + width * len(outcomes) + 30, top + height * len(predictors))
    canvas.text(left - 8, top - 8, "open-loop metric", "end", fill=MUTED, font_style="italic")
    canvas.text(left, 38, f"closed-loop metric, {text.MODE_NAMES[mode]}", fill=MUTED, font_style="italic")
    for row, name in enumerate(predictors):
        weight = 700 if name == analysis.predictor else 400
        y = top + height * row + 14
        canvas.text(left - 8, y, rows[name], "end", text.tip(metrics[name]), font_size=11, font_weight=weight)
    for column, name in enumerate(outcomes):
        turned = f"translate({left + width * (column + 0.45):g} {top - 6:g}) rotate(-62)"
        canvas.text(0, 0, columns[name], tip=text.tip(metrics[name]), font_size=11, transform=turned)
    for cell in cells[cells["predictor"].isin(predictors)].itertuples():
        x, y = left + width * outcomes.index(cell.outcome), top + height * predictors.index(cell.predictor)
        _cell(canvas, cell, x, y, width, height)
    _colour_scale(canvas)
    canvas.note(
        f"Each cell is {analysis.method.capitalize()}'s coefficient, signed so that it is positive when "
        f"better goes with better. A dash means undefined. A star means {star}."
    )
    return canvas


def _cell(canvas: Canvas, cell: Any, x: float, y: float, width: float, height: float) -> None:
    known = not math.isnan(cell.agreement)
    tip = f"{cell.predictor} → {cell.outcome}: {cell.tip if known else 'undefined'}"
    fill = shade(cell.agreement) if known else PAPER
    canvas.add("rect", tip, x=x, y=y, width=width - 1, height=height - 1, rx=2, fill=fill)
    value = text.coefficient(cell.agreement).replace("0.", ".") + "*" * cell.sure if known else text.MISSING
    ink, weight = PAPER if abs(cell.agreement) > 0.7 else INK, 700 if cell.sure else 400
    canvas.text(
        x + width / 2,
        y + 14,
        value,
        "middle",
        fill=ink,
        font_size=10,
        font_weight=weight,
        pointer_events="none",
    )


def _colour_scale(canvas: Canvas) -> None:
    """A bar from -1 to 1 under the figure, which grows to make room."""
    y, middle, step = canvas.height + 12, canvas.width / 2, 14
    for place in range(-10, 11):
        canvas.add(
            "rect", x=middle + step * (place - 0.5), y=y, width=step + 0.5, height=10, fill=shade(place / 10)
        )
    for end, label, anchor in (
        (-10.5, "−1: wrong way", "start"),
        (0, "0", "middle"),
        (10.5, "1: full agreement", "end"),
    ):
        canvas.text(middle + step * end, y + 23, label, anchor, fill=MUTED, font_size=11)
    canvas.height = y + 28
