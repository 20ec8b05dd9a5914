"""Statistics on the episode table. docs/statistics.md gives the methods."""

from olcl_gym.eval.stats.intervals import Interval, mean_interval
from olcl_gym.eval.stats.paired import Paired, correct, paired_test
from olcl_gym.eval.stats.summary import breakdown, snowball, summarize
from olcl_gym.eval.stats.table import SceneTable

__all__ = [
    "Interval",
    "Paired",
    "SceneTable",
    "breakdown",
    "correct",
    "mean_interval",
    "paired_test",
    "snowball",
    "summarize",
]
