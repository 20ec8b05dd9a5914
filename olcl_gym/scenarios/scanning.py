"""Go through a whole source in order, on several processes, in bounded memory."""

import collections
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from olcl_gym.errors import OlclError, ScenarioError, SettingsError
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.source import ScenarioSource

Result = TypeVar("Result")
_CHUNK = 16  # scenes in one task
_SCENES_PER_WORKER = 64  # fewer take less time to read than a process takes to start
_source: ScenarioSource  # in a worker process


def scan(
    source: ScenarioSource, work: Callable[[Scenario], Result], workers: int = 1, count: int | None = None
) -> Iterator[Result | ScenarioError]:
    """The result of `work` for each of the first `count` scenes, or the error that reading it raised."""
    if workers < 1:
        raise SettingsError(f"workers must be 1 or more, not {workers}")
    count = len(source) if count is None else count
    chunks = (range(start, min(start + _CHUNK, count)) for start in range(0, count, _CHUNK))
    workers = min(workers, count // _SCENES_PER_WORKER)
    if workers <= 1:
        for chunk in chunks:
            yield from _work_on(source, work, chunk)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (source,))
    pending: collections.deque[Future] = collections.deque()
    try:
        for chunk in chunks:
            pending.append(pool.submit(_work_in_worker, work, chunk))
            if len(pending) > 4 * workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    except BrokenProcessPool as error:
        raise OlclError("a worker process died, perhaps for lack of memory; try fewer workers") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _work_on(
    source: ScenarioSource, work: Callable[[Scenario], Result], chunk: range
) -> list[Result | ScenarioError]:
    results: list[Result | ScenarioError] = []
    for index in chunk:
        try:
            results.append(work(source[index]))
        except ScenarioError as error:
            results.append(ScenarioError(str(error)))  # without the traceback, which holds the file's data
    return results


def _start_worker(source: ScenarioSource) -> None:
    global _source
    _source = source
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops the pool
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _work_in_worker(work: Callable[[Scenario], Result], chunk: range) -> list[Result | ScenarioError]:
    return _work_on(_source, work, chunk)
