"""Keep users' text from being run as a formula when a CSV file is opened in a spreadsheet."""

import pandas as pd


def without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """The table for a CSV file: an apostrophe goes before any text that a spreadsheet would run."""
    guarded = {}
    for name in frame.select_dtypes(["object", "string", "category"]):
        column = frame[name].astype("string")
        guarded[name] = column.mask(column.str.match(r"\s*[-=+@]|[\t\r]", na=False), "'" + column)
    return frame.assign(**guarded)
