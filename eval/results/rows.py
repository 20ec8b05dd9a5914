"""The rows of the episode table."""

import dataclasses
from typing import Any

# One episode: COLUMNS, the metrics by name, and optionally "trace", from `traces.record`.
Row = dict[str, Any]


COLUMNS = ("policy", "mode", "scenario_id", "seed", "status", "error", "plan_source", "tags")


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What one task gives. It is saved whole or not at all."""

    rows: list[Row]
    unreadable: list[dict[str, str]] = dataclasses.field(default_factory=list)  # each a source and an error
