"""The one scene type that every reader produces and every backend drives."""

from dataclasses import dataclass

import numpy as np

from olcl_gym.conventions import Array


@dataclass(frozen=True, eq=False)
class Tracks:
    """N objects over T steps. Track 0 is the ego. Where `valid` is false, every value is 0."""

    ids: tuple[str, ...]  # (N,) as in the source file
    kinds: Array  # (N,) uint8 ObjectKind
    position: Array  # (N, T, 3) float32 m, box centre
    heading: Array  # (N, T) float32 rad, in [-pi, pi]
    velocity: Array  # (N, T, 2) float32 m/s
    size: Array  # (N, T, 3) float32 m: length, width, height
    valid: Array  # (N, T) bool
    scored: Array  # (N,) bool: the ego and WOMD's tracks_to_predict, which WOSAC scores


@dataclass(frozen=True, eq=False)
class RoadMap:
    """F map features, stored end to end.

    Lanes are centre lines in the direction of travel. Road edges have the road on their left.
    Polygons repeat their first point at the end. A stop sign is one point.
    """

    points: Array  # (P, 3) float32 m, on the road surface
    starts: Array  # (F + 1,) int32: feature f is points[starts[f]:starts[f + 1]]
    kinds: Array  # (F,) uint8 FeatureKind
    ids: Array  # (F,) int64, as in the source file where that uses numbers
    speed_limits: Array  # (F,) float32 m/s, NaN where unknown or not a lane
    successors: Array  # (C, 2) int32 feature indices: the first lane leads into the second
    stop_lanes: Array  # (S, 2) int32 feature indices: a stop sign, and a lane that it controls

    def polyline(self, feature: int) -> Array:
        """The (n, 3) points of one feature."""
        return self.points[self.starts[feature] : self.starts[feature + 1]]


@dataclass(frozen=True, eq=False)
class Lights:
    """L traffic lights, each controlling one lane from its stop point on."""

    lane_ids: Array  # (L,) int64, among RoadMap.ids unless the map lacks that lane
    stop_points: Array  # (L, 3) float32 m
    states: Array  # (T, L) uint8 LightState


@dataclass(frozen=True, eq=False)
class Route:
    """Where the ego should go: geometry only, from behind its start to well past the log's end."""

    points: Array  # (R, 3) float32 m, on the road surface, R >= 2
    source: str  # "supplied" with the scene, derived from "lanes", or from the "log" where there are none


@dataclass(frozen=True, eq=False)
class Scenario:
    """A logged scene at 10 Hz. Read one with `open_scenarios`, or build one with `make_scenario`.

    Coordinates are relative to `origin`, so that float32 keeps millimetres.
    """

    id: str
    tracks: Tracks
    road_map: RoadMap
    lights: Lights
    route: Route
    origin: Array  # (3,) float64 m: add it to get the source file's coordinates
    tags: tuple[str, ...] = ()

    @property
    def num_steps(self) -> int:
        """Length of the log, history included."""
        return int(np.shape(self.tracks.valid)[1])

    def __repr__(self) -> str:
        return f"Scenario({self.id!r}, {len(self.tracks.ids)} tracks, {self.num_steps} steps)"
