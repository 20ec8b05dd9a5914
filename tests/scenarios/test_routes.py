import dataclasses
import itertools

import numpy as np
import pytest
import shapely

from olcl_gym.conventions import CAR_LANES, EDGES
from olcl_gym.scenarios import Feature, FeatureKind, Light, LightState, ObjectKind, Track, make_scenario
from olcl_gym.scenarios.route import derive_route

TIME = (np.arange(91) - 10) / 10


def lane(*points, **options):
    return Feature(FeatureKind.LANE_STREET, np.vstack(points), **options)


def bend(distance, radius, angle, start=20.0):
    """Points at these distances along the x axis up to `start`, round a left-hand arc, and straight on."""
    turned = np.clip((distance - start) / radius, 0, angle)
    after = np.maximum(distance - start - radius * angle, 0)
    x = np.minimum(distance, start) + radius * np.sin(turned) + after * np.cos(angle)
    return np.column_stack([x, radius * (1 - np.cos(turned)) + after * np.sin(angle)])


def off_line(points, line):
    return shapely.distance(shapely.points(points[:, :2]), shapely.LineString(line[:, :2]))


def curvature(route):
    steps = np.diff(route.points[:, :2], axis=0)
    return np.abs(np.diff(np.unwrap(np.arctan2(steps[:, 1], steps[:, 0]))))


def test_a_two_car_road_in_ten_lines():
    road = [lane((-50, 0), (300, 0), speed_limit=14.0)]
    scene = make_scenario("follow", Track.straight(0, 0.6, 10), [Track.straight(30, 0, 8)], road)
    assert scene.route.source == "lanes" and scene.tags == ()
    expected = np.column_stack([np.arange(-30, 471), np.zeros((501, 2))])
    np.testing.assert_allclose(scene.route.points, expected, atol=1e-3)


def test_the_route_does_not_reveal_where_the_log_stops():
    centre = bend(np.arange(-60.0, 700), 80, 1.0)
    routes = []
    for stop, steps in ((0, 91), (7.3, 91), (44, 91), (300, 91), (300, 40)):
        path = bend(np.minimum(12 * TIME, stop), 80, 1.0)[:steps]
        routes.append(make_scenario("a", Track(path), features=[lane(centre)]).route.points)
    for route in routes:
        np.testing.assert_allclose(route, routes[0], atol=0.02)
    assert off_line(routes[0], centre).max() < 0.02


@pytest.mark.parametrize("connected", [True, False])
@pytest.mark.parametrize("side, tag", [(1, "left_turn"), (-1, "right_turn"), (0, None)])
def test_forks_follow_the_log_or_else_go_straight(connected, side, tag):
    turn = bend(np.arange(20.0, 200, 0.5), 12, np.pi / 2)
    approach = lane((-80, 0), (20, 0), leads_to=[1, 2, 3] * connected)
    road = [approach, lane(turn), lane(turn * [1, -1]), lane((20, 0), (200, 0))]
    path = bend((7 if side else 1) * TIME, 12, np.pi / 2) * [1, side]
    scene = make_scenario("a", Track(path), features=road)
    wanted = bend(np.arange(-80.0, 600, 0.5), 12, np.pi / 2 * abs(side)) * [1, side]
    assert off_line(scene.route.points, wanted).max() < 0.05
    assert scene.tags == ((tag,) if tag else ())


def test_a_lane_change_is_smooth():
    y = 3.5 / (1 + np.exp(-2 * (TIME - 4))) + 0.2 * np.sin(3 * TIME)
    road = [lane((-99, 0), (600, 0)), lane((-99, 3.5), (600, 3.5))]
    scene = make_scenario("a", Track(np.column_stack([15 * TIME, y])), features=road)
    np.testing.assert_allclose(
        np.interp([0, 15, 105, 400], *scene.route.points[:, :2].T), [0, 0, 3.5, 3.5], atol=0.01
    )
    assert curvature(scene.route).max() * 15**2 < 1.5  # m/s² sideways
    assert scene.tags == ("lane_change",)


