import dataclasses
import pickle

import numpy as np
import pytest
import shapely

from olcl_gym.conventions import CAR_LANES, EDGES
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import (
    Feature,
    FeatureKind,
    ObjectKind,
    Polylines,
    StaticKind,
    Track,
    check_scenario,
    make_scenario,
    open_scenarios,
    pack_scenarios,
    with_details,
)
from olcl_gym.scenarios.assemble import assemble, join_lines, stack_map
from olcl_gym.scenarios.details import with_drivable_areas, with_lane_details
from tests.scenarios import samples
from tests.scenarios.protos import ScenarioProto
from tests.scenarios.samples import assert_identical, write

LANE, LINE, EDGE = FeatureKind.LANE_STREET, FeatureKind.LINE_BROKEN_WHITE, FeatureKind.EDGE_BOUNDARY


def detailed(*features):
    scene = with_details(make_scenario("a", Track.straight(0, 0, 5), features=features))
    check_scenario(scene)
    return scene.road_map


def east(y, z=0):
    return [(-50, y, z), (50, y, z)]


def area_of(road_map):
    rings = sorted(
        (shapely.LinearRing(ring[:, :2]) for ring in road_map.drivable_areas),
        key=lambda ring: -shapely.Polygon(ring).area,
    )
    area = shapely.Polygon()
    for ring in rings:
        inside = shapely.make_valid(shapely.Polygon(ring))
        area = area.union(inside) if ring.is_ccw else area.difference(inside)
    return area


def test_borders_and_neighbours_of_a_street():
    roads = detailed(
        Feature(LANE, east(0)),
        Feature(LANE, east(3.4)),
        Feature(LANE, east(7.4)[::-1]),
        Feature(LANE, east(-3.5)),  # beyond the kerb
        Feature(LANE, east(-3.4, 6)),  # on a bridge
        Feature(LINE, east(1.9)),
        Feature(EDGE, east(-1.5)),
    )
    found = [[lines[lane][:, 1] for lines in (roads.left_borders, roads.right_borders)] for lane in range(3)]
    np.testing.assert_allclose(np.mean(found, axis=2), [(1.9, -1.5), (5.4, 1.9), (5.4, 9.2)], atol=0.01)
    assert roads.left_borders[2][:, 0].tolist() == pytest.approx([50, -50]) and not len(roads.left_borders[5])
    assert (roads.left_neighbours.tolist(), roads.right_neighbours.tolist()) == ([[0, 1]], [[1, 0]])
    assert not roads.in_junction.any()


def test_junction_lanes_are_those_that_cross_and_their_branches():
    turn = [(-8 + 8 * np.sin(angle), -8 + 8 * np.cos(angle)) for angle in np.linspace(0, np.pi / 2, 20)]
    paths = [[(-60, 0), (-8, 0)], [(-8, 0), (8, 0)], [(8, 0), (60, 0)], [(3, -8), (3, 8)], turn]
    over = [(30, -20, 6), (30, 20, 6)]
    roads = detailed(*(Feature(LANE, path) for path in [*paths, over]))
    assert roads.in_junction.tolist() == [False, True, False, True, True, False]


def test_the_drivable_area_of_the_suite_is_what_its_kerbs_enclose():
    for scene in open_scenarios("builtin:test:5"):
        roads = with_drivable_areas(scene.road_map)
        kerbs = np.flatnonzero(np.isin(roads.kinds, EDGES))
        expected = shapely.union_all([shapely.Polygon(roads.polyline(kerb)[:, :2]) for kerb in kerbs])
        assert area_of(roads).symmetric_difference(expected).area < 0.01 * expected.area, scene.id


def test_islands_bridges_missing_edges_and_huge_maps():
    island = [(-5, 2), (-5, 4), (5, 4), (5, 2), (-5, 2)]
    street = (
        Feature(LANE, east(0)),
        Feature(EDGE, east(-2)),
        Feature(EDGE, east(8)[::-1]),
        Feature(EDGE, island),
    )
    bridge = Feature(LANE, [(30, -40, 6), (30, 40, 6)]), Feature(EDGE, [(32, -40, 6), (32, 40, 6)])
    area = area_of(detailed(*street, *bridge))
    on, off = [(0, -1.9), (0, 1.9), (0, 7.9), (31.9, 30), (33, 0)], [(0, -2.1), (0, 3), (0, 8.1), (32.1, 30)]
    assert shapely.contains_xy(area, on).all() and not shapely.contains_xy(area, off).any()
    assert area_of(detailed(street[0])).bounds == pytest.approx((-52.2, -2.2, 52.2, 2.2), abs=0.05)
    far = area_of(detailed(street[0], Feature(LANE, [(24_000, 24_000), (24_100, 24_000)])))
    assert shapely.contains_xy(far, [(0, 0), (24_050, 24_000), (100, 100)]).tolist() == [True, True, False]
    assert len(detailed().drivable_areas) == len(detailed(Feature(LANE, (0, 0))).left_borders.points) == 0


