"""Routes and road edges on maps that are drawn by hand, so that the right answer is known."""

import dataclasses

import numpy as np
import pytest
import shapely

from olcl_gym.conventions import EDGES
from olcl_gym.scenarios import Feature, FeatureKind, Track, make_scenario, open_scenarios, with_details
from tests.scenarios.nuplan.write import CITIES, make_log, write_database, write_maps
from tests.scenarios.nuplan.write_map import City, Roads

CITY = "us-ma-boston"
SHIFT = np.array(CITIES[CITY][2])


def lane(name, *points, leads_to=()):
    return Feature(FeatureKind.LANE_STREET, points, id=name, leads_to=leads_to)


# Two lanes go east. The left one goes on, and the right one turns off to the south.
FORK = [
    lane(1, (-100, 3.6), (200, 3.6), leads_to=[3]),
    lane(2, (-100, 0), (200, 0), leads_to=[4]),
    lane(3, (200, 3.6), (2000, 3.6)),
    lane(4, (200, 0), (210, -1), (220, -5), (230, -15), (230, -2000)),
]


def read(folder, road, ego, route=None, prefix="nuplan", edit=lambda city: None):
    """The scene, and a function that takes its points back to the drawing's coordinates."""
    drawn = with_details(make_scenario("drawn", ego, [], road, route=route))
    city = City(CITIES[CITY][1])
    log = make_log("drawn", CITY, drawn, Roads(city, drawn, SHIFT[:2]), SHIFT, pace=1)
    edit(city)
    write_maps(folder / "maps", {CITY: city})
    write_database(
        dataclasses.replace(log, roadblocks=[*log.roadblocks, 7]), folder / "drawn.db"
    )  # 7 is no block
    scene = open_scenarios(f"{prefix}@{log.id}:{folder}")[0]
    return scene, lambda points: points[:, :2] + scene.origin[:2] - SHIFT[:2]


def eastwards(speed, y=0.0):
    return Track(np.column_stack([speed * 0.1 * np.arange(200), np.full(200, y)]))


STRAIGHT_ON = [(-100, 0), (0, 0), (60, 3.6), (2000, 3.6)]


def test_the_route_changes_lanes_where_the_egos_lane_leaves_it(tmp_path):
    scene, drawn = read(tmp_path, FORK, eastwards(5), STRAIGHT_ON)
    x, y = drawn(scene.route.points).T
    assert scene.route.source == "supplied"
    assert np.interp([0, 150, 200, 500], x, y) == pytest.approx([0, 0, 3.6, 3.6], abs=0.01)
    assert np.abs(np.diff(y) / np.diff(x)).max() < 0.15


def test_navsims_route_keeps_its_lane_as_pdms_does(tmp_path):
    scene, drawn = read(tmp_path, FORK, eastwards(5), STRAIGHT_ON, "navsim")
    line = shapely.LineString(drawn(scene.route.points))
    assert shapely.distance(shapely.points([(30, 0), (195, 0)]), line).max() < 0.01
    assert line.coords[-1][0] < 205  # it ends where that lane leaves the route


def test_neither_the_route_nor_the_map_gives_away_where_the_log_stops(tmp_path):
    x = np.minimum(np.arange(200), 60.0)
    stopping, drawn = read(tmp_path / "a", FORK, Track(np.column_stack([x, np.full(200, 3.6)])), STRAIGHT_ON)
    going, _ = read(tmp_path / "b", FORK, eastwards(10, 3.6), STRAIGHT_ON)
    assert drawn(stopping.route.points)[-1, 0] > 500
    assert np.array_equal(stopping.route.points, going.route.points)
    assert np.array_equal(stopping.road_map.points, going.road_map.points)


def test_a_route_that_the_log_does_not_take_gives_way_to_the_lanes_driven(tmp_path):
    scene, drawn = read(tmp_path, FORK, eastwards(20, 3.6), [(-100, 0), *FORK[3].points])
    assert scene.route.source == "lanes"
    assert np.abs(drawn(scene.route.points)[:, 1] - 3.6).max() < 0.1


def test_edges_have_the_road_on_their_left_and_skip_cracks_and_the_cut_of_the_map(tmp_path):
    def draw_areas(city):
        halves = [
            shapely.box(-100, -5, 50, 9),
            shapely.box(50.05, -5, 2000, 9).difference(shapely.box(80, -4, 90, -3)),
        ]
        city.rows["generic_drivable_areas"].clear()
        for half in halves:
            city.add("generic_drivable_areas", shapely.transform(half, lambda points: points + SHIFT[:2]))

    scene, drawn = read(tmp_path, FORK[:1] + FORK[2:3], eastwards(5, 3.6), edit=draw_areas)
    roads = scene.road_map
    island, outer = sorted(
        (drawn(roads.polyline(f)) for f in np.flatnonzero(np.isin(roads.kinds, EDGES))), key=np.ptp
    )
    cut = outer[0, 0]
    assert 500 < cut < 1000
    assert outer == pytest.approx(np.array([(cut, 9), (-100, 9), (-100, -5), (cut, -5)]), abs=0.01)
    assert not shapely.LinearRing(island).is_ccw
    assert shapely.Polygon(island).area == pytest.approx(10, abs=0.1)


def test_null_references_leave_out_only_what_they_name(tmp_path):
    def edit(city):
        first, *_, last = city.rows["lanes_polygons"].values()
        first["left_boundary_fid"] = last["lane_group_fid"] = None

    whole = read(tmp_path / "a", FORK, eastwards(5))[0].road_map
    roads = read(tmp_path / "b", FORK, eastwards(5), edit=edit)[0].road_map
    assert len(roads.left_borders[0]) == 0 < len(whole.left_borders[0])
    assert np.array_equal(roads.left_borders.points, whole.left_borders.points[len(whole.left_borders[0]) :])
    assert np.array_equal(roads.successors, whole.successors)


def test_stop_lines_become_signs_for_the_lanes_that_cross_them(written):
    roads = open_scenarios(written[0] / "nuplan-v1.1")[3].road_map
    starts = roads.points[roads.starts[roads.stop_lanes]]
    is_connector = roads.in_junction[roads.stop_lanes[:, 1]]
    assert set(roads.stop_lanes[is_connector, 1]) == set(np.flatnonzero(roads.in_junction))
    assert np.abs(starts[is_connector, 0] - starts[is_connector, 1]).max() < 0.5


@pytest.mark.parametrize(
    "reshape",
    [
        shapely.force_3d,
        lambda shape: shapely.from_wkt(f"MULTI{shape.geom_type}({shape.wkt.split(' ', 1)[1]})"),
    ],
)
def test_geometry_with_heights_or_in_parts_reads_the_same(tmp_path, reshape):
    def edit(city):
        for row in (row for rows in city.rows.values() for row in rows.values()):
            row["geom"] = reshape(row["geom"])

    plain, _ = read(tmp_path / "a", FORK, eastwards(5))
    other, _ = read(tmp_path / "b", FORK, eastwards(5), edit=edit)
    assert other.road_map.points == pytest.approx(plain.road_map.points, abs=1e-3)
