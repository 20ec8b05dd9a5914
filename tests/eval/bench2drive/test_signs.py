"""Traffic Signs. Waypoint counts are those of the official script with CARLA's own route planner."""

import pytest

from olcl_gym.bench2drive.routes import read_routes, select_routes
from olcl_gym.errors import OlclError
from olcl_gym.eval.bench2drive.signs import sign_thresholds
from tests.eval.bench2drive.samples import entry, route_xml, straight_map, summary, write_results

STRAIGHT_ON = [(x, 2) for x in range(10, 131, 2)]  # The junction starts at waypoint 51 of 111.


@pytest.fixture
def maps(tmp_path):
    pytest.importorskip("carla")
    folder = tmp_path / "carla" / "CarlaUE4" / "Content" / "Carla" / "Maps" / "Town01" / "OpenDrive"
    folder.mkdir(parents=True)
    (folder / "Town01.xodr").write_text(straight_map())
    return tmp_path / "carla"


def junction_routes(tmp_path, *courses):
    routes = "".join(route_xml(n, "T_Junction", points=points) for n, points in enumerate(courses))
    (tmp_path / "routes.xml").write_text(f"<routes>{routes}</routes>")
    return tmp_path / "routes.xml"


def test_thresholds_with_lane_changes(tmp_path, maps):
    routes = junction_routes(tmp_path, STRAIGHT_ON, [(10, 2), (30, 6), (120, 6)], [(10, 6), (120, 2)])
    assert sign_thresholds(read_routes(routes), maps) == ({"0": 59 / 111, "1": 56 / 108, "2": 56 / 108}, [])


def test_thresholds_on_real_towns(real, routes220):
    pytest.importorskip("carla")
    routes = select_routes(read_routes(routes220), "28035,28048")
    assert sign_thresholds(routes, real / "maps") == ({"28035": 85 / 130, "28048": 28 / 60}, [])


@pytest.mark.parametrize(("version", "exact", "bounds"), [("0.0.4", 40, [20, 60]), ("0.0.3", 30, [10, 40])])
def test_exact_with_maps_and_a_range_without(tmp_path, maps, version, exact, bounds):
    routes = junction_routes(tmp_path, *[STRAIGHT_ON] * 5)
    entries = [entry(0), entry(1, 53.2), entry(2, 53.1), entry(3, 100, 0.7, red_light=["Ran"]), entry(4, 0)]
    results = write_results(tmp_path / "a.json", entries)
    for folder, expected in (maps, exact), (None, bounds):
        scores = summary(results, routes, version=version, maps=folder)
        assert scores["abilities"]["traffic_signs"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        ([(10, 2), (30, 2)], "no junction"),
        ([(10, 90), (120, 90)], "map's lanes"),
        ([(99, 2), (9, 2)], "no lane"),
    ],
)
def test_a_route_that_does_not_fit_the_map_stays_a_range(tmp_path, maps, points, cause):
    results = write_results(tmp_path / "a.json", [entry(0, 90)])
    scores = summary(results, junction_routes(tmp_path, points), maps=maps)
    assert scores["abilities"]["traffic_signs"] == [0, 100]
    assert cause in scores["notes"][0]


def test_a_damaged_map_is_named(tmp_path, maps):
    next(maps.rglob("*.xodr")).write_text(straight_map()[:500])
    with pytest.raises(OlclError, match=r"Town01\.xodr is not an OpenDRIVE map"):
        sign_thresholds(read_routes(junction_routes(tmp_path, STRAIGHT_ON)), maps)
