"""`olcl scenarios`: look at scenes, and pack them."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from olcl_gym.scenarios import Scenario

app = typer.Typer(help="List scenes, or pack them for fast reading.", no_args_is_help=True)

Sources = Annotated[
    list[str], typer.Argument(metavar="PATH...", help='Files, folders, globs, URLs, or "builtin[:train]".')
]
Workers = Annotated[int | None, typer.Option(min=1, help="Processes that read. Default: one for each core.")]
_ROW = "{id:<40} {steps:>5} {objects:>7} {lights:>6} {drive_m:>7} {route:<8} {tags}"


@app.command("list")
def list_scenes(
    scenarios: Sources,
    tag: Annotated[list[str] | None, typer.Option(help="Only scenes with this tag. May be repeated.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Stop after listing this many.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object on each line.")] = False,
    workers: Workers = None,
) -> None:
    """Read and check every scene, and print a line for each. The exit status is 1 if any is unreadable."""
    import orjson

    from olcl_gym.errors import ScenarioError
    from olcl_gym.scenarios import open_scenarios
    from olcl_gym.scenarios.scanning import scan

    source = open_scenarios(scenarios)
    if not as_json:
        typer.echo(
            _ROW.format_map({name: name for name in "id steps objects lights drive_m route tags".split()})
        )
    ids: Counter[str] = Counter()
    tags: Counter[str] = Counter()
    listed = unreadable = 0
    for index, row in enumerate(scan(source, _describe, workers or (1 if limit else _cores()))):
        if isinstance(row, ScenarioError):
            unreadable += 1
            typer.echo(f"unreadable: {row}", err=True)
            continue
        ids[row["id"]] += 1
        tags.update(row["tags"])
        if set(tag or ()) <= set(row["tags"]):
            line = _ROW.format_map({**row, "tags": " ".join(row["tags"])}).rstrip()
            typer.echo(orjson.dumps({**row, "location": source.locate(index)}).decode() if as_json else line)
            if (listed := listed + 1) == limit:
                break
    repeated = ids.total() - len(ids)
    typer.echo(
        f"{listed:,} listed, {ids.total():,} read, {unreadable:,} unreadable, {repeated:,} repeated ids",
        err=True,
    )
    typer.echo(
        "tags: " + (", ".join(f"{name} {count:,}" for name, count in tags.most_common()) or "none"), err=True
    )
    raise typer.Exit(1 if unreadable else 0)


@app.command()
def pack(
    scenarios: Sources,
    out: Annotated[str, typer.Option(help="The file to write.")] = "scenes.olcl",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing store.")] = False,
    workers: Workers = None,
) -> None:
    """Convert scenes to one file that reads fast. The exit status is 1 if any is unreadable and left out."""
    from olcl_gym.scenarios import pack_scenarios

    report = pack_scenarios(scenarios, out, workers=workers or _cores(), overwrite=overwrite, progress=True)
    problems = {"unreadable": report.unreadable, "repeated": report.repeated, "renamed": report.renamed}
    for label, messages in problems.items():
        for message in messages:
            typer.echo(f"{label}: {message}", err=True)
    counts = "".join(f", {len(messages):,} {label}" for label, messages in problems.items() if messages)
    megabytes = Path(out).expanduser().stat().st_size / 1e6
    typer.echo(f"{out}: {report.packed:,} scenes, {megabytes:,.1f} MB{counts}")
    raise typer.Exit(1 if report.unreadable else 0)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _describe(scenario: "Scenario") -> dict:
    from olcl_gym.conventions import START_STEP
    from olcl_gym.kernels.polylines import arc_lengths

    tracks = scenario.tracks
    path = tracks.position[0, START_STEP:][tracks.valid[0, START_STEP:]]
    return {
        "id": scenario.id,
        "steps": scenario.num_steps,
        "objects": len(tracks.ids),
        "lights": len(scenario.lights.lane_ids),
        "drive_m": round(float(arc_lengths(path)[-1]), 1),
        "route": scenario.route.source,
        "tags": scenario.tags,
    }
