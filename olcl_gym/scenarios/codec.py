"""One scene as the bytes of a packed store: exact values, valid states only, and the simplified map."""

import struct

import numpy as np
import orjson

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.kernels.jit import kernel
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.scenario import Lights, RoadMap, Route, Scenario, Tracks
from olcl_gym.scenarios.simplify import simplify

# Objects, steps, valid states, features, map points, successors, stop links, lights and route points.
_COUNTS = struct.Struct("<9I4x")
_F8, _I8, _F4, _I4, _U1, _BOOL = map(np.dtype, ("<f8", "<i8", "<f4", "<i4", "u1", "?"))
_STATE = 9  # floats: position, heading, velocity and size


def _layout(*counts: int) -> list[tuple[np.dtype, tuple[int, ...]]]:
    """The arrays that follow the counts, widest type first so that each is aligned. JSON text comes last."""
    objects, steps, states, features, points, successors, stops, lights, route = counts
    return [
        (_F8, (3,)),
        (_I8, (features,)),
        (_I8, (lights,)),
        (_F4, (points, 3)),
        (_F4, (features,)),
        (_F4, (lights, 3)),
        (_F4, (route, 3)),
        (_I4, (features + 1,)),
        (_I4, (successors, 2)),
        (_I4, (stops, 2)),
        (_F4, (states, _STATE)),
        (_U1, (features,)),
        (_U1, (steps, lights)),
        (_U1, (objects,)),
        (_BOOL, (objects,)),
        (_BOOL, (objects, steps)),
    ]


def encode(scenario: Scenario) -> bytes:
    """Everything in a checked scenario but its id, which the store's index holds."""
    tracks, roads, lights, route = (
        scenario.tracks,
        simplify(scenario.road_map),
        scenario.lights,
        scenario.route,
    )
    states = np.dstack([tracks.position, tracks.heading, tracks.velocity, tracks.size])[tracks.valid]
    counted = (
        states,
        roads.kinds,
        roads.points,
        roads.successors,
        roads.stop_lanes,
        lights.lane_ids,
        route.points,
    )
    arrays = (
        *(scenario.origin, roads.ids, lights.lane_ids),
        *(roads.points, roads.speed_limits, lights.stop_points, route.points),
        *(roads.starts, roads.successors, roads.stop_lanes, states),
        *(roads.kinds, lights.states, tracks.kinds, tracks.scored, tracks.valid),
    )
    text = orjson.dumps([tracks.ids, scenario.tags, route.source])
    counts = _COUNTS.pack(*tracks.valid.shape, *map(len, counted))
    return b"".join([counts, *(array.tobytes() for array in arrays), text])


def decode(scenario_id: str, payload: bytes) -> Scenario:
    """The scenario that `encode` was given, with its map simplified. The caller checks it."""
    if len(payload) < _COUNTS.size:
        raise ScenarioError("the scene is damaged: it is too short")
    counts = _COUNTS.unpack_from(payload)
    objects, steps = counts[:2]
    limits.check_log_size(objects, steps)
    buffer, at, arrays = bytearray(payload), _COUNTS.size, []
    for dtype, shape in _layout(*counts):
        arrays.append(np.ndarray(shape, dtype, buffer, at))
        at += arrays[-1].nbytes
    origin, ids, lane_ids, points, speed_limits, stop_points, route, starts, successors, stops = arrays[:10]
    states, feature_kinds, light_states, kinds, scored, valid = arrays[10:]
    if np.count_nonzero(valid) != len(states):
        raise ScenarioError("the scene is damaged: its states do not match its valid flags")
    position, size = np.zeros((objects, steps, 3), _F4), np.zeros((objects, steps, 3), _F4)
    heading, velocity = np.zeros((objects, steps), _F4), np.zeros((objects, steps, 2), _F4)
    _spread_states(states, valid, position, heading, velocity, size)
    track_ids, tags, source = orjson.loads(payload[at:])
    return Scenario(
        scenario_id,
        Tracks(tuple(track_ids), kinds, position, heading, velocity, size, valid, scored),
        RoadMap(points, starts, feature_kinds, ids, speed_limits, successors, stops),
        Lights(lane_ids, stop_points, light_states),
        Route(route, source),
        origin,
        tuple(tags),
    )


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
