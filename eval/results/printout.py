"""A run's summary, for the terminal."""

import math
import shutil
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol

import pandas as pd

from olcl_gym.conventions import OPEN_LOOP
from olcl_gym.eval import terminal
from olcl_gym.eval.results.captions import (
    CLOSED_SCORES,
    UNLIKE_LOOPS,
    coverage,
    metric_notes,
    modes_with_values,
    perception,
)
from olcl_gym.eval.stats.combine import Run
from olcl_gym.eval.stats.summary import summarize_by
from olcl_gym.eval.stats.table import SceneTable, metrics_from_json
from olcl_gym.eval.stats.varied import REPLAN_EVERY, VARIED, has_several

if TYPE_CHECKING:
    from olcl_gym.metrics import Metric

_MOST_LISTED = 5


class SummarizedRun(Run, Protocol):
    """What the printout reads of `Results`."""

    def summary(self) -> pd.DataFrame:
        """The means of the metrics to show."""


def printout(results: SummarizedRun) -> str:
    """A table for each mode with what it covers, and then whatever went wrong."""
    episodes, summary, scenes = results.episodes, results.summary(), len(results.info["scenarios"])
    table = SceneTable(episodes, metrics_from_json(results.info["metrics"]))
    blocks = [f"{len(episodes):,} episodes in {scenes:,} scenarios. Means, with 95% intervals."]
    if table.has_parents:
        blocks[0] += f"\nThey are viewpoints of {len(table.scenes):,} scenes, each of which counts once."
    for mode, rows in table.episodes[["mode", "policy", "status"]].groupby("mode", sort=False):
        failed = (rows["status"] != "ok").groupby(rows["policy"], sort=False).sum()
        means = _means(summary[summary["mode"] == mode], failed, table.metrics).rename_axis(columns=mode)
        caption = coverage(table, str(mode), [results.info["settings"]])
        blocks.append(f"{terminal.table(means)}\n{_paragraph(caption)}")
    for setting in (name for name in VARIED if has_several(episodes, name)):
        blocks += _by_value(table, setting, summary["metric"].unique().tolist())
    notes = [UNLIKE_LOOPS] if OPEN_LOOP in table.modes and table.closed_modes else []
    if notes := notes + perception([results.info["settings"]]) + metric_notes(summary["metric"]):
        blocks.append("\n".join(map(_paragraph, notes)))
    return "\n\n".join([*blocks, *_failures(episodes), *_unreadable(results.info)])


def _by_value(table: SceneTable, setting: str, shown: list[str]) -> Iterator[str]:
    """The main closed-loop score at each value of a setting, in the most realistic mode."""
    mode = table.modes[-1]
    for name in table.names(mode, [*(name for name in CLOSED_SCORES if name in shown), *shown])[:1]:
        means, cells = summarize_by(table, setting, [name]), dict[str, dict[str, str]]()
        for row in means[means["mode"] == mode].to_dict("records"):
            value = f"{row[setting]:g} s" if setting == REPLAN_EVERY else row[setting]
            cells.setdefault(value, {})[row["policy"]] = _cell(row, table.metrics[name])
        frame = pd.DataFrame(cells, index=table.policies).rename_axis(columns=setting)
        caption = f"This is {_heading(table.metrics[name])} in {mode}, at each value of {setting}."
        yield f"{terminal.table(frame)}\n{_paragraph(caption)}"


def _paragraph(text: str) -> str:
    return textwrap.fill(text, max(shutil.get_terminal_size((120, 0)).columns, 20))


def _means(summary: pd.DataFrame, failed: pd.Series, metrics: dict[str, "Metric"]) -> pd.DataFrame:
    cells: dict[str, dict[str, str]] = {}
    for row in summary.to_dict("records"):
        metric = metrics[row["metric"]]
        cells.setdefault(_heading(metric), {})[row["policy"]] = _cell(row, metric)
    means = pd.DataFrame(cells, index=list(failed.index))
    if failed.any() or not cells:
        means.insert(0, "did not run", failed)
    return means


def _heading(metric: "Metric") -> str:
    return f"{metric.name} {'%' if metric.kind == 'flag' else metric.unit}".strip()


def _cell(row: dict[Any, Any], metric: "Metric") -> str:
    scale, digits = (100, 1) if metric.kind == "flag" else (1, 2)
    mean, low, high = (f"{row[name] * scale:z.{digits}f}" for name in ("mean", "low", "high"))
    return "-" if math.isnan(row["mean"]) else mean if math.isnan(row["low"]) else f"{mean} [{low}, {high}]"


def _failures(episodes: pd.DataFrame) -> Iterator[str]:
    failed = episodes.assign(mode=modes_with_values(episodes))[episodes["status"] != "ok"]
    lines = [f"{len(failed):,} of {len(episodes):,} episodes failed to run, and are in no mean:"]
    for (policy, status), rows in failed.groupby(["policy", "status"], sort=False):
        scenes = rows.drop_duplicates("scenario_id")[["scenario_id", "mode", "error"]]
        lines.append(terminal.printable(f"  {policy}: {len(rows):,} with status {status}"))
        lines += _first_few(
            [f"{scene} ({mode}): {error}" for scene, mode, error in scenes.to_numpy()], "    "
        )
    if len(failed):
        yield "\n".join(lines)


def _unreadable(info: dict[str, Any]) -> Iterator[str]:
    if errors := [item["error"] for item in info["unreadable"]]:
        yield "\n".join([f"Skipped {len(errors):,} of the scenarios:", *_first_few(errors, "  ")])


def _first_few(lines: list[str], indent: str) -> list[str]:
    more = [f"and {len(lines) - _MOST_LISTED:,} more"] if len(lines) > _MOST_LISTED else []
    return [indent + terminal.printable(line) for line in (*lines[:_MOST_LISTED], *more)]
