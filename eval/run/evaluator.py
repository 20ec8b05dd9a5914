"""Drive one batch of scenes with every policy in every mode, and turn any backend's episodes into rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from olcl_gym.agents.policy import Policy
from olcl_gym.agents.rollout import (
    UNTIMED,
    Failure,
    blame,
    drive_to_end,
    episode_seed,
    random_state,
    seed_everything,
)
from olcl_gym.engine.simulator import Simulator
from olcl_gym.envs.factory import make_simulator
from olcl_gym.errors import ScenarioError, SettingsError
from olcl_gym.eval.results import traces
from olcl_gym.eval.results.rows import OK, Outcome, Row
from olcl_gym.eval.run.job import Job, Variant
from olcl_gym.metrics import Metric, measure
from olcl_gym.processes import WorkerDied, WorkerTimedOut
from olcl_gym.scenarios import ScenarioSource
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.prepare import read_scene
from olcl_gym.sim.scene import Scene
from olcl_gym.watchdog import Watchdog

METRIC_ERROR, CRASHED, TIMEOUT = "metric_error", "crashed", "timeout"


class Case(NamedTuple):
    """One of the ways in which every scene is driven."""

    policy: str
    mode: str
    variant: Variant
    seed: int


def episode_row(result: Drive | Failure, metrics: Sequence[Metric], *, scenario: bool = False) -> Row:
    """An episode's status, trace and metrics. With `scenario`, the trace holds the scenario too."""
    if isinstance(result, Failure):
        return {"status": result.status, "error": result.error}
    source = "control" if result.planned is None or result.traced else "trajectory"
    row = {
        "status": OK,
        "plan_source": None if result.live else source,
        "trace": traces.record(result, scenario=scenario),
    }
    try:
        texts = {metric.name for metric in metrics if metric.kind == "text"}
        values = measure(result, metrics).items()
        return row | {
            name: str(value) if name in texts else float(value) for name, value in values if value is not None
        }
    except Exception as error:
        return row | {"status": METRIC_ERROR, "error": blame(METRIC_ERROR, error).error}


def death_row(death: WorkerDied, job: Job) -> Row:
    """The status of an episode that ended its worker."""
    if isinstance(death, WorkerTimedOut):
        return {"status": TIMEOUT, "error": f"The policy returned no action within {job.timeout:g} s."}
    return {"status": CRASHED, "error": f"The worker process died ({death})."}


def policy_timer(
    watchdog: Watchdog, job: Job, name: str, mode: str, scene_ids: Sequence[str]
) -> AbstractContextManager:
    """What times a policy's calls. Baselines are not timed, since their first call may compile kernels."""
    if job.baseline(name):
        return UNTIMED
    scenes = "the scene" if len(scene_ids) == 1 else "a batch of the scenes"
    return watchdog.watch(f"the policy {name}, in {mode} on {scenes} {', '.join(scene_ids)}", job.timeout)


