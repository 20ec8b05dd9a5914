"""What every backend must do. Expected values are closed forms, or the log.

Bench2Drive's replay has only open loop, so it joins the tests that take `replay`.
"""

import functools
import gzip
import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import olcl_gym
from olcl_gym.agents.adapters import as_policy
from olcl_gym.conventions import MODES, START_STEP
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios import Track
from olcl_gym.wrappers import ClosedLoopReactive, OpenLoopReplay, RecordMetrics
from tests.backends.waymax.scenes import path_of, require_waymax, road

ENV_IDS = {"builtin": "olcl/Drive-v0", "waymax": "olcl/Waymax-v0"}
pytestmark = pytest.mark.filterwarnings("ignore:Clips are being read without")
BRAKE, COAST = np.float32([-0.5, 0]), np.float32([0, 0])


@pytest.fixture(params=ENV_IDS)
def backend(request):
    if request.param == "waymax":
        require_waymax()
    return request.param


@pytest.fixture
def make(backend):
    return lambda *scenarios, **settings: gym.make(ENV_IDS[backend], scenarios=list(scenarios), **settings)


@pytest.fixture(params=[*ENV_IDS, "bench2drive"])
def replay(request, tmp_path, monkeypatch):
    """Makes open-loop envs of two episodes that go straight at 10 m/s: "long" for 8 s, "short" for 3 s."""
    if request.param == "waymax":
        require_waymax()
    if request.param == "bench2drive":
        monkeypatch.delenv("CARLA_ROOT", raising=False)
        scenarios = [straight_clip(tmp_path / "long", 81), straight_clip(tmp_path / "short", 31)]
    else:
        scenarios = [followed("long"), followed("short", 41)]
    id = ENV_IDS.get(request.param, "olcl/Bench2Drive-v0")
    make = functools.partial(gym.make, id, scenarios=scenarios, mode="open_loop", horizon=4.0)
    make.backend, make.scenarios = request.param, scenarios
    return make


def straight_clip(folder, frames):
    """A clip in the data set's layout, with a car 20 m behind the ego."""

    def car(kind, id, x):
        place = {"location": [x, 0, 0], "center": [x, 0, 0.75], "rotation": [0, 0, 0], "speed": 10.0}
        return {"class": kind, "id": id, "type_id": "vehicle.any", "extent": [2.25, 1, 0.75], **place}

    (folder / "anno").mkdir(parents=True)
    for frame in range(frames):
        places = {"x": frame - 1.4, "x_command_near": frame + 5, "x_command_far": 200}
        annotation = places | {"y" + name[1:]: 0 for name in places} | {"command_near": 4, "command_far": 4}
        annotation["bounding_boxes"] = [car("ego_vehicle", "1", frame), car("vehicle", "2", frame - 20)]
        (folder / f"anno/{frame:05}.json.gz").write_bytes(gzip.compress(json.dumps(annotation).encode()))
    return folder


def followed(id="followed", steps=91):
    """A car 20 m behind the ego at the same speed, and one parked clear of both."""
    return road(
        id, [Track.straight(-20, 0, 10, steps=steps), Track.straight(30, -4, steps=steps)], steps=steps
    )


def finish(env, action, scenario=None):
    """Every step's results. `action` is constant, or None for the expert's."""
    env.reset(seed=0, options={"scenario": scenario})
    results = []
    while not results or not any(results[-1][2:4]):
        results.append(env.step(env.unwrapped.expert_action() if action is None else action))
    return results


@pytest.mark.parametrize("mode", MODES)
def test_gymnasium_accepts_the_env(backend, mode):
    check_env(gym.make(ENV_IDS[backend], mode=mode).unwrapped, skip_render_check=True)


def test_spaces_and_first_observation_are_the_same_in_every_mode_and_backend(make):
    reference = gym.make("olcl/Drive-v0", scenarios=[followed()])
    for env in make(followed()), OpenLoopReplay(make(followed())), ClosedLoopReactive(make(followed())):
        assert (env.action_space, env.observation_space) == (
            reference.action_space,
            reference.observation_space,
        )
        np.testing.assert_array_equal(env.reset(seed=0)[0], reference.reset(seed=0)[0])


