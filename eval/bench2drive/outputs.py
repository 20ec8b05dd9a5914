"""`results.json` and `ability_breakdown.csv`."""

import math
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import orjson
import pandas as pd

from olcl_gym.bench2drive.abilities import ABILITIES
from olcl_gym.errors import SettingsError
from olcl_gym.eval.bench2drive.method import HEADLINES, MethodScores
from olcl_gym.eval.bench2drive.notes import labels, method_notes
from olcl_gym.eval.bench2drive.scores import Scores
from olcl_gym.eval.stats.spreadsheet import without_formulas
from olcl_gym.files import writing

FORMAT: dict[str, Any] = {"format": "olcl-bench2drive-scores", "format_version": 1}
_COLUMNS = ["method", "ability", "score", "at_least", "at_most", "ci_low", "ci_high", "routes_run", "routes"]


def summarize(scores: Scores) -> dict[str, Any]:
    """What `--json` prints: one method's figures, or `methods` by name and their `comparisons`."""
    if len(scores.methods) != 1:
        return _document(scores)
    (method,) = scores.methods.values()
    summary = FORMAT | _method_summary(method)
    return summary | {"notes": scores.notes + summary["notes"]}


def _document(scores: Scores) -> dict[str, Any]:
    return FORMAT | {
        "methods": {name: _method_summary(method) for name, method in scores.methods.items()},
        "comparisons": scores.comparisons.to_dict("records"),
        "notes": scores.notes,
    }


def _method_summary(method: MethodScores) -> dict[str, Any]:
    figures, matched = method.figures, method.matched
    bounds = {name: method.bounds(name) for name in (*HEADLINES, *ABILITIES)}
    least, most = (fmean(bounds[name][side].mean for name in ABILITIES) for side in (0, 1))
    return {
        "method": method.name,
        "protocol": method.protocol,
        "version": method.version,
        **{name: figures[name].mean for name in HEADLINES},
        "abilities": {name: _number_or_range(*(side.mean for side in bounds[name])) for name in ABILITIES},
        "ability_mean": _number_or_range(least, most),
        "intervals": {name: [lower.low, upper.high] for name, (lower, upper) in bounds.items()},
        "routes": len(method.routes),
        "repetitions": len(matched.repetitions),
        "records": len(matched.counted),
        "successes": sum(record.success for record in matched.counted.values()),
        "missing": labels(method, method.missing),
        "duplicates": labels(method, matched.duplicates),
        "unknown": matched.unknown,
        "notes": method_notes(method),
    }


def _number_or_range(least: float, most: float) -> float | list[float]:
    return [least, most] if least < most else least


def to_json(document: dict[str, Any]) -> bytes:
    """Indented JSON, with null for what is missing."""
    return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def write_scores(scores: Scores, folder: str | Path) -> tuple[Path, Path]:
    """Write `results.json` and `ability_breakdown.csv` into a folder, and return their paths.

    Earlier scores there are replaced. Any other file of either name is refused, never overwritten.
    """
    folder = Path(folder).expanduser()
    results, breakdown = folder / "results.json", folder / "ability_breakdown.csv"
    _refuse_foreign(results, FORMAT["format"])
    _refuse_foreign(breakdown, ",".join(_COLUMNS))
    document = summarize(scores)
    summaries = document.get("methods") or {document["method"]: document}
    for name, method in scores.methods.items():
        summaries[name]["drives"] = method.drives.to_dict("records")
    folder.mkdir(parents=True, exist_ok=True)
    rows = [row for method in scores.methods.values() for row in _ability_rows(method)]
    table = without_formulas(pd.DataFrame(rows, columns=_COLUMNS))
    with writing(results) as results_file, writing(breakdown) as breakdown_file:
        results_file.write(to_json(document))
        table.to_csv(breakdown_file, index=False, float_format="%.4f")
    return results, breakdown


def _refuse_foreign(path: Path, mark: str) -> None:
    if path.exists():
        with path.open("rb") as file:
            start = file.read(200)
        if start and mark.encode() not in start:
            raise SettingsError(f"{path} was not written by this command; move it or choose another --out")


def _ability_rows(method: MethodScores) -> Iterator[tuple]:
    for ability in ABILITIES:
        least, most = method.bounds(ability)
        exact = least.mean if least.mean == most.mean else math.nan
        routes = sum(ability in route.abilities for route in method.routes)
        yield method.name, ability, exact, least.mean, most.mean, least.low, most.high, least.scenes, routes
