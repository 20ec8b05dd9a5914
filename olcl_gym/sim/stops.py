"""Which lights and stop signs apply to the route, and where."""

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.scenarios.scenario import Lights, RoadMap
from olcl_gym.sim.types import STOP

ON_ROUTE = 2.0  # m between a stop line's middle and the route
SAME_WAY = 5.0  # m between the route and the other end of the controlled lane
SAME_LINE = 6.0  # m along the route: closer stop lines are one, shared by lanes that fan out from it
RIGHT_TURN = -0.7  # sine of the turn across the controlled lane


def find_stops(road_map: RoadMap, lights: Lights, route: Array) -> Array:
    """The `STOP` records of a route, in order."""
    if not len(lights.lane_ids) + len(road_map.stop_lanes):
        return np.empty(0, STOP)
    light, line, first, last = map(
        np.concatenate, zip(_light_lines(road_map, lights), _sign_lines(road_map), strict=True)
    )
    arc, offset = _project(route, line)
    near = np.flatnonzero(offset < ON_ROUTE)
    (start, start_offset), (end, end_offset) = _project(route, first[near]), _project(route, last[near])
    # Lanes for several turns start at one line. The route's own is the one that it stays closest to.
    misfit = np.where(end >= start, np.maximum(start_offset, end_offset), np.inf)
    misfit[(first[near] == last[near]).all(axis=1)] = SAME_WAY  # an unknown lane is the last resort
    entry, exit_ = route[start.astype(int)], route[end.astype(int)]
    turn = entry["cos"] * exit_["sin"] - entry["sin"] * exit_["cos"]

    stops: list[tuple[float, int, bool]] = []
    for place in np.argsort(misfit, kind="stable")[: np.count_nonzero(misfit <= SAME_WAY)]:
        index = near[place]
        if all(abs(arc[index] - other) > SAME_LINE for other, _, _ in stops):
            stops.append((arc[index], light[index], turn[place] < RIGHT_TURN))
    return np.array(sorted(stops), STOP)


def _light_lines(road_map: RoadMap, lights: Lights) -> tuple[Array, ...]:
    """For each light: its index, its stop point, and the two ends of its lane."""
    first, last = lights.stop_points.copy(), lights.stop_points.copy()
    light, lane = np.nonzero(lights.lane_ids[:, None] == road_map.ids)
    first[light], last[light] = _ends(road_map, lane)
    return np.arange(len(first)), lights.stop_points, first, last


def _sign_lines(road_map: RoadMap) -> tuple[Array, ...]:
    """The same for each lane under a stop sign. The line is at the lane's end nearer to the sign."""
    sign = _ends(road_map, road_map.stop_lanes[:, 0])[0]
    first, last = _ends(road_map, road_map.stop_lanes[:, 1])
    at_first = np.linalg.norm(first - sign, axis=1) <= np.linalg.norm(last - sign, axis=1)
    return np.full(len(sign), -1), np.where(at_first[:, None], first, last), first, last


def _ends(road_map: RoadMap, features: Array) -> tuple[Array, Array]:
    first, last = road_map.starts[features], road_map.starts[features + 1] - 1
    return road_map.points.take(first, axis=0, mode="clip"), road_map.points.take(last, axis=0, mode="clip")


def _project(route: Array, points: Array) -> tuple[Array, Array]:
    """Each point's arc, and its distance from the route."""
    dx, dy, dz = (points[:, [axis]] - route[name] for axis, name in enumerate("xyz"))
    squared = dx * dx + dy * dy + dz * dz
    rows, nearest = np.arange(len(points)), squared.argmin(axis=1)
    along = dx[rows, nearest] * route["cos"][nearest] + dy[rows, nearest] * route["sin"][nearest]
    return np.clip(nearest + along, 0, len(route) - 1), np.sqrt(squared[rows, nearest])
