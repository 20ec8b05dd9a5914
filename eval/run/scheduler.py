"""Share batches of scenes out among workers, and carry on when one dies or its policy overruns."""

import collections
import functools
import time
from collections.abc import Callable, Iterable, Mapping

import psutil

from olcl_gym.errors import OlclError
from olcl_gym.eval.results.rows import Outcome, Row
from olcl_gym.eval.run.evaluator import Case, Evaluator, death_row
from olcl_gym.processes import LocalProcess, Pool, Process, Worker, WorkerDied, WorkerTimedOut, usable_cores

_TRIES = 2  # a death can be bad luck, so only one that repeats is held against a task or an episode
_MOST_CRASHES = 12  # episodes of one task; beyond that, the policy or the machine is broken
_START_SECONDS = 2.0  # that a worker takes to import the package and load its kernels
_FULL_TIME = 4  # workers whose results keep this process busy enough that it stops driving
_MEMORY_SHARE = 0.6  # of the available memory, which workers that were not asked for may take


class Scheduler:
    """Drives each batch once, here or in a worker, and saves its outcome.

    Args:
        evaluator: This process's.
        batches: The scenes of each task.
        save: Takes each task's outcome, from any thread.
    """

    def __init__(
        self, evaluator: Evaluator, batches: Mapping[int, range], save: Callable[[int, Outcome], None]
    ) -> None:
        self._evaluator, self._batches, self._save = evaluator, batches, save
        self._deaths = collections.Counter[int]()  # of workers, by task

    def run_here(self) -> None:
        """Drive every batch in this process."""
        for task, scenes in self._batches.items():
            self._save(task, self._evaluator.run(scenes))

    def run_in(self, processes: Iterable[Process], recipe: bytes) -> None:
        """Drive every batch in these workers."""
        with Pool() as pool:
            for process in processes:
                pool.add(process, recipe)
            for future in [pool.submit(functools.partial(self._run_task, task)) for task in self._batches]:
                pool.result(future)

    def run_with_help(self, recipe: Callable[[], bytes], load_seconds: float) -> None:
        """Begin in this process, and start as many workers as the measured pace says will pay.

        The first batch compiles the kernels, so that workers load them and do not all compile too.
        `load_seconds` is how long the policies took to load.
        """
        with Pool() as pool:
            futures = {task: pool.submit(functools.partial(self._run_task, task)) for task in self._batches}
            durations: list[float] = []
            for task, future in futures.items():
                pool.check()
                if sum(worker.is_ready for worker in pool.workers) >= _FULL_TIME:
                    break
                if not future.cancel():  # a worker has it
                    continue
                began = time.monotonic()
                self._save(task, self._evaluator.run(self._batches[task]))
                durations.append(time.monotonic() - began)
                if len(durations) > 1 and not pool.workers:
                    left = len(futures) - len(durations)
                    if count := helpers_that_pay(left, min(durations), _START_SECONDS + load_seconds):
                        pickled = recipe()
                        for _ in range(count):
                            pool.add(LocalProcess(threads=1), pickled)
            for future in futures.values():
                if not future.cancelled():
                    pool.result(future)

    def _run_task(self, task: int, worker: Worker) -> None:
        scenes = self._batches[task]
        if self._deaths[task] >= _TRIES:
            return self._save(task, self._run_episodes(scenes, worker))
        try:
            return self._save(task, worker.call("run", scenes))
        except WorkerDied as death:
            self._deaths[task] += _TRIES if isinstance(death, WorkerTimedOut) else 1
            raise

    def _run_episodes(self, scenes: range, worker: Worker) -> Outcome:
        """Run a task that ends its workers one episode at a time, and fail only those that are to blame."""
        crashes = 0

        def episode(index: int, case: Case) -> list[Row]:
            nonlocal crashes
            for _ in range(_TRIES):
                try:
                    return worker.call("episode", index, case)
                except WorkerTimedOut as death:
                    return [death_row(death, self._evaluator.job)]
                except WorkerDied as death:
                    row = death_row(death, self._evaluator.job)
            if (crashes := crashes + 1) > _MOST_CRASHES:
                raise OlclError(
                    f"Workers keep dying while {case.policy} drives. {row['error']} Finished episodes are "
                    "kept: fix the cause, and run the same command with --resume."
                )
            return [row]

        return self._evaluator.run(scenes, episode)


def helpers_that_pay(tasks: int, seconds_each: float, start_seconds: float) -> int:
    """How many workers to start, so that each drives for longer than it took to start, and fits in memory."""
    fit = _MEMORY_SHARE * psutil.virtual_memory().available / psutil.Process().memory_info().rss
    drivers = int(min(tasks * seconds_each / start_seconds, tasks, usable_cores(), fit + 1))
    return drivers if drivers > _FULL_TIME else max(drivers - 1, 0)
