"""Questions about the map: how high the road is, where it ends, and which lane this is."""

import math

import numpy as np

from olcl_gym.conventions import Record
from olcl_gym.kernels.geometry import (
    corner,
    half_extent,
    nearest_share,
    norm,
    on_same_level,
    per_squared_length,
    rotate_into,
    segment_direction,
    speed_of,
)
from olcl_gym.kernels.jit import inline, kernel, narrow, wide
from olcl_gym.kernels.nearest import LAST_KEY, PLACE_MASK, sort_key
from olcl_gym.kernels.routes import HALF_LANE, lane_cost
from olcl_gym.sim.cells import (
    EDGE_LAYER,
    LANE_LAYER,
    NEARBY_EDGES,
    WHOLE_MAP,
    cell_at,
    cell_centre,
)
from olcl_gym.sim.scene import Scene, segment_at
from olcl_gym.sim.types import NEARBY

CLIMB_STRIDE = 8.0  # m
_FOUR = np.arange(4)  # NumPy integers, because Numba compiles a function anew for each Python integer


@inline
def underside(box: Record) -> float:
    """The height of the surface that a box stands on."""
    return box.z - 0.5 * box.height


@inline
def ground_near(scene: Scene, x: float, y: float, z: float) -> float:
    """The height of the road near a point, on the level closest to `z`. Good to a few decimetres."""
    return cell_at(scene, WHOLE_MAP, x, y, z).ground


@inline
def side_of_edge(px: float, py: float, dx: float, dy: float) -> tuple[float, float]:
    """A key that is least for the edge that decides a point's side, and how far the point is outside it.

    The edge runs from the origin to (dx, dy). Two segments tie at a shared vertex, and the one that
    faces the point tells the side.
    """
    cross, squared = dx * py - dy * px, nearest_share(px, py, dx, dy)[1]
    facing = narrow(1e-3) * cross * cross * per_squared_length(dx, dy)
    return abs(squared - facing), -math.copysign(math.sqrt(squared), cross)


@inline
def _edge_key(cell: Record, place: int, point: tuple[float, float]) -> np.int32:
    return sort_key(
        side_of_edge(point[0] - cell.x0[place], point[1] - cell.y0[place], cell.dx[place], cell.dy[place])[0],
        place,
    )


@inline
def _beyond_best_edge(cell: Record, key: np.int32, point: tuple[float, float]) -> float:
    place = key & PLACE_MASK
    return side_of_edge(point[0] - cell.x0[place], point[1] - cell.y0[place], cell.dx[place], cell.dy[place])[
        1
    ]


@kernel
def edge_between(scene: Scene, box: Record, x: float, y: float) -> bool:
    """Whether a road edge lies between a box's centre and a point near it."""
    if not scene.edges_end:
        return False
    cell, crossed = cell_at(scene, EDGE_LAYER, wide(box.x), wide(box.y), underside(box)), False
    ray_x, ray_y = narrow(x) - box.x, narrow(y) - box.y
    for place in range(NEARBY_EDGES):
        x0, y0, dx, dy = cell.x0[place] - box.x, cell.y0[place] - box.y, cell.dx[place], cell.dy[place]
        # Each of the two segments has its ends on opposite sides of the other.
        start_side, box_side, turn = ray_x * y0 - ray_y * x0, x0 * dy - y0 * dx, ray_x * dy - ray_y * dx
        crossed |= (start_side * (start_side + turn) <= 0) & (box_side * (box_side - turn) < 0)
    return crossed


@kernel
def beyond_edge(scene: Scene, x: float, y: float, z: float) -> float:
    """How far a point is outside the road: negative on it, and NaN on a map without edges."""
    cell = cell_at(scene, EDGE_LAYER, x, y, z)
    point, best = (narrow(x), narrow(y)), LAST_KEY
    for place in range(NEARBY_EDGES):
        best = min(best, _edge_key(cell, place, point))
    return _beyond_best_edge(cell, best, point) if cell.count else math.nan


@inline
def _corner(box: Record, index: int) -> tuple[float, float]:
    x, y = corner(box, index)
    return narrow(x), narrow(y)


