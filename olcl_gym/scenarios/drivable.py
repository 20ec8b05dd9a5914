"""Derive drivable areas from a map's road edges and lanes.

Road edges are open polylines with gaps between them, so they cannot simply be joined into polygons. Instead,
a grid holds the signed distance to the road's outline, and marching squares traces where that is zero.
The grid is made of tiles, of which only those near the road exist.
"""

from typing import NamedTuple

import numpy as np

from olcl_gym.conventions import EDGES, LANES, Array
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.polylines import arc_lengths
from olcl_gym.scenarios.lanes import SAME_LEVEL
from olcl_gym.scenarios.outlines import signed_area
from olcl_gym.scenarios.scenario import Polylines, RoadMap
from olcl_gym.scenarios.segments import Segments, segments_of
from olcl_gym.scenarios.simplify import EDGE_TOLERANCE, simplify_lines

_CELL = 0.5  # m between nodes, unless the map is too large for that
_TILE = 16  # nodes along a tile's side
_MAX_TILES = 40_000  # 2.5 square kilometres of road and verge
_MAX_TABLE = 16_000_000  # places for tiles in the map's bounding box
_EDGE_REACH = 8.0  # m of road on the left of an edge, and of verge on its right
_LANE_REACH = 5.0  # m of road around a lane that no edge is near, such as in a large junction
_LANE_HALF_WIDTH = 2.2  # m; in a map without any edges, this is all that is known to be road
_LANE_CORE = 1.0  # m around a lane's centre that are road whatever the edges say
_SMALLEST_RING = 1.0  # m²
_LANE_DISTANCE, _HEIGHT, _EDGE_DISTANCE, _EDGE_SIDE = range(4)  # the values at a node
_STEPS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])  # anticlockwise


class _Grid(NamedTuple):
    corner: Array  # (2,) m: node (0, 0)
    cell: float  # m
    table: Array  # (X, Y) int32: each tile's number. Tile 0 stands for all that are far from the road
    places: Array  # (tiles, 2) the table indices of tiles 1 and up


def derive_drivable_areas(road_map: RoadMap) -> Polylines:
    """Closed rings with the road on their left. They follow road edges, and lanes where there are none."""
    lanes, edges = segments_of(road_map, LANES), segments_of(road_map, EDGES)
    lanes, edges = lanes.where(lanes.lengths > 0), edges.where(edges.lengths > 0)
    if not len(lanes.features) + len(edges.features):
        return Polylines.join([])
    grid = _grid(Segments(*map(np.concatenate, zip(lanes, edges, strict=True))))
    nodes = np.empty(((len(grid.places) + 1) * _TILE**2, 4), np.float32)
    nodes[:] = np.inf, np.nan, np.inf, 0
    surplus = np.zeros(len(road_map.kinds)) if len(edges.features) else _surplus_widths(road_map)
    for segments, reach, is_edge in ((lanes, _LANE_REACH, False), (edges, _EDGE_REACH, True)):
        features, starts, ends = _shortened(segments, _TILE * grid.cell)
        pieces = np.column_stack([starts, ends, surplus[features]]) - [*grid.corner, 0, *grid.corner, 0, 0]
        _measure(pieces, reach + grid.cell, is_edge, grid.cell, grid.table, nodes)
    to_lane, heights, to_edge, side = nodes.T
    depth = np.where(side > 0, np.minimum(to_edge, _EDGE_REACH - to_edge), -to_edge)
    lane_reach = _LANE_REACH if len(edges.features) else _LANE_HALF_WIDTH
    is_open = np.isinf(to_edge) | ((side > 0) & (to_edge > _EDGE_REACH / 2))
    depth = np.maximum(depth, np.where(is_open, lane_reach, _LANE_CORE) - to_lane).clip(min=-_EDGE_REACH)
    depth[: _TILE**2] = -_EDGE_REACH
    points, starts = _trace(depth, np.nan_to_num(heights), grid.table, grid.places)
    points[:, :2] = points[:, :2] * grid.cell + grid.corner
    rings = simplify_lines(Polylines(points.astype(np.float32), starts.astype(np.int32)), EDGE_TOLERANCE)
    return Polylines.join(
        [rings[k] for k in range(len(rings)) if abs(signed_area(rings[k])) > _SMALLEST_RING]
    )


def _surplus_widths(road_map: RoadMap) -> Array:
    """(F,) m by which each lane's given borders lie beyond the half width that is otherwise assumed."""
    surplus, left, right = np.zeros(len(road_map.kinds)), road_map.left_borders, road_map.right_borders
    if left is not None and right is not None:
        for lane in np.flatnonzero((np.diff(left.starts) > 1) & (np.diff(right.starts) > 1)).tolist():
            area = signed_area(np.concatenate([right[lane], left[lane][::-1], right[lane][:1]]))
            surplus[lane] = area / max(arc_lengths(left[lane])[-1] + arc_lengths(right[lane])[-1], 1e-9)
    return np.clip(surplus - _LANE_HALF_WIDTH, 0, _LANE_REACH - _LANE_HALF_WIDTH)


