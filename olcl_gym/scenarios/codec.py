"""One scene as bytes, for packed stores and run folders: exact values, valid states, and the simplified map.

Version 1 is a header of counts, the arrays as they are in memory, and JSON text. Version 2 is a longer
header, the JSON text, and the arrays with lossless compression. Both are read, and version 2 is written.
"""

import itertools
import math
import struct
from typing import NamedTuple

import numpy as np
import orjson

from olcl_gym.conventions import START_STEP, Array
from olcl_gym.errors import ScenarioError
from olcl_gym.kernels.jit import kernel
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.scenario import Lights, Polylines, RoadMap, Route, Scenario, Tracks
from olcl_gym.scenarios.simplify import simplify

VERSION = 2
# Nine counts, then the version. Version 1 has padding in its place, which reads as 0.
_COUNTS = struct.Struct("<9II")
# From version 2: the start step, the text's size, and the rows of each optional array, or -1 if it is absent.
_EXTENSION = struct.Struct("<II10i")
_F8, _I8, _F4, _I4, _U1, _BOOL = map(np.dtype, ("<f8", "<i8", "<f4", "<i4", "u1", "?"))
_STATE = 9  # floats: position, heading, velocity and size
_POLYLINES = ("left_borders", "right_borders", "drivable_areas")
_MAP_ARRAYS = ("left_neighbours", "right_neighbours", "in_junction")
# The type of each optional array, and the shape of one row.
_OPTIONAL: dict[str, tuple[np.dtype, tuple[int, ...]]] = {
    "static_kinds": (_U1, ()),
    "left_neighbours": (_I4, (2,)),
    "right_neighbours": (_I4, (2,)),
    "in_junction": (_BOOL, ()),
    **{f"{name}.points": (_F4, (3,)) for name in _POLYLINES},
    **{f"{name}.starts": (_I4, ()) for name in _POLYLINES},
}

_Layout = dict[str, tuple[np.dtype, tuple[int, ...]]]


class _Contents(NamedTuple):
    arrays: dict[str, Array]
    track_ids: list[str]
    tags: list[str]
    route_source: str
    parent: str | None = None
    start_step: int = START_STEP


def _layout(counts: list[int], optional_rows: list[int]) -> _Layout:
    """The type and shape of each array, in the order in which they are stored."""
    objects, steps, states, features, points, successors, stops, lights, route = counts
    return {
        "origin": (_F8, (3,)),
        "feature_ids": (_I8, (features,)),
        "lane_ids": (_I8, (lights,)),
        "points": (_F4, (points, 3)),
        "speed_limits": (_F4, (features,)),
        "stop_points": (_F4, (lights, 3)),
        "route": (_F4, (route, 3)),
        "starts": (_I4, (features + 1,)),
        "successors": (_I4, (successors, 2)),
        "stop_lanes": (_I4, (stops, 2)),
        "states": (_F4, (states, _STATE)),
        "feature_kinds": (_U1, (features,)),
        "light_states": (_U1, (steps, lights)),
        "kinds": (_U1, (objects,)),
        "scored": (_BOOL, (objects,)),
        "valid": (_BOOL, (objects, steps)),
    } | {
        name: (dtype, (rows, *row))
        for (name, (dtype, row)), rows in zip(_OPTIONAL.items(), optional_rows, strict=False)
        if rows >= 0
    }


def encode(scenario: Scenario) -> bytes:
    """Encode everything in a checked scenario except its id, which the caller keeps."""
    arrays = _arrays(scenario)
    counted = ("states", "feature_kinds", "points", "successors", "stop_lanes", "lane_ids", "route")
    counts = [*arrays["valid"].shape, *(len(arrays[name]) for name in counted)]
    optional_rows = [len(arrays[name]) if name in arrays else -1 for name in _OPTIONAL]
    layout = _layout(counts, optional_rows)
    blocks = _blocks(layout)
    words = np.zeros(blocks[-1, 1], np.uint32)
    for name, view in _views(layout, words, 4 * blocks[:, 0]).items():
        view[...] = arrays[name]
    compressed = np.zeros(5 * len(words), np.uint8)
    size = _compress(words, blocks, compressed)
    # Few sources log the ego's acceleration, so it is a last item of the text that the others leave out.
    logged = [] if scenario.tracks.ego_acceleration is None else [scenario.tracks.ego_acceleration.tolist()]
    text = orjson.dumps([scenario.tracks.ids, scenario.tags, scenario.route.source, scenario.parent, *logged])
    extension = _EXTENSION.pack(scenario.start_step, len(text), *optional_rows)
    return b"".join([_COUNTS.pack(*counts, VERSION), extension, text, compressed[:size].tobytes()])


