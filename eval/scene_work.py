"""A job on logged scenes: each task is one batch of them."""

from collections.abc import Callable, Collection
from pathlib import Path

from olcl_gym.agents.adapters import as_policy
from olcl_gym.eval.batches import Evaluator
from olcl_gym.eval.driving import keeping_random_state
from olcl_gym.eval.job import Job, Outcome, Work
from olcl_gym.scenarios import open_scenarios


class SceneWork(Work):
    def __init__(self, job: Job, workers: int | None, ray: str | None) -> None:
        policies = {name: as_policy(spec) for name, spec in job.policies.items()}
        source = open_scenarios(job.scenarios)
        self.metrics = job.chosen_metrics()
        self._count = min(len(source), job.limit or len(source))
        self._size = min(job.batch_size or 32, self._count)
        self._evaluator = Evaluator(job, policies, source, self.metrics, self._size)
        self._evaluator.check()
        self.identity = {"scenarios": source.fingerprint()}
        self.tasks = -(-self._count // self._size)
        self.episodes = self._count * len(policies) * len(job.modes) * len(job.seeds)

    def run(self, tasks: Collection[int], save: Callable[[int, Outcome], None], folder: Path) -> None:
        with keeping_random_state():
            for task in tasks:
                save(task, self._evaluator.run(range(self._count)[task * self._size :][: self._size]))
