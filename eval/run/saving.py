"""Take a job's work to its end in a claimed folder, saving each task as it is done."""

import contextlib
import dataclasses
import importlib.metadata
import platform
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from tqdm import tqdm

import olcl_gym
from olcl_gym.agents.user_code import user_modules
from olcl_gym.backends import BACKENDS
from olcl_gym.errors import OlclError, ScenarioError, SettingsError
from olcl_gym.eval.results import parts
from olcl_gym.eval.results.folder import CSV, RUN_FOLDER, TABLE, how_to_finish
from olcl_gym.eval.results.rows import OK, Outcome
from olcl_gym.eval.run import resuming
from olcl_gym.eval.run.job import Job, Work
from olcl_gym.files import Claim
from olcl_gym.metrics import METRIC_VERSION

_LIBRARIES = ("numpy", "numba", "gymnasium", "pandas", "torch", "stable_baselines3", "jax")


class SavedRun:
    """Saves the outcomes of a job's tasks in its folder, and joins them into the table.

    A new run is under way once an episode has run. Until then its outcomes wait in memory, and the run that
    it is to replace stays whole.
    """

    layout, unit = RUN_FOLDER, "episodes"  # the kind of folder, and what its rows are

    def __init__(self, claimed: Claim, job: Job, work: Work, is_kept: bool) -> None:
        self._claim, self._folder, self._job, self._work = claimed, claimed.folder, job, work
        self._is_kept, self._is_under_way = is_kept, bool(claimed.resumed)
        self._schema, self._lock = self._table_schema(), threading.Lock()
        self._waiting: dict[int, Outcome] = {}
        self._ran: dict[int, int] = {}  # of the resumed run's tasks, how many episodes ran
        self._done: set[int] = set()
        if claimed.resumed:
            if claimed.resumed["format_version"] != self.layout.version:
                raise SettingsError(f"{self._folder} holds a version 1 run. {how_to_finish(claimed.resumed)}")
            resuming.check_same_run(claimed, job, work)
            self._ran, self._done = parts.saved_tasks(self._folder, work.tasks)
        self._info = claimed.resumed or self._description()
        self._has_users_code, self._imported = is_kept and bool(resuming.users_parts(job, work)), 0
        self._note_modules()

    def complete(self, progress: bool) -> None:
        """Do the tasks that the folder lacks, or in which something failed, and write the table."""
        if self._ran and progress:
            episodes = sum(self._ran.values())
            print(f"{self._folder} already holds {episodes:,} {self.unit} of this run.", file=sys.stderr)
        with _noting_ctrl_c():
            can_repeat = self._job.backend in BACKENDS
            resuming.check_same_rows(self._claim, self._job, self._work, self._ran, can_repeat)
        try:
            self._drive(progress)
            if missing := self._work.tasks - len(self._done):
                raise OlclError(f"{missing:,} of {self._work.tasks:,} parts of the run are not done.")
            if not self._is_under_way and not any(outcome.rows for outcome in self._waiting.values()):
                raise ScenarioError(f"No scenario could be read. {self._waiting[0].unreadable[0]['error']}")
            self._save_waiting()
            self.layout.write(self._folder, self._info | self._join() | {"complete": True})
        except OlclError as error:
            if self._is_kept and self._is_under_way and "--resume" not in str(error):
                error.args = (
                    f"{error} What was saved is kept: to go on, run the same command with --resume.",
                )
            raise

    def _table_schema(self) -> pa.Schema:
        return parts.table_schema(self._work.metrics)

    def _join(self) -> dict[str, Any]:
        """Write what is made of all the saved tasks, and return what the description says of their scenes."""
        csv = CSV if self._is_kept else None
        return parts.join_parts(self._folder, self._work.tasks, self._schema, TABLE, csv)

    def _description(self) -> dict[str, Any]:
        """What run.json says from the start."""
        used = {name: importlib.metadata.version(name) for name in _LIBRARIES if name in sys.modules}
        return {
            "complete": False,
            "metric_version": METRIC_VERSION,
            "settings": self._job.as_json(),
            "versions": {"olcl-gym": olcl_gym.__version__, "python": platform.python_version(), **used},
            "identity": resuming.identity(self._job, self._work),
            "modules": {},
            "metrics": [dataclasses.asdict(metric) for metric in self._work.metrics],
        }

    def _drive(self, progress: bool) -> None:
        bar = tqdm(
            total=self._work.episodes,
            initial=sum(self._ran[task] for task in self._done),
            unit=f" {self.unit}",
            disable=not progress,
            mininterval=0.1 if sys.stderr.isatty() else 5,
        )

        def save(task: int, outcome: Outcome) -> None:
            if interrupted.is_set():
                raise KeyboardInterrupt
            with self._lock:
                is_retry = task in self._ran
                self._waiting[task] = (
                    parts.with_saved_rows(self._folder, task, outcome) if is_retry else outcome
                )
                if self._is_under_way or any(row["status"] == OK for row in outcome.rows):
                    self._save_waiting()
                self._done.add(task)
                if self._job.agents == "all":  # how many agents a scene has is known only once it is read
                    bar.total = (bar.n + len(outcome.rows)) * self._work.tasks // len(self._done)
                bar.update(len(outcome.rows))

        with bar, _noting_ctrl_c() as interrupted:
            self._work.run(
                [task for task in range(self._work.tasks) if task not in self._done], save, self._folder
            )

    def _save_waiting(self) -> None:
        known = len(self._info["modules"])
        self._note_modules()
        if not self._is_under_way:
            self._claim.replace(self._info)
            self._is_under_way = True
        elif len(self._info["modules"]) > known:
            self.layout.write(self._folder, self._info)
        while self._waiting:
            parts.save_part(self._folder, *self._waiting.popitem(), self._schema)

    def _note_modules(self) -> None:
        """Add the user's modules imported since the last call. A policy may import more while it drives."""
        if self._has_users_code and self._imported != len(sys.modules):
            self._imported = len(sys.modules)
            self._info["modules"] = user_modules() | self._info["modules"]


@contextlib.contextmanager
def _noting_ctrl_c() -> Iterator[threading.Event]:
    """Compiled code can turn Ctrl-C into another error, which must not be saved as an episode's failure."""
    interrupted, usual = threading.Event(), signal.default_int_handler

    def interrupt(*_: object) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGINT) is usual:
            signal.signal(signal.SIGINT, interrupt)
            stack.callback(signal.signal, signal.SIGINT, usual)
        try:
            yield interrupted
        except Exception:
            if not interrupted.is_set():
                raise
    if interrupted.is_set():
        raise KeyboardInterrupt
