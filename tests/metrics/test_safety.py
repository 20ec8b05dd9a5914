"""Each safety metric on a hand-made drive with a known answer. Cars are 4.5 × 2 m."""

import math

import numpy as np
import pytest

from olcl_gym.scenarios import Feature, FeatureKind, Light, LightState, ObjectKind, Track
from tests.helpers import TIME, along_x, control, expert, road, run, scene


def test_a_collision_has_a_step_an_object_and_a_place():
    metrics, _ = run(scene(Track.straight(90, 4), Track.straight(30, 0)))
    assert (metrics["collision"], metrics["at_fault_collision"], metrics["failure"]) == (1, 1, 1)
    assert metrics["first_collision_step"] == metrics["first_at_fault_step"] == 36
    assert (metrics["collision_with"], metrics["collision_kind"]) == ("2", "vehicle")
    assert (metrics["collision_x"], metrics["collision_y"]) == pytest.approx((26, 0))
    assert (metrics["min_ttc"], metrics["near_miss"]) == (0, 1)


def test_a_clean_drive_has_no_events_and_leaves_the_rest_missing():
    metrics, _ = run(scene())
    assert [metrics[name] for name in ("collision", "offroad", "failure", "near_miss", "wrong_way")] == [
        0
    ] * 5
    for name in (
        "first_collision_step",
        "collision_x",
        "min_time_gap",
        "passing_speed",
        "red_light",
        "stop_sign",
    ):
        assert math.isnan(metrics[name])
    assert metrics["min_ttc"] == 10


@pytest.mark.parametrize(("y", "collision"), [(1.95, 1), (2.05, 0)])
def test_five_centimetres_decide(y, collision):
    assert run(scene(Track.straight(30, y)))[0]["collision"] == collision


@pytest.mark.parametrize(("height", "collision"), [(0, 1), (6, 0)])
def test_cars_on_different_levels_do_not_collide(height, collision):
    crossing = Track(np.column_stack([np.full(91, 30), 10 * TIME - 30, np.full(91, 0.8 + height)]))
    assert run(scene(crossing))[0]["collision"] == collision


@pytest.mark.parametrize(
    ("ego", "other", "at_fault"),
    [
        (Track.straight(0, 0), Track.straight(30, 0, 10, np.pi), 0),  # the ego stands still
        (Track.straight(0, 0, 10), Track.straight(-20, 0, 15), 0),  # hit from behind
        (Track.straight(0, 0, 10), Track.straight(20, 0, 5), 1),  # its front hits a slower car
        (Track.straight(0, 0, 10), along_x(10 * TIME - 1, 4 - 0.5 * TIME), 0),  # side-swiped in its lane
        (Track.straight(0, 1.5, 10), along_x(10 * TIME - 1, 5 - 0.5 * TIME), 1),  # ... while straddling
    ],
)
def test_blame_follows_nuplans_rule(ego, other, at_fault):
    metrics, _ = run(scene(other, ego=ego))
    assert (metrics["collision"], metrics["at_fault_collision"]) == (1, at_fault)


def test_faults_of_the_scene_are_recorded_but_end_nothing():
    overlapping, _ = run(scene(Track.straight(3, 0)), terminate_on=("at_fault_collision",))
    assert (overlapping["collision"], overlapping["failure"], overlapping["termination_step"]) == (1, 0, 90)
    driveway, _ = run(scene(ego=Track.straight(0, -8, 5, 0.2)), terminate_on=("offroad",))
    assert (driveway["first_offroad_step"], driveway["failure"], driveway["termination_step"]) == (11, 0, 90)


def test_a_start_off_the_road_is_no_licence_to_stay_away():
    on_the_kerb = scene(ego=Track.straight(0, 5.5, 10))
    assert run(on_the_kerb)[0]["failure"] == 0
    assert run(on_the_kerb, control(0, 0.002))[0]["failure"] == 1


def test_a_light_that_is_already_behind_judges_nothing():
    assert math.isnan(run(scene(lights=[Light(0, (-5, 0), LightState.STOP)]))[0]["red_light"])


def test_off_road_is_a_region_and_not_a_line():
    leaps_the_kerb = scene(ego=Track.straight(0, 0, 100, np.pi / 2), route=[(0, -200), (0, 900)])
    metrics, _ = run(leaps_the_kerb)
    assert metrics["first_offroad_step"] == 11
    assert (metrics["offroad_x"], metrics["offroad_y"]) == pytest.approx((0, 10), abs=1e-3)


