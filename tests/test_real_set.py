"""The engine on 120 real scenes, against Waymax's verdicts and the log."""

import functools

import pandas as pd
import pytest

from olcl_gym.agents.baselines import baseline
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.factory import make_simulator
from olcl_gym.metrics import FAMILIES, measure, select
from olcl_gym.sim.prepare import prepare


@pytest.fixture(scope="module")
def results(real_set):
    scenes = [prepare(scenario) for scenario in real_set]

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
        rows = [measure(simulator.drive(index), select(FAMILIES)) for index in range(len(scenes))]
        return pd.DataFrame(rows, [scenario.id for scenario in real_set])

    return table


@pytest.fixture(scope="module")
def waymax(data):
    verdicts = pd.read_csv(data / "expected" / "waymax_verdicts.csv", dtype={"scenario_id": str})
    return verdicts[verdicts.policy == "constant_velocity"].set_index("scenario_id")


def agreement(ours, theirs):
    return ((ours.fillna(-9) - theirs.fillna(-9)).abs() <= 2).mean()


def test_constant_velocity_agrees_with_waymax(results, waymax):
    ours = results("constant_velocity", "nonreactive")
    assert len(ours) == len(waymax) == 120
    assert agreement(ours.first_collision_step, waymax.first_overlap_step) >= 0.99
    assert agreement(ours.first_offroad_step, waymax.first_offroad_step) >= 0.98
    assert (ours.ade - waymax.ade).abs().max(skipna=False) < 0.15
    assert (results("constant_velocity", "open_loop").ade - waymax.open_loop_ade).abs().max(
        skipna=False
    ) < 0.1


def test_log_replay_stays_on_the_log_and_so_does_its_traffic(results):
    assert results("log_replay", "open_loop").ade.max(skipna=False) < 0.01
    assert results("log_replay", "nonreactive").ade.mean() <= 0.15
    reactive = results("log_replay", "reactive")
    assert reactive.traffic_ade.mean() <= 0.25
    assert reactive.collision.mean() <= 0.01


def test_reactive_traffic_spares_a_braking_ego(results):
    replayed, reacting = (
        (table.collision - table.at_fault_collision).sum()
        for table in (results("brake", "nonreactive"), results("brake", "reactive"))
    )
    assert replayed > 20
    assert reacting <= 0.2 * replayed


def test_idm_drives_and_the_blind_baselines_do_not(results):
    idm = results("idm", "reactive")
    assert idm.failure.mean() < 0.05
    assert idm.progress.mean() > 0.85
    assert results("ego_status", "reactive").failure.mean() > 0.3
    assert (
        results("ego_status", "open_loop").ade.mean() < results("constant_velocity", "open_loop").ade.mean()
    )
