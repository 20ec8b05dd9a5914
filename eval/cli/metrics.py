"""`olcl metrics`."""

import itertools
from typing import Annotated

import typer


def metrics(
    names: Annotated[list[str] | None, typer.Argument(help="Families or metrics. All by default.")] = None,
) -> None:
    """List the declared metrics, as Markdown tables."""
    from olcl_gym.conventions import CLOSED_LOOP, MODES, OPEN_LOOP
    from olcl_gym.metrics import METRICS, select

    chosen = select(names) if names else list(METRICS.values())
    families = list(dict.fromkeys(metric.family for metric in chosen))
    chosen.sort(key=lambda metric: families.index(metric.family))
    mode_names = {MODES: "all", CLOSED_LOOP: "closed", (OPEN_LOOP,): "open"}
    print("# Metrics by family\n\nThis is the output of `olcl metrics`.")
    for family, members in itertools.groupby(chosen, lambda metric: metric.family):
        print(f"\n## {family}\n\n| Metric | Unit | Better | Loop | Meaning |\n|---|---|---|---|---|")
        for metric in members:
            unit = metric.unit if metric.kind == "number" else metric.kind
            modes = mode_names.get(metric.modes, ", ".join(metric.modes))
            print(f"| `{metric.name}` | {unit} | {metric.better or ''} | {modes} | {metric.description} |")
