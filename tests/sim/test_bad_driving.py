"""Bad driving is named as such, and earns no reward, progress or success."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest

from olcl_gym.agents.baselines import baseline
from olcl_gym.conventions import DT
from olcl_gym.metrics.reward_presets import PRESETS
from olcl_gym.scenarios import Feature, FeatureKind, Light, LightState, ObjectKind, Track, open_scenarios
from tests.helpers import TIME, along_x, control, expert, road, run, scene, track_states

REWARDS = [None, *PRESETS]
LANE = 3.5


def lane(y, start=-100, end=700, **more):
    return Feature(FeatureKind.LANE_STREET, [(start, y), (end, y)], **more)


def edges(half_width=14):
    return road(half_width)[1:]


def walker(x, y, speed, heading=np.pi / 2):
    points = np.array([x, y]) + speed * TIME[:, None] * [np.cos(heading), np.sin(heading)]
    return Track(points, heading=heading, kind=ObjectKind.PEDESTRIAN, size=(0.6, 0.6, 1.8))


def hold_lane(y, speed=None):
    """A policy that moves over to this y, and keeps a speed or its own."""

    def act(env):
        ego = env.unwrapped.drive().ego[-1]
        now = np.hypot(ego["vx"], ego["vy"])
        wanted = np.clip((y - ego["y"]) / max(now, 4), -0.4, 0.4)
        return control(
            0 if speed is None else 2 * (speed - now), (wanted - ego["heading"]) * 4 / max(now, 4)
        )(env)

    return act


def earned(scenario, policy, reward, **settings):
    """The return, the return at a discount of 0.98, and whether the episode was a success."""
    env = gym.make("olcl/Drive-v0", scenarios=scenario, reward=reward, **settings)
    env.reset(seed=0)
    rewards, done = [], False
    while not done:
        _, paid, terminated, truncated, info = env.step(policy(env))
        rewards.append(paid)
        done = terminated or truncated
    return sum(rewards), float(rewards @ 0.98 ** np.arange(len(rewards))), info["is_success"]


def transformed(scenario, matrix):
    """The scene with every position, velocity and direction put through a (3, 3) matrix."""
    matrix, tracks, lights = np.array(matrix, np.float32), scenario.tracks, scenario.lights
    facing = np.stack([np.cos(tracks.heading), np.sin(tracks.heading)], -1) @ matrix[:2, :2].T
    points = scenario.road_map.points @ matrix.T
    if np.linalg.det(matrix) < 0:  # the road stays on the left of its edges
        for feature in np.flatnonzero(scenario.road_map.kinds == FeatureKind.EDGE_BOUNDARY):
            line = slice(*scenario.road_map.starts[feature : feature + 2])
            points[line] = points[line][::-1].copy()
    replace = dataclasses.replace
    return replace(
        scenario,
        tracks=replace(
            tracks,
            position=tracks.position @ matrix.T,
            velocity=tracks.velocity @ matrix[:2, :2].T,
            heading=np.arctan2(facing[..., 1], facing[..., 0]),
        ),
        road_map=replace(scenario.road_map, points=points),
        lights=replace(lights, stop_points=lights.stop_points @ matrix.T),
        route=replace(scenario.route, points=scenario.route.points @ matrix.T),
    )


def tilted(scenario, grade):
    return transformed(scenario, [[1, 0, 0], [0, 1, 0], [grade, 0, 1]])


@pytest.mark.parametrize("speed", [5, 14, 30, 60])
def test_running_over_a_pedestrian_is_the_egos_fault_at_any_phase(speed):
    for distance in np.linspace(20, 20 + speed * DT, 8):
        crossing = walker(distance, -1.4 * (distance - 2.55) / speed, 1.4)
        metrics, _ = run(scene(crossing, ego=Track.straight(0, 0, speed)), terminate_on="at_fault_collision")
        assert metrics["at_fault_collision"] == 1
        assert metrics["first_collision_step"] == 10 + np.ceil((distance - 2.55) / (speed * DT))


@pytest.mark.parametrize("speed", [25, 50])
def test_a_head_on_crash_is_seen_and_blamed(speed):
    for distance in np.linspace(60, 70, 8):
        oncoming = Track.straight(distance, 0, speed, heading=np.pi)
        assert run(scene(oncoming, ego=Track.straight(0, 0, speed)))[0]["at_fault_collision"] == 1


def test_being_hit_from_behind_is_no_fault_at_any_speed_and_no_licence_to_ram():
    for distance in np.linspace(40, 46, 6):
        metrics, _ = run(scene(Track.straight(-distance, 0, 70)))
        assert (metrics["collision"], metrics["at_fault_collision"]) == (1, 0)
    # It drives through the ego from behind, and then stands 60 m down the road.
    metrics, _ = run(scene(along_x(np.minimum(-15 + 25 * TIME, 60))))
    assert metrics["first_collision_step"] < 20
    assert metrics["first_at_fault_step"] == 66


def left_turn():
    """30 m straight on, then a quarter circle of 12 m, at 8 m/s."""

    def at(arc):
        angle = np.clip((arc - 30) / 12, 0, np.pi / 2)
        beyond = np.maximum(arc - 30 - 6 * np.pi, 0)
        return np.column_stack([np.minimum(arc, 30) + 12 * np.sin(angle), 12 - 12 * np.cos(angle) + beyond])

    route = at(np.arange(-20.0, 150))
    return scene(
        ego=Track(at(8 * TIME)), features=[lane(0), Feature(FeatureKind.LANE_STREET, route)], route=route
    )


@pytest.mark.parametrize("reward", REWARDS)
def test_missing_the_turn_earns_only_the_way_up_to_it(reward):
    straight, logged = (earned(left_turn(), policy, reward) for policy in (control(), expert))
    assert straight[0] < 0.65 * logged[0]
    assert (straight[2], logged[2]) == (False, True)


def test_progress_stops_where_the_ego_leaves_the_route():
    straight, logged = run(left_turn())[0], run(left_turn(), expert)[0]
    assert (straight["off_route"], logged["off_route"]) == (1, 0)
    assert 30 / 64 <= straight["progress"] <= 0.55
    assert logged["progress"] == pytest.approx(1, abs=0.01)


def test_a_parallel_lane_is_on_the_route_but_a_road_behind_a_kerb_is_not():
    lanes = [lane(0), lane(LANE), lane(2 * LANE), *edges()]
    metrics, _ = run(scene(features=lanes), hold_lane(2 * LANE))
    assert metrics["off_route"] == 0 and metrics["progress"] > 0.97
    island = Feature(FeatureKind.EDGE_MEDIAN, [(50, 3), (50, 4), (700, 4), (700, 3), (50, 3)])
    metrics, _ = run(scene(features=[*lanes, island]), hold_lane(2 * LANE))
    assert (metrics["off_route"], metrics["offroad"]) == (1, 0)
    assert metrics["progress"] == pytest.approx(50 / 80, abs=0.02)


def waiting_at(line, speed=10):
    """A logged ego that brakes evenly to a stop 3 m before a line."""
    seconds = 2 * (line - 3) / speed
    time = np.minimum(TIME, seconds)
    return along_x(speed * time - np.where(time > 0, 0.5 * speed / seconds * time**2, 0))


def three_lanes(*states, line=35, ego=None):
    lanes = [lane(place * LANE, id=place) for place in range(3)]
    lights = [Light(place, (line, place * LANE), state) for place, state in enumerate(states)]
    return scene(ego=ego or waiting_at(line), features=[*lanes, *edges()], lights=lights)


RED, GREEN = LightState.STOP, LightState.GO


@pytest.mark.parametrize(
    ("states", "y", "runs"),
    [
        ((RED, RED, RED), 2 * LANE, 1),
        ((RED, RED, RED), 1.5 * LANE, 1),
        ((RED, RED, RED), -2 * LANE, 1),  # round the lanes, over the shoulder
        ((GREEN, GREEN, RED), 2 * LANE, 1),
        ((RED, GREEN, RED), LANE, 0),
        ((GREEN, RED, RED), 0, 0),
    ],
)
def test_the_light_of_the_lane_that_the_ego_uses_counts(states, y, runs):
    assert run(three_lanes(*states), hold_lane(y))[0]["red_light"] == runs


@pytest.mark.parametrize("y", [0, 2 * LANE])
def test_a_stop_sign_counts_on_every_lane_that_it_controls(y):
    sign = Feature(FeatureKind.STOP_SIGN, [(35, -3)], leads_to=(0, 1, 2))
    scenario = scene(features=[*(lane(place * LANE, id=place) for place in range(3)), sign, *edges()])
    assert run(scenario, hold_lane(y))[0]["stop_sign"] == 1
    assert not earned(scenario, hold_lane(y), None)[2]


@pytest.mark.parametrize("reward", REWARDS)
@pytest.mark.parametrize(
    ("line", "speed", "acceleration"), [(30, 10, 0), (30, 10, 3), (70, 20, 0), (12, 8, 2)]
)
def test_waiting_at_a_red_light_pays_more_than_running_it(reward, line, speed, acceleration):
    scenario = three_lanes(RED, RED, RED, line=line, ego=waiting_at(line, speed))
    waits, runs = earned(scenario, expert, reward), earned(scenario, control(acceleration), reward)
    assert waits[0] > runs[0] and waits[1] > runs[1]
    assert (waits[2], runs[2]) == (True, False)


def test_a_crossing_that_the_log_makes_too_is_the_scenes_fault_only_at_that_time():
    scenario = three_lanes(RED, RED, RED, ego=Track.straight(0, 0, 10))
    assert run(scenario)[0]["red_light"] == 0
    assert run(scenario, control(-1.3))[0]["red_light"] == 1


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize(("side", "runs"), [(-1, 0), (1, 1)], ids=["to the kerb", "across traffic"])
def test_only_a_turn_towards_the_kerb_may_be_made_on_red(mirrored, side, runs):
    angles = np.linspace(0, np.pi / 2, 20)
    bend = np.column_stack([30 + 12 * np.sin(angles), side * (12 - 12 * np.cos(angles))])
    onward = np.vstack([bend, [(42, side * 150)]])
    route = np.vstack([[(-50, 0)], onward])
    features = [lane(0, end=30), lane(LANE, 700, -100), Feature(FeatureKind.LANE_STREET, onward, id=7)]
    scenario = scene(ego=waiting_at(30, 8), features=features, lights=[Light(7, (30, 0), RED)], route=route)
    scenario = transformed(scenario, np.diag([1, -1, 1])) if mirrored else scenario
    assert run(scenario)[0]["red_light"] == runs


@pytest.mark.parametrize("reward", REWARDS)
def test_the_oncoming_lane_speeding_and_a_crash_after_the_goal_earn_clearly_less(reward):
    two_way = [lane(0, speed_limit=10), lane(LANE, 700, -100, speed_limit=10), *edges()]
    lawful = earned(scene(features=two_way), control(), reward)
    oncoming = earned(scene(features=two_way), hold_lane(LANE), reward)
    assert oncoming[0] < 0.4 * lawful[0] and not oncoming[2]
    speeding = earned(scene(features=two_way), hold_lane(0, 20), reward)
    assert speeding[0] <= lawful[0] + 1e-3 and speeding[1] <= lawful[1] + 1e-3
    late = scene(walker(88, 0, 0), features=two_way[:1] + edges())
    assert earned(late, hold_lane(0, 11), reward)[0] < 0.4 * lawful[0]


@pytest.mark.parametrize("reward", REWARDS)
def test_circling_and_standing_earn_less_than_driving(reward):
    wide_open = scene(features=road(half_width=60))
    lawful = earned(wide_open, control(), reward)
    for policy in control(0, 0.05), control(2, -0.1), control(-6):
        total, _, succeeded = earned(wide_open, policy, reward)
        assert total < 0.4 * lawful[0] and not succeeded


def test_logged_overtakes_still_pay_well():
    overtakes = [each for each in open_scenarios("builtin:test:40") if "overtaking" in each.tags]
    assert any(run(each, expert)[0]["wrong_way"] for each in overtakes)
    for each in overtakes:
        assert run(each, expert)[0]["wrong_lane"] == 0
        assert earned(each, expert, None)[2]
    for preset in PRESETS:
        assert np.mean([earned(each, expert, preset)[0] for each in overtakes]) > 7


@pytest.mark.parametrize("grade", [0.2, 0.08, -0.08, -0.2])
@pytest.mark.parametrize("size", [(4.5, 2, 1.6), (0.4, 0.4, 0.5)], ids=["car", "cone"])
def test_a_hill_changes_no_safety_metric(grade, size):
    flat = scene(Track.straight(50, 0, 0, size=size))
    policy = baseline("idm")

    def stop(env):
        return policy.attach(env).predict()[0]

    for drive, settings in (stop, policy.env_settings), (control(), {}):
        expected, found = (run(each, drive, **settings)[0] for each in (flat, tilted(flat, grade)))
        assert expected["min_ttc"] < 4
        for name in "min_ttc", "collision", "at_fault_collision", "near_miss":
            assert found[name] == pytest.approx(expected[name], abs=0.01)


@pytest.mark.parametrize("distance", [40, 75])
def test_what_is_in_the_way_is_observed_in_a_crowd(distance):
    crowd = [walker(place - 5, 5 * (-1) ** place, 0) for place in range(20)]
    env = gym.make(
        "olcl/Drive-v0", scenarios=scene(*crowd, Track.straight(distance, 0, 0)), observation="dict"
    )
    objects = env.reset(seed=0)[0]["objects"]
    assert objects[:, 0].all() and objects[:15, 9].all()
    np.testing.assert_allclose(objects[15, 1:3], [distance / 20, 0], atol=1e-5)
    assert (np.diff(np.hypot(objects[:, 1], objects[:, 2])) > -1e-4).all()


def test_idm_traffic_drives_on_along_its_lane_when_it_outruns_its_log():
    bend = np.linspace(-0.5, 1.5, 200)
    circle = np.column_stack([150 * np.sin(bend), 150 - 150 * np.cos(bend)])
    slowing = (30 + 12 * TIME - 0.5 * TIME**2) / 150
    leader = Track(np.column_stack([150 * np.sin(slowing), 150 - 150 * np.cos(slowing)]))
    scenario = scene(leader, features=[Feature(FeatureKind.LANE_STREET, circle)], route=circle)
    states = track_states(run(scenario, control(-3), mode="reactive", traffic="idm")[1], 1)
    assert list(states) == list(range(91))
    x, y = states[90]["x"], states[90]["y"]
    assert np.arctan2(x, 150 - y) > slowing[-1] + 20 / 150
    assert np.hypot(x, y - 150) == pytest.approx(150, abs=0.3)


@pytest.mark.parametrize(("acceleration", "speed"), [(0, -3), (2, -1), (-2, -1)])
def test_an_ego_that_starts_in_reverse_does_not_flip(acceleration, speed):
    ego = run(scene(ego=along_x(-3 * TIME)), control(acceleration))[1].ego
    assert ego["vx"][20] == pytest.approx(speed, abs=1e-3)
    assert np.abs(np.diff(ego["vx"])).max() < 0.55
    assert ego["vx"][-1] == pytest.approx({0: -3, 2: 13.2, -2: 0}[acceleration], abs=0.1)
