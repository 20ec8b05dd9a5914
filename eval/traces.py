"""What a run keeps of each episode, so that the very drive can be shown again without the policy.

The built-in engine is deterministic, so its episodes keep only what the policy decided, and baselines keep
nothing. Whatever else moved the world is kept state by state. A checksum guards every replay.
"""

import dataclasses
import math

import numpy as np
import orjson

from olcl_gym.agents.baselines import baseline
from olcl_gym.conventions import DT, START_STEP, Array
from olcl_gym.envs.settings import Settings
from olcl_gym.envs.simulator import Simulator
from olcl_gym.errors import OlclError
from olcl_gym.eval.driving import drive_to_end, start
from olcl_gym.scenarios import Scenario, check_scenario, codec
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.step import EVERYTHING
from olcl_gym.sim.types import STATE

BASELINE, COMMANDS, STATES = "baseline", "commands", "states"
_TOLERANCE = 0.01  # m, on mean positions: another processor may round differently


def record(drive: Drive, kind: str = STATES, *, baseline: str = "", scenario: bool = False) -> bytes:
    """One episode as bytes. With `scenario`, they hold the scenario too, for one that is in no file."""
    arrays: dict[str, Array] = {}
    if kind != BASELINE:
        arrays["commands"] = drive.commands
        if drive.planned is not None:
            arrays["planned"] = drive.planned
    if kind == STATES:
        arrays["ego"] = drive.ego.view("u1")
        if drive.states is not drive.scene.states:
            arrays["states"], arrays["frame_starts"] = drive.states.view("u1"), drive.frame_starts
        arrays["light_states"] = drive.scene.light_states
    if scenario:
        arrays["scenario"] = np.frombuffer(codec.encode(drive.scenario), "u1")
    layout = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    is_live = drive.scene.last_step > drive.scene.log_end
    head = {"kind": kind, "baseline": baseline, "live": is_live, "check": _checksum(drive), "arrays": layout}
    return b"".join([orjson.dumps(head), b"\n", *(array.tobytes() for array in arrays.values())])


class Trace:
    """What `record` wrote."""

    def __init__(self, data: bytes) -> None:
        text, _, body = data.partition(b"\n")
        self._head, self._arrays, at = orjson.loads(text), {}, 0
        for name, (dtype, shape) in self._head["arrays"].items():
            array = np.frombuffer(body, dtype, math.prod(shape), at)
            self._arrays[name], at = array.reshape(shape).copy(), at + array.nbytes

    def scenario(self, scenario_id: str) -> Scenario | None:
        """The scenario, if it was recorded too."""
        if "scenario" not in self._arrays:
            return None
        scenario = codec.decode(scenario_id, self._arrays["scenario"].tobytes())
        check_scenario(scenario)
        return scenario

    def replay(self, scenario: Scenario, settings: Settings, seed: int) -> Drive:
        """The drive. `settings` are the run's, in the episode's mode."""
        scene = prepare(scenario, self._head["live"])
        if self._head["kind"] == STATES:
            drive = self._from_states(scene, settings)
        elif self._head["kind"] == COMMANDS:
            drive = self._from_commands(scene, settings, seed)
        else:
            policy = baseline(self._head["baseline"])
            simulator = Simulator(dataclasses.replace(settings, **policy.env_settings))
            drive_to_end(simulator, policy, [scene], seed)
            drive = simulator.drive(0)
        if not np.allclose(_checksum(drive), self._head["check"], rtol=0, atol=_TOLERANCE):
            raise OlclError(
                f"The drive in {scenario.id} no longer comes out as it was scored: the scenario or olcl-gym "
                "has changed since the run. Use the version in its run.json, or evaluate again."
            )
        return drive

    def _from_commands(self, scene: Scene, settings: Settings, seed: int) -> Drive:
        simulator = Simulator(dataclasses.replace(settings, observation="none"))
        start(simulator, [scene], seed)
        for command in self._arrays["commands"][START_STEP:]:
            simulator.world.command[0] = command
            simulator.advance(EVERYTHING)
        return dataclasses.replace(simulator.drive(0), planned=self._arrays.get("planned"))

    def _from_states(self, scene: Scene, settings: Settings) -> Drive:
        arrays, is_logged = self._arrays, "states" not in self._arrays
        if arrays["light_states"].shape == scene.light_states.shape:
            scene.light_states[...] = arrays["light_states"]
        return Drive(
            scene,
            settings.mode,
            arrays["ego"].view(STATE),
            scene.states if is_logged else arrays["states"].view(STATE),
            scene.frame_starts if is_logged else arrays["frame_starts"],
            arrays["commands"],
            arrays.get("planned"),
            round(settings.horizon / DT),
        )


def _checksum(drive: Drive) -> list[float]:
    """Where the ego, the others and the first plan end up, and where the log does."""
    ego, logged, others = (
        drive.ego[-1].item(),
        drive.scene.log[drive.scene.log_end].item(),
        drive.frame(drive.last_step),
    )
    spread = float(others["x"].sum(dtype=float) + others["y"].sum(dtype=float))
    planned = [0.0, 0.0] if drive.planned is None else drive.planned[0, -1, :2].tolist()
    return [drive.last_step, *ego[:2], *logged[:2], spread, *planned]
