"""The check that every scenario passes before compiled code, which has no bounds checks, reads it."""

import numbers

import numpy as np

from olcl_gym.conventions import LANES, START_STEP, Array, FeatureKind, LightState, ObjectKind
from olcl_gym.errors import ScenarioError
from olcl_gym.kernels.jit import kernel
from olcl_gym.kernels.polylines import arc_lengths
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.limits import MAX_DISTANCE, MAX_SIZE, MAX_SPEED, MAX_TEXT
from olcl_gym.scenarios.scenario import Lights, Polylines, RoadMap, Route, Scenario, StaticKind, Tracks

ROUTE_SOURCES = ("supplied", "lanes", "log")
_MAX_HEADING = np.pi + 1e-6  # pi rounds up in float32
_OBJECT_CODES, _FEATURE_CODES, _LIGHT_CODES = bytes(ObjectKind), bytes(FeatureKind), bytes(LightState)
_LANE_CODES, _SIGN_CODE = bytes(LANES), bytes([FeatureKind.STOP_SIGN])
_STATIC_CODES = bytes(StaticKind)
_STATE_FAULTS = (
    f"a position that is NaN, infinite or over {MAX_DISTANCE:,.0f} m from the origin",
    "a heading that is NaN or outside [-pi, pi]",
    f"a velocity that is NaN, infinite or over {MAX_SPEED:,.0f} m/s",
    f"a size that is NaN, negative or over {MAX_SIZE:,.0f} m",
    "values other than 0 although it is not valid",
)


def check_scenario(scenario: Scenario) -> None:
    """Check shapes, types, values, indices and sizes.

    Raises:
        ScenarioError: naming the first fault.
    """
    _instance("the scenario", scenario, Scenario)
    if not isinstance(scenario.id, str) or not 0 < len(scenario.id) <= MAX_TEXT:
        raise ScenarioError(f"the scenario's id must be text of 1 to {MAX_TEXT} characters")
    if not scenario.id.isprintable():
        raise ScenarioError(f"the scenario's id {scenario.id!r} holds control characters")
    _texts("tags", scenario.tags)
    if scenario.parent is not None:
        _instance("parent", scenario.parent, str)
        _texts("parent", (scenario.parent,))
    _layout("origin", scenario.origin, np.float64, 3)
    _within("origin", scenario.origin, 1e9)
    check_world(scenario.tracks, scenario.road_map, scenario.lights, scenario.start_step)
    check_route(scenario.route)


def check_world(tracks: Tracks, road_map: RoadMap, lights: Lights, start_step: int = START_STEP) -> None:
    """Check the parts that routes and tags are derived from."""
    _check_tracks(tracks, start_step)
    _check_map(road_map)
    _check_map_details(road_map)
    _check_lights(lights, tracks.valid.shape[1])


def check_start_step(start_step: int) -> None:
    """Check that a start step leaves the second of history that the engine needs."""
    if not isinstance(start_step, numbers.Integral) or start_step < START_STEP:
        raise ScenarioError(
            f"start_step must be a whole number from {START_STEP}, which leaves a second of history, "
            f"not {start_step!r}"
        )


def check_ego(valid: Array, start_step: int = START_STEP) -> None:
    """Check that the ego, which is valid at these steps, has a history and a future."""
    check_start_step(start_step)
    if len(valid) <= start_step + 1:
        raise ScenarioError(
            f"the log has no future: it has {len(valid)} steps, and the first {start_step + 1} are history "
            "(WOMD's testing split is like this; use training or validation)"
        )
    if not valid[: start_step + 2].all():
        raise ScenarioError(
            f"the ego is missing at step {valid.argmin()}; it must be valid from step 0 to {start_step + 1}"
        )


def check_route(route: Route) -> None:
    """Check that a route is a polyline that leads somewhere."""
    _instance("route", route, Route)
    count, _ = _layout("route.points", route.points, np.float32, -1, 3)
    limits.at_most(count, limits.MAX_ROUTE_POINTS, "route points")
    _within("route.points", route.points, 2 * MAX_DISTANCE)
    length = float(arc_lengths(route.points)[-1])
    if length == 0:
        raise ScenarioError("the route needs at least two different points")
    limits.at_most(round(length), limits.MAX_ROUTE_LENGTH, "m of route")
    if route.source not in ROUTE_SOURCES:
        raise ScenarioError(f"route.source must be one of {', '.join(ROUTE_SOURCES)}")


