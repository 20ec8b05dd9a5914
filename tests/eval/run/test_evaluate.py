import csv
import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import olcl_gym
from olcl_gym.agents.adapters import as_policy
from olcl_gym.agents.baselines import DEFAULT_BASELINES, ConstantVelocity
from olcl_gym.errors import OlclError, ScenarioError, SettingsError
from olcl_gym.eval import evaluate as runner
from olcl_gym.eval.results.rows import Outcome
from olcl_gym.eval.run.job import Work
from olcl_gym.metrics import Metric, declare, measure, select
from olcl_gym.scenarios import pack_scenarios
from tests.eval.run.samples import noisy, road, roads, rows, run


def test_the_table_has_every_episode_and_the_known_answers():
    results = run("brake", roads(3), seeds=[4, 9])
    table = results.episodes
    assert len(table.groupby(["policy", "mode", "scenario_id", "seed"])) == len(table) == 2 * 3 * 3 * 2
    assert results.info["scenarios"] == ["road-0", "road-1", "road-2"]
    assert table["tags"].str.contains("straight;n").all()
    braking = rows(results, "brake").query("seed == 4").set_index("mode")
    np.testing.assert_allclose(braking.loc["reactive", "distance"], np.array([25, 36, 49]) / 6, atol=0.05)
    assert braking.loc["nonreactive", "collision"].eq(1).all()
    assert braking.loc["reactive", "collision"].eq(0).all()
    assert braking.loc["open_loop", "traffic_ade"].isna().all()
    summary = results.summary().set_index(["policy", "mode", "metric"])
    assert summary.loc[("brake", "nonreactive", "collision"), ["mean", "scenes"]].tolist() == [1, 3]
    assert "log_replay" in str(results)


def test_batch_size_and_neighbours_change_nothing():
    scenes = [road(0), road(1, steps=199), *olcl_gym.open_scenarios("builtin:test:4"), road(2, steps=30)]
    alone, together = (run(None, scenes, batch_size=size, stop_on_failure=True) for size in (1, 5))
    assert set(alone.episodes["policy"]) == set(DEFAULT_BASELINES)
    assert alone.ok
    assert_frame_equal(alone.episodes, together.episodes, check_exact=True)


def test_stop_on_failure_ends_the_drive():
    def distance(**arguments):
        results = run({"left": lambda observation: (0, 0.2)}, road(0), modes="nonreactive", **arguments)
        return rows(results, "left")["distance"].item()

    assert distance(stop_on_failure=True) < 12 and distance() == pytest.approx(40, abs=0.1)


class BadInOneScene(ConstantVelocity):
    def __init__(self, spoil):
        self.spoil = spoil

    def act(self, simulator):
        actions = super().act(simulator)
        at_step = np.flatnonzero(simulator.world.envs["step"] == 37)
        is_bad = any(simulator.scene(index).scenario.id == "road-2" for index in at_step)
        return self.spoil(actions) if is_bad else actions


@pytest.mark.parametrize(
    ("spoil", "status", "message"),
    [
        (lambda actions: 1 / 0, "policy_error", "ZeroDivisionError: division by zero (test_evaluate.py"),
        (lambda actions: exit(3), "policy_error", "SystemExit"),
        (lambda actions: actions * np.nan, "invalid_action", "NaN or infinity at step 37"),
        (lambda actions: actions[:, :1], "invalid_action", "returned (1, 1)"),
        (lambda actions: None, "invalid_action", "returned None"),
    ],
)
def test_a_fault_fails_its_episode_by_name_and_the_rest_go_on(spoil, status, message):
    results = run({"bad": BadInOneScene(spoil), "good": "constant_velocity"}, roads(5))
    bad, good = rows(results, "bad"), rows(results, "good")
    hit = bad["scenario_id"] == "road-2"
    assert bad["status"].tolist() == [status if is_hit else "ok" for is_hit in hit]
    assert bad["ade"][hit].isna().all()
    assert_frame_equal(bad[~hit], good[~hit])
    assert not results.ok
    assert "3 of 45 episodes failed" in str(results) and "road-2" in str(results) and message in str(results)
    with pytest.raises(OlclError, match="has no reactive drive"):
        results.drive("bad", "reactive", "road-2")


def test_a_policy_that_never_works_is_still_in_the_summary():
    results = run({"wrong": lambda observation: np.zeros((40, 3))}, roads(2))
    assert "@policy(action=" in str(results)
    assert rows(results, "wrong")["status"].eq("invalid_action").all()


def test_unreadable_files_and_duplicates_are_named_and_skipped(store, tmp_path):
    (tmp_path / "cut.olcl").write_bytes(store.read_bytes()[:999])
    results = run("brake", [tmp_path / "cut.olcl", road(3), store, road(3)], batch_size=5, modes="reactive")
    assert len(results.episodes) == 2 * 12 and not results.ok
    first, *others = (item["error"] for item in results.info["unreadable"])
    assert "cut.olcl" in first and "cut.olcl" in str(results)
    assert len(others) == 2 and all("'road-3' is a duplicate" in error for error in others)


def test_a_run_without_a_readable_scene_is_an_error_and_leaves_the_folder_free(tmp_path):
    (tmp_path / "bad.pkl").write_text("no")
    with pytest.raises(ScenarioError, match=r"bad\.pkl"):
        run("brake", tmp_path / "bad.pkl", out=tmp_path / "run")
    assert run("brake", road(0), out=tmp_path / "run").ok