@pytest.mark.parametrize("mode", ["nonreactive", "reactive"])
def test_the_ego_is_a_bicycle(make, mode):
    env = make(road("empty"), mode=mode, terminate_on=())
    finish(env, np.float32([1 / 6, 0]))
    assert env.unwrapped.drive().ego["x"][-1] == pytest.approx(10 * 8 + 0.5 * 8**2, abs=0.01)
    finish(env, np.float32([0, 0.01 / 0.3]))
    assert env.unwrapped.drive().ego["heading"][-1] == pytest.approx(0.01 * 80, abs=1e-3)


def test_braking_ends_at_standstill(make):
    env = make(road("empty"))
    finish(env, BRAKE)
    ego = env.unwrapped.drive().ego
    assert ego["x"][50:] == pytest.approx(10**2 / (2 * 3), abs=0.02)
    assert np.abs(ego["vx"][50:]).max() < 1e-5


@pytest.mark.parametrize("action", ["control", "discrete", "trajectory"])
def test_expert_actions_follow_the_log(make, action):
    env = RecordMetrics(make(followed(), action=action))
    assert finish(env, None)[-1][4]["metrics"]["ade"] < 0.05


def test_open_loop_envs_pass_gymnasiums_checker_with_the_shared_spaces(replay):
    env, reference = replay(), gym.make("olcl/Drive-v0", scenarios=[followed()])
    assert (env.action_space, env.observation_space) == (reference.action_space, reference.observation_space)
    check_env(env.unwrapped, skip_render_check=True)


def test_open_loop_scores_the_action_and_never_applies_it(replay):
    env = RecordMetrics(replay())
    steps = finish(env, np.float32([1 / 6, 0]), "long")
    ego = env.unwrapped.drive().ego[START_STEP:]
    assert (len(steps), *steps[-1][2:4]) == (80, False, True)
    assert ego["x"] - ego["x"][0] == pytest.approx(np.arange(81), abs=1e-3)
    assert steps[-1][4]["metrics"]["ade"] == pytest.approx(
        np.mean(0.5 * (np.arange(1, 41) / 10) ** 2), abs=0.01
    )


def test_open_loop_pays_minus_a_plans_error(replay):
    env = replay(action="trajectory")
    beside = np.float32([(ahead, 2, 0) for ahead in range(1, 41)])
    assert [step[1] for step in finish(env, beside, "long")] == pytest.approx([-2] * 80, abs=1e-3)
    assert [step[1] for step in finish(env, None, "short")] == pytest.approx([0] * 30, abs=1e-3)


def test_open_loop_episodes_do_not_depend_on_earlier_ones_or_on_actions(replay):
    env = replay()
    first, _, again = (finish(env, *each) for each in [(BRAKE, "short"), (BRAKE, "long"), (COAST, "short")])
    np.testing.assert_array_equal([step[0] for step in first], [step[0] for step in again])


def test_open_loop_draws_pictures_and_refuses_bad_actions(replay):
    env = replay(render_mode="rgb_array")
    env.reset(seed=0)
    assert env.render().dtype == np.uint8 and env.render().std() > 0
    with pytest.raises(ValueError, match="finite"):
        env.step(np.float32([np.nan, 0]))


def test_evaluate_gives_the_same_rows_and_statuses_in_open_loop(replay):
    policies = {
        "batched": as_policy(lambda seen: np.tile([1 / 6, 0], (len(seen), 1)), batched=True),
        "raises": lambda observation: 1 / 0,
        "too far": as_policy(lambda observation: np.full((40, 3), 1e300), action="trajectory"),
    }
    results = olcl_gym.evaluate(policies, replay.scenarios[0], backend=replay.backend, modes="open_loop")
    episodes = results.episodes
    assert episodes["status"].tolist() == ["ok", "ok", "policy_error", "invalid_action"]
    assert episodes["plan_source"][:2].tolist() == ["trajectory", "rollout"]
    assert episodes["ade"][:2].tolist() == pytest.approx(
        [0, np.mean(0.005 * np.arange(1, 41) ** 2)], abs=0.01
    )


