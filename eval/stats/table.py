"""The episode table, rearranged so that the scene is the unit and policies line up."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from olcl_gym.conventions import CLOSED_LOOP, MODES, NONREACTIVE, OPEN_LOOP, REACTIVE, REFERENCE, Array
from olcl_gym.errors import SettingsError, check_choice
from olcl_gym.eval.stats.varied import TRAFFIC, VARIED, main_rows

if TYPE_CHECKING:
    from olcl_gym.metrics import Metric

_KEYS = ["policy", "mode", "scenario_id"]


def metrics_from_json(declared: Iterable[Mapping[str, Any]]) -> dict[str, "Metric"]:
    """The metrics that a run.json lists, by name. Fields that this version does not know are ignored."""
    from olcl_gym.metrics import Metric

    known = {field.name for field in fields(Metric)}
    metrics = [Metric(**{key: each[key] for key in known & set(each)}) for each in declared]
    return {metric.name: replace(metric, modes=tuple(metric.modes)) for metric in metrics}


class SceneTable:
    """Each metric as an array [policy, scene] per mode, with the seeds of a scene averaged.

    Rows with a `parent`, such as viewpoints, belong to that scene, and are averaged within it too.

    Where a policy was driven at several values of a setting such as `replan_every`, the arrays and
    `episodes` hold only the main value's rows. `all_episodes` has every row.

    Args:
        episodes: One row per episode, as in `Results.episodes`.
        metrics: What its columns mean. By default, the metrics declared in this process.
        unit: What the rows' `scenario_id` stands for, in words.
        by_parent: Whether rows belong to their parent's scene. No interval or test is valid otherwise.
    """

    def __init__(
        self,
        episodes: pd.DataFrame,
        metrics: Mapping[str, "Metric"] | None = None,
        unit: str = "scene",
        by_parent: bool = True,
    ) -> None:
        if missing := [key for key in _KEYS if key not in episodes]:
            raise SettingsError(f"The episode table has no column {', '.join(missing)}.")
        if metrics is None:
            from olcl_gym.metrics import METRICS

            metrics = METRICS
        self.all_episodes = episodes
        self.episodes = episodes = main_rows(episodes)
        self.unit = unit
        self.metrics = {
            name: metric for name, metric in metrics.items() if name in episodes and metric.kind != "text"
        }
        policy, policies = pd.factorize(episodes["policy"])
        self.has_parents = by_parent and "parent" in episodes and bool(episodes["parent"].notna().any())
        units = (
            episodes["parent"].fillna(episodes["scenario_id"])
            if self.has_parents
            else episodes["scenario_id"]
        )
        scene, self.scenes = pd.factorize(units, sort=True)
        self.policies: list[str] = list(policies)
        # The reference sees the logged future, so it is shown but never ranked.
        self.competitors = [name for name in self.policies if name != REFERENCE]
        rows = {mode: np.flatnonzero(episodes["mode"] == mode) for mode in MODES}
        self._rows = {mode: found for mode, found in rows.items() if found.size}
        if sum(map(len, rows.values())) < max(len(episodes), 1):
            raise SettingsError(f"The episode table needs rows, each with a mode among {', '.join(MODES)}.")
        self.modes = list(self._rows)
        self.closed_modes = [mode for mode in self.modes if mode in CLOSED_LOOP]
        self._cells = {mode: (policy * len(self.scenes) + scene)[rows[mode]] for mode in self.modes}
        self._scene_of_row = scene

    def _totals(self, mode: str, weights: Array | None = None) -> Array:
        shape = (len(self.policies), len(self.scenes))
        return np.bincount(self._cells[mode], weights, shape[0] * shape[1]).reshape(shape)

    def _column(self, mode: str, metric: str) -> Array:
        if metric not in self.metrics:
            raise SettingsError(f"No metric {metric!r} in the table. It has: {', '.join(self.metrics)}.")
        if mode not in self.modes:
            raise SettingsError(f"No mode {mode!r} in the table. It has: {', '.join(self.modes)}.")
        return self.episodes[metric].to_numpy(float, na_value=np.nan)[self._rows[mode]]

    def values(self, mode: str, metric: str) -> Array:
        """The metric [policy, scene]. NaN where no episode has a finite value."""
        column = self._column(mode, metric)
        known = np.isfinite(column)
        with np.errstate(invalid="ignore"):
            return self._totals(mode, np.where(known, column, 0)) / self._totals(mode, known)

    def counts(self, mode: str, metric: str | None = None) -> Array:
        """Episodes [policy, scene]: all of them, or those with a value of the metric."""
        known = None if metric is None else np.isfinite(self._column(mode, metric))
        return self._totals(mode, known).astype(int)

    @cached_property
    def failed(self) -> dict[str, Array]:
        """By mode, the episodes [policy, scene] that failed to run."""
        status = self.episodes.get("status", pd.Series("ok", self.episodes.index))
        failed = (status != "ok").to_numpy(bool)
        return {mode: self._totals(mode, failed[rows]).astype(int) for mode, rows in self._rows.items()}

    def contest(self, mode: str, metric: str) -> Array:
        """The metric [competitor, scene], without the scenes that a competitor failed to run.

        Otherwise a policy could climb the ranking by raising an exception in the hard scenes.
        """
        rows = [self.policies.index(name) for name in self.competitors]
        values = self.values(mode, metric)[rows]
        lost = np.isnan(values) & (self.failed[mode][rows] > 0)
        takes_part = ~np.isnan(values).all(1)
        return np.where(lost[takes_part].any(0), np.nan, values)

    def has(self, mode: str, metric: str) -> bool:
        """Whether any episode in the mode has a value of the metric."""
        declared = mode in self.modes and metric in self.metrics and mode in self.metrics[metric].modes
        return declared and bool(np.isfinite(self._column(mode, metric)).any())

    def names(self, mode: str, chosen: Iterable[str] | None = None) -> list[str]:
        """The metrics with values in the mode: of those `chosen`, or of all with a better direction."""
        if chosen is None:
            chosen = [name for name, metric in self.metrics.items() if metric.better]
        return [name for name in self.listed(chosen) if self.has(mode, name)]

    def listed(self, chosen: Iterable[str] | None = None) -> list[str]:
        """The metrics `chosen`, each once, or else all. One that the table lacks is an error."""
        chosen = self.metrics if chosen is None else chosen
        chosen = list(dict.fromkeys([chosen] if isinstance(chosen, str) else chosen))
        if unknown := [name for name in chosen if name not in self.metrics]:
            raise SettingsError(f"No metric {unknown[0]!r} in the table. It has: {', '.join(self.metrics)}.")
        return chosen

    @property
    def headlines(self) -> list[str]:
        """The metrics that summaries show and rank."""
        return [name for name, metric in self.metrics.items() if metric.headline and metric.better]

    @property
    def drift_seconds(self) -> dict[str, int]:
        """The metrics drift_1s, drift_2s and so on that the table has, in order, with their seconds."""
        matches = [re.fullmatch(r"drift_(\d+)s", name) for name in self.metrics]
        return dict(sorted(((each[0], int(each[1])) for each in matches if each), key=lambda item: item[1]))

    def direction(self, metric: str) -> float:
        """+1 if higher is better, -1 if lower is, NaN if neither."""
        return {"higher": 1.0, "lower": -1.0, None: np.nan}[self.metrics[metric].better]

    @cached_property
    def tags(self) -> dict[str, Array]:
        """For each tag, which scenes [scene] carry it."""
        if "tags" not in self.episodes:
            return {}
        pairs = pd.DataFrame({"scene": self._scene_of_row, "tag": self.episodes["tags"].array})
        pairs = pairs.dropna().drop_duplicates()
        pairs = pairs.assign(tag=pairs["tag"].astype(str).str.split(";")).explode("tag")
        everything = np.arange(len(self.scenes))
        return {str(tag): np.isin(everything, found) for tag, found in pairs.groupby("tag")["scene"] if tag}

    @cached_property
    def types(self) -> dict[str, str]:
        """The scenario type of each scene that has a tag "type:NAME"."""
        typed = {tag: scenes for tag, scenes in self.tags.items() if tag.startswith("type:")}
        return {scene: tag for tag, scenes in typed.items() for scene in self.scenes[scenes]}

    @cached_property
    def plan_sources(self) -> dict[str, str]:
        """For each policy that ran in open loop, where its plans came from: the column `plan_source`."""
        if "plan_source" not in self.episodes or OPEN_LOOP not in self.modes:
            return {}
        rows = self.episodes[["policy", "plan_source"]].iloc[self._rows[OPEN_LOOP]]
        return {policy: source for policy, source in rows.dropna().drop_duplicates().to_numpy() if source}

    @cached_property
    def control_policies(self) -> list[str]:
        """The policies that return commands, and not plans."""
        if "plan_source" not in self.episodes:
            return []
        return list(
            self.episodes["policy"][self.episodes["plan_source"].isin(["control", "rollout"])].unique()
        )

    @cached_property
    def expert_faults(self) -> Array:
        """The scenes [scene] in which the logged drive itself collides or leaves the road."""
        faulty = np.zeros(len(self.scenes), bool)
        for mode in self.modes if REFERENCE in self.policies else ():
            for metric in ("collision", "offroad"):
                if self.has(mode, metric):
                    faulty |= self.values(mode, metric)[self.policies.index(REFERENCE)] > 0
        return faulty

    @cached_property
    def single(self) -> "SceneTable":
        """The table with each viewpoint as a scene of its own, for looking episodes up and counting them."""
        return (
            SceneTable(self.episodes, self.metrics, self.unit, by_parent=False) if self.has_parents else self
        )

    def within(self, kept: Array) -> "SceneTable":
        """The table of some of the scenes of `single`."""
        rows = self.episodes[kept[self.single._scene_of_row]]
        return SceneTable(rows, self.metrics, self.unit)

    def only(self, policies: Iterable[str]) -> "SceneTable":
        """The table of some of the policies."""
        rows = self.all_episodes[self.all_episodes["policy"].isin(list(policies))]
        return SceneTable(rows, self.metrics, self.unit)

    def by_traffic(self, metrics: Iterable[str] | None = None) -> dict[str, tuple["SceneTable", str]]:
        """Each traffic model's table and mode. The replayed log comes first, under its mode's name."""
        models = {name: (part, REACTIVE) for name, part in self.by_value(TRAFFIC, metrics).items()}
        return (
            {NONREACTIVE: (self, NONREACTIVE), **models} if models and NONREACTIVE in self.modes else models
        )

    def by_value(self, setting: str, metrics: Iterable[str] | None = None) -> dict[Any, "SceneTable"]:
        """A table for each value of a varied setting, from the main one, with the rows driven at it.

        The rows are copied, so name the `metrics` that are needed to save memory.
        """
        check_choice("varied setting", setting, VARIED)
        unused = list(self.metrics.keys() - self.listed(metrics))
        rows = main_rows(self.all_episodes.drop(columns=unused), but=setting)
        groups = rows.groupby(setting, sort=VARIED[setting] == "min") if setting in rows else ()
        return {value: SceneTable(part, self.metrics, self.unit) for value, part in groups}

    @cached_property
    def matched(self) -> "SceneTable":
        """The table on which open and closed loop are compared.

        That is this one, unless they share no scene, as with Bench2Drive's clips and routes. Then the
        unit is the scenario type.
        """
        if OPEN_LOOP not in self.modes or not self.closed_modes:
            return self
        planned = self.counts(OPEN_LOOP).any(0)
        if any((planned & self.counts(mode).any(0)).any() for mode in self.closed_modes):
            return self
        types = self.episodes["scenario_id"].map(self.types)
        typed = self.episodes.assign(scenario_id=types, parent=None).dropna(subset="scenario_id")
        if self.unit != "scene" or set(typed["mode"]) != set(self.modes):
            return self
        return SceneTable(typed, self.metrics, unit="scenario type")


Episodes: TypeAlias = pd.DataFrame | SceneTable


def as_table(episodes: Episodes) -> SceneTable:
    """Every analysis takes either form. Building the table once saves time over several."""
    return episodes if isinstance(episodes, SceneTable) else SceneTable(episodes)
