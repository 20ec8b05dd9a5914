"""What a hosted agent can read from `CarlaDataProvider.get_world()`."""

import json
import math
import re

import numpy as np
import pytest

from olcl_gym.agents.leaderboard import AgentSettings, LeaderboardAgent
from olcl_gym.backends.bench2drive.processes import ProcessError
from tests.backends.bench2drive import town

carla = pytest.importorskip("carla")

# A fork of the Leaderboard, as SparseDriveV2 has one: its base class gives agents a second plan.
FORK = {
    "srunner/scenariomanager/carla_data_provider.py": """
class CarlaDataProvider:
    _world = None
    get_world = classmethod(lambda cls: cls._world)
""",
    "leaderboard/__init__.py": "",
    "leaderboard/autoagents/autonomous_agent.py": """
from types import SimpleNamespace
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider

class AutonomousAgent:
    def __init__(self, host, port, debug):
        self.track = SimpleNamespace(value="SENSORS")
        actors = CarlaDataProvider.get_world().get_actors()
        self.hero_actor = next(actor for actor in actors if actor.attributes["role_name"] == "hero")

    def set_global_plan(self, gps, world):
        self._global_plan_far = gps[::50]

    def destroy(self):
        pass
""",
    "agent.py": """
import json, pathlib, carla
from leaderboard.autoagents.autonomous_agent import AutonomousAgent
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider

def get_entry_point():
    return "Agent"

class Agent(AutonomousAgent):
    def setup(self, config):
        self.pattern = config.split("+")[0]
        self.seen = {"map": CarlaDataProvider.get_world().get_map().to_opendrive()}
        assert self._global_plan_far

    def sensors(self):
        mount = {"x": -0.39, "y": 0.2, "z": 1.84, "roll": 5, "pitch": 10, "yaw": 20}
        return [{"type": "sensor.lidar.ray_cast", "id": "top", **mount}]

    def run_step(self, data, seconds):
        lidar = CarlaDataProvider.get_world().get_actors().filter(self.pattern)[0]
        self.seen["lidar"] = lidar.get_transform().get_matrix()
        pathlib.Path("seen.json").write_text(json.dumps(self.seen))
        return carla.VehicleControl(throttle=1.0)
""",
}


def hosted(folder, pattern):
    for name, text in FORK.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return LeaderboardAgent(AgentSettings(folder / "agent.py", pattern, cwd=folder, paths=[folder]))


def test_a_camera_agent_reads_its_sensors_pose_and_the_maps_reference(make, tmp_path):
    with hosted(tmp_path, "*sensor.lidar.ray_cast*") as agent:
        env = make(**agent.env_settings)
        observation, _ = env.reset(options={"scenario": town.TURN})
        for _ in range(30):
            observation, *_ = env.step([1.0, -0.3, 0.0])
        agent.predict(observation)
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert list(map(float, re.findall(r"_0=([-.\d]+)", seen["map"]))) == pytest.approx([49, 8], abs=1e-7)
    location, (_, _, yaw) = observation["motion"][4:].tolist()
    ego = carla.Transform(carla.Location(*location), carla.Rotation(yaw=yaw))
    mount = carla.Transform(carla.Location(-0.39, 0.2, 1.84), carla.Rotation(pitch=10, yaw=20, roll=5))
    assert math.fabs(yaw) > 5
    np.testing.assert_allclose(seen["lidar"], np.dot(ego.get_matrix(), mount.get_matrix()), atol=1e-4)


def test_an_agent_that_reads_other_road_users_fails_instead_of_seeing_none(make, tmp_path):
    with hosted(tmp_path, "*vehicle*") as agent:
        observation, _ = make(**agent.env_settings).reset(options={"scenario": town.SHORT})
        with pytest.raises(ProcessError, match="Run a privileged agent with Bench2Drive's own evaluator"):
            agent.predict(observation)
