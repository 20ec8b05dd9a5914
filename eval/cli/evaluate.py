"""`olcl eval`."""

import json
import os
import shlex
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from olcl_gym.conventions import DT
from olcl_gym.errors import SettingsError
from olcl_gym.eval.cli.scenarios import Ids, Tags

INTERRUPTED = 130


def evaluate(
    scenarios: Annotated[
        list[str] | None, Option(help="A file, folder, glob or URL. Repeatable. By default, builtin.")
    ] = None,
    policy: Annotated[
        list[str] | None,
        Option(help="[NAME=] a baseline, saved model or module:name. Repeatable. By default, the baselines."),
    ] = None,
    modes: Annotated[str, Option(help="Separated by commas.")] = "open_loop,nonreactive,reactive",
    backend: Annotated[str, Option(help="builtin, waymax or bench2drive.")] = "builtin",
    out: Annotated[Path | None, Option(help="The run folder. By default, runs/TIME.")] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with the folder's run, and retry episodes that failed to run.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run that the folder holds.")] = False,
    tags: Tags = None,
    ids: Ids = None,
    limit: Annotated[int | None, Option(min=1, help="Use only the first N scenes.")] = None,
    seeds: Annotated[
        int,
        Option(
            "--seeds",
            "--repeats",
            min=1,
            metavar="COUNT",
            help="How many times to drive each scene. Not a seed.",
        ),
    ] = 1,
    seed: Annotated[
        int,
        Option(min=0, metavar="FIRST", help="The random seed of the first drive. Repeats count up from it."),
    ] = 0,
    metrics: Annotated[str, Option(help="Metrics or families, such as default,wosac.")] = "default",
    imports: Annotated[
        list[str] | None, Option("--import", help="A module or .py file that declares metrics. Repeatable.")
    ] = None,
    protocol: Annotated[
        str | None, Option(help="nuplan: the controller, traffic, horizon and duration of its own episodes.")
    ] = None,
    traffic: Annotated[
        list[str] | None,
        Option(
            help="In reactive: [NAME=] faithful (the default), idm, nuplan, module:name, any --policy, or "
            "a mix such as pdm+runs/ppo. Repeatable."
        ),
    ] = None,
    agents: Annotated[str, Option(help="ego, or all to drive and score every vehicle that moves.")] = "ego",
    horizon: Annotated[
        float | None, Option(help="Seconds over which open loop scores a plan. By default, 4.")
    ] = None,
    duration: Annotated[float | None, Option(metavar="S", help="The longest that an episode lasts.")] = None,
    plan_source: Annotated[
        str, Option(help="A control policy's open-loop plans: rollout, or control to trace its commands.")
    ] = "rollout",
    replan_every: Annotated[
        list[str] | None,
        Option(metavar="S[,S...]", help="Seconds between plans. Several give a curve. By default, 0.1."),
    ] = None,
    latency: Annotated[float, Option(metavar="S", help="Seconds until an action takes effect.")] = 0.0,
    controller: Annotated[str | None, Option(help="What follows plans: default, lqr or perfect.")] = None,
    perception_noise: Annotated[
        tuple[float, float, float],
        Option(metavar="M RAD M/S", help="Standard deviations of the errors in observed objects."),
    ] = (0.0, 0.0, 0.0),
    drop_objects: Annotated[
        float, Option(metavar="P", help="The chance that an object is missing from an observation.")
    ] = 0.0,
    occlusion: Annotated[bool, Option("--occlusion", help="Hide the objects behind other vehicles.")] = False,
    stop_on_failure: Annotated[
        bool, Option("--stop-on-failure", help="End an episode at an at-fault collision or off the road.")
    ] = False,
    start_step: Annotated[
        int | None, Option(help="The log step at which policies take over. By default, each scene's own.")
    ] = None,
    start_noise: Annotated[
        tuple[float, float, float], Option(metavar="M RAD M/S", help="Largest random shift of the start.")
    ] = (0.0, 0.0, 0.0),
    stochastic: Annotated[bool, Option("--stochastic", help="Let models sample their actions.")] = False,
    batch_size: Annotated[int | None, Option(min=1, help="Scenes driven, and saved, together.")] = None,
    workers: Annotated[int | None, Option(min=1, help="Processes that drive.")] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Drive on this Ray cluster.")] = None,
    timeout: Annotated[
        float | None, Option(metavar="S", help="Fail an episode whose policy takes longer for one action.")
    ] = None,
    gpus_per_worker: Annotated[
        float, Option(min=0, help="GPUs for each of --workers or Ray's actors. 0.5 lets two share one.")
    ] = 0,
    report: Annotated[bool, Option(help="Write report.html and TensorBoard's logs.")] = True,
    videos: Annotated[int, Option(min=0, help="How many videos those get.")] = 3,
    backend_option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A setting of the backend. Repeatable.")
    ] = None,
    routes: Annotated[str | None, Option(help="Bench2Drive: the route file.")] = None,
    route_ids: Annotated[str | None, Option(help="Bench2Drive: ids with commas, or dev10.")] = None,
    sample: Annotated[int | None, Option(min=1, help="Bench2Drive: N routes, balanced by ability.")] = None,
    gpus: Annotated[str | None, Option(help="Bench2Drive: start a server on each, such as 0,1.")] = None,
    server: Annotated[
        list[str] | None, Option(metavar="HOST:PORT", help="Bench2Drive: a running server. Repeatable.")
    ] = None,
    retries: Annotated[int | None, Option(min=0, help="Bench2Drive: of a route whose server dies.")] = None,
    record_clips: Annotated[
        bool, Option("--record-clips", help="Bench2Drive: save each drive as a clip.")
    ] = False,
) -> None:
    """Run policies in open and closed loop on the same scenes, and compare them.

    Exits with 1 if an episode failed to run or a scenario was skipped, and with 2 if there are no results.
    """
    from olcl_gym.agents.adapters import import_object
    from olcl_gym.eval import evaluate as runner

    for module in imports or ():
        import_object(module)
    options = {"routes": routes, "route_ids": route_ids, "sample": sample, "gpus": gpus, "server": server}
    options |= {"retries": retries, "record_clips": record_clips or None}
    out = out or Path("runs", time.strftime("%Y-%m-%d-%H%M%S"))
    try:
        results = runner.evaluate(
            [named_policy(text) for text in policy] if policy else None,
            scenarios[0] if scenarios and len(scenarios) == 1 else scenarios or "builtin",
            modes=modes,
            backend=backend,
            seeds=range(seed, seed + seeds),
            out=out,
            metrics=metrics,
            protocol=protocol,
            traffic=_traffic_models(traffic) if traffic else None,
            agents=agents,
            duration=duration,
            plan_source=plan_source,
            horizon=horizon,
            replan_every=",".join(replan_every) if replan_every else DT,
            latency=latency,
            perception_noise=perception_noise,
            drop_objects=drop_objects,
            occlusion=occlusion,
            controller=controller,
            stop_on_failure=stop_on_failure,
            start_noise=start_noise,
            deterministic=not stochastic,
            start_step=start_step,
            tags=tags or (),
            ids=ids,
            limit=limit,
            backend_options={name: value for name, value in options.items() if value is not None}
            | dict(map(key_value, backend_option or ())),
            batch_size=batch_size,
            workers=workers,
            ray=ray,
            timeout=timeout,
            gpus_per_worker=gpus_per_worker,
            resume=resume,
            overwrite=overwrite,
            report=report,
            videos=videos,
        )
    except KeyboardInterrupt:
        raise stopped("episodes", out, overwrite) from None
    typer.echo(f"\nSaved in {out}" + (f". Open {out / 'report.html'}" if report else ""))
    typer.echo(f"Watch any episode: olcl view {shlex.quote(str(out))}")
    raise typer.Exit(0 if results.ok else 1)


