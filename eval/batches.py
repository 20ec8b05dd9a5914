"""Drive and score one batch of scenes with every policy, in every mode."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from olcl_gym.agents.baselines import BASELINES
from olcl_gym.agents.plain import describe
from olcl_gym.agents.policy import Policy
from olcl_gym.envs.simulator import Simulator
from olcl_gym.errors import ScenarioError, SettingsError
from olcl_gym.eval import traces
from olcl_gym.eval.driving import (
    Failure,
    drive_to_end,
    episode_seed,
    make_simulator,
    random_state,
    seed_everything,
)
from olcl_gym.eval.job import Job, Outcome, Row
from olcl_gym.metrics import Metric, measure
from olcl_gym.scenarios import ScenarioSource
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.scene import Scene

METRIC_ERROR = "metric_error"
_CONVERSIONS = {"number": float, "flag": float, "text": str}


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
        self._simulators: dict[tuple, Simulator] = {}
        self._alone = {
            name
            for name, policy in policies.items()
            if not getattr(policy, "batched", True) or not (job.deterministic or self._baseline(name))
        }

    def check(self) -> None:
        """Raise a `SettingsError` now if a policy does not fit the backend."""
        for (name, policy), mode in itertools.product(self.policies.items(), self.job.modes):
            if policy.env_settings.get("observation") == "sensors":
                raise SettingsError(f"{name} needs cameras, which only --backend bench2drive has.")
            try:
                policy.attach(self._simulator(name, mode, 1 if name in self._alone else self.batch_size))
            except SettingsError as error:
                raise SettingsError(f"Cannot run {name}: {error}") from error

    def run(self, indices: Sequence[int]) -> Outcome:
        """The rows of these scenes: by scene, then policy, mode and seed."""
        scenes, unreadable = {}, []
        for index in indices:
            try:
                scenes[index] = prepare(self.source[index])
            except ScenarioError as error:
                unreadable.append({"source": self.source.locate(index), "error": str(error)})
        rows: dict[int, list[Row]] = {index: [] for index in scenes}
        for name, mode, seed in itertools.product(self.policies, self.job.modes, self.job.seeds):
            results = self._drives(name, mode, seed, list(scenes.values()))
            for (index, scene), result in zip(scenes.items(), results, strict=True):
                keys = {"policy": name, "mode": mode, "scenario_id": scene.scenario.id, "seed": seed}
                origin = {"tags": ";".join(scene.scenario.tags), "item": index}
                rows[index].append(keys | origin | self._scored(name, result))
        return Outcome([row for of_scene in rows.values() for row in of_scene], unreadable)

    def close(self) -> None:
        """Release the simulators."""
        while self._simulators:
            self._simulators.popitem()[1].close()

    def _drives(self, name: str, mode: str, seed: int, scenes: list[Scene]) -> Iterator[Drive | Failure]:
        """Together if that gives what one at a time would, and otherwise one at a time."""
        policy = self.policies[name]
        if scenes and name not in self._alone:
            simulator, before = self._simulator(name, mode, self.batch_size), random_state()
            try:
                drive_to_end(simulator, policy, scenes, seed, self.job.deterministic)
            except Failure:
                pass  # alone, each scene shows whether it is to blame
            else:
                if random_state() == before:
                    yield from map(simulator.drive, range(len(scenes)))
                    return
                self._alone.add(name)
        for scene in scenes:
            simulator = self._simulator(name, mode, 1)
            seed_everything(episode_seed(scene.scenario.id, seed))
            try:
                drive_to_end(simulator, policy, [scene], seed, self.job.deterministic)
            except Failure as failure:
                yield failure
            else:
                yield simulator.drive(0)

    def _scored(self, name: str, drive: Drive | Failure) -> Row:
        if isinstance(drive, Failure):
            return dict(zip(("status", "error"), drive.args, strict=True))
        try:
            values = measure(drive, self._metrics[drive.mode])
        except Exception as error:
            return {"status": METRIC_ERROR, "error": describe(error)}
        kind = traces.STATES
        if self.job.backend == "builtin" and isinstance(self.job.traffic, str):
            kind = traces.BASELINE if self._baseline(name) else traces.COMMANDS
        return {
            "status": "ok",
            "plan_source": "control" if drive.planned is None else "trajectory",
            "trace": traces.record(drive, kind, baseline=self._baseline(name)),
            **values,
        }

    def _baseline(self, name: str) -> str:
        spec = self.job.policies[name]
        return spec if isinstance(spec, str) and spec in BASELINES else ""

    def _simulator(self, name: str, mode: str, size: int) -> Simulator:
        of_policy = self.policies[name].env_settings
        key = (mode, size, repr(sorted(of_policy.items())))
        if key not in self._simulators:
            settings = self.job.env_settings(mode, of_policy)
            self._simulators[key] = make_simulator(settings, size, self.job.backend, self.job.backend_options)
        return self._simulators[key]
