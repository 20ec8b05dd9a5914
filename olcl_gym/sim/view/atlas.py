"""A map as the planner's view shows it: shapes with fixed numbers of points, and segments to rank them by."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from olcl_gym.conventions import EDGES, LANES, Array, FeatureKind
from olcl_gym.kernels.bundle import Bundle, array_field, integer_field
from olcl_gym.kernels.geometry import norm
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.kernels.records import record
from olcl_gym.scenarios.details import with_lane_details
from olcl_gym.scenarios.scenario import Polylines, RoadMap
from olcl_gym.scenarios.segments import Segments, segments_of
from olcl_gym.scenarios.simplify import simplify, simplify_lines

SHORTEST_SEGMENT = 0.01  # m
ROUGHNESS = 0.5  # m by which the sketch may miss a shape
X, Y, Z, DX, DY, DZ = range(6)  # the rows of `Atlas.segments`
_LAYER_OF_KIND = np.full(max(FeatureKind) + 1, -1)  # the order in which shapes are stored
_LAYER_OF_KIND[list(LANES)], _LAYER_OF_KIND[list(EDGES)], _LAYER_OF_KIND[FeatureKind.CROSSWALK] = 0, 1, 3
_LAYER_OF_KIND[FeatureKind.LINE_UNKNOWN : FeatureKind.LINE_PASSING_YELLOW + 1] = 2

# What is known of one shape besides its points.
SHAPE = record(
    feature="i4",  # index into the road map
    speed_limit="f4",  # m/s, NaN where unknown
    kind="u1",  # FeatureKind
    in_junction="?",
)


class Resolution(NamedTuple):
    """How finely a map is drawn."""

    lane_points: int
    line_points: int
    line_length: float  # m
    crosswalk_points: int


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Atlas(Bundle):
    """K shapes: whole lanes, then pieces of road edges, pieces of painted lines, and crosswalks."""

    resolution: Resolution
    lanes: Array = array_field("f4", 2)  # (L, 3 * P * 2) m: the centre line, and the left and right borders
    pieces: Array = array_field("f4", 2)  # (edges and lines, Q * 2) m
    crosswalks: Array = array_field("f4", 2)  # (C, R * 2) m
    edge_count: int = integer_field()
    shapes: Array = array_field(SHAPE)  # (K,)
    heights: Array = array_field("f4", 2)  # (2, K) m: each shape's lowest and highest point

    # Each step ranks all shapes by distance, so it reads a rough sketch of them, in rows for vector loops.
    sketch: Array = array_field("f4", 2)  # (4, S) m: the x, y, dx and dy of each stroke
    begins_shape: Array = array_field("?")  # (S,)
    sketch_starts: Array = array_field("i8")  # (K + 1,) where each shape's strokes begin

    segments: Array = array_field("f4", 2)  # (6, G) m: the lanes' exact centre lines, as starts and spans
    owners: Array = array_field("i4")  # (G,) each segment's lane
    segment_starts: Array = array_field("i8")  # (L + 1,)
    neighbours: Array = array_field("i8", 2)  # (N, 2) lanes that run side by side in the same direction


def make_atlas(road_map: RoadMap, resolution: Resolution) -> Atlas:
    """Prepare a checked map. Details that its source lacks are derived."""
    road_map = with_lane_details(simplify(road_map))
    assert road_map.in_junction is not None
    everything = segments_of(road_map)
    everything = everything.where(everything.lengths > SHORTEST_SEGMENT)
    layers = _LAYER_OF_KIND[road_map.kinds][everything.features]
    lanes, edges, lines, crosswalks = (
        everything.where(np.flatnonzero(layers == layer)) for layer in range(4)
    )
    edges, lines = (
        each.split(np.ceil(each.lengths / resolution.line_length).astype(np.int64)) for each in (edges, lines)
    )
    begins = [
        _firsts(lanes),
        *(
            _cut(each.features, each.lengths, resolution.line_length, resolution.line_points - 1)
            for each in (edges, lines)
        ),
        _firsts(crosswalks),
    ]
    owners, starts, ends = map(np.concatenate, zip(lanes, edges, lines, crosswalks, strict=True))
    is_first = np.concatenate(begins)
    segments = np.ascontiguousarray(np.hstack([starts, ends - starts]).T, np.float32)
    segment_starts, features = np.append(np.flatnonzero(is_first), len(is_first)), owners[is_first]
    lanes_end, edges_end, lines_end, _ = np.cumsum(list(map(np.count_nonzero, begins))).tolist()

    shapes = np.zeros(len(features), SHAPE)
    shapes["feature"], shapes["speed_limit"] = features, road_map.speed_limits[features]
    shapes["kind"], shapes["in_junction"] = road_map.kinds[features], road_map.in_junction[features]
    firsts, bottoms, tops = (
        segment_starts[:-1],
        np.minimum(starts, ends)[:, 2],
        np.maximum(starts, ends)[:, 2],
    )
    return Atlas(
        resolution=resolution,
        lanes=_lane_outlines(road_map, features[:lanes_end], resolution.lane_points),
        pieces=_outlines(segments, segment_starts[lanes_end : lines_end + 1], resolution.line_points),
        crosswalks=_outlines(segments, segment_starts[lines_end:], resolution.crosswalk_points),
        edge_count=edges_end - lanes_end,
        shapes=shapes,
        heights=np.array(
            [np.minimum.reduceat(bottoms, firsts), np.maximum.reduceat(tops, firsts)], np.float32
        ),
        **_sketch(starts, ends, segment_starts),
        segments=segments[:, : len(lanes.features)].copy(),
        owners=is_first[: len(lanes.features)].cumsum(dtype=np.int32) - 1,
        segment_starts=segment_starts[: lanes_end + 1].copy(),
        neighbours=_neighbours(road_map, features[:lanes_end]),
    )


def _sketch(starts: Array, ends: Array, firsts: Array) -> dict[str, Any]:
    """The atlas's sketch, from the ends of all segments and the index of each shape's first."""
    points = np.insert(starts, firsts[1:], ends[firsts[1:] - 1], axis=0)
    lines = simplify_lines(Polylines(points, (firsts + np.arange(len(firsts))).astype(np.int32)), ROUGHNESS)
    corners, sketch_starts = lines.points[:, :2], lines.starts - np.arange(len(firsts))
    strokes = np.delete(
        np.hstack([corners, np.roll(corners, -1, axis=0) - corners]), lines.starts[1:] - 1, axis=0
    )
    strokes[~strokes[:, 2:].any(axis=1), 2] = SHORTEST_SEGMENT  # a tiny ring has become a point
    begins_shape = np.zeros(len(strokes), bool)
    begins_shape[sketch_starts[:-1]] = True
    return {"sketch": strokes.T.copy(), "begins_shape": begins_shape, "sketch_starts": sketch_starts}


def _firsts(segments: Segments) -> Array:
    """(S,) whether each segment begins a feature."""
    return np.diff(segments.features, prepend=-1) != 0


@kernel
def _cut(features: Array, lengths: Array, longest: float, most_segments: int) -> Array:
    """(S,) whether each segment begins a piece, if pieces are kept within a length and a count."""
    is_first, length, count = np.zeros(len(features), np.bool_), 0.0, 0
    for index in range(len(features)):
        is_full = count == most_segments or length + lengths[index] > longest
        if index == 0 or is_full or features[index] != features[index - 1]:
            is_first[index], length, count = True, 0.0, 0
        length, count = length + lengths[index], count + 1
    return is_first


def _neighbours(road_map: RoadMap, features: Array) -> Array:
    assert road_map.left_neighbours is not None and road_map.right_neighbours is not None
    lane_of = np.full(len(road_map.kinds), -1)
    lane_of[features] = np.arange(len(features))
    pairs = lane_of[np.concatenate([road_map.left_neighbours, road_map.right_neighbours])]
    return pairs[(pairs >= 0).all(axis=1)]


def _lane_outlines(road_map: RoadMap, features: Array, count: int) -> Array:
    outlines = np.empty((len(features), 3, count, 2), np.float32)
    centres = Polylines(road_map.points, road_map.starts)
    for place, lines in enumerate((centres, road_map.left_borders, road_map.right_borders)):
        assert lines is not None
        # A copy gives the kernel one type of argument, whatever the reader made.
        points = lines.points[:, :2].copy()
        _space_lanes(points, lines.starts[features], lines.starts[features + 1], place, outlines)
    return outlines.reshape(len(features), 6 * count)


@kernel
def _space_lanes(points: Array, firsts: Array, ends: Array, place: int, outlines: Array) -> None:
    for lane in range(len(firsts)):
        if ends[lane] - firsts[lane] > 1:
            _space_evenly(points[firsts[lane] : ends[lane]], outlines[lane, place])
        else:  # a lane of a few millimetres has no borders
            for index in range(outlines.shape[2]):
                outlines[lane, place, index, 0] = outlines[lane, 0, index, 0]
                outlines[lane, place, index, 1] = outlines[lane, 0, index, 1]


@inline
def _leg(line: Array, index: int) -> float:
    return norm(line[index + 1, 0] - line[index, 0], line[index + 1, 1] - line[index, 1])


@kernel
def _space_evenly(line: Array, out: Array) -> None:
    """Fill `out`, (P, 2), with points at equal distances along a line, from its start to its end."""
    total = 0.0
    for leg in range(len(line) - 1):
        total += _leg(line, leg)
    leg, passed, length = 0, 0.0, _leg(line, 0)
    for index in range(len(out)):
        arc = total * index / (len(out) - 1)
        while leg < len(line) - 2 and passed + length < arc:
            leg, passed, length = leg + 1, passed + length, _leg(line, leg + 1)
        share = min((arc - passed) / max(length, 1e-9), 1.0)
        for axis in range(2):
            out[index, axis] = line[leg, axis] + share * (line[leg + 1, axis] - line[leg, axis])


@kernel
def _outlines(segments: Array, starts: Array, count: int) -> Array:
    """(K, count * 2) the points of each run of segments. Corners are kept if there are points enough."""
    outlines = np.empty((len(starts) - 1, count, 2), np.float32)
    for shape in range(len(outlines)):
        first, last = starts[shape], starts[shape + 1] - 1
        line = np.empty((last - first + 2, 2), np.float32)
        for axis in range(2):
            for index in range(first, last + 1):
                line[index - first, axis] = segments[X + axis, index]
            line[-1, axis] = segments[X + axis, last] + segments[DX + axis, last]
        if len(line) > count:
            _space_evenly(line, outlines[shape])
        else:
            _fill_between_corners(line, outlines[shape])
    return outlines.reshape(len(outlines), 2 * count)


@kernel
def _fill_between_corners(line: Array, out: Array) -> None:
    """Copy a line's points, and share the spare places of `out` among its legs by their lengths."""
    total, passed, spare, place = 0.0, 0.0, len(out) - len(line), 0
    for leg in range(len(line) - 1):
        total += _leg(line, leg)
    for leg in range(len(line) - 1):
        passed += _leg(line, leg)
        end = leg + 1 + math.floor(spare * passed / max(total, 1e-9) + 0.5)
        for index in range(place, end):
            share = (index - place) / (end - place)
            for axis in range(2):
                out[index, axis] = line[leg, axis] + share * (line[leg + 1, axis] - line[leg, axis])
        place = end
    for index in range(place, len(out)):
        out[index, 0], out[index, 1] = line[-1, 0], line[-1, 1]