def test_what_a_source_gives_is_recentred_packed_and_kept(tmp_path):
    plain = make_scenario("a", Track.straight(100, 0, 5))
    none, lines = np.empty((0, 3)), [np.array(east(y), float) for y in (0, 9, 3.5)]
    ring = np.array([(-50, -3, 0), (50, -3, 0), (50, 6, 0)], float)
    roads = stack_map(
        *join_lines(lines),
        [LANE, -1, LANE],
        [7, 8, 9],
        neighbours=([(9, 7), (9, 55)], []),
        borders=([np.array(east(1.2)), none, none], [np.array(east(-2.5)), none, none]),
        in_junction=[False, False, True],
        drivable_areas=[ring],
    )
    scene = assemble("a", plain.tracks, roads, plain.lights)
    pack_scenarios(scene, tmp_path / "a.olcl")
    assert_identical(open_scenarios(tmp_path / "a.olcl")[0], scene)
    roads = with_details(scene).road_map
    assert roads.left_neighbours.tolist() == [[1, 0]] and roads.in_junction.tolist() == [False, True]
    np.testing.assert_allclose(roads.drivable_areas[0] + scene.origin, [*ring, ring[0]], atol=1e-5)
    assert [line[0, 1] for line in roads.right_borders] == pytest.approx([-2.5, 1.75])  # given, derived


@pytest.mark.parametrize(
    "change, message",
    [
        ({"left_neighbours": np.int32([[0, 5]])}, "no feature's"),
        ({"in_junction": np.ones(2, bool)}, "in_junction must be"),
        ({"left_borders": Polylines(np.zeros((2, 3), "f4"), np.int32([0, 9]))}, "starts must rise"),
        ({"drivable_areas": Polylines.join([np.float32(east(0))])}, "three points or more"),
    ],
)
def test_details_are_checked(change, message):
    scene = make_scenario("a", Track.straight(0, 0, 5), features=[Feature(LANE, east(0))])
    with pytest.raises(ScenarioError, match=message):
        with_details(dataclasses.replace(scene, road_map=dataclasses.replace(scene.road_map, **change)))


@pytest.mark.parametrize("turn", [1, -1])
def test_scenarionet_gives_borders_neighbours_and_static_kinds(tmp_path, turn):
    scene = samples.scenarionet()
    outline = np.array([(0, -1.7), (40, -1.6), (40, 1.5), (-40, 1.4), (-40, -1.6)])[::turn] + samples.FAR[:2]
    scene["map_features"]["101"] |= {"polygon": outline, "left_neighbor": [{"feature_id": "102"}]}
    scene["tracks"]["8"]["type"] = "TRAFFIC_BARRIER"
    read = open_scenarios(write(tmp_path / "a.pkl", pickle.dumps(scene)))[0]
    roads = read.road_map
    np.testing.assert_allclose(roads.left_borders[0][:, :2], [(-40, 1.4), (40, 1.5)], atol=1e-4)
    np.testing.assert_allclose(roads.right_borders[0][:, :2], [(-40, -1.6), (0, -1.7), (40, -1.6)], atol=1e-4)
    assert roads.left_neighbours.tolist() == [[0, 1]]
    assert read.tracks.static_kinds.tolist() == [StaticKind.NONE, StaticKind.NONE, StaticKind.BARRIER]


def test_static_kinds_are_guessed_from_sizes():
    sizes = [(0.4, 0.4, 0.8), (0.5, 2.5, 1.0), (2, 2, 2)]
    objects = [Track.straight(9, 5, size=size, kind=ObjectKind.OTHER) for size in sizes]
    kinds = with_details(make_scenario("a", Track.straight(0, 0), objects)).tracks.static_kinds
    assert kinds.tolist() == [StaticKind.NONE, StaticKind.CONE, StaticKind.BARRIER, StaticKind.GENERIC]


def test_derived_lanes_agree_with_what_womd_protos_say(data):
    errors, confirmed = [], []
    for path in (data / "womd" / "tfrecord").glob("*scenario*"):
        roads, record = open_scenarios(path)[0].road_map, ScenarioProto.FromString(path.read_bytes()[12:-4])
        derived = with_lane_details(dataclasses.replace(roads, left_neighbours=None))
        index = {number: place for place, number in enumerate(roads.ids.tolist())}
        given = {(f.id, other.feature) for f in record.features for other in f.lane.left_neighbours}
        assert set(map(tuple, roads.ids[roads.left_neighbours].tolist())) == {
            pair for pair in given if set(pair) <= index.keys()
        }
        confirmed += [tuple(pair) in given for pair in roads.ids[derived.left_neighbours].tolist()]
        for feature in record.features:
            for part in feature.lane.left_boundaries:
                if part.type and part.end - part.start > 10 and part.feature in index:
                    lane = index[feature.id]
                    centres = shapely.points(roads.polyline(lane)[part.start + 2 : part.end - 2, :2])
                    lines = derived.left_borders[lane], roads.polyline(index[part.feature])
                    ours, painted = (
                        shapely.distance(centres, shapely.LineString(line[:, :2])) for line in lines
                    )
                    errors += np.abs(ours - painted).tolist()
    assert len(errors) > 1000 and np.mean(np.less(errors, 0.2)) > 0.9
    assert len(confirmed) > 50 and np.mean(confirmed) > 0.8


def test_real_drivable_areas_hold_the_lanes_and_end_at_the_edges(real_set):
    for scene in real_set[::12]:
        roads = with_drivable_areas(scene.road_map)
        area, kinds = area_of(roads), roads.kinds.repeat(np.diff(roads.starts))
        assert shapely.contains_xy(area, scene.tracks.position[0, :, :2]).all()
        assert shapely.contains_xy(area, roads.points[np.isin(kinds, CAR_LANES), :2][::10]).all()
        kerbs = shapely.points(roads.points[np.isin(kinds, EDGES), :2][::30])
        assert np.median(shapely.distance(kerbs, area.boundary)) < 0.03
