"""Scoring as users call it, on files small enough to work out by hand."""

import csv
import json
import math

import pytest
from scipy import stats
from typer.testing import CliRunner

from olcl_gym.errors import OlclError
from olcl_gym.eval.bench2drive import score_files, write_scores
from olcl_gym.eval.cli.bench2drive import app
from tests.eval.bench2drive.samples import entry, speeds, summary, write_results

CRASHED = "Failed - Simulation crashed"


def run(ids=range(10), completion=100.0, **fields):
    return [entry(n, completion, **fields) for n in ids]


def olcl(*arguments):
    return CliRunner().invoke(app, ["score", *map(str, arguments)], catch_exceptions=False).stdout


def test_json_is_one_flat_object(tmp_path, routes):
    entries = [entry(0, min_speed_infractions=speeds(40, 80)), entry(1, 50), entry(5, route_dev=["Off"])]
    results = write_results(tmp_path / "mine.json", entries)
    scores = json.loads(olcl(results, "--routes", routes, "--json", "--out", tmp_path / "out"))
    expected = {"driving_score": 25, "success_rate": 10, "driving_score_run": 250 / 3, "efficiency": 60}
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
    assert (scores["records"], scores["comfort"], scores["missing"]) == (3, None, list("2346789"))
    assert scores["abilities"] == {"merging": 50, "overtaking": 0} | dict.fromkeys(
        ["emergency_brake", "give_way", "traffic_signs"]
    )
    saved = json.loads((tmp_path / "out" / "results.json").read_text())
    assert [drive["driving_score"] for drive in saved.pop("drives")] == [100, 50, 0, 0, 0, 100, 0, 0, 0, 0]
    assert saved == scores


def test_a_folder_as_a_run_leaves_it(tmp_path, routes):
    folder = tmp_path / "lr=0.1"
    write_results(folder / "shard_0.json", run(range(5)))
    write_results(folder / "shard_1.json", run(range(5, 10), 50))
    write_results(folder / "merged.json", [*run(range(5)), *run(range(5, 9), 50), entry(9, 10)])
    (folder / "config.json").write_text("// settings\n{}")
    (folder / "merged_ability.json").write_text("[]")
    (folder / "._shard_0.json").write_bytes(b"\0\5\26\7\xff")
    for _ in range(2):  # The second time, the folder holds our own output too.
        scores = json.loads(olcl(folder, "--routes", routes, "--json", "--out", folder))
        assert (scores["method"], scores["records"], scores["driving_score"]) == ("lr=0.1", 10, 75)
    assert len(scores["duplicates"]) == 10
    assert "config.json, merged_ability.json and results.json" in scores["notes"][0]
    assert any("1 duplicated with different results: 9" in note for note in scores["notes"])


@pytest.mark.parametrize("length", [0, 6, 300])
def test_a_truncated_shard_is_never_skipped(tmp_path, routes, length):
    write_results(tmp_path / "a.json", run(range(5)))
    shard = write_results(tmp_path / "b.json", run(range(5, 10)))
    shard.write_text(shard.read_text()[:length])
    with pytest.raises(OlclError, match=r"b\.json is not valid JSON"):
        summary(tmp_path, routes)


def test_a_rerun_replaces_a_crash_but_not_a_worse_drive(tmp_path, routes):
    write_results(tmp_path / "a.json", [entry(0, 0, status=CRASHED), entry(1, 30), *run(range(2, 10))])
    write_results(tmp_path / "b.json", run([0, 1]))
    scores = summary(tmp_path, routes)
    assert (scores["driving_score"], scores["duplicates"]) == (pytest.approx(93), ["0", "1"])


def test_methods_are_told_from_shards(tmp_path, routes):
    for name, completion in ("good", 100), ("bad", 20):
        for shard in 0, 1:
            write_results(tmp_path / name / "res" / f"{shard}.json", run(range(shard, 10, 2), completion))
    files = sorted(tmp_path.glob("*/res/*.json"))
    for arguments in tmp_path, [tmp_path / "good", tmp_path / "bad"], files:
        found = {name: one["driving_score"] for name, one in summary(arguments, routes)["methods"].items()}
        assert found == pytest.approx({"good/res": 100, "bad/res": 20})
    assert summary(files[:2], routes)["records"] == 10
    assert summary(tmp_path, routes, repeats=True)["driving_score"] == pytest.approx(60)


def test_unclear_grouping_asks_for_names(tmp_path, routes):
    parts = {"a0": run(range(5)), "a1": run(range(5, 10)), "b": run(completion=20)}
    a0, a1, b = (write_results(tmp_path / f"{name}.json", entries) for name, entries in parts.items())
    with pytest.raises(OlclError, match="NAME=PATH"):
        summary([a0, a1, b], routes)
    methods = summary([f"A={a0}", f"A={a1}", b], routes)["methods"]
    assert {name: one["records"] for name, one in methods.items()} == {"A": 10, "b": 10}


def test_repetitions_are_not_independent_routes(tmp_path, routes):
    def repeated(count):
        entries = [entry(n, 100 if n < 3 else 9 * n, rep=rep) for n in range(10) for rep in range(count)]
        return summary(write_results(tmp_path / "a.json", entries), routes)

    once, thrice = repeated(1), repeated(3)
    assert (thrice["records"], thrice["repetitions"], thrice["duplicates"]) == (30, 3, [])
    wilson = stats.binomtest(3, 10).proportion_ci(method="wilson")
    assert thrice["intervals"]["success_rate"] == pytest.approx([100 * wilson.low, 100 * wilson.high])
    assert thrice["intervals"]["driving_score"] == pytest.approx(once["intervals"]["driving_score"])