def test_a_replayed_follower_hits_a_braking_ego_and_a_reactive_one_stops(make):
    replayed, reactive = RecordMetrics(make(followed())), RecordMetrics(ClosedLoopReactive(make(followed())))
    metrics = finish(replayed, BRAKE)[-1][4]["metrics"]
    assert (metrics["collision"], metrics["at_fault_collision"], metrics["traffic_ade"]) == (1, 0, 0)
    assert finish(reactive, BRAKE)[-1][4]["metrics"]["collision"] == 0
    drive = reactive.unwrapped.drive()
    follower, parked = path_of(drive, 1), path_of(drive, 2)
    assert 4.5 < drive.ego["x"][-1] - follower["x"][-1] < 9
    assert np.diff(follower["x"]).min() > -1e-4 and np.diff(follower["vx"]).min() > -0.81
    assert (parked["x"] == 30).all()


def test_reactive_traffic_keeps_to_the_log_until_disturbed(make):
    env = RecordMetrics(ClosedLoopReactive(make(followed())))
    assert finish(env, COAST)[-1][4]["metrics"]["traffic_ade"] == 0


def test_a_traffic_policy_drives_the_others(make):
    env = ClosedLoopReactive(make(followed()), traffic=lambda view: view.others)
    finish(env, COAST)
    assert (path_of(env.unwrapped.drive(), 1)["x"] == -20).all()
    assert env.unwrapped.drive().ego["x"][-1] == pytest.approx(80, abs=0.01)


def test_failures_terminate_and_the_end_of_the_log_truncates(make):
    env = make(road("blocked", [Track.straight(30, 0)]), road("empty"), road("long", steps=199))
    crash = finish(env, COAST, "blocked")
    assert (len(crash), crash[-1][2], crash[-1][4]["at_fault_collision"]) == (26, True, 1)
    stray = finish(env, np.float32([0, 0.1]), "empty")
    assert (stray[-1][2], stray[-1][4]["offroad"]) == (True, 1)
    long = finish(env, COAST, "long")
    assert (len(long), *long[-1][2:4]) == (188, False, True)


def test_episodes_do_not_depend_on_earlier_ones(make):
    env = make(followed(), followed("long", 300), mode="reactive")
    first, _, again = (finish(env, BRAKE, id) for id in ("followed", "long", "followed"))
    np.testing.assert_allclose([step[0] for step in first], [step[0] for step in again], atol=1e-4)


@pytest.mark.parametrize("mode", MODES)
def test_the_vector_env_gives_what_single_envs_give(backend, mode):
    settings = {"scenarios": [followed(), followed("short", 40), road("blocked", [Track.straight(15, 0)])]}
    settings |= {"mode": mode, "start_noise": (0.5, 0.02, 1.0)}
    batch = gym.make_vec(ENV_IDS[backend], 3, **settings)
    singles = gym.make_vec(ENV_IDS[backend], 3, "sync", **settings)
    np.testing.assert_array_equal(batch.reset(seed=1)[0], singles.reset(seed=1)[0])
    for actions in np.random.default_rng(0).normal([-0.2, 0], [0.2, 0.01], (120, 3, 2)).astype(np.float32):
        for got, expected in zip(batch.step(actions)[:4], singles.step(actions)[:4], strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-3)


def test_pictures_show_the_moving_world(make):
    env = make(followed(), mode="reactive", render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    env.step(BRAKE)
    assert before.dtype == np.uint8 and (env.render() != before).any()


def test_bad_input_is_refused(make):
    with pytest.raises(SettingsError, match=r"Unknown traffic 'idn'.*faithful"):
        make(followed(), traffic="idn")
    env = make(followed())
    env.reset(seed=0)
    with pytest.raises(ValueError, match="finite"):
        env.step(np.float32([np.nan, 0]))


def test_evaluate_runs_every_mode(backend):
    episodes = olcl_gym.evaluate(["brake"], [followed()], backend=backend).episodes
    episodes = episodes[episodes["policy"] == "brake"].set_index("mode")
    assert (episodes["status"] == "ok").all()
    assert episodes["collision"][["nonreactive", "reactive"]].tolist() == [1, 0]
    assert not episodes.columns.str.startswith("waymax").any()
