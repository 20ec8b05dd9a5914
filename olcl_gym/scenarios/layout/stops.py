"""Where lights and stop signs apply: to each lane, and along the route."""

import math

import numpy as np

from olcl_gym.conventions import CAR_LANES, Array
from olcl_gym.kernels.geometry import clip
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.kernels.polylines import in_frame
from olcl_gym.kernels.routes import LINE_REACH, SAME_LINE
from olcl_gym.scenarios.layout.parts import STOP, STOP_LINE
from olcl_gym.scenarios.scenario import Lights, RoadMap

ON_ROUTE = 2.0  # m between a stop line's middle and the route
SIGN_REACH = 25.0  # m between a sign and any lane that it controls
SAME_WAY = 5.0  # m by which a lane may leave the route, between BEFORE and AFTER
TURN = 0.7  # sine of the angle from which a lane or a route turns, between the line and AFTER
_VOTERS = 100  # the longest pieces of lane, which tell the side of oncoming traffic
_WIDEST_ROAD = 30.0  # m

# A lane is sampled at these distances, in m, from its stop line.
_SAMPLED = np.array([-5.0, 0.0, 25.0, -0.5, 0.5, 24.0])
_BEFORE, _AT, _AFTER, _JUST_BEFORE, _JUST_AFTER, _LEAVING = range(len(_SAMPLED))


def find_stops(road_map: RoadMap, lights: Lights, route: Array, live: bool) -> tuple[Array, Array]:
    """The `STOP` records of a route, in order, and the `STOP_LINE` records of the whole map."""
    if not len(lights.lane_ids) + len(road_map.stop_lanes):
        return np.empty(0, STOP), np.empty(0, STOP_LINE)
    signs = road_map.points[road_map.starts[road_map.stop_lanes[:, 0]]]
    light = np.append(np.full(len(signs), -1), np.arange(len(lights.lane_ids)))
    places = np.concatenate([signs, lights.stop_points]).astype(np.float32)
    features = {name: feature for feature, name in reversed(list(enumerate(road_map.ids.tolist())))}
    lanes = [
        *road_map.stop_lanes[:, 1].tolist(),
        *(features.get(name, -1) for name in lights.lane_ids.tolist()),
    ]
    samples = np.repeat(places[:, None].astype(np.float64), len(_SAMPLED), axis=1)
    points = np.require(road_map.points, requirements=["C", "W"])
    _sample_lanes(points, road_map.starts.astype(np.int64), np.array(lanes), samples)
    samples[light >= 0, _AT] = lights.stop_points

    stops, chosen = _along_route(route, light, places, samples)
    lines = np.zeros(len(light), STOP_LINE)
    lines["x"], lines["y"], lines["z"] = samples[:, _AT].T
    lines["light"], lines["on_route"][chosen] = light, True
    directions = _directions(samples[:, _JUST_AFTER] - samples[:, _JUST_BEFORE])
    for stop, line in zip(stops, chosen, strict=True):
        if not directions[line].any():  # the map lacks the light's lane
            point = route[min(max(int(stop["arc"]), 0), len(route) - 1)]
            directions[line] = point["cos"], point["sin"]
    lines["cos"], lines["sin"] = directions.T

    turns = in_frame(_directions(samples[:, _AFTER] - samples[:, _LEAVING]), directions)[1]
    for stop, line in zip(stops, chosen, strict=True):
        # CARLA's evaluator allows no turn on red.
        if stop["turn"] and stop["light"] >= 0 and not live and stop["turn"] != _oncoming_side(road_map):
            beside = np.linalg.norm(samples[:, _AT] - samples[line, _AT], axis=1) < LINE_REACH
            lines["turn_on_red"] |= (
                beside & (turns * stop["turn"] > TURN) & (directions @ directions[line] > TURN)
            )
            lines["turn_on_red"][line] = True
    return stops, lines[directions.any(axis=1)]


def _along_route(route: Array, light: Array, places: Array, samples: Array) -> tuple[Array, list[int]]:
    """The route's stops, and which of the lines each is."""
    points = np.array([route["x"], route["y"], route["z"]])
    near = np.flatnonzero(_nearest_points(points, places)[1] < np.where(light < 0, SIGN_REACH, ON_ROUTE))
    stretches = samples[near][:, [_BEFORE, _AT, _AFTER]]
    nearest, offsets = (values.reshape(-1, 3) for values in _nearest_points(points, stretches.reshape(-1, 3)))
    fits = []
    for index, stretch, (first, line, last), offset in zip(near, stretches, nearest, offsets, strict=True):
        if offset[1] < ON_ROUTE and first <= last and offset.max() < SAME_WAY:
            at, leaving = route[line], route[last]
            arc = line + (stretch[1, 0] - at["x"]) * at["cos"] + (stretch[1, 1] - at["y"]) * at["sin"]
            sine = at["cos"] * leaving["sin"] - at["sin"] * leaving["cos"]
            turn = int(np.sign(sine)) if abs(sine) > TURN else 0
            # Lanes for several turns start at one line. The route's own is the one that it stays closest to.
            fits.append((offset.max() if first < last else SAME_WAY, arc, light[index], turn, index))
    stops: list[tuple] = []
    for fit in sorted(fits):
        if all(abs(fit[1] - stop[0]) > SAME_LINE for stop in stops):
            stops.append(fit[1:])
    stops.sort()
    return np.array([stop[:3] for stop in stops], STOP), [stop[3] for stop in stops]


