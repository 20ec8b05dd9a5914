"""A hill changes no official score and none of `pdm`'s choices. A bridge does."""

import numpy as np
import pytest

from olcl_gym.metrics.official import score_plans
from olcl_gym.scenarios import Track
from tests.metrics.official.layout import on_road
from tests.metrics.official.road import CAR, car, cone, driven, ego, road, scores
from tests.metrics.official.test_pdm import drive
from tests.metrics.transforms import tilted

GRADES = [-0.2, -0.08, 0.0, 0.08, 0.2]


def cruise(speed):
    return on_road(0.0, speed * np.arange(1, 41) / 10)


@pytest.mark.parametrize("grade", GRADES)
def test_navsim_sees_a_fast_plan_close_in_on_a_parked_car(grade):
    # The plan ends 100 m on, 20 m short of the car, which it would reach 0.8 s later.
    found = score_plans(tilted(road(ego(25), [car(126.3)]), grade), cruise(25), human_filter=False)
    assert (found["pdms_nc"], found["pdms_ttc"]) == (1, 0)


@pytest.mark.parametrize("grade", GRADES)
def test_nuplan_sees_a_fast_drive_close_in_on_a_parked_car(grade):
    row = scores(driven(tilted(road(ego(25), [car(226.3)]), grade)), "nuplan")
    assert (row["nuplan_cls_nc"], row["nuplan_cls_ttc"]) == (1, 0)


@pytest.mark.parametrize("grade", GRADES)
def test_a_cone_is_hit(grade):
    scenario = tilted(road(others=[cone(30)]), grade)
    assert score_plans(scenario, cruise(10))["pdms_nc"] == 0.5
    assert scores(driven(scenario), "nuplan")["nuplan_cls"] == pytest.approx(0.34375)


def test_a_car_on_a_bridge_is_no_danger_at_speed():
    scenario = road(ego(25), [Track(np.tile([100.0, 0.0, 6.0], (91, 1)), size=CAR)])
    assert score_plans(scenario, cruise(25))["pdms_ttc"] == 1
    assert scores(driven(scenario), "nuplan")["nuplan_cls_ttc"] == 1


@pytest.mark.parametrize("grade", [-0.2, -0.08, 0.08, 0.2])
@pytest.mark.parametrize(
    "other",
    [car(45, -1.8), cone(45), car(30, speed=4), car(60, 0.9, 4, np.pi), car(4, 3.7, 20, -0.06)],
    ids=["aside", "cone", "slow", "oncoming", "cutting_in"],
)
def test_pdm_drives_as_on_the_flat(other, grade):
    flat, hill = (drive(tilted(road(others=[other]), each))[1] for each in (0.0, grade))
    assert hill[["x", "y"]].tolist() == [
        pytest.approx(point, abs=0.01) for point in flat[["x", "y"]].tolist()
    ]
