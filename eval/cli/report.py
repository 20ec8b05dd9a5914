"""`olcl report`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from olcl_gym.errors import SettingsError

Runs = Annotated[list[Path], typer.Argument(help="Folders that `olcl eval` wrote.")]
Correlation = Annotated[
    Literal["spearman", "pearson", "kendall"], typer.Option(help="The correlation coefficient.")
]
Policies = Annotated[
    list[str] | None,
    typer.Option("--policy", help="Report on this policy only. * and ? are wildcards. Can be repeated."),
]
Groups = Annotated[
    list[str] | None,
    typer.Option(
        "--group",
        metavar="NAME=POLICY,...",
        help="Also correlate within this group of policies, such as 'learned=ppo*,bc'. Can be repeated.",
    ),
]
Families = Annotated[
    list[str] | None,
    typer.Option(
        "--family",
        metavar="NAME=POLICY,...",
        help="Count these policies once in tests across policies, as the seeds or checkpoints of one model. "
        "Can be repeated.",
    ),
]


def distinct(runs: list[Path]) -> list[Path]:
    """The runs' folders, each once."""
    return list(dict.fromkeys(folder.expanduser().resolve() for folder in runs))


def named_groups(options: list[str] | None) -> dict[str, list[str]]:
    """The values of --group or --family, as each name's policies."""
    named: dict[str, list[str]] = {}
    for option in options or ():
        name, _, policies = option.partition("=")
        if not name or not policies:
            raise SettingsError(f"Write {option!r} as NAME=POLICY,POLICY, such as 'learned=ppo*,bc'.")
        named.setdefault(name, []).extend(policy.strip() for policy in policies.split(","))
    return named


def report(
    runs: Runs,
    out: Annotated[
        Path | None,
        typer.Option(help="The folder to write to. By default the run's own, or A-vs-B beside runs A and B."),
    ] = None,
    videos: Annotated[int, typer.Option(min=0, help="How many of the worst failures get a video.")] = 3,
    policies: Policies = None,
    groups: Groups = None,
    families: Families = None,
    correlation: Correlation = "spearman",
    all_outcomes: Annotated[
        bool,
        typer.Option("--all-outcomes", help="Correlate with every closed-loop metric, in the CSV files."),
    ] = False,
) -> None:
    """Write the report of one run, or compare several on the scenes that they share."""
    from olcl_gym.eval.report import write_report
    from olcl_gym.eval.results.finished_run import load_run

    folders = distinct(runs)
    out = out or folders[0].parent / "-vs-".join(folder.name for folder in folders)[:200]
    results = [load_run(folder) for folder in folders]
    typer.echo(
        write_report(
            results,
            out,
            videos,
            correlation=correlation,
            all_outcomes=all_outcomes,
            policies=policies,
            groups=named_groups(groups),
            families=named_groups(families),
        )
    )
