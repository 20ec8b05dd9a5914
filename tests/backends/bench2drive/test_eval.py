"""`olcl eval --backend bench2drive`, against the doubles."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

import olcl_gym
from olcl_gym.agents.adapters import policy
from olcl_gym.agents.leaderboard import LeaderboardAgent
from olcl_gym.bench2drive.records import read_records
from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.eval.results.finished_run import load_run
from olcl_gym.eval.run.bench2drive.outputs import infraction_step
from olcl_gym.metrics import METRICS, Metric, declare
from tests.backends.bench2drive import town
from tests.backends.bench2drive.driving import kill, route_agent, wait_for


def evaluate(policies, routes, out=None, scenarios="builtin", report=False, **options):
    more = {
        name: options.pop(name)
        for name in ("seeds", "modes", "timeout", "resume", "overwrite")
        if name in options
    }
    return olcl_gym.evaluate(
        policies,
        scenarios,
        backend="bench2drive",
        backend_options={"route_ids": routes, **options},
        out=out,
        progress=False,
        report=report,
        **more,
    )


def test_an_agent_an_sb3_model_and_a_baseline_in_one_report(doubles, recorded, tmp_path):
    import gymnasium as gym
    from stable_baselines3 import PPO

    PPO("MlpPolicy", gym.make("olcl/Drive-v0"), seed=0).save(tmp_path / "ppo.zip")
    policies = {"agent/../x": LeaderboardAgent(route_agent()), "ppo": str(tmp_path / "ppo.zip"), "idm": "idm"}
    out = tmp_path / "run"
    results = evaluate(policies, [town.PARKED, town.SHORT], out, recorded[0]["clip"], report=True, gpus="0,1")
    table = results.episodes.set_index(["mode", "policy", "scenario_id"]).sort_index()
    assert set(table["status"]) == {"ok"} and len(table) == 4 + 3 * 2
    opened, closed = table.loc["open_loop"].droplevel(1), table.loc["reactive"]
    assert opened.loc["log_replay", "b2d_l2"] < 0.01 < opened.loc["agent/../x", "b2d_l2"] < 0.6
    assert opened["ade"].notna().all() and "type:T_Junction" in opened.loc["idm", "tags"]
    assert closed.loc["agent/../x", "carla_driving_score"].tolist() == [60, 100]
    assert closed.loc[("idm", town.PARKED), ["collision", "carla_success"]].tolist() == [0, 0]
    assert {"type:ParkedObstacle", "overtaking"} <= set(closed.loc[("idm", town.PARKED), "tags"].split(";"))
    assert "ParkedObstacle" in (out / "report.html").read_text()

    scores = json.loads((out / "bench2drive/results.json").read_text())["methods"]["agent/../x"]
    assert (scores["driving_score"], scores["success_rate"], scores["efficiency"]) == (80, 50, 80)
    assert scores["comfort"] is not None
    assert (out / "bench2drive/ability_breakdown.csv").exists()

    # The agent drives through the parked car. The stand-in's camera shows the tick in its green.
    (record,) = read_records(out / "bench2drive/1_agent_x/RouteScenario_3_rep0.json")
    step = infraction_step(results.drive("agent/../x", "reactive", town.PARKED), record)
    assert step == pytest.approx(closed.loc[("agent/../x", town.PARKED), "first_collision_step"], abs=2)
    picture = cv2.imread(str(out / "bench2drive/worst_failure.png"))
    assert picture[300, 400].tolist() == pytest.approx([0, 2 * (step - 10) + 1, 200], abs=3)
    assert picture[100:500, -400:].std() > 10


class Saboteur:
    """Drives ahead, and kills one of the run's processes early in its first few drives."""

    def __init__(self, victim, times, tally):
        self.victim, self.times, self.tally = victim, times, tally

    @property
    def drives(self):
        return len(self.tally.read_text())  # in a file, since each episode gets a copy of the policy

    def predict(self, observation, state, episode_start):
        if episode_start:
            with self.tally.open("a") as file:
                file.write("|")
        elif state == 2 and self.drives <= self.times:
            kill(self.victim)
        return [0.3, 0.0], (state or 0) + 1


def test_a_crashed_server_is_restarted_and_its_route_retried(doubles, tmp_path):
    saboteur = Saboteur("fake_server", times=1, tally=tmp_path / "tally")
    episodes = evaluate({"a": saboteur}, town.SHORT).episodes
    assert (episodes["carla_success"].tolist(), saboteur.drives) == ([1], 2)


def twice_a_saboteur():
    return Saboteur("olcl_evaluator", times=2, tally=Path(os.environ["TALLY"]))


def test_retries_are_bounded_and_resuming_repeats_only_what_failed(doubles, tmp_path, monkeypatch):
    monkeypatch.setenv("TALLY", str(tmp_path / ".tally"))
    saboteur, policies = twice_a_saboteur(), {"a": twice_a_saboteur}
    first = evaluate(policies, town.SHORT, tmp_path, seeds=2, retries=1).episodes
    assert first["status"].tolist() == ["simulator_error", "ok"] and saboteur.drives == 3
    assert "The evaluator crashed" in first["error"][0] and first["carla_driving_score"].tolist() == [0, 100]
    assert json.loads((tmp_path / "bench2drive/results.json").read_text())["driving_score"] == 50

    second = evaluate(policies, town.SHORT, tmp_path, seeds=2, retries=1, resume=True).episodes
    assert second["status"].tolist() == ["ok", "ok"] and saboteur.drives == 4
    with pytest.raises(SettingsError, match="the routes changed"):
        evaluate(policies, town.PARKED, tmp_path, seeds=2, resume=True)


