"""The suite as users meet it: driven by the baselines, and judged by the package's own metrics."""

import pytest

import olcl_gym
from olcl_gym.conventions import MODES


@pytest.fixture(scope="module")
def episodes():
    policies = ["constant_velocity", "idm", "brake"]
    table = olcl_gym.evaluate(policies, "builtin:test:75", workers=1, progress=False).episodes
    assert (table.status == "ok").all()
    return lambda policy, mode: table[(table.policy == policy) & (table["mode"] == mode)]


@pytest.mark.parametrize("mode", MODES)
def test_the_log_breaks_no_rule(episodes, mode):
    log = episodes("log_replay", mode)
    for event in ("collision", "offroad", "red_light", "stop_sign"):
        assert log[event].max() == 0, event


def test_reactive_traffic_has_no_reason_to_leave_its_log(episodes):
    assert episodes("log_replay", "reactive").traffic_ade.max() < 0.05


def test_hazards_are_real_but_can_be_avoided(episodes):
    blind = episodes("constant_velocity", "nonreactive")
    assert blind.failure.mean() > 0.5
    assert blind.stop_sign.min() == 1
    assert blind.red_light.max() == 1
    assert episodes("idm", "nonreactive").failure.mean() < 0.25


def test_only_replayed_followers_run_into_a_braking_ego(episodes):
    assert episodes("brake", "nonreactive").collision.mean() > 0.5
    assert episodes("brake", "reactive").collision.mean() < 0.1


def test_idm_does_not_reproduce_the_log(episodes):
    ade = episodes("idm", "reactive").ade
    assert ade.min() > 0.1 and ade.mean() > 1
