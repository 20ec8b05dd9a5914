"""Drive episodes on one Bench2Drive server, and turn each into a row, whatever goes wrong."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from olcl_gym.agents.callables import ActionError
from olcl_gym.agents.leaderboard import LeaderboardAgent
from olcl_gym.agents.rollout import (
    INVALID_ACTION,
    POLICY_ERROR,
    SIMULATOR_ERROR,
    Failure,
    blame,
    episode_seed,
    seed_everything,
)
from olcl_gym.backends.bench2drive.evaluator import SIMULATION_CRASHED, unscored_record
from olcl_gym.backends.bench2drive.live import LiveBackend
from olcl_gym.backends.bench2drive.processes import ProcessError
from olcl_gym.conventions import OPEN_LOOP
from olcl_gym.envs.bench2drive import Bench2DriveEnv
from olcl_gym.errors import OlclError, SettingsError, describe
from olcl_gym.eval.results import traces
from olcl_gym.eval.results.rows import Row
from olcl_gym.eval.run.bench2drive.options import RunOptions
from olcl_gym.eval.run.bench2drive.outputs import RunFiles
from olcl_gym.eval.run.evaluator import METRIC_ERROR
from olcl_gym.eval.run.job import Job
from olcl_gym.metrics import Metric, measure
from olcl_gym.metrics.bench2drive import record_values
from olcl_gym.scenarios.readers.carla.builder import tags_of

MOST_LOST_ROUTES = 3  # in a row, each after all its retries: then the server itself is at fault


@dataclass(frozen=True)
class Task:
    policy: str
    mode: str
    episode: str  # a route's id or a clip's name
    seed: int  # the repetition
    scenario_type: str
    item: int  # the route's or clip's number in the run


@dataclass(eq=False)
class ServerDriver:
    """Keeps one policy and its env at a time. Policies are copied if workers run side by side."""

    job: Job
    policies: Mapping[str, Any]
    metrics: Sequence[Metric]
    options: RunOptions
    number: int  # of its place among the options'
    files: RunFiles | None  # None while only checking
    cancelled: bool = False

    def __post_init__(self) -> None:
        self.place = self.options.places[self.number]
        self._opened: tuple[str, str] | None = None
        self._agent: LeaderboardAgent | None = None
        self._env: Bench2DriveEnv | None = None
        self._lost: list[str] = []

    def check(self, tasks: Iterable[Task]) -> None:
        """Raise now, and not hours into the run, if a policy does not load or does not fit a mode."""
        for name, mode in dict.fromkeys((task.policy, task.mode) for task in tasks):
            try:
                self._open(name, mode)
            except OlclError as error:
                self.close()
                raise SettingsError(f"Cannot run {name} in {mode}: {error}") from error
        self.close()

    def run(self, task: Task) -> Row:
        """The task's row. A route on which the simulator fails is tried again on a new server."""
        assert self.files
        keys = {"policy": task.policy, "mode": task.mode, "scenario_id": task.episode, "seed": task.seed}
        row = keys | {"item": task.item, "tags": ";".join(tags_of(task.scenario_type))}
        env = self._open(task.policy, task.mode)
        live = env.backend if isinstance(env.backend, LiveBackend) else None
        for _ in range(1 + self.options.retries if live else 1):
            status, error, outcome = self._attempt(env, task)
            if status != SIMULATOR_ERROR:
                break
        drive = None if status == SIMULATOR_ERROR else env.drive()
        if live:
            self._lost = [*self._lost, error] if drive is None else []
            record = outcome.get("record") or unscored_record(live.routes[task.episode], SIMULATION_CRASHED)
            self.files.save_route(task.policy, task.episode, task.seed, record, drive)
            row |= record_values(record)
        if drive is None or status != "ok":
            return row | {"status": status, "error": error}
        row |= {
            "status": status,
            "error": outcome.get("warning"),
            # A hosted agent drives by its controls, but what open loop scores is its own plan.
            "plan_source": None if live else "control" if drive.planned is None else "trajectory",
            "trace": traces.record(drive, scenario=True),
        }
        try:
            return row | measure(drive, self.metrics)
        except Exception as fault:  # of a user's metric
            return row | {"status": METRIC_ERROR, "error": describe(fault)}

    def raise_if_broken(self) -> None:
        if len(self._lost) >= MOST_LOST_ROUTES:
            raise ProcessError(
                f"The simulator failed on {len(self._lost)} routes in a row. Fix it (try `olcl doctor`) "
                f"and run the same command, which keeps the finished routes. {self._lost[-1]}"
            )

    def _attempt(self, env: Bench2DriveEnv, task: Task) -> tuple[str, str, dict[str, Any]]:
        """The status, the error, and what the env says of the route."""
        try:
            outcome = self._drive(env, task)
        except Failure as failure:
            return failure.status, failure.error, {} if failure.status == SIMULATOR_ERROR else env.abandon()
        if "failure" in outcome:
            return SIMULATOR_ERROR, outcome["failure"], outcome
        if env.backend.extras(0).get("plans_by_step") == {}:
            return INVALID_ACTION, "The policy made no plan at any frame.", outcome
        return "ok", "", outcome

    def _drive(self, env: Bench2DriveEnv, task: Task) -> dict[str, Any]:
        status, state, starts = SIMULATOR_ERROR, None, np.ones(1, bool)
        try:
            observation, _ = env.reset(options={"scenario": task.episode})
            seed_everything(episode_seed(task.episode, task.seed))
            while not self.cancelled:
                status = POLICY_ERROR
                action, state = self._policy.predict(observation, state, starts, self.job.deterministic)
                status, starts = SIMULATOR_ERROR, np.zeros(1, bool)
                observation, _, terminated, truncated, info = env.step(_checked(env, action))
                if terminated or truncated:
                    return info
        except ActionError as error:
            raise Failure(INVALID_ACTION, str(error)) from error
        except OlclError as error:
            raise Failure(status, str(error)) from error
        except (Exception, SystemExit) as error:
            raise blame(status, error) from error
        raise KeyboardInterrupt

    def _open(self, name: str, mode: str) -> Bench2DriveEnv:
        if self._env and self._opened == (name, mode):
            return self._env
        if self._env:
            self._env.close()
        if self._opened is None or self._opened[0] != name:
            self.close()
            self._source = self._own_copy(name)
        self._policy = self._source.planner if self._agent and mode == OPEN_LOOP else self._source
        env = self._env = Bench2DriveEnv(**self._env_arguments(name, mode))
        if not self._agent:
            self._policy.attach(env)
        self._opened = name, mode
        return env

    def _own_copy(self, name: str) -> Any:
        policy = self.policies[name]
        if not isinstance(policy, LeaderboardAgent):
            return copy.deepcopy(policy) if len(self.options.places) > 1 else policy
        settings, gpu = policy.settings, self.place.gpu
        variables = {**({} if gpu is None else {"CUDA_VISIBLE_DEVICES": str(gpu)}), **settings.variables}
        log = settings.log
        if log is None and self.files:
            log = self.files.logs(name) / f"agent_{self.number}.log"
        self._agent = LeaderboardAgent(dataclasses.replace(settings, variables=variables, log=log))
        return self._agent

    def _env_arguments(self, name: str, mode: str) -> dict[str, Any]:
        of_policy = self._policy.env_settings
        arguments = {**vars(self.options.env), **vars(self.job.env_settings(mode, of_policy)), **of_policy}
        arguments |= {
            "scenarios": self.job.scenarios,
            "server": self.place.server,
            "gpu": self.place.gpu or 0,
        }
        if self.files:
            arguments |= {"logs": self.files.logs(name), "keep_front_camera": True}
            arguments["record_clips"] = self.files.clips(name) if self.options.record_clips else None
        return arguments

    def close(self) -> None:
        """End the server, the evaluator and the agent."""
        for owned in (self._env, self._agent):
            if owned:
                owned.close()
        self._env = self._agent = self._opened = None


def _checked(env: Bench2DriveEnv, action: Any) -> Any:
    """Apply the action to the world only, which shows whether it is one, before the simulator moves."""
    try:
        env.simulator.action.apply(env.simulator.world, np.asarray(action)[None])
    except (ValueError, TypeError) as error:
        raise ActionError(str(error)) from error
    return action
