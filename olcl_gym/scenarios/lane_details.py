"""Derive each lane's borders, its neighbours and whether it is in a junction, from a map's geometry.

From a point every metre along each lane, a ray to the left and one to the right find the nearest painted
line, road edge and parallel lane.
"""

from typing import NamedTuple

import numpy as np

from olcl_gym.conventions import CAR_LANES, EDGES, LANES, Array, FeatureKind
from olcl_gym.kernels.jit import kernel, narrow
from olcl_gym.scenarios.lanes import SAME_LEVEL, Lanes
from olcl_gym.scenarios.scenario import Polylines, RoadMap
from olcl_gym.scenarios.segments import segments_of
from olcl_gym.scenarios.simplify import TOLERANCE, simplify_lines

_HALF_WIDTH, _BIKE_HALF_WIDTH = 1.8, 0.9  # m, where nothing marks a lane's border
_NARROWEST, _WIDEST = 0.55, 1.6  # multiples of that, between which a marking is taken for the lane's own
_REACH = 2 * _WIDEST * _HALF_WIDTH  # m: the length of a ray
_PARALLEL = np.cos(np.radians(20))
_CROSSING = np.cos(np.radians(25))  # lanes that meet at a smaller angle fork or merge
_TAPER = 0.1  # m by which a border may move outwards for each metre along the lane
_LEAST_BESIDE = 3  # m for which neighbours run side by side, unless that is over half of the lane
_LONGEST_CONNECTOR = 100  # m; a longer lane passes through a junction, but is not inside it
_TOUCHING = 0.75  # m between the starts, or the ends, of lanes that fork or merge
_BATCH = 24  # samples that share one search of the map
_LINES = [kind for kind in FeatureKind if FeatureKind.LINE_UNKNOWN <= kind <= FeatureKind.LINE_PASSING_YELLOW]
_CAR, _BIKE, _LINE, _EDGE = range(4)
_ROLES = np.zeros(max(FeatureKind) + 1, np.int64)
_ROLES[FeatureKind.LANE_BIKE], _ROLES[_LINES], _ROLES[list(EDGES)] = _BIKE, _LINE, _EDGE


class LaneDetails(NamedTuple):
    """The fields of `RoadMap` with the same names."""

    left_borders: Polylines
    right_borders: Polylines
    left_neighbours: Array
    right_neighbours: Array
    in_junction: Array


def derive_lane_details(road_map: RoadMap) -> LaneDetails:
    """Derive the details of every lane that has a length. Any that the map already has are ignored."""
    lanes = Lanes(road_map, kinds=LANES)
    features = lanes.features[lanes.lane]
    directions = _smooth_directions(lanes)
    is_bike = road_map.kinds[features] == FeatureKind.LANE_BIKE
    typical = np.where(is_bike, _BIKE_HALF_WIDTH, _HALF_WIDTH)
    owners, starts, ends = segments_of(road_map, (*LANES, *_LINES, *EDGES))
    segments = np.hstack([starts, ends], dtype=float)
    shape = (len(features), 2)  # left, then right
    widths, kerbs, beside = np.full(shape, np.inf), np.full(shape, np.inf), np.full(shape, -1)
    crosses = np.zeros(len(features), bool)
    samples = np.column_stack([lanes.points, directions, typical])
    _survey(samples, features, segments, owners, _ROLES[road_map.kinds], widths, kerbs, beside, crosses)
    _fill_widths(lanes.first, lanes.last, typical, kerbs, widths)
    counts = np.zeros(len(road_map.kinds), np.int64)
    counts[lanes.features] = lanes.last - lanes.first + 1
    first_points = np.append(0, counts.cumsum()).astype(np.int32)
    normals = np.column_stack([-directions[:, 1], directions[:, 0], np.zeros(len(features))])
    left, right = (
        simplify_lines(
            Polylines((lanes.points + shift[:, None] * normals).astype(np.float32), first_points), TOLERANCE
        )
        for shift in (widths[:, 0], -widths[:, 1])
    )
    in_junction = _junction_lanes(road_map, lanes, crosses, beside, counts)
    return LaneDetails(
        left,
        right,
        _neighbours(features, beside[:, 0], counts),
        _neighbours(features, beside[:, 1], counts),
        in_junction,
    )


