"""Streets and freeways without junctions. Traffic keeps to the right, and the ego starts near station 0."""

import math
from dataclasses import dataclass
from random import Random

import numpy as np

from olcl_gym.conventions import FeatureKind
from olcl_gym.scenarios.assemble import MPH
from olcl_gym.scenarios.suite.map_builder import MapBuilder
from olcl_gym.scenarios.suite.paths import SPACING, Path

# Full throttle from the fastest start does not reach the end of the road within the episode.
STREET_STATIONS = np.arange(-200.0, 381.0, SPACING)
FREEWAY_STATIONS = np.arange(-320.0, 561.0, 2 * SPACING)
PARKING_WIDTH = 2.7  # m
BIKE_LANE_WIDTH = 1.7  # m
BIKE_LIMIT = 15 * MPH
RAMP_TAPER = 60.0  # m over which a ramp's lane opens or closes
RAMP_SHOULDER = 0.9  # m


@dataclass(frozen=True)
class Road:
    """A stretch of road. Lanes are listed from the kerb inwards."""

    lanes: list[Path]  # in the ego's direction
    oncoming: list[Path]
    width: float  # m, of one lane
    limit: float  # m/s
    parking: list[Path]  # the middle of the parking strips: the ego's side, then the other; or none
    bike_lanes: list[Path]  # in the same order
    kerbs: list[Path]  # in the same order; a freeway has none


@dataclass(frozen=True)
class Ramp:
    """A freeway ramp. Its path goes on along the rightmost lane where the ramp itself has ended."""

    path: Path
    beside: Path  # the same as `path` off the freeway, but it stays next to the rightmost lane
    limit: float  # m/s


def wander(rng: Random, stations: np.ndarray, radius: float) -> Path:
    """A centre line in any direction, with alternating bends no tighter than `radius`."""
    wavelength = rng.uniform(2.0, 5.0) * min(radius, 250)
    swing = wavelength / (2 * math.pi * radius)
    waves = np.sin(2 * math.pi * stations / wavelength + rng.uniform(0, 2 * math.pi))
    path = Path.winding(0j, rng.uniform(-math.pi, math.pi) + swing * waves, stations)
    return Path(path.points - path.at(0), path.tangents, stations)


def street(
    atlas: MapBuilder,
    rng: Random,
    lanes: int,
    *,
    mph: int,
    parking: bool = False,
    bike_lanes: bool = False,
    shoulder: float | None = None,
    radius: float | None = None,
    passing: bool = False,
) -> Road:
    """A two-way street with `lanes` each way. Where `passing` is allowed, the centre line is broken."""
    radius = radius or rng.choice([rng.uniform(100, 200), rng.uniform(200, 500), 3000])
    centre, width = wander(rng, STREET_STATIONS, radius), rng.uniform(3.4, 3.8)
    bike_edge = lanes * width + BIKE_LANE_WIDTH * bike_lanes
    half = bike_edge + (PARKING_WIDTH if parking else shoulder or rng.uniform(0.5, 1.0))
    sides = [centre, centre.reverse()]
    ours, theirs = (carriageway(side, lanes, width) for side in sides)
    bikes = [side.offset(BIKE_LANE_WIDTH / 2 - bike_edge) for side in sides if bike_lanes]
    kerbs = [side.offset(-half) for side in sides]

    for lane in ours + theirs:
        atlas.lane(lane, mph * MPH)
    for lane in bikes:
        atlas.lane(lane, BIKE_LIMIT, FeatureKind.LANE_BIKE)
    atlas.line(centre, FeatureKind.LINE_BROKEN_YELLOW if passing else FeatureKind.LINE_DOUBLE_YELLOW)
    for side in (ours, theirs):
        paint_dividers(atlas, side, width)
        if parking or bike_lanes or shoulder:
            atlas.line(side[0].offset(-width / 2), FeatureKind.LINE_SOLID_WHITE)
    atlas.kerb(*(kerb.points for kerb in kerbs))
    strips = [kerb.offset(PARKING_WIDTH / 2) for kerb in kerbs if parking]
    return Road(ours, theirs, width, mph * MPH, strips, bikes, kerbs)


def carriageway(inner_line: Path, lanes: int, width: float) -> list[Path]:
    """The lanes to the right of a line, from the kerb inwards."""
    return [inner_line.offset(-(lanes - lane - 0.5) * width) for lane in range(lanes)]


def paint_dividers(atlas: MapBuilder, lanes: list[Path], width: float) -> None:
    """Paint broken lines between the lanes of a carriageway."""
    for lane in lanes[:-1]:
        atlas.line(lane.offset(width / 2), FeatureKind.LINE_BROKEN_WHITE)


