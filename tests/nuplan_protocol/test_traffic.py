"""nuPlan's IDM traffic on hand-made roads. `test_against_devkit` compares it with the devkit's own."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import shapely

from olcl_gym.scenarios import Feature, FeatureKind, Light, LightState, ObjectKind, Track
from olcl_gym.sim.nuplan_traffic import box_distance
from tests.helpers import box, control, road, run, scene, track_states

REACTIVE = {"mode": "reactive", "traffic": "nuplan"}
ASIDE = Track.straight(30, -20)  # an ego that is in nobody's way


def drive(*others, ego=ASIDE, policy=None, **parts):
    return run(scene(*others, ego=ego, **parts), policy, **REACTIVE)[1]


def path(drive, track=1):
    """One track's states after the start."""
    return np.array([state for step, state in track_states(drive, track).items() if step > 10])


def lane(points, **more):
    return Feature(FeatureKind.LANE_STREET, points, **more)


def fork(linked=True):
    """Lane 0 ends at x = 30, where lane 1 turns left and lane 2 goes straight on."""
    angles = np.linspace(0, np.pi / 2, 30)
    turn = [*np.column_stack([30 + 20 * np.sin(angles), 20 - 20 * np.cos(angles)]), (50, 300)]
    return [lane([(-50, 0), (30, 0)], leads_to=[1, 2] * linked), lane(turn), lane([(30, 0), (400, 0)])]


def light(lane, *states, change=91, x=30):
    return Light(lane, (x, 0), np.where(np.arange(91) < change, states[0], states[-1]))


@pytest.mark.parametrize(("limit", "desired"), [(np.nan, 10), (6, 6)])
def test_a_free_driver_is_snapped_to_its_lane_and_follows_idm(limit, desired):
    states = path(drive(Track.straight(0, 1.2, 3, heading=0.2), features=road(speed_limit=limit)))
    x, speed, expected = 0.0, 3.0, []
    for _ in range(80):
        wanted_gap = 1 + 1.5 * speed + speed**2 / (2 * np.sqrt(2))
        x, speed = (
            x + speed / 10,
            speed + (1 - (speed / desired) ** 4 - (wanted_gap / (697.75 - x)) ** 2) / 10,
        )
        expected.append((x, 0, 0, speed))
    assert np.array(states[["x", "y", "heading", "vx"]].tolist()) == pytest.approx(
        np.array(expected), abs=1e-3
    )


def test_who_is_driven_who_is_replayed_and_who_is_left_out():
    others = {
        "driven": Track.straight(0, 0, 5, valid=np.arange(91) < 20),
        "overlapping": Track.straight(2, 1, 5),
        "parked": Track.straight(60, 4),
        "late": Track.straight(-30, 0, 5, valid=np.arange(91) > 10),
        "far": Track.straight(140, 0, 5),
        "overhead": Track(np.tile([50.0, 0, 9], (91, 1)), heading=0.0),
        "cyclist": Track.straight(20, 0, 5, kind=ObjectKind.CYCLIST),
        "walker": Track.straight(20, 5, 1, kind=ObjectKind.PEDESTRIAN, valid=np.arange(91) > 40),
        "cone": Track.straight(30, -5, kind=ObjectKind.OTHER),
    }
    driven = drive(*others.values())
    steps = {name: len(path(driven, track)) for track, name in enumerate(others, 1)}
    assert steps == dict.fromkeys(others, 0) | {"driven": 80, "walker": 50, "cone": 80}
    assert path(driven, 8)["x"] == pytest.approx(others["walker"].position[41:, 0])


def test_a_queue_stops_behind_a_braking_ego():
    queue = scene(Track.straight(-30, 0, 10), Track.straight(-60, 0, 10))
    metrics, driven = run(queue, control(-4), **REACTIVE)
    assert run(queue, control(-4))[0]["collision"] == 1
    assert metrics["collision"] == 0
    assert path(driven, 2)["x"][-1] + 4.5 < path(driven)["x"][-1] < driven.ego["x"][-1] - 4.5


def test_drivers_brake_no_harder_than_2_m_s2_even_if_they_crash():
    metrics, driven = run(scene(Track.straight(-8, 0, 10)), control(-6), **REACTIVE)
    assert (metrics["collision"], metrics["at_fault_collision"]) == (1, 0)
    assert np.diff(path(driven)["vx"]).min() == pytest.approx(-0.2, abs=1e-4)


@pytest.mark.parametrize(("height", "stops"), [(0.8, True), (9, False)])
def test_a_driver_waits_for_a_pedestrian_unless_on_a_bridge(height, stops):
    walker = Track(np.tile([20, 0.5, height], (91, 1)), heading=0.0, kind=ObjectKind.PEDESTRIAN)
    assert (path(drive(Track.straight(0, 0, 5), walker))["x"][-1] < 17) == stops


@pytest.mark.parametrize("linked", [True, False])
def test_drivers_take_the_straightest_lane_that_their_light_allows(linked):
    car = Track.straight(0, 0, 8)
    assert path(drive(car, features=fork(linked)))[["x", "y"]][-1].tolist() == pytest.approx((74, 0), abs=3)
    turned = path(drive(car, features=fork(linked), lights=[light(2, LightState.STOP)]))
    assert turned[["x", "heading"]][-1].tolist() == pytest.approx((50, np.pi / 2), abs=0.05)
    assert 0 <= np.diff(turned["heading"]).min() <= np.diff(turned["heading"]).max() < 0.1