def _smooth_directions(lanes: Lanes) -> Array:
    """(S, 2) unit vectors that halve the angle at each corner of a lane."""
    before = np.roll(lanes.directions, 1, axis=0)
    before[lanes.first] = lanes.directions[lanes.first]
    summed = before + lanes.directions
    return summed / np.maximum(np.hypot(summed[:, :1], summed[:, 1:]), 1e-9)


def _neighbours(features: Array, beside: Array, counts: Array) -> Array:
    """(K, 2) the pairs of lanes that are side by side at enough samples."""
    codes, shared = np.unique((features * len(counts) + beside)[beside >= 0], return_counts=True)
    pairs = np.column_stack(np.divmod(codes, max(len(counts), 1)))
    return pairs[(shared >= _LEAST_BESIDE) | (2 * shared > counts[pairs].min(axis=1))].astype(np.int32)


def _junction_lanes(road_map: RoadMap, lanes: Lanes, crosses: Array, beside: Array, counts: Array) -> Array:
    """(F,) the lanes that cross another, fork from or merge with such a lane, or run beside any of those."""
    features, size = lanes.features[lanes.lane], len(counts)
    # Lanes that follow one another at an angle touch at their ends, which is no crossing.
    is_inner = np.ones(len(features), bool)
    is_inner[lanes.first] = is_inner[lanes.last] = is_inner[lanes.last - 1] = False
    is_short = counts <= _LONGEST_CONNECTOR
    inside = (np.bincount(features[crosses & is_inner], minlength=size) > 0) & is_short
    crossing = inside[lanes.features] & np.isin(road_map.kinds[lanes.features], CAR_LANES)
    for end in (lanes.first, lanes.last):
        inside[lanes.features] |= _near_any(lanes.points[end], lanes.points[end[crossing]])
    alongside = np.append(inside, False)[beside].any(axis=1)
    return is_short & (inside | (np.bincount(features[alongside], minlength=size) > 0.8 * counts))


@kernel
def _near_any(points: Array, others: Array) -> Array:
    near = np.zeros(len(points), np.bool_)
    for index in range(len(points)):
        for other in range(len(others)):
            distance = 0.0
            for axis in range(3):
                distance = max(distance, abs(points[index, axis] - others[other, axis]))
            near[index] |= distance < _TOUCHING
    return near


