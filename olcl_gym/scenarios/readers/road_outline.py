"""The outline of a road that a map gives as polygons."""

from collections.abc import Sequence

import numpy as np
import shapely

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios.outlines import signed_area

_SLIVER = 0.02  # m of mean width, below which a hole is only the rounding of two polygons' common side


def road_outline(polygons: Sequence[Array]) -> list[Array]:
    """Unite (n, 3) polygons, and return closed rings that have the road on their left."""
    if not all(np.isfinite(ring).all() for ring in polygons):
        raise ScenarioError("a drivable area holds a value that is NaN or infinite")
    shapes = [shapely.Polygon(ring) for ring in polygons if len(ring) > 2]
    try:
        parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(shapes)))
        road = shapely.union_all(parts[shapely.area(parts) > 0])
    except shapely.errors.GEOSException as error:
        raise ScenarioError(f"the map's drivable areas cannot be united: {error}") from error
    rings = []
    for part in shapely.get_parts(road):
        for number, ring in enumerate(shapely.get_rings(part)):
            points = shapely.get_coordinates(ring, include_z=True)
            area = signed_area(points)
            if 2 * abs(area) > _SLIVER * ring.length:
                rings.append(points if (area > 0) == (number == 0) else points[::-1])
    return rings
