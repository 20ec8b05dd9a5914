"""Scores on maps that have polygons. Expected values come from Shapely, or from the geometry itself."""

import dataclasses

import numpy as np
import pytest
import shapely

from olcl_gym.metrics.official import score_plans
from olcl_gym.metrics.official.route_lanes import polygons_of
from olcl_gym.scenarios import (
    Feature,
    FeatureKind,
    Light,
    LightState,
    make_scenario,
    open_scenarios,
    pack_scenarios,
    with_details,
)
from olcl_gym.scenarios.scenario import Polylines
from olcl_gym.scenarios.simplify import simplify
from olcl_gym.sim.prepare import prepare, read_scene
from tests.metrics.official.layout import on_road
from tests.metrics.official.road import car, driven, ego, scores

TIMES = np.arange(1, 41) / 10
CRUISE = on_road(0.0, 10 * TIMES)


def lines(rows):
    return Polylines.join(
        [np.pad(np.array(row, np.float32).reshape(-1, 2), [(0, 0), (0, 1)]) for row in rows]
    )


def street(log=None, others=(), *, width=3.7, red=None, edges=(), end=220, holes=(), limits=(11, 11, 11)):
    """Two lanes east and one west, each in three pieces. The middle ones, x = 30 to 45, are connectors."""
    cuts, features, left, right = (-50, 30, 45, end), [], [], []
    for row in range(3):
        for piece in range(3):
            id, y, way = len(features), row * width, 1 if row < 2 else -1
            xs = cuts[piece : piece + 2][::way]
            after = [id + way] if 0 <= piece + way < 3 else []
            points = [(x, y) for x in xs]
            features.append(
                Feature(FeatureKind.LANE_STREET, points, id=id, leads_to=after, speed_limit=limits[piece])
            )
            left.append([(x, y + way * width / 2) for x in xs])
            right.append([(x, y - way * width / 2) for x in xs])
    features += [Feature(FeatureKind.EDGE_BOUNDARY, edge, id=20 + n) for n, edge in enumerate(edges)]
    lights = [] if red is None else [Light(red, features[red].points[0], LightState.STOP)]
    scenario = make_scenario("street", log or ego(), others, features, lights, route=[(-50, 0), (220, 0)])
    outline = shapely.box(-50, -width / 2, end, 2.5 * width).exterior.coords
    beside = np.array([(0, 3), (1, 4), (2, 5)], np.int32)
    road_map = dataclasses.replace(
        scenario.road_map,
        left_borders=lines(left + [[]] * len(edges)),
        right_borders=lines(right + [[]] * len(edges)),
        left_neighbours=beside,
        right_neighbours=beside[:, ::-1].copy(),
        in_junction=np.isin(np.arange(len(features)), [1, 4, 7]),
        drivable_areas=lines([outline, *(shapely.box(*hole, ccw=False).exterior.coords for hole in holes)]),
    )
    return dataclasses.replace(scenario, road_map=road_map)


def closed_loop(scenario, path=None):
    return {
        name.removeprefix("nuplan_cls_"): value
        for name, value in scores(driven(scenario, path), "nuplan").items()
    }


@pytest.mark.parametrize(("y", "expected"), [(-0.99, 1), (-1.01, 0)])
def test_nuplan_allows_30_cm_beyond_the_drivable_area(y, expected):
    assert closed_loop(street(), ego(y=y))["dac"] == expected  # the right side is at y - 1.1485


def test_the_log_makes_no_car_park_where_the_map_has_polygons():
    edges = [[(-50, -1.85), (220, -1.85)], [(220, 9.25), (-50, 9.25)]]
    scenario = street(ego(y=-2), edges=edges)
    bare = dataclasses.replace(scenario, road_map=dataclasses.replace(scenario.road_map, drivable_areas=None))
    assert [closed_loop(each)["dac"] for each in (scenario, bare)] == [0, 1]
    assert [score_plans(each, CRUISE)["pdms_dac"][0] for each in (scenario, bare)] == [0, 1]


