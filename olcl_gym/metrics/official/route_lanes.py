"""Lay out the polygons of a map that has them, and find the road blocks that the route leads through."""

import dataclasses
import functools
import math
import weakref
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from olcl_gym.conventions import EDGES, LANES, Array
from olcl_gym.kernels.jit import kernel, wide
from olcl_gym.kernels.polylines import arc_lengths
from olcl_gym.metrics.official.polygons import (
    ARC,
    LANE,
    NO_POLYGONS,
    Polygons,
    alignment,
    lane_centre,
    lane_holds,
    nearest_on,
    outline_distance,
)
from olcl_gym.scenarios.details import with_lane_details
from olcl_gym.scenarios.scenario import Polylines, RoadMap
from olcl_gym.scenarios.segments import segments_of
from olcl_gym.scenarios.simplify import simplify
from olcl_gym.sim.scene import Scene

Made = TypeVar("Made")
SAME_WAY = math.cos(math.radians(45))
_LEAST_STRETCH = 3.0  # m of a lane that put it on the route; a connector must be followed from end to end
_END_SLACK = 1.5  # m, since the route has a point every metre
_ON_OUTLINE = 0.1  # m, which allows for both the outline and the road edges being simplified
_EDGE_STRIDE = 4.0  # m between the points at which a road edge is compared with the outline
_LISTINGS = 4  # bands in which a segment of the outline is listed, on average at most


def once_per_route(make: Callable[[Scene], Made]) -> Callable[[Scene], Made]:
    """Keep what depends on a scene's map and route alone, also for copies with another log or start."""
    kept: dict[int, Made] = {}

    @functools.wraps(make)
    def get(scene: Scene) -> Made:
        key = id(scene.route)  # the laid-out route is a snapshot, unlike a scenario's own arrays
        if key not in kept:
            kept[key] = make(scene)
            weakref.finalize(scene.route, kept.pop, key, None)
        return kept[key]

    return get


def polygons_of(scene: Scene) -> Polygons:
    """A scene's polygons if its map has lane borders and drivable areas, and else `NO_POLYGONS`."""
    road_map = scene.scenario.road_map
    if road_map.drivable_areas and road_map.left_borders is not None and road_map.right_borders is not None:
        return _lay_out(scene)
    return NO_POLYGONS


@once_per_route
def _lay_out(scene: Scene) -> Polygons:
    # A store keeps the simplified map, and a scene must score the same before and after it is packed.
    road_map = simplify(scene.scenario.road_map)
    if road_map.in_junction is None or road_map.left_neighbours is None or road_map.right_neighbours is None:
        road_map = with_lane_details(road_map)
    polygons = dataclasses.replace(NO_POLYGONS, has_polygons=True, **_lanes(road_map), **_outline(road_map))
    stretches, is_unmapped = np.empty((len(polygons.lanes), 2)), np.empty(len(scene.route), bool)
    _measure_stretches(polygons, scene.route, stretches, is_unmapped)
    return dataclasses.replace(
        polygons,
        route_lanes=_route_lanes(polygons, stretches),
        is_unmapped=is_unmapped,
        is_cropped=_is_cropped(polygons, road_map),
    )


def _lanes(road_map: RoadMap) -> dict:
    left, right = road_map.left_borders, road_map.right_borders
    assert left is not None and right is not None and road_map.in_junction is not None
    centres = Polylines(road_map.points, road_map.starts)
    counts = np.array([np.diff(lines.starts) for lines in (centres, left, right)])
    features = np.flatnonzero(np.isin(road_map.kinds, LANES) & (counts > 1).all(axis=0))
    if not len(features):
        return {}
    # A ring runs up the right border, back down the left one, and closes on its first point.
    firsts = [
        right.starts[features],
        len(right.points) + left.starts[features + 1] - 1,
        right.starts[features],
    ]
    lengths = np.column_stack([counts[2, features], counts[1, features], np.ones_like(features)])
    order = _runs(np.column_stack(firsts).ravel(), lengths.ravel(), np.tile([1, -1, 1], len(features)))
    rings = np.concatenate([right.points, left.points])[order, :2].astype(np.float64)
    ring_starts = np.append(0, lengths.sum(axis=1).cumsum()).astype(np.int32)

    points = centres.points[_runs(centres.starts[features], counts[0, features], 1)].astype(np.float64)
    centre_starts = np.append(0, counts[0, features].cumsum()).astype(np.int32)
    arcs = arc_lengths(points)
    points[:, ARC] = arcs - arcs[centre_starts[:-1]].repeat(counts[0, features])

    lane_of = np.full(len(road_map.kinds), -1)
    lane_of[features] = np.arange(len(features))
    beside = np.concatenate([road_map.left_neighbours, road_map.right_neighbours])
    links, beside = (
        pairs[(pairs >= 0).all(axis=1)] for pairs in (lane_of[road_map.successors], lane_of[beside])
    )
    lanes = np.empty(len(features), LANE)
    lanes["left"], lanes["bottom"] = np.minimum.reduceat(rings, ring_starts[:-1]).T
    lanes["right"], lanes["top"] = np.maximum.reduceat(rings, ring_starts[:-1]).T
    lanes["speed_limit"], lanes["feature"] = road_map.speed_limits[features], features
    lanes["is_connector"] = road_map.in_junction[features]
    lanes["block"] = _blocks(lanes["is_connector"], links, beside)
    return {
        "lanes": lanes,
        "lane_rings": rings,
        "ring_starts": ring_starts,
        "lane_centres": points,
        "centre_starts": centre_starts,
        "lane_links": links,
    }


