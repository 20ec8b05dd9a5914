"""Numbers and names as the report writes them."""

import math
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from olcl_gym.conventions import NONREACTIVE, OPEN_LOOP, REACTIVE
from olcl_gym.eval import terminal
from olcl_gym.eval.results.captions import description
from olcl_gym.metrics.registry import Metric

MODE_NAMES = {OPEN_LOOP: "open loop", NONREACTIVE: "non-reactive", REACTIVE: "reactive"}
SCORED = {OPEN_LOOP: "open-loop plans", NONREACTIVE: "non-reactive drive", REACTIVE: "reactive drive"}
IN_MODE = {
    OPEN_LOOP: "in open loop",
    NONREACTIVE: "among replayed traffic",
    REACTIVE: "among reactive traffic",
}
MISSING = "–"


def number(value: float, metric: Metric, *, unit: bool = False, sign: bool = False) -> str:
    """A metric's value: flags as percentages, the rest to about three digits."""
    if math.isnan(value):
        return MISSING
    plus = "+" if sign else ""
    if metric.kind == "flag":
        return f"{value:{plus}.{2 if 0 < abs(value) < 0.001 else 1}%}".replace("-", "−")
    size = abs(value)
    decimals = 0 if size >= 100 else 1 if size >= 10 else 2 if size > 1 else 3
    digits = f"{value:{plus}z,.{decimals}f}".replace("-", "−")
    return f"{digits} {metric.unit}" if unit and metric.unit else digits


def gap(size: float, metric: Metric) -> str:
    """A difference between two values. Rates differ by percentage points."""
    return number(size, metric, unit=True).replace("%", " points")


def span(low: float, high: float, metric: Metric) -> str:
    """An interval, or nothing if it is missing."""
    link = " to " if low < 0 else "–"
    return "" if math.isnan(low) else number(low, metric).rstrip("%") + link + number(high, metric)


def coefficient(r: float) -> str:
    """A correlation coefficient."""
    return "undefined" if math.isnan(r) else f"{r:z.2f}".replace("-", "−")


def agreement_span(row: Any) -> str:
    """The interval in a row of correlations, signed as its agreement is. Nothing if it is missing."""
    low, high = (row.low, row.high) if row.agreement == row.r else (-row.high, -row.low)
    return "" if math.isnan(low) else f"{coefficient(low)} to {coefficient(high)}"


def probability(p: float) -> str:
    """A p-value."""
    return MISSING if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def share(value: float) -> str:
    """A share as a percentage, rounded down so that nearly all never reads as 100%."""
    return f"{math.floor(value * 100 + 1e-9)}%"


def label(metric: Metric) -> str:
    """A metric's name with its unit and its better direction."""
    arrow = {"higher": "\u00a0↑", "lower": "\u00a0↓", None: ""}[metric.better]
    return f"{metric.name} ({metric.unit}){arrow}" if metric.unit else metric.name + arrow


def tip(metric: Metric) -> str:
    """A metric's name and meaning, as plain text."""
    return f"{metric.name}: {description(metric).replace('`', '')}"


def link(metric: Metric) -> str:
    """The address of a metric's entry in the page's glossary."""
    return f"#metric-{quote(metric.name)}"


def ordinal(rank: int) -> str:
    """Such as "1st" and "12th"."""
    return f"{rank}{'th' if 10 < rank % 100 < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(rank % 10, 'th')}"


def count(amount: int, noun: str) -> str:
    """Such as "1 scene" and "2,000 scenes"."""
    plural = "policies" if noun == "policy" else f"{noun}s"
    return f"{amount:,} {noun if amount == 1 else plural}"


def quoted(names: Iterable[str], most: int = 6, word: str = "and") -> str:
    """Such as "`a`, `b` and `c`". The page sets what is between backticks as a name."""
    return terminal.listing((f"`{name}`" for name in names), most, word)