def test_users_metrics_are_columns_and_their_faults_are_counted(own_metrics, tmp_path):
    @declare(Metric("end_x", "mine", "m", "higher", "Where the ego ends."))
    def end_x(drive):
        return {"end_x": "far" if drive.scenario.id == "road-1" else drive.ego["x"][-1]}

    run([], roads(3), modes="reactive", out=tmp_path)
    results = olcl_gym.load_run(tmp_path)
    np.testing.assert_allclose(results.episodes["end_x"], [40, np.nan, 56], atol=0.05)
    assert results.episodes["status"].tolist() == ["ok", "metric_error", "ok"]
    assert results.metrics["end_x"] == select(["mine"])[0]
    assert list(run([], road(0), metrics="end_x, ade").episodes)[11:] == ["end_x", "ade"]


def test_the_csv_matches_the_table_and_holds_no_formula(tmp_path):
    scenes = [dataclasses.replace(road(0), id='@é,"x"'), road(1)]
    results = run({"=1+1": "brake"}, scenes, out=tmp_path)
    with (tmp_path / "episodes.csv").open(encoding="utf-8") as file:
        row = list(csv.DictReader(file))[4]
    assert (row["policy"], row["scenario_id"], row["collision"]) == ("'=1+1", '\'@é,"x"', "1")
    assert row["first_offroad_step"] == row["error"] == ""
    numbers = results.episodes.select_dtypes("number")
    assert_frame_equal(pd.read_csv(tmp_path / "episodes.csv")[list(numbers)], numbers, check_dtype=False)


def drifting_traffic(view):
    frame = view.others.copy()
    frame["x"] += np.random.rand()
    return frame


@pytest.mark.parametrize("traffic", ["faithful", "idm", drifting_traffic])
def test_a_stored_drive_scores_what_its_row_says(traffic, store, tmp_path):
    wavy = as_policy(
        lambda _: np.random.rand(8, 3).cumsum(0) * [5, 0.1, 0], action="trajectory", plan_steps=8, plan_dt=0.5
    )
    in_memory = olcl_gym.open_scenarios("builtin")[3]
    settings = {"traffic": traffic, "start_noise": (0.3, 0.02, 1), "horizon": 3, "stop_on_failure": True}
    run(
        {"a": noisy, "b": wavy, "c": "idm"},
        [in_memory, store],
        limit=2,
        seeds=[5],
        out=tmp_path / "a",
        **settings,
    )
    results = olcl_gym.load_run((tmp_path / "a").rename(tmp_path / "moved"))
    assert results.ok
    for row in results.episodes.to_dict("records"):
        drive = results.drive(row["policy"], row["mode"], row["scenario_id"], 5)
        values = measure(drive, [each for each in results.metrics.values() if each.kind != "text"])
        np.testing.assert_equal(values, {name: row[name] for name in values})


def test_a_drive_is_refused_once_its_scene_has_moved_or_changed(tmp_path):
    pack_scenarios(roads(2), tmp_path / "a.olcl")
    results = run(noisy, tmp_path / "a.olcl")
    (tmp_path / "a.olcl").rename(tmp_path / "b.olcl")
    with pytest.raises(ScenarioError, match=r"a\.olcl, which no longer has it"):
        results.drive("noisy", "reactive", "road-1")
    assert results.drive("noisy", "reactive", "road-1", scenarios=tmp_path / "b.olcl").last_step == 90
    with pytest.raises(OlclError, match="no longer comes out as it was scored"):
        results.drive("noisy", "reactive", "road-1", scenarios=dataclasses.replace(road(2), id="road-1"))
    with pytest.raises(SettingsError, match="Choose from: log_replay, noisy"):
        results.drive("idm", "reactive", "road-1")
    assert_frame_equal(pickle.loads(pickle.dumps(results)).episodes, results.episodes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"modes": "open,reactive"}, "Unknown mode 'open'"),
        ({"modes": []}, "at least one mode"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": 10**12}, "seeds must be"),
        ({"seeds": [-1]}, "seeds must be"),
        ({"limit": 0}, "limit must be"),
        ({"workers": 1.5}, "workers must be"),
        ({"timeout": 0}, "timeout must be"),
        ({"gpus_per_worker": -1}, "gpus_per_worker must be"),
        ({"resume": True, "overwrite": True}, "not both"),
        ({"metrics": "safty"}, "Unknown metric"),
        ({"traffic": "imd"}, "Unknown traffic"),
        ({"backend": "carla"}, "Unknown backend"),
        ({"backend_options": {"routes": "a.xml"}}, "Unknown option for the builtin backend: routes"),
        ({"policies": {"log_replay": "idm"}}, "Two policies are called 'log_replay'"),
        ({"policies": [lambda _: 0, lambda _: 1]}, "Two policies are called 'lambda'"),
        ({"ray": "local"}, "address of a running Ray cluster"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(arguments, message, tmp_path):
    with pytest.raises(SettingsError, match=message):
        run(**{"policies": "brake", "scenarios": road(0), "out": tmp_path / "run"} | arguments)
    assert not (tmp_path / "run").exists()


class Routes(Work):
    """Two episodes of its own, of which each call gets one done."""

    def __init__(self, job):
        self.metrics, self.identity, self.tasks, self.episodes = select(["ade"]), {}, 2, 2
        self.policies = job.policies

    def run(self, tasks, save, folder):
        row = {"policy": "a", "mode": "reactive", "seed": 0, "status": "ok", "ade": max(tasks)}
        save(max(tasks), Outcome([row | {"scenario_id": f"route-{max(tasks)}"}]))


def test_a_backend_can_bring_its_own_episodes(monkeypatch, tmp_path):
    monkeypatch.setitem(runner.OWN_EPISODES, "routes", "tests.eval.run.test_evaluate:Routes")
    with pytest.raises(OlclError, match=r"1 of 2 parts.*--resume"):
        run([], "builtin", backend="routes", out=tmp_path)
    assert run([], "builtin", backend="routes", out=tmp_path, resume=True).episodes["ade"].tolist() == [0, 1]
