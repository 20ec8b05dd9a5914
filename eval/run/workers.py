"""Other processes, on this machine or on a Ray cluster, that each hold an `Evaluator`."""

import contextlib
import importlib.util
import logging
import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any, BinaryIO, Protocol

from olcl_gym.errors import OlclError, SettingsError

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class WorkerDied(Exception):
    """A worker's process ended in the middle of a call."""


class Worker(Protocol):
    """A `EvaluatorHost` in another process."""

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of the host. Raises `WorkerDied`."""

    def stop(self) -> None:
        """End the process, now. Any thread may call this, more than once."""


class EvaluatorHost:
    """The worker's side."""

    def handle(self, method: str, *arguments: Any) -> tuple[Any, Exception | None]:
        """The result of a call, or its error."""
        try:
            if method == "start":
                self._start(*arguments)
                return None, None
            return getattr(self._evaluator, method)(*arguments), None
        except (OlclError, OSError) as error:
            return None, OlclError(str(error))
        except Exception:
            return None, RuntimeError(f"A worker failed:\n{traceback.format_exc()}")

    def _start(self, folder: str, path: list[str], recipe: bytes) -> None:
        with contextlib.suppress(OSError):  # another machine need not have the folder
            os.chdir(folder)
        sys.path += [entry for entry in path if entry not in sys.path]
        try:
            make = pickle.loads(recipe)
        except Exception as error:
            raise OlclError(f"A worker cannot load the policies or metrics: {error!r}") from error
        self._evaluator = make()


def _result(answer: tuple[Any, Exception | None]) -> Any:
    result, error = answer
    if error is not None:
        raise error
    return result


class LocalWorker:
    """A new interpreter. Unlike multiprocessing's, it does not run the user's script again."""

    def __init__(self, threads: int) -> None:
        limits = dict.fromkeys(_THREAD_LIMITS, str(threads))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=limits | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the parent, which stops its workers
        )

    def call(self, method: str, *arguments: Any) -> Any:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests is not None and answers is not None
        try:
            pickle.dump((method, *arguments), requests)
            requests.flush()
            answer = pickle.load(answers)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.stop()
            code = self._process.returncode
            raise WorkerDied(f"signal {-code}" if code < 0 else f"exit status {code}") from None
        return _result(answer)

    def stop(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError), self._process:  # waits, and closes the pipes
            pass


class RayWorker:
    """An actor with one CPU."""

    def __init__(self) -> None:
        import ray

        self._ray: Any = ray
        self._actor: Any = ray.remote(num_cpus=1)(EvaluatorHost).remote()

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            return _result(self._ray.get(self._actor.handle.remote(method, *arguments)))
        except self._ray.exceptions.RayError as error:
            raise WorkerDied(f"Ray's {type(error).__name__}") from error

    def stop(self) -> None:
        self._ray.kill(self._actor)


def check_ray(address: str) -> None:
    """Raise an error if Ray is missing, or would take this for a request to start a cluster."""
    if address in ("", "local"):
        raise SettingsError(
            'Give the address of a running Ray cluster, or "auto". Without one, use --workers.'
        )
    if importlib.util.find_spec("ray") is None:
        raise SettingsError("--ray needs Ray: install olcl-gym with its ray extra.")


@contextlib.contextmanager
def ray_cluster(address: str) -> Iterator[int]:
    """Connect to a running cluster, unless the caller already has, and yield its number of CPUs."""
    import ray

    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            try:
                stack.enter_context(ray.init(address, logging_level=logging.ERROR))
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise SettingsError(f"Cannot join the Ray cluster at {address}: {error}") from error
        yield max(int(ray.cluster_resources().get("CPU", 0)), 1)


def _serve() -> None:
    # The pipes get descriptors of their own, so that a policy may print, or read its input.
    requests, answers = open(os.dup(0), "rb"), open(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    host, waiting = EvaluatorHost(), queue.SimpleQueue[tuple]()
    threading.Thread(target=_listen, args=(requests, waiting), daemon=True).start()
    while True:
        answer = host.handle(*waiting.get())
        sys.stdout.flush()
        pickle.dump(answer, answers)
        answers.flush()


def _listen(requests: BinaryIO, waiting: queue.SimpleQueue) -> None:
    try:
        while True:
            waiting.put(pickle.load(requests))
    finally:
        os._exit(0)  # the parent has gone, perhaps by kill -9


if __name__ == "__main__":
    _serve()
