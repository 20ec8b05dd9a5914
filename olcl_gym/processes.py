"""The pool of worker processes that reading scenarios and the runner share.

Unlike multiprocessing's workers, these do not run the user's script again, so it needs no `__main__`
guard. They end with their owner, however that ends and whatever they are doing.
"""

import contextlib
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent import futures
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.watchdog import IS_AVAILABLE, TIMEOUT_SIGNAL, Watchdog

Result = TypeVar("Result")

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_START_TRIES = 3
# The import path travels as arguments. As PYTHONPATH it would reach other Pythons that a worker starts.
_SCRIPT = f"import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; import {__name__} as m; m.serve()"
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


class WorkerDied(Exception):
    """A worker's process ended in the middle of a call. The message says how."""


class WorkerTimedOut(WorkerDied):
    """The worker's watchdog ended it, because a timed call overran its limit."""


class Process(Protocol):
    """Another process that holds one object."""

    def start(self, recipe: bytes, folder: str, path: list[str]) -> None:
        """Start the process, or start it again. `recipe` is a pickled function of its `Watchdog`."""

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of the object that the recipe made. Raises `WorkerDied`."""

    def stop(self) -> None:
        """End the process for good. Any thread may call this, more than once."""


class LocalProcess:
    """A new interpreter on this machine, which leads a process group.

    Args:
        threads: A limit for its numerical libraries, unless the user has set their own.
        variables: Added to its environment.
        grace: Seconds that `stop` allows for the object's `close` method. By default it is not called.
    """

    def __init__(
        self, threads: int | None = None, variables: Mapping[str, str] | None = None, grace: float = 0
    ) -> None:
        limits = dict.fromkeys(_THREAD_LIMITS, str(threads)) if threads else {}
        self._environment = limits | dict(os.environ) | dict(variables or {})
        self._grace, self._lock, self._is_stopped = grace, threading.Lock(), False
        self._child: subprocess.Popen | None = None

    def start(self, recipe: bytes, folder: str, path: list[str]) -> None:
        with self._lock:
            if self._is_stopped:
                raise WorkerDied("stopped")
            self._child = subprocess.Popen(
                [sys.executable, "-c", _SCRIPT, *dict.fromkeys(map(str, [*sys.path, *path]))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=folder if os.path.isdir(folder) else None,  # another machine need not have the folder
                env=self._environment,
                start_new_session=True,  # Ctrl-C is for the owner, which stops its workers
            )
        self._ask(recipe)

    def call(self, method: str, *arguments: Any) -> Any:
        return self._ask((method, *arguments))

    def stop(self) -> None:
        self._is_stopped = True
        self._end(self._grace)

    def _ask(self, request: Any) -> Any:
        child = self._child
        assert child and child.stdin and child.stdout
        message = pickle.dumps(request)
        try:
            child.stdin.write(message)
            child.stdin.flush()
            result, error = pickle.load(child.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self._end(0)
            code = child.returncode
            death = WorkerTimedOut if code == -TIMEOUT_SIGNAL else WorkerDied
            raise death(f"signal {-code}" if code < 0 else f"exit status {code}") from None
        if error is not None:
            raise error
        return result

    def _end(self, grace: float) -> None:
        with self._lock:
            if (child := self._child) is None:
                return
            if grace and IS_AVAILABLE:
                child.send_signal(signal.SIGINT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(grace)
            if child.returncode is None and IS_AVAILABLE:  # until it is reaped, its id is nobody else's
                with contextlib.suppress(OSError):
                    os.killpg(child.pid, signal.SIGKILL)
            child.kill()
            with contextlib.suppress(OSError), child:  # closes the pipes, and waits
                pass


class Worker:
    """One member of a pool. If its process dies, the next call starts another."""

    def __init__(self, process: Process, recipe: bytes) -> None:
        self.process, self.is_ready = process, False
        self.retired_for: Exception | None = None  # set by a task to take this worker out of the pool
        self._start = recipe, os.getcwd(), list(sys.path)

    def make_ready(self) -> None:
        """Start the process, unless it is running."""
        deaths = 0
        while not self.is_ready:
            try:
                self.process.start(*self._start)
                self.is_ready = True
            except WorkerDied as death:
                if (deaths := deaths + 1) == _START_TRIES:
                    raise OlclError(
                        f"Workers die as they start ({death}), perhaps for lack of memory. Try fewer."
                    ) from None

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of the worker's object. Raises `WorkerDied`."""
        self.make_ready()
        try:
            return self.process.call(method, *arguments)
        except WorkerDied:
            self.is_ready = False
            raise


