"""Expected values come from NAVSIM's own code: branch v1.1 for PDMS, and v2.2 for EPDMS."""

import json
from pathlib import Path

import numpy as np
import pytest

from olcl_gym.errors import SettingsError
from olcl_gym.metrics.official import score_plans
from olcl_gym.scenarios import Feature, FeatureKind, Track
from olcl_gym.sim.prepare import prepare
from tests.metrics.official.layout import LENGTH, LEVER, WIDTH, moved, on_road
from tests.metrics.official.road import CAR, car, cone, driven, road, scenario_of, scores
from tests.metrics.transforms import shifted

STORED = json.loads((Path(__file__).parent / "official_navsim.json").read_text())
TIMES = np.arange(1, 41) / 10


def braking(rate):
    times = np.minimum(TIMES, 10 / rate)
    return on_road(0.0, 10 * times - rate * times**2 / 2)


CRUISE = on_road(0.0, 10 * TIMES)


@pytest.mark.parametrize(
    ("plan", "scene", "end", "pdms", "epdms", "parts"),
    [
        (CRUISE, {}, (40, 0), 1, 1, {}),
        (braking(2), {}, (25.3077, 0), 0.846955, 0.868818, {"pdms_ep": 0.632692}),
        (braking(5), {}, (13.4561, 0), 0.723501, 0.620144, {"pdms_comfort": 1, "epdms_hc": 0}),
        # NAVSIM's pdm_score() starts every plan at the ego. With pose 0 shifted too, it ends at y = 1.0307.
        (on_road(0.0, 10 * TIMES, 1.0), {}, (39.9641, 1.0578), 0.999617, 0.856815, {"epdms_lk": 0}),
        (on_road(1 / 50, 10 * TIMES), {}, (35.5272, 15.0963), 0, 0, {"pdms_dac": 0, "epdms_ddc": 0}),
        (CRUISE, {"others": [car(30)]}, (40, 0), 0, 0, {}),
        (
            CRUISE,
            {"others": [cone(30)]},
            (40, 0),
            0.275926,
            0.321429,
            {"pdms_nc": 0.5, "pdms_ep": 0.924446, "epdms_ep": 1, "cl_proxy": 0.5 * 0.924446},
        ),
        (CRUISE, {"red": (30, 0)}, (40, 0), 1, 0, {"epdms_tlc": 0}),
    ],
    ids=["cruise", "brake", "stop", "offset", "arc", "parked", "cone", "red"],
)
def test_worked_examples(plan, scene, end, pdms, epdms, parts):
    reference = braking(2.5) if scene else CRUISE
    result = score_plans(road(**scene), plan, rear_axle=True, reference=reference, human_filter=False)
    assert moved(result.tracked[0, -1], -LEVER)[:2] == pytest.approx(end, abs=1e-3)
    expected = {"pdms": pdms, "epdms": epdms, **parts}
    assert {name: result[name][0] for name in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("stored", STORED)
def test_random_cases(stored):
    case, official = stored["case"], dict(stored["official"])
    others = {"previous": case["previous"], "reference": case["reference"]}
    result = score_plans(scenario_of(case), case["plan"], 20, plan_dt=0.5, rear_axle=True, **others)
    assert result.tracked[0, -1, :2] == pytest.approx(official.pop("end"), abs=1e-3)
    assert {name: result[name][0] for name in official} == pytest.approx(official, abs=1e-3)


def test_random_cases_pass_and_fail_every_check():
    for name in STORED[0]["official"].keys() - {"end"}:
        values = [stored["official"][name] for stored in STORED]
        assert min(values) < 1 == max(values), name


def test_the_human_filter_forgives_a_red_light_that_the_log_runs_too():
    assert score_plans(road(red=(30, 0)), CRUISE)["epdms_tlc"] == [1]
    assert score_plans(road(red=(30, 0)), CRUISE, human_filter=False)["epdms_tlc"] == [0]


def test_a_batch_scores_each_plan_as_if_alone():
    scene = prepare(road(others=[cone(35)]))
    plans = np.array([CRUISE, braking(2), braking(5), on_road(0.0, 14 * TIMES)])
    batch = score_plans(scene, plans, 15, previous=CRUISE)
    for index, plan in enumerate(plans):
        for name, alone in score_plans(scene, plan, 15, previous=CRUISE).values.items():
            assert batch[name][index] == pytest.approx(alone[0]), name
    assert len(set(batch["pdms"])) == len(plans)
    assert score_plans(scene, np.empty((0, 40, 3)))["pdms"].shape == (0,)


def test_centre_and_rear_axle_plans_of_one_motion_agree():
    scene, axle = prepare(road(curvature=0.02)), on_road(0.02, 10 * TIMES)
    centre = moved(axle, LEVER) - [LEVER, 0, 0]
    expected = score_plans(scene, axle, rear_axle=True).tracked
    assert score_plans(scene, centre).tracked == pytest.approx(expected, abs=1e-4)
    assert np.abs(score_plans(scene, axle).tracked - expected).max() > 0.5


def test_progress_is_measured_against_the_planner_and_not_the_log():
    # The planner speeds up to the limit of 15 m/s, and stops for a red light that the log ignores.
    assert 0.7 < score_plans(road(limit=15.0), CRUISE)["pdms_ep"][0] < 0.85
    assert score_plans(road(), braking(2))["pdms_ep"][0] < 0.65
    assert score_plans(road(red=(30, 0)), braking(2))["pdms_ep"][0] > 0.99


def test_a_zero_names_its_step_and_cause_and_leaves_progress_alone():
    drifting = on_road(0.0, 10 * TIMES, -0.5 * TIMES)
    result = score_plans(road(), drifting, reference=CRUISE)
    right_corners = result.tracked[0, :, 1] - WIDTH / 2 * np.cos(result.tracked[0, :, 2])
    lowest = right_corners - LENGTH / 2 * np.abs(np.sin(result.tracked[0, :, 2]))
    assert result.faults(0)[0][:3] == ("dac", 0, 10 + np.argmax(lowest < -1.85))
    assert (result["pdms"][0], result["epdms_ep"][0]) == pytest.approx((0, 1), abs=2e-3)


def test_a_car_on_a_bridge_is_no_obstacle():
    above = Track(np.tile([30.0, 0.0, 7.0], (91, 1)), size=CAR)
    assert score_plans(road(others=[above]), CRUISE)["pdms_nc"] == [1]


def test_rows_are_means_over_the_plans_with_four_seconds_of_log():
    planned = np.tile(CRUISE.astype(np.float32), (16, 1, 1))
    row = scores(driven(road(others=[car(70)]), mode="open_loop", planned=planned), "navsim")
    # The bumpers meet 63.7 m on, at step 74, which the plans of steps 35 to 50 reach.
    assert row["pdms_nc"] == pytest.approx(5 / 9)
    assert (row["pdms_zero_cause"], row["pdms_zero_step"]) == ("nc", 74)
    assert "nc 0 at step 74 with 1 in the plan of step 35" in row["pdms_faults"]
    assert (row["epdms_nc"], row["epdms_ec"], row["epdms_zero_cause"]) == (1, 1, "")


def test_extended_comfort_notices_a_change_of_mind():
    planned = np.array([CRUISE, braking(2)] * 8, np.float32)
    row = scores(driven(road(), mode="open_loop", planned=planned), "navsim")
    assert (row["epdms_ec"], row["epdms_faults"]) == (0, "ec 0 at step 15 in the plan of step 15")


def test_what_cannot_be_computed_is_missing():
    planned = np.tile(CRUISE.astype(np.float32), (16, 1, 1))
    assert np.isnan(
        scores(driven(road(), mode="open_loop", planned=planned[:, :30].copy()), "navsim")["pdms"]
    )
    row = scores(driven(road(edges=False), mode="open_loop", planned=planned), "navsim")
    assert np.isnan([row["pdms"], row["epdms"], row["pdms_dac"]]).all()
    assert row["pdms_nc"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"plans": CRUISE[4::5]}, "plan_dt"),
        ({"plans": CRUISE, "plan_dt": float("nan")}, "plan_dt"),
        ({"plans": CRUISE[:, :2]}, "shape"),
        ({"plans": CRUISE * np.nan}, "finite"),
        ({"plans": CRUISE, "step": 51}, "ends at step 90"),
        ({"plans": CRUISE, "previous": CRUISE}, "at least 15"),
        ({"plans": CRUISE, "reference": [CRUISE, CRUISE]}, "reference holds 2"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(SettingsError, match=message):
        score_plans(road(), **arguments)


def test_lane_keeping_is_not_judged_in_junctions():
    features = [Feature(FeatureKind.LANE_STREET, [(x, -30), (x, 30)]) for x in (15, 19, 23, 27)]
    plan = on_road(0.0, 10 * TIMES, 1.0)
    assert score_plans(road(), plan)["epdms_lk"] == [0]
    assert score_plans(road(extra=features), plan)["epdms_lk"] == [1]


@pytest.mark.parametrize("y", np.arange(-3.0, 4.0))
def test_a_junction_is_one_whichever_of_its_lanes_is_nearest(y):
    # The road's lane lies between two that cross each other at 40°, and each crosses it at only 20°.
    features = [
        Feature(FeatureKind.LANE_STREET, [(x - 9.4, -side * 3.42), (x + 9.4, side * 3.42)])
        for x in (12, 18, 24, 30)
        for side in (-1, 1)
    ]
    scenario = shifted(road(extra=features), np.array([0, y, 0]))
    assert score_plans(scenario, on_road(0.0, 10 * TIMES, 1.0))["epdms_lk"] == [1]


def test_scores_follow_a_scenario_that_is_edited_in_place():
    scenario = road(others=[car(25)])
    assert score_plans(scenario, braking(5))["pdms_ep"] > 0.7  # the planner stops for the car too
    scenario.tracks.position[1, :, 0] = 150
    fresh = score_plans(road(others=[car(150)]), braking(5))
    assert fresh["pdms_ep"] < 0.4
    assert score_plans(scenario, braking(5))["pdms"] == fresh["pdms"]