def _check_tracks(tracks: Tracks, start_step: int) -> None:
    _instance("tracks", tracks, Tracks)
    objects, steps = _layout("tracks.valid", tracks.valid, np.bool_, -1, -1)
    limits.check_log_size(objects, steps)
    if objects == 0:
        raise ScenarioError("there is no ego: the scene has no tracks")
    _layout("tracks.position", tracks.position, np.float32, objects, steps, 3)
    _layout("tracks.heading", tracks.heading, np.float32, objects, steps)
    _layout("tracks.velocity", tracks.velocity, np.float32, objects, steps, 2)
    _layout("tracks.size", tracks.size, np.float32, objects, steps, 3)
    _layout("tracks.kinds", tracks.kinds, np.uint8, objects)
    _layout("tracks.scored", tracks.scored, np.bool_, objects)
    _texts("tracks.ids", tracks.ids)
    if len(tracks.ids) != objects:
        raise ScenarioError(f"tracks.ids has {len(tracks.ids)} ids for {objects} tracks")
    _codes(tracks.kinds, _OBJECT_CODES, "tracks.kinds holds a value that is no ObjectKind")
    if tracks.static_kinds is not None:
        _layout("tracks.static_kinds", tracks.static_kinds, np.uint8, objects)
        _codes(tracks.static_kinds, _STATIC_CODES, "tracks.static_kinds holds a value that is no StaticKind")
    if tracks.ego_acceleration is not None:
        _layout("tracks.ego_acceleration", tracks.ego_acceleration, np.float32, steps)
        if not (np.abs(tracks.ego_acceleration) <= MAX_SPEED).all():
            raise ScenarioError(
                f"the ego has an acceleration that is NaN, infinite or over {MAX_SPEED:,.0f} m/s²"
            )
    check_ego(tracks.valid[0], start_step)
    fault, track, step = _state_fault(
        tracks.position, tracks.heading, tracks.velocity, tracks.size, tracks.valid
    )
    if fault >= 0:
        raise ScenarioError(f"track {tracks.ids[track]!r} has, at step {step}, {_STATE_FAULTS[fault]}")
    if not (tracks.size[0, start_step, 0] > 0 and tracks.size[0, start_step, 1] > 0):
        raise ScenarioError("the ego's length and width must be above 0")


@kernel
def _state_fault(
    position: Array, heading: Array, velocity: Array, size: Array, valid: Array
) -> tuple[int, int, int]:
    """Find the first faulty state. Returns the index in _STATE_FAULTS (-1 for none), track and step."""
    for n in range(valid.shape[0]):
        for t in range(valid.shape[1]):
            # Sums of magnitudes carry a NaN along, and every comparison with NaN fails.
            place = abs(position[n, t, 0]) + abs(position[n, t, 1]) + abs(position[n, t, 2])
            angle = abs(heading[n, t])
            speed = abs(velocity[n, t, 0]) + abs(velocity[n, t, 1])
            length, width, height = size[n, t, 0], size[n, t, 1], size[n, t, 2]
            if not valid[n, t]:
                if place + angle + speed + abs(length) + abs(width) + abs(height) != 0:
                    return 4, n, t
            elif not place <= MAX_DISTANCE:
                return 0, n, t
            elif not angle <= _MAX_HEADING:
                return 1, n, t
            elif not speed <= MAX_SPEED:
                return 2, n, t
            elif not (0 <= length <= MAX_SIZE and 0 <= width <= MAX_SIZE and 0 <= height <= MAX_SIZE):
                return 3, n, t
    return -1, 0, 0


def _check_map(road_map: RoadMap) -> None:
    _instance("road_map", road_map, RoadMap)
    starts, kinds = road_map.starts, road_map.kinds
    points, _ = _layout("road_map.points", road_map.points, np.float32, -1, 3)
    (features,) = _layout("road_map.kinds", kinds, np.uint8, -1)
    _layout("road_map.starts", starts, np.int32, features + 1)
    _layout("road_map.ids", road_map.ids, np.int64, features)
    _layout("road_map.speed_limits", road_map.speed_limits, np.float32, features)
    successors, _ = _layout("road_map.successors", road_map.successors, np.int32, -1, 2)
    stops, _ = _layout("road_map.stop_lanes", road_map.stop_lanes, np.int32, -1, 2)
    limits.check_map_size(features, points, successors + stops)
    reach = _within("road_map.points", road_map.points, MAX_DISTANCE)
    if 3 * reach * points > limits.MAX_MAP_LENGTH:  # a cheap upper bound on the length
        limits.at_most(round(arc_lengths(road_map.points)[-1]), limits.MAX_MAP_LENGTH, "m of map features")
    if starts[0] != 0 or starts[-1] != points or np.count_nonzero(starts[1:] <= starts[:-1]):
        raise ScenarioError(
            "road_map.starts must rise from 0 to the number of points; no feature may be empty"
        )
    _codes(kinds, _FEATURE_CODES, "road_map.kinds holds a value that is no FeatureKind")
    if np.count_nonzero((road_map.speed_limits <= 0) | (road_map.speed_limits > MAX_SPEED)):
        raise ScenarioError(
            f"a speed limit must be above 0 and at most {MAX_SPEED:,.0f} m/s, or NaN if unknown"
        )
    _check_links("successors", road_map.successors, kinds, _LANE_CODES)
    _check_links("stop_lanes", road_map.stop_lanes, kinds, _SIGN_CODE)


