"""`olcl/Drive-v0` as Gymnasium's users meet it."""

import copy
import dataclasses
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from olcl_gym import wrappers
from olcl_gym.conventions import MODES
from olcl_gym.errors import ScenarioError, SettingsError
from olcl_gym.metrics import select
from olcl_gym.scenarios import Light, LightState, ObjectKind, Track, open_scenarios
from tests.helpers import control, road, scene

SUITE = "builtin:test:8"


def make(scenarios=SUITE, **settings):
    return gym.make("olcl/Drive-v0", scenarios=scenarios, **settings)


def episode(env, actions, **reset):
    """Everything that an env returns, up to the episode's end."""
    results = [env.reset(**reset)]
    for action in actions:
        results.append(env.step(action))
        if results[-1][2] or results[-1][3]:
            break
    return results


def random_controls(seed, steps=300):
    return np.random.default_rng(seed).normal(0, [0.3, 0.02], (steps, 2)).astype(np.float32)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("action", ["control", "discrete", "trajectory"])
@pytest.mark.parametrize("observation", ["vector", "dict"])
def test_gymnasiums_checker_has_no_warning(mode, action, observation):
    with warnings.catch_warnings(action="error"):
        check_env(make(mode=mode, action=action, observation=observation).unwrapped, skip_render_check=True)


def test_every_mode_starts_with_the_same_observation():
    first, *others = (make(mode=mode).reset(seed=3) for mode in MODES)
    assert all(data_equivalence(first, other, exact=True) for other in others)


def test_open_loop_observations_ignore_the_actions():
    env = wrappers.OpenLoopReplay(make())
    one, other = (episode(env, random_controls(seed), seed=1) for seed in (0, 1))
    assert len(one) == len(other) == 81
    assert all(np.array_equal(a[0], b[0]) for a, b in zip(one, other, strict=True))
    assert [step[1] for step in one[1:]] != [step[1] for step in other[1:]]


@pytest.mark.parametrize("mode", MODES)
def test_the_logs_future_changes_no_observation(mode):
    for scenario in open_scenarios(SUITE):
        tracks, lights = copy.deepcopy((scenario.tracks, scenario.lights))
        tracks.position[:, 41:] += np.float32([7, -3, 0]) * tracks.valid[:, 41:, None]
        tracks.velocity[:, 41:] *= 0.5
        tracks.size[:, 41:] *= 1.3
        lights.states[41:] = LightState.STOP
        changed = dataclasses.replace(scenario, tracks=tracks, lights=lights)

        env = make(scenario, action="control", terminate_on=())
        env.reset(seed=0)
        actions = []
        for _ in range(32):
            actions.append(env.unwrapped.expert_action())
            env.step(actions[-1])
        before, after = (
            episode(make(s, mode=mode, terminate_on=()), actions, seed=0) for s in (scenario, changed)
        )
        same = [np.array_equal(a[0], b[0]) for a, b in zip(before, after, strict=True)]
        assert all(same[:31])  # steps 10 to 40
        assert not same[31]


def test_the_observation_by_name():
    walker = Track.straight(10, 4, 1, np.pi / 2, kind=ObjectKind.PEDESTRIAN)
    light = Light(0, (30, 0), LightState.STOP)
    scenario = scene(
        Track.straight(-30, 0, 8),
        walker,
        ego=Track.straight(0, 0.5, 10),
        features=road(speed_limit=15),
        lights=[light],
    )
    seen = make(scenario, observation="dict").reset(seed=0)[0]
    assert seen["ego"] == pytest.approx([1, 0, 0, 0.9, 0.4, 0.25, 1, 0], abs=1e-5)
    assert seen["speed_limit"] == pytest.approx([1, 1.5])
    assert seen["light"] == pytest.approx([1, 1.5, 1, 0, 0])
    assert seen["route"][[0, -1]] == pytest.approx(np.array([[0.1, -0.025], [4, -0.025]]))
    assert seen["objects"][0] == pytest.approx([1, 0.5, 0.175, 0, 1, 0, 0.1, 0.16, 0.16, 1, 0], abs=1e-5)
    assert seen["objects"][1, :3] == pytest.approx([1, -1.5, -0.025])
    assert not seen["objects"][2:].any()
    assert np.unique(20 * seen["map"][seen["map_kind"] == 1, 1].round(4)) == pytest.approx([-6.5, 5.5])
    assert np.unique(20 * seen["map"][seen["map_kind"] == -1, 1].round(4)) == pytest.approx([-0.5])
    assert not seen["map"][seen["map_kind"] == 0].any()