def test_a_u_turn_keeps_its_legs_apart_and_in_order():
    centre = bend(np.arange(-60.0, 600, 0.25), 2, np.pi)
    scene = make_scenario("a", Track(bend(5 * TIME, 2, np.pi)), features=[lane(centre)])
    x, y, _ = scene.route.points.T
    apex = x.argmax()
    assert (np.diff(x[:apex]) > 0).all() and (np.diff(x[apex:]) < 0).all()
    assert np.abs(y[:30]).max() < 0.01 and np.abs(y[apex + 25 :] - 4).max() < 0.01
    assert scene.tags == ("u_turn",)


def test_oncoming_lanes_and_bridges_are_not_the_egos():
    road = [lane((600, 0), (-99, 0)), lane((-99, 0, 6), (600, 0, 6)), lane((-99, 1, 0), (600, 1, 0))]
    route = make_scenario("a", Track.straight(0, 0, 10), features=road).route
    np.testing.assert_allclose(route.points[:, 1:], [[1, 0]] * 501, atol=1e-3)


def test_off_the_lanes_the_route_follows_the_log():
    path = bend(5 * TIME, 10, np.pi / 2, start=10)
    scene = make_scenario("a", Track(path), features=[lane((-99, 0), (600, 0))])
    assert (
        off_line(path, scene.route.points).max() < 1.0
        and off_line(path[-20:], scene.route.points).max() < 0.05
    )
    assert curvature(scene.route).max() < 0.25


@pytest.mark.parametrize("speed", [0, -2])
def test_an_ego_that_stands_or_reverses_still_has_a_way_forward(speed):
    scene = make_scenario("a", Track.straight(0, 0, speed, heading=np.pi / 2))
    np.testing.assert_allclose(np.diff(scene.route.points, axis=0), [[0, 1, 0]] * 500, atol=1e-3)
    assert scene.route.source == "log" and ("stationary_ego" in scene.tags) == (speed == 0)


@pytest.mark.parametrize("car_y, expected", [(-1.8, 0.6), (-2.5, 0.0), (0.2, 0.0)])
def test_the_route_bends_round_a_parked_car_but_not_round_a_queue(car_y, expected):
    scene = make_scenario(
        "a", Track.straight(0, 0, 2), [Track.straight(60, car_y)], [lane((-99, 0), (600, 0))]
    )
    np.testing.assert_allclose(
        np.interp([20, 60, 100], *scene.route.points[:, :2].T), [0, expected, 0], atol=0.05
    )


def test_a_supplied_route_is_kept_unless_it_runs_out():
    kept = make_scenario("a", Track.straight(0, 0, 10), route=[(0, 0), (50, 0), (50, 0), (90, 1)]).route
    assert kept.source == "supplied" and kept.points.tolist() == [[0, 0, 0], [50, 0, 0], [90, 1, 0]]
    extended = make_scenario("a", Track.straight(0, 0, 10), route=[(0, 0), (15, 0)]).route
    assert extended.source == "supplied" and extended.points[-1, 0] > 400


def test_long_and_fast_drives_stay_within_their_route():
    for speed, steps in ((60, 91), (12, 4100)):
        scene = make_scenario(
            "a", Track.straight(0, 0, speed, steps=steps), features=[lane((-99, 0), (9000, 0))]
        )
        assert scene.route.points[-1, 0] > scene.tracks.position[0, -1, 0] + 90


@pytest.mark.parametrize("y, expected", [(0, True), (30, False)])
def test_tags_need_things_to_be_on_the_egos_way(y, expected):
    others = [Track.straight(40, y - 3, kind=kind) for kind in (ObjectKind.PEDESTRIAN, ObjectKind.CYCLIST)]
    road = [lane((-99, 0), (600, 0), id=0), lane((-99, 30), (600, 30), id=30)]
    road.append(Feature(FeatureKind.STOP_SIGN, (50, y - 3), leads_to=[y]))
    scene = make_scenario(
        "a", Track.straight(0, 0, 10), others, road, [Light(y, (50, y), LightState.GO)], tags=["mine"]
    )
    earned = ("pedestrian_interaction", "cyclist_interaction", "signalised", "stop_sign")
    assert scene.tags == ("mine", *earned * expected)


