"""The drives of version 1 run folders.

For the built-in engine those kept only the policy's commands, and for baselines nothing, so the episode is
driven again, with the engine told to move things as it did then. Other drives were kept state by state.
A checksum guards every replay.
"""

import dataclasses
import warnings
from typing import Any

import numpy as np

from olcl_gym.agents.baselines import baseline
from olcl_gym.agents.rollout import drive_to_end, start
from olcl_gym.conventions import DT, PLAN_EVERY, START_STEP, Array
from olcl_gym.engine.batch import NO_VECTORS
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.factory import make_simulator
from olcl_gym.errors import OlclError
from olcl_gym.eval.results.traces import unpack
from olcl_gym.kernels.records import STATE
from olcl_gym.scenarios import Scenario
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.scene import Scene

_TOLERANCE = 0.01  # m: another processor may round differently
# That release compiled with fast math, whose rounding could settle a planner's choice. A baseline's drive
# that comes out only a little differently is therefore shown, with a warning.
_NEAR_ENOUGH = 1.0  # m
_OF_THE_EGO, _OF_THE_SCENE = [1, 2], [0, 3, 4]  # places in the checksum
_STORED_STATE = np.dtype(
    [(name, "<f4") for name in "x y z heading cos sin vx vy length width height".split()]
    + [("track", "<i2"), ("kind", "<i2")]
)
_WORDS = _STORED_STATE.itemsize // 4


def replay(trace: bytes, scenario: Scenario, settings: dict[str, Any], mode: str, seed: int) -> Drive:
    """The drive of one row. `settings` are those in the run's run.json."""
    head, arrays = unpack(trace)
    scene = prepare(scenario, head["live"], version_1=True)
    if head["kind"] == "states":
        drive = _from_states(arrays, scene, mode, round(settings["horizon"] / DT))
    else:
        # Blame is judged differently now, so no failure ends the episode: it is cut where it ended then.
        shared = {name: settings[name] for name in ("traffic", "horizon", "start_noise")}
        env = Settings(mode=mode, terminate_on=(), observation="none", **shared)
        if head["kind"] == "commands":
            drive = _from_commands(arrays, scene, env, seed)
        else:
            drive = _closest_of_baseline(head, scene, env, seed)
    errors = _errors(drive, head["check"])
    loose = "baseline" in head and errors[_OF_THE_SCENE].max() <= _TOLERANCE
    if drive is None or not errors.max() <= (_NEAR_ENOUGH if loose else _TOLERANCE):
        raise OlclError(
            f"The drive in {scenario.id} no longer comes out as it was scored: the scenario or olcl-gym "
            "has changed since the run. Use the versions in its run.json, or evaluate again."
        )
    if errors.max() > _TOLERANCE:
        warnings.warn(
            f"This run does not hold the drive of {head['baseline']} in {scenario.id}, so it was driven "
            f"again. It ends {np.hypot(*errors[_OF_THE_EGO]):.2f} m from where the scored drive ended.",
            stacklevel=2,
        )
    return dataclasses.replace(drive, traced=head["traced"])


def _errors(drive: Drive | None, checksum: list[float]) -> Array:
    return np.abs(np.subtract(_checksum(drive), checksum)) if drive else np.full(len(checksum), np.inf)


def _closest_of_baseline(head: dict[str, Any], scene: Scene, settings: Settings, seed: int) -> Drive:
    """Where two lanes meet on the route, that release took either one's speed limit, so both are tried."""
    name, checksum = head["baseline"], head["check"]
    drives = [_until(checksum[0], _from_baseline(name, scene, settings, seed))]
    if _errors(drives[0], checksum).max() > _TOLERANCE:
        mission = dataclasses.replace(scene.mission, route=prepare(scene.scenario, head["live"]).route)
        other = dataclasses.replace(scene, mission=mission)
        drives.append(_until(checksum[0], _from_baseline(name, other, settings, seed)))
    return min(drives, key=lambda drive: _errors(drive, checksum).max())


def _from_baseline(name: str, scene: Scene, settings: Settings, seed: int) -> Drive:
    policy = baseline(name)
    simulator = make_simulator(dataclasses.replace(settings, **policy.env_settings))
    drive_to_end(simulator, policy, [scene], seed, rollouts=False)
    return simulator.drive(0)


def _until(last_step: int, drive: Drive) -> Drive:
    frame_starts, plans = drive.frame_starts[: last_step + 2], len(range(START_STEP, last_step, PLAN_EVERY))
    if drive.states is not drive.scene.states:
        drive = dataclasses.replace(drive, states=drive.states[: frame_starts[-1]], frame_starts=frame_starts)
    return dataclasses.replace(
        drive,
        ego=drive.ego[: last_step + 1],
        commands=drive.commands[:last_step],
        planned=None if drive.planned is None else drive.planned[:plans],
    )


def _from_commands(arrays: dict[str, Array], scene: Scene, settings: Settings, seed: int) -> Drive:
    simulator = make_simulator(settings)
    start(simulator, [scene], seed)
    for command in arrays["commands"][START_STEP:]:
        simulator.world.command[0] = command
        simulator.backend.step(simulator, NO_VECTORS)
    return dataclasses.replace(simulator.drive(0), planned=arrays.get("planned"))


def _from_states(arrays: dict[str, Array], scene: Scene, mode: str, horizon: int) -> Drive | None:
    """None if the scene does not fit the states."""
    if arrays["light_states"].shape != scene.light_states.shape:
        return None
    scene.light_states[...] = arrays["light_states"]  # a live simulator wrote its own
    states, starts = scene.states, arrays.get("frame_starts", scene.frame_starts)
    if "changes" in arrays:  # the states, XORed with the log's
        words = _logged_words(scene, arrays["tracks"], starts) ^ arrays["changes"].T
        states = _converted(np.ascontiguousarray(words).ravel().view(_STORED_STATE), STATE)
    return Drive(
        scene,
        mode,
        _converted(arrays["ego"].view(_STORED_STATE), STATE),
        states,
        starts,
        arrays["commands"],
        arrays.get("planned"),
        horizon,
        plan_starts=arrays.get("plan_starts"),
    )


def _logged_words(scene: Scene, tracks: Array, frame_starts: Array) -> Array:
    """The log's state for each of a drive's, as (n, _WORDS) uint32. Indices out of range are clipped."""
    if not len(scene.states):
        return np.zeros((len(tracks), _WORDS), "u4")
    steps = np.repeat(np.arange(len(frame_starts) - 1), np.diff(frame_starts))
    places = scene.state_at.take(tracks.astype(int) * scene.state_at.shape[1] + steps, mode="clip")
    return _converted(scene.states.take(places, mode="clip"), _STORED_STATE).view("<u4").reshape(-1, _WORDS)


def _converted(states: Array, dtype: np.dtype) -> Array:
    converted = np.zeros(len(states), dtype)
    for name in _STORED_STATE.names or ():
        converted[name] = states[name]
    return converted


def _checksum(drive: Drive) -> list[float]:
    """Where the ego, its log, the others and the first plan end up."""
    ego, logged, others = drive.ego[-1], drive.scene.log[drive.scene.log_end], drive.frame(drive.last_step)
    spread = sum(others["x"].tolist()) + sum(others["y"].tolist())
    planned = drive.planned[0, -1, :2] if drive.planned is not None and len(drive.planned) else [0, 0]
    return [drive.last_step, ego["x"], ego["y"], logged["x"], logged["y"], spread, *planned]
