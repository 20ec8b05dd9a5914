"""JSON scenes in the three dialects of GPUDrive and Nocturne."""

import codecs
import itertools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import orjson

from olcl_gym.conventions import Array, FeatureKind, LightState, ObjectKind
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.assemble import TYPICAL_SIZES, assemble, stack_map
from olcl_gym.scenarios.readers.formats import Names
from olcl_gym.scenarios.readers.sightings import lights_from_sightings
from olcl_gym.scenarios.scenario import Lights, RoadMap, Scenario, Tracks

_OBJECT_KINDS = Names({kind.name.lower(): kind for kind in ObjectKind})
# The range of kinds that a type covers. The first is used unless map_element_id gives another in the range.
_FEATURE_KINDS = Names[tuple[int, int]](
    {
        "lane": (FeatureKind.LANE_UNKNOWN, FeatureKind.LANE_BIKE),
        "road_line": (FeatureKind.LINE_UNKNOWN, FeatureKind.LINE_PASSING_YELLOW),
        "road_edge": (FeatureKind.EDGE_UNKNOWN, FeatureKind.EDGE_MEDIAN),
        **{kind.name.lower(): (kind, kind) for kind in FeatureKind if kind >= FeatureKind.STOP_SIGN},
    }
)
_LIGHT_STATES = Names({state.name.lower(): state for state in LightState})
_MOVING = 1.0  # m/s, above which an object faces the way it goes


def parse_json(payload: bytes) -> Any:
    """The content of a JSON file that is within the limit on values."""
    limits.at_most(sum(map(payload.count, (b",", b"[", b"{"))), limits.MAX_VALUES, "values")
    try:
        return orjson.loads(payload.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise ScenarioError(f"the JSON is cut short or damaged: {error}") from error


def read_gpudrive(payload: bytes) -> Scenario:
    """The scene in a GPUDrive or Nocturne file."""
    scene = parse_json(payload)
    if not isinstance(scene, dict) or not {"objects", "roads"} <= scene.keys():
        raise ScenarioError("this JSON is no GPUDrive or Nocturne scene: it lacks objects or roads")
    objects, metadata = scene["objects"], scene.get("metadata") or {}
    if not objects:
        raise ScenarioError("there is no ego: the scene has no objects")
    axes = "xyz" if "z" in objects[0]["position"][0] else "xy"
    tracks = _tracks(objects, metadata, axes)
    # Where no index is stored, the ego is flagged, or else last, as it is in WOMD itself.
    flagged = [index for index, item in enumerate(objects) if item.get("is_av")]
    ego = metadata.get("sdc_track_index", (flagged or [len(objects) - 1])[0])
    name = scene.get("scenario_id") or scene["name"].removesuffix(".json")
    lights = _lights(scene.get("tl_states") or {}, tracks.valid.shape[1], axes)
    return assemble(name, tracks, _road_map(scene["roads"], axes), lights, ego=int(ego))


def _numbers(rows: Iterable[Iterable[float]]) -> Array:
    return np.fromiter(itertools.chain.from_iterable(rows), np.float64)


def _vectors(lists: Iterable[list[dict]], axes: str) -> Array:
    """(n, 3) from lists of {"x": ..., "y": ...}, end to end, with 0 for an axis that is not among `axes`."""
    values = _numbers(map(operator.itemgetter(*axes), itertools.chain.from_iterable(lists)))
    return np.pad(values.reshape(-1, len(axes)), [(0, 0), (0, 3 - len(axes))])


def _tracks(objects: list[dict], metadata: dict, axes: str) -> Tracks:
    shape = len(objects), len(objects[0]["valid"])
    limits.check_log_size(*shape)
    for name in ("position", "velocity", "heading", "valid"):
        if any(len(item[name]) != shape[1] for item in objects):
            raise ScenarioError(f"an object does not have a {name} for each of the {shape[1]} steps")
    kinds = [_OBJECT_KINDS.get(item["type"], ObjectKind.OTHER) for item in objects]
    size = _numbers(
        (item["length"], item["width"], item.get("height", TYPICAL_SIZES[kind][2]))
        for item, kind in zip(objects, kinds, strict=True)
    )
    size = np.broadcast_to(size.reshape(-1, 1, 3), (*shape, 3))
    position = _vectors((item["position"] for item in objects), axes).reshape(*shape, 3)
    if "z" not in axes:
        position[..., 2] = size[..., 2] / 2
    velocity = _vectors((item["velocity"] for item in objects), "xy").reshape(*shape, 3)[..., :2]
    heading = _numbers(item["heading"] for item in objects).reshape(shape)
    valid = _numbers(item["valid"] for item in objects).reshape(shape) > 0
    if "sdc_track_index" not in metadata and _in_degrees(heading[valid], velocity[valid]):
        heading = np.radians(heading)
    predicted = [item["track_index"] for item in metadata.get("tracks_to_predict", ())]
    ids = tuple(str(item.get("id", index)) for index, item in enumerate(objects))
    scored = np.isin(np.arange(len(objects)), predicted)
    return Tracks(ids, np.array(kinds), position, heading, velocity, size, valid, scored)


def _in_degrees(heading: Array, velocity: Array) -> bool:
    """Whether headings are in degrees. No file says, so compare them with the direction of travel."""
    moving = np.hypot(*velocity.T) > _MOVING
    if not moving.any():
        return bool(np.abs(heading).max(initial=0) > 2 * np.pi)
    heading, course = heading[moving], np.arctan2(velocity[moving, 1], velocity[moving, 0])
    return bool(np.cos(np.radians(heading) - course).sum() >= np.cos(heading - course).sum())


def _road_map(roads: list[dict], axes: str) -> RoadMap:
    counts = [len(road["geometry"]) for road in roads]
    limits.check_map_size(len(roads), sum(counts), 0)
    kinds = []
    for road in roads:
        first, last = _FEATURE_KINDS.get(road["type"], (-1, -1))
        code = road.get("map_element_id", first)
        kinds.append(code if first <= code <= last else first)
    # Made-up ids are negative, so that they never match the lane id of a traffic light.
    ids = [road.get("id", -1 - index) for index, road in enumerate(roads)]
    return stack_map(_vectors((road["geometry"] for road in roads), axes), counts, kinds, ids)


def _lights(signals: dict, steps: int, axes: str) -> Lights:
    rows = _numbers(
        (time, int(lane), _LIGHT_STATES.get(state, LightState.UNKNOWN), x, y, z if "z" in axes else 0)
        for lane, signal in signals.items()
        for time, state, x, y, z in zip(
            *(signal[name] for name in ("time_index", "state", "x", "y")),
            signal.get("z", [0] * len(signal["x"])),
            strict=True,
        )
    ).reshape(-1, 6)
    times, lanes, states = rows[:, :3].astype(np.int64).T
    return lights_from_sightings(steps, times, lanes, states, rows[:, 3:])
