"""A run's summary, for the terminal."""

import math
import shutil
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from olcl_gym.conventions import OPEN_LOOP
from olcl_gym.eval import terminal
from olcl_gym.eval.results.captions import (
    coverage,
    description,
    modes_with_values,
    overall_scores,
    perception,
)
from olcl_gym.eval.stats.combine import Run
from olcl_gym.eval.stats.summary import standings, summarize, summarize_by
from olcl_gym.eval.stats.table import SceneTable, metrics_from_json
from olcl_gym.eval.stats.varied import REPLAN_EVERY, VARIED, has_several

if TYPE_CHECKING:
    from olcl_gym.metrics import Metric

_MOST_LISTED = 5


def printout(results: Run) -> str:
    """Each policy's open- and closed-loop score and rank, what they cover, and then whatever went wrong."""
    episodes, settings = results.episodes, [results.info["settings"]]
    table = SceneTable(episodes, metrics_from_json(results.info["metrics"]))
    modes = [mode for mode in table.modes if mode in (OPEN_LOOP, table.modes[-1])]
    scores = {mode: names for mode in modes if (names := _main_scores(table, mode))}
    scenes = len(results.info["scenarios"])
    opening = f"{len(episodes):,} episodes in {scenes:,} scenarios. Means, with 95% intervals."
    if table.has_parents:
        opening += f"\nThey are viewpoints of {len(table.scenes):,} scenes, each of which counts once."
    notes = [f"{mode}: {coverage(table, mode, settings)}" for mode in scores]
    shown = dict.fromkeys(name for names in scores.values() for name in names)
    notes += [f"{name}: {description(table.metrics[name])}" for name in shown]
    notes += perception(settings)
    blocks = [opening, terminal.table(_leaderboard(table, scores)), "\n".join(map(_paragraph, notes))]
    if (last := table.modes[-1]) in scores:
        blocks += [
            _by_value(table, name, last, scores[last][0]) for name in VARIED if has_several(episodes, name)
        ]
    return "\n\n".join(filter(None, [*blocks, *_failures(episodes), *_unreadable(results.info)]))


def _main_scores(table: SceneTable, mode: str) -> list[str]:
    """The metrics to show of a mode. Open loop has two, since `ade` and `pdms` often disagree."""
    overall = overall_scores(table, mode)[: 2 if mode == OPEN_LOOP else 1]
    return overall or [*table.names(mode), *table.names(mode, table.metrics)][:1]


def _leaderboard(table: SceneTable, scores: dict[str, list[str]]) -> pd.DataFrame:
    """One row for each policy, from the best in the last mode. The reference has no rank, and comes last."""
    columns, order = [], [*table.competitors, *table.policies]
    for mode, name in ((mode, name) for mode, names in scores.items() for name in names):
        metric, means = table.metrics[name], summarize(table, [name])
        cells = {row["policy"]: _cell(row, metric) for row in means[means["mode"] == mode].to_dict("records")}
        columns.append(pd.Series(cells, name=f"{mode} {_heading(metric)}"))
        if metric.better and len(ranks := standings(table, mode, name)["rank"]) > 1:
            columns.append(ranks.map("{:.0f}".format))
            order = [*ranks.index, *order]
    failed = (table.all_episodes["status"] != "ok").groupby(table.all_episodes["policy"]).sum()
    if failed.any() or not columns:
        columns.append(failed.rename("did not run"))
    return pd.concat(columns, axis=1).reindex(list(dict.fromkeys(order))).rename_axis(columns="policy")


def _by_value(table: SceneTable, setting: str, mode: str, name: str) -> str:
    """A score at each value of a setting."""
    means, cells = summarize_by(table, setting, [name]), dict[str, dict[str, str]]()
    for row in means[means["mode"] == mode].to_dict("records"):
        value = f"{row[setting]:g} s" if setting == REPLAN_EVERY else row[setting]
        cells.setdefault(value, {})[row["policy"]] = _cell(row, table.metrics[name])
    frame = pd.DataFrame(cells, index=table.policies).rename_axis(columns=setting)
    caption = f"This is {_heading(table.metrics[name])} in {mode}, at each value of {setting}."
    return f"{terminal.table(frame)}\n{_paragraph(caption)}"


def _paragraph(text: str) -> str:
    width = max(shutil.get_terminal_size((120, 0)).columns, 20)
    return textwrap.fill(terminal.printable(text), width, subsequent_indent="  ")


def _heading(metric: "Metric") -> str:
    unit = "%" if metric.kind == "flag" else metric.unit
    return f"{metric.name} ({unit})" if unit else metric.name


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
        yield "\n".join([*lines, "Ranks leave out the scenes that any policy failed to run."])


def _unreadable(info: dict[str, Any]) -> Iterator[str]:
    if errors := [item["error"] for item in info["unreadable"]]:
        yield "\n".join([f"Skipped {len(errors):,} of the scenarios:", *_first_few(errors, "  ")])


def _first_few(lines: list[str], indent: str) -> list[str]:
    more = [f"and {len(lines) - _MOST_LISTED:,} more"] if len(lines) > _MOST_LISTED else []
    return [indent + terminal.printable(line) for line in (*lines[:_MOST_LISTED], *more)]
