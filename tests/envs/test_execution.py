"""How plans are executed: holding them, latency, controllers, candidates, headings and the rear axle."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

from olcl_gym.engine.actions import with_scores
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios import Track
from tests.helpers import TIME, control, expert, run, scene

AHEAD = 0.1 * np.arange(1, 41)  # s, of each pose of a default plan
RADIUS = 40.0  # m
LEVER = 4.5 * 1.461 / 5.176  # m from the test ego's centre to its rear axle


def straight(speed=10.0, left=0.0):
    return np.column_stack([speed * AHEAD, np.full(40, left), np.zeros(40)]).astype(np.float32)


def arc(speed=10.0):
    angles = speed * AHEAD / RADIUS
    return np.column_stack([RADIUS * np.sin(angles), RADIUS * (1 - np.cos(angles)), angles]).astype(
        np.float32
    )


def bend():
    """A scene whose ego drives a left circle at 10 m/s."""
    angles = 10 * TIME / RADIUS
    places = RADIUS * np.column_stack([np.sin(angles), 1 - np.cos(angles)])
    return scene(ego=Track(places, heading=angles), features=[], route=places)


def planning(plan, scenario=None, **settings):
    return run(scenario or scene(), lambda env: plan, action="trajectory", **settings)


def places(drive):
    return drive.ego["x"] + 1j * drive.ego["y"] + complex(*drive.scene.origin[:2])


@pytest.mark.parametrize(("seconds", "calls"), [(0.1, 80), (0.3, 27), (0.5, 16), (4.0, 2)])
def test_a_held_plan_stays_in_the_world_and_the_policy_is_not_asked_in_between(seconds, calls):
    asked = []

    def plan(env):
        asked.append(env.unwrapped.drive().last_step)
        return expert(env)

    metrics, drive = run(bend(), plan, action="trajectory", replan_every=seconds)
    assert asked == list(range(10, 90, round(seconds * 10))) and len(asked) == calls
    assert drive.last_step == 90 and metrics["ade"] < 0.1
    assert set(drive.plans.starts) <= set(asked)
    for start, states in zip(drive.plans.starts, drive.plans.states, strict=True):
        np.testing.assert_allclose(states["y"][11:13], drive.scene.log["y"][start + 1 : start + 3], atol=1e-4)


def test_a_plan_that_is_held_too_long_hits_what_replanning_avoids():
    def stop_for_what_is_near(env):
        drive = env.unwrapped.drive()
        ego = drive.ego[-1]
        gap = drive.frame(drive.last_step)["x"][0] - ego["x"]
        return straight(0.0 if gap < 25 else 10.0)

    parked = scene(Track.straight(35, 0, 0))
    for seconds, collides in (0.5, 0), (4.0, 1):
        metrics, _ = run(parked, stop_for_what_is_near, action="trajectory", replan_every=seconds)
        assert metrics["at_fault_collision"] == collides


@pytest.mark.parametrize("reward", [None, "progress", {"ade": -1.0, "collision": -1.0}])
@pytest.mark.parametrize("mode", ["nonreactive", "reactive"])
def test_a_long_step_pays_and_reports_what_its_short_steps_do(reward, mode):
    def episode(seconds):
        env = gym.make(
            "olcl/Drive-v0",
            scenarios=scene(Track.straight(32, 0, 0)),
            mode=mode,
            action="trajectory",
            replan_every=seconds,
            reward=reward,
            terminate_on=(),
            step_metrics=["min_ttc", "ade", "fde", "progress"],
        )
        env.reset(seed=0)
        steps = [env.step(straight(10.0)) for _ in range(round(8 / seconds))]
        assert steps[-1][3] and env.metadata["render_fps"] == pytest.approx(1 / seconds)
        return steps

    short, long = episode(0.1), episode(2.0)
    assert [step[4]["collision"] for step in long] == [0, 1, 0, 0]
    for number, (observation, paid, _, _, info) in enumerate(long):
        parts = short[20 * number : 20 * number + 20]
        np.testing.assert_allclose(observation, parts[-1][0], atol=1e-3)
        assert paid == pytest.approx(sum(part[1] for part in parts), abs=1e-2)
        assert paid == pytest.approx(sum(info.get("reward_terms", {"all": paid}).values()))
        for name, combine in {
            "min_ttc": min,
            "ade": np.mean,
            "progress": sum,
            "fde": lambda all: all[-1],
        }.items():
            assert info[name] == pytest.approx(combine([part[4][name] for part in parts]), abs=1e-3)


@pytest.mark.parametrize("autoreset", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_batch_that_holds_plans_gives_what_single_envs_give(autoreset):
    settings = {
        "action": "trajectory",
        "replan_every": 0.7,
        "latency": 0.2,
        "mode": "reactive",
        "reward": "progress",
    }
    fast = gym.make_vec("olcl/Drive-v0", 4, autoreset_mode=autoreset, **settings)
    slow = gym.make_vec("olcl/Drive-v0", 4, "sync", {"autoreset_mode": autoreset}, **settings)
    fast.reset(seed=3), slow.reset(seed=3)
    rng, endings = np.random.default_rng(0), 0
    for _ in range(30):
        plans = np.array([straight(rng.uniform(0, 15), rng.normal()) for _ in range(4)])
        ours, theirs = fast.step(plans), slow.step(plans)
        for one, other in zip(ours[:4], theirs[:4], strict=True):
            np.testing.assert_array_equal(one, other)
        np.testing.assert_array_equal(ours[4]["offroad"], theirs[4]["offroad"])
        endings += ours[2].sum()
    assert endings > 4


def test_max_episode_steps_counts_plans():
    _, drive = planning(straight(), replan_every=0.5, max_episode_steps=3)
    assert drive.last_step == 25


def test_a_shorter_duration_is_judged_against_that_part_of_the_log():
    metrics, drive = planning(straight(), replan_every=0.5, duration=3.2)
    assert drive.last_step == 42 and metrics["progress"] == pytest.approx(1, abs=1e-3)
    assert metrics["termination_reason"] == "log_end"
    assert planning(straight(5.0), duration=3.2, controller="perfect")[0]["progress"] == pytest.approx(
        0.5, abs=1e-3
    )
    env = gym.make("olcl/Drive-v0", scenarios=scene(), duration=2.0, step_metrics="progress")
    env.reset()
    assert env.step(np.zeros(2))[4]["progress"] == pytest.approx(1 / 20, abs=1e-4)


@pytest.mark.parametrize("latency", [0.0, 0.1, 0.7])
def test_a_late_brake_stops_the_car_later_by_speed_times_latency(latency):
    _, drive = run(scene(), control(-5.0), latency=latency)
    assert places(drive)[-1] == pytest.approx(10 * latency + 10, abs=1e-3)


@pytest.mark.parametrize(("latency", "seconds"), [(0.3, 0.1), (0.3, 0.5), (1.0, 0.5), (0.5, 0.5)])
def test_a_late_plan_is_joined_where_it_has_got_to(latency, seconds):
    """Each plan lies a further metre to the left, so the ego's place tells which one is in force."""
    made = []

    def shifting(env):
        made.append(len(made) + 1)
        return straight(left=made[-1] - places(env.unwrapped.drive())[-1].imag)

    settings = {"latency": latency, "replan_every": seconds, "controller": "perfect"}
    _, drive = run(scene(), shifting, action="trajectory", **settings)
    in_force = np.maximum((np.arange(80) - round(latency * 10)) // round(seconds * 10) + 1, 0)
    np.testing.assert_allclose(places(drive)[11:], np.arange(1, 81) + 1j * in_force, atol=1e-3)


def test_until_its_first_action_arrives_the_ego_keeps_its_speed_and_its_curve():
    for _, drive in run(bend(), control(-6.0), latency=1.0), planning(straight(0.0), bend(), latency=1.0):
        assert abs(drive.ego["y"][20] - drive.scene.log["y"][20]) < 0.15
        assert drive.ego["heading"][20] == pytest.approx(10 / RADIUS, abs=0.01)


def test_open_loop_has_no_latency_or_controller_and_scores_a_plan_every_half_second():
    plain, _ = planning(straight(8.0), mode="open_loop")
    metrics, drive = planning(
        straight(8.0), mode="open_loop", latency=1.0, replan_every=2.0, controller="perfect"
    )
    assert metrics["ade"] == plain["ade"] == pytest.approx(2 * AHEAD.mean())
    assert drive.plans.starts.tolist() == list(range(10, 90, 5))


def test_perfect_tracking_puts_the_ego_on_its_plan():
    metrics, drive = run(bend(), expert, action="trajectory", controller="perfect", replan_every=1.0)
    assert metrics["ade"] < 1e-4 and metrics["speed_error"] < 0.01
    np.testing.assert_allclose(drive.commands[10:80, 1], 1 / RADIUS, rtol=0.01)


@pytest.mark.parametrize("mode", ["nonreactive", "reactive"])
def test_the_lqr_controller_follows_a_bend_and_lags_behind_a_sudden_stop(mode):
    metrics, _ = run(bend(), expert, action="trajectory", controller="lqr", replan_every=0.5, mode=mode)
    assert 0.01 < metrics["ade"] < 0.6
    _, drive = planning(straight(0.0), controller="lqr", mode=mode)
    # It asks for 10/11 of the speed's error each second, and the brakes give a third of that at first.
    assert drive.commands[10, 0] == pytest.approx(-10 * 10 / 11 / 3, abs=1e-3)


def test_perfect_tracking_earns_nothing_by_jumping_off_the_map():
    metrics, drive = planning(straight(0.0, left=900.0), controller="perfect")
    assert metrics["offroad"] == 1 and metrics["progress"] == 0
    assert np.abs(np.diff(places(drive))).max() == pytest.approx(10, abs=1e-3)


@pytest.mark.parametrize("plan_dt", [0.1, 0.5])
def test_a_plan_without_headings_faces_along_its_path(plan_dt):
    stride = round(plan_dt * 10)
    plan = arc()[stride - 1 :: stride, :2]
    _, drive = planning(plan, bend(), headings=False, plan_dt=plan_dt, plan_steps=len(plan))
    np.testing.assert_allclose(drive.planned[0, :, 2], arc()[:, 2], atol=0.015)
    assert np.abs(places(drive) - places(planning(arc(), bend())[1])).max() < 1.0


def test_a_plan_without_headings_does_not_spin_when_it_stands_or_backs_up():
    jitter = np.random.default_rng(0).normal(0, 0.005, (40, 2)).astype(np.float32)
    for plan in jitter, straight(-1.0)[:, :2]:
        _, drive = planning(plan, scene(ego=Track.straight(0, 0, 0)), headings=False)
        assert np.abs(drive.planned[..., 2]).max() < 0.05


def test_plans_at_the_rear_axle_go_in_and_come_out_there():
    _, drive = planning(arc(), rear_axle=True)
    centres = arc()[:, 0] + 1j * arc()[:, 1] + LEVER * (np.exp(1j * arc()[:, 2]) - 1)
    np.testing.assert_allclose(drive.planned[0, :, 0] + 1j * drive.planned[0, :, 1], centres, atol=1e-4)
    for more in {}, {"candidates": 2, "plan_dt": 0.2}:
        metrics, _ = run(bend(), expert, action="trajectory", mode="open_loop", rear_axle=True, **more)
        assert metrics["ade"] < 1e-3


def test_the_best_candidate_is_driven_and_all_are_scored():
    action = with_scores([straight(left=1.0), straight(7.0), straight(10.0, left=-2.0)], [-np.inf, 2.0, 1.0])
    _, drive = planning(action, candidates=3)
    np.testing.assert_array_equal(drive.ego, planning(straight(7.0))[1].ego)
    assert drive.candidates.shape == (16, 3, 40, 3) and drive.candidate_scores[0].tolist() == [-np.inf, 2, 1]

    env = gym.make(
        "olcl/Drive-v0",
        scenarios=scene(),
        action="trajectory",
        candidates=3,
        mode="open_loop",
        metrics=["ade", "fde", "plan"],
    )
    env.reset()
    metrics = [env.step(action) for _ in range(80)][-1][4]["metrics"]
    expected = {"ade": 3 * AHEAD.mean(), "fde": 12, "min_ade": 1, "min_fde": 1}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_the_closest_candidate_is_found_in_a_turned_frame():
    env = gym.make(
        "olcl/Drive-v0", scenarios=bend(), action="trajectory", candidates=2, mode="open_loop", metrics="plan"
    )
    env.reset()
    metrics = [env.step(with_scores([straight(), arc()], [1, 0])) for _ in range(80)][-1][4]["metrics"]
    assert metrics["min_ade"] < 1e-3 and metrics["min_fde"] < 1e-3 and metrics["miss_rate"] == 1


@pytest.mark.parametrize("controller", ["default", "lqr", "perfect"])
def test_a_saved_state_holds_the_plans_that_are_on_their_way(controller):
    settings = {"action": "trajectory", "latency": 0.8, "replan_every": 0.3, "controller": controller}
    env, other = (gym.make("olcl/Drive-v0", scenarios=scene(), **settings).unwrapped for _ in range(2))
    env.reset(seed=0)
    for speed in 8, 12, 6:
        env.step(straight(speed, left=0.2))
    other.set_state(env.get_state())
    for _ in range(5):
        np.testing.assert_array_equal(env.step(straight())[0], other.step(straight())[0])
    np.testing.assert_array_equal(env.drive().planned, other.drive().planned)
    with pytest.raises(SettingsError, match="other settings"):
        gym.make("olcl/Drive-v0", scenarios=scene(), action="trajectory").unwrapped.set_state(env.get_state())


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_gymnasium_accepts_an_env_with_all_of_these():
    settings = {"candidates": 3, "headings": False, "rear_axle": True, "replan_every": 0.5, "latency": 0.1}
    check_env(gym.make("olcl/Drive-v0", action="trajectory", **settings).unwrapped, skip_render_check=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"replan_every": 0.25}, "multiple of 0.1 s from 0.1 to 4"),
        ({"replan_every": 5}, "from 0.1 to 4"),
        ({"replan_every": "1"}, "replan_every must be"),
        ({"latency": -0.1}, "latency must be"),
        ({"latency": float("nan")}, "latency must be"),
        ({"replan_every": 2.0, "plan_steps": 10}, "too short"),
        ({"controller": "pid"}, "lqr"),
        ({"candidates": 0}, "candidates"),
        ({"headings": "no"}, "True or False"),
        ({"action": "control", "replan_every": 0.5}, 'needs action="trajectory"'),
        ({"action": "control", "controller": "lqr"}, 'needs action="trajectory"'),
    ],
)
def test_settings_that_mean_nothing_are_refused(settings, message):
    with pytest.raises(SettingsError, match=message):
        gym.make("olcl/Drive-v0", **{"action": "trajectory"} | settings)


def test_a_candidate_without_a_score_is_refused():
    with pytest.raises(ValueError, match="score of a candidate plan is NaN"):
        planning(with_scores([straight(), straight()], [np.nan, 1]), candidates=2)
    with pytest.raises(ValueError, match="K scores"):
        with_scores([straight(), straight()], [1.0])