def _runs(firsts: Array, lengths: Array, strides: Array | int) -> Array:
    """Runs of indices, end to end, each from its first in strides of 1 or -1."""
    places = np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)
    return firsts.repeat(lengths) + places * np.broadcast_to(strides, len(lengths)).repeat(lengths)


def _blocks(is_connector: Array, links: Array, beside: Array) -> Array:
    """Neighbours share a road block, and so do connectors that join the same two blocks."""
    blocks = _groups(len(is_connector), beside)
    ends = np.full((len(blocks), 2), -1)
    ends[links[:, 1], 0], ends[links[:, 0], 1] = blocks[links[:, 0]], blocks[links[:, 1]]
    joining = np.flatnonzero(is_connector & (ends >= 0).all(axis=1))
    _, first, kind = np.unique(ends[joining] @ [len(blocks), 1], return_index=True, return_inverse=True)
    return _groups(len(blocks), np.concatenate([beside, np.column_stack([joining, joining[first][kind]])]))


@kernel
def _groups(count: int, pairs: Array) -> Array:
    """For each of `count` items, the lowest one that a chain of pairs leads to."""
    lowest = np.arange(count)
    for index in range(len(pairs)):
        one, other = pairs[index, 0], pairs[index, 1]
        while lowest[one] != lowest[other]:
            if lowest[one] < lowest[other]:
                one, other = other, one
            lowest[one], one = lowest[other], lowest[one]
    for item in range(count):
        lowest[item] = lowest[lowest[item]]
    return lowest


def _outline(road_map: RoadMap) -> dict:
    rings = road_map.drivable_areas
    assert rings is not None
    points = rings.points[:, :2].astype(np.float64)
    sides = np.delete(np.hstack([points[:-1], points[1:]]), rings.starts[1:-1] - 1, axis=0)
    ends = np.sort(sides[:, 1::2], axis=1)
    bottom, height = ends.min(), max(1.0, np.diff(ends).mean() / _LISTINGS)
    lowest, highest = ((ends - bottom) / height).astype(np.int64).T
    bands = _runs(lowest, highest - lowest + 1, 1)
    return {
        "outline": sides.repeat(highest - lowest + 1, axis=0)[bands.argsort(kind="stable")],
        "band_starts": np.append(0, np.bincount(bands).cumsum()),
        "band_scale": np.array([bottom, height]),
    }


def _is_cropped(polygons: Polygons, road_map: RoadMap) -> bool:
    """Whether the road edges are the outline itself, but for gaps where the map was cropped."""
    rings, edges = road_map.drivable_areas, segments_of(road_map, EDGES)
    assert rings is not None
    arcs = arc_lengths(rings.points)
    gaps = (arcs[rings.starts[1:] - 1] - arcs[rings.starts[:-1]]).sum() - edges.lengths.sum()
    if not len(edges.starts) or gaps < 1:
        return False
    return _on_outline(polygons, edges.split(np.ceil(edges.lengths / _EDGE_STRIDE).astype(np.int64)).starts)


@kernel
def _on_outline(polygons: Polygons, points: Array) -> bool:
    for index in range(len(points)):
        if outline_distance(polygons, wide(points[index, 0]), wide(points[index, 1])) > _ON_OUTLINE:
            return False
    return True


@kernel
def _measure_stretches(polygons: Polygons, route: Array, stretches: Array, is_unmapped: Array) -> None:
    """For each lane, the least and greatest arc at which the route runs along in it, if there are any.

    A lane in which the route starts or ends counts as followed from its own start, or to its own end.
    """
    for lane in range(len(stretches)):
        stretches[lane, 0], stretches[lane, 1] = math.inf, -math.inf
    for index in range(len(route)):
        point, is_unmapped[index] = route[index], True
        x, y = wide(point.x), wide(point.y)
        for lane in range(len(stretches)):
            if lane_holds(polygons, lane, x, y):
                line, is_unmapped[index] = lane_centre(polygons, lane), False
                segment, share, _ = nearest_on(line, x, y)
                if alignment(line, segment, point.cos, point.sin) > SAME_WAY:
                    arc = line[segment, ARC] + share * (line[segment + 1, ARC] - line[segment, ARC])
                    stretches[lane, 0] = min(stretches[lane, 0], arc if index else 0.0)
                    stretches[lane, 1] = max(
                        stretches[lane, 1], arc if index + 1 < len(route) else line[-1, ARC]
                    )


def _route_lanes(polygons: Polygons, stretches: Array) -> Array:
    """The lanes of every block that the route follows, and the connectors between those."""
    blocks, is_connector, links = polygons.lanes["block"], polygons.lanes["is_connector"], polygons.lane_links
    lengths, (first, last) = polygons.lane_centres[polygons.centre_starts[1:] - 1, ARC], stretches.T
    is_whole = (first < _END_SLACK) & (last > lengths - _END_SLACK)
    on_route = np.isin(blocks, blocks[is_whole | (~is_connector & (last - first >= _LEAST_STRETCH))])
    joins = np.intersect1d(links[on_route[links[:, 0]], 1], links[on_route[links[:, 1]], 0])
    return np.union1d(np.flatnonzero(on_route), joins[is_connector[joins]])