@kernel
def _sample_lanes(points: Array, starts: Array, lanes: Array, samples: Array) -> None:
    """Replace each row of `samples`, (K, 6, 3), by its lane's points around the place that it holds."""
    for row in range(len(lanes)):
        if lanes[row] < 0:
            continue
        lane = points[starts[lanes[row]] : starts[lanes[row] + 1]]
        line = _nearest_arc(lane, samples[row, 0])
        for sample in range(len(_SAMPLED)):
            _point_at(lane, line + _SAMPLED[sample], samples[row, sample])


@inline
def _span(lane: Array, index: int) -> tuple[float, float, float, float]:
    """The x, y, z and length of one leg of a lane."""
    dx, dy, dz = (
        lane[index + 1, 0] - lane[index, 0],
        lane[index + 1, 1] - lane[index, 1],
        lane[index + 1, 2] - lane[index, 2],
    )
    return dx, dy, dz, math.sqrt(dx * dx + dy * dy + dz * dz)


@inline
def _nearest_arc(lane: Array, point: Array) -> float:
    """How far along a lane its place nearest to a point is."""
    least, nearest, arc = math.inf, 0.0, 0.0
    for index in range(len(lane) - 1):
        dx, dy, dz, length = _span(lane, index)
        x, y, z = point[0] - lane[index, 0], point[1] - lane[index, 1], point[2] - lane[index, 2]
        share = clip((x * dx + y * dy + z * dz) / max(length * length, 1e-9), 0.0, 1.0)
        squared = (x - share * dx) ** 2 + (y - share * dy) ** 2 + (z - share * dz) ** 2
        if squared < least:
            least, nearest = squared, arc + share * length
        arc += length
    return nearest


@inline
def _point_at(lane: Array, arc: float, out: Array) -> None:
    """Write the point this far along a lane, or the lane's end if it is shorter."""
    out[0], out[1], out[2] = lane[0, 0], lane[0, 1], lane[0, 2]
    for index in range(len(lane) - 1):
        dx, dy, dz, length = _span(lane, index)
        share = clip(arc / max(length, 1e-9), 0.0, 1.0)
        out[0], out[1], out[2] = out[0] + share * dx, out[1] + share * dy, out[2] + share * dz
        arc -= length


def _directions(spans: Array) -> Array:
    """(K, 2) unit vectors, which are zero for a span of no length."""
    return spans[:, :2] / np.maximum(np.hypot(spans[:, :1], spans[:, 1:2]), 1e-9)


def _nearest_points(route: Array, points: Array) -> tuple[Array, Array]:
    """For each point, the nearest of the route's (3, R) points, and its distance."""
    squared = ((points.astype(np.float32)[:, :, None] - route) ** 2).sum(axis=1)
    return squared.argmin(axis=1), np.sqrt(squared.min(axis=1))


def _oncoming_side(road_map: RoadMap) -> int:
    """1 if oncoming traffic passes on the left, -1 if on the right, and 0 if the map has none.

    No data set says which side its traffic keeps to, but the lanes show it.
    """
    is_lane = np.repeat(np.isin(road_map.kinds, CAR_LANES), np.diff(road_map.starts))
    is_lane[road_map.starts[1:] - 1] = False
    first = np.flatnonzero(is_lane)
    spans = road_map.points[first + 1] - road_map.points[first]
    lengths = np.hypot(spans[:, 0], spans[:, 1])
    longest = np.argsort(-lengths, kind="stable")[:_VOTERS]
    middles, lengths, directions = (
        (road_map.points[first] + spans / 2)[longest],
        lengths[longest],
        _directions(spans[longest]),
    )
    forward, left = in_frame(middles[None] - middles[:, None], directions[:, None])
    passing = (directions @ directions.T < -0.95) & (np.abs(forward) < (lengths[:, None] + lengths) / 2)
    left = np.where(passing & (np.abs(left) > 1.0) & (np.abs(left) < _WIDEST_ROAD), left, np.inf)
    nearest = (
        np.take_along_axis(left, np.abs(left).argmin(axis=1)[:, None], axis=1)[:, 0] if len(left) else lengths
    )
    return int(np.sign(lengths @ np.where(np.isfinite(nearest), np.sign(nearest), 0)))