class Evaluator:
    """One process's policies and simulators, for a job whose scenarios have been opened."""

    def __init__(
        self,
        job: Job,
        policies: Mapping[str, Policy],
        metrics: Sequence[Metric],
        watchdog: Watchdog,
        batch_size: int,
    ) -> None:
        self.job, self.policies, self.batch_size = job, policies, batch_size
        self.source: ScenarioSource = job.scenarios
        self._metrics = {mode: [each for each in metrics if mode in each.modes] for mode in job.modes}
        self.cases = [
            Case(name, mode, variant, seed)
            for name, policy in policies.items()
            for mode in job.modes
            for variant in job.variants(mode, policy.env_settings)
            for seed in job.seeds
        ]
        self._watchdog = watchdog
        self._simulators: dict[tuple, Simulator] = {}

    def check(self) -> None:
        """Raise a `SettingsError` now if a policy does not fit the backend."""
        for case in (each for each in self.cases if each.seed == self.job.seeds[0]):
            name, policy = case.policy, self.policies[case.policy]
            if policy.env_settings.get("observation") == "sensors":
                raise SettingsError(f"{name} needs cameras, which only --backend bench2drive has.")
            size = self.batch_size if self.job.drives_together(name, policy) else 1
            try:
                policy.attach(self._simulator(case, size))
            except SettingsError as error:
                raise SettingsError(f"Cannot run {name}: {error}") from error

    def run(self, indices: range, elsewhere: Callable[[int, Case], Row] | None = None) -> Outcome:
        """The rows of these scenes: by scene, then policy, mode, variant and seed.

        Args:
            indices: Into the source.
            elsewhere: Another process's `episode`, to drive in this one's place.
        """
        scenes, unreadable = {}, []
        for index in indices:
            try:
                scenes[index] = self._scene(index)
            except ScenarioError as error:
                unreadable.append({"source": self.source.locate(index), "error": str(error)})
        rows: dict[int, list[Row]] = {index: [] for index in scenes}
        for case in self.cases:
            results = (
                (elsewhere(index, case) for index in scenes)
                if elsewhere
                else self._results(case, list(scenes.values()))
            )
            for index, row in zip(scenes, results, strict=True):
                row.update(case.variant, policy=case.policy, mode=case.mode, seed=case.seed)
                rows[index].append(row)
        for index, scene in scenes.items():
            self._label(rows[index], index, scene)
        return Outcome([row for of_scene in rows.values() for row in of_scene], unreadable)

    def episode(self, index: int, case: Case) -> Row:
        """The status and metrics of one episode."""
        return next(self._results(case, [self._scene(index)]))

    def close(self) -> None:
        """Release the simulators and the watchdog."""
        self._watchdog.close()
        while self._simulators:
            self._simulators.popitem()[1].close()

    def _scene(self, index: int) -> Scene:
        return read_scene(self.source, index).starting_at(self.job.start_step)

    def _label(self, rows: list[Row], index: int, scene: Scene) -> None:
        scenario, source = scene.scenario, self.source.locate(index)
        for row in rows:
            row.update(scenario_id=scenario.id, tags=";".join(scenario.tags), item=index, source=source)
        rows[0]["origin"] = traces.record_origin(scenario, self.source.origin(index))

    def _results(self, case: Case, scenes: list[Scene]) -> Iterator[Row]:
        return (episode_row(each, self._metrics[case.mode]) for each in self._drives(case, scenes))

    def _drives(self, case: Case, scenes: list[Scene]) -> Iterator[Drive | Failure]:
        """Drive the scenes as one batch. If it fails or draws random numbers, drive each again alone."""
        if scenes and self.job.drives_together(case.policy, self.policies[case.policy]):
            simulator, before = self._simulator(case, self.batch_size), random_state()
            if self._drive(simulator, case, scenes) is None and random_state() == before:
                yield from map(simulator.drive, range(len(scenes)))
                return
        for scene in scenes:
            simulator = self._simulator(case, 1)
            seed_everything(episode_seed(scene.scenario.id, case.seed))
            yield self._drive(simulator, case, [scene]) or simulator.drive(0)

    def _drive(self, simulator: Simulator, case: Case, scenes: list[Scene]) -> Failure | None:
        ids = [scene.scenario.id for scene in scenes]
        timer = policy_timer(self._watchdog, self.job, case.policy, case.mode, ids)
        try:
            drive_to_end(
                simulator, self.policies[case.policy], scenes, case.seed, self.job.deterministic, timer
            )
        except Failure as failure:
            return failure
        return None

    def _simulator(self, case: Case, size: int) -> Simulator:
        of_policy = self.policies[case.policy].env_settings
        key = (case.mode, *case.variant.items(), size, repr(sorted(of_policy.items())))
        if key not in self._simulators:
            settings = self.job.env_settings(case.mode, of_policy, case.variant)
            self._simulators[key] = make_simulator(settings, size, self.job.backend)
        return self._simulators[key]
