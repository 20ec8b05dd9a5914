"""The map, cut into cells that list the segments nearest to them.

The first question about a cell fills its list, and later ones read it. A list depends on the cell alone,
so an answer never depends on what was asked before, or on the thread whose cache holds it.
"""

import math
from typing import cast

import numpy as np

from olcl_gym.conventions import Record
from olcl_gym.kernels.geometry import nearest_share, on_same_level, project_on_segment
from olcl_gym.kernels.jit import inline, kernel, narrow
from olcl_gym.kernels.memory import prefetch
from olcl_gym.kernels.nearest import nearest_first
from olcl_gym.sim.scene import Scene, segment_at
from olcl_gym.sim.types import NEARBY

# NumPy integers, because Numba compiles a function anew for each Python integer that it is given.
EDGE_LAYER, LANE_LAYER, WHOLE_MAP = cast(list[int], np.arange(3))
NEARBY_EDGES = 32

CELL_SIZE = 4.0  # m
CELL_HEIGHT = 2.0  # m
SIGHT = 70.0  # m, which keeps both ends of a segment within an observation's bounds
FAR = 2e5  # m


@inline
def cell_centre(coordinate: float) -> float:
    """The x or y of the centre of the cell that holds this x or y."""
    return (math.floor(coordinate / CELL_SIZE) + 0.5) * CELL_SIZE


@inline
def _key_and_slot(scene: Scene, layer: int, x: float, y: float, z: float) -> tuple[int, int]:
    column, row, level = math.floor(x / CELL_SIZE), math.floor(y / CELL_SIZE), math.floor(z / CELL_HEIGHT)
    key = (column & 0xFFFFF) << 40 | (row & 0xFFFFF) << 20 | (level & 0x3FFFF) << 2 | layer
    # The layers of a cell, and the cells of a row, have their slots side by side.
    slot = scene.map_key + layer + 3 * column + 811 * row + 104_729 * level
    return key, slot & (len(scene.cell_slots) - 1)


@inline
def prefetch_slot(scene: Scene, x: float, y: float, z: float) -> None:
    """Start loading what `prefetch_cell` will soon read, for any layer."""
    slot = _key_and_slot(scene, EDGE_LAYER, x, y, z)[1]
    prefetch(scene.cell_slots[slot : slot + 1])


@inline
def prefetch_cell(scene: Scene, layer: int, x: float, y: float, z: float) -> None:
    """Start loading the cell that `cell_at` will soon be asked for."""
    index = scene.cell_slots[_key_and_slot(scene, layer, x, y, z)[1]]
    if layer == EDGE_LAYER:
        cell = scene.cells[index]
        for column in cell.x0, cell.y0, cell.dx, cell.dy:
            prefetch(column[:NEARBY_EDGES])
        prefetch(cell.padding)
    else:
        prefetch(scene.cells[index : index + 1])


@inline
def cell_at(scene: Scene, layer: int, x: float, y: float, z: float) -> Record:
    """The cell that holds a point on the road surface."""
    key, slot = _key_and_slot(scene, layer, x, y, z)
    cell = scene.cells[scene.cell_slots[slot]]
    if cell.key != key or cell.map_key != scene.map_key or cell.map_size != len(scene.segment_features):
        scene.cell_slots[slot] = scene.newest_cell[0] = scene.newest_cell[0] % (len(scene.cells) - 1) + 1
        cell = scene.cells[scene.newest_cell[0]]
        cell.key, cell.map_key, cell.map_size = key, scene.map_key, len(scene.segment_features)
        height = (math.floor(z / CELL_HEIGHT) + 0.5) * CELL_HEIGHT
        _fill(scene, cell, layer, (narrow(cell_centre(x)), narrow(cell_centre(y)), narrow(height)))
    return cell


@kernel
def _fill(scene: Scene, cell: Record, layer: int, centre: tuple[float, float, float]) -> None:
    first = scene.edges_end if layer == LANE_LAYER else 0
    end = (scene.edges_end, scene.lanes_end, len(scene.segment_features))[layer]
    wanted, distances = NEARBY_EDGES if layer == EDGE_LAYER else NEARBY, scene.distances[: end - first]
    for any_level in False, True:  # the second is for a map whose heights do not match the ego's
        if _measure(scene, first, end, centre, any_level):
            break
    count, nearest = nearest_first(distances, 0.9 * FAR, wanted, scene.ranking[0]), scene.ranking[0].order
    cell.count, cell.in_sight, cell.ground = count, 0, 0.0
    cell.reach = distances[nearest[wanted - 1]] if count == wanted else math.inf
    for place in range(count, wanted):
        cell.x0[place], cell.y0[place], cell.dx[place], cell.dy[place] = FAR, FAR, 1, 0
        cell.segments[place] = -1
    for place in range(count):
        index = first + nearest[place]
        segment = segment_at(scene, index)
        cell.segments[place], cell.x0[place], cell.y0[place] = index, segment.x0, segment.y0
        cell.dx[place], cell.dy[place] = segment.x1 - segment.x0, segment.y1 - segment.y0
        cell.in_sight += distances[nearest[place]] < SIGHT
    if count:
        segment = segment_at(scene, cell.segments[0])
        cell.ground = segment.z0 + project_on_segment(segment, centre[0], centre[1])[0] * (
            segment.z1 - segment.z0
        )


@kernel
def _measure(scene: Scene, first: int, end: int, centre: tuple[float, float, float], any_level: bool) -> bool:
    """Write each segment's distance to `scene.distances`, or FAR. Returns whether any is on this level."""
    (x, y, z), ends, distances, found = centre, scene.segments, scene.distances, False
    x0, y0, z0 = ends[0][first:], ends[1][first:], ends[2][first:]
    x1, y1, z1 = ends[3][first:], ends[4][first:], ends[5][first:]
    for index in range(end - first):
        share, squared = nearest_share(
            x - x0[index], y - y0[index], x1[index] - x0[index], y1[index] - y0[index]
        )
        distance = math.sqrt(squared)
        on_level = any_level | on_same_level(z0[index] + share * (z1[index] - z0[index]) - z, distance)
        distances[index] = distance if on_level else narrow(FAR)
        found |= on_level
    return found
