"""The runner's workers: what each is sent, and where it runs, on this machine's GPUs or on a Ray cluster."""

import contextlib
import dataclasses
import importlib
import logging
import math
import os
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import cloudpickle

from olcl_gym.agents.adapters import as_policy
from olcl_gym.agents.policy import Policy
from olcl_gym.errors import SettingsError, needing_extra
from olcl_gym.eval.run.fingerprint import fingerprint
from olcl_gym.eval.run.job import Job
from olcl_gym.metrics import Metric, declare
from olcl_gym.metrics.registry import COMPUTED_BY, Compute
from olcl_gym.processes import LocalProcess, WorkerDied, usable_cores
from olcl_gym.watchdog import IS_AVAILABLE, Watchdog

# Left alone, the first JAX process takes most of a GPU's memory, and the others that share it fail.
_SHARING_A_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def recipe(
    job: Job,
    policies: Mapping[str, Policy],
    metrics: Sequence[Metric],
    make: Callable[[Job, Mapping[str, Policy], Sequence[Metric], Watchdog], Any],
    load: Callable[[Any], Policy] = as_policy,
) -> bytes:
    """What a worker is started with. It will `load` its own policies, and hold what `make` returns."""
    if job.timeout is not None and not IS_AVAILABLE:
        raise SettingsError("A timeout needs Linux or macOS.")
    named = {name: spec for name, spec in job.policies.items() if isinstance(spec, str | os.PathLike)}
    fingerprints = {name: fingerprint(spec, policies[name]) for name, spec in named.items()}
    computes = {metric: COMPUTED_BY[metric.name] for metric in metrics}
    try:
        return cloudpickle.dumps(_Recipe(job, fingerprints, computes, make, load))
    except Exception as error:
        reason = " A timeout needs a worker, which can be ended." if job.timeout else ""
        raise SettingsError(
            f"The policies, metrics or traffic cannot be sent to workers: {error}.{reason} Put them in a "
            'module, and give a policy as "module:name", so that each worker makes its own.'
        ) from error


@dataclasses.dataclass(frozen=True)
class _Recipe:
    job: Job
    fingerprints: dict[str, str]  # of the policies that were given by name
    metrics: dict[Metric, Compute]
    make: Callable[..., Any]
    load: Callable[[Any], Policy]

    def __call__(self, watchdog: Watchdog) -> Any:
        policies = {name: self.load(spec) for name, spec in self.job.policies.items()}
        for name, expected in self.fingerprints.items():
            if fingerprint(spec := self.job.policies[name], policies[name]) != expected:
                raise SettingsError(f"{spec} has changed since the run began. Evaluate a copy that will not.")
        for metric, compute in self.metrics.items():
            declare(metric)(compute)
        return self.make(self.job, policies, list(self.metrics), watchdog)


def local_processes(count: int | None, gpus_each: float, most: int) -> list[LocalProcess]:
    """Up to `most` processes that share the cores. With GPUs, `count` defaults to as many as fit on them."""
    shares: list[dict[str, str]] = [{}] * (count or 1)
    if gpus_each:
        gpus, sharing = _visible_gpus(), _gpu_variables(gpus_each)
        count = _gpu_workers(count, len(gpus), gpus_each, usable_cores(), "This machine")
        each = math.ceil(gpus_each)
        firsts = [number * each % len(gpus) for number in range(count)]
        shares = [{"CUDA_VISIBLE_DEVICES": ",".join(gpus[first:][:each]), **sharing} for first in firsts]
    shares = shares[:most]
    return [LocalProcess(max(usable_cores() // len(shares), 1), variables) for variables in shares]


def _visible_gpus() -> list[str]:
    """The GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    if names is None:
        try:
            names = subprocess.check_output(
                ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"], text=True, timeout=60
            )
        except (OSError, subprocess.SubprocessError):
            return []
    return [name for name in names.replace(",", " ").split() if name != "-1"]


def _gpu_variables(gpus_each: float) -> dict[str, str]:
    return {name: os.environ.get(name, value) for name, value in _SHARING_A_GPU.items() if 0 < gpus_each < 1}


def _gpu_workers(asked: int | None, gpus: int, gpus_each: float, cores: int, owner: str) -> int:
    """How many workers to start, if no share may span two GPUs."""
    if gpus_each > 1 and gpus_each % 1:
        raise SettingsError(f"gpus_per_worker must be a fraction of 1, or a whole number, not {gpus_each:g}.")
    room = gpus // int(gpus_each) if gpus_each > 1 else gpus * int(1 / gpus_each + 1e-6)
    if room < (asked or 1):
        raise SettingsError(
            f"{owner} has {gpus} GPUs, which is room for {room} workers with {gpus_each:g} each. "
            "Lower --gpus-per-worker or --workers."
        )
    return asked or min(room, cores)


class RayProcess:
    """A `LocalProcess` on a Ray node, owned by an actor with one CPU. The actor outlasts its crashes."""

    def __init__(self, gpus: float) -> None:
        import ray

        self._ray: Any = ray
        self._gpus, self._lock, self._is_stopped = gpus, threading.Lock(), False
        self._actor: Any = None

    def start(self, recipe: bytes, folder: str, path: list[str]) -> None:
        with self._lock:
            if self._is_stopped:
                raise WorkerDied("stopped")
            if self._actor is None:
                kind = self._ray.remote(num_cpus=1, num_gpus=self._gpus)(LocalProcess)
                self._actor = kind.remote(1, _gpu_variables(self._gpus))
        self._get(self._actor.start.remote(recipe, folder, path))

    def call(self, method: str, *arguments: Any) -> Any:
        return self._get(self._actor.call.remote(method, *arguments))

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            if self._actor is not None:
                self._ray.kill(self._actor)

    def _get(self, answer: Any) -> Any:
        try:
            return self._ray.get(answer)
        except self._ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except self._ray.exceptions.RayError as error:
            with self._lock:
                self._ray.kill(self._actor)
                self._actor = None
            raise WorkerDied(f"Ray's {type(error).__name__}") from error


def check_ray(address: str) -> None:
    """Raise an error if Ray is missing, or would take this for a request to start a cluster."""
    if address in ("", "local"):
        raise SettingsError(
            'Give the address of a running Ray cluster, or "auto". Without one, use --workers.'
        )
    with needing_extra("ray"):
        importlib.import_module("ray")


@contextlib.contextmanager
def ray_processes(address: str, count: int | None, gpus_each: float, most: int) -> Iterator[list[RayProcess]]:
    """Join a running cluster, unless the caller has, and yield `count` processes or as many as it holds."""
    import ray

    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            try:
                stack.enter_context(ray.init(address, logging_level=logging.ERROR))
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise SettingsError(f"Cannot join the Ray cluster at {address}: {error}") from error
        resources = ray.cluster_resources()
        cpus = max(int(resources.get("CPU", 0)), 1)
        if gpus_each:
            count = _gpu_workers(count, int(resources.get("GPU", 0)), gpus_each, cpus, "The Ray cluster")
        yield [RayProcess(gpus_each) for _ in range(min(count or cpus, most))]
