"""The rows of the episode table."""

import dataclasses
from typing import Any

from olcl_gym.eval.stats.varied import VARIED

# One episode: COLUMNS, the metrics by name, and optionally "trace", from `traces.record`.
Row = dict[str, Any]

OK = "ok"  # the status of an episode that ran to its end
METRIC_ERROR = "metric_error"  # of one that has a drive, but no metrics
COLUMNS = (
    "policy",
    "mode",
    "scenario_id",
    "seed",
    "status",
    "error",
    "plan_source",
    "tags",
    *VARIED,
    "parent",
)


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What one task gives. It is saved whole or not at all."""

    rows: list[Row]
    unreadable: list[dict[str, str]] = dataclasses.field(default_factory=list)  # each a source and an error


def episode_of(row: Row) -> tuple:
    """What tells a row from the others of its task."""
    return tuple(row.get(name) for name in ("item", "scenario_id", "policy", "mode", "seed", *VARIED))
