"""What a run keeps of each episode, so that the very drive can be shown again without the policy.

The built-in engine is deterministic, so its episodes keep only what the policy decided, and baselines keep
nothing. Whatever else moved the world is kept state by state. A checksum guards every replay.
"""

import dataclasses
import math
import os
from typing import Any

import numpy as np
import orjson

from olcl_gym.agents.baselines import baseline
from olcl_gym.agents.rollout import drive_to_end, start
from olcl_gym.conventions import DT, START_STEP, Array
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.factory import make_simulator
from olcl_gym.errors import OlclError, ScenarioError
from olcl_gym.kernels.records import STATE
from olcl_gym.scenarios import Scenario, check_scenario, codec, open_scenarios
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.observe import SIZE
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.scene import Scene

BASELINE, COMMANDS, STATES = "baseline", "commands", "states"
_TOLERANCE = 0.01  # m: another processor may round differently
_WORDS = STATE.itemsize // 4


def record(drive: Drive, *, scenario: bool = False) -> bytes:
    """One episode as bytes. With `scenario`, they hold the scenario too, for a row that has no origin."""
    arrays = {
        "commands": drive.commands,
        "ego": drive.ego.view("u1"),
        "light_states": drive.scene.light_states,
    }
    if drive.planned is not None:
        arrays["planned"] = drive.planned
    if drive.plan_starts is not None:
        arrays["plan_starts"] = drive.plan_starts
    if drive.states is not drive.scene.states:
        tracks, starts = drive.states["track"], drive.frame_starts
        # Whoever keeps to the log becomes zeros, which take no room once compressed.
        changes = drive.states.view("u4").reshape(-1, _WORDS) ^ _logged(drive.scene, tracks, starts)
        arrays |= {"tracks": tracks, "frame_starts": starts, "changes": changes.T}
    if scenario:
        arrays["scenario"] = np.frombuffer(codec.encode(drive.scenario), "u1")
    head = {"kind": STATES, "live": drive.live, "traced": drive.traced}
    return _pack(head | {"check": _checksum(drive)}, arrays)


def record_origin(scenario: Scenario, origin: tuple[str, int] | None) -> bytes:
    """Where a scenario is stored, or all of it if it is only in memory."""
    if origin is None:
        return _pack({}, {"scenario": np.frombuffer(codec.encode(scenario), "u1")})
    return _pack({"item": origin[1]}, {"location": np.frombuffer(os.fsencode(origin[0]), "u1")})


def scenario_of(data: bytes, scenario_id: str) -> Scenario:
    """The scenario that `record_origin`, or `record` with `scenario`, was given."""
    head, arrays = _unpack(data)
    if "scenario" in arrays:
        scenario = codec.decode(scenario_id, arrays["scenario"].tobytes())
        check_scenario(scenario)
        return scenario
    location = os.fsdecode(arrays["location"].tobytes())
    try:
        source = open_scenarios(location)
        if head["item"] < len(source) and (scenario := source[head["item"]]).id == scenario_id:
            return scenario
        return source[source.find(scenario_id)]
    except ScenarioError as error:
        raise ScenarioError(
            f"The run read {scenario_id} from {location}, which no longer has it ({error}). "
            "Say where the scenarios are now."
        ) from error


def replay(data: bytes, scenario: Scenario, settings: Settings, seed: int) -> Drive:
    """The drive that `record` was given. `settings` are the run's, in the episode's mode."""
    head, arrays = _unpack(data)
    scene = prepare(scenario, head["live"], version_1=head["kind"] != STATES)
    if head["kind"] == STATES:
        drive = _from_states(arrays, scene, settings)
    elif head["kind"] == COMMANDS:
        drive = _from_commands(arrays, scene, settings, seed)
    else:
        policy = baseline(head["baseline"])
        simulator = make_simulator(dataclasses.replace(settings, **policy.env_settings))
        drive_to_end(simulator, policy, [scene], seed)
        drive = simulator.drive(0)
    if drive is None or not np.allclose(_checksum(drive), head["check"], rtol=0, atol=_TOLERANCE):
        raise OlclError(
            f"The drive in {scenario.id} no longer comes out as it was scored: the scenario or olcl-gym "
            "has changed since the run. Use the versions in its run.json, or evaluate again."
        )
    return dataclasses.replace(drive, traced=head["traced"])


def _from_commands(arrays: dict[str, Array], scene: Scene, settings: Settings, seed: int) -> Drive:
    simulator = make_simulator(dataclasses.replace(settings, observation="none"))
    start(simulator, [scene], seed)
    no_vectors = np.empty((0, SIZE), np.float32)
    for command in arrays["commands"][START_STEP:]:
        simulator.world.command[0] = command
        simulator.backend.step(simulator, no_vectors)
    return dataclasses.replace(simulator.drive(0), planned=arrays.get("planned"))


def _from_states(arrays: dict[str, Array], scene: Scene, settings: Settings) -> Drive | None:
    if arrays["light_states"].shape != scene.light_states.shape:
        return None
    scene.light_states[...] = arrays["light_states"]  # a live simulator wrote its own
    states, starts = scene.states, arrays.get("frame_starts", scene.frame_starts)
    if "changes" in arrays:
        words = _logged(scene, arrays["tracks"], starts) ^ arrays["changes"].T
        states = np.ascontiguousarray(words).ravel().view(STATE)
    ego, horizon = arrays["ego"].view(STATE), round(settings.horizon / DT)
    return Drive(
        scene,
        settings.mode,
        ego,
        states,
        starts,
        arrays["commands"],
        arrays.get("planned"),
        horizon,
        plan_starts=arrays.get("plan_starts"),
    )


def _logged(scene: Scene, tracks: Array, frame_starts: Array) -> Array:
    """The log's state, as (n, _WORDS) uint32, for each of a drive's. Any will do where the log has none."""
    if not len(scene.states):
        return np.zeros((len(tracks), _WORDS), "u4")
    steps = np.repeat(np.arange(len(frame_starts) - 1), np.diff(frame_starts))
    places = scene.state_at.take(tracks.astype(int) * scene.state_at.shape[1] + steps, mode="clip")
    return scene.states.view("u4").reshape(-1, _WORDS).take(places, axis=0, mode="clip")


def _checksum(drive: Drive) -> list[float]:
    """Where the ego, its log, the others and the first plan end up."""
    ego, logged = drive.ego[-1].item(), drive.scene.log[drive.scene.log_end].item()
    others = drive.frame(drive.last_step)
    spread = sum(others["x"].tolist()) + sum(others["y"].tolist())
    planned = (
        drive.planned[0, -1, :2].tolist() if drive.planned is not None and len(drive.planned) else [0, 0]
    )
    return [drive.last_step, *ego[:2], *logged[:2], spread, *planned]


def _pack(head: dict[str, Any], arrays: dict[str, Array]) -> bytes:
    layout = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    text = orjson.dumps(head | {"arrays": layout}, option=orjson.OPT_APPEND_NEWLINE)
    return b"".join([text, *(array.tobytes() for array in arrays.values())])


def _unpack(data: bytes) -> tuple[dict[str, Any], dict[str, Array]]:
    text, _, body = data.partition(b"\n")
    head, arrays, at = orjson.loads(text), {}, 0
    for name, (dtype, shape) in head["arrays"].items():
        arrays[name] = np.frombuffer(body, dtype, math.prod(shape), at).reshape(shape).copy()
        at += arrays[name].nbytes
    return head, arrays
