"""A job on logged scenes: each task is one batch of them."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection
from pathlib import Path

import cloudpickle
import numba

from olcl_gym.agents.adapters import IMPORT_PATH, as_policy
from olcl_gym.agents.rollout import keeping_random_state
from olcl_gym.errors import SettingsError
from olcl_gym.eval.results.rows import Outcome
from olcl_gym.eval.run.evaluator import Evaluator
from olcl_gym.eval.run.fingerprint import fingerprint, is_ours
from olcl_gym.eval.run.job import Job, Work
from olcl_gym.eval.run.scheduler import Scheduler
from olcl_gym.eval.run.workers import LocalWorker, RayWorker, Worker, check_ray, ray_cluster
from olcl_gym.metrics import Metric, declare
from olcl_gym.metrics.registry import COMPUTED_BY, Compute
from olcl_gym.scenarios import ScenarioSource, open_scenarios

BATCH = 32  # scenes
SLOW_BATCH = 8  # if a policy drives one scene at a time: a large batch gains little then, and is long unsaved
_EPISODES_PER_PROCESS = 1500  # fewer are done before another process has started
_MOST_PROCESSES = 6  # unless the user asks for more
_CORES: int = numba.config.NUMBA_DEFAULT_NUM_THREADS  # type: ignore[attr-defined]  # that this process may use


class SceneWork(Work):
    """Batches depend on the job alone, so the table does not depend on who drives which."""

    def __init__(self, job: Job, workers: int | None, ray: str | None) -> None:
        if ray is not None:
            check_ray(ray)
        if job.backend_options:
            raise SettingsError(
                f"Unknown option for the {job.backend} backend: {', '.join(job.backend_options)}."
            )
        source = open_scenarios(job.scenarios)
        policies = {name: as_policy(spec) for name, spec in job.policies.items()}
        self.metrics = job.chosen_metrics()
        computes = {metric: COMPUTED_BY[metric.name] for metric in self.metrics}
        own_metrics = {metric: compute for metric, compute in computes.items() if not is_ours(compute)}
        self._scenes = range(_count(source, job.limit))
        is_batched = all(job.drives_together(name, policy) for name, policy in policies.items())
        size = self._size = min(
            int(job.batch_size or (BATCH if is_batched else SLOW_BATCH)), len(self._scenes)
        )
        self.tasks = -(-len(self._scenes) // size)
        self.episodes = len(self._scenes) * len(policies) * len(job.modes) * len(job.seeds)
        fingerprints = {name: fingerprint(job.policies[name], policies[name]) for name in policies}
        self.identity = {
            "the scenarios": source.fingerprint(),
            "the batch size": size,
            "the traffic policy": fingerprint(job.traffic) if callable(job.traffic) else None,
            **{f"the policy {name}": fingerprints[name] for name in policies},
            **{f"the metric {metric.name}": fingerprint(compute) for metric, compute in own_metrics.items()},
        }

        # Unasked, other processes get neither users' code nor a copy of scenes that are in memory.
        is_all_ours = job.is_repeatable and all(map(job.baseline, policies)) and not own_metrics
        is_local = (origin := source.origin(0)) is not None and "://" not in origin[0]
        self._workers, self._ray, self._recipe = workers, ray, b""
        if ray is not None or (workers or 0) > 1 or (workers is None and is_all_ours and is_local):
            opened = dataclasses.replace(job, scenarios=source)
            self._recipe = _Recipe(
                opened, computes, size, self.identity["the scenarios"], fingerprints
            ).pickled()
        self._evaluator = Evaluator(job, policies, source, self.metrics, size)
        self._evaluator.check()

    def run(self, tasks: Collection[int], save: Callable[[int, Outcome], None], folder: Path) -> None:
        batches = {task: self._scenes[task * self._size :][: self._size] for task in tasks}
        with contextlib.ExitStack() as stack:
            stack.enter_context(keeping_random_state())
            stack.callback(self._evaluator.close)
            if not batches:
                return
            start_worker: Callable[[], Worker]
            if self._ray is not None:
                cpus = stack.enter_context(ray_cluster(self._ray))
                start_worker, count = RayWorker, self._workers or cpus
            else:
                count = self._local_workers(len(batches))
                start_worker = functools.partial(LocalWorker, max(_CORES // (count or 1), 1))
            here_too = not count or (self._ray is None and self._workers is None)
            Scheduler(self._evaluator, self._recipe, start_worker, batches, save).run(
                min(count, len(batches)), here_too
            )

    def _local_workers(self, tasks: int) -> int:
        """How many processes to start, beside this one."""
        if not self._recipe:
            return 0
        worthwhile = self.episodes * tasks // self.tasks // _EPISODES_PER_PROCESS
        return self._workers or max(min(worthwhile, tasks, _CORES, _MOST_PROCESSES) - 1, 0)


def _count(source: ScenarioSource, limit: int | None) -> int:
    """How many scenes to drive. With a limit, the shards after it are never opened."""
    if limit is not None:
        with contextlib.suppress(IndexError):
            source.locate(limit - 1)
            return limit
    return len(source)


@dataclasses.dataclass(frozen=True)
class _Recipe:
    """What a worker makes its `Evaluator` from. Policies that were given by name are loaded anew."""

    job: Job
    metrics: dict[Metric, Compute]
    size: int
    scenes_fingerprint: str
    fingerprints: dict[str, str]  # of the policies

    def pickled(self) -> bytes:
        try:
            return cloudpickle.dumps(self)
        except Exception as error:
            raise SettingsError(
                f"The policies, metrics or traffic cannot be sent to workers: {error}. Put them in a module, "
                'and give a policy as "module:name", so that each worker makes its own.'
            ) from error

    def __call__(self) -> Evaluator:
        if self.job.scenarios.fingerprint() != self.scenes_fingerprint:
            raise SettingsError(
                "A worker does not see the scenario files that the run began with. They must stay unchanged, "
                "on a file system that all workers share."
            )
        policies = {name: as_policy(spec) for name, spec in self.job.policies.items()}
        for name, spec in self.job.policies.items():
            is_file = isinstance(spec, str | Path) and not IMPORT_PATH.fullmatch(str(spec))
            if is_file and fingerprint(spec, policies[name]) != self.fingerprints[name]:
                raise SettingsError(f"{spec} has changed since the run began. Evaluate a copy that will not.")
        for metric, compute in self.metrics.items():
            declare(metric)(compute)
        return Evaluator(self.job, policies, self.job.scenarios, list(self.metrics), self.size)
