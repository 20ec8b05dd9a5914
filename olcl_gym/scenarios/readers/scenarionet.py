"""ScenarioNet pickles, converted from WOMD, nuScenes or any other data set logged at 10 Hz."""

from typing import Any

import numpy as np

from olcl_gym.conventions import DT, LANES, POLYGONS, Array, FeatureKind, LightState, ObjectKind
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.assemble import MPH, assemble, join_lines, stack_map
from olcl_gym.scenarios.outlines import NO_BORDER, split_outline
from olcl_gym.scenarios.readers.data_pickle import load_data, to_array, to_list
from olcl_gym.scenarios.readers.formats import Names
from olcl_gym.scenarios.scenario import Lights, RoadMap, Scenario, StaticKind, Tracks

_OBJECT_KINDS = Names({kind.name: kind for kind in ObjectKind})
_STATIC_KINDS = Names({"TRAFFIC_CONE": StaticKind.CONE, "TRAFFIC_BARRIER": StaticKind.BARRIER})
_UNTYPED, _UNUSED = -2, -1  # in place of a FeatureKind
_FEATURE_KINDS = Names[int](
    {
        "UNKNOWN": _UNTYPED,
        "LANE_UNKNOWN": FeatureKind.LANE_UNKNOWN,
        "LANE_FREEWAY": FeatureKind.LANE_FREEWAY,
        "LANE_SURFACE_STREET": FeatureKind.LANE_STREET,
        "LANE_SURFACE_UNSTRUCTURE": FeatureKind.LANE_STREET,
        "LANE_BIKE_LANE": FeatureKind.LANE_BIKE,
        "UNKNOWN_LINE": FeatureKind.LINE_UNKNOWN,
        "ROAD_LINE_BROKEN_SINGLE_WHITE": FeatureKind.LINE_BROKEN_WHITE,
        "ROAD_LINE_SOLID_SINGLE_WHITE": FeatureKind.LINE_SOLID_WHITE,
        "ROAD_LINE_SOLID_DOUBLE_WHITE": FeatureKind.LINE_DOUBLE_WHITE,
        "ROAD_LINE_BROKEN_SINGLE_YELLOW": FeatureKind.LINE_BROKEN_YELLOW,
        "ROAD_LINE_BROKEN_DOUBLE_YELLOW": FeatureKind.LINE_DOUBLE_BROKEN_YELLOW,
        "ROAD_LINE_SOLID_SINGLE_YELLOW": FeatureKind.LINE_SOLID_YELLOW,
        "ROAD_LINE_SOLID_DOUBLE_YELLOW": FeatureKind.LINE_DOUBLE_YELLOW,
        "ROAD_LINE_PASSING_DOUBLE_YELLOW": FeatureKind.LINE_PASSING_YELLOW,
        "ROAD_EDGE_BOUNDARY": FeatureKind.EDGE_BOUNDARY,
        "ROAD_EDGE_MEDIAN": FeatureKind.EDGE_MEDIAN,
        "STOP_SIGN": FeatureKind.STOP_SIGN,
        "CROSSWALK": FeatureKind.CROSSWALK,
        "CROSS_WALK": FeatureKind.CROSSWALK,
        "SPEED_BUMP": FeatureKind.SPEED_BUMP,
        "DRIVEWAY": FeatureKind.DRIVEWAY,
    }
)
_LIGHT_STATES = Names(
    {
        **{f"LANE_STATE_{state.name}": state for state in LightState},
        **{int(state): state for state in LightState},
        "TRAFFIC_LIGHT_RED": LightState.STOP,
        "TRAFFIC_LIGHT_YELLOW": LightState.CAUTION,
        "TRAFFIC_LIGHT_GREEN": LightState.GO,
    }
)
# These data sets have flat maps, in which a third column is a heading.
_FLAT_DATA_SETS = Names({"nuscenes": "nuscenes", "nuplan": "nuplan"})