def test_a_hole_is_off_the_road_in_navsim_but_a_lane_covers_it_in_nuplan():
    scenario = street(holes=[(15, 0.5, 20, 1.7)])
    assert (score_plans(scenario, CRUISE)["pdms_dac"][0], closed_loop(scenario)["dac"]) == (0, 1)


@pytest.mark.parametrize(("is_open", "expected"), [(True, 1), (False, 0)])
def test_the_road_goes_on_where_the_map_is_cropped(is_open, expected):
    edges = [
        [(-50, -1.85), (50, -1.85)],
        [(50, 9.25), (-50, 9.25)],
        *([] if is_open else [[(50, -1.85), (50, 9.25)]]),
    ]
    scenario, fast = (
        street(end=50, edges=edges),
        score_plans(street(ego(16), end=50, edges=edges), 1.6 * CRUISE),
    )
    assert (closed_loop(scenario)["dac"], fast["pdms_dac"][0], fast["pdms_ddc"][0]) == (expected, expected, 1)


@pytest.mark.parametrize(
    ("width", "y", "expected"), [(3.0, 0.5, 0), (3.0, 0.3, 1), (5.0, 1.3, 1), (5.0, 1.4, 0)]
)
def test_blame_for_a_side_swipe_follows_the_lanes_own_width(width, y, expected):
    # A car drifts into the ego's left side, which is over the border if y + 1.1485 > width / 2.
    scenario = street(ego(y=y), [car(0.6, y + 3.2, 10, -0.06)], width=width)
    assert (closed_loop(scenario)["nc"], score_plans(scenario, CRUISE)["pdms_nc"][0]) == (expected, expected)


def test_two_lanes_in_a_row_are_one_in_nuplan_and_two_in_navsim():
    scenario = street(others=[car(0.6, 3.85, 10, -0.06)])  # they meet as the ego enters the connector
    assert (closed_loop(scenario)["nc"], score_plans(scenario, CRUISE)["pdms_nc"][0]) == (1, 0)


@pytest.mark.parametrize(("y", "ddc", "ep"), [(3.7, 1, 1), (5.5, 1, 1), (5.6, 0, 2 / 80)])
def test_direction_and_progress_change_at_the_border_of_the_road_block(y, ddc, ep):
    row = closed_loop(street(), ego(y=y))
    assert (row["ddc"], row["ep"]) == pytest.approx((ddc, ep))
    assert score_plans(street(ego(y=y)), CRUISE)["pdms_ddc"][0] == ddc


def test_a_connector_takes_the_highest_limit_of_the_lanes_that_it_joins():
    # The ego is 2 m/s too fast at the 29 steps before the connector, whose own limit does not count.
    row = closed_loop(street(limits=(8, 5, 12)))
    assert row["sl"] == pytest.approx(1 - 2 * 29 / (2.23 * 80))


@pytest.mark.parametrize(("red", "y", "expected"), [(1, 0, 0), (4, 0.6, 1), (4, 0.8, 0), (7, 4.5, 1)])
def test_any_red_connector_of_the_routes_block_counts_when_touched(red, y, expected):
    assert score_plans(street(ego(y=y), red=red), CRUISE, human_filter=False)["epdms_tlc"][0] == expected


def test_the_logged_acceleration_starts_the_tracker():
    scenario = street()
    tracks = dataclasses.replace(scenario.tracks, ego_acceleration=np.full(91, 1.0, np.float32))
    plain, pushed = (
        score_plans(each, CRUISE) for each in (scenario, dataclasses.replace(scenario, tracks=tracks))
    )
    # The lag gives back 2/3 of it each step, 0.2 m/s in all, which the controller takes 1.1 s to undo.
    assert pushed["navsim_distance"][0] - plain["navsim_distance"][0] == pytest.approx(0.22, abs=0.01)


def test_a_map_without_lanes_or_a_log_outside_them():
    scenario = street(ego(y=-20))
    assert closed_loop(scenario, ego(speed=0))["ep"] == 1  # as in nuPlan
    roads = scenario.road_map
    crossings = dataclasses.replace(
        roads,
        kinds=np.full(9, FeatureKind.CROSSWALK, np.uint8),
        successors=roads.successors[:0],
        left_neighbours=None,
        right_neighbours=None,
    )
    assert score_plans(dataclasses.replace(street(), road_map=crossings), CRUISE)["pdms_ddc"][0] == 1