class Freeway:
    """Two carriageways with a median between them. Finish it with `plain`, `on_ramp` or `off_ramp`."""

    def __init__(self, atlas: MapBuilder, rng: Random) -> None:
        centre = wander(rng, FREEWAY_STATIONS, rng.uniform(600, 2500))
        count, width, median = rng.choice([2, 2, 3]), rng.uniform(3.6, 3.8), rng.uniform(2.5, 5.0)
        ours, theirs = (
            carriageway(side.offset(-median), count, width) for side in (centre, centre.reverse())
        )
        self.road = Road(ours, theirs, width, rng.choice([50, 55, 60, 65]) * MPH, [], [], [])
        self._atlas, self._rng = atlas, rng
        self._shoulder = rng.uniform(1.3, 2.3)
        for side in (ours, theirs):
            paint_dividers(atlas, side, width)
            atlas.line(side[-1].offset(width / 2), FeatureKind.LINE_SOLID_YELLOW)
        self._add_lanes(ours[1:])
        self._finish_plain(theirs, theirs)

    def plain(self) -> Road:
        """Leave the ego's side without a ramp."""
        self._finish_plain(self.road.lanes, self.road.lanes[:1])
        return self.road

    def on_ramp(self, gore: float, merged: float) -> Ramp:
        """Add a ramp that comes alongside at station `gore`, and has closed by station `merged`."""
        return self._add_ramp(gore, merged, -1)

    def off_ramp(self, opens: float, gore: float) -> Ramp:
        """Add a ramp that opens at station `opens`, and leaves at station `gore`."""
        return self._add_ramp(gore, opens, 1)

    def _add_ramp(self, gore: float, joint: float, away: int) -> Ramp:
        """Lay out either ramp: `away` is 1 if it leaves the freeway as stations rise, else -1."""
        atlas, lane, width = self._atlas, self.road.lanes[0], self.road.width
        joint = lane.stations[lane.stations.searchsorted(joint)]
        beyond = np.maximum(away * (lane.stations - gore), 0)
        gap = self._rng.uniform(0.22, 0.3) * (np.hypot(beyond, 45) - 45)
        opened = lane.ease(joint, away * RAMP_TAPER)
        path, beside = lane.offset(-gap - width * opened), lane.offset(-gap - width)
        nose = lane.stations[np.abs(gap - self._shoulder - RAMP_SHOULDER - 0.8).argmin()]

        def span(curve: Path, near: float, far: float = away * np.inf) -> Path:
            return curve.between(min(near, far), max(near, far))

        limit = self.road.limit - (10 * MPH if away > 0 else 0)
        trunk, ramp, main = span(lane, joint, -away * np.inf), span(path, joint), span(lane, joint)
        if away > 0:
            branches = [*self._add_lanes([main]), atlas.lane(ramp, limit, FeatureKind.LANE_FREEWAY)]
            self._add_lanes([trunk], branches)
        else:
            self._add_lanes([main, ramp], self._add_lanes([trunk]))

        outline = lane.offset(-width / 2)
        atlas.line(span(outline, joint, gore + away * 4), FeatureKind.LINE_BROKEN_WHITE)
        for solid in (span(outline, gore), span(path.offset(width / 2), gore), path.offset(-width / 2)):
            atlas.line(solid, FeatureKind.LINE_SOLID_WHITE)
        outer = path.offset(-width / 2 - self._shoulder).points
        inner = span(path.offset(width / 2 + RAMP_SHOULDER), nose).points[::-1]
        verge = span(outline.offset(-self._shoulder), nose).points
        atlas.kerb(*(outer, inner, verge)[::away], self._median_edge(self.road.lanes))
        return Ramp(path, beside, limit)

    def _finish_plain(self, side: list[Path], unmapped: list[Path]) -> None:
        outline = side[0].offset(-self.road.width / 2)
        self._add_lanes(unmapped)
        self._atlas.line(outline, FeatureKind.LINE_SOLID_WHITE)
        self._atlas.kerb(outline.offset(-self._shoulder).points, self._median_edge(side))

    def _median_edge(self, side: list[Path]) -> np.ndarray:
        return side[-1].offset(self.road.width / 2 + 1.2).points[::-1]

    def _add_lanes(self, lanes: list[Path], to: list[int] | None = None) -> list[int]:
        return [self._atlas.lane(lane, self.road.limit, FeatureKind.LANE_FREEWAY, to or ()) for lane in lanes]
