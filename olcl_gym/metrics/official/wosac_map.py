"""WOSAC's view of the map: road edges at full resolution, and its own rule for red lights."""

import numpy as np

from olcl_gym.conventions import EDGES, Array, FeatureKind, LightState
from olcl_gym.metrics.official.wosac_features import EDGE, RUN
from olcl_gym.scenarios.scenario import RoadMap, Scenario

LOOP = 1.0  # m between the ends of a closed edge


def _segments(road_map: RoadMap, kinds: tuple[FeatureKind, ...]) -> tuple[Array, Array, Array]:
    """The feature, start and end of each segment of these kinds."""
    feature = np.repeat(np.arange(len(road_map.kinds)), np.diff(road_map.starts))
    firsts = np.flatnonzero(np.isin(road_map.kinds, kinds)[feature[:-1]] & (np.diff(feature) == 0))
    return feature[firsts], road_map.points[firsts], road_map.points[firsts + 1]


def road_edges(road_map: RoadMap) -> tuple[Array, Array]:
    """`EDGE` records, and the circle around each run of them."""
    feature, start, end = _segments(road_map, EDGES)
    counts = np.bincount(feature, minlength=len(road_map.kinds))
    kept = (start[:, :2] != end[:, :2]).any(axis=1)
    feature, start, end = feature[kept], start[kept], end[kept]
    edges, index = np.empty(len(feature), EDGE), np.arange(len(feature))
    if not len(edges):
        return edges, np.empty((0, 3))
    (edges["x0"], edges["y0"], edges["z0"]), (edges["x1"], edges["y1"], edges["z1"]) = start.T, end.T
    first, last = np.searchsorted(feature, feature), np.searchsorted(feature, feature, "right") - 1
    # The official code pads every edge to the longest one's length, so only that one can wrap around.
    wraps = (counts[feature] == counts.max()) & (np.linalg.norm(start[first] - end[last], axis=1) < LOOP)
    edges["before"] = np.where(index > first, index - 1, np.where(wraps, last, index))
    edges["after"] = np.where(index < last, index + 1, np.where(wraps, first, index))

    low = np.minimum.reduceat(np.minimum(start, end)[:, :2], index[::RUN]).astype(np.float64)
    high = np.maximum.reduceat(np.maximum(start, end)[:, :2], index[::RUN])
    return edges, np.column_stack([(low + high) / 2, np.hypot(*(high - low).T) / 2])


def red_light_runs(scenario: Scenario, xy: Array) -> Array:
    """Where paths, (..., T, 2) from step 0, pass the stop point of a red light in their nearest lane."""
    lights, runs = scenario.lights, np.zeros(xy.shape[:-1], bool)
    red = np.isin(lights.states[: xy.shape[-2]], [LightState.STOP, LightState.ARROW_STOP])
    feature, start, end = _segments(scenario.road_map, (FeatureKind.LANE_STREET,))
    lane_ids, start, span = scenario.road_map.ids[feature], start[:, :2], (end - start)[:, :2]
    for light in np.flatnonzero(red.any(axis=0) & np.isin(lights.lane_ids, lane_ids)):
        own, stop = np.flatnonzero(lane_ids == lights.lane_ids[light]), lights.stop_points[light, :2]
        past = (xy - stop) @ span[own[_distances(start[own], span[own], stop).argmin()]]
        crossings = np.argwhere((past[..., :-1] < 0) & (past[..., 1:] > 0) & red[1:, light])
        crossings[:, -1] += 1
        for place in map(tuple, crossings):
            # Most crossings of the endless line are in other lanes, which a look at a few points shows.
            distance = _distances(start[own], span[own], xy[place]).min()
            if not (_distances(start[::16], span[::16], xy[place]) < distance).any():
                runs[place] |= lane_ids[_distances(start, span, xy[place]).argmin()] == lights.lane_ids[light]
    return runs


def _distances(start: Array, span: Array, point: Array) -> Array:
    """The official squared distance to segments, which adds the projection where it should subtract it."""
    (x, y), (dx, dy) = (point - start).T, span.T
    share = np.clip((x * dx + y * dy) / np.maximum(dx * dx + dy * dy, 1e-30), 0, 1)
    return (x + share * dx) ** 2 + (y + share * dy) ** 2
