"""The one scene type that every reader produces and every backend drives."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from olcl_gym.conventions import START_STEP, Array


class StaticKind(IntEnum):
    """What a static object is. Tracks of `ObjectKind.OTHER` have one of nuPlan's four kinds."""

    NONE = 0  # a vehicle, a pedestrian or a cyclist
    CONE = 1
    BARRIER = 2
    SIGN = 3  # a construction zone's sign
    GENERIC = 4


@dataclass(frozen=True, eq=False)
class Polylines:
    """K polylines stored end to end, of which some may be empty. `lines[k]` is one's (n, 3) points."""

    points: Array  # (P, 3) float32 m
    starts: Array  # (K + 1,) int32: line k is points[starts[k]:starts[k + 1]]

    @classmethod
    def join(cls, lines: Sequence[Array]) -> "Polylines":
        """Store (n, 3) arrays end to end."""
        points = np.concatenate([np.empty((0, 3), np.float32), *lines])
        return cls(points, np.cumsum([0, *map(len, lines)]).astype(np.int32))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, line: int) -> Array:
        line = range(len(self))[line]
        return self.points[self.starts[line] : self.starts[line + 1]]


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
    static_kinds: Array | None = None  # (N,) uint8 StaticKind, or None if the source does not say
    ego_acceleration: Array | None = None  # (T,) float32 m/s² along its heading, if the source logs it


@dataclass(frozen=True, eq=False)
class RoadMap:
    """F map features, stored end to end.

    Lanes are centre lines in the direction of travel. Road edges have the road on their left.
    Polygons repeat their first point at the end. A stop sign is one point.

    The fields from `left_borders` on are None if the source does not have them. `with_details` derives those.
    """

    points: Array  # (P, 3) float32 m, on the road surface
    starts: Array  # (F + 1,) int32: feature f is points[starts[f]:starts[f + 1]]
    kinds: Array  # (F,) uint8 FeatureKind
    ids: Array  # (F,) int64, as in the source file where that uses numbers
    speed_limits: Array  # (F,) float32 m/s, NaN where unknown or not a lane
    successors: Array  # (C, 2) int32 feature indices: the first lane leads into the second
    stop_lanes: Array  # (S, 2) int32 feature indices: a stop sign, and a lane that it controls
    left_borders: Polylines | None = None  # F lines in the direction of travel, empty except for lanes
    right_borders: Polylines | None = None
    left_neighbours: Array | None = (
        None  # (K, 2) int32 feature indices: a lane, and one beside it going its way
    )
    right_neighbours: Array | None = None
    in_junction: Array | None = None  # (F,) bool: whether this is a lane that leads through a junction
    drivable_areas: Polylines | None = (
        None  # closed rings with the road on their left, so holes run clockwise
    )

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
    start_step: int = START_STEP  # the step at which a policy takes over, 10 or later; the rest is history
    parent: str | None = None  # for a scene made from another, such as a viewpoint, the id of that one

    @property
    def num_steps(self) -> int:
        """Length of the log, history included."""
        return int(np.shape(self.tracks.valid)[1])

    def __repr__(self) -> str:
        return f"Scenario({self.id!r}, {len(self.tracks.ids)} tracks, {self.num_steps} steps)"
