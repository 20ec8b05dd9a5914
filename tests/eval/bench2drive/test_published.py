"""Published result and route files, against the figures of Bench2Drive's own scripts."""

import gzip
import os
from collections import Counter

import pytest

from olcl_gym.bench2drive.abilities import ABILITIES
from olcl_gym.bench2drive.records import read_records
from olcl_gym.bench2drive.routes import read_routes, select_routes
from olcl_gym.errors import OlclError
from olcl_gym.eval.bench2drive.outputs import to_json
from tests.eval.bench2drive.samples import summary

KEYS = ["records", "successes", "driving_score", "success_rate", "driving_score_run", "efficiency"]
# KEYS, then Merging, Overtaking, Emergency Brake, Give Way, and the bounds on Traffic Signs.
OFFICIAL = {
    "UniAD-Base.json": [218, 36, 45.8132, 16.3636, 46.2335, 129.2084, 14.10, 17.78, 21.67, 10, 4.21, 53.68],
    "UniAD-Tiny.json": [215, 29, 40.7285, 13.1818, 41.6757, 123.9241, 9.33, 8.89, 20.00, 20, 5.32, 64.89],
    "VAD.json": [213, 33, 42.3507, 15.0, 43.7425, 157.9496, 8.11, 24.44, 18.64, 20, 4.26, 73.40],
    "TCP-only-traj.json": [210, 66, 59.8967, 30.0, 62.7489, 76.5393, 24.29, 8.89, 51.67, 40, 28.72, 63.83],
    "pdm_lite": [220, 203, 97.0158, 92.2727, 97.0158, 250.0392, 88.75, 93.33, 98.33, 90, 91.58, 95.79],
}
PUBLISHED_SIGNS = {"UniAD-Base.json": 14.21, "UniAD-Tiny.json": 15.43, "VAD.json": 19.15}


@pytest.mark.parametrize("name", OFFICIAL)
def test_official_figures(real, routes220, name):
    scores = summary(real / "results" / name, routes220, version="0.0.4")
    *exact, signs = scores["abilities"].values()
    assert [*(scores[key] for key in KEYS), *exact, *signs] == pytest.approx(OFFICIAL[name], abs=0.005)
    assert len(scores["missing"]) == 220 - scores["records"]


@pytest.mark.parametrize("name", PUBLISHED_SIGNS)
def test_the_range_holds_the_published_traffic_signs(real, routes220, name):
    least, most = summary(real / "results" / name, routes220)["abilities"]["traffic_signs"]
    assert least < PUBLISHED_SIGNS[name] < most


@pytest.mark.skipif(not os.environ.get("OLCL_ALL_ROUTES"), reason="loads every town: set OLCL_ALL_ROUTES=1")
def test_with_the_towns_maps_traffic_signs_is_the_published_figure(real, routes220, tmp_path):
    pytest.importorskip("carla")
    for file in real.glob("towns/*.xodr.gz"):
        (tmp_path / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    published = {"UniAD-Base": 14.21, "VAD": 19.15, "TCP-only-traj": 46.28}
    scores = summary([real / "results" / f"{name}.json" for name in published], routes220, maps=tmp_path)
    signs = {name: method["abilities"]["traffic_signs"] for name, method in scores["methods"].items()}
    assert signs == pytest.approx(published, abs=0.005)


def test_each_route_file_gets_the_formula_of_its_published_table(real, routes220, tmp_path):
    unstarted = real / "results" / "edge_cases" / "started_no_records.json"
    (tmp_path / "renamed.xml").symlink_to(routes220)
    files = [routes220, tmp_path / "renamed.xml", real / "routes" / "bench2drive_0.0.4_val.xml"]
    assert [summary(unstarted, file)["version"] for file in files] == ["0.0.3", "0.0.3", "0.0.4"]


def test_shards_equal_their_merged_file(real, routes220):
    folder = real / "results" / "pdm_lite"
    shards, merged = summary(folder.glob("eval_*"), routes220), summary(folder / "merged.json", routes220)
    assert to_json(shards) == to_json(merged)


def test_a_folder_of_methods_and_a_folder_of_shards(real, routes220):
    scores = summary([real / "results", real / "results" / "pdm_lite"], routes220)
    assert {name: one["records"] for name, one in scores["methods"].items()} == {
        name.removesuffix(".json"): figures[0] for name, figures in OFFICIAL.items()
    }


def test_recorded_penalties_follow_from_the_table(real):
    records = [record for file in (real / "results").glob("*.json") for record in read_records(file)]
    assert sum(record.penalty < 1 for record in records) > 400
    assert max(abs(record.penalty - record.penalty_under("bench2drive")) for record in records) < 2e-4


def test_unstarted_run(real, routes220):
    scores = summary(real / "results" / "edge_cases" / "started_no_records.json", routes220)
    assert (scores["records"], len(scores["missing"])) == (0, 220)
    assert "No route has a record" in scores["notes"][0]


def test_partial_run_with_set_up_failures(real, routes220):
    scores = summary(real / "results" / "edge_cases" / "b2d_vl_eval.json", routes220)
    assert (scores["driving_score"], scores["driving_score_run"]) == pytest.approx((191 / 220, 191 / 6))
    assert any("3 × Failed - Agent couldn't be set up" in note for note in scores["notes"])


def test_the_other_versions_route_file_is_refused(real):
    with pytest.raises(OlclError, match="VAD was run on other routes"):
        summary(real / "results" / "VAD.json", real / "routes" / "bench2drive_0.0.4_val.xml")


@pytest.mark.parametrize(
    ("name", "totals"),
    [("bench2drive220.xml", [80, 45, 60, 10, 95]), ("bench2drive_0.0.4_val.xml", [64, 69, 57, 6, 86])],
)
def test_route_files(real, name, totals):
    routes = read_routes(real / "routes" / name)
    counts = Counter(ability for route in routes for ability in route.abilities)
    assert len(routes) == 220
    assert all(route.abilities and len(route.waypoints) > 1 for route in routes)
    assert [counts[ability] for ability in ABILITIES] == totals


def test_dev10_is_the_dev10_file(real, routes220):
    dev10 = read_routes(real / "routes" / "drivetransformer_bench2drive_dev10.xml")
    assert set(select_routes(read_routes(routes220), "Dev10")) == set(dev10)


@pytest.mark.parametrize("seed", range(5))
def test_a_small_sample_tests_every_ability(routes220, seed):
    sample = select_routes(read_routes(routes220), f"balanced:5:{seed}")
    assert {ability for route in sample for ability in route.abilities} == set(ABILITIES)