def decode(scenario_id: str, payload: bytes) -> Scenario:
    """The scenario that `encode` was given, with its map simplified. The caller checks it."""
    contents = _unpack(payload)
    arrays = contents.arrays
    states, valid = arrays["states"], arrays["valid"]
    if np.count_nonzero(valid) != len(states):
        raise ScenarioError("the scene is damaged: its states do not match its valid flags")
    position, size = np.zeros((*valid.shape, 3), _F4), np.zeros((*valid.shape, 3), _F4)
    heading, velocity = np.zeros(valid.shape, _F4), np.zeros((*valid.shape, 2), _F4)
    _spread_states(states, valid, position, heading, velocity, size)
    tracks = Tracks(
        tuple(contents.track_ids),
        arrays["kinds"],
        *(position, heading, velocity, size, valid),
        scored=arrays["scored"],
        static_kinds=arrays.get("static_kinds"),
        ego_acceleration=arrays.get("ego_acceleration"),
    )
    details: dict = {name: arrays.get(name) for name in _MAP_ARRAYS}
    for name in _POLYLINES:
        if f"{name}.points" in arrays:
            details[name] = Polylines(arrays[f"{name}.points"], arrays[f"{name}.starts"])
    road_map = RoadMap(
        points=arrays["points"],
        starts=arrays["starts"],
        kinds=arrays["feature_kinds"],
        ids=arrays["feature_ids"],
        speed_limits=arrays["speed_limits"],
        successors=arrays["successors"],
        stop_lanes=arrays["stop_lanes"],
        **details,
    )
    return Scenario(
        scenario_id,
        tracks,
        road_map,
        Lights(arrays["lane_ids"], arrays["stop_points"], arrays["light_states"]),
        Route(arrays["route"], contents.route_source),
        arrays["origin"],
        tuple(contents.tags),
        contents.start_step,
        contents.parent,
    )


def tags_of(payload: bytes) -> list[str]:
    """The tags of an encoded scene. From version 2, its arrays are not touched."""
    if _COUNTS.unpack_from(payload)[-1] != VERSION:
        return _unpack(payload).tags
    _, text_size, *_ = _EXTENSION.unpack_from(payload, _COUNTS.size)
    at = _COUNTS.size + _EXTENSION.size
    return list(orjson.loads(payload[at : at + text_size])[1])


def _arrays(scenario: Scenario) -> dict[str, Array]:
    """A scenario's arrays by their names in the layout, without the optional ones that it lacks."""
    tracks, roads, lights = scenario.tracks, simplify(scenario.road_map), scenario.lights
    arrays = {
        "origin": scenario.origin,
        "route": scenario.route.points,
        "states": np.dstack([tracks.position, tracks.heading, tracks.velocity, tracks.size])[tracks.valid],
        "feature_ids": roads.ids,
        "feature_kinds": roads.kinds,
        "lane_ids": lights.lane_ids,
        "stop_points": lights.stop_points,
        "light_states": lights.states,
    }
    for name in ("kinds", "scored", "valid", "static_kinds"):
        arrays[name] = getattr(tracks, name)
    for name in ("points", "starts", "speed_limits", "successors", "stop_lanes", *_MAP_ARRAYS):
        arrays[name] = getattr(roads, name)
    for name in _POLYLINES:
        if (lines := getattr(roads, name)) is not None:
            arrays |= {f"{name}.points": lines.points, f"{name}.starts": lines.starts}
    return {name: array for name, array in arrays.items() if array is not None}


