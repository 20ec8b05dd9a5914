"""A map's lane polygons and drivable area, and the questions that nuPlan and NAVSIM ask of them.

Like nuPlan's, the polygons are flat. A line is an array with a row for each point, which starts with x and y.
"""

import dataclasses
import math

import numpy as np

from olcl_gym.conventions import Array, Record
from olcl_gym.kernels.bundle import Bundle, array_field, integer_field
from olcl_gym.kernels.geometry import clip, corner, nearest_share, norm, overlap_window, to_frame
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.kernels.records import record

DEEPEST = 1.0  # m outside the drivable area, beyond which the distance is not measured
JUNCTION_GAP = 3.0  # m from a junction's lanes, within which what is in no lane is in the junction
ARC = 2  # the column of a centre line that holds the distance along it

LANE = record(
    left="f8",  # m, the polygon's bounds
    bottom="f8",
    right="f8",
    top="f8",
    speed_limit="f8",  # m/s, NaN where unknown
    feature="i4",  # index into the scenario's road map
    block="i4",  # shared by the lanes of one road block, which lie side by side
    is_connector="?",  # it leads through a junction
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Polygons(Bundle):
    """L lanes, and the outline of the drivable area. `polygons_of` makes them."""

    has_polygons: int = integer_field()  # without them all else is empty, and the scores use stand-ins
    lanes: Array = array_field(LANE)  # (L,)
    lane_rings: Array = array_field("f8", 2)  # (P, 2) m: closed rings, end to end
    ring_starts: Array = array_field("i4")  # (L + 1,)
    lane_centres: Array = array_field("f8", 2)  # (Q, 3) m: x, y and arc, end to end
    centre_starts: Array = array_field("i4")  # (L + 1,)
    lane_links: Array = array_field("i8", 2)  # (C, 2) the first lane leads into the second
    route_lanes: Array = array_field("i8")  # the lanes of the route's road blocks
    is_unmapped: Array = array_field("?")  # (R,) whether each metre of the route is in no lane at all

    # The outline's segments are listed for each band of y that they reach into.
    outline: Array = array_field("f8", 2)  # (S, 4) m: x0, y0, x1, y1
    band_starts: Array = array_field("i8")  # (B + 1,)
    band_scale: Array = array_field("f8")  # (2,) m: the first band's lowest y, and a band's height
    is_cropped: int = integer_field()  # where no road edge follows the outline, the map ends and not the road


NO_POLYGONS = Polygons(
    has_polygons=False,
    lanes=np.empty(0, LANE),
    lane_rings=np.empty((0, 2)),
    ring_starts=np.zeros(1, np.int32),
    lane_centres=np.empty((0, 3)),
    centre_starts=np.zeros(1, np.int32),
    lane_links=np.empty((0, 2), np.int64),
    route_lanes=np.empty(0, np.int64),
    is_unmapped=np.empty(0, bool),
    outline=np.empty((0, 4)),
    band_starts=np.zeros(2, np.int64),
    band_scale=np.array([0.0, 1.0]),
    is_cropped=False,
)


@inline
def _winding(x0: float, y0: float, x1: float, y1: float, x: float, y: float) -> int:
    """1 if a segment crosses the ray from a point along +x upwards, -1 if downwards, and else 0."""
    if (y0 <= y) == (y1 <= y):
        return 0
    side = (x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)
    return int(side > 0) if y1 > y0 else -int(side < 0)


@kernel
def ring_holds(ring: Array, x: float, y: float) -> bool:
    """Whether a point is inside a closed ring."""
    turns = 0
    for index in range(len(ring) - 1):
        turns += _winding(ring[index, 0], ring[index, 1], ring[index + 1, 0], ring[index + 1, 1], x, y)
    return turns != 0


@kernel
def nearest_on(line: Array, x: float, y: float) -> tuple[int, float, float]:
    """The segment of a line that is nearest to a point, the share of the way along it, and the distance."""
    nearest, nearest_part, least = 0, 0.0, math.inf
    for index in range(len(line) - 1):
        x0, y0 = line[index, 0], line[index, 1]
        share, squared = nearest_share(x - x0, y - y0, line[index + 1, 0] - x0, line[index + 1, 1] - y0)
        if squared < least:
            nearest, nearest_part, least = index, share, squared
    return nearest, nearest_part, math.sqrt(least)


@inline
def arc_along(line: Array, x: float, y: float) -> float:
    """How far along a centre line the point nearest to (x, y) is."""
    index, share, _ = nearest_on(line, x, y)
    return line[index, ARC] + share * (line[index + 1, ARC] - line[index, ARC])


@inline
def alignment(line: Array, index: int, cos: float, sin: float) -> float:
    """The cosine of the angle between a direction and one segment of a line."""
    dx, dy = line[index + 1, 0] - line[index, 0], line[index + 1, 1] - line[index, 1]
    return (dx * cos + dy * sin) / max(norm(dx, dy), 1e-9)


@kernel
def ring_crosses(ring: Array, box: Record) -> bool:
    """Whether any part of a ring itself is in a box."""
    x0, y0 = to_frame(box, ring[0, 0], ring[0, 1])
    for index in range(1, len(ring)):
        x1, y1 = to_frame(box, ring[index, 0], ring[index, 1])
        along, across = (
            overlap_window(x0, x1 - x0, 0.5 * box.length),
            overlap_window(y0, y1 - y0, 0.5 * box.width),
        )
        if max(along[0], across[0], 0.0) <= min(along[1], across[1], 1.0):
            return True
        x0, y0 = x1, y1
    return False


@inline
def ring_touches(ring: Array, box: Record) -> bool:
    """Whether a box overlaps the area inside a ring."""
    return ring_crosses(ring, box) or ring_holds(ring, np.float64(box.x), np.float64(box.y))


@inline
def lane_ring(polygons: Polygons, lane: int) -> Array:
    """One lane's polygon."""
    return polygons.lane_rings[polygons.ring_starts[lane] : polygons.ring_starts[lane + 1]]


@inline
def lane_centre(polygons: Polygons, lane: int) -> Array:
    """One lane's centre line."""
    return polygons.lane_centres[polygons.centre_starts[lane] : polygons.centre_starts[lane + 1]]


@inline
def _is_near(lane: Record, x: float, y: float, reach: float) -> bool:
    return lane.left - reach <= x <= lane.right + reach and lane.bottom - reach <= y <= lane.top + reach


@inline
def lane_holds(polygons: Polygons, lane: int, x: float, y: float) -> bool:
    """Whether a point is in a lane."""
    return _is_near(polygons.lanes[lane], x, y, 0.0) and ring_holds(lane_ring(polygons, lane), x, y)


@kernel
def lane_distance(polygons: Polygons, lane: int, x: float, y: float) -> float:
    """How far a point is outside a lane, or 0 in it."""
    return 0.0 if lane_holds(polygons, lane, x, y) else nearest_on(lane_ring(polygons, lane), x, y)[2]


@kernel
def in_route_lane(polygons: Polygons, x: float, y: float) -> bool:
    """Whether a point is in a lane of the route's road blocks."""
    for index in range(len(polygons.route_lanes)):
        if lane_holds(polygons, polygons.route_lanes[index], x, y):
            return True
    return False


@kernel
def in_intersection(polygons: Polygons, x: float, y: float) -> bool:
    """Whether a point is in a lane of a junction, or on the road in a gap between lanes beside one."""
    is_beside, in_other_lane = False, False
    for lane in range(len(polygons.lanes)):
        if _is_near(polygons.lanes[lane], x, y, JUNCTION_GAP):
            distance = lane_distance(polygons, lane, x, y)
            if not polygons.lanes[lane].is_connector:
                in_other_lane |= distance == 0
            elif distance == 0:
                return True
            else:
                is_beside |= distance < JUNCTION_GAP
    return is_beside and not in_other_lane and beyond_outline(polygons, x, y) == 0


@inline
def _band(polygons: Polygons, y: float) -> int:
    place = (y - polygons.band_scale[0]) / polygons.band_scale[1]
    return int(clip(place, 0.0, len(polygons.band_starts) - 2.0)) if place > 0 else 0


@kernel
def beyond_outline(polygons: Polygons, x: float, y: float) -> float:
    """How far a point is outside the drivable area, up to `DEEPEST`, or 0 inside it."""
    sides, starts, band, turns = polygons.outline, polygons.band_starts, _band(polygons, y), 0
    for index in range(starts[band], starts[band + 1]):
        turns += _winding(sides[index, 0], sides[index, 1], sides[index, 2], sides[index, 3], x, y)
    return 0.0 if turns else max(outline_distance(polygons, x, y), 1e-9)


@kernel
def outline_distance(polygons: Polygons, x: float, y: float) -> float:
    """How far a point is from the drivable area's outline, up to `DEEPEST`."""
    sides, starts, least = polygons.outline, polygons.band_starts, DEEPEST**2
    for index in range(starts[_band(polygons, y - DEEPEST)], starts[_band(polygons, y + DEEPEST) + 1]):
        x0, y0 = sides[index, 0], sides[index, 1]
        squared = nearest_share(x - x0, y - y0, sides[index, 2] - x0, sides[index, 3] - y0)[1]
        least = squared if squared < least else least
    return math.sqrt(least)


@kernel
def _corners_in(polygons: Polygons, lane: int, box: Record) -> int:
    """A bit for each of a box's corners that is in a lane. The lower two are the front's."""
    bits = 0
    for index in range(4):
        x, y = corner(box, index)
        bits |= int(lane_holds(polygons, lane, x, y)) << index
    return bits


_FRONT, _REAR, _ALL = 0b0011, 0b1100, 0b1111


@kernel
def in_several_lanes(polygons: Polygons, box: Record) -> bool:
    """NAVSIM's test of straddling: a box has corners in two lanes or more, and none holds all four."""
    count = 0
    for lane in range(len(polygons.lanes)):
        if _is_near(polygons.lanes[lane], box.x, box.y, box.length + box.width):
            corners = _corners_in(polygons, lane, box)
            if corners == _ALL:
                return False
            count += corners > 0
    return count > 1


@kernel
def in_one_lane(polygons: Polygons, box: Record) -> bool:
    """nuPlan's test: a box is in one lane, but for a front in the next lane or a rear in the one before."""
    links = polygons.lane_links
    for lane in range(len(polygons.lanes)):
        if _is_near(polygons.lanes[lane], box.x, box.y, box.length + box.width):
            corners = _corners_in(polygons, lane, box)
            for link in range(len(links)):
                if links[link, 0] == lane:
                    corners |= _corners_in(polygons, links[link, 1], box) & _FRONT
                if links[link, 1] == lane:
                    corners |= _corners_in(polygons, links[link, 0], box) & _REAR
            if corners == _ALL:
                return True
    return False
