"""`evaluate`: policies × modes × scenes, into a table and a run folder."""

import dataclasses
import os
import pkgutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from olcl_gym.backends import BACKENDS
from olcl_gym.conventions import DT, MODES
from olcl_gym.engine.settings import names_in
from olcl_gym.errors import SettingsError, check_choice, check_count
from olcl_gym.eval.results.finished_run import Results, load_run
from olcl_gym.eval.results.folder import RUN_FOLDER
from olcl_gym.eval.run.job import (
    Job,
    Work,
    chosen_intervals,
    chosen_modes,
    chosen_seeds,
    listed,
    named_policies,
    under_protocol,
)
from olcl_gym.eval.run.logged_scenes import SceneWork
from olcl_gym.eval.run.saving import SavedRun
from olcl_gym.files import claim

# Backends that bring their own episodes: each is a `Work`, made from the `Job`.
OWN_EPISODES = {"bench2drive": "olcl_gym.eval.run.bench2drive.routes_and_clips:Bench2DriveWork"}


def evaluate(
    policies: Any = None,
    scenarios: Any = "builtin",
    *,
    modes: str | Iterable[str] = MODES,
    backend: str = "builtin",
    seeds: int | Iterable[int] = 1,
    out: str | os.PathLike | None = None,
    metrics: str | Iterable[str] | None = None,
    agents: str = "ego",
    protocol: str | None = None,
    traffic: Any = None,
    horizon: float | None = None,
    duration: float | None = None,
    plan_source: str = "rollout",
    replan_every: float | Iterable[float] | str = DT,
    latency: float = 0.0,
    controller: str | None = None,
    perception_noise: tuple[float, float, float] = (0.0, 0.0, 0.0),
    drop_objects: float = 0.0,
    occlusion: bool = False,
    stop_on_failure: bool = False,
    start_noise: tuple[float, float, float] = (0.0, 0.0, 0.0),
    deterministic: bool = True,
    start_step: int | None = None,
    tags: str | Iterable[str] = (),
    ids: Any = None,
    limit: int | None = None,
    backend_options: Mapping[str, Any] | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    timeout: float | None = None,
    gpus_per_worker: float = 0,
    resume: bool = False,
    overwrite: bool = False,
    report: bool = True,
    videos: int = 3,
    progress: bool = True,
) -> Results:
    """Run every policy in every mode on every scene. `log_replay` always takes part.

    Args:
        policies: One policy, a list, or a dict by name, of anything that `as_policy` takes. By default, all
            the baselines.
        scenarios: Anything that `open_scenarios` takes.
        modes: Any of "open_loop", "nonreactive" and "reactive".
        backend: "builtin", "waymax" or "bench2drive".
        seeds: How many times to drive each scene, or the seeds themselves.
        out: The run folder. One that holds a run needs `resume` or `overwrite`. By default nothing is saved.
        metrics: Metrics or families, by name. "default" is all but the opt-in families, such as "wosac".
        agents: "all" has the policy drive every vehicle that moves, and gives each a row.
        protocol: "nuplan" sets the controller, traffic, horizon and duration of nuPlan's own episodes.
        traffic: Who drives the others in `reactive`, as for an env. By default, "faithful". A list is
            one model, a mix of those policies. With a dict of models by name, each is driven in turn.
        horizon: Seconds over which open loop scores a plan. By default, 4.
        duration: Seconds after which an episode ends, if its log has not ended by then.
        plan_source: How open loop gets plans from a policy that returns commands. "rollout" lets it drive
            in a forecast from the present, and "control" traces its commands without feedback.
        replan_every: Seconds for which closed loop follows a plan. With several values, each policy that
            returns plans drives at each. A policy that returns commands is asked at every step.
        latency: Seconds after which a plan or a command takes effect in closed loop.
        controller: What follows plans in closed loop: our "default", nuPlan's "lqr", or "perfect".
        perception_noise: Standard deviations of the errors in observed objects: m, rad, and m/s.
        drop_objects: The chance that an object is missing from one observation.
        occlusion: Whether observations leave out objects that vehicles hide.
        stop_on_failure: End an episode at an at-fault collision or off the road, and not at the log's end.
        start_noise: Largest random shift of the ego's start in closed loop: m sideways, rad, and m/s.
        deterministic: What `predict` is told.
        start_step: The log step at which policies take over. By default, each scenario's own.
        tags: Use only the scenes that have all of these tags.
        ids: Use only the scenes whose ids are in this list, or in the file that it names.
        limit: Use only this many scenes, from the first.
        backend_options: Keyword arguments for the backend.
        batch_size: Scenes that are driven, and saved, together.
        workers: Processes that drive. By default, as many as pay if all policies are baselines or files.
        ray: The address of a Ray cluster to drive on, with `workers` actors or else one for each CPU.
        timeout: Seconds after which a policy that has not returned an action fails its episode.
        gpus_per_worker: The GPUs that each worker gets. A fraction lets several workers share one.
        resume: Go on with the run that `out` holds, if any, and retry its episodes that failed to run.
        overwrite: Replace the run that `out` holds, once the new one is under way.
        report: Whether `out` also gets the report and TensorBoard's logs.
        videos: How many videos those get.
        progress: Whether to show a progress bar, and print the summary.
    """
    check_choice("backend", backend, [*BACKENDS, *OWN_EPISODES])
    check_count("workers", workers)
    job = Job(
        policies=named_policies(policies),
        scenarios=list(scenarios) if isinstance(scenarios, Iterator) else scenarios,
        modes=chosen_modes(modes),
        seeds=chosen_seeds(seeds),
        backend=backend,
        backend_options=dict(backend_options or {}),
        metrics=listed("metrics", "default" if metrics is None else metrics),
        agents=agents,
        protocol=protocol,
        plan_source=plan_source,
        replan_every=chosen_intervals(replan_every),
        latency=latency,
        perception_noise=perception_noise,
        drop_objects=drop_objects,
        occlusion=occlusion,
        start_noise=start_noise,
        deterministic=deterministic,
        start_step=start_step,
        tags=names_in("tags", tags),
        ids=ids if ids is None or isinstance(ids, str | os.PathLike) else list(ids),
        limit=limit,
        batch_size=batch_size,
        timeout=timeout,
        gpus_per_worker=gpus_per_worker,
        **under_protocol(
            protocol,
            traffic=traffic,
            horizon=horizon,
            duration=duration,
            controller=controller,
            stop_on_failure=stop_on_failure or None,
        ),
    )
    work = _work_for(job, workers, ray)
    scratch = tempfile.TemporaryDirectory(prefix="olcl-run-") if out is None else None
    folder = Path(scratch.name if scratch else out or "").expanduser()
    with claim(folder, RUN_FOLDER, resume, overwrite) as claimed:
        SavedRun(claimed, job, work, is_kept=not scratch).complete(progress)
        results = load_run(folder)
        if progress:
            print(results, flush=True)
        if scratch:
            return dataclasses.replace(results, folder=None, scratch=scratch)
        work.finish(results)
        if report:
            _write_report(results, folder, videos)
    return results


def _work_for(job: Job, workers: int | None, ray: str | None) -> Work:
    if job.backend not in OWN_EPISODES:
        return SceneWork(job, workers, ray)
    if ray is not None or (workers or 1) > 1:
        raise SettingsError(f"The {job.backend} backend shares its work by --gpus or --server.")
    return pkgutil.resolve_name(OWN_EPISODES[job.backend])(job)


def _write_report(results: Results, folder: Path, videos: int) -> None:
    from olcl_gym.eval.report import write_report
    from olcl_gym.eval.tensorboard import log_run

    log_run(results, videos > 0)
    write_report([results], folder, videos)