def read_scenarionet(payload: bytes) -> Scenario:
    """The scene in a ScenarioNet pickle."""
    scene = load_data(payload)
    if not isinstance(scene, dict) or not {"tracks", "map_features", "metadata"} <= scene.keys():
        raise ScenarioError("this pickle is no ScenarioNet scene: it lacks tracks, map_features or metadata")
    metadata, features = scene["metadata"], scene["map_features"]
    _check_rate(metadata)
    tracks = _tracks(scene["tracks"], metadata)
    ego = _text(metadata.get("sdc_id", ""))
    if ego not in tracks.ids:
        raise ScenarioError(f"there is no ego: no track has the sdc_id {ego!r}")
    flat_data_set = _FLAT_DATA_SETS.get(metadata.get("dataset"), "")
    numbers, flat = _Numbers(), bool(flat_data_set)
    road_map = _road_map(features, numbers, flat)
    flat = flat or (len(road_map.points) > 0 and not road_map.points[:, 2].any())
    if flat:
        tracks.position[..., 2] = tracks.size[..., 2] / 2
    if flat_data_set == "nuscenes":  # its converter swaps the ego's length and width
        footprint = tracks.size[tracks.ids.index(ego), :, :2]
        footprint[:] = np.sort(footprint)[:, ::-1]
    lights = _lights(scene.get("dynamic_map_states", {}), tracks.valid.shape[1], numbers, flat)
    name = _text(scene["id"] if "id" in scene else metadata["scenario_id"])
    return assemble(name, tracks, road_map, lights, ego=tracks.ids.index(ego))


class _Numbers(dict):
    """Map ids as whole numbers. Files mix 7 and "7"; ids that are no numbers count down from -1."""

    def __missing__(self, key: Any) -> int:
        text = _text(key)
        self[key] = int(text) if text.isdecimal() and len(text) < 19 else -1 - len(self)
        return int(self[key])


def _text(value: Any) -> str:
    if not isinstance(value, str | int):
        raise ScenarioError(f"an id must be text or a whole number, not {type(value).__name__}")
    limits.at_most(len(str(value)), limits.MAX_TEXT, "characters in an id")
    return str(value)


def _check_rate(metadata: dict) -> None:
    intervals = np.diff(to_array(metadata.get("ts", [])).ravel())
    # Some converters store one interval over and over instead of timestamps, which gives no rate to check.
    if len(intervals) and (interval := np.median(intervals)) > 0 and abs(interval - DT) > 0.1 * DT:
        raise ScenarioError(f"the log has a step of {interval:.3g} s; resample it to {DT} s")


def _tracks(tracks: dict, metadata: dict) -> Tracks:
    if not tracks:
        raise ScenarioError("there is no ego: the scene has no tracks")
    shape = len(tracks), len(to_array(next(iter(tracks.values()))["state"]["valid"]))
    limits.check_log_size(*shape)
    position, size = np.zeros((*shape, 3)), np.zeros((*shape, 3), np.float32)
    heading, velocity, valid = np.zeros(shape), np.zeros((*shape, 2), np.float32), np.zeros(shape, bool)
    ids = tuple(map(_text, tracks))

    def column(index: int, state: dict, name: str) -> Array:
        values = to_array(state[name])
        if len(values) != shape[1]:
            raise ScenarioError(f"track {ids[index]!r} has {len(values)} steps of {name}, not {shape[1]}")
        return values[:, None] if values.ndim == 1 else values

    for index, track in enumerate(tracks.values()):
        state = track["state"]
        place = column(index, state, "position")
        position[index, :, : max(place.shape[1], 2)] = place
        heading[index] = column(index, state, "heading")[:, 0]
        velocity[index] = column(index, state, "velocity")[:, [0, 1]]
        valid[index] = column(index, state, "valid")[:, 0]
        if "size" in state:
            size[index] = column(index, state, "size")
        else:
            for axis, name in enumerate(("length", "width", "height")):
                size[index, :, axis] = column(index, state, name)[:, 0]
    kinds = np.array([_OBJECT_KINDS.get(track["type"], ObjectKind.OTHER) for track in tracks.values()])
    predicted = set(map(_text, to_list(metadata.get("tracks_to_predict", ()))))
    scored = np.array([name in predicted for name in ids])
    named = np.array([_STATIC_KINDS.get(track["type"], StaticKind.GENERIC) for track in tracks.values()])
    is_named = (named != StaticKind.GENERIC).any()
    static_kinds = np.where(kinds == ObjectKind.OTHER, named, StaticKind.NONE) if is_named else None
    return Tracks(ids, kinds, position, heading, velocity, size, valid, scored, static_kinds)