def test_the_nearest_of_hundreds_of_objects_are_seen_and_all_can_be_hit():
    crowd = [Track.straight(x, 4) for x in range(400, 0, -1)]
    env = make(scene(*crowd, Track.straight(70, 0)), observation="dict")
    results = episode(env, np.zeros((80, 2)), seed=0)
    assert 20 * results[0][0]["objects"][:, 1] == pytest.approx([*range(1, 16), 70])
    assert len(results) == 67


def test_the_bicycle_is_waymaxs_and_braking_ends_at_standstill():
    env = make(scene(features=[]))
    episode(env, [[0.5, 0.5]], seed=0)
    ego = env.unwrapped.drive().ego[-1]
    assert (ego["x"], ego["y"], ego["heading"]) == pytest.approx((1.015, 0, 0.15 * 1.015))
    assert np.hypot(ego["vx"], ego["vy"]) == pytest.approx(10.3)
    episode(env, [[-5, 0]] * 80, seed=0)
    assert env.unwrapped.drive().ego[-1][["x", "vx"]].item() == pytest.approx((100 / 12, 0), abs=0.02)


def test_reward_and_endings():
    cruise = [control()(None)] * 80
    *_, last = steps = episode(make(scene()), cruise, seed=0)[1:]
    assert sum(step[1] for step in steps) == pytest.approx(8)
    assert (last[2], last[3], last[4]["is_success"]) == (False, True, True)
    speeding = episode(make(scene(features=road(speed_limit=5))), cruise, seed=0)[1:]
    assert sum(step[1] for step in speeding) == pytest.approx(4)
    _, reward, terminated, truncated, info = episode(make(scene(Track.straight(30, 0))), cruise, seed=0)[-1]
    assert (reward, terminated, truncated, info["at_fault_collision"], info["is_success"]) == (
        -5,
        True,
        False,
        1,
        False,
    )
    assert not episode(make(scene()), [control(-3)(None)] * 80, seed=0)[-1][4]["is_success"]


def test_staying_off_the_road_is_never_free():
    steps = episode(
        make(scene(ego=Track.straight(0, 0, 10, 0.5)), terminate_on=()), np.zeros((80, 2)), seed=0
    )
    assert [step[1] for step in steps[20:]] == [-5] * 61


def test_an_episode_does_not_depend_on_earlier_ones():
    env, (a, b) = make(mode="reactive"), [scenario.id for scenario in open_scenarios("builtin:test:2")]
    first, _, again = (episode(env, random_controls(0), options={"scenario": id}) for id in (a, b, a))
    assert first[0][1]["scenario_id"] == a
    assert data_equivalence(first, again, exact=True)


def test_one_seed_fixes_the_scenes_in_any_process_and_light_imports_suffice():
    program = f"""
import sys, gymnasium as gym
env = gym.make("olcl_gym:olcl/Drive-v0", scenarios="{SUITE}")
print([env.reset(seed=seed)[1]["scenario_id"] for seed in [2**32 - 1] + [None] * 10])
env.step([0, 0])
heavy = {{"pandas", "scipy.stats", "matplotlib", "cv2", "torch", "jax", "tensorflow", "carla", "ray"}}
assert not heavy & set(sys.modules)
"""
    env = make()
    ids = [env.reset(seed=seed)[1]["scenario_id"] for seed in [2**32 - 1] + [None] * 10]
    assert len(set(ids)) > 3
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == str(ids)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_mid_episode_drives_on_alone(duplicate):
    env, actions = make(mode="reactive", terminate_on=()), random_controls(0, 20)
    episode(env, actions, seed=0)
    twin = duplicate(env)
    expected = [env.step(action) for action in actions] + [env.reset()]
    del env
    assert data_equivalence([twin.step(action) for action in actions] + [twin.reset()], expected, exact=True)


