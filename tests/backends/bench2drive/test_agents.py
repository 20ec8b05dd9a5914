"""Leaderboard agents, hosted in a process of their own."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from olcl_gym.agents.leaderboard import LeaderboardAgent, load_agent, preset
from olcl_gym.backends.bench2drive.processes import ProcessError
from olcl_gym.errors import SettingsError
from olcl_gym.wrappers import OpenLoopReplay
from tests.backends.bench2drive import town
from tests.backends.bench2drive.driving import drive, route_agent


def test_an_agent_drives_by_gnss_and_compass(recorded):
    info, _ = recorded
    assert info["record"]["scores"]["score_composed"] == 100


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "(?s)The agent crashed.*CUDA out of memory"),
        ("exit", "(?s)The agent crashed.*Exit status 137"),
        ("hang", "did not answer within 1 s"),
        ("nan", "pedals at 1.00 s held .*nan"),
        ("nan_plan", "plan at 1.00 s held .*nan"),
    ],
)
def test_a_failing_agent_is_named_and_the_evaluator_records_it(make, fault, message):
    with LeaderboardAgent(route_agent(f"{fault}@0.99")) as agent:
        env = make(**agent.env_settings)
        if fault == "hang":
            agent._host.timeout = 1  # only now, since starting can be slow
        with pytest.raises(ProcessError, match=message):
            drive(env, agent, town.SHORT)
        record = env.unwrapped.abandon()["record"]
        assert record["status"] == "Failed - Agent crashed" and 0 < record["scores"]["score_route"] < 50
        assert np.isfinite(agent.predict(env.reset(options={"scenario": town.SHORT})[0])[0]).all()


def test_plans_turn_from_right_forward_into_our_frame(make, recorded):
    with LeaderboardAgent(route_agent()) as agent:
        env = OpenLoopReplay(
            make(scenarios=recorded[0]["clip"], metrics=["carla"], **agent.planner.env_settings)
        )
        metrics = drive(env, agent.planner)["metrics"]
        frames = recorded[1].last_step - 9
        assert metrics["b2d_l2_samples"] == frames - 40
        assert metrics["b2d_l2"] < 0.6  # it plans to keep its speed; a mirrored plan would be metres off
        x, y, heading = env.unwrapped.drive().planned[11, 14]  # 1.5 s ahead, in the turn
        assert x > 5 and y > 2 and 0.4 < heading < 0.9


def test_only_new_plans_are_scored(make, recorded):
    with LeaderboardAgent(route_agent("sparse")) as agent:
        arguments = {
            "scenarios": recorded[0]["clip"],
            "metrics": ["carla", "ade"],
            **agent.planner.env_settings,
        }
        env = make(mode="open_loop", **arguments)
        metrics = drive(env, agent.planner)["metrics"]
    assert env.unwrapped.drive().plans.starts[:3].tolist() == [13, 23, 33]
    assert metrics["b2d_l2_samples"] == len(range(13, recorded[1].last_step - 39, 10))
    assert metrics["ade"] < 0.8


def test_an_agent_without_a_plan_is_refused_in_open_loop(doubles):
    agent = load_agent(f"leaderboard:{town.DOUBLES / 'route_agent.py'}+raise@3+more")
    assert agent.settings.config == "raise@3+more"
    with pytest.raises(SettingsError, match="closed loop only"):
        _ = agent.planner


def test_presets_find_their_zoo_and_say_what_is_wrong(tmp_path, monkeypatch):
    monkeypatch.delenv("BENCH2DRIVE_ZOO", raising=False)
    zoo = tmp_path / "Bench2DriveZoo"
    for name in ("team_code/uniad_b2d_agent.py", "ckpts/uniad.pth", "ckpts/a+b.pth"):
        (zoo / name).parent.mkdir(parents=True, exist_ok=True)
        (zoo / name).touch()
    settings = preset("uniad", zoo / "ckpts/uniad.pth", variables={"A": "1"})
    assert settings.config == f"{zoo}/adzoo/uniad/configs/stage2_e2e/base_e2e_b2d.py+{zoo}/ckpts/uniad.pth"
    assert settings.cwd == tmp_path and {"A", "IS_BENCH2DRIVE"} <= settings.variables.keys()
    for name, checkpoint, message in [
        ("uniad", "ckpts/missing.pth", "no checkpoint"),
        ("uniad", "ckpts/a+b.pth", "without one"),
        ("tcp", "ckpts/uniad.pth", "tcp/admlp branch"),
    ]:
        with pytest.raises(SettingsError, match=message):
            preset(name, zoo / checkpoint)
    shutil.move(zoo, tmp_path / "zoo")
    with pytest.raises(SettingsError, match="must have that name"):
        preset("uniad", tmp_path / "zoo/ckpts/uniad.pth")


def test_the_real_ad_mlp_runs_in_both_modes(make, tmp_path):
    """Its weights are set to predict 3 m/s straight ahead, 1 m to the right, so the right L2 is known."""
    zoo = Path(os.environ.get("BENCH2DRIVE_ZOO", ""))
    if not (zoo / "ADMLP").is_dir():
        pytest.skip("set BENCH2DRIVE_ZOO to a checkout of Bench2DriveZoo's tcp/admlp branch")
    import torch

    plan = torch.tensor([[1.5 * point, 1.0, 0.0] for point in range(1, 7)])  # forward, right, heading
    weights = {"plan_head.4.weight": torch.zeros(18, 512), "plan_head.4.bias": plan.flatten()}
    torch.save({"state_dict": weights}, tmp_path / "admlp.ckpt")
    settings = preset(
        "admlp", tmp_path / "admlp.ckpt", python=sys.executable, paths=[town.DOUBLES / "cpu", zoo]
    )
    with LeaderboardAgent(settings) as agent:
        live = make(**agent.env_settings, record_clips=tmp_path / "clips")
        info = drive(live, agent, town.PARKED)
        ego = live.unwrapped.drive().ego
        assert info["steps"] == 160 and ego["x"][-1] > 8
        replay = make(
            mode="open_loop", scenarios=info["clip"], metrics=["carla"], **agent.planner.env_settings
        )
        metrics = drive(replay, agent.planner)["metrics"]

    heading = np.exp(1j * ego["heading"][10:])
    antenna = ego["x"][10:] + 1j * ego["y"][10:] - 1.4 * heading
    frames, ahead = np.arange(21, len(antenna) - 30, 10)[:, None], np.array([5, 10, 15, 20])
    errors = np.abs((antenna[frames + ahead] - antenna[frames]) / heading[frames] - (0.3 * ahead - 1j))
    assert (metrics["b2d_l2"], metrics["b2d_l2_samples"]) == pytest.approx(
        (errors.mean(), len(frames)), abs=1e-3
    )
