"""The worked examples' values come from nuplan-devkit's own metrics."""

import dataclasses

import numpy as np
import pytest
from scipy.signal import savgol_filter

from olcl_gym.metrics.official import score_plans
from olcl_gym.metrics.official.smoothness import savgol
from olcl_gym.scenarios import Feature, FeatureKind, Track, make_scenario
from tests.metrics.official.layout import LENGTH, LEVER, WIDTH, on_road
from tests.metrics.official.road import car, cone, driven, ego, road, scores

STEPS = 161  # a second of history, and nuPlan's 15 s
PARTS = ("nc", "ttc", "dac", "ddc", "sl", "comfort", "ep", "mp")


def closed_loop(path, others=(), **more):
    return scores(driven(road(ego(steps=STEPS), others, **more), path), "nuplan")


@pytest.mark.parametrize(
    ("speed", "y", "others", "parts", "score"),
    [
        (10, 0, [], {}, 1),
        (10, 0, [car(-20, speed=15, steps=STEPS)], {}, 1),
        (10, -0.9, [], {}, 1),
        (5, 0, [], {"ep": 0.5}, 0.843750),
        (12, 0, [], {"sl": 0.548580}, 0.887145),
        (10, 0, [cone(30, steps=STEPS)], {"nc": 0.5, "ttc": 0}, 0.343750),
        (10, 0, [car(30, steps=STEPS)], {"nc": 0, "ttc": 0}, 0),
        (10, -1.1, [], {"dac": 0}, 0),
        (5, 3.7, [], {"ddc": 0.5, "ep": 0.013333, "mp": 0}, 0),
    ],
    ids=["expert", "rear-ended", "kerb", "slow", "speeding", "cone", "parked", "offroad", "oncoming"],
)
def test_closed_loop_examples(speed, y, others, parts, score):
    row = closed_loop(ego(speed, y, STEPS), others)
    expected = dict.fromkeys(PARTS, 1) | parts
    assert {part: row[f"nuplan_cls_{part}"] for part in PARTS} == pytest.approx(expected, abs=1e-3)
    assert row["nuplan_cls"] == pytest.approx(score, abs=1e-3)
    assert bool(row["nuplan_cls_zero_cause"]) == (score == 0)


def test_a_zero_names_its_step_cause_and_object():
    row = closed_loop(ego(steps=STEPS), [cone(30, steps=STEPS), cone(60, steps=STEPS)])
    # The bumper starts at 4.05 m, so it passes 59.8 m in the 56th step, and is 0.9 s from 29.8 m in the 17th.
    assert (row["nuplan_cls_zero_cause"], row["nuplan_cls_zero_step"]) == ("nc", 66)
    assert row["nuplan_cls_faults"] == "nc 0 at step 66 with 2; ttc 0 at step 27 with 1"


def test_a_lane_beside_the_route_that_runs_its_way_earns_progress():
    assert closed_loop(ego(10, 3.7, STEPS), oncoming=False)["nuplan_cls"] == pytest.approx(1)


@pytest.mark.parametrize(("swing", "comfortable"), [(1.5, 1), (2.6, 0)])
def test_comfort_bounds_acceleration(swing, comfortable):
    t = (np.arange(STEPS) - 10) / 10
    path = Track(on_road(0.0, LEVER + 10 * t - swing * np.sin(t))[:, :2], size=(LENGTH, WIDTH, 1.8))
    assert closed_loop(path)["nuplan_cls_comfort"] == comfortable


