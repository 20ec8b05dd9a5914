"""The engine on 120 real scenes, against Waymax's verdicts, the log and the manual's figures."""

import functools

import pandas as pd
import pytest

from olcl_gym import evaluate
from olcl_gym.agents.baselines import baseline
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.factory import make_simulator
from olcl_gym.metrics import FAMILIES, measure, select
from olcl_gym.scenarios import viewpoints
from olcl_gym.sim.prepare import prepare


@pytest.fixture(scope="module")
def results(real_set):
    scenes = [prepare(scenario) for scenario in real_set]
    metrics = select([*FAMILIES, "pdms", "nuplan_cls"])

    @functools.cache
    def table(name, mode):
        policy = baseline(name)
        simulator = make_simulator(Settings(mode=mode, terminate_on=(), **policy.env_settings), len(scenes))
        policy.attach(simulator)
        for index, scene in enumerate(scenes):
            simulator.load(index, scene)
        observations = simulator.reset()
        while not simulator.ended:
            observations = simulator.step(policy.predict(observations)[0])
        rows = [measure(simulator.drive(index), metrics) for index in range(len(scenes))]
        return pd.DataFrame(rows, [scenario.id for scenario in real_set])

    return table


@pytest.fixture(scope="module")
def waymax(data):
    verdicts = pd.read_csv(data / "expected" / "waymax_verdicts.csv", dtype={"scenario_id": str})
    return verdicts[verdicts.policy == "constant_velocity"].set_index("scenario_id")


def test_constant_velocity_agrees_with_waymax(results, waymax):
    ours = results("constant_velocity", "nonreactive")
    assert len(ours) == len(waymax) == 120
    collision, offroad = (
        (mine.fillna(-9) - theirs.fillna(-9)).abs()
        for mine, theirs in (
            (ours.first_collision_step, waymax.first_overlap_step),
            (ours.first_offroad_step, waymax.first_offroad_step),
        )
    )
    assert collision.max(skipna=False) == 0
    assert offroad.max(skipna=False) <= 2 and (offroad > 0).sum() <= 1
    assert (ours.ade - waymax.ade).abs().max(skipna=False) < 0.001
    planned = results("constant_velocity", "open_loop")
    assert (planned.ade - waymax.open_loop_ade).abs().max(skipna=False) < 0.08


def test_log_replay_stays_on_the_log_and_so_does_its_traffic(results):
    assert results("log_replay", "open_loop").ade.max(skipna=False) < 1e-5
    assert results("log_replay", "nonreactive").ade.mean() < 0.045
    reactive = results("log_replay", "reactive")
    assert reactive.traffic_ade.mean() < 0.005
    assert reactive.collision.sum() == reactive.failure.sum() == 0
    assert reactive.progress.mean() > 0.995


def test_log_replay_follows_the_log_from_every_viewpoint(real_set):
    source, metrics = viewpoints(real_set), ["failure", "progress"]
    episodes = evaluate([], source, modes="nonreactive", metrics=metrics, workers=1, report=False).episodes
    assert len(episodes) > 1000 and (episodes.status == "ok").all()
    assert episodes.failure.mean() <= 0.03
    assert episodes.progress.mean() >= 0.95


def test_reactive_traffic_spares_a_braking_ego(results):
    replayed, reacting = results("brake", "nonreactive"), results("brake", "reactive")
    assert replayed.collision.mean() > 0.4
    assert reacting.collision.sum() <= 3
    assert max(replayed.at_fault_collision.sum(), reacting.at_fault_collision.sum()) <= 1


@pytest.mark.parametrize(
    ("name", "ade", "pdms", "nuplan_cls", "failures", "progress"),
    [
        ("pdm", 1.44, 0.92, 0.92, 0, 0.95),
        ("idm", 1.82, 0.90, 0.90, 2, 0.96),
        ("route_follower", 1.90, 0.85, 0.69, 13, 0.71),
        ("constant_velocity", 2.68, 0.66, 0.38, 45, 0.52),
        ("ego_status", 1.69, 0.67, 0.33, 57, 0.51),
        ("brake", 7.10, 0.60, 0.24, 4, 0.15),
    ],
)
def test_the_baselines_score_as_the_findings_say(results, name, ade, pdms, nuplan_cls, failures, progress):
    """The figures are those of docs/findings.md, whose conclusions need another look if one of them moves."""
    planned, driven = results(name, "open_loop"), results(name, "reactive")
    means = planned.ade.mean(), planned.pdms.mean(), driven.nuplan_cls.mean(), driven.progress.mean()
    assert means == pytest.approx((ade, pdms, nuplan_cls, progress), abs=0.015)
    assert driven.failure.sum() == pytest.approx(failures, abs=1)
