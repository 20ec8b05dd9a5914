"""`olcl eval --backend bench2drive`: routes in closed loop and clips in open loop, on several servers."""

import dataclasses
import hashlib
import queue
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from olcl_gym.agents.adapters import LEADERBOARD_PREFIXES, as_policy
from olcl_gym.agents.leaderboard import LeaderboardAgent, load_agent
from olcl_gym.agents.rollout import keeping_random_state
from olcl_gym.backends.bench2drive.installation import Installation
from olcl_gym.backends.bench2drive.live import route_file
from olcl_gym.bench2drive.routes import BenchmarkRoute, read_routes, select_routes
from olcl_gym.conventions import DT, MODES, NONREACTIVE, OPEN_LOOP, REACTIVE
from olcl_gym.envs.bench2drive import NO_NONREACTIVE
from olcl_gym.errors import OlclError, SettingsError, check_choice
from olcl_gym.eval.results import parts
from olcl_gym.eval.results.finished_run import Results
from olcl_gym.eval.results.rows import Outcome
from olcl_gym.eval.run.bench2drive.options import RunOptions
from olcl_gym.eval.run.bench2drive.outputs import RunFiles
from olcl_gym.eval.run.bench2drive.server_driver import ServerDriver, Task
from olcl_gym.eval.run.fingerprint import fingerprint
from olcl_gym.eval.run.job import Job, Work
from olcl_gym.metrics import Metric, select
from olcl_gym.metrics import bench2drive as official
from olcl_gym.metrics.official import driving_score
from olcl_gym.scenarios.readers.carla.clips import find_clips, scenario_type_of


class Bench2DriveWork(Work):
    """A task is one policy on one route or clip."""

    def __init__(self, job: Job) -> None:
        self._options = options = RunOptions.parse(job.backend_options)
        self._policies = {name: _resolve(spec) for name, spec in job.policies.items()}
        modes = _modes(job)
        clips = find_clips(job.scenarios)[: job.limit] if OPEN_LOOP in modes else []
        self._routes: list[BenchmarkRoute] = []
        self.identity = {
            f"policy {name}": _identity(job.policies[name], each) for name, each in self._policies.items()
        }
        if REACTIVE in modes:
            Installation.find(options.env.root, options.env.carla_root, options.env.python)
            self._routes = select_routes(read_routes(route_file(options.env)), options.env.route_ids)[
                : job.limit
            ]
            self.identity["the route file"] = hashlib.sha256(route_file(options.env).read_bytes()).hexdigest()
        episodes = {
            OPEN_LOOP: {clip.name: scenario_type_of(clip) for clip in clips},
            REACTIVE: {route.id: route.scenario_type for route in self._routes},
        }
        self._tasks = list(self._plan(job, {mode: episodes[mode] for mode in modes}))
        self.tasks = self.episodes = len(self._tasks)
        self.metrics = _metrics(job)
        self._job = dataclasses.replace(job, horizon=self._shared_horizon(job) if clips else job.horizon)
        self.identity |= {
            "the routes": list(episodes[REACTIVE]),
            "the clips": list(episodes[OPEN_LOOP]),
            "the horizon": self._job.horizon,
            "traffic_seed": options.env.traffic_seed,
        }
        ServerDriver(self._job, self._policies, self.metrics, options, 0, None).check(self._tasks)

    def _plan(self, job: Job, episodes: dict[str, dict[str, str]]) -> Iterator[Task]:
        """Policy by policy, since each has its own rig and so its own env."""
        for name, policy in self._policies.items():
            for mode, types in episodes.items():
                if mode == OPEN_LOOP or not getattr(
                    policy, "privileged", False
                ):  # CARLA has no log to follow
                    first = len(episodes.get(OPEN_LOOP, ())) * (mode == REACTIVE)
                    for seed in job.seeds:
                        for item, (id, scenario_type) in enumerate(types.items(), first):
                            yield Task(name, mode, id, seed, scenario_type, item)

    def _shared_horizon(self, job: Job) -> float:
        """No longer than the shortest plan, so that every policy's open-loop metrics exist and compare."""
        horizons = [job.horizon]
        for policy in self._policies.values():
            if isinstance(policy, LeaderboardAgent):
                horizons.append(policy.settings.plan_points * policy.settings.plan_interval)
            elif policy.env_settings.get("action") == "trajectory":
                horizons.append(job.env_settings(OPEN_LOOP, policy.env_settings).plan_length * DT)
        return round(min(horizons), 1)

    def run(self, tasks: Collection[int], save: Callable[[int, Outcome], None], folder: Path) -> None:
        """Episodes that failed to run are done again, as the evaluator's own resume does them."""
        self._files = RunFiles(folder / "bench2drive", list(self._policies))
        waiting: queue.SimpleQueue[int] = queue.SimpleQueue()
        for number in range(self.tasks):
            if number in tasks or parts.read_part(folder, number)["status"][0].as_py() != "ok":
                waiting.put(number)
        errors: list[BaseException] = []
        workers = [
            ServerDriver(self._job, self._policies, self.metrics, self._options, number, self._files)
            for number in range(len(self._options.places))
        ]

        def work(worker: ServerDriver) -> None:
            try:
                for number in _drained(waiting):
                    save(number, Outcome([worker.run(self._tasks[number])]))
                    worker.raise_if_broken()
            except BaseException as error:  # the other servers carry on
                errors.append(error)
            finally:
                worker.close()

        with keeping_random_state():
            _side_by_side(work, workers)
        # A server that gave up is no fault of the run's if the others did the rest.
        for error in errors:
            if len(errors) == len(workers) or not isinstance(error, OlclError):
                raise error

    def finish(self, results: Results) -> None:
        """Write the official scores and the picture of the worst failure."""
        if self._routes:
            env = self._options.env
            self._files.write_scores(
                self._routes, env.maps or Installation.find(env.root, env.carla_root, env.python).carla_root
            )


def _drained(waiting: queue.SimpleQueue) -> Iterator[int]:
    while True:
        try:
            yield waiting.get_nowait()
        except queue.Empty:
            return


def _side_by_side(work: Callable[[ServerDriver], None], workers: list[ServerDriver]) -> None:
    if len(workers) == 1:  # in this thread, Ctrl-C interrupts even a town that is loading
        return work(workers[0])
    threads = [threading.Thread(target=work, args=[worker], daemon=True) for worker in workers]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        for worker in workers:
            worker.cancelled = True
    return None


def _metrics(job: Job) -> list[Metric]:
    """The official figures, and not our likenesses of them unless those were asked for by name."""
    chosen = [
        metric
        for metric in job.chosen_metrics()
        if metric.family != driving_score.FAMILY or {metric.name, metric.family} & set(job.metrics)
    ]
    return list(dict.fromkeys([*select([official.FAMILY]), *chosen]))


def _modes(job: Job) -> list[str]:
    """Left to the default, the modes are those that there is something to run in."""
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


def _resolve(spec: Any) -> Any:
    if isinstance(spec, str) and ":" in spec and spec.partition(":")[0] in LEADERBOARD_PREFIXES:
        return load_agent(spec)
    return spec if isinstance(spec, LeaderboardAgent) else as_policy(spec)


def _identity(spec: Any, policy: Any) -> str:
    if isinstance(policy, LeaderboardAgent):
        settings = dataclasses.replace(policy.settings, timeout=0, log=None)
        return fingerprint(repr(settings), SimpleNamespace(files=policy.files))
    return fingerprint(spec, policy)
