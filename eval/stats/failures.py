"""The closed-loop drives that failed, and whether open loop gave any warning."""

import numpy as np
import pandas as pd

from olcl_gym.conventions import OPEN_LOOP, REFERENCE, Array
from olcl_gym.eval.stats.table import Episodes, SceneTable, as_table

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
    outcome = rows.reindex(columns=["failure", "carla_success"])
    failed = outcome["failure"].fillna(1 - outcome["carla_success"]) > 0
    chosen = (failed & (rows["mode"] != OPEN_LOOP) & (rows["policy"] != REFERENCE)).to_numpy(bool)
    found = rows.reindex(columns=["policy", "mode", "scenario_id", "seed", *_DETAILS])[chosen]
    ade, warned, looked_good = _open_loop(table, found)
    found = found.assign(
        open_loop_ade=ade,
        open_loop_failure=warned,
        looked_good=looked_good,
        expert_fault=table.expert_faults[table.scenes.get_indexer(found["scenario_id"])],
    )
    worst_first = ["looked_good", "mode", "at_fault_collision"]  # "reactive" sorts before "nonreactive"
    keys, ascending = ["expert_fault", *worst_first, "open_loop_ade"], [True, False, False, False, True]
    return found.sort_values(keys, ascending=ascending, ignore_index=True)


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
