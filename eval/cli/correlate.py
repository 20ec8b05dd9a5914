"""`olcl correlate`."""

import math
from pathlib import Path
from typing import Annotated, Any

import orjson
import typer

_LEGEND = """
p: Spearman's, by the usual t approximation. q: by permutation, which is right for few methods, and
corrected for the number of predictors. Inverted: pairs of methods that the predictor puts in the wrong
order. ↓: lower is better."""


def correlate(
    table: Annotated[Path, typer.Argument(help="A CSV file: one row per method, one column per score.")],
    target: Annotated[str, typer.Option(help="The column to predict, such as DS.")],
    lower_is_better: Annotated[
        list[str] | None, typer.Option(help="A column in which lower is better. Can be repeated.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show which scores in a table of published results predict the target, across methods."""
    import pandas as pd

    from olcl_gym.eval import terminal
    from olcl_gym.eval.stats import correlate_table, read_table

    numbers = read_table(table, target)
    for skipped in numbers.attrs["skipped"]:
        typer.echo(terminal.printable(f"Left out {skipped}."), err=True)
    found = correlate_table(numbers, target, lower_is_better or ())
    if json:
        fields = found[["spearman", "p", "kendall", "inversions"]].astype({"inversions": "Int64"})
        typer.echo(orjson.dumps(fields.to_dict("index"), option=orjson.OPT_INDENT_2).decode())
        return
    lines = {f"{row.Index} ↓" if row.lower_is_better else row.Index: _line(row) for row in found.itertuples()}
    typer.echo(f"Predictors of {target}, across {len(numbers)} methods\n")
    typer.echo(terminal.table(pd.DataFrame.from_dict(lines, orient="index")))
    typer.echo(_LEGEND)


def _line(row: Any) -> dict[str, str]:
    from olcl_gym.eval.stats.correlations import strength
    from olcl_gym.eval.stats.intervals import ALPHA

    if math.isnan(row.spearman):
        return {"n": str(row.n), "Spearman": "undefined"}
    reading = strength(row.spearman) if row.q < ALPHA else "not established"
    return {
        "n": str(row.n),
        "Spearman": f"{row.spearman:.4f}",
        "95% interval": "-" if math.isnan(row.low) else f"{row.low:.2f} to {row.high:.2f}",
        "p": f"{row.p:.4f}",
        "q": f"{row.q:.4f}",
        "Kendall": f"{row.kendall:.4f}",
        "Pearson": f"{row.pearson:.4f}",
        "Inverted": f"{row.inversions:.0f} of {math.comb(row.n, 2)}",
        "Reading": f"{reading}, wrong way" if row.q < ALPHA and row.agreement < 0 else reading,
    }