def test_a_missing_repetition_counts_as_zero(tmp_path, routes):
    scores = summary(write_results(tmp_path / "a.json", run() + run(range(9), rep=1)), routes)
    assert (scores["driving_score"], scores["driving_score_run"], scores["missing"]) == (95, 100, ["9_rep1"])


def test_paired_tests(tmp_path, routes):
    good = write_results(tmp_path / "good.json", run())
    bad = write_results(tmp_path / "bad.json", [entry(n, 10 * n) for n in range(8)])
    table = score_files([good, bad], routes).comparisons.set_index("figure")[["difference", "p", "routes"]]
    # One side wins every route, so both exact tests give 2 / 2**routes.
    assert list(table.loc["success_rate"]) == pytest.approx([100, 2 / 2**10, 10])
    assert list(table.loc["driving_score_run"]) == pytest.approx([65, 2 / 2**8, 8])
    assert "traffic_signs" not in table.index
    assert "good minus bad" in olcl(good, bad, "--routes", routes, "--out", tmp_path / "out")


def test_the_mean_score_is_tested_beside_the_ranks(tmp_path, routes):
    gaps = [-1, -2, -3, -4, 50, 51, 52, 53, 54, 55]
    first = write_results(tmp_path / "first.json", [entry(n, 40 + gap) for n, gap in enumerate(gaps)])
    second = write_results(tmp_path / "second.json", [entry(n, 40) for n in range(10)])
    row = score_files([first, second], routes).comparisons.set_index("figure").loc["driving_score"]
    assert row["p_holm"] == pytest.approx(stats.wilcoxon(gaps).pvalue)
    assert row["p_mean_holm"] == pytest.approx(2 * stats.norm.sf(sum(gaps) / math.hypot(*gaps)))
    assert row["p_mean_holm"] < 0.05 < row["p_holm"]


@pytest.mark.parametrize("entries", [run(range(9, 19)), run(town="Town12")])
def test_results_of_other_routes_are_refused(tmp_path, routes, entries):
    with pytest.raises(OlclError, match="run on other routes"):
        summary(write_results(tmp_path / "a.json", entries), routes, subset="9")


def test_subsets(tmp_path, routes):
    results = write_results(tmp_path / "a.json", run([0, 1, 2, 3, 99]))
    scores = summary(results, routes, subset="2-5")
    assert (scores["driving_score"], scores["missing"], scores["unknown"]) == (50, ["4", "5"], ["99"])
    assert summary(results, routes, subset="8")["records"] == 0


def test_protocols(tmp_path, routes):
    slow_crash = {"penalty": 0.6 * 0.85, "collisions_vehicle": ["Hit"], "min_speed_infractions": speeds(50)}
    results = write_results(tmp_path / "a.json", run(**slow_crash))
    assert any("They fit --protocol leaderboard-2.0" in note for note in summary(results, routes)["notes"])
    assert summary(results, routes, protocol="leaderboard-2.0")["driving_score"] == pytest.approx(51)
    assert summary(results, routes, protocol="leaderboard-2.1")["driving_score"] == pytest.approx(100 / 1.9)


@pytest.mark.parametrize("setting", ["protocol", "version", "maps"])
def test_bad_settings(tmp_path, routes, setting):
    with pytest.raises(OlclError, match="nonsense"):
        summary(write_results(tmp_path / "a.json", run()), routes, **{setting: "nonsense"})


def test_worst_failure(tmp_path, routes):
    entries = [*run([0, 2, 3]), entry(5, 5), entry(1, 0, status=CRASHED), entry(6, 40)]
    ability, record = (
        score_files(write_results(tmp_path / "a.json", entries), routes).methods["a"].worst_failure()
    )
    assert (ability, record.route_id) == ("overtaking", "6")
    assert score_files(write_results(tmp_path / "a.json", run()), routes).methods["a"].worst_failure() is None


def test_csv_keeps_names_as_text_and_gaps_empty(tmp_path, routes):
    results = write_results(tmp_path / "=SUM(1,2).json", [entry(0), entry(5, 1), entry(4, 50), entry(9)])
    _, breakdown = write_scores(score_files(results, routes), tmp_path / "out")
    rows = {row["ability"]: row for row in csv.DictReader(breakdown.read_text().splitlines())}
    assert {row["method"] for row in rows.values()} == {"'=SUM(1,2)"}
    assert math.isclose(float(rows["merging"]["score"]), 50)
    assert (rows["give_way"]["score"], rows["give_way"]["routes_run"]) == ("", "0")
    assert [rows["traffic_signs"][key] for key in ("score", "at_least", "at_most")] == [
        "",
        "50.0000",
        "100.0000",
    ]


def test_the_users_own_results_json_is_never_overwritten(tmp_path, routes):
    results = write_results(tmp_path / "results.json", run())
    before = results.read_bytes()
    with pytest.raises(OlclError, match="another --out"):
        write_scores(score_files(results, routes), tmp_path)
    assert results.read_bytes() == before
