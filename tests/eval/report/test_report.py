import html
import itertools
import math
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import olcl_gym
from olcl_gym.conventions import NONREACTIVE, OPEN_LOOP, REACTIVE
from olcl_gym.errors import OlclError
from olcl_gym.eval.report import write_report
from olcl_gym.eval.report.scatter_plots import regression_band
from olcl_gym.eval.report.svg import distinct_labels
from olcl_gym.eval.tensorboard import log_run
from olcl_gym.metrics import METRICS
from olcl_gym.scenarios import Track, make_scenario
from olcl_gym.wrappers import TensorBoardMetrics
from tests.eval.stats.tables import DECLARED, run, simulate

ROOT = Path(__file__).parents[3]
RELEASED = Path(__file__).parents[2] / "released" / "f5c491f"
POLICIES = {"mimic": (0.5, 0.4), "driver": (1.5, 0.02), "poor": (3, 0.6)}


def report(folder, *episodes, **info):
    runs = [run(part, folder / f"run{index}", **info) for index, part in enumerate(episodes)]
    return write_report(runs, folder, videos=0).read_text(encoding="utf-8")


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", page)).split())


def findings(page):
    """Each finding's evidence, by its title."""
    found = re.findall(r'<article class="([\w-]+)">.*?<h3>(.*?)</h3>', page, re.DOTALL)
    return {words(title): evidence for evidence, title in found}


def test_a_true_reversal_opens_the_report(tmp_path):
    episodes = simulate(POLICIES, 150)
    page = report(tmp_path, episodes)
    assert next(iter(findings(page))) == "driver drives best, but open loop would have picked mimic"
    assert findings(page)["mimic beats driver on open-loop ade, and loses in closed loop"] == "established"
    means = episodes.query("mode == 'open_loop'").groupby("policy")["ade"].mean()
    assert f"on open-loop ade by {means['driver'] - means['mimic']:.2f} m" in words(page)
    assert findings(page)["Errors snowball in closed loop"] == "established"
    assert findings(page)["Reacting traffic is not shown to matter"] == "not-established"

    kinds = {re.match(r"figure-\d+-([a-z]+)", path.name)[1] for path in tmp_path.glob("report_files/*.svg")}
    assert kinds == {"radar", "heat", "scatter", "ranks", "snowball"}
    failed = episodes.query("mode != 'open_loop' and failure == 1")
    assert len(pd.read_csv(tmp_path / "report_files" / "failures.csv")) == len(failed)


def test_a_policy_that_parks_is_not_called_the_better_driver(tmp_path):
    episodes = simulate({"moves": (0.5, 0.3), "parks": (3, 0)}, 100)
    episodes.loc[episodes["policy"] == "parks", ["progress", "pdms", "nuplan_cls"]] *= 0.01
    page = report(tmp_path, episodes)
    assert next(iter(findings(page))) == "moves drives best, and open loop would have picked it too"
    assert "Open and closed loop put these policies in the same order" in findings(page)
    assert re.search(r"Reversals are established on closed-loop [^.]*failure", words(page))


def test_identical_policies_get_no_winner(tmp_path):
    found = findings(report(tmp_path, simulate(dict.fromkeys("abcd", (1, 0.2)), 100)))
    title, evidence = next(iter(found.items()))
    assert title.endswith("may be chance") and evidence == "not-established"
    assert found["Ranks change between the loops, but it may be chance"] == "not-established"


@pytest.fixture(scope="module")
def five(tmp_path_factory):
    """The folder and page of five policies, which `pdms` puts in the right order and `ade` does not."""
    episodes = simulate({name: (3 - 0.5 * i, 0.15 * i) for i, name in enumerate("abcde")}, 60)
    episodes["pdms"] = episodes["pdms"] / 10 + episodes["policy"].map(
        dict(zip("edcba", range(5), strict=True))
    )
    folder = tmp_path_factory.mktemp("five")
    return folder, report(folder, episodes)