def _unpack(payload: bytes) -> _Contents:
    if len(payload) < _COUNTS.size + _EXTENSION.size:
        raise ScenarioError("the scene is damaged: it is too short")
    *counts, version = _COUNTS.unpack_from(payload)
    limits.check_log_size(*counts[:2])
    if version == 0:
        layout = _layout(counts, [])
        sizes = (dtype.itemsize * math.prod(shape) for dtype, shape in layout.values())
        *offsets, end = itertools.accumulate(sizes, initial=_COUNTS.size)
        track_ids, tags, route_source = orjson.loads(payload[end:])
        buffer = np.frombuffer(payload, np.uint8).copy()
        return _Contents(_views(layout, buffer, np.array(offsets)), track_ids, tags, route_source)
    if version != VERSION:
        raise ScenarioError(
            f"the scene has format {version}, which is newer than {VERSION}; upgrade olcl-gym"
        )
    start_step, text_size, *optional_rows = _EXTENSION.unpack_from(payload, _COUNTS.size)
    at = _COUNTS.size + _EXTENSION.size
    track_ids, tags, route_source, parent, *logged = orjson.loads(payload[at : at + text_size])
    compressed = np.frombuffer(payload, np.uint8, offset=at + text_size)
    layout = _layout(counts, optional_rows)
    blocks = _blocks(layout)
    # Each word takes at least half a byte, which bounds the memory that a damaged header can ask for.
    words = np.empty(min(blocks[-1, 1], 2 * len(compressed)), np.uint32)
    if len(words) < blocks[-1, 1] or not _expand(compressed, blocks, words):
        raise ScenarioError("the scene is damaged: its size does not match its header")
    arrays = _views(layout, words, 4 * blocks[:, 0])
    if logged:
        arrays["ego_acceleration"] = np.array(logged[0], _F4)
    return _Contents(arrays, track_ids, tags, route_source, parent, start_step)


def _views(layout: _Layout, buffer: Array, offsets: Array) -> dict[str, Array]:
    places = zip(layout.items(), offsets.tolist(), strict=True)
    return {name: np.ndarray(shape, dtype, buffer, offset) for (name, (dtype, shape)), offset in places}


def _blocks(layout: _Layout) -> Array:
    """(A, 3) each array's first 32-bit word, its end, and the words in a row. Arrays are 8-byte aligned."""
    blocks, end = [], 0
    for dtype, shape in layout.values():
        row = dtype.itemsize * math.prod(shape[1:])
        start, end = end, end + (row * shape[0] + 7) // 8 * 2
        blocks += [start, end, row // 4 if dtype.itemsize > 1 else 1]
    return np.array(blocks, np.int64).reshape(-1, 3)


# Each word is XORed with the same column of the row before, which in smooth data leaves zero bytes at its
# top, and for rounded values at its bottom. A 4-bit code says which bytes remain. All codes come first.
_SPANS = [(0, 0), *((low, count) for count in range(1, 5) for low in range(5 - count))]  # by rising count
_LOWEST_BYTE, _BYTE_COUNT = np.array(_SPANS + [(0, 0)] * (16 - len(_SPANS)), np.int64).T.copy()
_MASKS = (1 << 8 * _BYTE_COUNT) - 1


@kernel
def _compress(words: Array, blocks: Array, compressed: Array) -> int:
    """Fill `compressed`, which starts as zeros, and return the size used."""
    at = len(words) // 2
    for start, end, row in blocks:
        for index in range(start, end):
            change = np.int64(words[index] ^ words[index - row] if index - row >= start else words[index])
            code = 0
            while change & ~(_MASKS[code] << 8 * _LOWEST_BYTE[code]):
                code += 1
            compressed[index // 2] |= code << 4 * (index & 1)
            for byte in range(_LOWEST_BYTE[code], _LOWEST_BYTE[code] + _BYTE_COUNT[code]):
                compressed[at] = (change >> 8 * byte) & 255
                at += 1
    return at + 4  # spare bytes let `_expand` always load four at once


@kernel
def _expand(compressed: Array, blocks: Array, words: Array) -> bool:
    """Undo `_compress`, and return whether the data had exactly the right size."""
    at, last = len(words) // 2, len(compressed) - 4
    for start, end, row in blocks:
        for index in range(start, end):
            if at > last:
                return False
            # Unsigned indices spare Numba the test for negative ones, which would halve the speed.
            code = np.uint64(compressed[np.uint64(index >> 1)] >> 4 * (index & 1) & 15)
            loaded = 0
            for byte in range(4):
                loaded |= int(np.int64(compressed[np.uint64(at) + np.uint64(byte)])) << 8 * byte
            before = words[np.uint64(index - row)] if index - row >= start else np.uint32(0)
            words[np.uint64(index)] = before ^ (loaded & _MASKS[code]) << 8 * _LOWEST_BYTE[code]
            at += _BYTE_COUNT[code]
    return at == last


@kernel
def _spread_states(
    states: Array, valid: Array, position: Array, heading: Array, velocity: Array, size: Array
) -> None:
    row = 0
    for n in range(valid.shape[0]):
        for t in range(valid.shape[1]):
            if valid[n, t]:
                for axis in range(3):
                    position[n, t, axis], size[n, t, axis] = states[row, axis], states[row, 6 + axis]
                heading[n, t] = states[row, 3]
                velocity[n, t, 0], velocity[n, t, 1] = states[row, 4], states[row, 5]
                row += 1
