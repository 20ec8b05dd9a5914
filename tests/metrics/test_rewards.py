import functools
from collections import defaultdict

import gymnasium as gym
import numpy as np
import pytest

import olcl_gym
from olcl_gym.agents.baselines import baseline
from olcl_gym.errors import SettingsError
from olcl_gym.metrics import METRICS, Metric, declare, declare_stepwise
from olcl_gym.metrics.reward_presets import PRESETS
from olcl_gym.metrics.stepwise import Reduce
from olcl_gym.scenarios import Track, open_scenarios
from olcl_gym.wrappers import MetricReward, RecordMetrics, VectorMetricReward
from tests.helpers import control, road, scene


def episode(scenario, reward, policy=None, **settings):
    """Each term's values by step, and the episode's metrics."""
    env = RecordMetrics(MetricReward(gym.make("olcl/Drive-v0", scenarios=scenario, **settings), reward))
    env.reset(seed=0)
    terms, info = defaultdict(list), {}
    while "metrics" not in info:
        _, paid, _, _, info = env.step((policy or control())(env))
        assert paid == pytest.approx(sum(info["reward_terms"].values()))
        for name, value in info["reward_terms"].items():
            terms[name].append(value)
    return {name: np.array(values) for name, values in terms.items()}, info["metrics"]


def test_steps_are_paid_in_closed_form():
    # At 10 m/s and 0.5 m/s², the ego is 0.25 t² ahead of a log that covers 80 m.
    terms, _ = episode(scene(), {"ade": -2, "mean_speed": 1, "progress": 1, "fde": 3}, control(0.5))
    time = np.arange(1, 81) / 10
    np.testing.assert_allclose(terms["ade"], -0.5 * time**2, atol=1e-3)
    np.testing.assert_allclose(terms["mean_speed"], 10 + 0.5 * time, atol=1e-3)
    np.testing.assert_allclose(
        terms["progress"].cumsum(), np.minimum((10 + time / 4) * time / 80, 1), atol=1e-4
    )
    np.testing.assert_allclose(terms["fde"], [0] * 79 + [48], atol=1e-2)


def test_every_metric_pays_what_evaluation_reports(scenes):
    names = [name for name, metric in METRICS.items() if metric.family in olcl_gym.metrics.FAMILIES]
    weights = {name: 1.0 for name in names if METRICS[name].kind != "text"}
    terms, metrics = episode(scenes[2], weights, control(0.3, 0.002), mode="reactive", terminate_on=())
    assert metrics["failure"] == 1
    for name in "progress", "distance", "time_stationary":
        assert terms[name].sum() == pytest.approx(metrics[name], abs=1e-4)
    for name in "ade", "jerk", "lane_deviation", "speed_error":
        assert terms[name].mean() == pytest.approx(metrics[name], rel=1e-4)
    for name in "failure", "collision", "offroad", "near_miss":
        assert terms[name].max() == metrics[name]
    for name in "min_ttc", "max_jerk", "fde", "speed_kl", "termination_step", "drift_3s":
        assert not terms[name][:-1].any() and terms[name][-1] == metrics[name]


def test_a_crash_pays_the_episode_metrics_and_missing_ones_pay_nothing():
    terms, metrics = episode(
        scene(Track.straight(30, 0, 0)), {"collision": -5, "red_light": -1, "min_ttc": 1, "speed_kl": 1}
    )
    assert np.isnan(metrics["red_light"]) and not terms["red_light"].any()
    assert terms["collision"].tolist() == [0] * 25 + [-5]  # 25.5 m between bumpers, at 1 m a step
    assert terms["speed_kl"][-1] == metrics["speed_kl"]


@pytest.mark.parametrize("reward", [{"ade": -1}, *PRESETS], ids=str)
def test_open_loop_pays_for_the_plans_at_the_end(reward):
    good, bad = (episode(scene(), reward, control(brake), mode="open_loop")[0] for brake in (0, -3))
    assert not any(term[:-1].any() for term in bad.values())
    assert sum(good.values())[-1] > sum(bad.values())[-1]


@pytest.mark.parametrize("autoreset", ["NextStep", "SameStep"])
def test_a_vector_env_pays_what_single_ones_do(scenes, autoreset):
    reward = {"progress": 10, "failure": -1, "jerk": -0.1, "fde": -1}
    ours = VectorMetricReward(
        gym.make_vec("olcl/Drive-v0", 3, scenarios=scenes, autoreset_mode=autoreset), reward
    )
    single = functools.partial(gym.make, "olcl/Drive-v0", scenarios=scenes, reward=reward)
    theirs = gym.vector.SyncVectorEnv([single] * 3, autoreset_mode=autoreset)
    ours.reset(seed=0)
    theirs.reset(seed=0)
    actions, endings = np.array([[0, 0], [0.1, 0.05], [-0.3, 0]], np.float32), 0
    for _ in range(100):
        got, expected = ours.step(actions), theirs.step(actions)
        np.testing.assert_allclose(got[1], expected[1], atol=1e-12)
        endings += (got[2] | got[3]).sum()
    assert endings > 3


