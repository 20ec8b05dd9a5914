"""What a run keeps of each episode, so that its drive can be shown again without the policy or the engine.

A trace is a line of JSON, and then the arrays that it lists. It names every state of the drive by track and
step. A state that equals the scenario's log costs one bit, and the others are stored exactly, by `series`.
Nothing in it depends on how the engine lays a scene out or moves it.
"""

import hashlib
import math
import os
from typing import Any

import numpy as np
import orjson

from olcl_gym.conventions import PLAN_EVERY, Array
from olcl_gym.errors import OlclError, ScenarioError
from olcl_gym.eval.results import series
from olcl_gym.kernels.geometry import set_heading
from olcl_gym.kernels.jit import kernel
from olcl_gym.kernels.records import STATE
from olcl_gym.scenarios import Scenario, check_scenario, codec, open_scenarios
from olcl_gym.scenarios.readers.formats import READER_VERSION, READING_AS
from olcl_gym.scenarios.scenario import Tracks
from olcl_gym.scenarios.simplify import simplify
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.prepare import prepare

_FIELDS = ("x", "y", "z", "heading", "vx", "vy", "length", "width", "height", "kind")  # of a stored state
_EGO_TRACK = 0
# What the digest of a scenario covers. Fields that a later release adds stay out, so that runs still open.
_DIGESTED = {
    "tracks": {"kinds": "u1", "valid": "?", "scored": "?"}
    | dict.fromkeys(("position", "heading", "velocity", "size"), "<f4"),
    "map": {"kinds": "u1", "ids": "<i8", "points": "<f4", "speed_limits": "<f4"}
    | dict.fromkeys(("starts", "successors", "stop_lanes"), "<i4"),
    "lights": {"lane_ids": "<i8", "stop_points": "<f4", "states": "u1"},
    "route": {"points": "<f4"},
}


def record(drive: Drive, *, scenario: bool = False) -> bytes:
    """One episode as bytes. With `scenario`, they hold the scenario too, for a row that has no origin."""
    log, steps = drive.scenario.tracks, len(drive.ego)
    head = {
        "start_step": drive.start_step,
        "track": _EGO_TRACK,
        "last_step": drive.last_step,
        "end_step": int(drive.scene.last_step),
        "mode": drive.mode,
        "horizon": drive.horizon,
        "live": drive.live,
        "traced": drive.traced,
        "rolled_out": drive.rolled_out,
    }
    arrays = {"commands": series.compress(drive.commands)}
    arrays["ego_differs"], arrays["ego"] = _differences(drive.ego, np.arange(steps + 1), log)
    if drive.states is not drive.scene.states:  # otherwise the others are the whole log
        arrays["frame_sizes"] = np.diff(drive.frame_starts).astype("<i4")
        arrays["tracks"] = drive.states["track"].astype("<i2")
        arrays["others_differ"], arrays["others"] = _differences(drive.states, drive.frame_starts, log)
    if drive.planned is not None:
        starts = drive.plan_starts
        starts = np.arange(drive.start_step, drive.last_step, PLAN_EVERY) if starts is None else starts
        head["plans"] = drive.planned.shape
        arrays |= {
            "plan_starts": starts.astype("<i4"),
            "plans": series.compress(drive.planned.reshape(-1, 3)),
        }
    if drive.candidates is not None and drive.candidate_scores is not None:
        arrays["candidates"] = series.compress(drive.candidates.reshape(-1, 3))
        arrays["candidate_scores"] = drive.candidate_scores.astype("<f4")
    if "controlled" in drive.extras:
        arrays["controlled"] = drive.extras["controlled"].astype("<i2")
    if drive.scene.light_states.tobytes() != drive.scenario.lights.states.tobytes():
        arrays["light_states"] = drive.scene.light_states  # a live simulator wrote its own
    if scenario:
        head["digest"], arrays["scenario"] = digest(drive.scenario), _encoded(drive.scenario)
    return pack(head, arrays)


