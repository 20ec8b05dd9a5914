"""Bench2Drive's own evaluator, scenarios and criteria, on the stand-in world. `real.py` has the set-up."""

import json
import os
import subprocess

import gymnasium as gym
import numpy as np
import pytest

from olcl_gym.agents.baselines import baseline
from olcl_gym.agents.leaderboard import LeaderboardAgent
from olcl_gym.backends.bench2drive.guest.olcl_agent_base import thin_route
from olcl_gym.backends.bench2drive.installation import Installation
from olcl_gym.backends.bench2drive.processes import guest_environment
from tests.backends.bench2drive import real, town
from tests.backends.bench2drive.driving import drive, route_agent

ROOT = os.environ.get("BENCH2DRIVE_ROOT")
pytestmark = real.needs_upstream

TOWN_01_AND_02 = ["24211", "24224", "24294", "24781", "24784", "24841", "28035", "28048"]


@pytest.mark.parametrize("route", TOWN_01_AND_02)
def test_idm_completes_the_route(carla_root, route):
    idm = baseline("idm")
    with gym.make(
        "olcl/Bench2Drive-v0", carla_root=carla_root, metrics=["safety"], **idm.env_settings
    ) as env:
        info = drive(env, idm.attach(env), route)
    record, metrics = info["record"], info["metrics"]
    print(route, record["scenario_name"], record["scores"], info["steps"])
    assert (record["status"], record["scores"]["score_route"]) == ("Completed", 100)
    assert "warning" not in info  # its scenario was built
    assert not record["infractions"]["outside_route_lanes"] and not metrics["offroad"]
    assert (
        any(texts for kind, texts in record["infractions"].items() if "collisions" in kind)
        == metrics["collision"]
    )
    assert not town.descendants("olcl-guard")


def test_a_hosted_agent_drives_after_a_reset_in_mid_route(carla_root):
    with LeaderboardAgent(route_agent()) as agent:
        with gym.make("olcl/Bench2Drive-v0", carla_root=carla_root, timeout=120, **agent.env_settings) as env:
            env.step(agent.predict(env.reset(options={"scenario": "24784"})[0])[0])
            assert drive(env, agent, "28048")["record"]["status"] == "Completed"


def test_a_rig_that_the_evaluator_rejects_is_an_error_that_says_why(carla_root):
    sensors = [{"type": "sensor.speedometer", "id": name} for name in "ab"]
    with gym.make("olcl/Bench2Drive-v0", carla_root=carla_root, sensors=sensors) as env:
        with pytest.raises(Exception, match=r"(?s)sensors were invalid.*Too many"):
            env.reset(options={"scenario": "24784"})


THIN = """
import json, sys, carla
from leaderboard.utils.route_manipulation import RoadOption, downsample_route
route = [(carla.Transform(carla.Location(*point)), RoadOption(code)) for point, code in json.load(sys.stdin)]
print(json.dumps(downsample_route(route, 50)))
"""


def test_hosted_agents_get_the_leaderboards_thinned_route(carla_root):
    rng = np.random.default_rng(0)
    commands = np.repeat(rng.integers(1, 7, 60), rng.choice([1, 2, 20, 130], 60)).tolist()
    points = rng.uniform(0, 1, (len(commands), 3)).cumsum(axis=0).tolist()
    found = Installation.find(carla_root=carla_root)
    route, env = json.dumps(list(zip(points, commands, strict=True))), guest_environment(found.import_paths)
    official = subprocess.check_output([found.python, "-c", THIN], input=route, text=True, env=env, cwd=ROOT)
    assert thin_route(points, commands) == json.loads(official)
