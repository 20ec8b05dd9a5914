"""`olcl bench2drive`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Work with Bench2Drive's files. Needs no CARLA.", no_args_is_help=True)


@app.callback()
def _group() -> None:
    """Keeps `score` a named sub-command."""


@app.command()
def score(
    results: Annotated[
        list[str], typer.Argument(help="Result files, shards or folders, each as PATH or NAME=PATH.")
    ],
    routes: Annotated[Path, typer.Option(help="The route file of the run, such as bench2drive220.xml.")],
    subset: Annotated[
        str | None, typer.Option(help="Score only these routes: ids, A-B, dev10 or balanced:N.")
    ] = None,
    version: Annotated[
        str | None,
        typer.Option(
            help="Traffic Signs formula. By default 0.0.3 for bench2drive220.xml, and otherwise 0.0.4."
        ),
    ] = None,
    protocol: Annotated[
        str, typer.Option(help="Penalties: bench2drive, leaderboard-2.0 or leaderboard-2.1.")
    ] = "bench2drive",
    maps: Annotated[
        Path | None,
        typer.Option(help="CARLA's folder, or one of TownNN.xodr files, for exact Traffic Signs."),
    ] = None,
    metric_dir: Annotated[
        list[Path] | None,
        typer.Option(help="The agent's SAVE_PATH, for Comfort. By default, the results' folder. Repeatable."),
    ] = None,
    repeats: Annotated[
        bool, typer.Option("--repeats", help="Take different drives of one route as repetitions.")
    ] = False,
    out: Annotated[Path, typer.Option(help="The folder for results.json and ability_breakdown.csv.")] = Path(
        "runs/bench2drive-scores"
    ),
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Score Bench2Drive or CARLA Leaderboard results, and compare methods."""
    from olcl_gym.eval.bench2drive import score_files, summarize, write_scores
    from olcl_gym.eval.bench2drive.outputs import to_json
    from olcl_gym.eval.bench2drive.text import to_text

    scores = score_files(
        results,
        routes,
        subset=subset,
        repeats=repeats,
        protocol=protocol,
        version=version,
        maps=maps,
        metric_dirs=metric_dir or (),
    )
    written = write_scores(scores, out)
    if as_json:
        typer.echo(to_json(summarize(scores)), nl=False)
    else:
        typer.echo(f"{to_text(scores)}\n\nWrote {written[0]} and {written[1]}.")
