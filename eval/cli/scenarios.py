"""`olcl scenarios`: look at scenes, and pack them."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from olcl_gym.processes import usable_cores

if TYPE_CHECKING:
    from olcl_gym.scenarios import Scenario

app = typer.Typer(help="List scenes, or pack them for fast reading.", no_args_is_help=True)

Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="PATH...",
        help='Files, folders, globs, URLs, "builtin[:train]", "navsim:PATH" or "viewpoints:PATH".',
    ),
]
Workers = Annotated[int | None, typer.Option(min=1, help="Processes that read. Default: one for each core.")]
Tags = Annotated[list[str] | None, typer.Option("--tag", help="Only scenes with this tag. May be repeated.")]
Ids = Annotated[
    Path | None,
    typer.Option(
        "--ids",
        metavar="FILE",
        help="Only the scenes that this list, CSV table, or nuPlan or NAVSIM filter names.",
    ),
]


@app.command("list")
def list_scenes(
    scenarios: Sources,
    tags: Tags = None,
    ids: Ids = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Stop after listing this many.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object on each line.")] = False,
    workers: Workers = None,
) -> None:
    """Read and check scenes, and print a line for each. The exit status is 1 if any is unreadable."""
    import orjson

    from olcl_gym.errors import ScenarioError
    from olcl_gym.scenarios import choose, open_scenarios
    from olcl_gym.scenarios.scanning import scan

    source = open_scenarios(scenarios)
    # Tags that take reading the scenes are looked for below, so that --limit stops early.
    source = choose(source, list(filter(source.indexes, tags or ())), ids)
    id_counts: Counter[str] = Counter()
    tag_counts: Counter[str] = Counter()
    rows, unreadable = [], 0
    for index, row in enumerate(scan(source, _describe, workers or (1 if limit else usable_cores()))):
        if isinstance(row, ScenarioError):
            unreadable += 1
            typer.echo(f"unreadable: {row}", err=True)
            continue
        id_counts[row["id"]] += 1
        tag_counts.update(row["tags"])
        if set(tags or ()) <= set(row["tags"]):
            rows.append(row)
            if as_json:
                typer.echo(orjson.dumps({**row, "location": source.locate(index)}).decode())
            if len(rows) == limit:
                break
    if rows and not as_json:
        typer.echo(_table(rows))
    read, repeated = id_counts.total(), id_counts.total() - len(id_counts)
    typer.echo(
        f"{len(rows):,} listed, {read:,} read, {unreadable:,} unreadable, {repeated:,} repeated ids", err=True
    )
    counts = ", ".join(f"{name} {count:,}" for name, count in tag_counts.most_common())
    typer.echo(f"tags: {counts or 'none'}", err=True)
    raise typer.Exit(1 if unreadable else 0)


@app.command()
def pack(
    scenarios: Sources,
    out: Annotated[str, typer.Option(help="The file to write.")] = "scenes.olcl",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing store.")] = False,
    tags: Tags = None,
    ids: Ids = None,
    workers: Workers = None,
) -> None:
    """Convert scenes to one file that reads fast. The exit status is 1 if any is unreadable and left out."""
    from olcl_gym.scenarios import choose, pack_scenarios

    source = choose(scenarios, tags, ids)
    report = pack_scenarios(
        source, out, workers=workers or usable_cores(), overwrite=overwrite, progress=True
    )
    problems = {"unreadable": report.unreadable, "repeated": report.repeated, "renamed": report.renamed}
    for label, messages in problems.items():
        for message in messages:
            typer.echo(f"{label}: {message}", err=True)
    counts = "".join(f", {len(messages):,} {label}" for label, messages in problems.items() if messages)
    megabytes = Path(out).expanduser().stat().st_size / 1e6
    typer.echo(f"{out}: {report.packed:,} scenes, {megabytes:,.1f} MB{counts}")
    raise typer.Exit(1 if report.unreadable else 0)


def _table(rows: list[dict]) -> str:
    import pandas as pd

    from olcl_gym.eval.terminal import table

    frame = pd.DataFrame(rows).set_index("id").rename_axis(columns="id")
    cells = frame.assign(drive_m=frame["drive_m"].map("{:.1f}".format), tags=frame["tags"].map(" ".join))
    return table(cells, wrap=False)


def _describe(scenario: "Scenario") -> dict:
    from olcl_gym.kernels.polylines import arc_lengths

    tracks, start = scenario.tracks, scenario.start_step
    path = tracks.position[0, start:][tracks.valid[0, start:]]
    return {
        "id": scenario.id,
        "steps": scenario.num_steps,
        "objects": len(tracks.ids),
        "lights": len(scenario.lights.lane_ids),
        "drive_m": round(float(arc_lengths(path)[-1]), 1),
        "route": scenario.route.source,
        "tags": scenario.tags,
    }
