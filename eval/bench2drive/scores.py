"""Scoring one or more methods on a route file, and comparing them."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from olcl_gym.bench2drive.abilities import ABILITIES
from olcl_gym.bench2drive.files import Bench2DriveFileError
from olcl_gym.bench2drive.penalties import check_protocol
from olcl_gym.bench2drive.records import RouteRecord
from olcl_gym.bench2drive.routes import BenchmarkRoute, read_routes, select_routes
from olcl_gym.errors import SettingsError
from olcl_gym.eval.bench2drive import signs
from olcl_gym.eval.bench2drive.comfort import comfort, motion_files, read_motion
from olcl_gym.eval.bench2drive.method import (
    HEADLINES,
    RATES,
    Matched,
    MethodScores,
    RouteResult,
    check_routes,
    match_records,
)
from olcl_gym.eval.bench2drive.sources import read_sources
from olcl_gym.eval.stats import correct, paired_test
from olcl_gym.eval.terminal import listing

_COMPARISON = ["first", "second", "figure", "difference", "low", "high", "p", "p_mean", "routes"]


@dataclass(frozen=True)
class Scores:
    """Every method's scores, by name, and notes on what was left out or is in doubt."""

    methods: dict[str, MethodScores]
    notes: list[str]

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """First minus second for each pair of methods and each figure, paired by route.

        `p` and `p_mean` are those of `Paired`. `p_holm` and `p_mean_holm` are the same, corrected for the
        number of pairs that share the figure.
        """
        figures = [*HEADLINES, *ABILITIES]
        means = {name: one.drives.groupby("route_id")[figures].mean() for name, one in self.methods.items()}
        rows = []
        for pair, figure in itertools.product(itertools.combinations(self.methods, 2), figures):
            if figure == "traffic_signs" and not all(self.methods[name].signs_are_exact for name in pair):
                continue
            test = paired_test(*(means[name][figure] / 100 for name in pair), flag=figure in RATES)
            if test.scenes:
                gaps = 100 * test.difference, 100 * test.low, 100 * test.high
                rows.append((*pair, figure, *gaps, test.p, test.p_mean, test.scenes))
        table = pd.DataFrame(rows, columns=_COMPARISON)
        return table.join(table.groupby("figure")[["p", "p_mean"]].transform(correct).add_suffix("_holm"))


def score_files(
    results: str | Path | Iterable[str | Path],
    routes: str | Path,
    *,
    subset: str | Iterable[str | int] | None = None,
    repeats: bool = False,
    metric_dirs: Iterable[str | Path] = (),
    **settings: Any,
) -> Scores:
    """Score result files and folders.

    Args:
        results: Result files or folders, each as `PATH` or `NAME=PATH`.
        routes: The route file of the run.
        subset: Score only these routes; see `select_routes`.
        repeats: Take different drives of the same route as repetitions by one method.
        metric_dirs: As in `score_records`, but a folder without any saved drive is refused.
        **settings: `protocol`, `version` and `maps`, as in `score_records`.
    """
    folders = [Path(folder).expanduser() for folder in metric_dirs]
    for folder in folders:
        if not motion_files([folder]):
            raise SettingsError(f"no <save_name>/metric_info.json in {folder}; give the agent's SAVE_PATH")
    every_route = read_routes(routes)
    chosen = select_routes(every_route, subset)
    sources = read_sources([results] if isinstance(results, str | Path) else results, repeats)
    left_out = {route.id for route in every_route} - {route.id for route in chosen}
    methods = {}
    for name, records in sources.methods.items():
        check_routes(name, records, every_route)
        methods[name] = [record for record in records if record.route_id not in left_out]
    scores = score_records(methods, chosen, metric_dirs=folders, **settings)
    return replace(scores, notes=sources.notes + scores.notes)


def score_records(
    methods: Mapping[str, Iterable[RouteRecord]],
    routes: Sequence[BenchmarkRoute],
    *,
    protocol: str = "bench2drive",
    version: str | None = None,
    maps: str | Path | None = None,
    metric_dirs: Iterable[str | Path] = (),
) -> Scores:
    """Score each method's records.

    Args:
        methods: Records by method name.
        routes: The routes that were meant to be run. The official figures count a missing one as 0.
        protocol: The penalties: `bench2drive`, `leaderboard-2.0` or `leaderboard-2.1`.
        version: The Bench2Drive version whose Traffic Signs formula applies: `0.0.3` or `0.0.4`. By default
            0.0.3 for the routes of bench2drive220.xml, as in the published tables, and otherwise 0.0.4.
        maps: A folder of `TownNN.xodr` files or a CARLA installation, for exact Traffic Signs.
        metric_dirs: Folders that hold `<save_name>/metric_info.json`, for Comfort. By default, those of
            the result files.
    """
    check_protocol(protocol)
    if version is None:
        version = max((route.version for route in routes), default=signs.VERSIONS[-1])
    if version not in signs.VERSIONS:
        raise SettingsError(f"unknown Bench2Drive version {version!r}; choose {' or '.join(signs.VERSIONS)}")
    folders = [Path(folder).expanduser() for folder in metric_dirs]
    matches = {name: match_records(name, records, routes) for name, records in methods.items()}
    thresholds: dict[str, float] = {}
    notes: list[str] = []
    if maps is not None:
        undecided = _undecided(matches.values(), routes, version)
        thresholds, notes = signs.sign_thresholds(undecided, Path(maps).expanduser())
    scored = {}
    for name, matched in matches.items():
        shares = _comfort(matched, folders, notes)
        scored[name] = MethodScores(name, routes, matched, protocol, version, thresholds, shares)
    return Scores(scored, notes)


def _undecided(
    matches: Iterable[Matched], routes: Sequence[BenchmarkRoute], version: str
) -> list[BenchmarkRoute]:
    """The routes whose Traffic Signs credit depends on the map. Large towns are slow to load."""
    records = (record for matched in matches for record in matched.counted.values())
    ids = {record.route_id for record in records if len(set(signs.credit(record, math.nan, version))) > 1}
    return [route for route in routes if route.id in ids and "traffic_signs" in route.abilities]


def _comfort(matched: Matched, folders: Sequence[Path], notes: list[str]) -> dict[RouteResult, float]:
    """Comfort of each drive whose motion was saved. An agent that is killed leaves a damaged file."""
    sources = {record.source for record in matched.counted.values() if record.source}
    files = motion_files(folders or sorted(Path(source).parent for source in sources))
    shares, damaged = {}, []
    for drive, record in matched.counted.items():
        if record.save_name in files:
            try:
                shares[drive] = comfort(read_motion(files[record.save_name]))
            except Bench2DriveFileError as error:
                damaged.append(str(error))
    if damaged:
        notes.append(f"Left out of Comfort: {listing(damaged, 3)}.")
    return shares