def _points(points: Array, flat: bool) -> Array:
    if points.size == 0:
        return np.empty((0, 3))
    points = np.atleast_2d(points)
    if points.ndim != 2 or points.shape[1] < 2:
        raise ScenarioError(f"map points must have 2 or 3 columns, not shape {points.shape}")
    if flat or points.shape[1] == 2:
        return np.column_stack([points[:, :2], np.zeros(len(points))])
    return points[:, :3]


def _feature_kind(feature: dict) -> int:
    kind = _FEATURE_KINDS.get(feature.get("type"), _UNUSED)
    if kind == _UNTYPED:  # lanes, lines and edges all get this name; only lanes can be told apart
        return FeatureKind.LANE_UNKNOWN if "exit_lanes" in feature else FeatureKind.LINE_UNKNOWN
    return kind


def _road_map(features: dict, numbers: _Numbers, flat: bool) -> RoadMap:
    lines, kinds, ids, speed_limits = [], [], [], []
    links: list[tuple[int, int]] = []
    left_borders, right_borders = [], []
    beside: dict[str, list[tuple[int, str]]] = {"left_neighbor": [], "right_neighbor": []}
    points = 0
    limits.check_map_size(len(features), 0, 0)
    for key, feature in features.items():
        kind = _feature_kind(feature)
        if kind == _UNUSED:
            continue
        if kind == FeatureKind.STOP_SIGN:
            geometry, targets = feature["position"], feature.get("lane", ())
        else:
            geometry = feature["polygon" if kind in POLYGONS and "polygon" in feature else "polyline"]
            targets = feature.get("exit_lanes", ()) if kind in LANES else ()
        lines.append(_points(to_array(geometry), flat))
        kinds.append(kind)
        ids.append(numbers[key])
        speed_limits.append(
            float(feature.get("speed_limit_mph") or 0) * MPH
            or float(feature.get("speed_limit_kmh") or 0) / 3.6
        )
        links += [(ids[-1], numbers[target]) for target in to_list(targets)]
        left = right = NO_BORDER
        if kind in LANES:
            for side, pairs in beside.items():
                pairs += [(ids[-1], neighbour) for neighbour in _neighbours(feature.get(side) or ())]
            if "polygon" in feature:
                left, right = split_outline(lines[-1], _points(to_array(feature["polygon"]), flat))
        left_borders.append(left)
        right_borders.append(right)
        points += len(lines[-1]) + len(left) + len(right)
        limits.check_map_size(len(lines), points, len(links) + sum(map(len, beside.values())))
    by_name = {str(key): number for key, number in numbers.items()}
    on_left, on_right = (
        sorted({(lane, by_name[other]) for lane, other in pairs if other in by_name})
        for pairs in beside.values()
    )
    return stack_map(
        *join_lines(lines),
        kinds,
        ids,
        speed_limits,
        links,
        neighbours=(on_left, on_right) if on_left or on_right else None,
        borders=(left_borders, right_borders) if any(map(len, left_borders)) else None,
    )


def _neighbours(entries: Any) -> list[str]:
    """The ids in WOMD's records of neighbours. Other converters' plain lists may hold any parallel lane."""
    return [_text(entry["feature_id"]) for entry in to_list(entries) if isinstance(entry, dict)]


def _lights(signals: dict, steps: int, numbers: _Numbers, flat: bool) -> Lights:
    limits.check_lights_size(len(signals), steps)
    lanes, stop_points, states = [], [], []
    for key, signal in signals.items():
        state = signal["state"]
        shown = to_list(state["object_state"])
        if len(shown) != steps:
            raise ScenarioError(f"traffic light {_text(key)!r} has {len(shown)} steps, not {steps}")
        # The older layout has a stop point for each step, which is zero while the light is unseen.
        places = _points(to_array(signal.get("stop_point", state.get("stop_point"))), flat)
        if len(places) > steps:
            raise ScenarioError(f"traffic light {_text(key)!r} has more stop points than the log has steps")
        if len(places) > 1:
            places = places[places.any(axis=1)]
        if len(places):
            lanes.append(numbers[signal.get("lane", key)])
            stop_points.append(places[0])
            states.append([_LIGHT_STATES.get(name, LightState.UNKNOWN) for name in shown])
    return Lights(np.array(lanes), np.reshape(stop_points, (-1, 3)), np.reshape(states, (-1, steps)).T)
