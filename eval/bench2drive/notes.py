"""What a reader must know about a method's figures before trusting them."""

from collections import Counter
from collections.abc import Iterable, Iterator

from olcl_gym.bench2drive.penalties import PROTOCOLS
from olcl_gym.bench2drive.records import RouteRecord
from olcl_gym.eval.bench2drive.method import MethodScores, RouteResult
from olcl_gym.eval.terminal import listing

PENALTY_ROUNDING = 1e-3  # Messages round the percentages from which a penalty is rebuilt.


def labels(method: MethodScores, drives: Iterable[RouteResult]) -> list[str]:
    """Route ids, with the repetition if there are several."""
    repeated = len(method.matched.repetitions) > 1
    return [f"{route_id}_rep{number}" if repeated else route_id for route_id, number in drives]


def method_notes(method: MethodScores) -> list[str]:
    """Sentences on missing, duplicate and doubtful records, and on figures that are incomplete."""
    if not method.matched.counted:
        return [f"No route has a record yet, so all {len(method.routes)} count as 0 in the official figures."]
    return [*_coverage(method), *_penalties(method), *_incomplete(method)]


def _coverage(method: MethodScores) -> Iterator[str]:
    matched = method.matched
    if missing := labels(method, method.missing):
        yield f"{len(missing)} missing, counted as 0 in the official figures: {listing(missing)}."
    differing = [
        drive
        for drive, others in matched.duplicates.items()
        if any(other != matched.counted[drive] for other in others)
    ]
    if copies := labels(method, (drive for drive in matched.duplicates if drive not in differing)):
        yield f"{len(copies)} duplicated with the same result, counted once: {listing(copies, 5)}."
    if differing:
        yield (
            f"{len(differing)} duplicated with different results: {listing(labels(method, differing))}. "
            "The first that was not interrupted counts. For repeated runs, add --repeats."
        )
    if matched.unknown:
        yield f"{len(matched.unknown)} not in the route file, left out: {listing(matched.unknown, 5)}."
    towns = {route.id: ("", route.town) for route in method.routes}
    moved = [drive for drive, record in matched.counted.items() if record.town not in towns[record.route_id]]
    if moved:
        yield f"Driven in another town than the route file's: {listing(labels(method, moved))}."
    statuses = Counter(record.status for record in matched.counted.values() if record.interrupted)
    if statuses:
        causes = ", ".join(f"{count} × {status}" for status, count in statuses.items())
        yield f"{statuses.total()} interrupted, counted as failures: {causes}."


def _penalties(method: MethodScores) -> Iterator[str]:
    def fits(record: RouteRecord, protocol: str) -> bool:
        return (
            not record.completion or abs(record.penalty - record.penalty_under(protocol)) < PENALTY_ROUNDING
        )

    records = method.matched.counted.values()
    odd = [drive for drive, record in method.matched.counted.items() if not fits(record, method.protocol)]
    if not odd:
        return
    origin = next((name for name in PROTOCOLS if all(fits(record, name) for record in records)), None)
    if method.protocol != "bench2drive":
        yield (
            f"Rescored by {method.protocol} from the infractions of a run under {origin or 'other'} rules. "
            "Routes and speed checkpoints differ between them, so this is not a Leaderboard result."
        )
    else:
        yield (
            f"{len(odd)} recorded penalties do not fit Bench2Drive's rules, and are used as recorded: "
            f"{listing(labels(method, odd), 5)}." + (f" They fit --protocol {origin}." if origin else "")
        )


def _incomplete(method: MethodScores) -> Iterator[str]:
    measured, run = method.drives["comfort"].count(), len(method.matched.counted)
    if not measured:
        yield "No Comfort: no drive's metric_info.json was found. Give the agent's SAVE_PATH as --metric-dir."
    elif measured < run:
        yield f"Comfort covers only the {measured} of {run} drives that have a usable metric_info.json."
    if not method.signs_are_exact:
        yield "Traffic Signs is a range. For the exact figure, give every town's map with --maps."
