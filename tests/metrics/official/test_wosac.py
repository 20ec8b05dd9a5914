"""The reference values come from waymo-open-dataset 1.6.7."""

import dataclasses

import numpy as np
import pytest
import shapely

from olcl_gym.errors import SettingsError
from olcl_gym.kernels.records import STATE
from olcl_gym.metrics.official import rollouts_of, wosac_scores
from olcl_gym.metrics.official.wosac_features import interactions
from olcl_gym.scenarios import open_scenarios
from tests.metrics.official.road import car, driven, ego, road, scores

OFFICIAL = {
    "2024": 0.228349,
    "2025": 0.258240,
    "linear_speed": 0.647147,
    "linear_acceleration": 0.129309,
    "angular_speed": 0.061596,
    "angular_acceleration": 0.309280,
    "object_distance": 0.237239,
    "collision": 0.052868,
    "ttc": 0.754345,
    "edge_distance": 0.402153,
    "offroad": 0.073568,
    "red_light": 0.999969,
    "ade": 2.505281,
    "min_ade": 2.084689,
}
AGREE, DISAGREE = 32.001 / 32.002, 0.001 / 32.002


@pytest.fixture(scope="module")
def reference(data):
    return next(iter(open_scenarios(data / "womd" / "tfrecord" / "motion_data_one_scenario.tfrecord")))


def test_reference_rollouts(data, reference):
    stored = np.load(data / "expected" / "wosac_rollouts_637f20cafde22ff8.npz")
    poses = np.stack([stored[name] for name in ("x", "y", "z", "heading")], axis=3)
    found = wosac_scores(reference, poses, stored["object_id"], source_frame=True)
    assert {name: found[f"wosac_{name}"] for name in OFFICIAL} == pytest.approx(OFFICIAL, abs=3e-5)


def test_the_log_as_its_own_rollouts(reference):
    found = scores(driven(reference), "wosac")
    assert (found["wosac_2024"], found["wosac_2025"]) == pytest.approx((0.805592, 0.827631), abs=3e-5)
    assert found["wosac_ade"] == 0


@pytest.mark.parametrize(
    ("event", "path", "scene"),
    [
        ("collision", ego(12), {"others": [car(15, speed=10)]}),
        ("offroad", ego(10, -0.8), {}),
        # The log passes the line at step 39, on green.
        ("red_light", ego(7), {"red": (30.2, 45)}),
    ],
)
def test_events_count_by_the_share_of_rollouts_that_agree_with_the_log(event, path, scene):
    scenario = road(**scene)
    good, bad = driven(scenario), driven(scenario, path)
    if event == "red_light":
        # The lane that the light controls must be the nearest, and the road's own lane lies on top of it.
        kinds = np.append(1, scenario.road_map.kinds[1:]).astype(np.uint8)
        scenario = dataclasses.replace(scenario, road_map=dataclasses.replace(scenario.road_map, kinds=kinds))
    found = [
        wosac_scores(scenario, drives)[f"wosac_{event}"] for drives in ([good], [bad], [good, bad, bad, bad])
    ]
    assert found == pytest.approx([AGREE, DISAGREE, 8.001 / 32.002])


def test_distances_between_rounded_boxes_equal_shapely():
    rng, boxes = np.random.default_rng(0), np.zeros((300, 2), STATE)
    for name, low, high in (
        ("x", -5, 5),
        ("y", -5, 5),
        ("heading", -3, 3),
        ("length", 1, 6),
        ("width", 0.5, 3),
    ):
        boxes[name] = rng.uniform(low, high, boxes.shape)
    boxes["cos"], boxes["sin"] = np.cos(boxes["heading"]), np.sin(boxes["heading"])
    radii = 0.35 * np.minimum(boxes["length"], boxes["width"])
    length, width = (boxes[side] / 2 - radii for side in ("length", "width"))
    corners = length[..., None] * [1, 1, -1, -1] + 1j * width[..., None] * [1, -1, -1, 1]
    corners = corners * np.exp(1j * boxes["heading"])[..., None] + (boxes["x"] + 1j * boxes["y"])[..., None]
    differences = (corners[:, 0, :, None] - corners[:, 1, None]).reshape(-1, 16)
    hulls = shapely.convex_hull(shapely.multipoints(np.stack([differences.real, differences.imag], axis=2)))
    signs = np.where(shapely.contains_xy(hulls, 0, 0), -1, 1)
    expected = signs * shapely.distance(shapely.boundary(hulls), shapely.Point(0, 0)) - radii.sum(axis=1)

    distances, times = np.empty((2, len(boxes), 1))
    interactions(boxes, np.ones(boxes.shape, bool), np.zeros(boxes.shape, np.float32), distances, times)
    assert (signs < 0).sum() > 5
    assert distances[:, 0] == pytest.approx(expected, abs=1e-4)


def test_objects_may_come_in_any_order():
    scenario = road(others=[car(15, speed=10), car(50, 3.7, 5, np.pi)])
    poses = rollouts_of(scenario, [driven(scenario, ego(12))])
    assert wosac_scores(scenario, poses[:, ::-1], [2, 1, 0]) == wosac_scores(scenario, poses)


def test_what_cannot_be_computed_is_missing():
    row = scores(driven(road(edges=False)), "wosac")
    assert np.isnan([row["wosac_2025"], row["wosac_offroad"]]).all()
    assert row["wosac_collision"] == pytest.approx(AGREE)
    assert np.isnan(scores(driven(road(ego(steps=60))), "wosac")["wosac_2025"])


def test_bad_input_is_named():
    scenario = road(others=[car(15, speed=10)])
    drive = driven(scenario)
    poses = rollouts_of(scenario, [drive])
    for arguments, message in [
        ([poses[:, :, :40]], r"shape \(R, 2, 80, 4\)"),
        ([poses, ["0", "7"]], "lack object 1"),
        ([poses + 5000], "source_frame"),
        ([poses + np.inf], "infinite"),
        ([[dataclasses.replace(drive, ego=drive.ego[:50])]], "terminate_on"),
    ]:
        with pytest.raises(SettingsError, match=message):
            wosac_scores(scenario, *arguments)
