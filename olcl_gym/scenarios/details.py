"""Fill in the details that planners need and a source lacks."""

import dataclasses

import numpy as np

from olcl_gym.conventions import LANES, Array, ObjectKind
from olcl_gym.scenarios.check import check_scenario
from olcl_gym.scenarios.drivable import derive_drivable_areas
from olcl_gym.scenarios.lane_details import LaneDetails, derive_lane_details
from olcl_gym.scenarios.scenario import Polylines, RoadMap, Scenario, StaticKind, Tracks
from olcl_gym.scenarios.simplify import simplify

_CONE_WIDTH, _CONE_HEIGHT = 0.7, 1.3  # m, at most
_BARRIER_LENGTH, _BARRIER_THICKNESS, _BARRIER_HEIGHT = 1.2, 1.0, 1.6  # m: at least, at most, at most


def with_details(scenario: Scenario) -> Scenario:
    """A copy with lane borders, neighbours, junction lanes, drivable areas and kinds of static object.

    Whatever the source gave is kept, and the rest is derived. Nothing is cached, so keep the result.
    """
    check_scenario(scenario)
    return dataclasses.replace(
        scenario,
        tracks=dataclasses.replace(scenario.tracks, static_kinds=static_kinds(scenario.tracks)),
        road_map=with_drivable_areas(with_lane_details(scenario.road_map)),
    )


def with_lane_details(road_map: RoadMap) -> RoadMap:
    """A checked map with its borders, neighbours and junction lanes filled in."""
    if _has_lane_details(road_map):
        return road_map
    changes = {}
    # Deriving from the simplified map gives a scene the same details before and after it is packed.
    for name, derived in derive_lane_details(simplify(road_map))._asdict().items():
        given = getattr(road_map, name)
        if given is None:
            changes[name] = derived
        elif isinstance(given, Polylines):
            changes[name] = Polylines.join(
                [given[f] if len(given[f]) else derived[f] for f in range(len(given))]
            )
    return dataclasses.replace(road_map, **changes)


def _has_lane_details(road_map: RoadMap) -> bool:
    given = [getattr(road_map, name) for name in LaneDetails._fields]
    if any(each is None for each in given):
        return False
    is_lane = np.isin(road_map.kinds, LANES)
    return all(np.diff(each.starts)[is_lane].all() for each in given if isinstance(each, Polylines))


def with_drivable_areas(road_map: RoadMap) -> RoadMap:
    """A checked map with its drivable areas filled in."""
    if road_map.drivable_areas is not None:
        return road_map
    return dataclasses.replace(road_map, drivable_areas=derive_drivable_areas(simplify(road_map)))


def static_kinds(tracks: Tracks) -> Array:
    """(N,) each track's StaticKind: the source's, or else a guess from its size when it is first seen."""
    if tracks.static_kinds is not None:
        return tracks.static_kinds
    size = tracks.size[np.arange(len(tracks.ids)), tracks.valid.argmax(axis=1)]
    long, short, height = size[:, :2].max(axis=1), size[:, :2].min(axis=1), size[:, 2]
    guesses = {
        StaticKind.NONE: tracks.kinds != ObjectKind.OTHER,
        StaticKind.CONE: (short > 0) & (long <= _CONE_WIDTH) & (height <= _CONE_HEIGHT),
        StaticKind.BARRIER: (long >= np.maximum(_BARRIER_LENGTH, 2 * short))
        & (short <= _BARRIER_THICKNESS)
        & (height <= _BARRIER_HEIGHT),
    }
    return np.select(list(guesses.values()), list(guesses), StaticKind.GENERIC).astype(np.uint8)
