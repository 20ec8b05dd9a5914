"""Scores as tables for a terminal."""

import math

from olcl_gym.bench2drive.abilities import ABILITIES
from olcl_gym.eval.bench2drive.method import MethodScores
from olcl_gym.eval.bench2drive.notes import method_notes
from olcl_gym.eval.bench2drive.scores import Scores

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
    return "\n\n".join("\n".join(map(_printable, block)) for block in blocks)


def _method_block(method: MethodScores) -> list[str]:
    repetitions = len(method.matched.repetitions)
    planned = f"{len(method.routes)} routes" + (f" × {repetitions} repetitions" if repetitions > 1 else "")
    rules = f"Bench2Drive {method.version}" if method.protocol == "bench2drive" else method.protocol
    lines = [
        f"{method.name}: {len(method.matched.counted)} records of {planned}, {rules}",
        f"  {'':<26}{'%':>13}{'95% interval':>20}{'routes':>8}",
    ]
    for name, title in TITLES.items():
        least, most = method.bounds(name)
        value = _span(least.mean, most.mean, "–")
        lines.append(f"  {title:<26}{value:>13}{_span(least.low, most.high):>20}{least.scenes:>8}")
    return lines + [f"  - {note}" for note in method_notes(method)]


def _comparison_block(scores: Scores) -> list[str]:
    heads = f"{'difference':>13}{'95% interval':>20}{'routes':>8}{'p':>10}{'p of mean':>11}"
    lines = [f"{'Paired by route (Holm)':<28}{heads}"]
    for (first, second), rows in scores.comparisons.groupby(["first", "second"], sort=False):
        lines.append(f"{first} minus {second}")
        lines += [
            f"  {TITLES[row.figure]:<26}{row.difference:>+13.2f}{_span(row.low, row.high):>20}"
            f"{row.routes:>8}{row.p_holm:>10.2g}{_p(row.p_mean_holm):>11}".rstrip()
            for row in rows.itertuples()
            if row.figure.startswith(("driving_score", "success_rate"))
        ]
    return lines


def _p(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.2g}"


def _span(low: float, high: float, between: str = " to ") -> str:
    if math.isnan(low):
        return "n/a"
    return f"{low:.2f}" if low == high else f"{low:.2f}{between}{high:.2f}"


def _printable(line: str) -> str:
    """Names and ids come from files, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in line)
