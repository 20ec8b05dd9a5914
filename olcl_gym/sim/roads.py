"""Questions about the map: what is near, where the road ends, which lane this is.

The map is cut into cells. The first question about a cell lists the segments nearest to its centre,
and later ones read that list. An answer never depends on what was asked before.
"""

import math

from olcl_gym.conventions import Record
from olcl_gym.sim.geometry import (
    corner,
    half_extent,
    left_of_segment,
    norm,
    project_on_segment,
    rotate_into,
    segment_direction,
)
from olcl_gym.sim.jit import inline, kernel, wide
from olcl_gym.sim.nearest import nearest_first
from olcl_gym.sim.scene import CELL_SLOTS, CELLS_KEPT, Scene
from olcl_gym.sim.types import NEARBY

EDGE_LAYER, LANE_LAYER, WHOLE_MAP = range(3)

CELL_SIZE = 4.0  # m
CELL_HEIGHT = 2.0  # m
LEVEL_BAND = 3.0  # m: a segment further above or below than this, plus a hill's slope, is on another level
HILL_SLOPE = 0.15
OTHER_LEVEL = 1000.0  # m added to the distance of a segment on another level
HALF_LANE = 2.05  # m: maps give centre lines only, so this is half a wide lane
TURN_COST = 2.0  # m of distance that a lane at right angles counts as, to choose among those in a junction


@inline
def cell_at(scene: Scene, layer: int, x: float, y: float, z: float) -> Record:
    """The cell that holds a point on the road surface."""
    column, row, level = math.floor(x / CELL_SIZE), math.floor(y / CELL_SIZE), math.floor(z / CELL_HEIGHT)
    key = (column & 0xFFFFF) << 40 | (row & 0xFFFFF) << 20 | (level & 0x3FFFF) << 2 | layer
    slot = (column + 67 * row + 709 * level + 1361 * layer) & (CELL_SLOTS - 1)
    slots = scene.cell_slots
    if scene.cells[slots[slot]].key != key:
        slots[slot] = slots[CELL_SLOTS] = slots[CELL_SLOTS] % (CELLS_KEPT - 1) + 1
        scene.cells[slots[slot]].key = key
        centre_x, centre_y = (column + 0.5) * CELL_SIZE, (row + 0.5) * CELL_SIZE
        _fill_cell(scene, scene.cells[slots[slot]], key & 3, centre_x, centre_y, (level + 0.5) * CELL_HEIGHT)
    return scene.cells[slots[slot]]


@kernel
def _fill_cell(scene: Scene, cell: Record, layer: int, x: float, y: float, z: float) -> None:
    first = scene.edges_end if layer == LANE_LAYER else 0
    end = (scene.edges_end, scene.lanes_end, len(scene.segments))[layer]
    segments, distances = scene.segments[first:end], scene.distances[: end - first]
    for index in range(len(segments)):
        segment = segments[index]
        share, squared = project_on_segment(segment, x, y)
        distance = math.sqrt(squared)
        rise = abs(segment.z0 + share * (segment.z1 - segment.z0) - z)
        distances[index] = distance + OTHER_LEVEL * (rise > LEVEL_BAND + HILL_SLOPE * distance)
    nearest = nearest_first(distances, 1e5, NEARBY, scene.keys)
    cell.count, cell.ground = len(nearest), 0.0
    for place in range(len(nearest)):
        cell.segments[place] = first + nearest[place]
        cell.distances[place] = distances[nearest[place]]
    if len(nearest):
        segment = segments[nearest[0]]
        cell.ground = segment.z0 + project_on_segment(segment, x, y)[0] * (segment.z1 - segment.z0)


@inline
def _search_radius(cell: Record, x: float, y: float) -> float:
    """No segment further than this from a cell's centre can be the nearest to (x, y)."""
    off_x = x - (math.floor(x / CELL_SIZE) + 0.5) * CELL_SIZE
    off_y = y - (math.floor(y / CELL_SIZE) + 0.5) * CELL_SIZE
    return cell.distances[0] + 2 * norm(off_x, off_y) + 0.01


@inline
def underside(box: Record) -> float:
    """The height of the surface that a box stands on."""
    return box.z - 0.5 * box.height


@inline
def ground_near(scene: Scene, x: float, y: float, z: float) -> float:
    """The height of the road near a point, on the level closest to `z`. Good to a few decimetres."""
    return cell_at(scene, WHOLE_MAP, x, y, z).ground


@kernel
def beyond_edge(scene: Scene, x: float, y: float, z: float) -> float:
    """How far a point is outside the road: negative on it, and NaN on a map without edges."""
    cell = cell_at(scene, EDGE_LAYER, x, y, z)
    radius, segments = _search_radius(cell, x, y), scene.segments
    best, best_squared, best_left = math.inf, math.nan, 0.0
    for place in range(cell.count):
        if cell.distances[place] > radius:
            break
        segment = segments[cell.segments[place]]
        squared = project_on_segment(segment, x, y)[1]
        left = left_of_segment(segment, x, y)
        # Two segments tie at a shared vertex. The one that faces the point tells the side.
        cost = squared - 1e-3 * left * left
        if cost < best:
            best, best_squared, best_left = cost, squared, left
    return -math.copysign(math.sqrt(best_squared), best_left)


@kernel
def offroad_depth(scene: Scene, box: Record) -> float:
    """`beyond_edge` for the worst corner of a box."""
    depth = -math.inf if scene.edges_end else math.nan
    for index in range(4 if scene.edges_end else 0):
        x, y = corner(box, index)
        depth = max(depth, beyond_edge(scene, x, y, underside(box)))
    return depth


@kernel
def nearest_lane(scene: Scene, x: float, y: float, z: float, cos: float, sin: float) -> tuple[int, float]:
    """The lane segment that something heading this way is in or nearest to, and the distance to it.

    Among lanes that hold the point, direction counts too. The index is -1 on a map without lanes.
    """
    cell = cell_at(scene, LANE_LAYER, x, y, z)
    radius, segments = _search_radius(cell, x, y) + HALF_LANE, scene.segments
    best, best_index, best_distance = math.inf, -1, math.nan
    for place in range(cell.count):
        if cell.distances[place] > radius:
            break
        index = cell.segments[place]
        distance = math.sqrt(project_on_segment(segments[index], x, y)[1])
        lane_cos, lane_sin = segment_direction(segments[index])
        turn = 1 - (cos * lane_cos + sin * lane_sin) if distance < HALF_LANE else 2.0
        if distance + TURN_COST * turn < best:
            best, best_index, best_distance = distance + TURN_COST * turn, index, distance
    return best_index, best_distance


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