@pytest.mark.parametrize(
    ("states", "passes"),
    [
        ([LightState.GO], True),
        ([LightState.FLASHING_STOP], True),
        ([LightState.STOP], False),
        ([LightState.CAUTION], False),
        ([LightState.UNKNOWN], False),
        ([LightState.STOP, LightState.GO], True),
        ([LightState.GO, LightState.STOP], False),
        ([LightState.GO, LightState.CAUTION], True),
    ],
)
def test_a_lane_is_chosen_only_on_green_and_given_up_only_on_red(states, passes):
    lights = [light(each, *states, change=20) for each in (1, 2)]
    front = path(drive(Track.straight(5, 0, 5), features=fork(), lights=lights))["x"][-1] + 2.25
    assert front > 40 if passes else 22 < front < 30


def test_a_light_in_the_middle_of_a_lane_stops_drivers_there():
    lights = [light(2, LightState.STOP, x=50)]
    assert 40 < path(drive(Track.straight(20, 0, 5), features=fork(), lights=lights))["x"][-1] < 47.75


def test_a_dead_end_stops_even_a_driver_who_is_too_fast():
    states = path(drive(Track.straight(0, 0, 15), features=[lane([(-50, 0), (20, 0)])]))
    assert (states["x"].max(), states["vx"][-1]) == pytest.approx((20, 0), abs=0.1)


def test_a_link_to_a_lane_that_lies_elsewhere_is_a_dead_end():
    lanes = [lane([(-50, 0), (20, 0)], leads_to=[1]), lane([(50, 10), (200, 10)])]
    assert path(drive(Track.straight(0, 0, 5), features=lanes))["x"].max() < 20


def test_a_lane_that_swerves_later_is_not_the_straightest():
    swerving = lane([(30, 0), (40, 0), (50, 4), (60, 4), (200, 4)])
    lanes = [fork()[0], swerving, fork()[2]]
    assert np.abs(path(drive(Track.straight(0, 0, 8), features=lanes))["y"]).max() == 0


def test_a_loop_of_tiny_lanes_and_a_map_without_lanes_are_driven():
    ring = 10 * np.exp(2j * np.pi * np.arange(101) / 100)
    ring = np.column_stack([ring.real, ring.imag])
    lanes = [lane(ring[index : index + 2], leads_to=[(index + 1) % 100]) for index in range(100)]
    states = path(drive(Track.straight(10, 0.2, 3, heading=np.pi / 2), features=lanes))
    assert np.hypot(states["x"], states["y"]) == pytest.approx(10, abs=0.01)
    assert np.unwrap(states["heading"])[-1] > 4
    assert not len(path(drive(Track.straight(0, 0, 5), features=[])))


def test_box_distance_is_shapelys():
    rng = np.random.default_rng(0)
    for _ in range(200):
        boxes = [box(*rng.uniform(-5, 5, 3), *rng.uniform(0.3, 8, 2)) for _ in range(2)]
        shapes = []
        for each in boxes:
            corners = (
                np.array([1, -1, -1, 1]) * each["length"] + 1j * np.array([1, 1, -1, -1]) * each["width"]
            )
            corners = each["x"] + 1j * each["y"] + corners / 2 * np.exp(1j * each["heading"])
            shapes.append(shapely.Polygon(np.column_stack([corners.real, corners.imag])))
        assert box_distance(*boxes) == pytest.approx(shapely.distance(*shapes), abs=1e-4)


def play(env, steps):
    return np.array([env.step(np.array([-0.2, 0.0], np.float32))[0] for _ in range(steps)])


@pytest.mark.parametrize("record", [True, False])
def test_a_saved_state_or_a_copy_goes_on_alike(scenes, record):
    first, second = (
        gym.make("olcl/Drive-v0", scenarios=scenes, terminate_on=(), record=record, **REACTIVE).unwrapped
        for _ in range(2)
    )
    first.reset(seed=1)
    second.reset(seed=2)
    play(first, 25)
    state, twin = pickle.loads(pickle.dumps(first.get_state())), copy.deepcopy(first)
    expected, whole = play(first, 30), first.drive()
    second.set_state(state)
    for env in second, twin:
        assert np.array_equal(play(env, 30), expected)
        assert env.drive().states.tobytes() == whole.states.tobytes()
    assert len(whole.frame(whole.last_step)) > 0


def test_a_batch_on_threads_equals_single_envs_across_episodes(scenes):
    settings = {"scenarios": scenes, "max_episode_steps": 12, "terminate_on": (), **REACTIVE}
    batch, single = (
        gym.make_vec("olcl/Drive-v0", 130, threads=2, **settings),
        gym.make("olcl/Drive-v0", **settings),
    )
    batch.reset(seed=0)
    single.reset(seed=129)
    actions = np.tile(np.array([-0.2, 0.0], np.float32), (130, 1))
    for _ in range(4):
        assert np.array_equal([batch.step(actions)[0][-1] for _ in range(12)], play(single, 12))
        assert np.array_equal(batch.step(actions)[0][-1], single.reset()[0])
    batch.close()
