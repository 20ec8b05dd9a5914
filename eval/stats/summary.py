"""Means per policy and mode: overall, without the expert's faults, by tag, and against time."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

from olcl_gym.conventions import ABILITIES, Array
from olcl_gym.eval.stats.intervals import bootstrap_intervals, rate_intervals
from olcl_gym.eval.stats.table import Episodes, SceneTable, as_table
from olcl_gym.kernels.averages import mean_known

_COLUMNS = ["policy", "mode", "metric", "mean", "low", "high", "scenes", "episodes", "failed"]


def summarize(
    episodes: Episodes, metrics: Iterable[str] | None = None, *, excuse_expert: bool = False
) -> pd.DataFrame:
    """The mean of each metric for each policy and mode, with its 95% interval.

    Args:
        episodes: The episode table.
        metrics: Names of metrics. By default, all.
        excuse_expert: Leave out the scenes in which the logged drive collides or leaves the road.

    Returns:
        Rows of policy, mode, metric, mean, low, high; scenes (that have a value); episodes (all that were
        attempted) and failed (those of them that did not run to an end).
    """
    table = as_table(episodes)
    kept = ~table.single.expert_faults if excuse_expert else np.ones(len(table.single.scenes), bool)
    rows = _rows(table, table.metrics if metrics is None else metrics, {"": kept})
    return pd.DataFrame(rows, columns=["tag", *_COLUMNS])[_COLUMNS]


def summarize_by(episodes: Episodes, setting: str, metrics: Iterable[str] | None = None) -> pd.DataFrame:
    """`summarize` at each value of a setting that a run can vary, such as "replan_every".

    Adds that column. A policy has rows only for the values at which it drove, and a mode in which the
    setting plays no part has none.
    """
    table = as_table(episodes)
    metrics = table.listed(metrics)
    rows = [
        (value, *row)
        for value, part in table.by_value(setting, metrics).items()
        for row in summarize(part, metrics).itertuples(index=False)
    ]
    return pd.DataFrame(rows, columns=[setting, *_COLUMNS])


def summarize_traffic(episodes: Episodes, metrics: Iterable[str] | None = None) -> pd.DataFrame:
    """`summarize` in each traffic model. Adds the column traffic, in which "nonreactive" is the log."""
    table = as_table(episodes)
    metrics = table.listed(metrics)
    rows = [
        (traffic, *row)
        for traffic, (part, mode) in table.by_traffic(metrics).items()
        for row in summarize(part, metrics).itertuples(index=False)
        if row.mode == mode
    ]
    return pd.DataFrame(rows, columns=["traffic", *_COLUMNS])


def standings(episodes: Episodes, mode: str, metric: str) -> pd.DataFrame:
    """The policies in order of their means, best first, on the scenes that none of them failed to run.

    Returns:
        The columns mean and rank, by policy. Equal means share a rank. `log_replay` is left out, and so is
        a policy that has no value.
    """
    table = as_table(episodes)
    means = pd.Series(mean_known(table.contest(mode, metric)), table.competitors, float).dropna()
    # Rounded, so that equal rates stay tied whatever the order of their sums.
    ranks = (means * table.direction(metric)).astype(np.float32).rank(ascending=False, method="min")
    return pd.DataFrame({"mean": means, "rank": ranks}).sort_values("rank", kind="stable")


def breakdown(
    episodes: Episodes, metrics: Iterable[str] | None = None, tags: Iterable[str] | None = None
) -> pd.DataFrame:
    """`summarize` within each tag (by default, all), for these metrics (by default, the headline ones).

    Adds the columns tag and ability: whether the tag is one of Bench2Drive's five abilities.
    """
    table = as_table(episodes)
    known = table.single.tags
    groups = known if tags is None else {tag: known[tag] for tag in tags if tag in known}
    rows = _rows(table, table.headlines if metrics is None else metrics, groups)
    frame = pd.DataFrame(rows, columns=["tag", *_COLUMNS])
    return frame.assign(ability=frame["tag"].isin(ABILITIES))


def snowball(episodes: Episodes) -> pd.DataFrame:
    """The distance from the log against time: `summarize` of drift_1s, drift_2s..., with `seconds`."""
    table = as_table(episodes)
    frame = summarize(table, table.drift_seconds)
    return frame.assign(seconds=frame["metric"].map(table.drift_seconds)).dropna(subset="mean")


def _rows(table: SceneTable, metrics: Iterable[str], groups: Mapping[str, Array]) -> Iterator[tuple]:
    """`groups` choose among the scenes of `table.single`, since a viewpoint has its own tags and faults."""
    metrics = metrics if isinstance(metrics, str) else list(metrics)
    if not table.has_parents:
        yield from _group_rows(table, metrics, groups)
        return
    for tag, kept in groups.items():
        if kept.any():
            part = table if kept.all() else table.within(kept)
            yield from _group_rows(part, metrics, {tag: np.ones(len(part.scenes), bool)})


def _group_rows(table: SceneTable, metrics: Iterable[str], groups: Mapping[str, Array]) -> Iterator[tuple]:
    for mode in table.modes:
        attempts = table.counts(mode)
        tallies = {
            tag: (attempts[:, kept].sum(1), table.failed[mode][:, kept].sum(1))
            for tag, kept in groups.items()
        }
        for name in table.names(mode, metrics):
            values, counts = table.values(mode, name), table.counts(mode, name)
            rate = is_rate(table, name, values)
            for tag, kept in groups.items():
                part, known = values.compress(kept, axis=1), counts.compress(kept, axis=1)
                bounds = rate_intervals(part, known.sum(1)) if rate else bootstrap_intervals(part)
                columns = zip(table.policies, *bounds, (known > 0).sum(1), *tallies[tag], strict=True)
                yield from ((tag, policy, mode, name, *rest) for policy, *rest in columns if rest[-2])


def is_rate(table: SceneTable, name: str, values: Array) -> bool:
    """Whether the metric is a flag, or a score that only ever passes or fails, as many sub-scores do."""
    metric = table.metrics[name]
    binary = not metric.unit and bool(((values == 0) | (values == 1) | np.isnan(values)).all())
    return metric.kind == "flag" or binary
