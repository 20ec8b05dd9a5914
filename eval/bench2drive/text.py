"""Scores as tables for a terminal."""

import math

import pandas as pd

from olcl_gym.bench2drive.abilities import ABILITIES
from olcl_gym.eval.bench2drive.method import MethodScores
from olcl_gym.eval.bench2drive.notes import method_notes
from olcl_gym.eval.bench2drive.scores import Scores
from olcl_gym.eval.terminal import printable, table

TITLES = {
    "driving_score": "Driving Score",
    "success_rate": "Success Rate",
    "driving_score_run": "Driving Score, routes run",
    "success_rate_run": "Success Rate, routes run",
    "route_completion": "Route completion",
    "efficiency": "Efficiency",
    "comfort": "Comfort",
    **{ability: ability.replace("_", " ").title() for ability in ABILITIES},
}


def to_text(scores: Scores) -> str:
    """A table for each method, the paired tests of the two headline figures, and the notes."""
    blocks = [_method_block(method) for method in scores.methods.values()]
    if len(scores.methods) > 1:
        blocks.append(_comparison_block(scores))
    if scores.notes:
        blocks.append(scores.notes)
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks)


def _method_block(method: MethodScores) -> list[str]:
    repetitions = len(method.matched.repetitions)
    planned = f"{len(method.routes)} routes" + (f" × {repetitions} repetitions" if repetitions > 1 else "")
    rules = f"Bench2Drive {method.version}" if method.protocol == "bench2drive" else method.protocol
    rows = {}
    for name, title in TITLES.items():
        least, most = method.bounds(name)
        rows[title] = _span(least.mean, most.mean, "–"), _span(least.low, most.high), least.scenes
    frame = pd.DataFrame.from_dict(rows, "index", columns=["%", "95% interval", "routes"])
    return [
        f"{method.name}: {len(method.matched.counted)} records of {planned}, {rules}",
        *table(frame).splitlines(),
        *(f"  - {note}" for note in method_notes(method)),
    ]


def _comparison_block(scores: Scores) -> list[str]:
    lines = ["Paired by route (Holm)"]
    for (first, second), tests in scores.comparisons.groupby(["first", "second"], sort=False):
        rows = {
            TITLES[test.figure]: (
                f"{test.difference:+.2f}",
                _span(test.low, test.high),
                test.routes,
                _p(test.p_holm),
                _p(test.p_mean_holm),
            )
            for test in tests.itertuples()
            if test.figure.startswith(("driving_score", "success_rate"))
        }
        columns = ["difference", "95% interval", "routes", "p", "p of mean"]
        frame = pd.DataFrame.from_dict(rows, "index", columns=columns)
        lines += [f"{first} minus {second}", *table(frame).splitlines()]
    return lines


def _p(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.2g}"


def _span(low: float, high: float, between: str = " to ") -> str:
    if math.isnan(low):
        return "n/a"
    return f"{low:.2f}" if low == high else f"{low:.2f}{between}{high:.2f}"
