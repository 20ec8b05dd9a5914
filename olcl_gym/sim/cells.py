"""The map, cut into cells that list the segments nearest to them.

The first question about a cell fills its list, and later ones read it. A list depends on the cell alone,
so an answer never depends on what was asked before.
"""

import math
from typing import cast

import numpy as np

from olcl_gym.conventions import Record
from olcl_gym.kernels.geometry import nearest_share, on_same_level
from olcl_gym.kernels.jit import inline, kernel, narrow
from olcl_gym.kernels.memory import prefetch
from olcl_gym.kernels.nearest import nearest_first
from olcl_gym.sim.scene import CELL_SLOTS, CELLS_KEPT, Scene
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
def _key_and_slot(layer: int, x: float, y: float, z: float) -> tuple[int, int]:
    column, row, level = math.floor(x / CELL_SIZE), math.floor(y / CELL_SIZE), math.floor(z / CELL_HEIGHT)
    key = (column & 0xFFFFF) << 40 | (row & 0xFFFFF) << 20 | (level & 0x3FFFF) << 2 | layer
    return key, (column + 67 * row + 709 * level + 1361 * layer) & (CELL_SLOTS - 1)


@inline
def prefetch_cell(scene: Scene, layer: int, x: float, y: float, z: float) -> None:
    """Start loading the cell that `cell_at` will soon be asked for."""
    index = scene.cell_slots[_key_and_slot(layer, x, y, z)[1]]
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
    key, slot = _key_and_slot(layer, x, y, z)
    slots = scene.cell_slots
    if scene.cells[slots[slot]].key != key:
        slots[slot] = slots[CELL_SLOTS] = slots[CELL_SLOTS] % (CELLS_KEPT - 1) + 1
        scene.cells[slots[slot]].key = key
        centre = (
            narrow(cell_centre(x)),
            narrow(cell_centre(y)),
            narrow((math.floor(z / CELL_HEIGHT) + 0.5) * CELL_HEIGHT),
        )
        _fill(scene, scene.cells[slots[slot]], layer, centre)
    return scene.cells[slots[slot]]


@kernel
def _fill(scene: Scene, cell: Record, layer: int, centre: tuple[float, float, float]) -> None:
    first = scene.edges_end if layer == LANE_LAYER else 0
    end = (scene.edges_end, scene.lanes_end, len(scene.segments))[layer]
    wanted, distances = NEARBY_EDGES if layer == EDGE_LAYER else NEARBY, scene.distances[: end - first]
    for any_level in False, True:  # the second is for a map whose heights do not match the ego's
        if _measure(scene, first, end, centre, any_level):
            break
    count, nearest = nearest_first(distances, 0.9 * FAR, wanted, scene.ranking[0]), scene.ranking[0].order

    cell.count, cell.in_sight, cell.ground = count, 0, 0.0
    cell.reach = distances[nearest[wanted - 1]] if count == wanted else math.inf
    for place in range(count, wanted):
        cell.x0[place], cell.y0[place], cell.dx[place], cell.dy[place], cell.segments[place] = (
            FAR,
            FAR,
            1,
            0,
            -1,
        )
    for place in range(count):
        index = first + nearest[place]
        segment = scene.segments[index]
        cell.segments[place], cell.x0[place], cell.y0[place] = index, segment.x0, segment.y0
        cell.dx[place], cell.dy[place] = segment.x1 - segment.x0, segment.y1 - segment.y0
        cell.in_sight += distances[nearest[place]] < SIGHT
        if place == 0:
            share = nearest_share(centre[0] - cell.x0[0], centre[1] - cell.y0[0], cell.dx[0], cell.dy[0])[0]
            cell.ground = segment.z0 + share * (segment.z1 - segment.z0)


@kernel
def _measure(scene: Scene, first: int, end: int, centre: tuple[float, float, float], any_level: bool) -> bool:
    """Write each segment's distance to `scene.distances`, or FAR. Returns whether any is on this level."""
    (x, y, z), columns, distances, found = centre, scene.columns, scene.distances, False
    x0, y0, z0 = columns[0][first:], columns[1][first:], columns[2][first:]
    dx, dy, dz = columns[3][first:], columns[4][first:], columns[5][first:]
    for index in range(end - first):
        share, squared = nearest_share(x - x0[index], y - y0[index], dx[index], dy[index])
        distance = math.sqrt(squared)
        on_level = any_level | on_same_level(z0[index] + share * dz[index] - z, distance)
        distances[index] = distance if on_level else narrow(FAR)
        found |= on_level
    return found