def stopped(kept: str, out: Path, overwrite: bool) -> typer.Exit:
    """Say how to go on after Ctrl-C, and return the exit to raise."""
    again = f"with --resume --out {shlex.quote(str(out))}" + (", and no --overwrite" if overwrite else "")
    typer.echo(f"\nStopped. Finished {kept} are kept: to go on, run the same command {again}", err=True)
    return typer.Exit(INTERRUPTED)


def named_policy(text: str) -> str | tuple[str, str]:
    """NAME=POLICY as a pair. A path may hold "=" too, as in runs/lr=0.1/model.zip."""
    name, equals, spec = text.partition("=")
    is_path = any(mark in name for mark in "/\\:") or _is_path(text)
    return (name, spec) if equals and not is_path else text


def _traffic_models(texts: list[str]) -> Any:
    """What each --traffic names. One without a NAME= is given alone, and any others as a dict."""
    from olcl_gym.eval.run.job import name_of_traffic

    models: dict[str, Any] = {}
    for named in map(named_policy, dict.fromkeys(texts)):
        name, text = named if isinstance(named, tuple) else ("", named)
        model = text.split("+") if "+" in text and not _is_path(text) else text
        if not name and len(texts) == 1:
            return model
        if (name := name or name_of_traffic(model)) in models:
            raise SettingsError(f"Two traffic models are called {name!r}. Name them: --traffic NAME=MODEL.")
        models[name] = model
    return models


def _is_path(text: str) -> bool:
    return any(map(os.path.exists, (text, f"{text}.zip", text.rpartition(":")[0])))


def key_value(text: str) -> tuple[str, Any]:
    """KEY=VALUE as a pair. The value is read as JSON if it can be."""
    name, equals, value = text.partition("=")
    if not equals:
        raise SettingsError(f"Write KEY=VALUE, not {text!r}.")
    try:
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return name, value
