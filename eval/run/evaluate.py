"""`evaluate`: policies × modes × scenes, into a table and a run folder."""

import contextlib
import dataclasses
import importlib.metadata
import os
import pkgutil
import platform
import signal
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

import olcl_gym
from olcl_gym.backends import BACKENDS
from olcl_gym.conventions import MODES
from olcl_gym.errors import OlclError, ScenarioError, SettingsError, check_choice, check_count
from olcl_gym.eval.results import parts
from olcl_gym.eval.results.finished_run import Results, load_run
from olcl_gym.eval.results.folder import abandon, claim, write_info
from olcl_gym.eval.results.rows import Outcome
from olcl_gym.eval.run.fingerprint import changed_modules, fingerprint, user_modules
from olcl_gym.eval.run.job import Job, Work, chosen_modes, chosen_seeds, listed, named_policies
from olcl_gym.eval.run.logged_scenes import SceneWork
from olcl_gym.metrics import METRIC_VERSION

# Backends that bring their own episodes: each is a `Work`, made from the `Job`.
OWN_EPISODES = {"bench2drive": "olcl_gym.eval.run.bench2drive.routes_and_clips:Bench2DriveWork"}
_LIBRARIES = ("numpy", "numba", "gymnasium", "pandas", "torch", "stable_baselines3", "jax")


def evaluate(
    policies: Any = None,
    scenarios: Any = "builtin",
    *,
    modes: str | Iterable[str] = MODES,
    backend: str = "builtin",
    seeds: int | Iterable[int] = 1,
    out: str | os.PathLike | None = None,
    metrics: str | Iterable[str] | None = None,
    traffic: Any = "faithful",
    horizon: float = 4.0,
    stop_on_failure: bool = False,
    start_noise: tuple[float, float, float] = (0.0, 0.0, 0.0),
    deterministic: bool = True,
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
        out: The run folder, which must be new or empty. By default nothing is saved.
        metrics: Metrics or families, by name. "default" is all but the opt-in families, such as "wosac".
        traffic: Who drives the others in `reactive`, as for an env.
        horizon: Seconds over which open loop scores a plan.
        stop_on_failure: End an episode at an at-fault collision or off the road, and not at the log's end.
        start_noise: Largest random shift of the ego's start in closed loop: m sideways, rad, and m/s.
        deterministic: What `predict` is told.
        limit: Use only this many scenes, from the first.
        backend_options: Keyword arguments for the backend.
        batch_size: Scenes that are driven, and saved, together.
        workers: Processes that drive. By default this one does, helped by others if all are baselines.
        ray: The address of a Ray cluster to drive on, with `workers` actors or else one for each CPU.
        timeout: Seconds after which a policy that has not returned an action fails its episode.
        gpus_per_worker: The GPUs that each worker gets. A fraction lets several workers share one.
        resume: Go on with the run that `out` holds, if any, and retry its episodes that failed to run.
        overwrite: Replace the run that `out` holds.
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
        metrics=listed("default" if metrics is None else metrics),
        traffic=traffic,
        horizon=horizon,
        stop_on_failure=stop_on_failure,
        start_noise=start_noise,
        deterministic=deterministic,
        limit=limit,
        batch_size=batch_size,
        timeout=timeout,
        gpus_per_worker=gpus_per_worker,
    )
    work = _work_for(job, workers, ray)
    scratch = tempfile.TemporaryDirectory(prefix="olcl-run-") if out is None else None
    folder = Path(scratch.name if scratch else out or "").expanduser()
    with claim(folder, _describe(job, work), resume, overwrite) as info:
        if changed := changed_modules(info["modules"]):
            raise SettingsError(f"{folder} holds another run: {', '.join(changed)} changed.")
        _run(work, folder, progress)
        scenes = parts.join_parts(folder, work.tasks, parts.table_schema(work.metrics), with_csv=not scratch)
        if not scenes["scenarios"]:
            abandon(folder)
            raise ScenarioError(f"No scenario could be read. {scenes['unreadable'][0]['error']}")
        write_info(folder, info | scenes | {"complete": True})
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


def _describe(job: Job, work: Work) -> dict[str, Any]:
    """What run.json says from the start."""
    used = {name: importlib.metadata.version(name) for name in _LIBRARIES if name in sys.modules}
    metrics = [dataclasses.asdict(metric) for metric in work.metrics]
    ours = {"olcl-gym's version": olcl_gym.__version__, "the metric version": METRIC_VERSION}
    return {
        "metric_version": METRIC_VERSION,
        "settings": job.as_json(),
        "versions": {"olcl-gym": olcl_gym.__version__, "python": platform.python_version(), **used},
        "identity": ours
        | work.identity
        | {
            f"the policy {name}": fingerprint(job.policies[name], each)
            for name, each in work.policies.items()
        }
        | {"the list of metrics": " ".join(each["name"] for each in metrics)},
        "modules": user_modules(),
        "metrics": metrics,
    }


def _run(work: Work, folder: Path, progress: bool) -> None:
    """Do the tasks that the folder does not have yet."""
    schema, rows = parts.table_schema(work.metrics), parts.finished_tasks(folder, work.tasks)
    if rows and progress:
        print(f"{folder} already holds {sum(rows.values()):,} episodes of this run.", file=sys.stderr)
    bar = tqdm(
        total=work.episodes,
        initial=sum(rows.values()),
        unit=" episodes",
        disable=not progress,
        mininterval=0.1 if sys.stderr.isatty() else 5,
    )
    lock = threading.Lock()

    def save(task: int, outcome: Outcome) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        with lock:
            parts.save_part(folder, task, outcome, schema)
            rows[task] = len(outcome.rows)
            bar.update(rows[task])

    with bar, _noting_ctrl_c() as interrupted:
        work.run([task for task in range(work.tasks) if task not in rows], save, folder)
    if missing := work.tasks - len(rows):
        raise OlclError(
            f"{missing:,} of {work.tasks:,} parts of the run are not done. Run the same command with --resume."
        )


@contextlib.contextmanager
def _noting_ctrl_c() -> Iterator[threading.Event]:
    """Compiled code can turn Ctrl-C into another error, which must not be saved as an episode's failure."""
    interrupted, usual = threading.Event(), signal.default_int_handler

    def interrupt(*_: object) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGINT) is usual:
            signal.signal(signal.SIGINT, interrupt)
            stack.callback(signal.signal, signal.SIGINT, usual)
        try:
            yield interrupted
        except Exception:
            if not interrupted.is_set():
                raise
    if interrupted.is_set():
        raise KeyboardInterrupt


def _write_report(results: Results, folder: Path, videos: int) -> None:
    from olcl_gym.eval.report import write_report
    from olcl_gym.eval.tensorboard import log_run

    log_run(results, videos > 0)
    write_report([results], folder, videos)