def replay(trace: bytes, scenario: Scenario) -> Drive:
    """The drive that `record` was given, in the scenario that `scenario_of` returns."""
    head, arrays = unpack(trace)
    if head["track"] != _EGO_TRACK:
        raise OlclError(
            f"The drive in {scenario.id} takes over track {head['track']}, "
            "which this release cannot show. Use the release that wrote the run."
        )
    scene, log, steps = (
        prepare(scenario, head["live"]).starting_at(head["start_step"]),
        scenario.tracks,
        head["last_step"] + 1,
    )
    scene = scene.ending_at(head.get("end_step", scene.last_step))
    if "light_states" in arrays:
        scene.light_states[...] = arrays["light_states"]
    ego_tracks = np.full(steps, head["track"])
    ego = _states(ego_tracks, np.arange(steps), arrays["ego_differs"], arrays["ego"], log)
    states, frame_starts = scene.states, scene.frame_starts
    if (sizes := arrays.get("frame_sizes")) is not None:
        frame_starts, at_steps = np.append(0, np.cumsum(sizes)), np.repeat(np.arange(len(sizes)), sizes)
        states = _states(arrays["tracks"], at_steps, arrays["others_differ"], arrays["others"], log)
    planned = plan_starts = candidates = scores = None
    if shape := head.get("plans"):
        planned = series.expand(arrays["plans"], shape[0] * shape[1], 3).reshape(shape)
        plan_starts = arrays["plan_starts"].astype(np.int64)
        if (scores := arrays.get("candidate_scores")) is not None:
            poses = series.expand(arrays["candidates"], scores.size * shape[1], 3)
            candidates = poses.reshape(*scores.shape, shape[1], 3)
    return Drive(
        scene,
        head["mode"],
        ego,
        states,
        frame_starts,
        series.expand(arrays["commands"], head["last_step"], 3),
        planned,
        head["horizon"],
        {"controlled": arrays["controlled"]} if "controlled" in arrays else {},
        traced=head["traced"],
        plan_starts=plan_starts,
        rolled_out=head.get("rolled_out", False),
        candidates=candidates,
        candidate_scores=scores,
    )


def record_origin(scenario: Scenario, origin: tuple[str, int] | None) -> bytes:
    """A scenario's digest, and where it is stored, or all of it if it is only in memory."""
    head = {"digest": digest(scenario), "reader_version": READER_VERSION}
    if origin is None:
        return pack(head, {"scenario": _encoded(scenario)})
    return pack(head | {"item": origin[1]}, {"location": np.frombuffer(os.fsencode(origin[0]), "u1")})


def holds_scenario(trace: bytes) -> bool:
    """Whether `record` was asked to keep the scenario."""
    return "scenario" in unpack(trace)[1]


def scenario_of(origin: bytes, scenario_id: str, scenarios: Any = None) -> Scenario:
    """The scenario that `record_origin`, or `record` with `scenario`, was given. Refuses a changed one.

    Args:
        origin: What either returned.
        scenario_id: The scenario's id.
        scenarios: Where to look for it, if not where the run read it.
    """
    head, arrays = unpack(origin)
    token = READING_AS.set(head.get("reader_version", 1))  # version 1 runs do not say
    try:
        if scenarios is not None:
            scenario = open_scenarios(scenarios).filter(ids=scenario_id)[0]
        elif "scenario" in arrays:
            scenario = codec.decode(scenario_id, arrays["scenario"].tobytes())
            check_scenario(scenario)
        else:
            scenario = _read_again(os.fsdecode(arrays["location"].tobytes()), head["item"], scenario_id)
    finally:
        READING_AS.reset(token)
    now = digest(scenario)
    if changed := [part for part, before in head.get("digest", {}).items() if now[part] != before]:
        raise ScenarioError(
            f"The drive in {scenario_id} no longer comes out as it was scored: the scenario's "
            f"{' and '.join(changed)} changed after the run. Say where the original is, or evaluate again."
        )
    return scenario


def digest(scenario: Scenario) -> dict[str, str]:
    """A hash of each part of a scenario. The map is simplified first, as it is in a packed store."""
    parts = scenario.tracks, simplify(scenario.road_map), scenario.lights, scenario.route
    hashes = {}
    for (name, fields), part in zip(_DIGESTED.items(), parts, strict=True):
        content = hashlib.sha256()
        for field, dtype in fields.items():
            array = np.ascontiguousarray(getattr(part, field), dtype)
            content.update(repr(array.shape).encode())
            content.update(array.data)
        hashes[name] = content.hexdigest()[:16]
    return hashes


