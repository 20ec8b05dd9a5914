"""Settings of which one run can take several values. Each is a column of the episode table.

A row holds the value with which it was driven, and is empty where the setting plays no part. Statistics use
one value for each policy and mode, the main one, unless they are about the setting itself.
"""

import pandas as pd

REPLAN_EVERY, TRAFFIC = "replan_every", "traffic"
# For each setting, the pandas aggregation that picks its main value.
VARIED = {REPLAN_EVERY: "min", TRAFFIC: "first"}


def main_rows(episodes: pd.DataFrame, but: str | None = None) -> pd.DataFrame:
    """The rows at the main value of every varied setting, or of all `but` one."""
    for name, pick in VARIED.items():
        if name != but and has_several(episodes, name):
            main = episodes.groupby(["policy", "mode"], sort=False)[name].transform(pick)
            episodes = episodes[(episodes[name] == main) | episodes[name].isna()]
    return episodes


def has_several(episodes: pd.DataFrame, name: str) -> bool:
    """Whether any policy was driven at more than one value of this setting in one mode."""
    if name not in episodes or episodes[name].nunique() < 2:
        return False
    return bool(episodes.groupby(["policy", "mode"], sort=False)[name].nunique().max() > 1)