def test_start_noise_moves_the_start_within_its_bounds():
    env = make(scene(), start_noise=(1.0, 0.1, 2.0))
    starts = np.array([(env.reset(seed=seed), env.unwrapped.drive().ego[-1])[1] for seed in range(50)])
    for values, bound in (
        (starts["y"], 1),
        (starts["heading"], 0.1),
        (np.hypot(starts["vx"], starts["vy"]) - 10, 2),
    ):
        assert 0.7 * bound < np.abs(values).max() <= bound


def test_metric_wrappers_stack_and_rebuild_from_the_spec():
    env = wrappers.ComfortMetrics(wrappers.SafetyMetrics(wrappers.ClosedLoopReactive(make())))
    for built in env, gym.make(env.spec):
        *earlier, last = episode(built, random_controls(0), seed=0)
        assert built.unwrapped.settings.mode == "reactive"
        assert set(last[4]["metrics"]) == {metric.name for metric in select(["safety", "comfort"])}
        assert not any("metrics" in step[-1] for step in earlier)
    for wrapper, name in (wrappers.ProgressMetrics, "progress"), (wrappers.RealismMetrics, "ade"):
        assert name in episode(wrapper(make()), random_controls(0), seed=0)[-1][4]["metrics"]


def test_metrics_arrive_when_a_time_limit_ends_the_episode():
    env = wrappers.RecordMetrics(make(scene(), max_episode_steps=30), ["default"])
    assert episode(env, np.zeros((80, 2)), seed=0)[-1][4]["metrics"]["distance"] == pytest.approx(30)


def test_stacking_both_modes_is_an_error():
    with pytest.raises(SettingsError, match="already in open_loop"):
        wrappers.ClosedLoopReactive(wrappers.OpenLoopReplay(make()))
    with pytest.raises(SettingsError, match="already in reactive"):
        wrappers.OpenLoopReplay(wrappers.ClosedLoopReactive(make()))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "closed"}, "open_loop, nonreactive, reactive"),
        ({"action": "delta"}, "control, discrete, trajectory"),
        ({"observation": "sensors"}, "vector, dict, bev"),
        ({"traffic": "log"}, "faithful, idm"),
        ({"terminate_on": ["crash"]}, "at_fault_collision, offroad"),
        ({"horizon": 0}, "horizon"),
        ({"plan_steps": 0}, "plan_steps"),
        ({"plan_steps": 8.0}, "plan_steps"),
        ({"start_noise": 0.5}, "three numbers"),
        ({"modes": "reactive"}, "Unknown setting 'modes'"),
    ],
)
def test_a_wrong_setting_names_the_choices(settings, message):
    with pytest.raises(SettingsError, match=message):
        make(**settings)


@pytest.mark.parametrize(
    ("kind", "action"),
    [
        ("control", [np.nan, 0]),
        ("control", [0, 0, 0]),
        ("discrete", -1),
        ("discrete", 0.5),
        ("trajectory", np.full((40, 3), np.inf)),
        ("trajectory", np.zeros((40, 2))),
    ],
)
def test_a_meaningless_action_is_refused_and_changes_nothing(kind, action):
    env = make(action=kind)
    env.reset(seed=0)
    with pytest.raises(ValueError, match=r"[Aa]ction"):
        env.unwrapped.step(action)
    assert env.unwrapped.drive().last_step == 10


def test_wrong_resets_and_steps_say_what_to_do():
    env = make(scene())
    env.reset()
    with pytest.raises(ScenarioError, match="nowhere"):
        env.reset(options={"scenario": "nowhere"})
    with pytest.raises(SettingsError, match="scenario_id"):
        env.reset(options={"scenario_id": "scene"})
    episode(env, np.zeros((80, 2)), seed=0)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(np.zeros(2))
