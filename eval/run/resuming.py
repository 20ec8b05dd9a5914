"""Decide whether the saved rows of a run are those that today's policies, traffic and metrics would give."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import olcl_gym
from olcl_gym.agents.baselines import BASELINES
from olcl_gym.agents.traffic import PolicyTraffic
from olcl_gym.agents.user_code import changed_modules
from olcl_gym.engine.traffic_policy import TRAFFIC_NAMES
from olcl_gym.errors import SettingsError
from olcl_gym.eval.results import parts
from olcl_gym.eval.results.rows import OK, Outcome, Row, episode_of
from olcl_gym.eval.run.fingerprint import fingerprint, is_in_files, is_model_file, is_ours
from olcl_gym.eval.run.job import Job, Work, members_of
from olcl_gym.files import Claim
from olcl_gym.metrics import METRIC_VERSION
from olcl_gym.metrics.custom import CUSTOM_STEPWISE
from olcl_gym.metrics.registry import COMPUTED_BY

# The identity judges the first two, which can be spelled in several ways. The others change no metric.
_MAY_DIFFER = ("scenarios", "backend_options", "timeout", "gpus_per_worker")
_TOLERANCE = 1e-3  # of a metric: another processor or thread count may round differently


def users_parts(job: Job, work: Work) -> dict[str, tuple[Any, Any]]:
    """The policies, traffic and metrics that are not olcl-gym's own, each as it was given and as loaded."""
    found = {
        f"the policy {name}": (spec, work.policies.get(name))
        for name, spec in job.policies.items()
        if not job.baseline(name)
    }
    for name, traffic in job.traffic.items():
        specs, made = members_of(traffic), work.traffic.get(name, traffic)
        loaded = made.policies if isinstance(made, PolicyTraffic) and made is not traffic else [None]
        for place, (spec, policy) in enumerate(zip(specs, loaded, strict=False), 1):
            is_named = isinstance(spec, str) and (spec in TRAFFIC_NAMES or spec in BASELINES)
            if not (is_named or isinstance(spec, Mapping)):
                found[f"the traffic policy {name}" + (f" ({place})" if specs[1:] else "")] = spec, policy
    for name in (metric.name for metric in work.metrics):
        if not is_ours(compute := COMPUTED_BY[name]):
            found[f"the metric {name}"] = CUSTOM_STEPWISE.get(name, [compute])[0], None
    return found


def identity(job: Job, work: Work) -> dict[str, Any]:
    """What must stay the same for a run to be resumed, beside its settings and the user's modules."""
    return {
        "olcl-gym's version": olcl_gym.__version__,
        "the metric version": METRIC_VERSION,
        **work.identity,
        **{name: fingerprint(*part) for name, part in users_parts(job, work).items()},
        "the list of metrics": " ".join(metric.name for metric in work.metrics),
    }


def check_same_run(claim: Claim, job: Job, work: Work) -> None:
    """Refuse to resume if the settings, the scenes, a model file or one of the user's modules has changed."""
    settings = {name: value for name, value in job.as_json().items() if name not in _MAY_DIFFER}
    claim.check_same(settings, identity(job, work))
    claim.refuse(f"{file} changed" for file in changed_modules(claim.resumed["modules"]))


def check_same_rows(claim: Claim, job: Job, work: Work, finished: dict[int, int], can_repeat: bool) -> None:
    """Drive saved episodes again, and refuse to resume if they come out differently.

    Code can depend on what no hash shows, such as a file of weights that it reads, so one task is checked.
    Of an object that exists only in memory nothing is known, so then all are.

    Args:
        claim: The folder.
        job: What is to be resumed.
        work: What drives it.
        finished: For each saved task, how many of its episodes ran.
        can_repeat: Whether the backend gives the same episode twice.
    """
    users = users_parts(job, work)
    tasks = sorted(filter(finished.__getitem__, finished), key=lambda task: -finished[task])
    in_memory = [
        name
        for name, (spec, made) in users.items()
        if not (is_in_files(spec) or getattr(made, "files", None))
    ]
    if tasks and in_memory and not can_repeat:
        raise SettingsError(
            f"{claim.folder} cannot be resumed: {in_memory[0]} exists only in memory, so nothing shows that "
            'it began the run. Give it as a saved model or as "module:name", with --overwrite.'
        )
    if not tasks or not can_repeat or all(is_model_file(spec) for spec, _ in users.values()):
        return

    def compare(task: int, outcome: Outcome) -> None:
        if difference := _difference(parts.read_part(claim.folder, task).to_pylist(), outcome.rows):
            claim.refuse([difference])

    if in_memory:
        work.run(tasks, compare, claim.folder)
        return
    rows = _drive(work, tasks[0], claim.folder)
    difference = _difference(parts.read_part(claim.folder, tasks[0]).to_pylist(), rows)
    # A policy that never repeats itself, such as a server that samples, is judged by its files alone.
    if difference and _are_same(rows, _drive(work, tasks[0], claim.folder)):
        claim.refuse([difference])


def _drive(work: Work, task: int, folder: Path) -> list[Row]:
    outcomes: list[Outcome] = []
    work.run([task], lambda _, outcome: outcomes.append(outcome), folder)
    return [row for outcome in outcomes for row in outcome.rows]


def _are_same(first: list[Row], second: list[Row]) -> bool:
    return not (_difference(first, second) or _difference(second, first))


def _difference(saved: list[Row], rows: list[Row]) -> str:
    """The first way in which an episode that ran, among those saved, now differs. Empty if none does."""
    now = {episode_of(row): row for row in rows}
    for old in saved:
        if old["status"] == OK and (new := now.get(episode_of(old))):
            episode = f"{old['policy']} in {old['scenario_id']} ({old['mode']})"
            if new["status"] != OK:
                return f"{episode} ran, and now fails with {new['error']}"
            for name, value in old.items():
                if isinstance(value, float) and not _is_close(value, new.get(name)):
                    shown = "missing" if new.get(name) is None else f"{new[name]:g}"
                    return f"the {name} of {episode} was {value:g}, and is now {shown}"
    return ""


def _is_close(old: float, new: float | None) -> bool:
    return math.isnan(old) or (
        new is not None and math.isclose(old, new, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
    )
