"""One method's drives against a route file, and the figures that follow from them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from olcl_gym.bench2drive.abilities import ABILITIES
from olcl_gym.bench2drive.files import Bench2DriveFileError
from olcl_gym.bench2drive.records import RouteRecord
from olcl_gym.bench2drive.routes import BenchmarkRoute
from olcl_gym.eval.bench2drive import signs
from olcl_gym.eval.stats import Interval, mean_interval
from olcl_gym.eval.terminal import listing

MOST_REPETITIONS = 1000
# Figures that average passes and failures, and so get the intervals and tests for rates.
RATES = ("success_rate", "success_rate_run", *ABILITIES, "traffic_signs_most")
HEADLINES = (
    "driving_score",
    "success_rate",
    "driving_score_run",
    "success_rate_run",
    "route_completion",
    "efficiency",
    "comfort",
)

RouteResult = tuple[str, int]  # route id, repetition


@dataclass(frozen=True)
class Matched:
    """A method's records, sorted out against the routes."""

    counted: dict[RouteResult, RouteRecord]
    duplicates: dict[RouteResult, list[RouteRecord]]  # The further records of a drive, which do not count.
    unknown: list[str]  # ids of routes that the route file lacks
    repetitions: list[int]


def check_routes(name: str, records: Sequence[RouteRecord], routes: Sequence[BenchmarkRoute]) -> None:
    """Refuse a route file that is neither the run's own, nor a part or an extension of it."""
    towns = {route.id: ("", route.town) for route in routes}
    driven = {record.route_id for record in records}
    agreed = {record.route_id for record in records if record.town in towns.get(record.route_id, ())}
    if 2 * len(agreed) < min(len(driven), len(routes)):
        raise Bench2DriveFileError(
            f"{name} was run on other routes: by id and town, the route file has only {len(agreed)} of its "
            f"{len(driven)}, and lacks {listing(sorted(driven - agreed), 3)}. Give the run's own route file."
        )


def match_records(name: str, records: Iterable[RouteRecord], routes: Sequence[BenchmarkRoute]) -> Matched:
    """Keep one record for each drive: the first that was not interrupted, never the best."""
    ids = {route.id for route in routes}
    drives, unknown = defaultdict(list), set()
    for record in records:
        if record.route_id in ids:
            drives[record.route_id, record.repetition].append(record)
        else:
            unknown.add(record.route_id)
    repetitions = sorted({repetition for _, repetition in drives}) or [0]
    if len(repetitions) > MOST_REPETITIONS:
        raise Bench2DriveFileError(f"{name} has over {MOST_REPETITIONS} repetitions. Score fewer at a time.")
    ranked = {drive: sorted(found, key=lambda record: record.interrupted) for drive, found in drives.items()}
    return Matched(
        counted={drive: found[0] for drive, found in ranked.items()},
        duplicates={drive: found[1:] for drive, found in ranked.items() if found[1:]},
        unknown=sorted(unknown),
        repetitions=repetitions,
    )


@dataclass(frozen=True)
class MethodScores:
    """The scores of one method. Every figure is in percent."""

    name: str
    routes: Sequence[BenchmarkRoute]
    matched: Matched
    protocol: str
    version: str
    thresholds: Mapping[str, float]  # by route id: the share of the route at which its sign is passed
    comfort: Mapping[RouteResult, float]  # 0…1

    @cached_property
    def drives(self) -> pd.DataFrame:
        """A row for each route and repetition, run or not. NaN marks a figure that the row is not part of.

        `traffic_signs` is the least that the drive can have earned, and `traffic_signs_most` the most.
        """
        rows = [self._row(route, number) for route in self.routes for number in self.matched.repetitions]
        labels = ["route_id", "repetition", "town", "scenario_type", "status"]
        return pd.DataFrame(rows, columns=[*labels, *HEADLINES, *ABILITIES, "traffic_signs_most"])

    def _row(self, route: BenchmarkRoute, repetition: int) -> dict:
        row = {"route_id": route.id, "repetition": repetition, "town": route.town}
        row |= {"scenario_type": route.scenario_type}
        record = self.matched.counted.get((route.id, repetition))
        if record is None:
            return row | {"status": "Missing", "driving_score": 0.0, "success_rate": 0.0}
        row |= dict.fromkeys(["driving_score", "driving_score_run"], self.route_score(record))
        row |= dict.fromkeys(["success_rate", "success_rate_run", *route.abilities], 100.0 * record.success)
        if "traffic_signs" in route.abilities:
            least, most = signs.credit(record, self.thresholds.get(route.id, math.nan), self.version)
            row |= {"traffic_signs": 100 * least, "traffic_signs_most": 100 * most}
        return row | {
            "status": record.status,
            "route_completion": record.completion,
            "efficiency": record.efficiency,
            "comfort": 100 * self.comfort.get((route.id, repetition), math.nan),
        }

    def route_score(self, record: RouteRecord) -> float:
        """A drive's Driving Score: as recorded for Bench2Drive, else rebuilt from its infractions."""
        if self.protocol == "bench2drive":
            return record.score
        return record.completion * record.penalty_under(self.protocol)

    @cached_property
    def figures(self) -> dict[str, Interval]:
        """Each figure's mean over routes, with its 95% interval. A route's repetitions are averaged first."""
        figures = {}
        for name in (*HEADLINES, *ABILITIES, "traffic_signs_most"):
            shares = self.drives[name].to_numpy(float) / 100
            mean, low, high, routes = mean_interval(shares, self.drives["route_id"], flag=name in RATES)
            figures[name] = Interval(100 * mean, 100 * low, 100 * high, routes)
        return figures

    def bounds(self, ability: str) -> tuple[Interval, Interval]:
        """The least and the most that an ability can be. They differ only for Traffic Signs without maps."""
        return self.figures[ability], self.figures.get(f"{ability}_most", self.figures[ability])

    @property
    def signs_are_exact(self) -> bool:
        """Whether Traffic Signs is one number instead of a range."""
        return self.drives["traffic_signs"].equals(self.drives["traffic_signs_most"])

    @property
    def missing(self) -> list[RouteResult]:
        """The drives that have no record, in the route file's order."""
        drives = ((route.id, number) for route in self.routes for number in self.matched.repetitions)
        return [drive for drive in drives if drive not in self.matched.counted]

    def worst_failure(self) -> tuple[str, RouteRecord] | None:
        """The weakest ability and its lowest-scoring failed drive; None if no ability has a failure.

        A range counts as its middle. A drive that was interrupted is chosen only if there is no other.
        """
        failures = defaultdict(list)
        abilities = {route.id: route.abilities for route in self.routes}
        for record in self.matched.counted.values():
            for ability in () if record.success else abilities[record.route_id]:
                failures[ability].append(record)
        if not failures:
            return None
        weakest = min(failures, key=lambda ability: sum(bound.mean for bound in self.bounds(ability)))
        return weakest, min(failures[weakest], key=lambda one: (one.interrupted, self.route_score(one)))
