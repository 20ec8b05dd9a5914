"""The rings around a road, and the road edges among their sides."""

import numpy as np
import shapely

from olcl_gym.conventions import Array

_SLIVER = 0.02  # m of mean width, below which a hole is only the rounding of two polygons' common side


def oriented_rings(road: shapely.Geometry) -> list[Array]:
    """The closed rings of a shape's polygons, with the road on their left, and with heights if it has any."""
    rings, parts = shapely.get_rings(shapely.get_parts(road), return_index=True)
    is_outer = np.diff(parts, prepend=-1) > 0
    rings = np.where(shapely.is_ccw(rings) == is_outer, rings, shapely.reverse(rings))
    rings = rings[2 * shapely.area(shapely.polygons(rings)) > _SLIVER * shapely.length(rings)]
    points = shapely.get_coordinates(rings, include_z=road.has_z)
    return np.split(points, np.cumsum(shapely.get_num_coordinates(rings)))[:-1]


def without_sides(ring: Array, is_cut: Array) -> list[Array]:
    """What remains of a closed ring without the sides at which the map was cut and the road goes on."""
    cuts = np.flatnonzero(is_cut)
    if not len(cuts):
        return [ring]
    first, *middle, last = np.split(ring, cuts + 1)
    return [edge for edge in (np.concatenate([last, first[1:]]), *middle) if len(edge) > 1]