@kernel
def _survey(
    samples: Array,
    features: Array,
    segments: Array,
    owners: Array,
    roles: Array,
    widths: Array,
    kerbs: Array,
    beside: Array,
    crosses: Array,
) -> None:
    """Cast both rays from every sample.

    Args:
        samples: (S, 6) x, y, z, the lane's direction, and its typical half width.
        features: (S,) each sample's lane.
        segments: (G, 6) the start and end of each segment of a lane, line or edge.
        owners: (G,) each segment's feature.
        roles: (F,) whether each feature is a car lane, a bike lane, a line or an edge.
        widths: (S, 2) filled with the distance to the lane's border, where something marks it.
        kerbs: (S, 2) filled with the distance to a road edge.
        beside: (S, 2) filled with the adjacent lane, if it goes the same way and both are for cars or bikes.
        crosses: (S,) filled with whether a car lane crosses this one within the next metre.
    """
    nearby, gaps = np.empty(len(segments) + 1, np.uint32), np.empty(2)
    lengths = np.hypot(segments[:, 3] - segments[:, 0], segments[:, 4] - segments[:, 1])
    boxes = np.empty((4, len(segments)), np.float32)  # as rows, for a vector loop
    for axis in range(2):
        boxes[axis] = np.minimum(segments[:, axis], segments[:, 3 + axis])
        boxes[2 + axis] = np.maximum(segments[:, axis], segments[:, 3 + axis])
    first = 0
    while first < len(samples):
        end = first + 1
        while end < min(first + _BATCH, len(samples)) and features[end] == features[first]:
            end += 1
        count = _segments_near(samples[first:end], boxes, nearby)
        for sample in range(first, end):
            x, y, z, cos, sin, typical = samples[sample]
            gaps[0] = gaps[1] = _REACH  # to the nearest parallel lane
            for place in range(count):
                segment = nearby[place]
                x0, y0 = segments[segment, 0], segments[segment, 1]
                x1, y1 = segments[segment, 3], segments[segment, 4]
                ahead0, ahead1 = (x0 - x) * cos + (y0 - y) * sin, (x1 - x) * cos + (y1 - y) * sin
                if ((ahead0 > 1) & (ahead1 > 1)) | ((ahead0 < 0) & (ahead1 < 0)):
                    continue
                owner, z0, z1 = owners[segment], segments[segment, 2], segments[segment, 5]
                if owner == features[sample]:
                    continue
                aside0, aside1 = (y0 - y) * cos - (x0 - x) * sin, (y1 - y) * cos - (x1 - x) * sin
                alignment = (ahead1 - ahead0) / lengths[segment]
                role = roles[owner]
                if role == _CAR and (aside0 > 0) != (aside1 > 0) and abs(alignment) < _CROSSING:
                    share = aside0 / (aside0 - aside1)
                    is_level = abs(z0 + share * (z1 - z0) - z) < SAME_LEVEL
                    crosses[sample] |= is_level and 0 <= ahead0 + share * (ahead1 - ahead0) <= 1
                share = ahead0 / (ahead0 - ahead1)
                if not (0 <= share <= 1 and abs(z0 + share * (z1 - z0) - z) < SAME_LEVEL):
                    continue
                aside = aside0 + share * (aside1 - aside0)
                side, distance = int(aside < 0), abs(aside)
                if role == _EDGE:
                    kerbs[sample, side] = min(kerbs[sample, side], distance)
                if abs(alignment) < _PARALLEL:
                    continue
                width = distance
                if role <= _BIKE:  # two lanes share the space between them by their typical widths
                    width *= typical / (typical + (_HALF_WIDTH if role == _CAR else _BIKE_HALF_WIDTH))
                if _NARROWEST * typical < width < _WIDEST * typical:
                    # A line overrules the halfway point to the next lane, so the latter counts as farther.
                    widths[sample, side] = min(widths[sample, side], width + (_REACH if role <= _BIKE else 0))
                    if role <= _BIKE and distance < gaps[side]:
                        is_alike = alignment > 0 and role == roles[features[sample]]
                        gaps[side], beside[sample, side] = distance, owner if is_alike else -1
            for side in range(2):
                if widths[sample, side] > _REACH:
                    widths[sample, side] -= _REACH
                if kerbs[sample, side] < gaps[side]:
                    beside[sample, side] = -1
        first = end


@kernel
def _segments_near(samples: Array, boxes: Array, nearby: Array) -> int:
    """List the segments whose (4, G) boxes a ray from these samples may reach, and return their number."""
    left = bottom = np.inf
    right = top = -np.inf
    for sample in range(len(samples)):
        x, y = samples[sample, 0], samples[sample, 1]
        left, right = min(left, x - _REACH), max(right, x + _REACH)
        bottom, top = min(bottom, y - _REACH), max(top, y + _REACH)
    count, is_near = 0, np.zeros(-(-boxes.shape[1] // 8) * 8, np.bool_)
    for index in range(boxes.shape[1]):
        is_beside = (boxes[2, index] > narrow(left)) & (boxes[0, index] < narrow(right))
        is_near[index] = is_beside & (boxes[3, index] > narrow(bottom)) & (boxes[1, index] < narrow(top))
    words = is_near.view(np.uint64)  # most segments are far, and are passed eight at a time
    for word in range(len(words)):
        for index in range(8 * word, 8 * word + 8 if words[word] else 0):
            nearby[count] = index
            count += is_near[index]
    return count


@kernel
def _fill_widths(firsts: Array, lasts: Array, typical: Array, kerbs: Array, widths: Array) -> None:
    """Use the typical width where nothing marks a border, keep within the kerbs, and remove bulges."""
    for lane in range(len(firsts)):
        first, last = firsts[lane], lasts[lane]
        for side in range(2):
            for sample in range(first, last + 1):
                if widths[sample, side] == np.inf:
                    widths[sample, side] = typical[sample]
                kerb = max(kerbs[sample, side], _NARROWEST * typical[sample])
                widths[sample, side] = min(widths[sample, side], kerb)
            for sample in range(first + 1, last + 1):
                widths[sample, side] = min(widths[sample, side], widths[sample - 1, side] + _TAPER)
            for sample in range(last - 1, first - 1, -1):
                widths[sample, side] = min(widths[sample, side], widths[sample + 1, side] + _TAPER)
