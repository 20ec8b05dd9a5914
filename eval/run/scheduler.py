"""Share tasks out among workers, and carry on when one dies."""

import os
import queue
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from olcl_gym.errors import OlclError
from olcl_gym.eval.results.rows import Outcome, Row
from olcl_gym.eval.run.evaluator import Evaluator
from olcl_gym.eval.run.workers import Worker, WorkerDied

CRASHED = "crashed"
_TRIES = 2  # a death can be bad luck, so only one that repeats is held against a task or an episode
_MOST_CRASHES = 12  # episodes of one task; beyond that, the policy or the machine is broken


class Scheduler:
    """Workers that take tasks from one queue. Each has a thread here, which saves its results.

    Args:
        evaluator: This process's.
        recipe: A pickled function that makes a worker's.
        start_worker: Starts a worker.
        batches: The scenes of each task.
        save: Takes each task's outcome.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        recipe: bytes,
        start_worker: Callable[[], Worker],
        batches: Mapping[int, range],
        save: Callable[[int, Outcome], None],
    ) -> None:
        self._evaluator, self._start_worker, self._batches, self._save = (
            evaluator,
            start_worker,
            batches,
            save,
        )
        self._start = ("start", os.getcwd(), list(sys.path), recipe)
        self._queue = queue.PriorityQueue[tuple[int, int]]()  # each a task, and the workers that it has cost
        for task in batches:
            self._queue.put((task, 0))
        self._unsaved = len(batches)
        self._lock, self._over, self._warm = threading.Lock(), threading.Event(), threading.Event()
        self._workers: dict[int, Worker] = {}  # by thread
        self._error: BaseException | None = None

    def run(self, workers: int, here_too: bool) -> None:
        """Do every task. With `here_too`, this thread works as well, without waiting for workers."""
        threads = [threading.Thread(target=self._keep_busy, daemon=True) for _ in range(workers)]
        try:
            for thread in threads:
                thread.start()
            while here_too and not self._over.is_set() and (entry := self._take_if_any()):
                self._finish(entry[0], self._evaluator.run(self._batches[entry[0]]))
                self._warm.set()  # the kernels are compiled now, so workers load them and do not compile too
            self._warm.set()
            while not self._over.wait(0.2):
                pass  # waking up lets Python see a Ctrl-C that the system gave to another thread
        finally:
            with self._lock:
                self._over.set()
            self._warm.set()
            for _ in threads:
                self._queue.put((-1, 0))
            for worker in list(self._workers.values()):
                worker.stop()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()
        if self._error is not None:
            raise self._error

    def _take_if_any(self) -> tuple[int, int] | None:
        try:
            return self._queue.get_nowait()
        except queue.Empty:
            return None

    def _finish(self, task: int, outcome: Outcome) -> None:
        with self._lock:
            if not self._over.is_set():
                self._save(task, outcome)
                self._unsaved -= 1
                if not self._unsaved:
                    self._over.set()

    def _keep_busy(self) -> None:
        try:
            self._replace_worker()
            self._warm.wait()
            while (entry := self._queue.get())[0] >= 0:
                task, deaths = entry
                try:
                    scenes = self._batches[task]
                    self._finish(
                        task, self._call("run", scenes) if deaths < _TRIES else self._find_crashes(scenes)
                    )
                except WorkerDied:
                    self._queue.put((task, deaths + 1))
                    self._replace_worker()
        except BaseException as error:
            with self._lock:
                if not self._over.is_set():
                    self._error = error
                    self._over.set()

    def _find_crashes(self, scenes: range) -> Outcome:
        """Run a task that kills its workers one episode at a time, and fail those that are to blame."""
        crashes = 0

        def episode(index: int, name: str, mode: str, seed: int) -> Row:
            nonlocal crashes
            for _ in range(_TRIES):
                try:
                    return self._call("episode", index, name, mode, seed)
                except WorkerDied as death:
                    cause = str(death)
                    self._replace_worker()
            if (crashes := crashes + 1) > _MOST_CRASHES:
                raise OlclError(
                    f"Workers keep dying ({cause}) while {name} drives. Finished episodes are kept."
                )
            return {"status": CRASHED, "error": f"The worker process died ({cause})."}

        return self._evaluator.run(scenes, episode)

    def _call(self, method: str, *arguments: Any) -> Any:
        return self._workers[threading.get_ident()].call(method, *arguments)

    def _replace_worker(self) -> None:
        for _ in range(_TRIES + 1):
            with self._lock:
                if self._over.is_set():
                    raise OlclError("The run is over.")
                self._workers[threading.get_ident()] = self._start_worker()
            try:
                return self._call(*self._start)
            except WorkerDied as death:
                cause = str(death)
        raise OlclError(f"Workers die as they start ({cause}), perhaps for lack of memory. Try fewer.")
