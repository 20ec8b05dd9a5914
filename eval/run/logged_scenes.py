"""A job on logged scenes: each task is one batch of them."""

import contextlib
import dataclasses
import functools
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from olcl_gym.agents.adapters import as_policy
from olcl_gym.agents.policy import Policy
from olcl_gym.agents.rollout import keeping_random_state
from olcl_gym.errors import SettingsError
from olcl_gym.eval.results.rows import Outcome
from olcl_gym.eval.run.evaluator import Evaluator
from olcl_gym.eval.run.fingerprint import is_model_file, is_ours
from olcl_gym.eval.run.job import Job, Work
from olcl_gym.eval.run.scheduler import Scheduler
from olcl_gym.eval.run.workers import check_ray, local_processes, ray_processes, recipe
from olcl_gym.metrics import Metric
from olcl_gym.metrics.registry import COMPUTED_BY
from olcl_gym.processes import usable_cores
from olcl_gym.scenarios import ScenarioSource
from olcl_gym.watchdog import Watchdog

BATCH = 32  # scenes
SLOW_BATCH = 8  # if a policy drives one scene at a time: a large batch gains little, and is saved less often


class SceneWork(Work):
    """Batches depend on the job alone, so the table does not depend on which process drives which.

    `evaluator` is the class that turns a batch into rows, if not the one that the job's `agents` imply.
    """

    def __init__(
        self, job: Job, workers: int | None, ray: str | None, evaluator: type[Evaluator] | None = None
    ) -> None:
        if ray is not None:
            check_ray(ray)
        if job.backend_options:
            raise SettingsError(
                f"Unknown option for the {job.backend} backend: {', '.join(job.backend_options)}."
            )
        source = job.open_scenarios()
        began = time.monotonic()
        self.policies = policies = {name: as_policy(spec) for name, spec in job.policies.items()}
        self._load_seconds = time.monotonic() - began
        self.metrics = job.chosen_metrics()
        self._scenes = range(_count(source, job.limit))
        is_batched = job.agents == "ego" and all(job.drives_together(*pair) for pair in policies.items())
        size = self._size = min(
            int(job.batch_size or (BATCH if is_batched else SLOW_BATCH)), len(self._scenes)
        )
        self.tasks = -(-len(self._scenes) // size)
        self.identity = {"the scenarios": source.fingerprint(), "the batch size": size}

        self._job, self._workers, self._ray = dataclasses.replace(job, scenarios=source), workers, ray
        evaluator = evaluator or _evaluator_class(job)
        make = functools.partial(_worker_evaluator, evaluator, self.identity["the scenarios"], size)
        self._recipe = functools.cache(functools.partial(recipe, self._job, policies, self.metrics, make))
        # Only another process can be given its own GPU, or be ended in the middle of a call.
        is_timed = job.timeout is not None and not all(map(job.baseline, policies))
        self._needs_workers = ray is not None or (workers or 0) > 1 or is_timed or job.gpus_per_worker > 0
        if self._needs_workers:  # what cannot work is refused now, before the run folder is touched
            self._recipe()
            if ray is None:
                local_processes(workers, job.gpus_per_worker, self.tasks)
        self._evaluator = evaluator(self._job, policies, self.metrics, Watchdog(), size)
        self._evaluator.check()
        self.traffic = self._evaluator.traffic
        self.episodes = len(self._scenes) * len(self._evaluator.cases)

    def run(self, tasks: Collection[int], save: Callable[[int, Outcome], None], folder: Path) -> None:
        batches = {task: self._scenes[task * self._size :][: self._size] for task in tasks}
        scheduler, gpus = Scheduler(self._evaluator, batches, save), self._job.gpus_per_worker
        with keeping_random_state(), contextlib.closing(self._evaluator):
            if not batches:
                return
            if self._ray is not None:
                with ray_processes(self._ray, self._workers, gpus, len(batches)) as processes:
                    scheduler.run_in(processes, self._recipe())
            elif self._needs_workers:
                scheduler.run_in(local_processes(self._workers, gpus, len(batches)), self._recipe())
            elif self._workers is None and self._may_spread():
                with _one_torch_thread():
                    scheduler.run_with_help(self._recipe, self._load_seconds)
            else:
                scheduler.run_here()

    def _may_spread(self) -> bool:
        """Whether to use other processes without being asked.

        That is safe for baselines and saved models on scenes that are in local files. A user's code may
        hold a GPU, a connection or an open file, so only the user can say that it runs in several copies.
        """
        job = self._job
        is_local = (origin := job.scenarios.origin(0)) is not None and "://" not in origin[0]
        are_our_metrics = all(is_ours(COMPUTED_BY[metric.name]) for metric in self.metrics)
        others = [spec for name, spec in job.policies.items() if not job.baseline(name)]
        are_files = all(map(is_model_file, others))
        torch = sys.modules.get("torch")
        is_on_gpu = torch is not None and torch.cuda.is_initialized()
        # With few batches, a model gains more from torch's threads than from processes.
        do_models_gain = not others or (are_files and not is_on_gpu and self.tasks > 2 * usable_cores())
        return job.is_repeatable and is_local and are_our_metrics and do_models_gain


def _evaluator_class(job: Job) -> type[Evaluator]:
    if job.agents == "ego":
        return Evaluator
    from olcl_gym.eval.run.cast_evaluator import CastEvaluator

    return CastEvaluator


def _count(source: ScenarioSource, limit: int | None) -> int:
    """How many scenes to drive. With a limit, the shards after it are never opened."""
    if limit is not None:
        with contextlib.suppress(IndexError):
            source.locate(limit - 1)
            return limit
    return len(source)


@contextlib.contextmanager
def _one_torch_thread() -> Iterator[None]:
    """Compute as the workers do, so that a model's rounding does not depend on which process drives."""
    with contextlib.ExitStack() as restore:
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield


def _worker_evaluator(
    evaluator: type[Evaluator],
    scenes_fingerprint: str,
    size: int,
    job: Job,
    policies: Mapping[str, Policy],
    metrics: Sequence[Metric],
    watchdog: Watchdog,
) -> Evaluator:
    if job.scenarios.fingerprint() != scenes_fingerprint:
        raise SettingsError(
            "A worker does not see the scenario files that the run began with. They must stay unchanged, "
            "on a file system that all workers share."
        )
    return evaluator(job, policies, metrics, watchdog, size)
