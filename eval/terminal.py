"""Tables and lists for the terminal and for messages."""

import shutil
from collections.abc import Iterable

import pandas as pd


def printable(text: str) -> str:
    """Replace control characters with "?". Names and ids come from files, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def table(frame: pd.DataFrame, wrap: bool = True) -> str:
    """Lay a table out as text, with the index as its first column and `frame.columns.name` above that.

    Floats get three decimals, and missing values a dash. With `wrap`, columns that do not fit the
    terminal continue below.
    """
    cells = pd.DataFrame(
        [[_cell(value) for value in row] for row in frame.astype(object).to_numpy()],
        index=[_cell(label) for label in frame.index],
        columns=pd.Index([_cell(label) for label in frame.columns], name=_cell(frame.columns.name or "")),
    )
    text = cells.to_string(line_width=shutil.get_terminal_size((120, 0)).columns if wrap else None)
    # pandas ends a header with a backslash where the columns continue below.
    return "\n".join(line.removesuffix(" \\").rstrip() for line in text.splitlines())


def _cell(value: object) -> str:
    if pd.isna(value) is True:
        return "-"
    return f"{value:z.3f}" if isinstance(value, float) else printable(str(value))


def listing(items: Iterable[str], most: int = 20, word: str = "and") -> str:
    """Join items as "a, b and c". With more than `most` of them, the rest are counted: "a, b and 7 more"."""
    shown = [printable(item) for item in items]
    if len(shown) > most:
        shown[most:] = [f"{len(shown) - most:,} more"]
    return f" {word} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