def svg_words(path):
    return " ".join(text.text for text in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text"))


def test_the_findings_name_one_predictor_and_every_figure_opens_with_it(five):
    _, page = five
    titles = [title for title in findings(page) if re.match("Open-loop .* (ranks|predictor|tell)", title)]
    assert [title.split()[1] for title in titles] == ["pdms", "pdms"]
    section = page.split('<section id="prediction">')[1]
    assert re.search(r">open-loop metric</text>.*?<title>(\w+):", section)[1] == "pdms"
    assert re.search(r'<tbody>.*?href="#metric-(\w+)"', section, re.DOTALL)[1] == "pdms"
    assert re.search(r"<option>(\w+) → nuplan_cls", section)[1] == "pdms"


def test_five_policies_get_no_interval_across_policies(five):
    folder, page = five
    assert "its agreement with nuplan_cls is 1.00, against −1.00 for ade" in words(page)
    found = pd.read_csv(folder / "report_files/policy_correlations.csv")
    assert found["r"].notna().any() and found[["low", "high"]].isna().all(axis=None)


def test_the_files_are_complete_on_their_own(five):
    files = five[0] / "report_files"
    summary = pd.read_csv(files / "breakdown.csv").query("tag == 'merging' and metric == 'failure'")
    abilities = pd.read_csv(files / "abilities.csv").merge(summary, on=["mode", "policy"])
    assert len(abilities) == 12 and np.allclose(abilities["merging"], 100 - 100 * abilities["mean_y"])
    ranks = pd.read_csv(files / "ranks.csv").query("mode == 'open_loop' and metric == 'ade'")
    assert "".join(ranks.sort_values("rank")["policy"]) == "edcba"
    needs = {
        "heat": ["open-loop metric", "closed-loop metric, ", "Spearman", "−1: wrong way", "A star means"],
        "radar": ["Profiles, ", "Further out is better"],
        "scatter": ["open loop: ", "reactive: ", "dot"],
        "ranks": ["Ranks by ", "1 the best"],
        "snowball": ["Distance from the log, ", "95% intervals"],
    }
    for path in files.glob("*.svg"):
        assert all(part in svg_words(path) for part in needs[path.name.split("-")[2]]), path.name


def test_every_table_has_a_title_and_every_named_metric_its_meaning(five):
    page = five[1].split('<section id="failures">')[0] + five[1].split('<section id="tests">')[1]
    titles = re.findall(r'<table[^>]* aria-label="([^"]*)"', page)
    assert all(titles) and len(set(titles)) == len(titles) > 20
    linked, explained = (set(re.findall(rf'{key}metric-(\w+)"', page)) for key in ('href="#', 'id="'))
    assert {"pdms", "nuplan_cls", "drift_8s"} <= linked <= explained
    assert "fde (m): Distance at the end. Lower is better." in words(page)


def test_each_built_in_metric_is_described_in_whole_sentences_of_its_own():
    descriptions = re.findall(r"^\| `.* \| (.*) \|$", (ROOT / "docs/metric-list.md").read_text("utf-8"), re.M)
    assert len(set(descriptions)) == len(descriptions) > 200
    for description in descriptions:
        assert re.fullmatch(r"([A-Z`]|nuPlan).+\.", description), description
        assert not re.match(r"(Its?|Likewise|Mean|Share|Least|Largest|The same)\b", description), description
        assert all(len(sentence.split()) >= 4 for sentence in description.split(". ")), description


LONG = "runs/2026-planner-transformer/{}/checkpoints/model-final.zip"


@pytest.mark.parametrize("most", [12, 19, 32])
@pytest.mark.parametrize(
    "parts",
    [
        ["no_map", "no_agents", "full"],
        ["seed-1", "seed-10", "seed-1-b"],
        ["x" * 40 + middle + "x" * 40 for middle in "abc"],
    ],
)
def test_long_names_that_differ_in_the_middle_are_told_apart(parts, most):
    labels = distinct_labels(["idm", *map(LONG.format, parts)], most)
    assert len(set(labels.values())) == 4 and max(map(len, labels.values())) <= most
    if len(parts[0]) < 10:
        assert labels["idm"] == "idm" and all(part[-3:] in labels[LONG.format(part)] for part in parts)


def test_many_policies_are_all_ranked_and_a_few_are_drawn(tmp_path):
    policies = {LONG.format(f"seed{i}"): (1 + i % 5, 0.05 * i) for i in range(13)}
    report(tmp_path, simulate(policies, 30, modes=[OPEN_LOOP, REACTIVE]))
    (chart,) = tmp_path.glob("report_files/*ranks-by-overall*")
    assert all(svg_words(chart).count(f"/seed{i}…") == 2 for i in range(13))
    drawn = list(tmp_path.glob("report_files/*heat*across-scenes-runs*"))
    assert 5 <= len(drawn) <= 7 and len({svg_words(path).split("open-loop")[0] for path in drawn}) == len(
        drawn
    )
    assert f"{13 - len(drawn)} more" in svg_words(next(tmp_path.glob("report_files/*snowball*")))


def test_names_stay_text(tmp_path):
    names = ['<script>alert("x")</script>', "=HYPERLINK(1)", "../../up\x07", "{{ 7 * 7 }}`"]
    episodes = simulate(dict.fromkeys(names, (1, 0.3)), 20)
    episodes["scenario_id"] = "@<img src=x>" + episodes["scenario_id"]
    page = report(tmp_path / "out", episodes.assign(tags="<b>tag"), settings={"<i>": "<u>"})
    assert page.count("<script>") == 1
    assert not re.search("<img|<b>tag|<u>", page)
    assert all(name in html.unescape(page) for name in names)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    for figure in tmp_path.glob("out/report_files/*.svg"):
        assert not list(ElementTree.parse(figure).iter("{http://www.w3.org/2000/svg}script"))
    cells = pd.read_csv(tmp_path / "out/report_files/failures.csv")
    assert "'=HYPERLINK(1)" in set(cells["policy"])
    assert cells["scenario_id"].str.startswith("'@").all()


def test_what_went_wrong_is_said(tmp_path):
    episodes = simulate(POLICIES, 40)
    episodes.loc[episodes["policy"] == "mimic", "plan_source"] = "control"
    episodes.loc[0, "collision"] = 1  # of the reference
    broken = (episodes["policy"] == "poor") & (episodes["scenario_id"] == "s3")
    episodes.loc[broken, ["status", "error"]] = "policy_error", "ZeroDivisionError: oops"
    episodes.loc[broken, episodes.columns.intersection(DECLARED)] = np.nan
    text = words(
        report(
            tmp_path,
            episodes,
            unreadable=[{"source": "half.tfrecord", "error": "cut short"}],
            settings={"stop_on_failure": True},
        )
    )
    for expected in [
        "3 of 480 episodes failed to run, of poor",
        "ZeroDivisionError: oops",
        "half.tfrecord",
        "The plans of mimic are traced from controls",
        "In 1 of 40 scenes the logged drive itself collides",
        "excused",
        "stopped at their first failure",
    ]:
        assert expected in text


def test_the_blind_control_is_explained_and_ranked(tmp_path):
    text = words(report(tmp_path, simulate({"route_follower": (1, 0.0), "a": (2, 0.9)}, 8, modes=[REACTIVE])))
    assert "route_follower sees only its speed and the route" in text
    assert re.search(r"On nuplan_cls among reactive traffic, route_follower has", text)


def test_several_runs(tmp_path):
    text = words(report(tmp_path, simulate({"a": (1, 0.2)}, 40), simulate({"a": (2, 0.2)}, 30, seed=1)))
    assert "compared on the scenes that they share" in text
    assert "a (run0)" in text


def test_scenes_from_different_places_are_pointed_out(tmp_path):
    episodes = simulate({"a": (1, 0.2)}, 8)
    for other, expected in ("protos", False), ("gpudrive", True):
        runs = [run(episodes, settings={"scenarios": place}) for place in ("protos", other)]
        page = write_report(runs, tmp_path, videos=0).read_text(encoding="utf-8")
        assert ("from different places" in page) == expected


def test_equal_closed_loops_have_no_clearest_case(tmp_path):
    episodes = simulate(POLICIES, 8, modes=[REACTIVE])
    text = words(report(tmp_path, pd.concat([episodes, episodes.assign(mode=NONREACTIVE)])))
    assert "differ significantly for none" in text
    assert "clearest case" not in text


def test_a_failure_has_its_video_although_another_mode_did_not_run(tmp_path, monkeypatch):
    crash = make_scenario("crash", Track.straight(0, 0, 10), [Track.straight(30, 0)])
    calls = itertools.count()

    def policy(observation):
        return [0.0, 0.0 if next(calls) else math.nan]

    monkeypatch.setenv("HOME", str(tmp_path))
    results = olcl_gym.evaluate({"p": policy}, scenarios=crash, metrics=["safety"], progress=False)
    assert len(results.failed) == 1
    write_report([results], "~/out", videos=1)
    assert (tmp_path / "out/videos/failure-1.mp4").stat().st_size


def test_clips_and_routes_are_compared_by_type(tmp_path):
    episodes = simulate(POLICIES, 36, modes=[OPEN_LOOP, REACTIVE])
    episodes["scenario_id"] += episodes["mode"]
    # As in a Bench2Drive run: its own scores, and a reference for the clips only.
    planned = episodes["mode"] == OPEN_LOOP
    episodes = episodes.iloc[:, :8].assign(
        b2d_l2=episodes["ade"].where(planned),
        carla_driving_score=100 * episodes["nuplan_cls"],
        carla_success=episodes["success"],
    )[planned | (episodes["policy"] != "log_replay")]
    text = words(report(tmp_path, episodes, declared=METRICS))
    assert "compared by scenario type: each of 12 types" in text
    assert "mimic leads driver on open-loop b2d_l2" in text
    assert "yet trails it on carla_driving_score" in text


def _all_lost(episodes, policies):
    lost = episodes["policy"].isin(policies)
    episodes.loc[lost, episodes.columns.intersection(DECLARED)] = np.nan
    return episodes.assign(status=np.where(lost, "policy_error", "ok"))


@pytest.mark.parametrize(
    "episodes",
    [
        pytest.param(lambda: simulate(POLICIES, 1), id="one scene"),
        pytest.param(lambda: simulate({"a": (1, 0.2)}, 8), id="one policy"),
        pytest.param(lambda: simulate({}, 8), id="only the reference"),
        pytest.param(lambda: simulate(POLICIES, 8, modes=[OPEN_LOOP]), id="only open loop"),
        pytest.param(lambda: simulate(POLICIES, 8, modes=[NONREACTIVE, REACTIVE]), id="only closed loop"),
        pytest.param(lambda: simulate(dict.fromkeys("abc", (0, 0)), 8), id="all constant"),
        pytest.param(lambda: _all_lost(simulate(POLICIES, 8), ["poor"]), id="one policy never ran"),
        pytest.param(lambda: _all_lost(simulate(POLICIES, 8), [*POLICIES]), id="no competitor ran"),
        pytest.param(lambda: _all_lost(simulate(POLICIES, 8), [*POLICIES, "log_replay"]), id="nothing ran"),
        pytest.param(lambda: simulate(POLICIES, 8).query("policy != 'log_replay'"), id="no reference"),
        pytest.param(
            lambda: simulate(POLICIES, 8).query("policy != 'poor' or mode == 'reactive'"), id="gaps"
        ),
        pytest.param(lambda: simulate(POLICIES, 8).iloc[:, :9], id="one metric"),
        pytest.param(
            lambda: simulate(POLICIES, 8).assign(scenario_id=lambda e: e["scenario_id"] + e["mode"]),
            id="types",
        ),
        pytest.param(
            lambda: simulate(POLICIES, 8).assign(tags="", scenario_id=lambda e: e["scenario_id"] + e["mode"]),
            id="nothing in common",
        ),
    ],
)
@pytest.mark.filterwarnings("error")
def test_thin_runs_still_get_a_report(tmp_path, episodes):
    page = report(tmp_path, episodes())
    assert "Each policy in each mode" in page
    assert not re.search(r"\b(nan|None|inf)\b", words(page[: page.index("<script>")]))
    assert not any("nan" in path.read_text() for path in tmp_path.glob("report_files/*.svg"))


def test_writing_again_leaves_no_stale_figure_and_keeps_other_files(tmp_path):
    report(tmp_path, simulate(POLICIES, 8))
    figure = next(tmp_path.glob("report_files/*.svg"))
    mine = shutil.copy(figure, figure.with_name("for my paper.svg"))
    edited = figure.with_name("figure-01-my-edit.svg")
    edited.write_text(figure.read_text(encoding="utf-8").replace("<rect", "<circle"), encoding="utf-8")
    report(tmp_path, simulate({"a": (1, 0.2)}, 8))
    assert not list(tmp_path.glob("report_files/*mimic*"))
    assert mine.exists() and edited.exists()


def test_a_full_disk_leaves_the_earlier_report_whole(tmp_path):
    resource = pytest.importorskip("resource")
    report(tmp_path, simulate(POLICIES, 8))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    runs = [run(simulate(POLICIES, 8, seed=1), tmp_path / "run")]
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OlclError, match=r"Cannot write .*summary\.csv"):
            write_report(runs, tmp_path, videos=0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_videos_and_tensorboard_logs_replace_only_their_own(tmp_path):
    crash = make_scenario("crash", Track.straight(0, 0, 10), [Track.straight(30, 0)])
    results = olcl_gym.evaluate(
        "constant_velocity", crash, modes=REACTIVE, metrics="safety", out=tmp_path, progress=False, videos=1
    )
    logs = tmp_path / "tensorboard" / "constant_velocity" / REACTIVE
    (earlier,) = logs.iterdir()
    TensorBoardMetrics(gym.make("olcl/Drive-v0"), logs).close()
    (my_log,) = set(logs.iterdir()) - {earlier}
    mine = [tmp_path / "tensorboard" / "notes.txt", tmp_path / "videos" / "failure-7.mp4"]
    for path in mine:
        path.write_text("my own work")
    assert (tmp_path / "videos" / "failure-1.mp4").exists()

    log_run(results, videos=0)
    write_report([results], tmp_path, videos=0)
    assert all(path.exists() for path in [*mine, my_log])
    assert not earlier.exists() and len(list(logs.iterdir())) == 2
    assert not (tmp_path / "videos" / "failure-1.mp4").exists()


def test_a_version_1_run_tests_like_with_like_and_says_what_its_figures_cover(tmp_path):
    results = olcl_gym.load_run(RELEASED / "run-faithful")
    page = words(write_report([results], tmp_path, videos=0).read_text(encoding="utf-8"))
    tests = pd.read_csv(tmp_path / "report_files" / "mode_tests.csv")
    across = tests[tests["first"] == OPEN_LOOP]
    assert set(across["metric"]) == {"drift_8s"} and "cruise" not in set(
        across["policy"]
    )  # its plans are 4 s
    # These two ignore what they see, so their first plan is their drive.
    blind = across[across["policy"].isin(["constant_velocity", "brake"])]
    assert len(blind) == 4 and (blind["difference"].abs() < 1e-3).all() and blind["better"].isna().all()
    reversals = pd.read_csv(tmp_path / "report_files" / "reversals.csv")
    assert not ((reversals["mode_a"] == OPEN_LOOP) & (reversals["metric_a"] == reversals["metric_b"])).any()
    for text in page, " ".join(str(results).replace("`", "").split()):
        assert "covers the first 4 s of several plans" in text
        assert "covers one drive through the scene, to its end, among reactive traffic" in text
    assert "olcl-gym's own test, which is stricter than nuPlan's nuplan_cls_comfort" in page
    assert results.metrics["max_jerk"].description == "Its peak." and "Its peak." not in page
    assert "Some metrics have changed since these episodes were scored" in page


def test_plans_that_do_not_cover_a_drive_support_no_claim_about_snowballing(tmp_path):
    episodes = simulate(POLICIES, 40)
    episodes.loc[episodes["mode"] == OPEN_LOOP, [f"drift_{t}s" for t in range(5, 9)]] = np.nan
    found = findings(report(tmp_path, episodes))
    assert found["How far drives stray from the log"] == "observed"
    assert not [title for title in found if "snowball" in title]


def test_the_regression_band_covers_the_true_line():
    rng = np.random.default_rng(0)
    covered = []
    for x in rng.random((1000, 80)):
        y = 1 + 2 * x + rng.normal(0, 0.1 + x)
        fit, half = regression_band(x, y, np.array([0.1, 0.9]))
        covered.append(np.abs(fit - [1.2, 2.8]) <= half)
    line = stats.linregress(x, y)
    assert fit[0] == pytest.approx(line.intercept + 0.1 * line.slope)
    assert 0.93 <= np.mean(covered) <= 0.97
