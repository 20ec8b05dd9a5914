"""The roads and routes of the suite."""

import numpy as np
import pytest
import shapely

from olcl_gym.conventions import CAR_LANES, EDGES, LANES, FeatureKind, LightState
from olcl_gym.scenarios.suite import SITUATIONS
from tests.scenarios.suite.shapes import all_scenes, lines, road, scenes_of, speeds


@pytest.fixture(params=SITUATIONS)
def scenes(request):
    return scenes_of(request.param)


def test_edges_are_closed_with_the_road_on_their_left(scenes):
    for scene in scenes:
        for edge in lines(scene, EDGES).values():
            assert edge.is_ring
            assert shapely.is_ccw(edge)
        assert road(scene).is_valid


def test_lanes_lie_on_the_road_and_have_limits(scenes):
    for scene in scenes:
        lanes = lines(scene, LANES)
        assert shapely.contains(road(scene).buffer(0.5), list(lanes.values())).all()
        assert (scene.road_map.speed_limits[list(lanes)] > 6).all()


def test_lanes_join_smoothly_and_end_only_at_the_border(scenes):
    for scene in scenes:
        road_map = scene.road_map
        for first, second in road_map.successors:
            (a, b), (c, d) = road_map.polyline(first)[-2:], road_map.polyline(second)[:2]
            assert np.allclose(b, c, atol=1e-3)
            assert (b - a) @ (d - c) > 0.99 * np.linalg.norm(b - a) * np.linalg.norm(d - c)
        border = road(scene).boundary
        for lane in lines(scene, LANES):
            for column, end in ((0, -1), (1, 0)):
                if lane not in road_map.successors[:, column]:
                    assert border.distance(shapely.Point(road_map.polyline(lane)[end])) < 0.5


def test_route_starts_behind_and_outlasts_full_throttle(scenes):
    for scene in scenes:
        route = shapely.LineString(scene.route.points[:, :2])
        start, takeover = shapely.line_locate_point(route, shapely.points(scene.tracks.position[0, [0, 10]]))
        assert 17 < start < 25
        assert route.length > 300
        assert route.length - takeover > 8 * speeds(scene)[0, 10] + 6 * 8**2 / 2
        assert road(scene).buffer(0.5).contains(route)


def test_route_ends_on_a_lane_centre_and_the_log_keeps_near_it(scenes):
    for scene in scenes:
        lanes = shapely.MultiLineString(list(lines(scene, CAR_LANES).values()))
        assert shapely.distance(lanes, shapely.points(scene.route.points[-20:])).max() < 0.05
        route = shapely.LineString(scene.route.points[:, :2])
        apart = shapely.distance(route, shapely.points(scene.tracks.position[0]))
        assert 0.01 < apart.max() < (2.1 if scene.tags[0] == "invading_turn" else 1.1)


def test_lights_and_signs_control_connectors_from_the_stop_line():
    lit = signed = 0
    for scene in all_scenes():
        road_map, lights = scene.road_map, scene.lights
        for lane, point in zip(lights.lane_ids, lights.stop_points, strict=True):
            assert np.array_equal(road_map.polyline(lane)[0], point)
            lit += 1
        for sign, lane in road_map.stop_lanes:
            assert road_map.kinds[sign] == FeatureKind.STOP_SIGN
            assert np.linalg.norm(road_map.polyline(sign)[0] - road_map.polyline(lane)[0]) < 4
            signed += 1
        for lane in [*lights.lane_ids, *road_map.stop_lanes[:, 1]]:
            assert (road_map.successors == lane).any(axis=0).all()
    assert lit > 100 and signed > 50


def test_crossing_roads_are_never_open_together():
    for scene in all_scenes():
        steps = np.array(
            [np.diff(scene.road_map.polyline(lane)[:2], axis=0)[0] for lane in scene.lights.lane_ids]
        )
        if len(steps):
            directions = steps / np.linalg.norm(steps, axis=1, keepdims=True)
            crossing = np.abs(directions @ directions[0]) < 0.5
            is_open = scene.lights.states != LightState.STOP
            assert not (is_open[:, crossing].any(axis=1) & is_open[:, ~crossing].any(axis=1)).any()
