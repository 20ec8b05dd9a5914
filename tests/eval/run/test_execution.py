"""How plans are executed in a run: replanning, latency, controllers and protocols."""

import re

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

import olcl_gym
from olcl_gym.agents.adapters import policy
from olcl_gym.errors import SettingsError
from olcl_gym.eval import stats
from olcl_gym.eval.cli import app
from olcl_gym.eval.report import write_report
from olcl_gym.eval.tensorboard import log_run
from tests.eval.run.samples import road, roads, rows, run, saved_parts, words

METRICS = "safety,realism,progress"
VALUES = [0.1, 1.0, 4.0]


@policy(action="trajectory", plan_dt=0.1, batched=True)
def late_swerve(observations):
    """Plans to leave the road after 2 s, which it never gets to if it replans sooner."""
    times = np.arange(1, 41) / 10
    late = np.maximum(times - 2.5, 0)
    plan = np.column_stack([8 * times, 4 * late**2, np.arctan(late)])
    return np.tile(plan, (len(observations), 1, 1))


POLICIES = {"planner": late_swerve, "commands": "constant_velocity"}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    return run(POLICIES, roads(12), replan_every=[4, 0.1, 1, 1.0], metrics=METRICS, out=folder)


@pytest.fixture(scope="module")
def plain():
    return run(POLICIES, roads(12), metrics=METRICS)


def test_only_what_depends_on_the_value_is_driven_at_each(sweep):
    counts = sweep.episodes.fillna({"replan_every": 0}).value_counts(["policy", "mode", "replan_every"])
    assert set(counts) == {12} and sweep.info["settings"]["replan_every"] == VALUES
    for mode, planner, commands in ("open_loop", [0], [0]), ("reactive", VALUES, [0.1]):
        assert sorted(counts["planner"][mode].index) == planner
        assert sorted(counts["commands"][mode].index) == commands


def test_each_value_gives_what_a_run_of_it_alone_gives(sweep):
    alone = rows(run(POLICIES, roads(12), replan_every=4, modes="reactive", metrics=METRICS), "planner")
    found = rows(sweep, "planner").query("mode == 'reactive' and replan_every == 4")
    pd.testing.assert_frame_equal(found.reset_index(drop=True), alone)
    means = sweep.summary(["offroad"], by="replan_every").query("policy == 'planner' and mode == 'reactive'")
    assert means["replan_every"].tolist() == VALUES and means["mean"].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "analyse",
    [
        stats.summarize,
        stats.compare_policies,
        stats.compare_modes,
        stats.closed_loop_failures,
        stats.scene_correlations,
    ],
)
def test_no_statistic_mixes_the_values(sweep, plain, analyse):
    pd.testing.assert_frame_equal(analyse(sweep.episodes), analyse(plain.episodes))


def test_the_shortest_is_the_main_value_in_any_order_of_rows(sweep):
    means = stats.summarize(sweep.episodes[::-1], ["offroad"]).query("mode == 'reactive'")
    assert means["mean"].eq(0).all() and means["episodes"].eq(12).all()


def test_values_are_tested_in_pairs(sweep):
    tests = stats.compare_values(sweep.episodes, "replan_every", ["offroad"]).query("mode == 'reactive'")
    worse = tests.dropna(subset="better")
    assert "commands" not in set(tests["policy"])
    assert worse[["policy", "first", "second", "better"]].to_numpy().tolist() == [["planner", 4.0, 0.1, 0.1]]
    assert worse["p"].item() == pytest.approx(2 * 0.5**12)


def test_each_values_drive_can_be_had(sweep):
    def strays(*keys, **value):
        return np.ptp(sweep.drive(*keys, "road-3", **value).ego["y"]) > 4

    assert [strays("planner", "reactive", replan_every=value) for value in VALUES] == [False, False, True]
    assert not strays("planner", "reactive") and not strays("planner", "open_loop", replan_every=4)
    with pytest.raises(
        SettingsError, match=r"commands drove in reactive with replan_every 0\.1, and not with 4"
    ):
        strays("commands", "reactive", replan_every=4)