def test_an_overwritten_run_has_the_new_records_and_an_agents_settings_must_not_change(doubles, tmp_path):
    evaluate({"a": "brake"}, town.SHORT, tmp_path)
    evaluate({"a": LeaderboardAgent(route_agent())}, town.SHORT, tmp_path, overwrite=True)
    assert json.loads((tmp_path / "bench2drive/results.json").read_text())["driving_score"] == 100
    changed = LeaderboardAgent(route_agent(variables={"PLANNER_TYPE": "only_ctrl"}))
    with pytest.raises(SettingsError, match="the settings of a changed"):
        evaluate({"a": changed}, town.SHORT, tmp_path, resume=True)


def test_failing_policies_are_recorded_and_the_rest_go_on(doubles):
    @policy(observation="sensors", action="pedals")
    def not_finite(observation):
        return [0.5, float("nan") if observation["time"] > 0.2 else 0.0, 0.0]

    policies = {"killed": LeaderboardAgent(route_agent("exit@1")), "nan": not_finite}
    episodes = evaluate(policies, town.SHORT).episodes
    assert episodes["status"].tolist() == ["policy_error", "invalid_action"]
    assert set(episodes["carla_status"]) == {"Failed - Agent crashed"}


def test_a_metric_may_be_a_numpy_bool(doubles, recorded):
    declare(Metric("moved", "mine", "", None, "Whether it moved.", kind="flag"))(
        lambda drive: {"moved": drive.ego["x"][-1] != drive.ego["x"][0]}
    )
    try:
        episodes = evaluate("brake", town.SHORT, scenarios=recorded[0]["clip"], modes="open_loop").episodes
    finally:
        del METRICS["moved"]
    assert episodes["moved"].tolist() == [1, 1]


def test_a_random_policy_drives_the_same_on_one_server_and_on_two(doubles):
    def jittery(observation):
        time.sleep(0.01)  # long enough for two drives to overlap
        return np.random.uniform(0.2, 0.6), 0.0

    one, two = (evaluate(jittery, town.SHORT, seeds=2, **where).episodes for where in ({}, {"gpus": "0,1"}))
    assert one["mean_speed"].nunique() == 2 and one["mean_speed"].tolist() == two["mean_speed"].tolist()


def test_a_policy_that_hangs_times_out_and_the_next_route_runs(doubles):
    policies = {"hangs": lambda observation: time.sleep(300), "drives": lambda observation: (0.3, 0.0)}
    episodes = evaluate(policies, town.SHORT, timeout=1).episodes
    assert episodes["status"].tolist() == ["timeout", "ok"] and episodes["carla_success"].tolist() == [0, 1]


@pytest.mark.parametrize("where", [{}, {"gpus": 0}], ids=["here", "in a worker"])
def test_a_server_that_never_starts_ends_the_run_early(doubles, tmp_path, where):
    town.install_carla(tmp_path / "carla", {})
    (tmp_path / "carla/CarlaUE4.sh").write_text(f"#!/bin/sh\necho >> {tmp_path}/starts\n")
    with pytest.raises(OlclError, match="3 routes in a row"):
        evaluate("idm", "all", carla_root=tmp_path / "carla", retries=1, **where)
    assert len((tmp_path / "starts").read_text()) == 3 * 2


def test_the_command_resumes_after_being_killed_and_leaves_no_process(doubles, tmp_path):
    agent = f"leaderboard:{town.DOUBLES / 'route_agent.py'}"
    flags = ["--backend", "bench2drive", "--policy", agent, "--route-ids", town.SHORT, "--repeats", "2"]
    command = [Path(sys.executable).with_name("olcl"), "eval", *flags, "--no-report", "--out", tmp_path]
    done = tmp_path / "drives/000000.arrow.zst"
    with subprocess.Popen(command) as run:
        wait_for(lambda: run.poll() is not None or (done.exists() and town.descendants("olcl_evaluator")))
        started = town.descendants(of=run.pid)
        run.kill()
    wait_for(lambda: not any(map(town.is_alive, started)))
    before = os.stat(done).st_mtime_ns
    subprocess.run([*command, "--resume"], check=True)
    assert os.stat(done).st_mtime_ns == before
    assert load_run(tmp_path).episodes["carla_success"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"modes": "nonreactive"}, "no nonreactive mode"),
        ({"modes": "open_loop"}, "--scenarios"),
        ({"sample": 3}, "not both"),
        ({"gpus": "a"}, "whole numbers"),
        ({"server": ["h:1", "h:1"]}, "once"),
        ({"town": "x"}, "Unknown Bench2Drive option"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(doubles, tmp_path, arguments, message):
    with pytest.raises(SettingsError, match=message):
        evaluate("idm", town.SHORT, tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


def test_a_camera_policy_is_refused_on_the_built_in_engine(doubles):
    with pytest.raises(SettingsError, match="cameras"):
        olcl_gym.evaluate("uniad:weights.pth", limit=1)