def _shortened(segments: Segments, longest: float) -> Segments:
    return segments.split(np.ceil(segments.lengths / longest).astype(np.int64))


def _grid(segments: Segments) -> _Grid:
    """The finest grid within the limits that has tiles all around these segments."""
    cell = _CELL
    while True:
        side = _TILE * cell
        _, starts, ends = _shortened(segments, side)
        # Each piece is at most a tile long, so two tiles around its middle cover all that it can reach.
        middles = np.floor((starts + ends)[:, :2] / (2 * side)).astype(np.int64)
        lowest = middles.min(axis=0) - 3
        shape = middles.max(axis=0) + 4 - lowest
        if shape.prod() <= _MAX_TABLE:
            table = np.zeros(shape, np.int32)
            for offset in np.ndindex(5, 5):
                table[tuple((middles - lowest + offset - 2).T)] = 1
            places = np.argwhere(table)
            if len(places) <= _MAX_TILES:
                table[tuple(places.T)] = np.arange(1, len(places) + 1)
                return _Grid(lowest * side, cell, table, np.ascontiguousarray(places))
        cell *= 2


@inline
def _node(table: Array, x: int, y: int) -> int:
    return int(table[x // _TILE, y // _TILE] * _TILE**2 + x % _TILE * _TILE + y % _TILE)


@kernel
def _measure(pieces: Array, reach: float, is_edge: bool, cell: float, table: Array, nodes: Array) -> None:
    """Record at each node its distance to the nearest piece of lane, or of edge. Lanes must come first."""
    for x0, y0, z0, x1, y1, z1, surplus in pieces:
        length = max(np.hypot(x1 - x0, y1 - y0), 1e-9)
        cos, sin = (x1 - x0) / length, (y1 - y0) / length
        for x in range(int((min(x0, x1) - reach) / cell) + 1, int((max(x0, x1) + reach) / cell) + 1):
            for y in range(int((min(y0, y1) - reach) / cell) + 1, int((max(y0, y1) + reach) / cell) + 1):
                dx, dy = x * cell - x0, y * cell - y0
                ahead, aside = dx * cos + dy * sin, dy * cos - dx * sin
                along = min(max(ahead, 0.0), length)
                distance = np.sqrt((ahead - along) ** 2 + aside**2)
                if distance > reach:
                    continue
                node, height = _node(table, x, y), z0 + (z1 - z0) * along / length
                if not is_edge:
                    if distance - surplus < nodes[node, _LANE_DISTANCE]:
                        nodes[node, _LANE_DISTANCE], nodes[node, _HEIGHT] = distance - surplus, height
                    continue
                has_lane = nodes[node, _LANE_DISTANCE] < np.inf
                if has_lane and abs(height - nodes[node, _HEIGHT]) > SAME_LEVEL:
                    continue  # this edge is over or under the nearest lane
                # Two pieces are equally near beyond a corner. The one that faces the node tells its side.
                lead = nodes[node, _EDGE_DISTANCE] - distance
                if lead > 1e-4 or (lead > -1e-4 and abs(aside) > abs(nodes[node, _EDGE_SIDE])):
                    nodes[node, _EDGE_DISTANCE], nodes[node, _EDGE_SIDE] = distance, aside
                    if not has_lane:
                        nodes[node, _HEIGHT] = height


@kernel
def _trace(depth: Array, heights: Array, table: Array, places: Array) -> tuple[Array, Array]:
    """The rings around the nodes of positive depth: (P, 3) points with x and y in cells, and their starts."""
    visited = np.zeros((len(depth), 4), np.bool_)
    points, starts = [(0.0, 0.0, 0.0)], [0]  # Numba takes a list's type from an item; this one is dropped
    for tile_x, tile_y in places:
        for offset in range(_TILE**2):
            x, y = tile_x * _TILE + offset // _TILE, tile_y * _TILE + offset % _TILE
            inner = _node(table, x, y)
            # Every ring passes between some node on the road and the next one along x, which is off it.
            if depth[inner] <= 0 or depth[_node(table, x + 1, y)] > 0 or visited[inner, 0]:
                continue
            outward = 0
            while True:
                inner, (dx, dy) = _node(table, x, y), _STEPS[outward]
                share = depth[inner] / (depth[inner] - depth[_node(table, x + dx, y + dy)])
                points.append((x + dx * share, y + dy * share, wide(heights[inner])))
                if visited[inner, outward]:
                    break
                visited[inner, outward] = True
                ahead_x, ahead_y = x - dy, y + dx
                if depth[_node(table, ahead_x, ahead_y)] <= 0:
                    outward = (outward + 1) % 4
                elif depth[_node(table, ahead_x + dx, ahead_y + dy)] <= 0:
                    x, y = ahead_x, ahead_y
                else:
                    x, y, outward = ahead_x + dx, ahead_y + dy, (outward + 3) % 4
            starts.append(len(points) - 1)
    return np.array(points)[1:], np.array(starts)