def open_loop(speed, steps=STEPS, seconds=8, heading=0.0):
    plan = on_road(0.0, speed * np.arange(1, 10 * seconds + 1) / 10) + np.array([0, 0, heading])
    planned = np.tile(plan.astype(np.float32), (steps // 5, 1, 1))
    return scores(driven(road(ego(steps=steps)), mode="open_loop", planned=planned), "nuplan")


@pytest.mark.parametrize("steps", [91, STEPS])
@pytest.mark.parametrize(("speed", "ade", "fde", "mr"), [(9, 0.604167, 0.333333, 1), (7.5, 0.010417, 0, 0)])
def test_open_loop_examples(steps, speed, ade, fde, mr):
    row = open_loop(speed, steps)
    found = [row[f"nuplan_ols{part}"] for part in ("_ade", "_fde", "_mr", "")]
    assert found == pytest.approx([ade, fde, mr, mr * (ade + fde + 4) / 6], abs=1e-3)
    assert row["nuplan_ols_faults"] == ("" if mr else "mr 0 at step 40 in the plan of step 10")


def test_heading_errors_are_wrapped():
    row = open_loop(10, heading=2 * np.pi - 0.2)
    assert (row["nuplan_ols_ahe"], row["nuplan_ols_fhe"]) == pytest.approx((0.75, 0.75), abs=1e-3)


def test_a_horizon_out_of_reach_is_missing():
    assert np.isnan([open_loop(10, seconds=4)["nuplan_ols"], open_loop(10, steps=80)["nuplan_ols"]]).all()


@pytest.mark.parametrize("last_step", [11, 12, 14, 30])
def test_an_episode_that_ends_early_is_held_to_the_whole_log(last_step):
    drive = driven(road())
    row = scores(dataclasses.replace(drive, ego=drive.ego[: last_step + 1]), "nuplan")
    assert (row["nuplan_cls_ep"], row["nuplan_cls_comfort"]) == pytest.approx(
        (max(last_step - 10, 2) / 80, 1)
    )


@pytest.mark.parametrize(
    ("window", "degree", "order"),
    [(8, 2, 0), (15, 2, 1), (41, 2, 0), (41, 2, 1), (5, 2, 1), (5, 3, 2), (5, 2, 2)],
)
@pytest.mark.parametrize("count", [5, 8, 9, 36, 41, 151])
def test_filters_equal_scipy(window, degree, order, count):
    values, out = np.random.default_rng(count).normal(size=count), np.empty(count)
    savgol(values, window, degree, order, out)
    assert out == pytest.approx(savgol_filter(values, min(window, count), degree, order, delta=0.1), abs=1e-8)


def test_a_turn_whose_lane_the_map_lacks_is_not_wrong_way_driving():
    # The route leaves its lane, and crosses others at 135 degrees.
    crossing = [Feature(FeatureKind.LANE_STREET, [(x + 20, -20), (x - 20, 20)]) for x in range(20, 60, 4)]
    crossing += [Feature(FeatureKind.LANE_STREET, [(x + 9, 20), (x - 9, -20)]) for x in range(18, 64, 8)]
    edges = road().road_map
    features = [*crossing, *(Feature(FeatureKind.EDGE_BOUNDARY, edges.polyline(edge)) for edge in (2, 3))]
    for left, expected in (0, 1), (3, 0.5):
        scenario = make_scenario("turn", ego(), features=features, route=[(-50, left), (200, left)])
        assert scores(driven(scenario), "nuplan")["nuplan_cls_ddc"] == expected


def test_a_driveway_that_the_log_starts_in_is_drivable_and_no_other_kerb_is():
    t, size = (np.arange(91) - 10) / 10, (LENGTH, WIDTH, 1.8)
    leaving = np.column_stack([5 * t, -3 * np.clip(1 - t / 3, 0, 1) ** 2])
    scenario, straying = road(Track(leaving, size=size)), leaving - np.outer(np.maximum(t - 6, 0), [0, 1])
    assert scores(driven(scenario), "nuplan")["nuplan_cls_dac"] == 1
    assert scores(driven(scenario, Track(straying, size=size)), "nuplan")["nuplan_cls_zero_step"] > 70
    assert score_plans(scenario, np.zeros((40, 3)))["pdms_dac"] == [1]


def test_progress_follows_a_log_that_is_edited_in_place():
    scenario = road()
    assert scores(driven(scenario, ego(5)), "nuplan")["nuplan_cls_ep"] == pytest.approx(0.5)
    scenario.tracks.position[0] /= [2, 1, 1]
    assert scores(driven(scenario, ego(5)), "nuplan")["nuplan_cls_ep"] == pytest.approx(1)