class Pool:
    """Workers that take tasks from one queue. A task is a function of a `Worker`, run in that one's thread.

    A task that raises `WorkerDied` goes back into the queue. Any other error fails the whole pool, and
    so does the retirement of its last worker.
    """

    def __init__(self) -> None:
        self.workers: list[Worker] = []
        self._threads: list[threading.Thread] = []
        self._queue = queue.SimpleQueue[tuple[Callable[[Worker], Any], Future] | None]()
        self._errors: list[BaseException] = []
        self._is_closed = False

    def add(self, process: Process, recipe: bytes) -> None:
        """Start a worker, without waiting for it."""
        self.workers.append(worker := Worker(process, recipe))
        self._threads.append(thread := threading.Thread(target=self._keep_busy, args=[worker], daemon=True))
        thread.start()

    def submit(self, task: Callable[[Worker], Result]) -> Future[Result]:
        """Queue a task. Cancelling its future takes it back, unless a worker has begun it."""
        future = Future[Result]()
        self._queue.put((task, future))
        return future

    def result(self, future: Future[Result]) -> Result:
        """Wait for a task, or raise the error that failed the pool."""
        while True:
            self.check()
            if future.done():
                return future.result()
            futures.wait([future], 0.1)  # waking up lets Python see a Ctrl-C that went to another thread

    def check(self) -> None:
        """Raise the error that failed the pool, if there is one."""
        if self._errors:
            raise self._errors[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        with contextlib.ExitStack() as stack:  # a second Ctrl-C must not leave the other workers running
            for thread in self._threads:
                self._queue.put(None)
                stack.callback(thread.join)
            for worker in self.workers:
                stack.callback(worker.process.stop)

    def _keep_busy(self, worker: Worker) -> None:
        try:
            while worker.retired_for is None:
                worker.make_ready()  # first, so that no task waits for a process that is slow to start
                if (entry := self._queue.get()) is None or self._is_closed:
                    return
                task, future = entry
                if future.running() or future.set_running_or_notify_cancel():
                    try:
                        future.set_result(task(worker))
                    except WorkerDied:
                        self._queue.put(entry)
            worker.process.stop()
            if all(each.retired_for for each in self.workers):
                raise worker.retired_for
        except BaseException as error:
            self._errors.append(error)


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # without a quota, the file is absent or says "max"
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def serve() -> None:
    """A worker's main function: make the object from the first request, and answer the rest with it."""
    # The pipes get descriptors of their own, so that a policy may print, or read its input.
    requests, answers = open(os.dup(0), "rb"), open(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
    watchdog, held = Watchdog(requests), None
    with contextlib.suppress(KeyboardInterrupt, EOFError, BrokenPipeError):
        while True:
            request, result, failure = pickle.load(requests), None, None
            try:
                if held is None:
                    held = _unpickled(request)(watchdog)
                else:
                    result = getattr(held, request[0])(*request[1:])
            except Exception as error:
                failure = _sendable(error)
            sys.stdout.flush()
            pickle.dump((result, failure), answers)
            answers.flush()
    if held is not None and hasattr(held, "close"):
        held.close()


def _unpickled(recipe: bytes) -> Callable[[Watchdog], Any]:
    try:
        return pickle.loads(recipe)
    except Exception as error:
        raise OlclError(f"A worker cannot load what it was sent: {error!r}") from error


def _sendable(error: Exception) -> Exception:
    """The error as one that any process can unpickle."""
    if isinstance(error, OlclError | OSError):
        return (SettingsError if isinstance(error, SettingsError) else OlclError)(str(error))
    return RuntimeError(f"A worker failed:\n{''.join(traceback.format_exception(error))}")
