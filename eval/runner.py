"""`evaluate`: policies × modes × scenes, into a table and a run folder."""

import dataclasses
import json
import os
import pkgutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

import olcl_gym
from olcl_gym.agents.adapters import name_of
from olcl_gym.agents.baselines import BASELINES
from olcl_gym.backends import BACKENDS
from olcl_gym.conventions import MODES
from olcl_gym.envs.settings import check_choice
from olcl_gym.eval import parts
from olcl_gym.eval.folder import FORMAT, FORMAT_VERSION, claim, write_info
from olcl_gym.eval.job import REFERENCE, Job, Outcome
from olcl_gym.eval.runs import Results, load_run
from olcl_gym.eval.scene_work import SceneWork
from olcl_gym.metrics import METRIC_VERSION

# Backends that bring their own episodes: each is a `Work`, made from the `Job`.
OWN_EPISODES = {"bench2drive": "olcl_gym.eval.bench2drive_run:Bench2DriveWork"}


def evaluate(
    policies: Any = None,
    scenarios: Any = "builtin",
    *,
    modes: str | Iterable[str] = MODES,
    backend: str = "builtin",
    seeds: int | Iterable[int] = 1,
    out: str | os.PathLike | None = None,
    metrics: str | Iterable[str] | None = None,
    traffic: str | Callable = "faithful",
    horizon: float = 4.0,
    stop_on_failure: bool = False,
    start_noise: tuple[float, float, float] = (0.0, 0.0, 0.0),
    deterministic: bool = True,
    limit: int | None = None,
    backend_options: Mapping[str, Any] | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Results:
    """Run every policy in every mode on every scene."""
    check_choice("backend", backend, [*BACKENDS, *OWN_EPISODES])
    if not isinstance(policies, Mapping):
        policies = list(BASELINES) if policies is None else policies
        policies = {
            name_of(spec): spec for spec in (policies if isinstance(policies, list | tuple) else [policies])
        }
    job = Job(
        {REFERENCE: REFERENCE, **policies},
        scenarios,
        tuple(modes.split(",") if isinstance(modes, str) else modes),
        tuple(range(seeds) if isinstance(seeds, int) else seeds),
        backend,
        dict(backend_options or {}),
        None if metrics is None else tuple(metrics.split(",") if isinstance(metrics, str) else metrics),
        traffic,
        horizon,
        stop_on_failure,
        start_noise,
        deterministic,
        limit,
        batch_size,
    )
    work = (
        pkgutil.resolve_name(OWN_EPISODES[backend])(job)
        if backend in OWN_EPISODES
        else SceneWork(job, workers, ray)
    )
    scratch = tempfile.TemporaryDirectory(prefix="olcl-run-") if out is None else None
    folder = Path(scratch.name if scratch else out)
    settings = dataclasses.asdict(
        dataclasses.replace(
            job, policies=list(job.policies), scenarios=scenarios if isinstance(scenarios, str | list) else ""
        )
    )
    info = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "metric_version": METRIC_VERSION,
        "complete": False,
        "settings": settings,
        "versions": {"olcl-gym": olcl_gym.__version__},
        "identity": work.identity,
        "tasks": work.tasks,
        "metrics": [dataclasses.asdict(each) for each in work.metrics],
    }
    with claim(folder, json.loads(json.dumps(info, default=str)), overwrite) as info:
        schema, done = parts.table_schema(work.metrics), parts.finished_tasks(folder, work.tasks)
        with tqdm(
            total=work.episodes, initial=sum(done.values()), unit=" episodes", disable=not progress
        ) as bar:

            def save(task: int, outcome: Outcome) -> None:
                parts.save_part(folder, task, outcome, schema)
                bar.update(len(outcome.rows))

            work.run([task for task in range(work.tasks) if task not in done], save, folder)
        write_info(
            folder, info | parts.join_parts(folder, work.tasks, schema, out is not None) | {"complete": True}
        )
    results = load_run(folder)
    return dataclasses.replace(results, folder=None, _scratch=scratch) if scratch else results
