"""Reads the drives of a finished run."""

import functools
import numbers
from pathlib import Path
from typing import Any

import pandas as pd

from olcl_gym.conventions import DT, OPEN_LOOP
from olcl_gym.errors import OlclError, SettingsError, check_choice
from olcl_gym.eval.results import traces
from olcl_gym.eval.results.parts import SavedRows
from olcl_gym.eval.results.rows import Row
from olcl_gym.eval.stats.varied import REPLAN_EVERY, VARIED, main_rows
from olcl_gym.eval.terminal import listing
from olcl_gym.scenarios import Scenario, open_scenarios, viewpoints
from olcl_gym.sim.drive import Drive

_SCENARIOS_KEPT = 64


class DriveReader:
    """Keeps the files and scenes that it read last, so use one for many drives.

    Args:
        folder: The run's, or None if its drives were not kept.
        info: The contents of its run.json.
        scenarios: Where the scenes are now, if they have moved since the run.
    """

    def __init__(self, folder: Path | None, info: dict[str, Any], scenarios: Any = None) -> None:
        self._rows = functools.lru_cache(_SCENARIOS_KEPT)(SavedRows(folder).of_scenario) if folder else None
        self._info, self._scenarios = info, scenarios
        self._scenario = functools.lru_cache(_SCENARIOS_KEPT)(self._read_scenario)

    def drive(self, policy: str, mode: str, scenario_id: str, seed: int = 0, **varied: Any) -> Drive:
        """See `Results.drive`."""
        if self._rows is None:
            raise OlclError("These results hold no drives. Evaluate with out=FOLDER to keep them.")
        rows = self._rows(scenario_id)
        if not rows:
            example = self._info["scenarios"][0]
            raise SettingsError(f"The run has no scenario {scenario_id!r}. Its first is {example!r}.")
        origin = next((row["origin"] for row in rows if row["origin"]), b"")
        for column, value in ("policy", policy), ("mode", mode), ("seed", str(seed)):
            check_choice(column, value, dict.fromkeys(str(row[column]) for row in rows))
            rows = [row for row in rows if str(row[column]) == value]
        row = _at_values(rows, varied)[0]
        if (trace := row["trace"]) is None:
            reason = row["error"] or "none was recorded"
            raise OlclError(f"{policy} has no {mode} drive in {scenario_id}: {reason}")
        origin = trace if traces.holds_scenario(trace) else row["origin"] or origin
        scenario = self._scenario(origin, scenario_id, row.get("parent"))
        if self._info["format_version"] == 1:
            from olcl_gym.eval.results import version_1  # it needs the engine and the baselines

            return version_1.replay(trace, scenario, self._info["settings"], mode, seed)
        return traces.replay(trace, scenario)

    def _read_scenario(self, origin: bytes, scenario_id: str, parent: str | None) -> Scenario:
        scenarios = self._scenarios
        if scenarios is not None and self._info["settings"].get("agents") == "all" and parent:
            scenarios = viewpoints(open_scenarios(scenarios).filter(ids=[parent]))
        return traces.scenario_of(origin, scenario_id, scenarios)


def _at_values(rows: list[Row], wanted: dict[str, Any]) -> list[Row]:
    """Of one episode's rows, the one at these values of the varied settings, or else at their main ones."""
    for name, value in wanted.items():
        check_choice("varied setting", name, VARIED)
        policy, mode = rows[0]["policy"], rows[0]["mode"]
        older = DT if name == REPLAN_EVERY and mode != OPEN_LOOP else None  # for a run without the column
        driven = [row.get(name, older) for row in rows]
        if value is None or driven[0] is None:
            continue
        asked = round(float(value), 6) if isinstance(value, numbers.Real) else value
        if asked not in driven:
            known = listing(map(str, dict.fromkeys(driven)))
            raise SettingsError(f"{policy} drove in {mode} with {name} {known}, and not with {value!r}.")
        rows = [row for row, own in zip(rows, driven, strict=True) if own == asked]
    return rows if len(rows) == 1 else [rows[index] for index in main_rows(pd.DataFrame(rows)).index]
