"""What `olcl view` serves: the report's page, the whole list of episodes, and any one drive."""

import contextlib
import functools
import pickle
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from olcl_gym.errors import OlclError
from olcl_gym.eval.report import episode_list
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.episodes import PLACE, RunEpisodes
from olcl_gym.eval.report.page import render_page
from olcl_gym.eval.report.player.drive_set import DriveSet
from olcl_gym.eval.report.selection import select
from olcl_gym.eval.report.templates import render
from olcl_gym.eval.results.finished_run import load_run
from olcl_gym.eval.results.folder import TABLE
from olcl_gym.eval.results.rows import METRIC_ERROR, OK
from olcl_gym.eval.stats import combine_runs
from olcl_gym.processes import LocalProcess, Worker, WorkerDied
from olcl_gym.scenarios import open_scenarios
from olcl_gym.watchdog import Watchdog


class Viewer:
    """Use it as a context manager.

    The statistics of a large run take many seconds, so another process works them out, and until then the
    page has only the episodes.

    Args:
        folders: The runs.
        scenarios: Where their scenes are now, if they have moved.
        options: For `Analysis`.
    """

    def __init__(self, folders: Sequence[Path], scenarios: Any = None, **options: Any) -> None:
        runs = [load_run(folder, episode_list.COLUMNS) for folder in folders]
        self._folders, self._stamps = folders, _stamps(folders)
        combined = combine_runs(runs)
        chosen = select(runs, combined.table, *map(options.get, ("policies", "groups", "families")))
        source = None if scenarios is None else open_scenarios(scenarios)
        self._episodes, self._lock = RunEpisodes(runs, chosen.table, source), threading.Lock()
        threading.Thread(target=self.drive, args=[0], daemon=True).start()  # which loads the kernels
        rows = self._episodes.rows
        self.episodes = episode_list.packed_list(rows, rows["status"].isin([OK, METRIC_ERROR]).to_numpy())
        self.page = self._with_player(
            render(Path(__file__).with_name("viewer.html"), names=combined.names)[0]
        )
        self.statistics: dict[str, Any] = {"isReady": False, "problem": None}
        self._worker = Worker(LocalProcess(), pickle.dumps(functools.partial(_Report, folders, options)))

    def __enter__(self) -> Self:
        threading.Thread(target=self._fetch_report, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.process.stop()

    def drive(self, key: int) -> dict[str, Any] | None:
        """The contents of a `DriveSet` with the drive of one row, or None if there is no such row."""
        if not 0 <= key < len(self._episodes.rows):
            return None
        drives, (row,) = DriveSet(), self._episodes.rows.iloc[[key]].itertuples()
        changed = {"problem": "The run has changed since olcl view started. Start it again."}
        with self._lock:
            is_same = _stamps(self._folders) == self._stamps
            drives.add({str(key): self._episodes.encoded(row, drives) if is_same else changed})
        return drives.contents

    def _with_player(self, page: str) -> str:
        return page.replace(PLACE, self._episodes.markup(DriveSet(), isServed=True))

    def _fetch_report(self) -> None:
        try:
            self.page = self._with_player(self._worker.call("page"))
            self.statistics["isReady"] = True
        except WorkerDied as death:
            self.statistics["problem"] = f"Their process ended ({death}), perhaps for lack of memory."
        except (OlclError, RuntimeError) as error:
            self.statistics["problem"] = str(error)
        finally:
            self._worker.process.stop()


class _Report:
    """The other process's object."""

    def __init__(self, folders: Sequence[Path], options: dict[str, Any], _: Watchdog) -> None:
        self._folders, self._options = folders, options

    def page(self) -> str:
        """The report's page, without the list and the player."""
        analysis = Analysis([load_run(folder) for folder in self._folders], **self._options)
        return render_page(analysis, [], "")[0]


def _stamps(folders: Sequence[Path]) -> list[int]:
    """When each run's table was written, or nothing if one is gone."""
    with contextlib.suppress(OSError):
        return [(folder / TABLE).stat().st_mtime_ns for folder in folders]
    return []
