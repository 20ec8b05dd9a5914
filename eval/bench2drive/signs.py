"""The Traffic Signs ability, which needs to know how far along each route its junction lies."""

import math
from collections.abc import Sequence
from pathlib import Path

from olcl_gym.bench2drive.maps import load_map, map_files
from olcl_gym.bench2drive.records import RouteRecord
from olcl_gym.bench2drive.routes import BenchmarkRoute

VERSIONS = ("0.0.3", "0.0.4")
PAST_THE_SIGN = 8  # waypoints into the junction


def credit(record: RouteRecord, threshold: float, version: str) -> tuple[float, float]:
    """The least and the most that a drive adds to Traffic Signs, from 0 to 1.

    Args:
        record: The drive.
        threshold: The share of the route at which the sign is passed; NaN if unknown.
        version: One of `VERSIONS`.
    """
    obeyed = not (record.counts.get("red_light") or record.counts.get("stop_infraction"))
    thresholds = (math.inf, 0.0) if math.isnan(threshold) else (threshold, threshold)
    passes = [obeyed and record.completion / 100 > share for share in thresholds]
    if version == "0.0.3":
        low, high = ((record.success + passed) / 2 for passed in passes)
    else:
        low, high = (float(record.success or passed) for passed in passes)
    return low, high


def sign_thresholds(routes: Sequence[BenchmarkRoute], maps: Path) -> tuple[dict[str, float], list[str]]:
    """The share of each route at which its sign is passed, by route id, and notes on those left out.

    Args:
        routes: The routes to trace.
        maps: A folder of `TownNN.xodr` files, or a CARLA installation.
    """
    files = map_files(maps)
    thresholds, notes, absent = {}, [], []
    for town in sorted({route.town for route in routes}):
        if town not in files:
            absent.append(town)
            continue
        found, failures = _trace_town(files[town], [route for route in routes if route.town == town])
        thresholds.update(found)
        notes += failures
    if absent:
        notes.append(f"{maps} has no map of {', '.join(absent)}.")
    return thresholds, notes


def _trace_town(file: Path, routes: Sequence[BenchmarkRoute]) -> tuple[dict[str, float], list[str]]:
    town = load_map(file)
    from olcl_gym.eval.bench2drive.lanes import LaneGraph, TraceError  # Imports the optional carla wheel.

    graph = LaneGraph(town)
    thresholds, notes = {}, []
    for route in routes:
        try:
            in_junction = [waypoint.is_junction for waypoint in graph.trace(route.waypoints.tolist())]
            if not any(in_junction):
                raise TraceError("it crosses no junction")
            thresholds[route.id] = (in_junction.index(True) + 1 + PAST_THE_SIGN) / len(in_junction)
        except TraceError as error:
            notes.append(f"The sign of route {route.id} cannot be placed on {file}: {error}.")
    return thresholds, notes
