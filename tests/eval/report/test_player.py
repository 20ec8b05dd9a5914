"""The list of episodes and the player in report.html, as a browser shows them."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import olcl_gym
from olcl_gym.agents.adapters import policy
from olcl_gym.conventions import LightState
from olcl_gym.eval.report import episodes, write_report
from olcl_gym.eval.report.player import Shows, View
from olcl_gym.render import theme
from olcl_gym.render.picture import LOOK_AHEAD
from olcl_gym.scenarios import Light, Track, make_scenario, pack_scenarios
from olcl_gym.sim.prepare import prepare
from tests.eval.report.watching import HOSTILE, SPAN, WALKER, drawn, listed, street, wait_for_time
from tests.eval.run.samples import roads, run
from tests.eval.stats import tables

RELEASED = Path(__file__).parents[2] / "released" / "f5c491f"
METRICS = ["safety", "progress", "realism"]
CRASH = "#episodes?watch.scene=near&watch.policy=blind&watch.mode=nonreactive"


def broken(_):
    raise ValueError(HOSTILE)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a run")
    scenes = [street("near", 29.5, ["parked"]), street(HOSTILE, 40, ["parked", "<b>far"]), street("free")]
    pack_scenarios(scenes, folder / "streets.olcl")
    policies = {"blind": "constant_velocity", HOSTILE: "brake", "broken": broken}
    return run(policies, folder / "streets.olcl", metrics=METRICS, out=folder / "run")


@pytest.fixture(scope="module")
def report(results, tmp_path_factory):
    """The page alone, away from the run."""
    page = write_report([results], results.folder, videos=0)
    return shutil.copy(page, tmp_path_factory.mktemp("sent") / "report.html").as_uri()


def test_one_click_plays_the_modes_side_by_side(visit, report):
    page = visit(report)
    page.locator("#episode-list tr", has_text="near").first.click()
    expect(page.locator(".player .clock")).to_have_text(re.compile(r"[1-8]\.\d s"))
    titles = ["Open loop", "Closed loop, replayed traffic", "Closed loop, reactive traffic"]
    assert page.locator(".player figcaption b").all_inner_texts() == titles
    page.keyboard.press("Space")
    expect(page.locator(".player .toggle")).to_have_text("Play")


@pytest.mark.parametrize("width", [390, 1280])
def test_what_is_drawn_is_where_the_run_stored_it(visit, report, results, width):
    page = visit(
        report + "#episodes?watch.scene=free&watch.policy=blind&watch.mode=reactive&compare=policy&t=1.5"
    )
    page.set_viewport_size({"width": width, "height": 800})
    wait_for_time(page, 1.5)
    page.keyboard.press("Shift+ArrowRight")
    wait_for_time(page, 2.5)
    assert page.locator(".player figcaption select").last.input_value() == HOSTILE
    stored = [results.drive(name, "reactive", "free").ego[35] for name in ("blind", HOSTILE)]
    assert stored[0]["x"] == pytest.approx(25, abs=0.01) and stored[1]["x"] < 20
    centre = np.array([LOOK_AHEAD * SPAN, 0])
    for view, ego in enumerate(stored):
        # A view is centred ahead of its ego, whose front is 2 m from its middle. A pixel is up to 0.2 m.
        walker, body = (drawn(page, view, colour) + centre for colour in (theme.PEDESTRIAN, theme.EGO))
        assert walker.mean(axis=0) == pytest.approx(np.subtract(WALKER, (ego["x"], ego["y"])), abs=0.3)
        assert body[:, 0].max() == pytest.approx(2, abs=0.5)
    assert page.locator(".player").evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_road_is_on_the_left_of_its_edges_at_any_zoom(visit, report):
    page = visit(report + CRASH + "&t=0")
    wait_for_time(page, 0)
    for span in ("60 m", "48 m"):
        expect(page.locator(".player .span")).to_have_text(span)
        assert np.quantile(np.abs(drawn(page, 1, theme.ROAD)[:, 1]), 0.99) == pytest.approx(4, abs=0.4)
        page.keyboard.press("+")


def test_what_was_hit_and_the_time_to_collision(visit, report):
    # 25.5 m lie between the bumpers, at 10 m/s.
    page = visit(report + CRASH + "&with=nonreactive&t=1.0")
    wait_for_time(page, 1)
    assert float(page.locator(".player .speed b").inner_text()) == pytest.approx(10, abs=0.11)
    assert float(page.locator(".player .ttc b").inner_text()) == pytest.approx(1.55, abs=0.06)
    expect(page.locator(".player .picture p")).to_be_hidden()
    # The outline of the car that it will hit.
    outline = drawn(page, 0, theme.RED)[:, 0] + LOOK_AHEAD * SPAN + 10
    assert (outline.min() + outline.max()) / 2 == pytest.approx(29.5, abs=0.3)
    box = page.locator(".player .scrubber").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    wait_for_time(page, 4)
    assert page.locator(".player .picture p").inner_text() == "Ego hits a vehicle at 2.6 s"
    row = ("near", "non-reactive", "collided", "vehicleid 2", "2.6")
    assert row in listed(page, "scene", "mode", "what", "kind", "after")


def test_filters_and_moments_are_in_the_address_and_back_and_forward_follow_it(visit, report):
    page = visit(report)
    everything = listed(page, "policy", "scene", "mode")
    page.select_option("[name=outcome]", "failure in closed loop")
    assert set(listed(page, "policy", "scene")) == {("blind", "near"), ("blind", HOSTILE)}
    page.select_option("[name=tag]", "<b>far")
    page.select_option("[name=mode]", "reactive")
    assert listed(page, "policy", "scene", "mode") == [("blind", HOSTILE, "reactive")]
    page.locator("#episode-list a").click()
    expect(page.locator(".player canvas")).to_have_count(3)
    assert page.locator(".player .title").inner_text() == HOSTILE
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    page.wait_for_url(re.compile(r"t=7\.9"))
    moment = page.url

    page.go_back()
    expect(page.locator(".player")).to_be_hidden()
    page.go_back()
    expect(page.locator("[name=mode]")).to_have_value("")
    assert len(listed(page, "scene")) == 2
    page.go_back()
    page.go_back()
    expect(page.locator("[name=outcome]")).to_have_value("")
    assert listed(page, "policy", "scene", "mode") == everything
    for _ in range(4):
        page.go_forward()
    wait_for_time(page, 7.9)
    page.reload()
    wait_for_time(page, 7.9)
    assert page.url == moment and len(listed(page, "scene")) == 1
    page.keyboard.press("Escape")
    expect(page.locator(".player")).to_be_hidden()


def test_the_list_is_searched_sorted_and_paged(visit, report):
    page = visit(report)
    expect(page.locator(".episodes .count")).to_have_text("1–20 of 36 episodes")
    page.locator(".episodes .later").click()
    assert len(listed(page, "scene")) == 16
    page.locator("[name=scene]").press_sequentially("FRe")
    page.select_option("[name=policy]", HOSTILE)
    assert listed(page, "policy", "scene") == [(HOSTILE, "free")] * 3
    page.select_option("[name=policy]", "")
    for descending in (False, True):
        page.locator("#episode-list th", has_text="progress").click()
        cells = [text for (text,) in listed(page, "progress")]
        assert cells[9:] == ["–"] * 3 and len(set(cells)) > 2
        assert cells[:9] == sorted(cells[:9], reverse=descending)


def test_the_filtered_list_is_saved_whole(visit, report):
    page = visit(report + "#episodes?tag=parked")
    with page.expect_download() as download:
        page.locator(".episodes").get_by_text("CSV").click()
    saved = pd.read_csv(download.value.path(), encoding="utf-8-sig")
    assert len(saved) == 24 and set(saved["scene"]) == {"near", HOSTILE}


def test_an_episode_that_did_not_run_and_a_stale_link_say_so(visit, report):
    page = visit(report + "#episodes?outcome=failed+to+run")
    assert {name for (name,) in listed(page, "policy")} == {"broken"}
    page.locator("#episode-list a").first.click()
    expect(page.locator(".player .problem").first).to_contain_text(HOSTILE)
    expect(visit(report + "#episodes?watch.scene=gone").locator(".player .problem")).to_contain_text(
        "not list"
    )


def test_a_full_page_keeps_a_failure_of_each_policy_and_says_how_to_watch_the_rest(
    visit, tmp_path, monkeypatch
):
    scenes = [street(f"parked-{at}", at) for at in range(30, 42)]
    results = run({"blind": "constant_velocity"}, scenes, metrics=METRICS, out=tmp_path / "it's")
    other = run({"late": "constant_velocity"}, scenes, metrics=METRICS, out=tmp_path / "other")
    # It fails only in the scene that comes last for the other policy.
    other.episodes.loc[other.episodes["scenario_id"] != "parked-41", "failure"] = 0
    whole = write_report([results, other], tmp_path, videos=2)
    captions = re.findall(r"<li><code>(\w+)</code> in ", whole.read_text(encoding="utf-8"))
    assert sorted(captions) == ["blind", "late"]

    drives = re.search(r'id="player-drives">(.*?)</script>', whole.read_text(encoding="utf-8"))[1]
    monkeypatch.setattr(episodes, "LARGEST_PAGE", whole.stat().st_size - int(0.75 * len(drives)))
    file = write_report([results, other], tmp_path, videos=0)
    assert file.stat().st_size <= episodes.LARGEST_PAGE
    page = visit(file.as_uri() + "#episodes?outcome=failure+in+closed+loop&playable=yes")
    assert {name for (name,) in listed(page, "policy")[:4]} == {"blind", "late"}
    page.uncheck("[name=playable]")
    page.locator("#episode-list a.absent").last.click()
    command = f"olcl view '{tmp_path}/it'\"'\"'s' {tmp_path}/other"
    expect(page.locator(".player .problem code").first).to_have_text(command)


def test_a_list_that_outgrows_the_page_is_cut_and_says_so(visit, tmp_path, monkeypatch):
    rows = tables.simulate({"p": (1, 0.5)}, scenes=400, modes=["reactive"])
    rng = np.random.default_rng(0)
    rows["tags"] = [rng.bytes(500).hex() for _ in rows.index]
    whole = write_report([tables.run(rows)], tmp_path, videos=0).stat().st_size
    monkeypatch.setattr(episodes, "LARGEST_PAGE", whole - 100_000)
    file = write_report([tables.run(rows)], tmp_path, videos=0)
    assert file.stat().st_size <= whole - 100_000
    expect(visit(file.as_uri()).locator(".episodes .held")).to_contain_text(
        "800 episodes, and lists only the first 400"
    )


def test_scenes_that_have_moved(visit, tmp_path):
    pack_scenarios([street("near", 30)], tmp_path / "here.olcl")
    results = run("constant_velocity", tmp_path / "here.olcl", metrics=METRICS, out=tmp_path / "run")
    (tmp_path / "here.olcl").unlink()
    page = visit(write_report([results], tmp_path, videos=0).as_uri())
    page.locator("#episode-list a").first.click()
    expect(page.locator(".player .problem").first).to_contain_text("here.olcl")
    expect(page.locator(".player code").first).to_have_text(f"olcl view {tmp_path}/run --scenarios SCENES")


def test_a_version_1_run_plays(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(episodes, "MOST_DRIVES", 3)
    monkeypatch.setattr(episodes, "DRIVES_PER_POLICY", 0)
    results = olcl_gym.load_run(RELEASED / "run-faithful")
    page = visit(write_report([results], tmp_path, videos=0).as_uri())
    page.locator("#episode-list a").first.click()
    expect(page.locator(".player canvas")).to_have_count(3)


def test_settings_seeds_and_viewpoints_can_be_compared(visit, tmp_path):
    varied = {"traffic": {"faithful": "faithful", "idm": "idm"}, "replan_every": [0.1, 2], "seeds": 2}
    results = run("ego_status", roads(1), modes="reactive", metrics=METRICS, **varied)
    page = visit(write_report([results], tmp_path, videos=0).as_uri() + "#episodes?policy=ego_status")
    page.locator("#episode-list a").first.click()
    captions = page.locator(".player figcaption span:not(:empty)")
    for trait, words in {
        "traffic models": ["among faithful", "among idm"],
        "replanning times": ["every 0.1 s", "every 2 s"],
        "seeds": ["seed 0", "seed 1"],
    }.items():
        page.get_by_label("Side by side").select_option(label=trait)
        expect(captions).to_contain_text(words)
        expect(page.locator(".player canvas")).to_have_count(2)

    results = run("brake", roads(1), agents="all", modes="nonreactive", metrics=METRICS)
    file = write_report([results], tmp_path / "all", videos=0)
    page = visit(file.as_uri() + "#episodes?watch.scene=road-0&watch.policy=brake&compare=scene&t=0")
    wait_for_time(page, 0)
    # Each sees the other, 15 m behind or ahead.
    places = [drawn(page, view, theme.AGENT)[:, 0] + LOOK_AHEAD * 54 for view in (0, 1)]
    assert [(each.min() + each.max()) / 2 for each in places] == pytest.approx([-15, 15], abs=0.3)


def test_plans_candidates_and_lights_are_drawn_where_they_are(visit, tmp_path):
    @policy(action="trajectory", candidates=2, headings=False)
    def forked(_):
        ahead = np.arange(1, 41)
        paths = [np.column_stack([ahead / 2, ahead * left / 40]) for left in (0, -12)]
        return olcl_gym.with_scores(np.array(paths), np.array([1, 0]))

    states = np.where(np.arange(91) < 20, LightState.GO, LightState.CAUTION)
    scene = street("lit", lights=[Light(0, (25, 0), states)])
    results = run({"forked": forked}, [scene], modes="open_loop", metrics=METRICS)
    link = "#episodes?watch.scene=lit&watch.policy=forked&t=0"
    page = visit(write_report([results], tmp_path, videos=0).as_uri() + link)
    wait_for_time(page, 0)

    def from_ego(colour):
        return np.add(drawn(page, 0, colour), (LOOK_AHEAD * SPAN, 0))

    # The plan ends in the outline of the car.
    assert from_ego(theme.PLAN)[:, 0].max() == pytest.approx(20 + 2, abs=0.4)
    assert from_ego(theme.CANDIDATE)[:, 1].min() == pytest.approx(-12, abs=0.5)
    assert from_ego(theme.GREEN).mean(axis=0) == pytest.approx([25, 0], abs=0.3)
    page.keyboard.press("Shift+ArrowRight")
    assert not len(from_ego(theme.GREEN))
    assert from_ego(theme.AMBER).mean(axis=0) == pytest.approx([15, 0], abs=0.3)


def test_a_long_live_drive_starts_shortly_before_its_failure(visit, tmp_path):
    ego, wall = Track.straight(0, 0, 10, steps=601), Track.straight(400, 0, steps=601)
    drive = run(
        "log_replay", make_scenario("long", ego, [wall]), modes="nonreactive", metrics="safety"
    ).drive("log_replay", "nonreactive", "long")
    shows = Shows(room=1_000_000)
    link = shows.add(
        "live", "Live", [View("CARLA", replace(drive, scene=prepare(drive.scenario, live=True)))]
    )
    (tmp_path / "own.html").write_text(f'<!doctype html><meta charset="utf-8">{shows.markup()}', "utf-8")
    page = visit((tmp_path / "own.html").as_uri() + link)
    expect(page.locator(".player .clock")).to_have_text(re.compile(r"^3\d\.\d s"))
    assert page.locator(".player dd").nth(1).inner_text() == "-"  # it has no log to be far from


def test_any_page_can_show_drives_of_different_scenes(visit, results, tmp_path):
    near, free = (results.drive("blind", "reactive", scene) for scene in ("near", "free"))
    views = [View(HOSTILE, free), View("Find", near, HOSTILE, marked={1: "changed"})]
    shows = Shows(room=1_000_000)
    link = shows.add(HOSTILE, HOSTILE, views)
    small = Shows(room=len(shows.markup().encode()) - 1)
    assert small.add(HOSTILE, HOSTILE, views) is None
    html = f'<!doctype html><meta charset="utf-8"><a href="{link}">Watch</a>{shows.markup()}'
    (tmp_path / "own.html").write_text(html, encoding="utf-8")
    page = visit((tmp_path / "own.html").as_uri())
    page.get_by_text("Watch").click()
    expect(page.locator(".player figcaption b")).to_have_text([HOSTILE, "Find"])
    page.keyboard.press("End")
    expect(page.locator(".player .picture p:visible")).to_have_text(["Ego hits a vehicle at 2.6 s"])
    page.go_back()
    expect(page.locator(".player")).to_be_hidden()
