"""Drive episodes on one Bench2Drive server, and turn each into a row, whatever goes wrong."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from olcl_gym.agents.policy import Policy
from olcl_gym.agents.rollout import (
    INVALID_ACTION,
    SIMULATOR_ERROR,
    Failure,
    blame,
    drive_to_end,
    episode_seed,
    seed_everything,
)
from olcl_gym.backends.bench2drive.evaluator import SIMULATION_CRASHED, unscored_record
from olcl_gym.backends.bench2drive.processes import ProcessError
from olcl_gym.bench2drive.routes import BenchmarkRoute
from olcl_gym.conventions import DT, OPEN_LOOP
from olcl_gym.envs.bench2drive import Bench2DriveEnv
from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.eval.results.rows import Row
from olcl_gym.eval.run.bench2drive.options import Place, RunOptions
from olcl_gym.eval.run.bench2drive.outputs import RunFiles
from olcl_gym.eval.run.evaluator import episode_row, policy_timer
from olcl_gym.eval.run.job import Job, Variant
from olcl_gym.metrics import Metric
from olcl_gym.metrics.bench2drive import record_values
from olcl_gym.scenarios.readers.carla.builder import tags_of
from olcl_gym.sim.drive import Drive
from olcl_gym.watchdog import Watchdog

MOST_LOST_ROUTES = 3  # in a row, each after all its retries: then the server itself is at fault


@dataclass(frozen=True)
class Task:
    """One policy's episode on one route or clip."""

    policy: str
    mode: str
    episode: str  # a route's id or a clip's name
    seed: int  # the repetition
    scenario_type: str
    item: int  # the route's or clip's number in the run
    route: BenchmarkRoute | None  # None for a clip
    variant: Variant = field(default_factory=dict)

    def labelled(self, row: Row, files: RunFiles, record: dict[str, Any] | None, drive: Drive | None) -> Row:
        """The whole row. A route also gets its official record saved, which by default is a crash's."""
        keys = {"policy": self.policy, "mode": self.mode, "scenario_id": self.episode, "seed": self.seed}
        keys |= {"item": self.item, "tags": ";".join(tags_of(self.scenario_type)), **self.variant}
        if self.route is None:
            return keys | row
        record = record or unscored_record(self.route, SIMULATION_CRASHED)
        files.save_route(self.policy, self.episode, self.seed, record, drive)
        return keys | record_values(record) | row


@dataclass(eq=False)
class ServerDriver:
    """Drives in one place. It keeps one policy's env open at a time, since each has its own rig."""

    options: RunOptions
    place: Place
    files: RunFiles | None  # None while only checking
    job: Job
    policies: Mapping[str, Policy]
    metrics: Sequence[Metric]
    watchdog: Watchdog

    def __post_init__(self) -> None:
        self._opened: tuple[str, str] | None = None
        self._env: Bench2DriveEnv | None = None
        self._lost: list[str] = []

    def check(self, pairs: Iterable[tuple[str, str]]) -> tuple[float, dict[tuple[str, str], Variant]]:
        """Raise now, and not hours into the run, if a policy does not load or does not fit its mode.

        Returns the horizon, cut to the shortest open-loop plan so that all policies' metrics compare, and
        the variant of each policy and mode.
        """
        horizon, variants = self.job.horizon, {}
        for name, mode in pairs:
            try:
                settings = self._open(name, mode).settings
            except OlclError as error:
                raise SettingsError(f"Cannot run {name} in {mode}: {error}") from error
            if mode == OPEN_LOOP and settings.action == "trajectory":
                horizon = min(horizon, round(settings.plan_length * DT, 1))
            (variants[name, mode],) = self.job.variants(mode, self._policy.env_settings)
        return horizon, variants

    def run(self, task: Task) -> Row:
        """The task's row. A route on which the simulator fails is tried again on a new server."""
        assert self.files
        env = self._open(task.policy, task.mode)
        for _ in range(1 + self.options.retries if task.route else 1):
            result = self._attempt(env, task)
            if isinstance(result, Drive) or result.status != SIMULATOR_ERROR:
                break
            error = result.error
        else:
            if task.route:
                self._lost.append(error)
            return task.labelled(episode_row(result, self.metrics), self.files, None, None)
        drive = result if isinstance(result, Drive) else env.drive()
        self._lost, outcome = [], env.backend.outcome(0)
        row = {"error": outcome.get("warning")} | episode_row(result, self.metrics, scenario=True)
        return task.labelled(row, self.files, outcome.get("record"), drive)

    def raise_if_broken(self) -> None:
        """Raise an error if the server has lost too many routes in a row."""
        if len(self._lost) >= MOST_LOST_ROUTES:
            raise ProcessError(
                f"The simulator failed on {len(self._lost)} routes in a row. Fix it (try `olcl doctor`) and "
                f"run the same command with --resume, which keeps the finished routes. {self._lost[-1]}"
            )

    def close(self) -> None:
        """End the server, the evaluator, any process of the policy's, and the watchdog."""
        self._close_env(keep_policy=False)
        self.watchdog.close()

    def _attempt(self, env: Bench2DriveEnv, task: Task) -> Drive | Failure:
        try:
            scene = env.backend.begin(0, task.episode)
        except Exception as error:
            return blame(SIMULATOR_ERROR, error)
        seed_everything(episode_seed(task.episode, task.seed))
        timer = policy_timer(self.watchdog, self.job, task.policy, task.mode, [task.episode])
        job, rollouts = self.job, self.job.plan_source == "rollout"
        try:
            drives = drive_to_end(
                env.simulator, self._policy, [scene], task.seed, job.deterministic, timer, rollouts
            )
        except Failure as failure:
            if failure.status != SIMULATOR_ERROR:
                env.abandon()
            return failure
        if crash := env.backend.outcome(0).get("failure"):
            return Failure(SIMULATOR_ERROR, crash)
        if env.backend.extras(0).get("plans_by_step") == {}:
            return Failure(INVALID_ACTION, "The policy made no plan at any frame.")
        return next(drives)

    def _open(self, name: str, mode: str) -> Bench2DriveEnv:
        if self._env and self._opened == (name, mode):
            return self._env
        self._close_env(keep_policy=self._opened is not None and self._opened[0] == name)
        self._opened, self._policy = (name, mode), self.policies[name]
        if mode == OPEN_LOOP and self._policy.env_settings.get("action") == "pedals":
            # Pedals make no plan without CARLA's physics, so such a policy must offer its own.
            self._policy = getattr(self._policy, "planner", self._policy)
        env = self._env = Bench2DriveEnv(**self._env_arguments(name, mode))
        self._policy.attach(env.simulator)
        return env

    def _env_arguments(self, name: str, mode: str) -> dict[str, Any]:
        of_policy = self._policy.env_settings
        (variant,) = self.job.variants(mode, of_policy)
        settings = self.job.env_settings(mode, of_policy, variant)
        arguments = {**vars(self.options.env), **vars(settings), **of_policy}
        arguments |= {
            "scenarios": self.job.scenarios,
            "server": self.place.server,
            "gpu": self.place.gpu or 0,
        }
        if self.files:
            arguments |= {"logs": self.files.logs(name), "keep_front_camera": True}
            arguments["record_clips"] = self.files.clips(name) if self.options.record_clips else None
        return arguments

    def _close_env(self, keep_policy: bool) -> None:
        if self._env:
            self._env.close()
        if self._opened and not keep_policy and (close := getattr(self._policy, "close", None)):
            close()
        self._env = self._opened = None
