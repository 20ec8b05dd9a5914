"""The tables of drives that failed, and of episodes that failed to run."""

import math
from typing import Any

import pandas as pd

from olcl_gym.conventions import DT, START_STEP
from olcl_gym.eval.report import text
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.cells import MOST_ROWS, Cell, Table, decimal, make_table, policy_cell, whole
from olcl_gym.eval.results.captions import modes_with_values

_LONGEST_ERROR = 500  # characters


def failures(analysis: Analysis, clips: dict[int, int]) -> Table:
    """The failures that have a video, then the worst others. `clips` maps a row to its video's number."""
    found = analysis.failures
    rows: list[list[Cell | str]] = []
    for row in found.loc[list(dict.fromkeys([*clips, *found.index[:MOST_ROWS]]))].itertuples():
        what, step = what_happened(row)
        start = START_STEP if math.isnan(row.start_step) else row.start_step  # version 1 runs do not say
        rows.append(
            [
                Cell(str(row.Index + 1), row.Index + 1, video=clips.get(row.Index)),
                policy_cell(analysis, row.policy),
                Cell(row.scenario_id, note=f"seed {row.seed}"),
                text.MODE_NAMES[row.mode],
                Cell(what, note="the log fails too" if row.expert_fault else ""),
                decimal((step - start) * DT, 1),
                decimal(row.progress, 2),
                decimal(row.open_loop_ade, 2),
                _warning(row),
            ]
        )
    head = ["#", "policy", "scene", "mode", "what happened", "after (s)", "progress"]
    return make_table([*head, Cell("ade (m)", note="open loop"), "in open loop"], rows)


def _warning(failure: Any) -> Cell | str:
    if failure.looked_good:
        return Cell("looked good", style="warn")
    if math.isnan(failure.open_loop_failure):
        return text.MISSING
    return "a plan failed" if failure.open_loop_failure else "no plan failed"


def what_happened(failure: Any) -> tuple[str, float]:
    """A failure in words, and the step of its first event."""
    events = [
        (failure.first_at_fault_step, "collision", failure.at_fault_collision),
        (failure.first_offroad_step, "left the road", failure.offroad),
    ]
    events = sorted(event for event in events if event[2] > 0) or [(math.nan, "failed", 1)]
    return ", then ".join(name for _, name, _ in events), events[0][0]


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
            [policy, mode, status, whole(size), first, Cell(error[:_LONGEST_ERROR], style="wrap")]
            for policy, mode, status, error, size, first in rows
        ),
    )
