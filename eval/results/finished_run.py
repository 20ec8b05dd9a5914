"""A finished run: its table, its description and its drives."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from olcl_gym.eval.results.folder import TABLE, damaged, read_info
from olcl_gym.eval.results.printout import printout
from olcl_gym.eval.results.rows import OK
from olcl_gym.eval.stats import SceneTable, summarize, summarize_by
from olcl_gym.eval.stats.table import metrics_from_json

if TYPE_CHECKING:
    from olcl_gym.eval.results.drives import DriveReader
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
        return self.reader(scenarios).drive(policy, mode, scenario_id, seed, **varied)

    def reader(self, scenarios: Any = None) -> "DriveReader":
        """What `drive` reads with. For many drives, one reader is faster."""
        from olcl_gym.eval.results.drives import DriveReader  # only drives need Numba

        return DriveReader(Path(self.scratch.name) if self.scratch else self.folder, self.info, scenarios)


def load_run(folder: str | os.PathLike, columns: Iterable[str] | None = None) -> Results:
    """Read a folder that `olcl eval` or `evaluate` wrote: its whole table, or those of `columns` it has."""
    folder = Path(folder).expanduser().absolute()
    info = read_info(folder)
    try:
        with (folder / TABLE).open("rb") as file:
            episodes = pq.ParquetFile(file).read(None if columns is None else list(columns)).to_pandas()
    except (OSError, pa.ArrowException) as error:
        raise damaged(folder, folder / TABLE) from error
    return Results(episodes, info, folder)
