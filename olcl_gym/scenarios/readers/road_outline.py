"""The outline of a road that a map gives as polygons."""

from collections.abc import Sequence

import numpy as np
import shapely

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios.readers.rings import oriented_rings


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
    return oriented_rings(road)
