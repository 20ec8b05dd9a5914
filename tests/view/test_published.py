"""The examples of published planners, where their weights or their code are at hand."""

import os
import runpy

import gymnasium as gym
import numpy as np
import pytest

import olcl_gym
from olcl_gym.agents.adapters import as_policy
from olcl_gym.conventions import FeatureKind, LightState, ObjectKind
from olcl_gym.scenarios import Feature, Light, Track
from tests.agents.test_examples import EXAMPLES
from tests.helpers import scene


def test_pufferdrive_follows_a_bend_to_either_side(data, monkeypatch):
    monkeypatch.setenv("PUFFERDRIVE_WEIGHTS", str(data / "policies" / "pufferdrive2.bin"))
    angles, bends = np.linspace(-0.3, 3, 200), []
    for side in -1, 1:
        centre, left, right = (
            np.column_stack(
                [(radius := 100 - side * offset) * np.sin(angles), side * (100 - radius * np.cos(angles))]
            )
            for offset in (0, 6, -6)
        )
        edges = [Feature(FeatureKind.EDGE_BOUNDARY, line) for line in (left[::-1], right)]
        ego = Track(centre[8:99])
        bends.append(
            scene(
                ego=ego,
                features=[Feature(FeatureKind.LANE_STREET, centre), *edges],
                route=centre,
                id=str(side),
            )
        )
    policy = {"puffer": f"{EXAMPLES / 'pufferdrive.py'}:PufferDrive"}
    results = olcl_gym.evaluate(
        policy, bends, modes="nonreactive", metrics=["offroad", "progress"], progress=False
    )
    rows = results.episodes.query("policy == 'puffer'")
    assert results.ok and not rows["offroad"].any() and (rows["progress"] > 0.8).all()


def test_diffusion_planner_gets_its_layout_and_its_choice_of_agents():
    pytest.importorskip("torch")
    walkers = [Track.straight(3 + index, 8, kind=ObjectKind.PEDESTRIAN) for index in range(15)]
    cars = [
        Track.straight(30 + index, -9, 2, size=(5, 2, 1.5), valid=np.arange(91) > 4) for index in range(30)
    ]
    scenario = scene(*walkers, *cars, lights=[Light(0, (40, 0), LightState.STOP)])
    view = runpy.run_path(str(EXAMPLES / "diffusion_planner_adapter.py"))["VIEW"]
    inputs = gym.make("olcl/Drive-v0", scenarios=scenario, observation=view).reset()[0]
    agents, lanes = inputs["neighbor_agents_past"], inputs["route_lanes"]
    assert agents[:, -1, 8:].sum(axis=0).tolist() == [22, 10, 0]
    assert agents[10, 0] == pytest.approx([29, -9, 1, 0, 2, 0, 2, 5, 1, 0, 0], abs=1e-3)
    assert lanes[0, 0] == pytest.approx([-100, 0, 800 / 19, 0, 0, 1.8, 0, -1.8, 0, 0, 1, 0], abs=1e-3)
    assert lanes.shape == (25, 20, 12) and not lanes[1:].any()


@pytest.mark.skipif("DIFFUSION_PLANNER" not in os.environ, reason="set DIFFUSION_PLANNER to a clone of it")
def test_diffusion_planners_network_plans():
    policy = as_policy(f"{EXAMPLES / 'diffusion_planner_adapter.py'}:DiffusionPlanner")
    env = gym.make("olcl/Drive-v0", **policy.env_settings)
    assert policy.attach(env).predict(env.reset(seed=0)[0])[0] in env.action_space