def pack(head: dict[str, Any], arrays: dict[str, Array]) -> bytes:
    """JSON values and named arrays, as bytes."""
    layout = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    text = orjson.dumps(head | {"arrays": layout}, option=orjson.OPT_APPEND_NEWLINE)
    return b"".join([text, *(array.tobytes() for array in arrays.values())])


def unpack(data: bytes) -> tuple[dict[str, Any], dict[str, Array]]:
    """What `pack` was given."""
    text, _, body = data.partition(b"\n")
    head, arrays, at = orjson.loads(text), {}, 0
    for name, (dtype, shape) in head["arrays"].items():
        arrays[name] = np.frombuffer(body, dtype, math.prod(shape), at).reshape(shape).copy()
        at += arrays[name].nbytes
    return head, arrays


def _encoded(scenario: Scenario) -> Array:
    return np.frombuffer(codec.encode(scenario), "u1")


def _read_again(location: str, item: int, scenario_id: str) -> Scenario:
    try:
        source = open_scenarios(location)
        if item < len(source) and (scenario := source[item]).id == scenario_id:
            return scenario
        return source[source.find(scenario_id)]
    except ScenarioError as error:
        raise ScenarioError(
            f"The run read {scenario_id} from {location}, which no longer has it ({error}). "
            "Say where the scenarios are now."
        ) from error


def _differences(states: Array, frame_starts: Array, log: Tracks) -> tuple[Array, Array]:
    """A bit for each state that differs from the log, and those states, compressed track by track."""
    differs, values = np.empty(len(states), bool), np.empty((len(states), len(_FIELDS)), np.float32)
    columns: tuple = log.kinds, log.position, log.heading, log.velocity, log.size
    # One layout and writability, whatever the reader made, keeps the kernel to one compilation.
    columns = tuple(each if each.flags.carray else each.copy() for each in columns)
    count = _find_differences(states, frame_starts, columns, differs, values)
    order = np.argsort(states["track"][differs], kind="stable")
    return np.packbits(differs), series.compress(values[:count].take(order, axis=0))


@kernel
def _find_differences(
    states: Array, frame_starts: Array, columns: tuple, differs: Array, values: Array
) -> int:
    """Mark the states that differ from the log, copy their `_FIELDS` to `values`, and count them."""
    kinds, position, heading, velocity, size = columns
    count = 0
    for step in range(len(frame_starts) - 1):
        for index in range(frame_starts[step], frame_starts[step + 1]):
            state = states[index]
            track = state.track
            differs[index] = not (
                0 <= track < len(kinds)
                and step < heading.shape[1]
                and state.x == position[track, step, 0]
                and state.y == position[track, step, 1]
                and state.z == position[track, step, 2]
                and state.heading == heading[track, step]
                and state.vx == velocity[track, step, 0]
                and state.vy == velocity[track, step, 1]
                and state.length == size[track, step, 0]
                and state.width == size[track, step, 1]
                and state.height == size[track, step, 2]
                and state.kind == kinds[track]
            )
            if differs[index]:
                row = values[count]
                row[0], row[1], row[2], row[3] = state.x, state.y, state.z, state.heading
                row[4], row[5], row[6], row[7] = state.vx, state.vy, state.length, state.width
                row[8], row[9] = state.height, state.kind
                count += 1
    return count


def _states(tracks: Array, steps: Array, bits: Array, data: Array, log: Tracks) -> Array:
    """The states of these tracks at these steps, from the log and from what `_differences` returned."""
    differs = np.unpackbits(bits, count=len(tracks)).astype(bool)
    values, at = np.empty((len(tracks), len(_FIELDS)), np.float32), (tracks[~differs], steps[~differs])
    values[~differs] = np.column_stack(
        [log.position[at], log.heading[at], log.velocity[at], log.size[at], log.kinds[at[0]]]
    )
    stored = np.flatnonzero(differs)[np.argsort(tracks[differs], kind="stable")]
    values[stored] = series.expand(data, len(stored), len(_FIELDS))
    states = np.zeros(len(tracks), STATE)
    _set_headings(states, values[:, _FIELDS.index("heading")].copy())
    for name, column in zip((*_FIELDS, "track"), (*values.T, tracks), strict=True):
        states[name] = column
    return states


@kernel
def _set_headings(states: Array, headings: Array) -> None:
    for index in range(len(states)):
        set_heading(states[index], headings[index])