def fan(rng, count):
    speeds, curvatures = rng.uniform([0, -0.05], [14, 0.05], (count, 2)).T
    return np.array(
        [on_road(curvature, speed * TIMES) for speed, curvature in zip(speeds, curvatures, strict=True)]
    )


def boxes(tracked, length, width):
    """(..., 4, 2) corners."""
    forward = np.stack([np.cos(tracked[..., 2]), np.sin(tracked[..., 2])], axis=-1)[..., None, :]
    shares = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)]) / 2
    return (
        tracked[..., None, :2]
        + shares[:, :1] * length * forward
        + shares[:, 1:] * width * forward[..., ::-1] * [-1, 1]
    )


def check_against_shapely(scenario, plans):
    """Returns how many plans leave the road, and how many the route's lanes."""
    roads, scene = simplify(scenario.road_map), prepare(scenario)
    area, polygons = shapely.Polygon(), polygons_of(scene)
    for ring in sorted(
        map(shapely.LinearRing, roads.drivable_areas), key=lambda ring: -shapely.Polygon(ring).area
    ):
        inside = shapely.make_valid(shapely.Polygon(ring))
        area = area.union(inside) if ring.is_ccw else area.difference(inside)
    result = score_plans(scene, plans, human_filter=False)
    corners = boxes(result.tracked, *scenario.tracks.size[0, scenario.start_step, :2])
    assert result["pdms_dac"].tolist() == shapely.contains_xy(area, *corners.T).all(axis=(0, 1)).tolist()

    lanes = polygons.lanes["feature"][polygons.route_lanes]
    rings = [shapely.Polygon(np.vstack([roads.right_borders[f], roads.left_borders[f][::-1]])) for f in lanes]
    inside = np.any([shapely.contains_xy(ring, *result.tracked[..., :2].T) for ring in rings], axis=0).T
    wrong = np.linalg.norm(np.diff(result.tracked[..., :2], axis=1), axis=2) * ~inside[:, 1:]
    worst = np.lib.stride_tricks.sliding_window_view(wrong, 11, axis=1).sum(axis=2).max(axis=1)
    assert result["pdms_ddc"].tolist() == np.select([worst < 2, worst < 6], [1, 0.5], 0).tolist()

    ends = shapely.line_locate_point(
        shapely.LineString(scenario.route.points), shapely.points(result.tracked[:, [0, -1], :2])
    )
    on_the_road = result["pdms_ddc"] == 1
    assert result["navsim_distance"][on_the_road] == pytest.approx(
        np.diff(ends).clip(0)[on_the_road, 0], abs=1e-3
    )
    return np.array([np.sum(result["pdms_dac"] == 0), np.sum(result["pdms_ddc"] < 1)])


def test_random_plans_against_shapely(scenes):
    rng = np.random.default_rng(0)
    failures = sum(check_against_shapely(with_details(scenario), fan(rng, 60)) for scenario in scenes[:6])
    assert (failures > 30).all() and (failures < 330).all()


def test_random_plans_on_real_maps_against_shapely(data):
    rng = np.random.default_rng(0)
    scenarios = [*open_scenarios(data / "av2" / "sensor"), open_scenarios(data / "av2" / "forecasting")[0]]
    failures = sum(check_against_shapely(scenario, fan(rng, 300)) for scenario in scenarios)
    assert (failures > 100).all() and (failures < 1100).all()


def test_a_packed_scene_scores_the_same(scenes, tmp_path):
    scenario, plans = with_details(scenes[3]), fan(np.random.default_rng(1), 100)
    pack_scenarios(scenario, tmp_path / "one.olcl")
    packed = read_scene(open_scenarios(tmp_path / "one.olcl"), 0)
    assert polygons_of(packed).has_polygons
    np.testing.assert_equal(score_plans(packed, plans).values, score_plans(scenario, plans).values)
