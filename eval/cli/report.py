"""`olcl report`."""

from pathlib import Path
from typing import Annotated, Literal

import typer


def report(
    runs: Annotated[list[Path], typer.Argument(help="Folders that `olcl eval` wrote.")],
    out: Annotated[
        Path | None,
        typer.Option(help="The folder to write to. By default the run's own, or A-vs-B beside runs A and B."),
    ] = None,
    videos: Annotated[int, typer.Option(min=0, help="How many of the worst failures get a video.")] = 3,
    correlation: Annotated[
        Literal["spearman", "pearson", "kendall"], typer.Option(help="The correlation coefficient.")
    ] = "spearman",
    all_outcomes: Annotated[
        bool,
        typer.Option("--all-outcomes", help="Correlate with every closed-loop metric, in the CSV files."),
    ] = False,
) -> None:
    """Write the report of one run, or compare several on the scenes that they share."""
    from olcl_gym.eval.report import write_report
    from olcl_gym.eval.results.finished_run import load_run

    folders = list(dict.fromkeys(folder.expanduser().resolve() for folder in runs))
    out = out or folders[0].parent / "-vs-".join(folder.name for folder in folders)[:200]
    results = [load_run(folder) for folder in folders]
    typer.echo(write_report(results, out, videos, correlation=correlation, all_outcomes=all_outcomes))
