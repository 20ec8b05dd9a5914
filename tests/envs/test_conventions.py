"""What other libraries expect of an env, and the cost channel of safe RL."""

import gymnasium as gym
import numpy as np
import pytest

import olcl_gym  # noqa: F401
from olcl_gym.errors import SettingsError
from olcl_gym.metrics import FAMILIES, Metric, declare_stepwise, measure, select
from olcl_gym.metrics.stepwise import Reduce
from olcl_gym.scenarios import Track
from olcl_gym.wrappers import MetricReward, RecordMetrics
from tests.helpers import road, scene

COAST = np.zeros(2, np.float32)


def until_the_end(env, action=COAST):
    results = [env.step(action)]
    while not np.any(results[-1][2] | results[-1][3]):
        results.append(env.step(action))
    return results


def test_numpy_to_torch_needs_no_argument():
    torch = pytest.importorskip("torch")

    settings = {"scenarios": scene(), "metrics": FAMILIES, "reward": "progress"}
    env = gym.wrappers.NumpyToTorch(gym.make("olcl/Drive-v0", **settings))
    assert env.reset(seed=0, options={"scenario": "scene"})[1]["scenario_id"] == "scene"
    observation, *_, info = until_the_end(env, torch.zeros(2))[-1]
    assert torch.is_tensor(observation) and info["metrics"]["termination_reason"] == "log_end"

    batch = gym.make_vec("olcl/Drive-v0", 2, autoreset_mode="SameStep", max_episode_steps=2, **settings)
    envs = gym.wrappers.vector.NumpyToTorch(batch)
    assert envs.reset(seed=0)[1]["scenario_id"].tolist() == ["scene"] * 2
    info = [envs.step(torch.zeros(2, 2)) for _ in range(2)][-1][4]
    assert torch.is_tensor(info["final_obs"][0]) and torch.is_tensor(info["final_info"]["metrics"]["ade"])
    assert info["final_info"]["metrics"]["termination_reason"].tolist() == ["cut_short"] * 2


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_max_episode_steps_ends_an_episode_in_full(make):
    env = make(
        "olcl/Drive-v0",
        scenarios=scene(),
        max_episode_steps=20,
        metrics="progress",
        reward={"goal_distance": 1},
    )
    env.reset(seed=0)
    results = until_the_end(env, np.zeros(env.action_space.shape))
    _, reward, terminated, truncated, info = results[-1]
    assert len(results) == 20 and truncated and not terminated and info["is_success"]
    assert reward == pytest.approx(60) and info["metrics"]["distance"] == pytest.approx(20)


@pytest.mark.parametrize(
    "settings", [{}, {"metrics": FAMILIES, "reward": "progress"}, {"reward": {"ade": -1}}]
)
def test_minari_records_infos(settings, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(
        gym.make("olcl/Drive-v0", scenarios="builtin:test:2", **settings), record_infos=True
    )
    env.reset(seed=0)
    results = until_the_end(env)
    with pytest.warns(UserWarning):  # of the metadata that a published data set should have
        infos = env.create_dataset("olcl/test-v0")[0].infos
    assert infos["is_success"].tolist() == [False] * len(results) + [results[-1][4]["is_success"]]
    if "metrics" in settings:
        assert infos["metrics"]["ade"][-1] == results[-1][4]["metrics"]["ade"]


def test_a_second_reward_is_refused():
    for inner in MetricReward(gym.make("olcl/Drive-v0"), "carl"), gym.make("olcl/Drive-v0", reward="carl"):
        with pytest.raises(SettingsError, match="already has a reward"):
            MetricReward(inner, {"jerk": -1})


def test_a_drive_holds_only_its_own_episodes_plans():
    env = gym.make("olcl/Drive-v0", scenarios=scene(), action="trajectory").unwrapped
    for steps in 80, 7:
        env.reset()
        for _ in range(steps):
            env.step(env.expert_action())
    assert len(env.drive().planned) == 2


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_any_step_metric_is_in_info_and_any_flag_ends_the_episode(make):
    # The gap of 45.5 m to a standing car closes at 10 m/s, and is under 1.5 s after 31 steps.
    env = make(
        "olcl/Drive-v0",
        scenarios=scene(Track.straight(50, 0)),
        step_metrics=["min_ttc", "near_miss"],
        terminate_on=["near_miss"],
        metrics="progress",
    )
    assert np.isnan(env.reset(seed=0)[1]["min_ttc"])
    results = until_the_end(env, np.zeros(env.action_space.shape))
    infos = [result[4] for result in results]
    np.testing.assert_allclose(
        np.ravel([info["min_ttc"] for info in infos]), 4.55 - 0.1 * np.arange(1, 32), atol=1e-4
    )
    assert np.ravel([info["near_miss"] for info in infos]).tolist() == [0] * 30 + [1]
    assert results[-1][2] and not infos[-1]["is_success"] and infos[-1]["metrics"]["termination_step"] == 41


def test_a_users_flag_and_a_good_flag_end_the_episode_too(own_metrics):
    @declare_stepwise(Metric("fast", "mine", "", "lower", "Over 12 m/s.", kind="flag"), Reduce.MAX)
    def fast(signals):
        return signals["mean_speed"] > 12.05

    for flag, action, steps in ("fast", [1 / 6, 0], 21), ("comfortable", [-1, 0], 2):
        env = RecordMetrics(gym.make("olcl/Drive-v0", scenarios=scene(features=road()), terminate_on=flag))
        env.reset()
        results = until_the_end(env, np.array(action, np.float32))
        assert len(results) == steps and results[-1][2]
        assert results[-1][4]["metrics"]["termination_step"] == 10 + steps


@pytest.mark.parametrize(
    ("setting", "name"), [("terminate_on", "min_ttc"), ("terminate_on", "colision"), ("step_metrics", "pdms")]
)
def test_what_has_no_value_at_a_step_is_refused(setting, name):
    with pytest.raises(SettingsError, match=f"Unknown .* '{name}'. Choose from: .*near_miss"):
        gym.make("olcl/Drive-v0", **{setting: [name]})


@pytest.mark.parametrize("mode", ["nonreactive", "reactive"])
def test_a_batch_reports_exactly_what_its_drives_score(scenes, mode):
    envs = gym.make_vec("olcl/Drive-v0", 8, scenarios=scenes, mode=mode, metrics=FAMILIES)
    envs.reset(seed=0)
    rng, checked = np.random.default_rng(0), 0
    for _ in range(150):
        info = envs.step(rng.normal(0, [0.5, 0.05], (8, 2)))[4]
        for index in np.flatnonzero(info.get("_metrics", ())):
            expected = measure(envs.simulator.drive(index), select(FAMILIES))
            np.testing.assert_equal({name: info["metrics"][name][index] for name in expected}, expected)
            checked += 1
    assert checked > 15
