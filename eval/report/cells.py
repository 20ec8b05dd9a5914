"""Tables as the template takes them: cells of text."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from olcl_gym.conventions import REFERENCE
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.text import MISSING, count, description, link, number, span, tip
from olcl_gym.metrics.registry import Metric

MOST_ROWS = 300  # of a list on the page; the CSV files have them all


@dataclass(frozen=True)
class Cell:
    """One cell, or one column's heading."""

    text: str
    value: float | None = None  # a number, to sort by; cells without one are text, and align left
    note: str = ""  # small, underneath
    tip: str = ""
    style: str = ""  # a class of report.css
    colour: str = ""  # a policy's mark, or a number's background
    link: str = ""  # where on the page the text leads

    @property
    def is_long(self) -> bool:
        """Whether the text has a word, such as a checkpoint's name, that must be broken to fit."""
        return any(len(word) > 20 for word in self.text.split())


@dataclass(frozen=True)
class Table:
    """Headings, and rows of as many cells."""

    head: list[Cell]
    rows: list[list[Cell]]
    title: str = ""  # says what the numbers are, on the page and in a saved copy
    note: str = ""  # sentences under the title, with names between backticks


def make_table(
    head: Iterable[Cell | str], rows: Iterable[Iterable[Cell | str]], title: str = "", note: str = ""
) -> Table:
    """A table in which plain text may stand for a cell."""

    def cells(row: Iterable[Cell | str]) -> list[Cell]:
        return [cell if isinstance(cell, Cell) else Cell(cell) for cell in row]

    return Table(cells(head), [cells(row) for row in rows], title, note)


def policy_cell(analysis: Analysis, name: str, note: str = "") -> Cell:
    """A policy's name, with its colour."""
    return Cell(name, note="reference" if name == REFERENCE else note, colour=analysis.colours[name])


def metric_cell(metric: Metric, note: str = "") -> Cell:
    """A metric's name, which leads to its meaning."""
    return Cell(metric.name, note=note, tip=tip(metric), link=link(metric))


def meaning(metric: Metric) -> str:
    """A table's note on the one metric that it shows."""
    return f"`{metric.name}`: {description(metric)}"


def first_rows(rows: int, file: str) -> str:
    """A table's note that it is cut, if it is."""
    return f"These are the first {MOST_ROWS} of {rows:,} rows. `{file}` has all." if rows > MOST_ROWS else ""


def estimate(row: Any, metric: Metric, **extra: Any) -> Cell:
    """The mean in a row of a summary, with its interval. The row may be None."""
    if row is None:
        return Cell(MISSING, math.nan)
    return Cell(
        number(row.mean, metric),
        row.mean,
        span(row.low, row.high, metric),
        count(row.scenes, "scene"),
        **extra,
    )


def whole(amount: int) -> Cell:
    """A count."""
    return Cell(f"{amount:,}", amount)


def decimal(value: float, decimals: int) -> Cell:
    """A number that may be missing."""
    return Cell(MISSING if math.isnan(value) else f"{value:.{decimals}f}", value)