def test_videos_of_two_values_do_not_replace_each_other(sweep, tmp_path):
    command = ["render", str(sweep.folder), "road-3", "--out", str(tmp_path), "--gif", "--size", "128"]
    command += ["--every", "40", "--modes", "reactive"]
    for more in ["--replan-every", "4"], ["--policy", "planner"]:
        assert CliRunner().invoke(app, command + more, catch_exceptions=False).exit_code == 0
    names = ["road-3-log_replay-0-every-4s.gif", "road-3-planner-0-every-4s.gif", "road-3-planner-0.gif"]
    assert sorted(path.name for path in tmp_path.iterdir()) == names


def test_the_report_and_the_printout_have_the_curve(sweep, plain, tmp_path):
    text = words(write_report([sweep], tmp_path, videos=0))
    assert "From closed loop to open loop" in text and "0 failures in closed loop" in text
    assert (
        "A policy that returns commands is asked at every step" in text and "commandsreturns commands" in text
    )
    assert "It matters how often a plan is renewed" in text
    saved = pd.read_csv(tmp_path / "report_files/replanning.csv").query(
        "metric == 'offroad' and mode == 'reactive'"
    )
    assert saved.groupby("policy")["mean"].agg(list)[["planner", "commands"]].tolist() == [[0, 0, 1], [0]]
    assert re.search(r"replan_every +0\.1 s +1 s +4 s", str(sweep)) and "replan_every" not in str(plain)
    assert "From closed loop" not in words(write_report([plain], tmp_path, videos=0))
    assert not list(tmp_path.glob("report_files/*replanning*.svg"))


def test_tensorboard_has_one_mean_and_a_curve(sweep):
    events = EventAccumulator(str(log_run(sweep, videos=0) / "planner/reactive")).Reload()
    assert [(each.step, each.value) for each in events.Scalars("replanning/failure")] == [
        (1, 0),
        (10, 0),
        (40, 1),
    ]
    assert [each.value for tag in ("safety/failure", "episodes/count") for each in events.Scalars(tag)] == [
        0,
        12,
    ]


def test_an_episode_that_fails_at_one_value_is_counted_and_retried(tmp_path):
    class Fussy(olcl_gym.agents.policy.Planner):
        fails = True

        def act(self, simulator):
            if Fussy.fails and simulator.settings.replan_every == 2:
                raise ValueError("too long")
            return simulator.expert_actions()

    options = {"replan_every": "0.5,2", "modes": "reactive", "metrics": "ade", "out": tmp_path / "run"}
    results = run({"fussy": Fussy()}, roads(2), **options)
    text = words(write_report([results], tmp_path, videos=0))
    assert not results.ok and "2 of 8 episodes failed to run" in text
    assert "reactive, replan_every 2.0" in text and "reactive, replan_every 2.0" in str(results)
    Fussy.fails = False
    resumed = run({"fussy": Fussy()}, roads(2), resume=True, **options)
    assert resumed.ok and rows(resumed, "fussy")["replan_every"].tolist() == [0.5, 2, 0.5, 2]


@pytest.mark.parametrize("change", [{"replan_every": [0.1, 1]}, {"latency": 0.2}, {"controller": "lqr"}])
def test_other_execution_is_another_run(tmp_path, change):
    options = {"modes": "reactive", "metrics": "ade"}
    first = run([], road(0), out=tmp_path / "a", **options)
    before = saved_parts(tmp_path / "a")
    with pytest.raises(SettingsError, match=f"holds another run: {next(iter(change))} was"):
        run([], road(0), out=tmp_path / "a", resume=True, **options | change)
    assert saved_parts(tmp_path / "a") == before
    second = run("idm", road(0), **options | change | {"replan_every": 1})
    assert "The runs differ in " in (text := words(write_report([first, second], tmp_path, videos=0)))
    assert next(iter(change)) in text.split("The runs differ in ")[1].split(".")[0]


