"""The scores as users meet them: in the episode table and in rewards."""

import gymnasium as gym
import numpy as np
import pytest

import olcl_gym
from olcl_gym.conventions import ABILITIES
from olcl_gym.metrics import METRICS, select
from olcl_gym.metrics.official import ability_table
from olcl_gym.wrappers import MetricReward
from tests.metrics.official.road import cone, road

OPEN = ["nuplan_ols", "pdms", "epdms", "cl_proxy"]
CLOSED = ["nuplan_cls", "driving_score", "success"]


@pytest.fixture(scope="module")
def episodes():
    policies = ["log_replay", "constant_velocity", "pdm"]
    return olcl_gym.evaluate(policies, "builtin", limit=25, workers=1, progress=False).episodes


def test_rows_carry_each_score_in_its_modes(episodes):
    is_open = episodes["mode"] == "open_loop"
    assert (episodes["status"] == "ok").all()
    assert episodes.loc[is_open, OPEN].notna().all(axis=None)
    assert episodes.loc[~is_open, CLOSED].notna().all(axis=None)
    assert episodes.loc[is_open, CLOSED].isna().all(axis=None)
    assert episodes.loc[~is_open, OPEN].isna().all(axis=None)


def test_scores_lie_in_their_ranges(episodes):
    for metric in select(["nuplan", "navsim", "bench2drive_style"]):
        if metric.better == "higher":
            top = 100 if metric.name in ("driving_score", "driving_score_lb2") else 1
            values = episodes[metric.name].dropna()
            assert len(values) and values.between(0, top).all(), metric.name


@pytest.mark.parametrize("score", ["nuplan_ols", "pdms", "epdms", "nuplan_cls"])
def test_every_zero_has_a_step_and_a_cause(episodes, score):
    zeros = episodes[episodes[score] == 0]
    assert len(zeros)
    assert zeros[f"{score}_zero_step"].between(10, 90).all()
    for _, row in zeros.iterrows():
        assert row[f"{score}_{row[f'{score}_zero_cause']}"] < 1
        assert f"{row[f'{score}_zero_cause']} 0 at step" in row[f"{score}_faults"]


def test_the_suites_own_driver_has_every_ability(episodes):
    table = ability_table(episodes).loc["reactive"]
    assert list(table) == [*ABILITIES, "mean"]
    assert (table.loc["log_replay"] == 100).all()
    assert table.loc["constant_velocity", "mean"] < table.loc["pdm", "mean"]


def test_wosac_is_computed_only_when_asked_for(episodes):
    assert "wosac_2025" in METRICS and "wosac_2025" not in episodes
    asked = olcl_gym.evaluate(
        ["log_replay", "brake"],
        "builtin",
        modes="reactive",
        metrics=["wosac"],
        limit=2,
        workers=1,
        progress=False,
    )
    realism = asked.episodes.groupby("policy")["wosac_2025"].mean()
    assert 0 < realism["brake"] < realism["log_replay"] < 1


def test_a_score_is_paid_at_the_end_as_a_reward():
    env = gym.make("olcl/Drive-v0", scenarios=road(others=[cone(30)]), terminate_on=())
    env = MetricReward(env, {"nuplan_cls": 1.0})
    env.reset(seed=0)
    rewards = [env.step(np.zeros(2, np.float32))[1] for _ in range(80)]
    assert rewards == pytest.approx([0] * 79 + [0.34375])


def test_baselines_on_real_scenes(real_set):
    def means(policy, mode):
        run = olcl_gym.evaluate(policy, real_set, modes=mode, workers=1, progress=False)
        assert (run.episodes["status"] == "ok").all()
        return run.episodes.mean(numeric_only=True)

    assert means("log_replay", "open_loop")["pdms"] >= 0.85
    log, brake, idm, pdm = (means(policy, "reactive") for policy in ("log_replay", "brake", "idm", "pdm"))
    assert log["nuplan_cls"] >= 0.85
    assert brake["nuplan_cls"] < idm["nuplan_cls"]
    assert pdm["at_fault_collision"] <= 0.03
    assert pdm["offroad"] <= 0.02
    assert pdm["progress"] >= 0.85
