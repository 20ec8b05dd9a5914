"""Reactive traffic, on the faults that users of other simulators report."""

import numpy as np
import pytest

from olcl_gym.errors import SettingsError
from olcl_gym.kernels.geometry import footprints_overlap
from olcl_gym.scenarios import Light, LightState, Track
from tests.helpers import TIME, along_x, control, expert, run, scene, track_states

STANDING = Track.straight(0, 0)
both_models = pytest.mark.parametrize("traffic", ["faithful", "idm"])


def speed(state):
    return np.hypot(state["vx"], state["vy"])


def test_traffic_keeps_to_the_log_behind_the_logged_ego_however_close():
    metrics, _ = run(scene(Track.straight(-6, 0, 10)), expert, mode="reactive")
    assert (metrics["collision"], metrics["traffic_ade"]) == (0, 0)


@both_models
def test_only_a_replayed_follower_hits_a_braking_ego(traffic):
    queue = scene(*(Track.straight(-15 * place, 0, 10) for place in (1, 2, 3)))
    replayed, _ = run(queue, control(-5))
    reacting, drive = run(queue, control(-5), mode="reactive", traffic=traffic)
    assert (replayed["collision"], replayed["at_fault_collision"], reacting["collision"]) == (1, 0, 0)
    ends = [drive.ego["x"][90], *(track_states(drive, track)[90]["x"] for track in (1, 2, 3))]
    assert np.all((-np.diff(ends) > 4.5) & (-np.diff(ends) < 9))


@both_models
def test_a_follower_looks_past_the_end_of_its_log(traffic):
    follower = Track.straight(-60, 0, 20, valid=np.arange(91) <= 30)
    metrics, drive = run(scene(follower), control(-6), mode="reactive", traffic=traffic)
    last = track_states(drive, 1)[90]
    assert metrics["collision"] == 0
    assert speed(last) < 0.5
    assert 4.5 < drive.ego["x"][90] - last["x"] < 9


@both_models
def test_a_car_off_the_lane_centre_never_jumps(traffic):
    _, drive = run(scene(Track.straight(-15, 1.2, 10)), control(-3), mode="reactive", traffic=traffic)
    states = np.array(list(track_states(drive, 1).values()))
    assert states["y"] == pytest.approx(1.2, abs=1e-4)
    assert np.diff(states["x"]) == pytest.approx(0.05 * (states["vx"][1:] + states["vx"][:-1]), abs=0.02)
    assert states["vx"][-1] < 0.5


@both_models
def test_a_parked_car_stays_parked_and_holds_nobody_up(traffic):
    parked, passing = Track.straight(60, 2.5), Track.straight(20, 0, 10)
    _, drive = run(scene(parked, passing), control(-3), mode="reactive", traffic=traffic)
    assert {(state["x"], state["y"]) for state in track_states(drive, 1).values()} == {(60, 2.5)}
    assert track_states(drive, 2)[80]["x"] == pytest.approx(90, abs=0.1)


def test_an_ego_at_the_kerb_disturbs_nobody():
    passing = Track.straight(-30, 2.5, 12)
    assert run(scene(passing), control(-3), mode="reactive")[0]["traffic_ade"] == 0


def test_two_cars_that_reach_a_merge_together_take_turns():
    x = 12 * TIME + 20
    ramp = Track(np.column_stack([x - 1, np.clip((x - 70) * 0.12, -4, 0)]))
    _, drive = run(scene(along_x(x), ramp, ego=STANDING), mode="reactive", traffic="idm")
    first, second = track_states(drive, 1), track_states(drive, 2)
    assert not any(footprints_overlap(first[step], second[step]) for step in first.keys() & second.keys())
    assert min(first[80]["x"], second[80]["x"]) > 75


def test_crossing_traffic_waits_for_an_ego_that_stops_in_its_way():
    crossing = scene(Track.straight(16, -50, 10, np.pi / 2))
    assert run(crossing, control(-3))[0]["collision"] == 1
    assert run(crossing, control(-3), mode="reactive")[0]["collision"] == 0


def test_a_delayed_car_catches_up_without_passing_its_log():
    long_scene = scene(Track.straight(-12, 0, 10, steps=250), ego=Track.straight(0, 0, 10, steps=250))

    def dawdle_then_hurry(env):
        step = env.unwrapped.drive().last_step
        return control(-3 if step < 25 else 2 if step < 70 else 0)(env)

    _, drive = run(long_scene, dawdle_then_hurry, mode="reactive")
    lag = np.array([step - 22 - state["x"] for step, state in track_states(drive, 1).items()])
    assert lag.max() > 3
    assert lag.min() > -1e-3
    assert lag[-1] == pytest.approx(0, abs=1e-3)
    assert max(map(speed, track_states(drive, 1).values())) <= 12.01


def test_a_delayed_car_stops_for_a_light_that_its_log_passed_on_green():
    light = Light(0, (35, 0), np.where(np.arange(91) < 62, LightState.GO, LightState.STOP))

    def pause_then_run_the_light(env):
        return control(-5 if env.unwrapped.drive().last_step < 30 else 4)(env)

    _, drive = run(
        scene(Track.straight(-12, 0, 10), lights=[light]), pause_then_run_the_light, mode="reactive"
    )
    assert drive.ego["x"][90] > 60
    assert 20 < track_states(drive, 1)[90]["x"] < 35


def test_nobody_appears_inside_the_ego():
    arrival = scene(Track.straight(9, 0, valid=np.arange(91) >= 50))
    assert run(arrival, control(-6))[0]["collision"] == 1
    assert run(arrival, control(-6), mode="reactive")[0]["collision"] == 0


def test_a_users_traffic_policy_moves_the_others():
    def freeze(view):
        view.others["vx"] = 0
        return view.others

    metrics, _ = run(scene(Track.straight(30, 0, 10)), mode="reactive", traffic=freeze)
    assert metrics["first_collision_step"] == 36  # 25.5 m between bumpers, at 10 m/s
    assert metrics["traffic_ade"] == pytest.approx(40.5)


@pytest.mark.parametrize(("field", "value"), [("x", np.nan), ("track", 7), ("track", 0), ("kind", 9)])
def test_a_traffic_policys_nonsense_is_refused(field, value):
    def spoil(view):
        view.logged[field] = value
        return view.logged

    with pytest.raises(SettingsError, match="traffic policy"):
        run(scene(Track.straight(30, 0, 10)), mode="reactive", traffic=spoil)
