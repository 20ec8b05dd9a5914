"""The two-stage aggregation against NAVSIM's own functions."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from olcl_gym.metrics.official import plan_checks as checks
from olcl_gym.metrics.official.navsim import EPDMS_CHECKS
from olcl_gym.metrics.official.two_stage.aggregation import (
    Checked,
    pair_scores,
    sampled_values,
    stage_values,
    start_weights,
)
from olcl_gym.metrics.official.workspace import FINDING
from olcl_gym.sim.prepare import prepare
from tests.metrics.official.road import road
from tests.metrics.official.two_stage.groups import GROUPS, PARTS, random_group, worked_example

HERE = Path(__file__).parent
OFFICIAL = np.array(json.loads((HERE / "official_aggregation.json").read_text()))
PLANNER_METRES = 40.0


def checked(frame):
    findings, passed = np.zeros(len(checks.CHECKS), FINDING), np.ones(len(checks.CHECKS))
    for name, check in EPDMS_CHECKS.items():
        findings["value"][check] = frame[name]
    findings["value"][checks.PROGRESS] = frame["ep"] * PLANNER_METRES
    planner = np.full(2, PLANNER_METRES)
    trace = np.array([frame["acceleration"], frame["heading"], *np.zeros((2, 41))])
    return Checked(10, findings, trace, planner, passed)


@pytest.fixture(scope="module")
def aggregate():
    scene = prepare(road())

    def values(group):
        places = np.array([[pair[chain]["place"] for pair in group] for chain in range(2)], float)
        weights, fell_back = start_weights(places[:, 0], places[:, 1:])
        scores = pair_scores(scene, [[checked(frame) for frame in pair] for pair in group])
        found = stage_values("one", scores[..., 0]) | sampled_values(scores[..., 0], scores[..., 1:], weights)
        return found, fell_back.tolist()

    return values


@pytest.mark.parametrize(
    ("end", "score", "falls_back"),
    [((40.3, 0.4), 0.770185, False), ((41.9, 0), 0.885068, False), ((42.0, 0), 0.706726, True)],
)
def test_the_worked_example(aggregate, end, score, falls_back):
    values, fell_back = aggregate(worked_example(*end))
    assert values["epdms_two_stage"] == pytest.approx(score, abs=1e-6)
    assert values["epdms_stage_one"] == pytest.approx(0.96875) and fell_back == [falls_back, False]


def test_an_end_that_is_not_a_number_gives_equal_weights():
    weights, fell_back = start_weights(np.array([[np.nan, 0], [0, 0]]), np.zeros((2, 4, 2)))
    assert weights.tolist() == [[0.25] * 4] * 2 and fell_back.tolist() == [True, False]


def test_random_groups_score_as_in_navsim(aggregate):
    parts = ["", *(f"_{part}" for part in (*PARTS, "ec"))]
    names = ["epdms_two_stage", *(f"epdms_stage_{stage}{part}" for stage in ("one", "two") for part in parts)]
    found, fell_back = zip(*(aggregate(random_group(seed)) for seed in range(GROUPS)), strict=True)
    np.testing.assert_allclose([[each[name] for name in names] for each in found], OFFICIAL, atol=1e-8)
    assert (
        0.2 < np.mean(fell_back) < 0.8 and 0.2 < OFFICIAL[:, names.index("epdms_stage_one_ec")].mean() < 0.8
    )


def test_the_stored_scores_are_navsims():
    python, navsim = os.environ.get("OLCL_TEST_NUPLAN_PYTHON"), os.environ.get("OLCL_TEST_NAVSIM")
    if not (python and navsim):
        pytest.skip("set OLCL_TEST_NUPLAN_PYTHON to the devkit's Python, and OLCL_TEST_NAVSIM to NAVSIM v2")
    printed = subprocess.check_output(
        [python, HERE / "official_aggregation.py"], env=os.environ | {"PYTHONPATH": navsim}
    )
    np.testing.assert_allclose(json.loads(printed), OFFICIAL, atol=1e-8)
