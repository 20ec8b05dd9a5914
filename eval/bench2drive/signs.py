"""The Traffic Signs ability, which needs to know how far along each route its junction lies."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from olcl_gym.bench2drive.files import Bench2DriveFileError, read_bytes
from olcl_gym.bench2drive.records import Record
from olcl_gym.bench2drive.routes import Route
from olcl_gym.errors import SettingsError

VERSIONS = ("0.0.3", "0.0.4")
PAST_THE_SIGN = 8  # waypoints into the junction
MOST_OFF_LANE = 5.0  # metres; a route further from the lanes was drawn on another map


def credit(record: Record, threshold: float, version: str) -> tuple[float, float]:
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


def sign_thresholds(routes: Sequence[Route], maps: Path) -> tuple[dict[str, float], list[str]]:
    """The share of each route at which its sign is passed, by route id, and notes on those left out.

    Args:
        routes: The routes to trace.
        maps: A folder of `TownNN.xodr` files, or a CARLA installation.
    """
    if not find_spec("carla"):
        raise SettingsError("reading maps needs the carla wheel: pip install 'olcl-gym[carla]'")
    files = _map_files(maps)
    thresholds, notes, absent = {}, [], []
    for town in sorted({route.town for route in routes}):
        if town not in files:
            absent.append(town)
            continue
        found, failures = _trace_town(files[town], [route for route in routes if route.town == town])
        thresholds.update(found)
        notes += failures
    if absent:
        notes.append(f"{maps} has no map of {', '.join(absent)}, so Traffic Signs is a range.")
    return thresholds, notes


def _map_files(maps: Path) -> dict[str, Path]:
    folders = [maps, maps / "CarlaUE4" / "Content" / "Carla" / "Maps"]
    patterns = ["*/OpenDrive/*.xodr", "OpenDrive/*.xodr", "*.xodr"]
    files = {file.stem: file for folder in folders for pattern in patterns for file in folder.glob(pattern)}
    if not files:
        raise SettingsError(f"no .xodr map in {maps}; give a folder of TownNN.xodr files, or CARLA's folder")
    return files


def _trace_town(file: Path, routes: Sequence[Route]) -> tuple[dict[str, float], list[str]]:
    import carla

    from olcl_gym.eval.bench2drive.lanes import LaneGraph, TraceError

    try:
        town = carla.Map(file.stem, read_bytes(file).decode("utf-8-sig"))
    except (RuntimeError, UnicodeDecodeError) as error:
        raise Bench2DriveFileError(f"{file} is not an OpenDRIVE map ({error}). Copy it again.") from error
    graph = LaneGraph(town)
    thresholds, notes = {}, []
    for route in routes:
        try:
            if not all(_near_a_lane(town, carla.Location(*point)) for point in route.waypoints.tolist()):
                raise TraceError("it does not follow the map's lanes")
            in_junction = [waypoint.is_junction for waypoint in graph.trace(route.waypoints.tolist())]
            if not any(in_junction):
                raise TraceError("it crosses no junction")
            thresholds[route.id] = (in_junction.index(True) + 1 + PAST_THE_SIGN) / len(in_junction)
        except TraceError as error:
            notes.append(f"Route {route.id} has no sign on {file}: {error}. Traffic Signs is a range.")
    return thresholds, notes


def _near_a_lane(town: Any, place: Any) -> bool:
    waypoint = town.get_waypoint(place)
    return waypoint is not None and waypoint.transform.location.distance_2d(place) <= MOST_OFF_LANE
