"""Runs with several traffic models, and with a policy in every vehicle."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import olcl_gym
from olcl_gym.agents.baselines import ConstantVelocity
from olcl_gym.errors import SettingsError
from olcl_gym.eval import stats
from olcl_gym.eval.cli import app
from olcl_gym.eval.report import write_report
from olcl_gym.metrics import measure, select
from olcl_gym.metrics.official import wosac_scores
from olcl_gym.scenarios import Track, pack_scenarios
from olcl_gym.sim.vehicle import MAX_ACCELERATION
from tests.eval.run.samples import Fragile, road, roads, rows, run, words
from tests.eval.stats import tables
from tests.metrics.official import road as layout


def rushing(view):
    """Everyone goes 5 m/s faster than in the log."""
    frame = view.logged
    frame["x"] += 0.5 * (view.step + 1 - 10)
    return frame


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    models = {"faithful": "faithful", "rush": rushing, "blind": "constant_velocity"}
    return run(["brake", "route_follower"], roads(8), traffic=models, out=tmp_path_factory.mktemp("three"))


def test_only_reactive_is_driven_in_each_model_and_the_first_is_the_main_one(three):
    counts = rows(three, "brake").fillna({"traffic": ""}).value_counts(["mode", "traffic"], sort=False)
    reactive = [("reactive", name) for name in ("faithful", "rush", "blind")]
    assert counts.to_dict() == dict.fromkeys([("open_loop", ""), ("nonreactive", ""), *reactive], 8)
    hit = three.summary(["collision"], by="traffic").query("policy == 'brake'").set_index("traffic")["mean"]
    assert hit.to_dict() == {"faithful": 0, "rush": 1, "blind": 1}
    main = three.summary(["collision"]).query("policy == 'brake' and mode == 'reactive'")
    assert main[["mean", "episodes"]].to_numpy().tolist() == [[0, 8]]


def test_each_models_drive_can_be_had(three):
    def follower_gets(**model):
        drive = three.drive("log_replay", "reactive", "road-0", **model)
        return drive.frame(30)["x"][0] - drive.frame(10)["x"][0]

    assert [follower_gets(), follower_gets(traffic="rush")] == pytest.approx([10, 20], abs=0.01)


def test_the_report_has_the_table_and_each_models_card(three, tmp_path):
    text = words(write_report([three], tmp_path, videos=0))
    assert "Does the traffic decide?" in text and "is among the first, faithful" in text
    card = pd.read_csv(tmp_path / "report_files/traffic_card.csv").set_index(["metric", "traffic"])["mean"]
    assert card["collision"].to_dict() == {"nonreactive": 0, "faithful": 0, "rush": 1, "blind": 0}
    assert card["traffic_ade", "rush"] == pytest.approx(0.5 * 40.5)
    assert set(pd.read_csv(tmp_path / "report_files/traffic.csv")["traffic"]) == set(card["collision"].index)


def test_a_reversal_between_traffic_models_is_found():
    def among(traffic, seed, **risks):
        episodes = tables.simulate({name: (1, risk) for name, risk in risks.items()}, 150, seed, ["reactive"])
        return episodes.assign(traffic=traffic)

    parts = among("calm", 0, a=0.02, b=0.4, c=0.9), among("wild", 0, a=0.5, b=0.05, c=0.9)
    found = stats.traffic_reversals(tables.table(*parts), ["failure"])
    assert found[["traffic_a", "leader_a", "traffic_b", "leader_b", "confirmed"]].to_numpy().tolist() == [
        ["calm", "a", "wild", "b", True]
    ]


def test_the_others_own_faults_are_counted_but_not_those_that_they_start_with():
    steps = np.arange(91.0)
    veering = Track(
        np.column_stack([60 + steps, 3.7 + 0.05 * steps]), 0 * steps, np.tile([10, 0.5], (91, 1)), layout.CAR
    )
    crashing, parked, astray = layout.car(20, speed=10), layout.car(70), layout.car(-30, -4, speed=5)
    scenario = layout.road(layout.ego(speed=1.0), [crashing, parked, veering, astray])
    found = measure(layout.driven(scenario), select(["traffic"]))
    assert found == pytest.approx({"traffic_collision_rate": 1 / 3, "traffic_offroad_rate": 1 / 3})
    assert np.isnan(list(measure(layout.driven(layout.road()), select(["traffic"])).values())).all()


def test_the_command_names_models_and_mixes_and_will_not_resume_with_changed_code(store, tmp_path):
    code = tmp_path / "traffic_code.py"
    code.write_text("def parked(view): return view.others\n")
    command = [
        "eval",
        "--scenarios",
        store,
        "--limit",
        1,
        "--policy",
        "brake",
        "--modes",
        "reactive",
        "--no-report",
    ]
    command += ["--traffic", "idm", "--traffic", "brake+faithful", "--traffic", f"still={code}:parked"]
    command = [*map(str, command), "--metrics", "collision", "--out", str(tmp_path / "run")]
    assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    assert rows(olcl_gym.load_run(tmp_path / "run"), "brake")["traffic"].tolist() == [
        "idm",
        "brake+faithful",
        "still",
    ]
    code.write_text("def parked(view): return view.logged\n")
    with pytest.raises(SettingsError, match="the traffic policy still changed"):
        CliRunner().invoke(app, [*command, "--resume"], catch_exceptions=False)


@pytest.mark.parametrize("later", [{"b": "idm", "a": "faithful"}, {"a": "faithful", "c": "idm"}])
def test_other_names_or_another_order_of_models_is_another_run(tmp_path, later):
    options = {"modes": "reactive", "metrics": "ade", "out": tmp_path}
    run([], road(0), traffic={"a": "faithful", "b": "idm"}, **options)
    with pytest.raises(SettingsError, match="holds another run: traffic was"):
        run([], road(0), traffic=later, resume=True, **options)


def test_viewpoints_of_one_scene_count_once():
    single = tables.simulate({"a": (1, 0.2), "b": (2, 0.3)}, 30).drop(columns="failure")
    copies = [
        single.assign(scenario_id=single["scenario_id"] + f"@{n}", parent=single["scenario_id"])
        for n in range(3)
    ]
    many, one = tables.table(single, *copies), tables.table(single)
    for analyse in (
        stats.compare_policies,
        stats.breakdown,
        lambda table: stats.summarize(table, ["ade", "pdms"]),
    ):
        found, expected = (analyse(table).drop(columns="episodes", errors="ignore") for table in (many, one))
        pd.testing.assert_frame_equal(
            *(each.sort_values(list(each)[:4], ignore_index=True) for each in (found, expected))
        )


@pytest.fixture(scope="module")
def everyone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("everyone")
    pack_scenarios(roads(6), folder / "roads.olcl")
    return run(["brake", "ego_status"], folder / "roads.olcl", agents="all", out=folder / "run")


def test_every_vehicle_is_driven_and_has_a_row(everyone):
    table = rows(everyone, "brake").query("mode == 'nonreactive'")
    assert everyone.ok and table["parent"].dropna().tolist() == [f"road-{number}" for number in range(6)]
    # Among the log, the follower would run into the braking ego.
    assert table["collision"].tolist() == [0] * 12 and table["progress"].max() < 0.5
    of_scene = table[table["parent"].isna()]
    assert of_scene["scene_agents"].eq(2).all() and of_scene["scene_collision"].eq(0).all()
    assert table["wosac_2025"].notna().tolist() == table["parent"].isna().tolist()
    means = everyone.summary(["ade"]).query("policy == 'brake'")
    assert means["scenes"].eq(6).all() and means["episodes"].eq(12).all()


def test_an_agents_drive_can_be_had_wherever_the_scenes_are(everyone):
    row = rows(everyone, "brake").query("mode == 'reactive' and parent == 'road-3'").iloc[0]
    for scenarios in None, roads(6):
        drive = everyone.drive("brake", "reactive", row["scenario_id"], scenarios=scenarios)
        assert measure(drive, select(["ade"]))["ade"] == pytest.approx(row["ade"])
        assert drive.frame(90)["x"][0] - drive.ego["x"][90] == pytest.approx(15, abs=0.01)


def test_the_report_sets_open_loop_error_against_realism(everyone, tmp_path):
    assert "The 12 viewpoints belong to 6 scenes" in words(write_report([everyone], tmp_path, videos=0))
    found = pd.read_csv(tmp_path / "report_files/scene_correlations.csv")
    assert found.query("predictor == 'ade' and outcome == 'wosac_2025'")["n"].unique().tolist() == [6]


def test_wosac_takes_32_rollouts_of_a_policy_that_samples():
    accelerations = []

    class Sampling(ConstantVelocity):
        def act(self, simulator):
            if simulator.world.envs["step"][0] == 10:
                self.drawn = np.random.uniform(0, 0.1, simulator.num_envs)
                accelerations.extend(self.drawn)
            return np.column_stack([self.drawn, 0 * self.drawn])

    options = {"agents": "all", "modes": "nonreactive", "metrics": "wosac"}
    results = run({"it": Sampling(), "same": "brake"}, road(5), **options)
    row, ego = rows(results, "it").iloc[0], MAX_ACCELERATION * np.array(accelerations[2::2])
    assert len(set(accelerations)) == 2 * (1 + 32)
    # Only the ego is scored, and its 11 steps of history count with no error.
    errors = ego * np.sum((np.arange(81) / 10) ** 2 / 2) / 91
    assert [row["wosac_ade"], row["wosac_min_ade"]] == pytest.approx([errors.mean(), errors.min()], rel=0.01)
    drive = results.drive("same", "nonreactive", "road-5")
    assert rows(results, "same")["wosac_2025"][0] == pytest.approx(
        wosac_scores(road(5), [drive] * 32)["wosac_2025"]
    )


def test_a_failure_is_every_agents_in_that_scene_and_no_others():
    class Fussy(ConstantVelocity):
        def act(self, simulator):
            if (simulator.world.ego["vx"][:, 10] > 10).any():
                raise ValueError("too fast")
            return super().act(simulator)

    table = rows(
        run({"fussy": Fussy()}, [road(0), road(9)], agents="all", modes="reactive", metrics="ade"), "fussy"
    )
    assert table["status"].tolist() == ["ok", "ok", "policy_error", "policy_error"]


def test_every_agent_of_a_scene_that_kills_its_worker_is_counted(monkeypatch):
    monkeypatch.setenv("ALWAYS_DIE_IN", "road-1")
    options = {"agents": "all", "modes": "nonreactive", "metrics": "ade", "workers": 2}
    table = rows(run({"it": Fragile()}, roads(2), **options), "it")
    assert table["status"].tolist() == ["ok", "ok", "crashed", "crashed"]
