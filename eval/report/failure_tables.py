"""The table of episodes that failed to run."""

import pandas as pd

from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.cells import MOST_ROWS, Cell, Table, make_table, whole
from olcl_gym.eval.results.captions import modes_with_values

LONGEST_ERROR = 500  # characters


def not_run(analysis: Analysis) -> Table:
    """Episodes that failed to run, by cause, and the sources that could not be read."""
    episodes, keys = analysis.table.all_episodes, ["policy", "mode", "status", "error"]
    failed: pd.DataFrame = episodes.assign(mode=modes_with_values(episodes))[episodes["status"] != "ok"]
    causes = failed.groupby([failed[key].fillna("") for key in keys])["scenario_id"].agg(["size", "first"])
    rows = [(*cause, size, first) for cause, size, first in causes.nlargest(MOST_ROWS, "size").itertuples()]
    unreadable = [item for run in analysis.runs for item in run.info["unreadable"]][:MOST_ROWS]
    rows += [("", "", "unreadable", item["error"], 1, item["source"]) for item in unreadable]
    return make_table(
        ["policy", "mode", "status", "count", "first scene or source", "error"],
        (
            [policy, mode, status, whole(size), first, Cell(error[:LONGEST_ERROR], style="wrap")]
            for policy, mode, status, error, size, first in rows
        ),
        "Episodes that failed to run, by cause",
    )
