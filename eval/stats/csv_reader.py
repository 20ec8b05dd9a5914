"""Read a CSV table of published scores, with its numbers written as people type or paste them."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from itertools import pairwise, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from olcl_gym.errors import OlclError

MOST_BYTES, MOST_ROWS, MOST_COLUMNS = 1_000_000, 1000, 200
_MISSING = re.compile(r"[-–—―/?.\ufffd]*|#?n\.?/?a\.?n?|none|null|tbd|missing|unknown", re.IGNORECASE)
_NUMBER = re.compile(
    r"""[*'~]* \s* (?P<digits> [-+]? (?: \d[\d.,' ]* | [.,]\d+ ) ) (?P<exponent> e[-+]?\d+ )?
    [\s\ufffd]* (?P<percent> %? ) \s* m? \s* (?: (?:±|\+/?-) \s* [\d.,]+ \s* %? )? [*†‡]*""",
    re.IGNORECASE | re.VERBOSE,
)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_TWO_WAYS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a thousand to some, and about 1 to others
_DECORATION = re.compile(r"[↑↓*%]|[(\[]\s*(?:%|m|↑|↓)?\s*[)\]]")
_HORIZON = re.compile(r"@?\d+(\.\d+)? ?s|avg\.?|average|mean", re.IGNORECASE)
_SUMMARY_ROW = re.compile(r"((grand |sub)?totals?|sum|mean|average|avg|median|std)[.:]?", re.IGNORECASE)

Row = tuple[int, list[str]]  # the line in the file, and the cells


class TableError(OlclError, ValueError):
    """A table that cannot be read with certainty."""


def read_table(path: str | Path, column: str) -> pd.DataFrame:
    """The columns of numbers in a CSV file, one row per method. The header is the row that names `column`.

    Names lose their units and arrows. `attrs["arrows"]` keeps the arrows as +1 and -1 by name, and
    `attrs["skipped"]` says which rows and columns were left out.
    """
    path = Path(path).expanduser()
    rows = _rows(path)
    line, header = _header(path, rows, column)
    body, skipped = _body(path, [row for row in rows if row[0] > line], header, column)
    digits = [match["digits"] for _, cells in body for match in map(_NUMBER.fullmatch, cells) if match]
    commas = any(re.search(r",\d+$", text) and not _GROUPED.fullmatch(text) for text in digits)
    table: dict[str, list[float]] = {}
    arrows = {}
    for index, title in enumerate(header):
        name, entries = bare_name(title), [(line, cells[index]) for line, cells in body]
        filled = [cell for _, cell in entries if not _MISSING.fullmatch(cell)]
        if not name or not (filled or index):
            skipped += [f"column {index + 1}, which has no name"] if filled and index else []
        elif 2 * _count_numbers(filled) < len(filled) and not _names([title], column):
            skipped += [f"the column {name}, which holds text"] if index else []
        elif name.casefold() in map(str.casefold, table):
            raise TableError(f"{path} has two columns named {name}. Rename one.")
        else:
            table[name] = _numbers(f"{path}, column {name}", entries, "," if commas else ".")
            if sign := ("↑" in title) - ("↓" in title):
                arrows[name] = sign
    frame = pd.DataFrame(table)
    frame.attrs = {"arrows": arrows, "skipped": skipped}
    return frame


def bare_name(title: str) -> str:
    """A column's name without its unit or arrow: "DS (%) ↑" is "DS"."""
    return " ".join(_DECORATION.sub(" ", title).split())


def _rows(path: Path) -> list[Row]:
    """The rows, split at whichever separator makes the most numbers."""
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise TableError(f"{path} is over {MOST_BYTES:,} bytes. Give a table with one row per method.")
    # Excel's older encodings turn a dash or a hard space into \ufffd, which the patterns above allow for.
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text:
        raise TableError(f"{path} is not a text file. Save the sheet as CSV.")
    clean = unicodedata.normalize("NFKC", text).replace("−", "-").replace("\u200b", "")
    try:
        splits = [_split(clean, separator) for separator in ",;\t|"]
    except csv.Error as error:
        raise TableError(f"{path} is not a CSV file: {error}.") from error
    return max(splits, key=lambda rows: sum(_count_numbers(cells) for _, cells in rows))


