"""A finished run: its table, its description and its drives."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.compute as pc

from olcl_gym.envs.settings import FAILURES, Settings
from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.eval.folder import TABLE, read_info
from olcl_gym.eval.parts import read_part
from olcl_gym.eval.traces import Trace
from olcl_gym.scenarios import open_scenarios
from olcl_gym.sim.drive import Drive


@dataclasses.dataclass(eq=False, repr=False)
class Results:
    """What `evaluate` returns.

    Attributes:
        episodes: One row for each policy, mode, scenario and seed.
        info: The contents of run.json.
        folder: The run folder, or None if the run was not saved.
    """

    episodes: pd.DataFrame
    info: dict[str, Any]
    folder: Path | None = None
    _scratch: Any = None  # the temporary folder that holds an unsaved run's drives

    def drive(self, policy: str, mode: str, scenario_id: str, seed: int = 0) -> Drive:
        """The very drive that one row scored."""
        folder, settings = self.folder or Path(self._scratch.name), self.info["settings"]
        wanted = (
            (pc.field("policy") == policy)
            & (pc.field("mode") == mode)
            & (pc.field("scenario_id") == scenario_id)
            & (pc.field("seed") == seed)
        )
        for task in range(self.info["tasks"]):
            for row in read_part(folder, task).filter(wanted).to_pylist():
                if row["trace"] is None:
                    raise OlclError(f"This episode has no drive: {row['error']}")
                env = Settings(
                    mode,
                    traffic=settings["traffic"],
                    horizon=settings["horizon"],
                    start_noise=settings["start_noise"],
                    terminate_on=FAILURES if settings["stop_on_failure"] else (),
                )
                return Trace(row["trace"]).replay(
                    open_scenarios(settings["scenarios"])[row["item"]], env, seed
                )
        raise SettingsError("The run has no such episode.")


def load_run(folder: str | os.PathLike) -> Results:
    """Read a folder that `olcl eval` or `evaluate` wrote."""
    folder = Path(folder).expanduser()
    info = read_info(folder)
    if not info["complete"]:
        raise SettingsError(
            f"The run in {folder} is unfinished. Run the same `olcl eval` command to finish it."
        )
    return Results(pd.read_parquet(folder / TABLE), info, folder)
