"""A finished run: its table, its description and its drives."""

import dataclasses
import numbers
import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from olcl_gym.conventions import DT, OPEN_LOOP
from olcl_gym.errors import OlclError, SettingsError, check_choice
from olcl_gym.eval.results.folder import TABLE, damaged, read_info
from olcl_gym.eval.results.parts import scenario_rows
from olcl_gym.eval.results.printout import printout
from olcl_gym.eval.results.rows import OK, Row
from olcl_gym.eval.stats import SceneTable, summarize, summarize_by
from olcl_gym.eval.stats.table import metrics_from_json
from olcl_gym.eval.stats.varied import REPLAN_EVERY, VARIED, main_rows
from olcl_gym.eval.terminal import listing

if TYPE_CHECKING:
    from olcl_gym.metrics import Metric
    from olcl_gym.sim.drive import Drive

_SHOWN_WITHOUT_HEADLINES = 6


@dataclasses.dataclass(eq=False, repr=False)
class Results:
    """What `evaluate` returns. Printing it gives the summary.

    Attributes:
        episodes: One row for each policy, mode, scenario, seed, `replan_every` and `traffic`.
        info: The contents of run.json.
        folder: The run folder, or None if the run was not saved.
        scratch: The temporary folder that holds an unsaved run's drives for as long as this object lives.
    """

    episodes: pd.DataFrame
    info: dict[str, Any]
    folder: Path | None = None
    scratch: TemporaryDirectory | None = None

    def __repr__(self) -> str:
        return f"Results({len(self.episodes):,} episodes, {len(self.failed):,} failed, folder={self.folder})"

    def __str__(self) -> str:
        return printout(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"scratch": None}  # a copy must not remove the folder

    @property
    def metrics(self) -> dict[str, "Metric"]:
        """What the columns mean, as they were declared when the run was made."""
        return metrics_from_json(self.info["metrics"])

    @property
    def failed(self) -> pd.DataFrame:
        """The episodes that did not run to their end."""
        return self.episodes[self.episodes["status"] != OK]

    @property
    def ok(self) -> bool:
        """Whether every scenario was read, and every episode ran."""
        return self.failed.empty and not self.info["unreadable"]

    def summary(self, metrics: Iterable[str] | None = None, by: str | None = None) -> pd.DataFrame:
        """Means with 95% intervals, by policy, mode and metric. By default, of the headline metrics.

        They are those of the shortest `replan_every` and the first `traffic`. With one of these two names as
        `by`, each of its values has its own rows.
        """
        table = SceneTable(self.episodes, self.metrics)
        usual = table.headlines or list(table.metrics)[:_SHOWN_WITHOUT_HEADLINES]
        metrics = usual if metrics is None else metrics
        return summarize(table, metrics) if by is None else summarize_by(table, by, metrics)

    def drive(
        self, policy: str, mode: str, scenario_id: str, seed: int = 0, scenarios: Any = None, **varied: Any
    ) -> "Drive":
        """The very drive that one row scored. Give `scenarios` if the files have moved since the run.

        Where the run has several values of a setting, name one, as in `replan_every=2` or `traffic="idm"`.
        By default it is the one that summaries use.
        """
        from olcl_gym.eval.results import traces  # only drives need Numba

        folder = self.folder or (self.scratch and Path(self.scratch.name))
        if not folder:
            raise OlclError("These results hold no drives. Evaluate with out=FOLDER to keep them.")
        rows = scenario_rows(folder, scenario_id)
        if not rows:
            example = self.info["scenarios"][0]
            raise SettingsError(f"The run has no scenario {scenario_id!r}. Its first is {example!r}.")
        origin = next((row["origin"] for row in rows if row["origin"]), b"")
        for column, value in ("policy", policy), ("mode", mode), ("seed", str(seed)):
            check_choice(column, value, dict.fromkeys(str(row[column]) for row in rows))
            rows = [row for row in rows if str(row[column]) == value]
        rows = _at_values(rows, varied)
        if (trace := rows[0]["trace"]) is None:
            reason = rows[0]["error"] or "none was recorded"
            raise OlclError(f"{policy} has no {mode} drive in {scenario_id}: {reason}")
        origin = trace if traces.holds_scenario(trace) else rows[0]["origin"] or origin
        if scenarios is not None and self.info["settings"].get("agents") == "all" and rows[0]["parent"]:
            from olcl_gym.scenarios import open_scenarios, viewpoints

            scenarios = viewpoints(open_scenarios(scenarios).filter(ids=[rows[0]["parent"]]))
        scenario = traces.scenario_of(origin, scenario_id, scenarios)
        if self.info["format_version"] == 1:
            from olcl_gym.eval.results import version_1

            return version_1.replay(trace, scenario, self.info["settings"], mode, seed)
        return traces.replay(trace, scenario)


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


def load_run(folder: str | os.PathLike) -> Results:
    """Read a folder that `olcl eval` or `evaluate` wrote."""
    folder = Path(folder).expanduser().absolute()
    info = read_info(folder)
    try:
        with (folder / TABLE).open("rb") as file:
            episodes = pq.ParquetFile(file).read().to_pandas()
    except (OSError, pa.ArrowException) as error:
        raise damaged(folder, folder / TABLE) from error
    return Results(episodes, info, folder)
