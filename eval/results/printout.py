"""A run's summary, for the terminal."""

import math
import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from olcl_gym.metrics import Metric

if TYPE_CHECKING:
    from olcl_gym.eval.results.finished_run import Results

_MOST_LISTED = 5


def printout(results: "Results") -> str:
    """A table for each mode, and then whatever went wrong."""
    summary, scenes = results.summary(), len(results.info["scenarios"])
    blocks = [f"{len(results.episodes):,} episodes in {scenes:,} scenarios. Means, with 95% intervals."]
    for mode, rows in results.episodes[["mode", "policy", "status"]].groupby("mode", sort=False):
        failed = (rows["status"] != "ok").groupby(rows["policy"], sort=False).sum()
        blocks.append(_table(str(mode), summary[summary["mode"] == mode], failed, results.metrics))
    return "\n\n".join(
        [*blocks, *_failures(results.failed, len(results.episodes)), *_unreadable(results.info)]
    )


def _table(mode: str, summary: pd.DataFrame, failed: pd.Series, metrics: dict[str, Metric]) -> str:
    cells: dict[str, dict[str, str]] = {}
    for row in summary.to_dict("records"):
        metric = metrics[row["metric"]]
        unit = "%" if metric.kind == "flag" else metric.unit
        cells.setdefault(f"{metric.name} {unit}".strip(), {})[row["policy"]] = _cell(row, metric)
    table = pd.DataFrame(cells, index=list(failed.index)).fillna("-")
    if failed.any() or not cells:
        table.insert(0, "did not run", failed)
    table.columns.name = mode
    text = table.to_string(line_width=shutil.get_terminal_size((120, 0)).columns)
    return "\n".join(line.rstrip(" \\") for line in text.splitlines())


def _cell(row: dict[Any, Any], metric: Metric) -> str:
    scale, digits = (100, 1) if metric.kind == "flag" else (1, 2)
    mean, low, high = (f"{row[name] * scale:z.{digits}f}" for name in ("mean", "low", "high"))
    return "-" if math.isnan(row["mean"]) else mean if math.isnan(row["low"]) else f"{mean} [{low}, {high}]"


def _failures(failed: pd.DataFrame, episodes: int) -> Iterator[str]:
    lines = [f"{len(failed):,} of {episodes:,} episodes failed to run, and are in no mean:"]
    for (policy, status), rows in failed.groupby(["policy", "status"], sort=False):
        scenes = rows.drop_duplicates("scenario_id")[["scenario_id", "mode", "error"]]
        lines.append(f"  {policy}: {len(rows):,} with status {status}")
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
    # Ids and messages come from files, and must not steer the terminal.
    shown = ("".join(each if each.isprintable() else "?" for each in line) for line in lines[:_MOST_LISTED])
    return [indent + line for line in (*shown, *more)]
