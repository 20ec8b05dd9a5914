"""Drive one batch of scenes with every policy in every mode, and turn any backend's episodes into rows."""

import contextlib
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeVar

from olcl_gym.agents.policy import Policy
from olcl_gym.agents.rollout import (
    UNTIMED,
    CannotFork,
    Failure,
    blame,
    drive_to_end,
    episode_seed,
    first_plans,
    random_state,
    seed_everything,
)
from olcl_gym.agents.traffic import PolicyTraffic, as_traffic
from olcl_gym.conventions import Array
from olcl_gym.engine.settings import Settings
from olcl_gym.engine.simulator import Simulator
from olcl_gym.envs.factory import make_simulator
from olcl_gym.errors import ScenarioError, SettingsError
from olcl_gym.eval.results import traces
from olcl_gym.eval.results.rows import METRIC_ERROR, OK, Outcome, Row
from olcl_gym.eval.run.job import Job, Variant
from olcl_gym.metrics import Metric, measure
from olcl_gym.metrics.official import two_stage
from olcl_gym.metrics.official.workspace import HORIZON
from olcl_gym.processes import WorkerDied, WorkerTimedOut
from olcl_gym.scenarios import ScenarioSource
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.prepare import read_scene
from olcl_gym.sim.scene import Scene
from olcl_gym.watchdog import Watchdog

CRASHED, TIMEOUT = "crashed", "timeout"

Result = TypeVar("Result")


class Case(NamedTuple):
    """One of the ways in which every scene is driven."""

    policy: str
    mode: str
    variant: Variant
    seed: int


class Party(Protocol):
    """The agents that a policy drives in one scene."""

    @property
    def scenes(self) -> Sequence[Scene]:
        """The scene as each of them sees it, the ego first."""


class _Alone(NamedTuple):
    scenes: Sequence[Scene]


