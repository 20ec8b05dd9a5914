"""How CARLA's props, speed signs, stop signs and planned routes become a scenario."""

import numpy as np
import pytest

from olcl_gym.conventions import PAST_GOAL, FeatureKind, ObjectKind
from olcl_gym.kernels.polylines import arc_lengths
from olcl_gym.scenarios.readers.carla.builder import SceneBuilder
from olcl_gym.scenarios.readers.carla.guest import olcl_map
from olcl_gym.scenarios.readers.carla.road import NO_MAP
from olcl_gym.scenarios.readers.formats import READING_AS
from tests.backends.bench2drive import town

carla = pytest.importorskip("carla")


def test_props_have_their_own_shapes_and_signs_set_the_limit(make, tmp_path):
    (tmp_path / "routes.xml").write_text(town.PROPS_ROUTE)
    env = make(routes=tmp_path / "routes.xml")
    env.reset()
    scene = env.unwrapped.drive().scene
    tracks = scene.scenario.tracks
    cars = len(town.PARKED_HEADINGS)
    sizes, kinds = tracks.size[1 : cars + 3, 0], tracks.kinds[1 : cars + 3]
    np.testing.assert_allclose(sizes, [[4.4, 1.8, 1.4]] * (cars + 1) + [[2.4, 2.9, 3.6]], atol=0.01)
    assert kinds.tolist() == [ObjectKind.VEHICLE] * cars + [ObjectKind.OTHER] * 2

    x, limits = scene.route["x"] + scene.scenario.origin[0], scene.route["speed_limit"] * 3.6
    assert limits[(x > 105) & (x < 124)] == pytest.approx(30)
    assert limits[(x > 126) & (x < 200)] == pytest.approx(60)


def scenario_of(route, *boxes, survey=NO_MAP):
    """The scenario of a car that stands at the start of these CARLA points, facing along the x axis."""
    route = np.pad(np.array(route, float), ((0, 0), (0, 1)))
    ego = {"class": "ego_vehicle", "id": "1", "type_id": "vehicle.car", "extent": [2.45, 0.92, 0.75]}
    boxes = [ego | {"center": route[0].tolist(), "rotation": [0, 0, 0]}, *boxes]
    builder = SceneBuilder([boxes], survey, route, 10)
    return builder.scenario("a", "", [builder.objects.frame(boxes)] * 12, [builder.light_states(boxes)] * 12)


ACROSS_FOUR_LANES = [
    *((x, 0) for x in range(20)),
    *((23, -3.5 * lane) for lane in (1, 1, 2, 2, 3, 3, 4)),
    *((x, -14) for x in range(23, 100)),
]
ROUTES = {
    "across four lanes": ACROSS_FOUR_LANES,
    "overlapping pieces": [(start + x, 0) for start in range(0, 60, 2) for x in range(4)],
    "sparse, with a sharp turn": [(0, 0), (50, 0), (50, 50), (0, 60)],
    "dense, with a right angle": [*((x, 0) for x in range(30)), *((30, y) for y in range(30))],
}


@pytest.mark.parametrize("name", ROUTES)
def test_the_route_ends_at_its_goal_and_never_doubles_back(name):
    points = scenario_of(ROUTES[name]).route.points
    arcs = arc_lengths(points)
    goal = points[np.abs(arcs - arcs[-1] + PAST_GOAL).argmin(), :2]
    assert goal * [1, -1] == pytest.approx(ROUTES[name][-1], abs=0.01)
    if "sharp" not in name:
        assert np.diff(points[:, 0]).min() >= 0


def test_a_lane_change_is_no_steeper_than_45_degrees():
    dx, dy = np.diff(scenario_of(ACROSS_FOUR_LANES).route.points[:, :2], axis=0).T
    assert (np.abs(dy) <= dx).all()


def stop_sign_scenario():
    """The sign's trigger is at x = 131.5, which is 8.5 m before the junction."""
    route = [(x, -town.LANE_Y) for x in range(105, 190)]
    survey = olcl_map.survey(carla.Map("Town99", town.OPENDRIVE), np.pad(route, ((0, 0), (0, 1))))
    sign = {"class": "traffic_sign", "id": "2", "type_id": "traffic.stop", "trigger_volume_extent": [1, 1, 1]}
    scenario = scenario_of(route, sign | {"trigger_volume_location": [131.5, -town.LANE_Y, 0]}, survey=survey)
    (feature,) = np.flatnonzero(scenario.road_map.kinds == FeatureKind.STOP_SIGN)
    return scenario.road_map.polyline(feature)[0] + scenario.origin


def test_a_stop_signs_line_is_at_its_trigger_where_the_evaluator_wants_the_stop():
    assert stop_sign_scenario()[:2] == pytest.approx([131.5, town.LANE_Y], abs=0.01)


def test_old_run_folders_get_the_scenes_that_they_were_driven_in():
    prop = {"class": "traffic_sign", "id": "2", "type_id": "static.prop.container", "center": [5, 5, 0]}
    token = READING_AS.set(1)
    try:
        old = scenario_of(ACROSS_FOUR_LANES, prop | {"extent": [1, 2, 1], "rotation": [0, 0, 90]})
        line = stop_sign_scenario()
    finally:
        READING_AS.reset(token)
    assert old.tracks.size[1, 0].tolist() == [2, 4, 2]
    assert len(old.route.points) == 26 and line[0] == pytest.approx(town.JUNCTION_X)
