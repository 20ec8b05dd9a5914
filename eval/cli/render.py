"""`olcl render`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from olcl_gym.errors import OlclError, SettingsError


def render(
    run: Annotated[Path, Argument(help="A folder that `olcl eval` wrote.")],
    scenario: Annotated[str, Argument(help="The id of one of its scenes.")],
    policy: Annotated[list[str] | None, Option(help="Repeatable: a video for each. By default, all.")] = None,
    modes: Annotated[str | None, Option(help="Left to right, with commas. By default, the run's.")] = None,
    seed: Annotated[int | None, Option(help="By default, the run's first.")] = None,
    replan_every: Annotated[
        float | None, Option(metavar="S", help="One of the run's values. By default, the shortest.")
    ] = None,
    traffic: Annotated[
        str | None, Option(help="One of the run's traffic models. By default, the first.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="An .mp4 or .gif file, or a folder. By default, the run's videos folder.")
    ] = None,
    gif: Annotated[bool, Option("--gif", help="Write GIFs into the folder, and not MP4.")] = False,
    size: Annotated[int, Option(help="Pixels across each mode's view.")] = 512,
    span: Annotated[float | None, Option(help="Metres across it. By default, more at higher speed.")] = None,
    every: Annotated[int, Option(min=1, help="Steps between frames. More makes smaller files.")] = 1,
    scenarios: Annotated[str | None, Option(help="Where the scenes are, if they have moved.")] = None,
) -> None:
    """Write videos of the drives that a run scored in one scene, with the modes side by side."""
    from olcl_gym.eval.results.finished_run import load_run
    from olcl_gym.eval.stats.varied import REPLAN_EVERY
    from olcl_gym.eval.videos import episode_video, file_name

    results = load_run(run)
    rows = results.episodes
    if replan_every is not None and REPLAN_EVERY in rows and (rows[REPLAN_EVERY] == replan_every).any():
        rows = rows[rows[REPLAN_EVERY] == replan_every]  # a policy that returns commands has only one value
    policies = list(dict.fromkeys(policy or rows["policy"].unique()))
    seed = int(results.episodes["seed"].min()) if seed is None else seed
    out = out.expanduser() if out else run.expanduser() / "videos"
    is_file = bool(out.suffix) and not out.is_dir()
    if is_file and len(policies) > 1:
        raise SettingsError(f"{out} can show one policy. Choose it with --policy: {', '.join(policies)}.")
    chosen_modes = [mode.strip() for mode in (modes or "").split(",") if mode.strip()]
    options: dict[str, Any] = {"modes": chosen_modes, "span": span, "every": every, "scenarios": scenarios}
    options |= {REPLAN_EVERY: replan_every, "traffic": traffic}
    missing = 0
    for name in policies:
        stem = f"{file_name(scenario)}-{file_name(name)}-{seed}"
        stem += "" if replan_every is None else f"-every-{replan_every:g}s"
        stem += "" if traffic is None else f"-among-{file_name(traffic)}"
        path = out if is_file else out / f"{stem}.{'gif' if gif else 'mp4'}"
        try:
            typer.echo(episode_video(results, name, scenario, seed, path, size, **options))
        except SettingsError:
            raise
        except OlclError as error:  # one policy's failed episode must not cost the others their videos
            typer.echo(f"olcl: {error}", err=True)
            missing += 1
    if missing:
        raise typer.Exit(2)