def _split(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _names(cells: list[str], column: str) -> bool:
    return bare_name(column).casefold() in (bare_name(cell).casefold() for cell in cells)


def _header(path: Path, rows: list[Row], column: str) -> Row:
    def names(row: Row) -> list[str]:
        return [bare_name(cell) for cell in row[1] if bare_name(cell) and not _NUMBER.fullmatch(cell)]

    def rank(row: Row) -> tuple[bool, int]:
        return _names(names(row), column), len(names(row))

    header = max(rows, key=rank, default=(0, []))
    if not rank(header)[0]:
        found = ", ".join(names(header)[:MOST_COLUMNS]) or "none"
        raise TableError(f"{path} has no column {column!r}. Its columns: {found}.")
    if len(names(header)) > MOST_COLUMNS:
        raise TableError(f"{path} has over {MOST_COLUMNS} columns. Keep those to be compared.")
    if len(names(header)) == 1 and _count_numbers(header[1]):
        raise TableError(f"{path} has {column} as a row. Transpose it: one row per method.")
    return header[0], _trimmed(_with_horizons(rows, rows.index(header)))


def _with_horizons(rows: list[Row], index: int) -> list[str]:
    """The header's titles. Where it has two rows, as with "L2" above "1s, 2s, 3s", they are joined."""
    for (_, upper), (_, lower) in pairwise(rows[max(index - 1, 0) : index + 2]):
        if any(map(_HORIZON.fullmatch, lower[1:])) and any(upper[1:]) and not _count_numbers(upper + lower):
            titles, group = [], ""
            for above, below in zip_longest(upper, lower, fillvalue=""):
                group = above or group
                titles.append(f"{group} {below}" if _HORIZON.fullmatch(below) else below or above)
            return titles
    return rows[index][1]


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]


def _body(path: Path, rows: list[Row], header: list[str], column: str) -> tuple[list[Row], list[str]]:
    """The rows of results, as wide as the header. Notes, repeated headers and totals are not results."""
    body, skipped = [], []
    titles = [bare_name(title).casefold() for title in header]
    for line, cells in rows:
        if _names(cells[1:], column) and not _count_numbers(cells) and _differs(cells, titles):
            raise TableError(f"{path}, line {line} starts a table with other columns. Keep one table.")
        label = next(filter(None, cells), "")
        if not _count_numbers(cells) or label.startswith("#"):
            continue
        if _SUMMARY_ROW.fullmatch(label):
            skipped.append(f"line {line} ({label}), which is not a method")
        elif _count_numbers(cells[len(header) :]) or len(cells) < len(header):
            raise TableError(
                f"{path}, line {line} has {len(cells)} cells and the header {len(header)}. Put a dash where "
                "a value is missing, and quotes around a cell that holds the separator."
            )
        else:
            body.append((line, cells[: len(header)]))
    if len(body) > MOST_ROWS:
        raise TableError(f"{path} has over {MOST_ROWS:,} rows. Give one row per method.")
    for repeated, count in Counter(tuple(cells) for _, cells in body).items():
        if count > 1 and _count_numbers(list(repeated)) < len(repeated):
            raise TableError(f"{path} has the row {', '.join(repeated)} {count} times. Keep one.")
    return body, skipped


def _differs(cells: list[str], titles: list[str]) -> bool:
    """Whether a repeated header has another title in any column of scores."""
    words = [bare_name(cell).casefold() for cell in cells]
    return any(word not in title for word, title in list(zip_longest(words, titles, fillvalue=""))[1:])


def _numbers(where: str, cells: list[tuple[int, str]], decimal: str) -> list[float]:
    values, percent = [], []
    for line, cell in cells:
        match = _NUMBER.fullmatch(cell)
        try:
            values.append(np.nan if _MISSING.fullmatch(cell) else _number(match, decimal))
        except ValueError as error:
            raise TableError(
                f"{where}, line {line}: cannot tell what number {cell!r} is. Write it like 1234{decimal}5, "
                "or as a dash if it is missing."
            ) from error
        percent.append(bool(match and match["percent"]))
    if any(marked and value > 1 for value, marked in zip(values, percent, strict=True)):
        for (line, cell), value, marked in zip(cells, values, percent, strict=True):
            if not marked and 0 < value <= 1:
                raise TableError(f"{where}, line {line}: {cell!r} stands among percentages. Write it with %.")
    return values


def _number(match: re.Match[str] | None, decimal: str) -> float:
    if match is None:
        raise ValueError("not a number")
    digits = match["digits"].strip()
    if _TWO_WAYS.fullmatch(digits):
        if decimal not in digits:
            raise ValueError("ambiguous")
    elif grouped := _GROUPED.fullmatch(digits):
        digits = digits.replace(grouped[1], "")
    value = float(digits.replace(",", ".") + (match["exponent"] or ""))
    if not np.isfinite(value):
        raise ValueError("too large")
    return value
