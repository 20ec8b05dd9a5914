"""Which lights and stop signs apply to the route, and where."""

from collections.abc import Iterator

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.scenarios.scenario import Lights, RoadMap
from olcl_gym.sim.types import STOP

ON_ROUTE = 2.0  # m between a stop line's middle and the route
SIGN_REACH = 25.0  # m between a sign and any lane that it controls
LANE_BEFORE, LANE_AFTER = 5.0, 25.0  # m of a lane around its line that are compared with the route
SAME_WAY = 5.0  # m by which that stretch may leave the route
SAME_LINE = 6.0  # m along the route: closer stop lines are one, shared by lanes that fan out from it
RIGHT_TURN = -0.7  # sine of the route's turn along that stretch


def find_stops(road_map: RoadMap, lights: Lights, route: Array) -> Array:
    """The `STOP` records of a route, in order."""
    if not len(lights.lane_ids) + len(road_map.stop_lanes):
        return np.empty(0, STOP)
    samples = np.array([route["x"], route["y"], route["z"]])
    candidates = list(_candidates(road_map, lights, samples))
    points = np.array([stretch for _, stretch in candidates]).reshape(-1, 3)
    nearest, offsets = (values.reshape(-1, 3) for values in _nearest_samples(samples, points))

    fits = []
    for (light, stretch), (first, line, last), offset in zip(candidates, nearest, offsets, strict=True):
        if offset[1] < ON_ROUTE and first <= last and offset.max() < SAME_WAY:
            at, leaving = route[line], route[last]
            arc = line + (stretch[1, 0] - at["x"]) * at["cos"] + (stretch[1, 1] - at["y"]) * at["sin"]
            turn = at["cos"] * leaving["sin"] - at["sin"] * leaving["cos"]
            # Lanes for several turns start at one line. The route's own is the one that it stays closest to.
            fits.append((offset.max() if first < last else SAME_WAY, arc, light, turn < RIGHT_TURN))

    stops: list[tuple[float, int, bool]] = []
    for _, arc, light, turns_right in sorted(fits):
        if all(abs(arc - other) > SAME_LINE for other, _, _ in stops):
            stops.append((arc, light, turns_right))
    return np.array(sorted(stops), STOP)


def _candidates(road_map: RoadMap, lights: Lights, samples: Array) -> Iterator[tuple[int, Array]]:
    """Each light (by index) or sign (-1) near the route, with its lane before, at and after its line."""
    signs = road_map.points[road_map.starts[road_map.stop_lanes[:, 0]]]
    for pair in np.flatnonzero(_nearest_samples(samples, signs)[1] < SIGN_REACH):
        yield -1, _stretch(road_map.polyline(road_map.stop_lanes[pair, 1]), signs[pair])
    for light in np.flatnonzero(_nearest_samples(samples, lights.stop_points)[1] < ON_ROUTE).tolist():
        point, lanes = lights.stop_points[light], np.flatnonzero(road_map.ids == lights.lane_ids[light])
        stretch = _stretch(road_map.polyline(lanes[0]) if len(lanes) else point[None], point)
        stretch[1] = point
        yield light, stretch


def _stretch(lane: Array, point: Array) -> Array:
    """A lane's (3, 3) points before, at and after its place nearest to `point`."""
    if len(lane) < 2:
        return np.repeat(lane, 3, axis=0)
    spans, rays = lane[1:] - lane[:-1], point - lane[:-1]
    lengths = np.sqrt((spans * spans).sum(axis=1))
    shares = ((rays * spans).sum(axis=1) / np.maximum(lengths * lengths, 1e-9)).clip(0, 1)
    best = ((rays - shares[:, None] * spans) ** 2).sum(axis=1).argmin()
    arcs = np.concatenate([[0], lengths.cumsum()])
    wanted = arcs[best] + shares[best] * lengths[best] + np.array([-LANE_BEFORE, 0, LANE_AFTER])
    return np.array([np.interp(wanted, arcs, axis) for axis in lane.T]).T


def _nearest_samples(samples: Array, points: Array) -> tuple[Array, Array]:
    """For each point, the nearest of the route's (3, R) samples, and its distance."""
    squared = ((points.astype(np.float32)[:, :, None] - samples) ** 2).sum(axis=1)
    return squared.argmin(axis=1), np.sqrt(squared.min(axis=1))