def test_latency_delays_commands_too_and_leaves_open_loop_alone():
    prompt, late = (run("brake", road(5), latency=latency, metrics="ade") for latency in (0, 0.5))
    ends = [results.drive("brake", "nonreactive", "road-5").ego["x"][-1] for results in (prompt, late)]
    assert ends[1] - ends[0] == pytest.approx(10 * 0.5, abs=0.05)
    assert rows(prompt, "brake")["ade"][0] == rows(late, "brake")["ade"][0]
    assert "Every action takes effect after 0.5 s." in " ".join(str(late).split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"replan_every": "often"}, "replan_every takes seconds"),
        ({"replan_every": []}, "replan_every takes seconds"),
        ({"replan_every": [0.1, 0.25]}, "multiple of 0.1"),
        ({"replan_every": np.array([1, 5.0]), "modes": "open_loop"}, "from 0.1 to 4"),
        ({"replan_every": [0.1, 3]}, "Cannot run short: A plan of 2 s is too short"),
        ({"latency": -1}, "latency must be"),
        ({"controller": "pid"}, "Unknown controller"),
        ({"plan_source": "trajectory"}, "Unknown plan_source"),
        ({"protocol": "waymo"}, "Unknown protocol"),
        ({"protocol": "nuplan", "controller": "default"}, "contradicts controller='default'"),
        ({"protocol": "nuplan", "traffic": "faithful"}, "contradicts traffic"),
        ({"protocol": "nuplan", "horizon": 4}, "contradicts horizon"),
        ({"protocol": "nuplan", "stop_on_failure": True}, "contradicts stop_on_failure"),
        ({"protocol": "nuplan", "backend": "waymax"}, "needs the builtin backend"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, arguments, message):
    short = policy(action="trajectory", plan_steps=20)(lambda observation: np.zeros((20, 3)))
    with pytest.raises(SettingsError, match=message):
        run({"short": short}, road(0), out=tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("source", "caveat"), [("rollout", "are rolled out"), ("control", "are traced")])
def test_a_control_policys_plans_are_rolled_out_unless_tracing_is_asked_for(tmp_path, source, caveat):
    results = run("brake", road(5), metrics="ade", **{} if source == "rollout" else {"plan_source": source})
    assert rows(results, "brake")["plan_source"].tolist() == [source, "control", "control"]
    assert f"plans of brake {caveat}" in words(write_report([results], tmp_path, videos=0))


def test_a_protocol_is_its_settings_and_is_recorded(tmp_path):
    scene, options = road(5, steps=200), {"metrics": "ade,nuplan"}
    named = run(POLICIES, scene, protocol="nuplan", controller="lqr", **options)
    spelled = run(POLICIES, scene, controller="lqr", traffic="nuplan", horizon=8, duration=15, **options)
    pd.testing.assert_frame_equal(named.episodes, spelled.episodes)
    assert named.ok and named.drive("planner", "reactive", "road-5").last_step == 160
    assert named.info["settings"] == spelled.info["settings"] | {"protocol": "nuplan"}
    text = words(write_report([named], tmp_path, videos=0))
    assert "The nuplan protocol set" in text and "lqr controller. That does not apply to commands" in text


def test_perception_errors_reach_the_policy_in_every_mode_and_are_named():
    seen = []

    @policy(observation="scene")
    def looking(view):
        seen.append(view["objects_mask"].any())
        return 0.0, 0.0

    options = {"metrics": "ade", "duration": 0.2, "plan_source": "control"}
    results = run(looking, road(0), drop_objects=1, **options)
    assert results.ok and len(seen) == 6 and not any(seen)
    assert "Observations miss each object with a chance of 1." in " ".join(str(results).split())
    assert run(looking, road(0), **options).ok and all(seen[6:])
