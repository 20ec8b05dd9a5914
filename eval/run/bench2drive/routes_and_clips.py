"""`olcl eval --backend bench2drive`: routes in closed loop and clips in open loop, on several servers."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from olcl_gym.agents.adapters import LEADERBOARD_PREFIXES, as_policy
from olcl_gym.agents.leaderboard import load_agent
from olcl_gym.agents.policy import Policy
from olcl_gym.agents.rollout import keeping_random_state
from olcl_gym.backends.bench2drive.evaluator import unscored_record
from olcl_gym.backends.bench2drive.installation import Installation
from olcl_gym.backends.bench2drive.live import route_file
from olcl_gym.bench2drive.routes import BenchmarkRoute, read_routes, select_routes
from olcl_gym.conventions import MODES, NONREACTIVE, OPEN_LOOP, REACTIVE
from olcl_gym.envs.bench2drive import NO_NONREACTIVE
from olcl_gym.errors import OlclError, SettingsError, check_choice
from olcl_gym.eval.results.finished_run import Results
from olcl_gym.eval.results.rows import Outcome
from olcl_gym.eval.run.bench2drive.options import Place, RunOptions
from olcl_gym.eval.run.bench2drive.outputs import RunFiles
from olcl_gym.eval.run.bench2drive.server_driver import ServerDriver, Task
from olcl_gym.eval.run.evaluator import death_row
from olcl_gym.eval.run.job import Job, Variant, Work
from olcl_gym.eval.run.workers import recipe
from olcl_gym.metrics import Metric, select
from olcl_gym.metrics import bench2drive as official
from olcl_gym.metrics.official import driving_score, two_stage
from olcl_gym.processes import LocalProcess, Pool, Worker, WorkerDied
from olcl_gym.scenarios.readers.carla.clips import find_clips, scenario_type_of
from olcl_gym.watchdog import Watchdog

AGENT_CRASHED = "Failed - Agent crashed"
_CLOSING_SECONDS = 30  # that a worker gets to leave its route, and to let an agent clean up


class Bench2DriveWork(Work):
    """A task is one policy on one route or clip. Each server has a process, and so its own random state."""

    def __init__(self, job: Job) -> None:
        if job.gpus_per_worker:
            raise SettingsError(
                "Bench2Drive shares GPUs by --gpus: 0,0 puts two servers and agents on GPU 0."
            )
        if job.tags or job.ids is not None:
            raise SettingsError(
                "Bench2Drive chooses its routes by --route-ids or --sample, not --tag or --ids."
            )
        if len(job.traffic) > 1:
            raise SettingsError("CARLA drives Bench2Drive's traffic, so --traffic does not apply.")
        if len(job.replan_every) > 1:
            raise SettingsError(
                "Bench2Drive's official results hold one drive for each route. Give --replan-every one "
                "value, and compare several runs with `olcl report`."
            )
        self._job = job
        self._options = options = RunOptions.parse(job.backend_options)
        self.policies = {name: _load(spec) for name, spec in job.policies.items()}
        self.metrics = _metrics(job)
        modes = _modes(job)
        clips = find_clips(job.scenarios)[: job.limit] if OPEN_LOOP in modes else []
        self._routes: list[BenchmarkRoute] = []
        # As hashes, since an agent's variables may hold secrets.
        self.identity = {
            f"the settings of {name}": hashlib.sha256(ascii(identity).encode()).hexdigest()
            for name, policy in self.policies.items()
            if (identity := getattr(policy, "identity", None))
        }
        if REACTIVE in modes:
            Installation.find(options.env.root, options.env.carla_root, options.env.python)
            self._routes = select_routes(read_routes(route_file(options.env)), options.env.route_ids)[
                : job.limit
            ]
            self.identity["the route file"] = hashlib.sha256(route_file(options.env).read_bytes()).hexdigest()
        self._tasks = list(self._plan(clips))
        self.tasks = self.episodes = len(self._tasks)
        self._needs_workers = bool(
            len(options.places) > 1 or options.places[0].gpu is not None or job.timeout
        )
        horizon, variants = self._check()
        self._job = dataclasses.replace(job, horizon=horizon)
        self._tasks = [
            dataclasses.replace(task, variant=variants[task.policy, task.mode]) for task in self._tasks
        ]
        self.identity |= {
            "the routes": [route.id for route in self._routes],
            "the clips": [clip.name for clip in clips],
            "the horizon": self._job.horizon,
            "traffic_seed": options.env.traffic_seed,
        }

    def run(self, tasks: Collection[int], save: Callable[[int, Outcome], None], folder: Path) -> None:
        self._files = files = RunFiles(folder / "bench2drive", list(self.policies))
        if not self._needs_workers:
            with keeping_random_state(), self._driver_here(files) as driver:
                for number in tasks:
                    save(number, Outcome([driver.run(self._tasks[number])]))
                    driver.raise_if_broken()
            return
        with Pool() as pool:
            for place in self._options.places[: len(tasks)]:
                pool.add(*self._worker_for(place, files))
            for future in [pool.submit(functools.partial(self._run_task, each, save)) for each in tasks]:
                pool.result(future)

    def finish(self, results: Results) -> None:
        """Write the official scores and the picture of the worst failure."""
        if self._routes:
            env = self._options.env
            self._files.write_scores(
                self._routes, env.maps or Installation.find(env.root, env.carla_root, env.python).carla_root
            )

    def _plan(self, clips: list[Path]) -> Iterator[Task]:
        """The tasks, policy by policy, since each has its own rig and so its own env."""
        for name, policy in self.policies.items():
            for seed in self._job.seeds:
                for item, clip in enumerate(clips):
                    yield Task(name, OPEN_LOOP, clip.name, seed, scenario_type_of(clip), item, None)
            for seed in () if policy.privileged else self._job.seeds:  # CARLA has no log to follow
                for item, route in enumerate(self._routes, len(clips)):
                    yield Task(name, REACTIVE, route.id, seed, route.scenario_type, item, route)

    def _check(self) -> tuple[float, dict[tuple[str, str], Variant]]:
        """`ServerDriver.check`, where the policies will run. An agent must load to tell its settings."""
        pairs = list(dict.fromkeys((task.policy, task.mode) for task in self._tasks))
        if not self._needs_workers:
            with self._driver_here(None) as driver:
                return driver.check(pairs)
        worker = Worker(*self._worker_for(self._options.places[0], None))
        try:
            return worker.call("check", pairs)
        except WorkerDied as death:
            raise OlclError(f"A worker process died ({death}) as it loaded the policies.") from None
        finally:
            worker.process.stop()

    def _run_task(self, number: int, save: Callable[[int, Outcome], None], worker: Worker) -> None:
        task = self._tasks[number]
        try:
            row = worker.call("run", task)
        except WorkerDied as death:
            worker.make_ready()  # raises if it died because the run was stopped, which is no episode's fault
            record = unscored_record(task.route, AGENT_CRASHED) if task.route else None
            row = task.labelled(death_row(death, self._job), self._files, record, None)
        save(number, Outcome([row]))
        try:
            worker.call("raise_if_broken")
        except OlclError as error:  # the other servers carry on
            worker.retired_for = error

    def _driver_here(self, files: RunFiles | None) -> contextlib.closing[ServerDriver]:
        options, job = self._options, self._job
        driver = ServerDriver(options, options.places[0], files, job, self.policies, self.metrics, Watchdog())
        return contextlib.closing(driver)

    def _worker_for(self, place: Place, files: RunFiles | None) -> tuple[LocalProcess, bytes]:
        variables = {} if place.gpu is None else {"CUDA_VISIBLE_DEVICES": str(place.gpu)}
        make = functools.partial(ServerDriver, self._options, place, files)
        process = LocalProcess(variables=variables, grace=_CLOSING_SECONDS)
        return process, recipe(self._job, self.policies, self.metrics, make, _load)


def _metrics(job: Job) -> list[Metric]:
    """The official figures. Our own driving score, which imitates them, is left out unless it was named."""
    if any(metric.family == two_stage.FAMILY for metric in job.chosen_metrics()):
        raise SettingsError(
            "The two-stage score moves the ego off its log, where a clip has no camera frames. For a policy "
            "that needs none, evaluate the clips on the builtin backend."
        )
    chosen = [
        metric
        for metric in job.chosen_metrics()
        if metric.family != driving_score.FAMILY or {metric.name, metric.family} & set(job.metrics)
    ]
    return list(dict.fromkeys([*select([official.FAMILY]), *chosen]))


def _modes(job: Job) -> list[str]:
    """The modes to run. By default they are reactive, and open loop too if there are clips."""
    has_clips = job.scenarios != "builtin"
    if job.modes == MODES:
        return [OPEN_LOOP, REACTIVE] if has_clips else [REACTIVE]
    for mode in job.modes:
        check_choice("mode", mode, MODES)
    if OPEN_LOOP in job.modes and not has_clips:
        raise SettingsError("Open loop replays Bench2Drive clips: give their folder as --scenarios.")
    if NONREACTIVE in job.modes:
        raise SettingsError(NO_NONREACTIVE)
    return list(job.modes)


def _load(spec: Any) -> Policy:
    is_agent = isinstance(spec, str) and ":" in spec and spec.partition(":")[0] in LEADERBOARD_PREFIXES
    return load_agent(spec) if is_agent else as_policy(spec)
