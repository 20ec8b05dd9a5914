"""Route files, records and penalties."""

import json
import math
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from olcl_gym.bench2drive import files
from olcl_gym.bench2drive.penalties import is_success, penalty
from olcl_gym.bench2drive.records import parse_record, read_records
from olcl_gym.bench2drive.routes import balanced_sample, read_routes, select_routes
from olcl_gym.errors import OlclError
from tests.eval.bench2drive.samples import entry, route_xml, speeds, write_results, write_routes

ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


def test_imports_are_light():
    code = (
        "import sys, olcl_gym.bench2drive.routes, olcl_gym.bench2drive.records;"
        "sys.exit(bool({'pandas', 'scipy', 'carla'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("bench2drive", 0.9 * 0.5 * 0.6**2 * 0.8),
        ("leaderboard-2.0", 0.9 * 0.5 * 0.6**2 * 0.8 * 0.85),
        ("leaderboard-2.1", 0.9 / (1 + 1.0 + 2 * 0.7 + 0.25 + 0.2)),
    ],
)
def test_penalty(protocol, expected):
    counts = {"collisions_pedestrian": 1, "collisions_vehicle": 2, "stop_infraction": 1, "route_dev": 1}
    # Driving faster than the traffic earns nothing back.
    found = penalty(counts, protocol, outside_lanes_percent=10, speed_percents=[50, 300])
    assert found == pytest.approx(expected)


def test_success_allows_only_low_speed():
    assert is_success(True, {"min_speed_infractions": 20, "red_light": 0})
    assert not is_success(True, {"route_dev": 1})
    assert not is_success(False, {})


def test_efficiency_discards_checkpoints_in_standing_traffic():
    assert parse_record(entry(1, min_speed_infractions=speeds(50, 1000, 1000.01, 1e17))).efficiency == 525
    assert math.isnan(parse_record(entry(1, min_speed_infractions=speeds(5000))).efficiency)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, routes, encoding):
    for path, read in (routes, read_routes), (write_results(tmp_path / "a.json", [entry(1)]), read_records):
        clean = read(path)
        path.write_text(path.read_text(), encoding, newline="\r\n")
        assert read(path) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'<!DOCTYPE r [<!ENTITY e0 "ha">{ENTITIES}]><routes>&e9;</routes>', "entities"),
        ("<routes><route id=", "not valid XML"),
        ("<weathers/>", "no <route>"),
        ('<routes><route town="Town01"/></routes>', "without an id"),
        (f"<routes>{route_xml(7, 'Accident') * 2}</routes>", "route 7 twice"),
        (route_xml(7, "Accident", points=[("1,5", 0)]), "route 7 has a waypoint"),
        (route_xml(7, "Accident", points=[("nan", 0)]), "route 7 has a waypoint"),
    ],
)
def test_bad_route_files(tmp_path, text, message):
    (tmp_path / "bad.xml").write_text(text)
    with pytest.raises(OlclError, match=f"bad.xml.*{message}"):
        read_routes(tmp_path / "bad.xml")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": {"score_route": math.nan}}, "score_route' is nan"),
        ({"scores": {"score_route": 100, "score_penalty": 1, "score_composed": 101}}, "from 0 to 100"),
        ({"infractions": {"red_light": 1}}, "list of messages"),
        ({"infractions": {"min_speed_infractions": ["slow"]}}, "no percentage"),
        ({"status": "completed"}, "'status' is 'completed'"),
        ({"route_id": None}, "without a 'route_id'"),
    ],
)
def test_bad_records(tmp_path, change, message):
    with pytest.raises(OlclError, match=f"bad.json.*{message}"):
        read_records(write_results(tmp_path / "bad.json", [entry(1) | change]))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(list(entry(1))), JSON)
def test_any_field_gives_a_record_or_a_message(key, value):
    try:
        assert parse_record(json.loads(json.dumps(entry(1) | {key: value})), "a.json").score == 100
    except OlclError as error:
        assert "a.json" in str(error)


def test_size_limit(routes, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 100)
    with pytest.raises(OlclError, match="over the limit"):
        read_routes(routes)


@pytest.mark.parametrize("subset", ["5, 1,2-3", "1 - 3 5", [5, "1", 2, 3, 3]])
def test_subsets_keep_file_order(routes, subset):
    assert [route.id for route in select_routes(read_routes(routes), subset)] == ["1", "2", "3", "5"]


@pytest.mark.parametrize(
    ("subset", "message"),
    [
        ("77", "no route '77'"),
        ("3-1", "write 1-3"),
        ("", "empty"),
        ("dev10", "220"),
        ("balanced:11", "1 to 10"),
    ],
)
def test_bad_subsets(routes, subset, message):
    with pytest.raises(OlclError, match=message):
        select_routes(read_routes(routes), subset)


def test_balanced_samples_are_even_nested_and_seeded(tmp_path):
    routes = read_routes(write_routes(tmp_path / "routes.xml", 100))
    sample = balanced_sample(routes, 15, seed=1)
    assert list(Counter(route.abilities for route in sample).values()) == [3] * 5
    assert set(balanced_sample(routes, 7, seed=1)) < set(sample)
    assert balanced_sample(routes, 15, seed=2) != sample
