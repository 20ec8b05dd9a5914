"""The closed-loop drives that failed, and whether open loop gave any warning."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from olcl_gym.conventions import OPEN_LOOP, REACTIVE, REFERENCE, Array
from olcl_gym.eval.stats.table import Episodes, SceneTable, as_table

_KEYS = ["policy", "mode", "scenario_id", "seed"]
_DETAILS = [
    "at_fault_collision",
    "offroad",
    "first_at_fault_step",
    "first_offroad_step",
    "start_step",
    "progress",
]


def closed_loop_failures(episodes: Episodes) -> pd.DataFrame:
    """Each closed-loop episode with an at-fault collision or a road departure, worst first.

    Where a backend reports only `carla_success`, an episode without it has failed. Worst
    are those that looked good in open loop, then those among reactive traffic, then collisions, then the
    lowest open-loop error. Scenes that the logged drive itself fails come last.

    Returns:
        Rows of policy, mode, scenario_id, seed and what happened; open_loop_ade and open_loop_failure of
        that policy and scene; looked_good (no plan failed, and that error is at most the policy's
        median); and expert_fault.
    """
    table = as_table(episodes).single
    rows = table.episodes
    found = rows.reindex(columns=[*_KEYS, *_DETAILS])[_failed(rows)]
    found = _with_open_loop(table, found)
    return found.iloc[np.lexsort(_worst_first(found)[::-1])].reset_index(drop=True)


def in_fair_shares(table: SceneTable, columns: Sequence[str] = ()) -> pd.DataFrame:
    """Every episode, with the closed-loop failures first: each policy's worst, then its second worst.

    A policy's failures in one scene and seed share a turn. The other episodes follow in the same way,
    by their distance from the log.

    Returns:
        Rows with the columns of `closed_loop_failures`; failed; is_main (whether summaries use the row); and
        the further `columns`, which are empty where the table lacks them.
    """
    needed = [*_KEYS, *_DETAILS, "failure", "carla_success", "ade"]
    rows = table.all_episodes.reindex(columns=list(dict.fromkeys([*needed, *columns])))
    failed, is_main = _failed(rows), rows.index.isin(table.episodes.index)
    rows = _with_open_loop(table.single, rows.assign(failed=failed, is_main=is_main))
    ade = rows["ade"].to_numpy(float)
    keys = [~failed, ~is_main, *(np.where(failed, key, 0) for key in _worst_first(rows)), -ade]
    order = np.lexsort(keys[::-1])
    ranked = rows[["failed", "policy", "scenario_id", "seed"]].iloc[order]
    case = ranked.groupby(list(ranked), sort=False).ngroup().to_numpy()  # numbered from the worst
    turns = ranked.iloc[np.unique(case, return_index=True)[1]].groupby(["failed", "policy"]).cumcount()
    return rows.iloc[order[np.lexsort([case, turns.to_numpy()[case], ~failed[order]])]].reset_index(drop=True)


def _failed(rows: pd.DataFrame) -> Array:
    outcome = rows.reindex(columns=["failure", "carla_success"])
    failed = outcome["failure"].fillna(1 - outcome["carla_success"]) > 0
    return (failed & (rows["mode"] != OPEN_LOOP) & (rows["policy"] != REFERENCE)).to_numpy(bool)


def _worst_first(rows: pd.DataFrame) -> list[Array]:
    """Keys to sort failures by, the foremost first."""
    collided = rows["at_fault_collision"] > 0
    keys = rows["expert_fault"], ~rows["looked_good"], rows["mode"] != REACTIVE, ~collided
    return [key.to_numpy() for key in (*keys, rows["open_loop_ade"])]


def _with_open_loop(table: SceneTable, rows: pd.DataFrame) -> pd.DataFrame:
    ade, warned, looked_good = _open_loop(table, rows)
    return rows.assign(
        open_loop_ade=ade,
        open_loop_failure=warned,
        looked_good=looked_good,
        expert_fault=table.expert_faults[table.scenes.get_indexer(rows["scenario_id"])],
    )


def _open_loop(table: SceneTable, found: pd.DataFrame) -> tuple[Array, Array, Array]:
    """For each row found: the open-loop error, whether a plan failed, and whether all looked good."""
    matched = table.matched
    # A scene that open loop lacks gets the index -1, which reads this extra column of NaN.
    ade, failure = np.full((2, len(matched.policies), len(matched.scenes) + 1), np.nan)
    for values, name in ((ade, "ade"), (failure, "failure")):
        if matched.has(OPEN_LOOP, name):
            values[:, :-1] = matched.values(OPEN_LOOP, name)
    units = found["scenario_id"] if matched is table else found["scenario_id"].map(table.types)
    cells = pd.Index(matched.policies).get_indexer(found["policy"]), matched.scenes.get_indexer(units)
    medians = pd.DataFrame(ade).median(axis=1).to_numpy()[:, None]
    return ade[cells], failure[cells], ((ade <= medians) & ~(failure > 0))[cells]
