"""Drive and score one batch of scenes with every policy, in every mode."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from olcl_gym.agents.policy import Policy
from olcl_gym.agents.rollout import Failure, blame, drive_to_end, episode_seed, random_state, seed_everything
from olcl_gym.engine.simulator import Simulator
from olcl_gym.envs.factory import make_simulator
from olcl_gym.errors import ScenarioError, SettingsError
from olcl_gym.eval.results import traces
from olcl_gym.eval.results.rows import Outcome, Row
from olcl_gym.eval.run.job import Job
from olcl_gym.metrics import Metric, measure
from olcl_gym.scenarios import ScenarioSource
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.scene import Scene

METRIC_ERROR = "metric_error"


class Evaluator:
    """One process's policies and simulators."""

    def __init__(
        self,
        job: Job,
        policies: Mapping[str, Policy],
        source: ScenarioSource,
        metrics: Sequence[Metric],
        batch_size: int,
    ) -> None:
        self.job, self.policies, self.source, self.batch_size = job, policies, source, batch_size
        self._metrics = {mode: [each for each in metrics if mode in each.modes] for mode in job.modes}
        self._types = {each.name: str if each.kind == "text" else float for each in metrics}
        self._simulators: dict[tuple, Simulator] = {}

    def check(self) -> None:
        """Raise a `SettingsError` now if a policy does not fit the backend."""
        for (name, policy), mode in itertools.product(self.policies.items(), self.job.modes):
            if policy.env_settings.get("observation") == "sensors":
                raise SettingsError(f"{name} needs cameras, which only --backend bench2drive has.")
            size = self.batch_size if self.job.drives_together(name, policy) else 1
            try:
                policy.attach(self._simulator(name, mode, size))
            except SettingsError as error:
                raise SettingsError(f"Cannot run {name}: {error}") from error

    def run(self, indices: range, elsewhere: Callable[[int, str, str, int], Row] | None = None) -> Outcome:
        """The rows of these scenes: by scene, then policy, mode and seed.

        Args:
            indices: Into the source.
            elsewhere: Another process's `episode`, to drive in this one's place.
        """
        scenes, unreadable = {}, []
        for index in indices:
            try:
                scenes[index] = prepare(self.source[index])
            except ScenarioError as error:
                unreadable.append({"source": self.source.locate(index), "error": str(error)})
        rows: dict[int, list[Row]] = {index: [] for index in scenes}
        for name, mode, seed in itertools.product(self.policies, self.job.modes, self.job.seeds):
            results = (
                (elsewhere(index, name, mode, seed) for index in scenes)
                if elsewhere
                else self._results(name, mode, seed, list(scenes.values()))
            )
            for index, row in zip(scenes, results, strict=True):
                row.update(policy=name, mode=mode, seed=seed)
                rows[index].append(row)
        for index, scene in scenes.items():
            self._label(rows[index], index, scene)
        return Outcome([row for of_scene in rows.values() for row in of_scene], unreadable)

    def episode(self, index: int, name: str, mode: str, seed: int) -> Row:
        """The status and metrics of one episode."""
        return next(self._results(name, mode, seed, [prepare(self.source[index])]))

    def close(self) -> None:
        """Release the simulators."""
        while self._simulators:
            self._simulators.popitem()[1].close()

    def _label(self, rows: list[Row], index: int, scene: Scene) -> None:
        scenario, source = scene.scenario, self.source.locate(index)
        for row in rows:
            row.update(scenario_id=scenario.id, tags=";".join(scenario.tags), item=index, source=source)
        rows[0]["origin"] = traces.record_origin(scenario, self.source.origin(index))

    def _results(self, name: str, mode: str, seed: int, scenes: list[Scene]) -> Iterator[Row]:
        for drive in self._drives(name, mode, seed, scenes):
            yield (
                {"status": drive.status, "error": drive.error}
                if isinstance(drive, Failure)
                else self._scored(drive)
            )

    def _drives(self, name: str, mode: str, seed: int, scenes: list[Scene]) -> Iterator[Drive | Failure]:
        """Together if that gives what one at a time would, and otherwise one at a time."""
        policy = self.policies[name]
        if scenes and self.job.drives_together(name, policy):
            simulator, before = self._simulator(name, mode, self.batch_size), random_state()
            try:
                drive_to_end(simulator, policy, scenes, seed, self.job.deterministic)
            except Failure:
                pass  # alone, each scene shows whether it is to blame
            else:
                if random_state() == before:
                    yield from map(simulator.drive, range(len(scenes)))
                    return
        for scene in scenes:
            simulator = self._simulator(name, mode, 1)
            seed_everything(episode_seed(scene.scenario.id, seed))
            try:
                drive_to_end(simulator, policy, [scene], seed, self.job.deterministic)
            except Failure as failure:
                yield failure
            else:
                yield simulator.drive(0)

    def _scored(self, drive: Drive) -> Row:
        row = {
            "status": "ok",
            "plan_source": "control" if drive.planned is None or drive.traced else "trajectory",
            "trace": traces.record(drive),
        }
        try:
            values, types = measure(drive, self._metrics[drive.mode]), self._types
            return row | {key: None if value is None else types[key](value) for key, value in values.items()}
        except Exception as error:
            return row | {"status": METRIC_ERROR, "error": blame(METRIC_ERROR, error).error}

    def _simulator(self, name: str, mode: str, size: int) -> Simulator:
        of_policy = self.policies[name].env_settings
        key = (mode, size, repr(sorted(of_policy.items())))
        if key not in self._simulators:
            settings = self.job.env_settings(mode, of_policy)
            self._simulators[key] = make_simulator(settings, size, self.job.backend)
        return self._simulators[key]