def episode_row(result: Drive | Failure, metrics: Sequence[Metric], *, scenario: bool = False) -> Row:
    """An episode's status, trace and metrics. With `scenario`, the trace holds the scenario too."""
    if isinstance(result, Failure):
        return {"status": result.status, "error": result.error}
    row = {
        "status": OK,
        "plan_source": None if result.live else result.plan_source,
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
        self.traffic = {name: _loaded_traffic(spec, job) for name, spec in job.traffic.items()}
        self._watchdog = watchdog
        self._simulators: dict[tuple, Simulator] = {}

    def check(self) -> None:
        """Raise a `SettingsError` now if a policy does not fit the backend."""
        for case in (each for each in self.cases if each.seed == self.job.seeds[0]):
            name, policy = case.policy, self.policies[case.policy]
            if policy.env_settings.get("observation") == "sensors":
                raise SettingsError(f"{name} needs cameras, which only --backend bench2drive has.")
            for for_moments in (False, True) if self._two_stage_metrics(case) else (False,):
                try:
                    policy.attach(self._simulator(case, self._size(case), for_moments))
                except SettingsError as error:
                    doing = (
                        f"ask {name} for two-stage plans on the built-in engine"
                        if for_moments
                        else f"run {name}"
                    )
                    raise SettingsError(f"Cannot {doing}: {error}") from error

    def run(self, indices: range, elsewhere: Callable[[int, Case], list[Row]] | None = None) -> Outcome:
        """The rows of these scenes: by scene, then agent, policy, mode, variant and seed.

        Args:
            indices: Into the source.
            elsewhere: Another process's `episode`, to drive in this one's place. One row that it gives
                stands for all of a scene's agents.
        """
        parties, unreadable = {}, []
        for index in indices:
            try:
                parties[index] = self._party(index)
            except ScenarioError as error:
                unreadable.append({"source": self.source.locate(index), "error": str(error)})
        rows: dict[tuple[int, int], list[Row]] = {
            (index, agent): [] for index, party in parties.items() for agent in range(len(party.scenes))
        }
        for case in self.cases:
            results = (
                (elsewhere(index, case) for index in parties)
                if elsewhere
                else self._rows(case, list(parties.values()))
            )
            keys = {**case.variant, "policy": case.policy, "mode": case.mode, "seed": case.seed}
            for (index, party), of_scene in zip(parties.items(), results, strict=True):
                for agent, row in zip(range(len(party.scenes)), itertools.cycle(of_scene)):
                    rows[index, agent].append(row | keys)
        for (index, agent), of_agent in rows.items():
            self._label(of_agent, index, agent, parties[index].scenes[agent])
        return Outcome([row for of_agent in rows.values() for row in of_agent], unreadable)

    def episode(self, index: int, case: Case) -> list[Row]:
        """The status and metrics of each agent in one episode."""
        return next(self._rows(case, [self._party(index)]))

    def close(self) -> None:
        """Release the simulators and the watchdog."""
        self._watchdog.close()
        while self._simulators:
            self._simulators.popitem()[1].close()

    def _scene(self, index: int) -> Scene:
        return read_scene(self.source, index).starting_at(self.job.start_step)

    def _party(self, index: int) -> Party:
        return _Alone([self._scene(index)])

    def _origin(self, index: int, agent: int) -> tuple[str, int] | None:
        return self.source.origin(index)

    def _label(self, rows: list[Row], index: int, agent: int, scene: Scene) -> None:
        scenario, source = scene.scenario, self.source.locate(index)
        labels = {"scenario_id": scenario.id, "parent": scenario.parent, "tags": ";".join(scenario.tags)}
        for row in rows:
            row.update(labels, item=index, source=source)
        rows[0]["origin"] = traces.record_origin(scenario, self._origin(index, agent))

    def _rows(self, case: Case, parties: list[Party]) -> Iterator[list[Row]]:
        results = self._results(case, [party.scenes[0] for party in parties])
        return ([episode_row(each, self._metrics[case.mode])] for each in results)

    def _results(self, case: Case, scenes: list[Scene]) -> Iterator[Drive | Failure]:
        results = self._each(case, scenes, self._drives)
        if self._two_stage_metrics(case):
            results = map(_with_two_stages, self._two_stage_scores(case, scenes), results)
        return results

    def _each(
        self, case: Case, scenes: list[Scene], drive: Callable[[Case, list[Scene], int], Iterable[Result]]
    ) -> Iterator[Result | Failure]:
        """`drive` the scenes as one batch. If it fails or draws random numbers, drive each again alone."""
        if scenes and self.job.drives_together(case.policy, self.policies[case.policy]):
            before, results = random_state(), None
            with contextlib.suppress(Failure):
                results = drive(case, scenes, self.batch_size)
            if results is not None and random_state() == before:
                yield from results
                return
        for scene in scenes:
            seed_everything(episode_seed(scene.scenario.id, case.seed))
            try:
                yield from drive(case, [scene], 1)
            except Failure as failure:
                yield failure

    def _drives(self, case: Case, scenes: list[Scene], size: int) -> Iterator[Drive]:
        job, simulator, timer = self.job, self._simulator(case, size), self._timer(case, scenes)
        policy, rollouts = self.policies[case.policy], job.plan_source == "rollout"
        return drive_to_end(simulator, policy, scenes, case.seed, job.deterministic, timer, rollouts)

    def _first_plans(self, case: Case, scenes: list[Scene], size: int) -> Array:
        simulator, timer = self._simulator(case, size, for_moments=True), self._timer(case, scenes)
        policy = self.policies[case.policy]
        return first_plans(simulator, policy, scenes, case.seed, HORIZON, self.job.deterministic, timer)

    def _two_stage_metrics(self, case: Case) -> list[str]:
        return [metric.name for metric in self._metrics[case.mode] if metric.family == two_stage.FAMILY]

    def _two_stage_scores(self, case: Case, scenes: list[Scene]) -> Sequence[dict[str, float] | Exception]:
        from olcl_gym.metrics.official.two_stage.trial import two_stage_scores

        size = self._size(case)
        simulator, nothing = self._simulator(case, size, for_moments=True), [dict[str, float]()] * len(scenes)
        if simulator.action.follows_plans and simulator.settings.plan_length < HORIZON:
            return nothing
        with_starts = not all(map(two_stage.WITHOUT_STARTS.fullmatch, self._two_stage_metrics(case)))
        ask = functools.partial(self._each, case, drive=self._first_plans)
        try:
            return two_stage_scores(scenes, ask, size, with_starts)
        except CannotFork as reason:
            warnings.warn(f"{case.policy} gets no two-stage score, since {reason}.", stacklevel=2)
            return nothing

    def _size(self, case: Case) -> int:
        return self.batch_size if self.job.drives_together(case.policy, self.policies[case.policy]) else 1

    def _timer(self, case: Case, scenes: list[Scene]) -> AbstractContextManager:
        ids = list(dict.fromkeys(scene.scenario.id for scene in scenes))
        return policy_timer(self._watchdog, self.job, case.policy, case.mode, ids)

    def _settings(self, case: Case) -> Settings:
        settings = self.job.env_settings(case.mode, self.policies[case.policy].env_settings, case.variant)
        return dataclasses.replace(settings, traffic=self.traffic[self.job.traffic_name(case.variant)])

    def _simulator(self, case: Case, size: int, for_moments: bool = False) -> Simulator:
        """`for_moments` is for the two-stage score, whose scenes only the built-in engine can show."""
        of_policy = self.policies[case.policy].env_settings
        key = (case.mode, *case.variant.items(), size, for_moments, repr(sorted(of_policy.items())))
        if key not in self._simulators:
            settings, backend = self._settings(case), self.job.backend
            if for_moments:
                settings = dataclasses.replace(
                    settings, start_step=None, duration=None, traffic=Settings.traffic
                )
                backend = "builtin"
            self._simulators[key] = make_simulator(settings, size, backend)
        return self._simulators[key]


def _loaded_traffic(spec: Any, job: Job) -> Any:
    traffic = as_traffic(spec)
    if isinstance(traffic, PolicyTraffic) and traffic is not spec:
        traffic.deterministic = job.deterministic
    return traffic


def _with_two_stages(scores: dict[str, float] | Exception, result: Drive | Failure) -> Drive | Failure:
    """A drive with its two-stage scores. It has failed if the policy failed in either."""
    if isinstance(result, Failure):
        return result
    if isinstance(scores, Failure):
        return Failure(scores.status, f"In the two-stage score: {scores.error}")
    return dataclasses.replace(result, extras=result.extras | {two_stage.FAMILY: scores})