@pytest.mark.parametrize("seed", range(20))
def test_random_roads_anywhere_give_the_lane_centre(seed):
    rng = np.random.default_rng(seed)
    radius, angle, speed, facing = rng.uniform([12, 0, 0.5, -np.pi], [200, 2.5, 25, np.pi])
    turn = np.array([[np.cos(facing), np.sin(facing)], [-np.sin(facing), np.cos(facing)]])
    shift = rng.uniform(-40_000, 40_000, 2)
    centre = bend(np.arange(-80.0, 600, 0.5), radius, angle) @ turn + shift
    cuts = [0, *sorted(rng.choice(len(centre), 12)), len(centre)]
    road = [lane(centre[a : b + 1]) for a, b in itertools.pairwise(cuts)]
    path = (bend(speed * TIME, radius, angle) + rng.uniform(-0.7, 0.7, 2)) @ turn + shift
    scene = make_scenario("a", Track(path), features=road)
    assert off_line(scene.route.points + scene.origin, centre).max() < 0.1


def boxes(centres, headings, size):
    corners = size[..., None, :2] / 2 * [(1, 1), (1, -1), (-1, -1), (-1, 1)]
    turned = (corners[..., 0] + 1j * corners[..., 1]) * np.exp(1j * headings)[:, None]
    return shapely.polygons(np.dstack([turned.real, turned.imag]) + centres[:, None, :2])


def touches_kerb_or_parked_car(scene, route):
    """Whether the ego's box does, when moved along the route at the logged speed."""
    tracks, roads, points = scene.tracks, scene.road_map, route.points.astype(float)
    start = shapely.LineString(points[:70, :2]).project(shapely.Point(0, 0))
    arcs = start + np.append(0, np.cumsum(np.hypot(*np.diff(tracks.position[0, 10:, :2], axis=0).T)))
    centres = np.column_stack([np.interp(arcs, np.arange(len(points)), axis) for axis in points.T])
    headings = np.interp(
        arcs, np.arange(len(points)), np.unwrap(np.arctan2(*np.gradient(points, axis=0).T[1::-1]))
    )
    ego = shapely.STRtree(boxes(centres, headings, tracks.size[0, 10]))
    for edge in map(roads.polyline, np.flatnonzero(np.isin(roads.kinds, EDGES))):
        for step in ego.query(shapely.LineString(edge[:, :2]), "intersects") if len(edge) > 1 else ():
            if np.linalg.norm(edge - centres[step], axis=1).min() < 4:  # not on a bridge above
                return True
    for car in np.flatnonzero(tracks.kinds[1:] == ObjectKind.VEHICLE) + 1:
        steps = 10 + np.flatnonzero(tracks.valid[car, 10:])
        if len(steps) and np.hypot(*tracks.velocity[car].T).max() < 1:
            parked = boxes(tracks.position[car, steps], tracks.heading[car, steps], tracks.size[car, steps])
            if shapely.intersects(parked, ego.geometries[steps - 10]).any():
                return True
    return False


@pytest.mark.parametrize("connected", [True, False])
def test_real_routes_are_smooth_and_drivable(real_set, connected):
    touching = []
    for scene in real_set:
        roads = dataclasses.replace(scene.road_map, successors=scene.road_map.successors[:0])
        route = scene.route if connected else derive_route(scene.tracks, roads).route
        spacing = np.hypot(*np.diff(route.points[:, :2], axis=0).T)
        assert route.source == "lanes" and len(spacing) == 500 and np.abs(spacing - 1).max() < 0.05
        assert curvature(route)[:100].max() < 0.35 and curvature(route).max() < 0.5, scene.id
        assert off_line(scene.tracks.position[0], route.points).max() < 2.5, scene.id
        assert route.points[20, 2] == pytest.approx(scene.tracks.position[0, 0, 2] - 2.33 / 2, abs=0.3)
        touching.append(touches_kerb_or_parked_car(scene, route))
    assert np.mean(touching) <= 0.02


def test_real_routes_follow_lane_centres_and_the_check_above_can_fail(real_set):
    distances, touching = [], []
    for scene in real_set[:30]:
        lanes = map(scene.road_map.polyline, np.flatnonzero(np.isin(scene.road_map.kinds, CAR_LANES)))
        lanes = shapely.MultiLineString([points[:, :2] for points in lanes if len(points) > 1])
        distances.append(shapely.distance(shapely.points(scene.route.points[20:100:4, :2]), lanes))
        aside = dataclasses.replace(scene.route, points=scene.route.points + np.array([3, 3, 0]))
        touching.append(touches_kerb_or_parked_car(scene, aside))
    assert np.median(distances) < 0.03 and np.mean(touching) > 0.3
