"""Several runs as one episode table, on the scenes that they share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import pandas as pd

from olcl_gym.conventions import REFERENCE
from olcl_gym.errors import SettingsError
from olcl_gym.eval.stats.table import SceneTable, metrics_from_json

if TYPE_CHECKING:
    from olcl_gym.metrics import Metric


class Run(Protocol):
    """What the statistics read of a finished run, such as the `Results` that `evaluate` returns."""

    episodes: pd.DataFrame
    info: dict[str, Any]  # the contents of run.json
    folder: Path | None


@dataclass(frozen=True)
class Combined:
    """Runs made comparable."""

    table: SceneTable
    names: list[str]  # a distinct name for each run
    notes: list[str]  # what was left out or renamed, in sentences


def combine_runs(runs: Sequence[Run]) -> Combined:
    """Join runs, reading each metric's meaning from the runs themselves.

    A policy name that two runs use in the same mode gains the run's name. The table's episodes gain the
    columns run (an index into `runs`) and run_policy (the policy's name there).

    Raises:
        SettingsError: If the runs differ in metric version, or have no scene in common.
    """
    names = _names(runs)
    metrics = _metrics(runs, names)
    scenes = [
        {mode: set(ids.unique().tolist()) for mode, ids in run.episodes.groupby("mode")["scenario_id"]}
        for run in runs
    ]
    shared = _shared(scenes, names)
    uses = Counter(key for run in runs for key in run.episodes.value_counts(["policy", "mode"]).index)
    repeated = {policy for (policy, _), count in uses.items() if count > 1} - {REFERENCE}
    parts, notes, referenced = [], [], set[str]()
    for index, (run, name, own) in enumerate(zip(runs, names, scenes, strict=True)):
        rows = run.episodes.assign(run=index, run_policy=run.episodes["policy"])
        if lost := set().union(*(ids - shared[mode] for mode, ids in own.items())):
            rows = rows[~rows["scenario_id"].isin(lost)]
            notes.append(
                f"The runs are compared on the scenes that they share. That leaves out {len(lost):,} of "
                f"the {len(set().union(*own.values())):,} scenes of {name}."
            )
        if referenced:  # one reference is enough
            rows = rows[~((rows["policy"] == REFERENCE) & rows["mode"].isin(referenced))]
        referenced |= set(rows["mode"][rows["policy"] == REFERENCE].unique())
        parts.append(rows.assign(policy=rows["policy"].replace({p: f"{p} ({name})" for p in repeated})))
    if repeated:
        notes.append(
            f"Policies that are in several runs carry the run's name: {', '.join(sorted(repeated))}."
        )
    return Combined(SceneTable(pd.concat(parts, ignore_index=True), metrics), names, notes)


def _names(runs: Sequence[Run]) -> list[str]:
    if not runs:
        raise SettingsError("There is no run to report on. Give at least one.")
    names = [run.folder.resolve().name if run.folder else "run" for run in runs]
    return [name if names.count(name) == 1 else f"{name} {index + 1}" for index, name in enumerate(names)]


def _metrics(runs: Sequence[Run], names: list[str]) -> dict[str, "Metric"]:
    versions = [run.info["metric_version"] for run in runs]
    if len(set(versions)) > 1:
        listed = ", ".join(f"{name} has {version}" for name, version in zip(names, versions, strict=True))
        raise SettingsError(
            f"These runs have different metric versions ({listed}), so their numbers cannot be compared. "
            "Evaluate the older ones again."
        )
    metrics: dict[str, Metric] = {}
    for run, name in zip(runs, names, strict=True):
        for metric in metrics_from_json(run.info["metrics"]).values():
            first = metrics.setdefault(metric.name, metric)
            if (first.better, first.unit, first.kind) != (metric.better, metric.unit, metric.kind):
                raise SettingsError(
                    f"The metric {metric.name!r} has another unit, kind or direction in {name} than in an "
                    "earlier run. Give one of the two another name, and evaluate it again."
                )
    return metrics


def _shared(scenes: list[dict[str, set[str]]], names: list[str]) -> dict[str, set[str]]:
    """By mode, the scenes of every run that has the mode."""
    modes = dict.fromkeys(mode for own in scenes for mode in own)
    shared = {mode: set.intersection(*(own[mode] for own in scenes if mode in own)) for mode in modes}
    for mode, ids in shared.items():
        if not ids:
            raise SettingsError(
                f"The runs {', '.join(names)} have no scene in common in {mode}, so they cannot be "
                "compared. Evaluate them on the same scenes, or report on each alone."
            )
    # Modes from different runs are compared with each other too, so they also keep only shared scenes.
    # Modes that share none keep all of theirs, and are compared by scenario type.
    for first, second in permutations(shared, 2) if len(scenes) > 1 else ():
        shared[first] = shared[first] & shared[second] or shared[first]
    return shared
