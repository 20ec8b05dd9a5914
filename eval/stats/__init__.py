"""Statistics on the episode table. docs/statistics.md gives the methods.

Importing this package loads neither Numba nor the engine. The functions that need them import them.
"""

from olcl_gym.eval.stats.combine import combine_runs
from olcl_gym.eval.stats.comparisons import (
    compare_modes,
    compare_policies,
    compare_values,
    rank_reversals,
    traffic_reversals,
)
from olcl_gym.eval.stats.correlations import policy_correlations, rank_predictors, scene_correlations
from olcl_gym.eval.stats.csv_reader import read_table
from olcl_gym.eval.stats.failures import closed_loop_failures
from olcl_gym.eval.stats.groups import beyond_groups, group_correlations
from olcl_gym.eval.stats.intervals import Interval, mean_interval
from olcl_gym.eval.stats.paired import Paired, correct, paired_test
from olcl_gym.eval.stats.published import correlate_table
from olcl_gym.eval.stats.summary import (
    breakdown,
    snowball,
    standings,
    summarize,
    summarize_by,
    summarize_traffic,
)
from olcl_gym.eval.stats.table import SceneTable

__all__ = [
    "Interval",
    "Paired",
    "SceneTable",
    "beyond_groups",
    "breakdown",
    "closed_loop_failures",
    "combine_runs",
    "compare_modes",
    "compare_policies",
    "compare_values",
    "correct",
    "correlate_table",
    "group_correlations",
    "mean_interval",
    "paired_test",
    "policy_correlations",
    "rank_predictors",
    "rank_reversals",
    "read_table",
    "scene_correlations",
    "snowball",
    "standings",
    "summarize",
    "summarize_by",
    "summarize_traffic",
    "traffic_reversals",
]
