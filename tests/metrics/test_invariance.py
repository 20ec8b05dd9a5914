"""Metrics and tags must not depend on where a scene lies, which way it faces, or what is far from it."""

import numpy as np
import pandas as pd
import pytest

import olcl_gym
from olcl_gym.metrics import select
from olcl_gym.scenarios import Light, LightState, Track
from tests import helpers
from tests.metrics.transforms import mirrored, rebuilt, shifted, tilted, turned, with_far_car

RANDOM = np.random.default_rng(0)
ANGLE, OFFSET = RANDOM.uniform(2, 6), RANDOM.uniform(-200, 200, 3)
PLACES = ["collision_x", "collision_y", "offroad_x", "offroad_y"]
# nuPlan adds the signed yaw acceleration to the forward one, so its comfort tells left from right.
HANDED = ["nuplan_cls_comfort", "nuplan_cls", "epdms_hc", "epdms"]

# Each change, and the metrics that it may move.
CHANGES = {
    "turned by 1 rad": (lambda scene: turned(scene, 1.0), PLACES),
    "turned at random": (lambda scene: turned(scene, ANGLE), PLACES),
    "shifted": (lambda scene: shifted(scene, OFFSET), PLACES),
    "mirrored": (mirrored, PLACES + HANDED),
    "with a far car": (with_far_car, ["traffic_ade"]),  # which is a mean over all vehicles
    "uphill": (lambda scene: tilted(scene, 0.08), []),
    "downhill": (lambda scene: tilted(scene, -0.08), []),
}


def rows_of(scenes):
    policies, modes = ["constant_velocity", "idm", "pdm"], ["open_loop", "reactive"]
    rows = olcl_gym.evaluate(policies, scenes, modes=modes, workers=1, progress=False).episodes
    assert (rows["status"] == "ok").all()
    return rows.set_index(["scenario_id", "policy", "mode"]).sort_index()


@pytest.fixture(scope="module", params=["builtin", "real"])
def unchanged(request):
    """Some scenes, and their rows."""
    if request.param == "real":
        scenes = request.getfixturevalue("real_set")[:30]
    else:
        suite = olcl_gym.open_scenarios("builtin")
        scenes = [suite[index] for index in range(20)]
    return scenes, rows_of([rebuilt(scene) for scene in scenes])


@pytest.mark.parametrize("name", CHANGES)
def test_default_metrics_and_tags_stay_the_same(unchanged, name):
    (scenes, before), (change, exempt) = unchanged, CHANGES[name]
    after = rows_of([change(scene) for scene in scenes])
    if name == "mirrored":
        swap = {"left_turn": "right_turn", "right_turn": "left_turn"}
        after["tags"] = [";".join(swap.get(tag, tag) for tag in tags.split(";")) for tags in after["tags"]]
    assert [set(tags.split(";")) for tags in after["tags"]] == [
        set(tags.split(";")) for tags in before["tags"]
    ]

    names = [metric.name for metric in select(["default"]) if metric.kind != "text"]
    names = [metric for metric in names if metric in before and metric not in exempt]
    close = np.isclose(before[names].astype(float), after[names].astype(float), 0.01, 0.01, equal_nan=True)
    differs = pd.DataFrame(~close, before.index, names).stack()
    found = differs[differs].index
    assert len(found.droplevel(-1).unique()) <= 1, found.tolist()  # rounding may break a tie in one episode


@pytest.mark.parametrize(("left", "is_signalised"), [(1.8, True), (2.4, False)])
@pytest.mark.parametrize("angle", [0.0, np.pi / 4])
def test_a_light_is_on_the_path_or_not_whichever_way_the_road_runs(left, is_signalised, angle):
    light = Light(0, (30.0, left), np.full(91, LightState.GO))
    assert ("signalised" in turned(helpers.scene(lights=[light]), angle).tags) == is_signalised


@pytest.mark.parametrize("grade", [-0.2, 0.2])
def test_a_pedestrian_ahead_on_a_hill_earns_the_tag(grade):
    walker = Track.straight(105, 3, kind=olcl_gym.scenarios.ObjectKind.PEDESTRIAN)
    assert "pedestrian_interaction" in tilted(helpers.scene(walker), grade).tags
