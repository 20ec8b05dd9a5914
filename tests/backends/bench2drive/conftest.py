import os

import gymnasium as gym
import pytest

from olcl_gym.agents.leaderboard import LeaderboardAgent
from tests.backends.bench2drive import real, town
from tests.backends.bench2drive.driving import drive, route_agent


@pytest.fixture(scope="session")
def double_variables(tmp_path_factory):
    pytest.importorskip("carla")
    return town.install(tmp_path_factory.mktemp("dou bles é"))


@pytest.fixture(scope="session")
def carla_root(data, tmp_path_factory):
    """A CARLA folder with the real towns, for the real evaluator."""
    return real.install(tmp_path_factory.mktemp("carla"), data)


@pytest.fixture
def doubles(double_variables, monkeypatch):
    """The doubles as the installation. The test fails if it leaves a process, or the evaluator starts one."""
    for name, value in double_variables.items():
        monkeypatch.setenv(name, value)
    yield double_variables
    assert not town.descendants("olcl-guard")
    assert not os.path.exists(double_variables["TRIPWIRE"])


@pytest.fixture
def make(doubles):
    """Makes envs, and closes them after the test."""
    envs = []

    def make(**arguments):
        envs.append(gym.make("olcl/Bench2Drive-v0", **arguments))
        return envs[-1]

    yield make
    for env in envs:
        env.close()


@pytest.fixture(scope="session")
def recorded(double_variables, tmp_path_factory):
    """A hosted agent's drive through the left turn: its last info, which names the clip, and its `Drive`."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in double_variables.items():
            patch.setenv(name, value)
        with LeaderboardAgent(route_agent()) as agent:
            folder = tmp_path_factory.mktemp("clips")
            with gym.make("olcl/Bench2Drive-v0", record_clips=folder, **agent.env_settings) as env:
                return drive(env, agent, town.TURN), env.unwrapped.drive()
