"""`olcl train`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from olcl_gym.eval.cli.evaluate import INTERRUPTED, key_value
from olcl_gym.eval.cli.scenarios import Ids, Tags

_SHOWN = ("failure", "at_fault_collision", "offroad", "progress", "ade")


def train(
    algorithm: Annotated[str, Argument(help="ppo, sac, dqn, bc, planner, selfplay or sim-agent.")],
    scenarios: Annotated[
        list[str] | None, Option(help="A file, folder, glob or URL. Repeatable. By default, builtin:train.")
    ] = None,
    held_out: Annotated[
        str | None,
        Option(help="Scenes to evaluate on, or how many of the last. By default a tenth, up to 100."),
    ] = None,
    tags: Tags = None,
    ids: Ids = None,
    limit: Annotated[int | None, Option(min=1, help="Train on only the first N scenes.")] = None,
    out: Annotated[Path | None, Option(help="The folder. By default, runs/ALGORITHM-SEED.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run that the folder holds.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run that the folder holds.")] = False,
    steps: Annotated[float | None, Option(min=1, max=1e12, help="Steps in all, such as 2e6.")] = None,
    seed: Annotated[
        int, Option(min=0, help="The random seed of the network, the scenes' order and exploration.")
    ] = 0,
    mode: Annotated[str, Option(help="reactive or nonreactive.")] = "reactive",
    action: Annotated[str | None, Option(help="control, discrete, or for bc trajectory.")] = None,
    observation: Annotated[
        str | None, Option(help="vector, or with SB3's stock networks dict or bev.")
    ] = None,
    reward: Annotated[
        str | None, Option(help="progress, carl, nuplan, imitation, METRIC=WEIGHT,... or module:function.")
    ] = None,
    envs: Annotated[int | None, Option(min=1, help="Envs stepped together.")] = None,
    start_noise: Annotated[
        tuple[float, float, float] | None, Option(metavar="M RAD M/S", help="Largest shift of the start.")
    ] = None,
    perturbed: Annotated[
        int | None,
        Option(
            min=0,
            help="bc: shifted starts of a scene (4). planner: shifted copies of a step (1).",
        ),
    ] = None,
    clone: Annotated[
        Path | None, Option(help="ppo, selfplay: start from this folder of `olcl train bc --action control`.")
    ] = None,
    clone_penalty: Annotated[
        float | None, Option(help="selfplay: the weight of a penalty for acting unlike --clone, such as 0.1.")
    ] = None,
    attack: Annotated[
        bool, Option("--attack", help="ppo, sac, dqn: mix fresh attacks on the learner into its training.")
    ] = False,
    attack_share: Annotated[
        float | None, Option(help="The share of episodes that are attacks, 0.2 by default. Implies --attack.")
    ] = None,
    closed_loop: Annotated[
        float | None,
        Option(help="planner: the share of examples from its own driving. sim-agent: the share of tuning."),
    ] = None,
    ego_state: Annotated[
        bool | None, Option(help="planner: see the ego's speed, acceleration and yaw rate. On by default.")
    ] = None,
    history: Annotated[bool | None, Option(help="planner: see the last 2 s. On by default.")] = None,
    route_line: Annotated[
        bool | None, Option(help="planner, sim-agent: see the route. On by default.")
    ] = None,
    viewpoints: Annotated[
        bool | None, Option(help="planner: learn from every moving vehicle. On by default.")
    ] = None,
    hyperparameters: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A hyperparameter. Repeatable.")
    ] = None,
    imports: Annotated[
        list[str] | None, Option("--import", help="A module or .py file that declares metrics. Repeatable.")
    ] = None,
    device: Annotated[
        str, Option(help="cpu, cuda or cuda:N. auto takes a GPU only for bev images.")
    ] = "auto",
    threads: Annotated[int, Option(min=1, help="CPU threads for torch.")] = 1,
    video: Annotated[bool, Option(help="Log a rollout with each evaluation.")] = True,
) -> None:
    """Train an agent, with curves and videos in TensorBoard.

    Ctrl-C saves the model, and --resume goes on from there.
    """
    from olcl_gym.agents import training
    from olcl_gym.agents.adapters import import_object
    from olcl_gym.scenarios import choose

    for module in imports or ():
        import_object(module)
    named = scenarios[0] if scenarios and len(scenarios) == 1 else scenarios or training.Training.scenarios
    settings = training.Training(
        algorithm,
        choose(named, tags, ids) if tags or ids else named,
        held_out=int(held_out) if held_out and held_out.isdecimal() else held_out,
        limit=limit,
        steps=None if steps is None else int(steps),
        seed=seed,
        mode=mode,
        action=action,
        observation=observation,
        reward=import_object(reward) if reward and ":" in reward else _weights(reward),
        envs=envs,
        start_noise=start_noise,
        perturbed=perturbed,
        hyperparameters=dict(map(key_value, hyperparameters or ())),
        clone=clone,
        clone_penalty=clone_penalty,
        closed_loop=closed_loop,
        ego_state=ego_state,
        history=history,
        route_line=route_line,
        viewpoints=viewpoints,
        attack=attack if attack_share is None else attack_share,
    )
    out = out or Path("runs", f"{algorithm}-{seed}")
    trained = training.train(
        settings, out, resume=resume, overwrite=overwrite, device=device, threads=threads, video=video
    )
    if not trained.finished:
        again = "run the same command with --resume" + (" in place of --overwrite" if overwrite else "")
        typer.echo(f"Stopped after {trained.steps:,} steps, and saved. To go on, {again}.", err=True)
        raise typer.Exit(INTERRUPTED)
    typer.echo(f"After {trained.steps:,} steps, on {trained.held_out} held-out scenes:\n")
    typer.echo(_table(trained.results))
    typer.echo(f"\nCurves and videos: tensorboard --logdir {shlex.quote(str(out))}")
    typer.echo(f"Compare it: olcl eval --policy {shlex.quote(str(trained.model))} --policy idm")


def _weights(reward: str | None) -> Any:
    """METRIC=WEIGHT pairs as a dict. Anything else is a preset's name."""
    if not reward or "=" not in reward:
        return reward
    return dict(key_value(pair.strip().replace("=+", "=")) for pair in reward.split(","))


def _table(results: dict[str, dict[str, float]]) -> str:
    import pandas as pd

    from olcl_gym.eval.terminal import table

    return table(pd.DataFrame(results).T.reindex(columns=_SHOWN))
