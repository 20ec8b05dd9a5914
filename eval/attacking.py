"""`attack`: search scenes for variants in which a policy crashes, into an attack folder."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from olcl_gym.agents.attack.search import Search
from olcl_gym.conventions import REFERENCE
from olcl_gym.engine.settings import names_in
from olcl_gym.errors import SettingsError, check_count
from olcl_gym.eval.attack.attacker import Attacker, AttackJob
from olcl_gym.eval.attack.finished import Attacks, load_attack
from olcl_gym.eval.attack.folder import ATTACK_FOLDER
from olcl_gym.eval.attack.saving import SavedAttack
from olcl_gym.eval.run.job import named_policies, under_protocol
from olcl_gym.eval.run.logged_scenes import SceneWork
from olcl_gym.files import claim

SCENES_TOGETHER = 8  # whose searches share the policy's batches, and are saved together


def attack(
    policy: Any,
    scenarios: Any = "builtin",
    *,
    out: str | os.PathLike,
    goal: str = Search.goal,
    mode: str = Search.mode,
    budget: int = Search.budget,
    method: str = Search.method,
    seed: int = Search.seed,
    shrink: bool = Search.shrink,
    tags: str | Iterable[str] = (),
    ids: Any = None,
    limit: int | None = None,
    workers: int | None = None,
    timeout: float | None = None,
    resume: bool = False,
    overwrite: bool = False,
    report: bool = True,
    progress: bool = True,
) -> Attacks:
    """Search each scene that a policy drives safely for a variant in which it crashes, and need not have.

    Args:
        policy: Anything that `as_policy` takes, or a dict of one such policy by its name.
        scenarios: Anything that `open_scenarios` takes.
        out: The attack folder. One that holds an attack needs `resume` or `overwrite`.
        goal: "crash", or "gap" for a crash in a variant that the policy passes in open loop, and in which
            the logged ego stays safe.
        mode: "nonreactive" or "reactive".
        budget: The most changes of one scene that the policy drives in closed loop, before shrinking.
        method: "evolution", or "random" for a baseline that learns nothing from those drives.
        seed: Of the search. The policy always drives with the default seed of `evaluate`.
        shrink: Whether to shrink each find to a smaller change that still fails.
        tags: Use only the scenes that have all of these tags.
        ids: Use only the scenes whose ids are in this list, or in the file that it names.
        limit: Use only this many scenes, from the first.
        workers: Processes that search. By default, as many as pay if the policy is a baseline or a file.
        timeout: Seconds after which a policy that has not returned an action fails its scene's search.
        resume: Go on with the attack that `out` holds, if any, and retry the searches that failed to run.
        overwrite: Replace the attack that `out` holds, once the new one is under way.
        report: Whether `out` also gets report.html.
        progress: Whether to show a progress bar, and print the summary.
    """
    Search(goal, mode, budget, method, seed, shrink)  # which checks them
    check_count("workers", workers)
    job = AttackJob(
        policies=_one_policy(policy),
        scenarios=list(scenarios) if isinstance(scenarios, Iterator) else scenarios,
        modes=(mode,),
        seeds=(int(seed),),
        backend="builtin",
        backend_options={},
        metrics=("failure",),
        start_noise=(0.0, 0.0, 0.0),
        deterministic=True,
        tags=names_in("tags", tags),
        ids=ids if ids is None or isinstance(ids, str | os.PathLike) else list(ids),
        limit=limit,
        batch_size=SCENES_TOGETHER,
        timeout=timeout,
        goal=goal,
        budget=int(budget),
        method=method,
        shrink=bool(shrink),
        **under_protocol(None, traffic=None, horizon=None, stop_on_failure=None),
    )
    work, folder = SceneWork(job, workers, None, Attacker), Path(out).expanduser()
    with claim(folder, ATTACK_FOLDER, resume, overwrite) as claimed:
        SavedAttack(claimed, job, work, is_kept=True).complete(progress)
        attacks = load_attack(folder)
        if progress:
            print(attacks, flush=True)
        if report:
            from olcl_gym.eval.report.attack import write_attack_report

            write_attack_report(attacks)
    return attacks


def _one_policy(policy: Any) -> dict[str, Any]:
    if policy is None or (isinstance(policy, Mapping | list | tuple) and len(policy) != 1):
        raise SettingsError("An attack is aimed at one policy. Run one attack for each.")
    named = named_policies(policy)
    return {name: spec for name, spec in named.items() if name != REFERENCE} or named