def _check_links(name: str, links: Array, kinds: Array, first_kinds: bytes) -> None:
    if len(links):
        if links.view(np.uint32).max() >= len(kinds):
            raise ScenarioError(f"road_map.{name} holds an index that is no feature's")
        linked = kinds.take(links)
        _codes(linked[:, 0], first_kinds, f"road_map.{name} leads from the wrong kind of feature")
        _codes(linked[:, 1], _LANE_CODES, f"road_map.{name} leads to a feature that is no lane")


def _check_map_details(road_map: RoadMap) -> None:
    features = len(road_map.kinds)
    for name in ("left_neighbours", "right_neighbours"):
        if (links := getattr(road_map, name)) is not None:
            count, _ = _layout(f"road_map.{name}", links, np.int32, -1, 2)
            limits.check_map_size(0, 0, count)
            _check_links(name, links, road_map.kinds, _LANE_CODES)
    if road_map.in_junction is not None:
        _layout("road_map.in_junction", road_map.in_junction, np.bool_, features)
    for name in ("left_borders", "right_borders"):
        if (borders := getattr(road_map, name)) is not None:
            _check_polylines(f"road_map.{name}", borders, features + 1)
    if (areas := road_map.drivable_areas) is not None:
        _check_polylines("road_map.drivable_areas", areas, -1)
        firsts, lasts = areas.starts[:-1], areas.starts[1:] - 1
        if (lasts - firsts < 3).any() or (areas.points[firsts] != areas.points[lasts]).any():
            raise ScenarioError(
                "each of road_map.drivable_areas needs three points or more, followed by the first again"
            )


def _check_polylines(name: str, lines: Polylines, num_starts: int) -> None:
    _instance(name, lines, Polylines)
    points, _ = _layout(f"{name}.points", lines.points, np.float32, -1, 3)
    (count,) = _layout(f"{name}.starts", lines.starts, np.int32, num_starts)
    limits.check_map_size(count - 1, points, 0)
    _within(f"{name}.points", lines.points, 2 * MAX_DISTANCE)
    starts = lines.starts
    if count == 0 or starts[0] != 0 or starts[-1] != points or (starts[1:] < starts[:-1]).any():
        raise ScenarioError(f"{name}.starts must rise from 0 to the number of points")


def _check_lights(lights: Lights, steps: int) -> None:
    _instance("lights", lights, Lights)
    (count,) = _layout("lights.lane_ids", lights.lane_ids, np.int64, -1)
    limits.check_lights_size(count, steps)
    _layout("lights.stop_points", lights.stop_points, np.float32, count, 3)
    _layout("lights.states", lights.states, np.uint8, steps, count)
    _within("lights.stop_points", lights.stop_points, MAX_DISTANCE)
    _codes(lights.states, _LIGHT_CODES, "lights.states holds a value that is no LightState")


def _instance(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise ScenarioError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


def _layout(name: str, array: Array, dtype: type, *shape: int) -> tuple[int, ...]:
    """Check an array's type and shape, in which -1 is any length, and return the shape."""
    if type(array) is np.ndarray and array.dtype == dtype:
        found = array.shape
        if found == shape:
            return found
        if len(found) == len(shape) and all(
            want in (-1, got) for want, got in zip(shape, found, strict=True)
        ):
            return found
    given = f"{array.dtype} of shape {array.shape}" if type(array) is np.ndarray else type(array).__name__
    wanted = str(shape).replace("-1", "any")
    raise ScenarioError(f"{name} must be a {np.dtype(dtype)} array of shape {wanted}, not {given}")


def _within(name: str, values: Array, limit: float) -> float:
    """Check the largest magnitude, and return it."""
    largest = float(np.abs(values).max()) if values.size else 0.0
    if not largest <= limit:
        raise ScenarioError(f"{name} holds a value that is NaN, infinite or beyond {limit:,.0f} m")
    return largest


def _codes(values: Array, allowed: bytes, fault: str) -> None:
    if values.tobytes().translate(None, allowed):
        raise ScenarioError(fault)


def _texts(name: str, texts: tuple[str, ...]) -> None:
    if type(texts) is not tuple or not all(issubclass(kind, str) for kind in set(map(type, texts))):
        raise ScenarioError(f"{name} must be a tuple of strings")
    limits.at_most(max(map(len, texts), default=0), MAX_TEXT, f"characters in one of {name}")
    if not "".join(texts).isprintable():
        raise ScenarioError(f"{name} holds control characters")
