"""`olcl attack`."""

import shlex
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from olcl_gym.eval.cli.evaluate import named_policy, stopped
from olcl_gym.eval.cli.scenarios import Ids, Tags


def attack(
    policy: Annotated[str, Option(help="[NAME=] a baseline, saved model or module:name.")],
    scenarios: Annotated[
        list[str] | None, Option(help="A file, folder, glob or URL. Repeatable. By default, builtin.")
    ] = None,
    goal: Annotated[str, Option(help="crash, or gap for a crash that open loop does not show.")] = "crash",
    mode: Annotated[str, Option(help="nonreactive or reactive.")] = "nonreactive",
    out: Annotated[Path | None, Option(help="The attack folder. By default, runs/attack-TIME.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the attack that the folder holds.")] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the attack that the folder holds.")
    ] = False,
    tags: Tags = None,
    ids: Ids = None,
    limit: Annotated[int | None, Option(min=1, help="Use only the first N scenes.")] = None,
    budget: Annotated[int, Option(min=1, help="The most changes of one scene that the policy drives.")] = 384,
    method: Annotated[str, Option(help="evolution, or random as a baseline.")] = "evolution",
    seed: Annotated[int, Option(min=0, help="The random seed of the search.")] = 0,
    shrink: Annotated[bool, Option(help="Shrink each find to a smaller change that still fails.")] = True,
    workers: Annotated[int | None, Option(min=1, help="Processes that search.")] = None,
    timeout: Annotated[
        float | None, Option(metavar="S", help="Fail a search whose policy takes longer for one action.")
    ] = None,
    report: Annotated[bool, Option(help="Write report.html.")] = True,
) -> None:
    """Find variants of scenes in which a policy crashes, although the crash could be avoided.

    Exits with 1 if a search failed to run or a scenario was skipped, and with 2 if there are no results.
    """
    from olcl_gym.eval import attacking

    out = out or Path("runs", time.strftime("attack-%Y-%m-%d-%H%M%S"))
    try:
        attacks = attacking.attack(
            [named_policy(policy)],
            scenarios[0] if scenarios and len(scenarios) == 1 else scenarios or "builtin",
            out=out,
            goal=goal,
            mode=mode,
            budget=budget,
            method=method,
            seed=seed,
            shrink=shrink,
            tags=tags or (),
            ids=ids,
            limit=limit,
            workers=workers,
            timeout=timeout,
            resume=resume,
            overwrite=overwrite,
            report=report,
        )
    except KeyboardInterrupt:
        raise stopped("scenes", out, overwrite) from None
    typer.echo(f"\nSaved in {out}" + (f". Open {out / 'report.html'}" if report else ""))
    if attacks.scenes:
        typer.echo(
            f"Try other policies on the finds: olcl eval --scenarios {shlex.quote(str(attacks.scenes))}"
        )
    raise typer.Exit(0 if attacks.ok else 1)
