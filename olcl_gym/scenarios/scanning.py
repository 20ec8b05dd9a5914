"""Go through a whole source in order, on several processes, in bounded memory."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Generic, TypeVar

import cloudpickle

from olcl_gym.errors import OlclError, ScenarioError, SettingsError
from olcl_gym.processes import LocalProcess, Pool, Worker, WorkerDied
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.source import ScenarioSource

Result = TypeVar("Result")
_CHUNK = 16  # scenes in one task
_SCENES_PER_WORKER = 64  # fewer take less time to read than a process takes to start
_CHUNKS_AHEAD = 4  # for each worker, which bounds the results that wait in memory


def scan(
    source: ScenarioSource, work: Callable[[Scenario], Result], workers: int = 1, count: int | None = None
) -> Iterator[Result | ScenarioError]:
    """The result of `work` for each of the first `count` scenes, or the error that reading it raised."""
    if workers < 1:
        raise SettingsError(f"workers must be 1 or more, not {workers}")
    count = len(source) if count is None else count
    chunks = (range(start, min(start + _CHUNK, count)) for start in range(0, count, _CHUNK))
    reader, workers = _Reader(source, work), min(workers, count // _SCENES_PER_WORKER)
    if workers <= 1:
        for chunk in chunks:
            yield from reader.read(chunk)
        return
    recipe, pending = cloudpickle.dumps(lambda _watchdog: reader), collections.deque[Future]()
    with Pool() as pool:
        for _ in range(workers):
            pool.add(LocalProcess(threads=1), recipe)
        for chunk in chunks:
            pending.append(pool.submit(functools.partial(_read_in_worker, chunk)))
            if len(pending) > _CHUNKS_AHEAD * workers:
                yield from pool.result(pending.popleft())
        while pending:
            yield from pool.result(pending.popleft())


@dataclasses.dataclass(frozen=True)
class _Reader(Generic[Result]):
    source: ScenarioSource
    work: Callable[[Scenario], Result]

    def read(self, chunk: range) -> list[Result | ScenarioError]:
        results: list[Result | ScenarioError] = []
        for index in chunk:
            try:
                results.append(self.work(self.source[index]))
            except ScenarioError as error:
                results.append(ScenarioError(str(error)))  # the traceback would keep the file's data alive
        return results


def _read_in_worker(chunk: range, worker: Worker) -> list:
    try:
        return worker.call("read", chunk)
    except WorkerDied as death:
        raise OlclError(
            f"a worker process died ({death}), perhaps for lack of memory; try fewer workers"
        ) from None
