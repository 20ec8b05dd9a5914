"""What the Bench2Drive bridge, the env and the agent host cost, against the evaluator double.

CARLA's own rendering and physics are not in these figures: there is no server here.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import gymnasium as gym

import olcl_gym  # noqa: F401
from benchmarks.harness import Result, seconds
from olcl_gym.agents.leaderboard import AgentSettings, LeaderboardAgent
from olcl_gym.backends.bench2drive import rig
from tests.backends.bench2drive import town

UNIAD_RIG = [
    *rig.DATA_SET_RIG,
    rig.mounted(rig.CAMERA, "bev", z=50, pitch=-90, width=512, height=512, fov=50),
]
IDLE_AGENT = f"""
import carla
from leaderboard.autoagents.autonomous_agent import AutonomousAgent

def get_entry_point():
    return "Idle"

class Idle(AutonomousAgent):
    def sensors(self):
        return {UNIAD_RIG}

    def run_step(self, data, seconds):
        return carla.VehicleControl()
"""
TICKS = 20


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, town.install(Path(name))):
        folder = Path(name)
        (folder / "idle_agent.py").write_text(IDLE_AGENT)
        with LeaderboardAgent(AgentSettings(folder / "idle_agent.py")) as agent:
            yield from _cameras(agent)
        yield from _vectors()


def _milliseconds_each(work) -> float:
    return 1000 * seconds(lambda: [work() for _ in range(TICKS)]) / TICKS


def _cameras(agent: LeaderboardAgent) -> Iterator[Result]:
    with gym.make("olcl/Bench2Drive-v0", **agent.env_settings) as env:
        latest = [env.reset(options={"scenario": town.TURN})[0]]

        def step(pedals=(0.0, 0.0, 0.0)) -> None:
            latest[0] = env.step(pedals)[0]

        name = "Bench2Drive tick with UniAD's seven cameras"
        yield Result(f"{name}: evaluator to env and back", _milliseconds_each(step), "ms", at_most=20)
        hosted = _milliseconds_each(lambda: step(agent.predict(latest[0])[0]))
        yield Result(f"{name}: through the agent host too", hosted, "ms", at_most=20)


def _vectors() -> Iterator[Result]:
    with gym.make("olcl/Bench2Drive-v0") as env:
        reset = seconds(lambda: env.reset(options={"scenario": town.TURN}), repeats=3)
        yield Result("Bench2Drive reset: a new evaluator, the map and the scene", reset, "s")
        yield Result(
            "Bench2Drive step of two ticks, vector observation",
            _milliseconds_each(lambda: env.step([0, 0])),
            "ms",
        )