def test_own_metrics_are_paid_and_evaluated_alike(own_metrics):
    @declare_stepwise(Metric("time_fast", "mine", "s", "lower", "Time over 12 m/s."), Reduce.SUM)
    def time_fast(signals):
        return 0.1 * (signals["mean_speed"] > 12.05)

    @declare(Metric("final_x", "mine", "m", "higher", "Where it ends."))
    def final_x(drive):
        return {"final_x": float(drive.ego["x"][-1] - drive.ego["x"][10])}

    terms, _ = episode(scene(), {"time_fast": 1, "final_x": 1}, control(1.0))
    np.testing.assert_allclose(terms["time_fast"], [0] * 20 + [0.1] * 60)
    np.testing.assert_allclose(terms["final_x"], [0] * 79 + [112], atol=0.01)
    policy = {"eager": lambda observation: np.array([1 / 6, 0])}
    table = olcl_gym.evaluate(policy, scene(), modes="nonreactive", metrics="mine", progress=False).episodes
    assert table[["time_fast", "final_x"]].iloc[-1].tolist() == pytest.approx([6, 112], abs=0.01)


def test_a_function_names_its_metrics():
    terms, _ = episode(scene(), lambda mean_speed, ade: {"gated": mean_speed * (ade < 1.01)}, control(2.0))
    np.testing.assert_allclose(terms["gated"], [*(10 + 0.2 * np.arange(1, 11)), *[0] * 70], atol=1e-4)


def test_carl_multiplies_progress_down():
    lawful, speeding = (episode(scene(features=road(speed_limit=limit)), "carl")[0] for limit in (10, 8))
    assert sum(lawful.values()).sum() == pytest.approx(10, abs=1e-3)
    assert speeding["progress"].sum() == pytest.approx(10, abs=1e-3) and not sum(speeding.values()).any()


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ({"colision": -1}, "Unknown metric 'colision'.*at_fault_collision.*progress"),
        ({"termination_reason": 1}, "Unknown metric"),
        ({"ade": "much"}, "weight of 'ade'"),
        ({"ade": float("nan")}, "weight of 'ade'"),
        ({}, "at least one"),
        ("fast", "progress, carl, nuplan, imitation"),
        (lambda obs: 0, "Unknown metric 'obs'"),
    ],
)
def test_a_bad_reward_is_refused_at_once(reward, message):
    with pytest.raises(SettingsError, match=message):
        gym.make("olcl/Drive-v0", reward=reward)


@pytest.mark.parametrize(
    ("reward", "message"),
    [({"miss_rate": -1}, "no value in nonreactive"), (lambda ade: -ade, "dict of terms")],
)
def test_a_reward_that_can_pay_nothing_is_refused_at_the_first_step(reward, message):
    with pytest.raises(SettingsError, match=message):
        episode(scene(), reward)


def test_the_wrapper_is_rebuilt_from_its_spec():
    env = gym.make(MetricReward(gym.make("olcl/Drive-v0"), {"mean_speed": 1}).spec)
    env.reset(seed=0)
    assert list(env.step(np.zeros(2, np.float32))[4]["reward_terms"]) == ["mean_speed"]


def mean_return(scenarios, mode, name, preset):
    """The policy "leave" turns hard at full throttle."""
    policy, count = baseline("brake" if name == "leave" else name), len(scenarios)
    envs = gym.make_vec(
        "olcl/Drive-v0", count, scenarios=scenarios, mode=mode, reward=preset, **policy.env_settings
    )
    envs.reset(options={"scenario": [scenario.id for scenario in scenarios]})
    policy.attach(envs)
    running, total = np.ones(count, bool), 0.0
    while running.any():
        actions = np.tile([1, -0.5], (count, 1)) if name == "leave" else policy.predict()[0]
        _, rewards, terminated, truncated, _ = envs.step(actions)
        total += rewards[running].sum()
        running &= ~(terminated | truncated)
    return total / count


@pytest.mark.parametrize("mode", ["nonreactive", "reactive"])
@pytest.mark.parametrize("which", ["builtin", "real"])
def test_driving_earns_more_than_stopping_or_leaving(request, which, mode):
    scenarios = (
        list(open_scenarios("builtin:test:50")) if which == "builtin" else request.getfixturevalue("real_set")
    )
    for preset in PRESETS:
        log, idm, brake, leave = (
            mean_return(scenarios, mode, name, preset) for name in ("log_replay", "idm", "brake", "leave")
        )
        assert min(log, idm) > max(brake, leave), (preset, log, idm, brake, leave)