def test_one_corner_clipping_a_kerb_is_found_at_its_step():
    nose = Feature(FeatureKind.EDGE_BOUNDARY, [(-100, -6), (28.9, -6), (29.25, -0.9), (29.6, -6), (700, -6)])
    metrics, _ = run(scene(features=[road()[0], nose, road()[2]], ego=Track.straight(0, -0.1, 10)))
    assert metrics["first_offroad_step"] == 37


def test_the_edges_of_a_bridge_overhead_do_not_count():
    bridge = [(28, -50, 7), (28, 50, 7)], [(24, 50, 7), (24, -50, 7)]
    features = [*road(), *(Feature(FeatureKind.EDGE_BOUNDARY, line) for line in bridge)]
    assert run(scene(features=features))[0]["offroad"] == 0


def test_the_ego_climbs_a_hill_and_hits_what_is_on_it():
    hill = [Feature(FeatureKind.LANE_STREET, [(-100, 0, -15), (700, 0, 105)])]
    ego = Track(np.column_stack([10 * TIME, 0 * TIME, 1.5 * TIME + 0.8]))
    parked = Track(np.tile([70, 0, 11.3], (91, 1)))
    assert run(scene(parked, ego=ego, features=hill))[0]["first_collision_step"] == 76


def test_a_map_without_edges_or_lanes_leaves_their_metrics_missing():
    metrics, _ = run(scene(features=[]))
    for name in "offroad", "wrong_way", "lane_deviation", "speed_limit_compliance":
        assert math.isnan(metrics[name])
    assert (metrics["failure"], metrics["progress"]) == pytest.approx((0, 1))


@pytest.mark.parametrize(("start", "near_miss"), [(24.5, 0), (22.5, 1)])
def test_time_to_collision_and_time_gap_to_a_slower_leader(start, near_miss):
    metrics, _ = run(scene(Track.straight(start, 0, 8)))
    gap = start - 4.5 - 2 * 8
    assert (metrics["min_ttc"], metrics["min_time_gap"]) == pytest.approx((gap / 2, gap / 10), abs=1e-3)
    assert metrics["near_miss"] == near_miss


def test_passing_a_cyclist():
    metrics, _ = run(scene(Track.straight(20, -2.6, 4, kind=ObjectKind.CYCLIST)))
    assert (metrics["passing_distance"], metrics["passing_speed"]) == pytest.approx((2.6 - 1 - 0.4, 10))


@pytest.mark.parametrize(("turns_red", "violation"), [(30, 1), (45, 0)])
def test_a_red_light_counts_only_when_the_line_is_crossed(turns_red, violation):
    light = Light(0, (30, 0), np.where(np.arange(91) < turns_red, LightState.GO, LightState.STOP))
    features = [Feature(FeatureKind.LANE_STREET, [(30, 0), (60, 0)]), *road()]
    slow_log = along_x(np.minimum(10 * TIME, 20))
    assert run(scene(ego=slow_log, features=features, lights=[light]))[0]["red_light"] == violation


def test_a_red_arrow_for_another_turn_does_not_count():
    lanes = [
        Feature(FeatureKind.LANE_STREET, line) for line in ([(30, 0), (38, 2), (42, 14)], [(30, 0), (55, 0)])
    ]
    lights = [Light(0, (30, 0), LightState.ARROW_STOP), Light(1, (30, 0), LightState.GO)]
    assert run(scene(features=[*lanes, *road()], lights=lights))[0]["red_light"] == 0


@pytest.mark.parametrize(("slowest", "violation"), [(0.0, 0), (2.0, 1)])
def test_a_stop_sign_needs_a_stop(slowest, violation):
    x = np.cumsum(slowest + 2 * np.abs(TIME - 3.5)) * 0.1
    line = x[45] + 2
    sign = [
        Feature(FeatureKind.LANE_STREET, [(line, 0), (line + 20, 0)]),
        Feature(FeatureKind.STOP_SIGN, [(line, -4)], leads_to=[0]),
    ]
    assert run(scene(ego=along_x(x), features=[*sign, *road()]), expert)[0]["stop_sign"] == violation


@pytest.mark.parametrize(("y", "wrong_way"), [(0.0, 0), (3.7, 1)])
def test_driving_in_the_oncoming_lane(y, wrong_way):
    features = [*road(), Feature(FeatureKind.LANE_STREET, [(700, 3.7), (-100, 3.7)])]
    assert run(scene(ego=Track.straight(0, y, 10), features=features), control())[0]["wrong_way"] == wrong_way
