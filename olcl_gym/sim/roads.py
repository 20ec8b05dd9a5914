"""Questions about the map: how high the road is, where it ends, and which lane this is."""

import math

import numpy as np

from olcl_gym.conventions import Record
from olcl_gym.kernels.geometry import corner, half_extent, nearest_share, norm, rotate_into, segment_direction
from olcl_gym.kernels.jit import inline, kernel, narrow, wide
from olcl_gym.kernels.nearest import LAST_KEY, PLACE_MASK, sort_key
from olcl_gym.sim.cells import (
    EDGE_LAYER,
    LANE_LAYER,
    NEARBY_EDGES,
    WHOLE_MAP,
    cell_at,
    cell_centre,
)
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.types import NEARBY

HALF_LANE = 2.05  # m: maps give centre lines only, so this is half a wide lane
TURN_COST = 2.0  # m of distance that a lane at right angles counts as, to choose among those in a junction


@inline
def underside(box: Record) -> float:
    """The height of the surface that a box stands on."""
    return box.z - 0.5 * box.height


@inline
def ground_near(scene: Scene, x: float, y: float, z: float) -> float:
    """The height of the road near a point, on the level closest to `z`. Good to a few decimetres."""
    return cell_at(scene, WHOLE_MAP, x, y, z).ground


@kernel
def _beyond_listed_edges(cell: Record, x: float, y: float) -> float:
    best = LAST_KEY
    for place in range(NEARBY_EDGES):
        px, py, dx, dy = x - cell.x0[place], y - cell.y0[place], cell.dx[place], cell.dy[place]
        cross = dx * py - dy * px
        # Two segments tie at a shared vertex. The one that faces the point tells the side.
        facing = narrow(1e-3) * cross * cross / (dx * dx + dy * dy)
        best = min(best, sort_key(abs(nearest_share(px, py, dx, dy)[1] - facing), place))
    place = int(best & PLACE_MASK)
    px, py, dx, dy = x - cell.x0[place], y - cell.y0[place], cell.dx[place], cell.dy[place]
    return -math.copysign(math.sqrt(nearest_share(px, py, dx, dy)[1]), dx * py - dy * px)


@kernel
def beyond_edge(scene: Scene, x: float, y: float, z: float) -> float:
    """How far a point is outside the road: negative on it, and NaN on a map without edges."""
    cell = cell_at(scene, EDGE_LAYER, x, y, z)
    return _beyond_listed_edges(cell, narrow(x), narrow(y)) if cell.count else math.nan


@kernel
def offroad_depth(scene: Scene, box: Record) -> float:
    """`beyond_edge` for the worst corner of a box."""
    if not scene.edges_end:
        return math.nan
    # The list of the box's own cell nearly always reaches far enough for its corners.
    cell = cell_at(scene, EDGE_LAYER, wide(box.x), wide(box.y), underside(box))
    depth, centre_x, centre_y, reaches = -math.inf, cell_centre(wide(box.x)), cell_centre(wide(box.y)), True
    for index in range(4):
        x, y = corner(box, index)
        beyond = wide(_beyond_listed_edges(cell, narrow(x), narrow(y)))
        depth = max(depth, beyond)
        reaches &= abs(beyond) + norm(x - centre_x, y - centre_y) <= cell.reach
    if not reaches:
        depth = -math.inf
        for index in range(4):
            x, y = corner(box, index)
            depth = max(depth, beyond_edge(scene, x, y, underside(box)))
    return depth


@kernel
def nearest_lane(scene: Scene, x: float, y: float, z: float, cos: float, sin: float) -> tuple[int, float]:
    """The lane segment that something heading this way is in or nearest to, and the distance to it.

    Among lanes that hold the point, direction counts too. The index is -1 on a map without lanes.
    """
    cell, best = cell_at(scene, LANE_LAYER, x, y, z), LAST_KEY
    if not cell.count:
        return -1, math.nan
    at_x, at_y, ahead_x, ahead_y = narrow(x), narrow(y), narrow(cos), narrow(sin)
    for place in range(NEARBY):
        dx, dy = cell.dx[place], cell.dy[place]
        distance = math.sqrt(nearest_share(at_x - cell.x0[place], at_y - cell.y0[place], dx, dy)[1])
        turn = abs(narrow(1) - (ahead_x * dx + ahead_y * dy) / norm(dx, dy))
        turn = turn if distance < narrow(HALF_LANE) else narrow(2)
        best = min(best, sort_key(distance + narrow(TURN_COST) * turn, place))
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
    cos, sin = segment_direction(scene.segments[segment])
    return rotate_into(box, cos, sin)[0]


@kernel
def is_straddling(scene: Scene, box: Record) -> bool:
    """Whether a box reaches outside its lane, or is in none."""
    segment, distance = lane_of(scene, box)
    if segment < 0:
        return True
    cos, sin = segment_direction(scene.segments[segment])
    return distance + half_extent(box, -sin, cos) > HALF_LANE