@kernel
def offroad_depth(scene: Scene, box: Record) -> float:
    """`beyond_edge` for the worst corner of a box."""
    if not scene.edges_end:
        return math.nan
    # The list of the box's own cell nearly always reaches far enough for its corners.
    cell = cell_at(scene, EDGE_LAYER, wide(box.x), wide(box.y), underside(box))
    corners = _corner(box, _FOUR[0]), _corner(box, _FOUR[1]), _corner(box, _FOUR[2]), _corner(box, _FOUR[3])
    first = second = third = fourth = LAST_KEY
    for place in range(NEARBY_EDGES):  # one loop for all corners, which share a division for each edge
        first, second = (
            min(first, _edge_key(cell, place, corners[0])),
            min(second, _edge_key(cell, place, corners[1])),
        )
        third, fourth = (
            min(third, _edge_key(cell, place, corners[2])),
            min(fourth, _edge_key(cell, place, corners[3])),
        )
    depth, reaches, keys = -math.inf, True, (first, second, third, fourth)
    centre_x, centre_y = narrow(cell_centre(wide(box.x))), narrow(cell_centre(wide(box.y)))
    for index in range(4):
        beyond = _beyond_best_edge(cell, keys[index], corners[index])
        depth = max(depth, wide(beyond))
        reaches &= (
            abs(beyond) + norm(corners[index][0] - centre_x, corners[index][1] - centre_y) <= cell.reach
        )
    if not reaches:
        depth = -math.inf
        for index in range(4):
            x, y = corner(box, index)
            depth = max(depth, beyond_edge(scene, x, y, underside(box)))
    return depth


@kernel
def nearest_lane(scene: Scene, x: float, y: float, z: float, cos: float, sin: float) -> tuple[int, float]:
    """The lane segment that something heading this way is in or nearest to, and the distance to it.

    The index is -1 on a map without lanes.
    """
    cell, best = cell_at(scene, LANE_LAYER, x, y, z), LAST_KEY
    if not cell.count:
        return -1, math.nan
    at_x, at_y, ahead_x, ahead_y = narrow(x), narrow(y), narrow(cos), narrow(sin)
    for place in range(NEARBY):
        px, py = at_x - cell.x0[place], at_y - cell.y0[place]
        best = min(best, sort_key(lane_cost(px, py, cell.dx[place], cell.dy[place], ahead_x, ahead_y), place))
    place = int(best & PLACE_MASK)
    squared = nearest_share(at_x - cell.x0[place], at_y - cell.y0[place], cell.dx[place], cell.dy[place])[1]
    return np.int64(cell.segments[place]), wide(math.sqrt(squared))  # type: ignore[return-value]


@inline
def lane_of(scene: Scene, box: Record) -> tuple[int, float]:
    """`nearest_lane` for a box's centre."""
    x, y, cos, sin = wide(box.x), wide(box.y), wide(box.cos), wide(box.sin)
    return nearest_lane(scene, x, y, underside(box), cos, sin)


@inline
def lane_alignment(scene: Scene, segment: int, box: Record) -> float:
    """The cosine of the angle between a box and a lane segment."""
    cos, sin = segment_direction(segment_at(scene, segment))
    return rotate_into(box, cos, sin)[0]


@inline
def drives_against(scene: Scene, lane: tuple[int, float], box: Record) -> bool:
    """Whether a box is in a lane, given by `lane_of`, that runs the other way."""
    return lane[1] < HALF_LANE and lane_alignment(scene, lane[0], box) < -0.5


@kernel
def meet_on_level(scene: Scene, a: Record, b: Record, seconds: float) -> bool:
    """Whether two boxes are on one level where their velocities take them, and not on and under a bridge."""
    if on_same_level(b.z - a.z, 0.0):
        return True
    return on_same_level(b.z + _climb(scene, b, seconds) - a.z - _climb(scene, a, seconds), b.length)


@inline
def _climb(scene: Scene, box: Record, seconds: float) -> float:
    """How far the road lifts a box that keeps its velocity. Short strides keep to its own level."""
    strides = min(int(speed_of(box) * seconds / CLIMB_STRIDE) + 1, 50)
    x, y, z = wide(box.x), wide(box.y), underside(box)
    for _ in range(strides):
        ground = ground_near(scene, x, y, z)
        x, y = x + box.vx * seconds / strides, y + box.vy * seconds / strides
        z += ground_near(scene, x, y, z) - ground
    return z - underside(box)


@kernel
def is_straddling(scene: Scene, box: Record) -> bool:
    """Whether a box reaches outside its lane, or is in none."""
    segment, distance = lane_of(scene, box)
    if segment < 0:
        return True
    cos, sin = segment_direction(segment_at(scene, segment))
    return distance + half_extent(box, -sin, cos) > HALF_LANE
