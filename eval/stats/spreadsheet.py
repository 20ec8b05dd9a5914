"""Keep users' text from being run as a formula when a CSV file is opened in a spreadsheet."""

import re

import pandas as pd

_FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")


def without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """The table for a CSV file: an apostrophe goes before any text that a spreadsheet would run."""
    guarded = {}
    for name in frame.select_dtypes(["object", "string", "category"]):
        formulas = [text for text in frame[name].unique() if isinstance(text, str) and _FORMULA.match(text)]
        if formulas:
            column = frame[name].astype("string")
            guarded[name] = column.mask(column.isin(formulas), "'" + column)
    return frame.assign(**guarded)
