"""`olcl view` in Chromium, on a run the size of WOMD's validation split.

Only 50 real scenes are evaluated. The episode table, the run's index of drives and the store's index are
then filled up to 44,000 scenes, and the clicks go to the real ones. A click reads those two indexes, one file
of drives and one scene, so it does the same work as in a whole run, though from files that are still cached.
"""

import json
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

import olcl_gym
from benchmarks.evaluation import OLCL_EVAL
from benchmarks.harness import Result, real_scenarios
from benchmarks.report import SCENES, enlarged
from olcl_gym.eval.results.folder import PARTS, TABLE
from olcl_gym.scenarios import Track, make_scenario
from olcl_gym.scenarios.codec import encode
from olcl_gym.scenarios.store import write_store

REAL, CLICKS = 50, 10
OLCL_VIEW = [*OLCL_EVAL[:-1], "view"]
# Does something in the page, waits until a condition holds and has been painted, and gives the seconds.
TIMED = """async () => {
  const [$, start] = [(selector) => document.querySelector(selector), performance.now()];
  %s;
  do await new Promise(requestAnimationFrame); while (!(%s));
  await new Promise(requestAnimationFrame);
  return (performance.now() - start) / 1000;
}"""


def large_run(folder: Path) -> Path:
    real = [(f"real-{n:02}", encode(each), b"") for n, each in enumerate(real_scenarios()[:REAL])]
    filler = encode(make_scenario("unused", Track.straight(0, 0, 1, steps=21)))
    with (folder / "scenes.olcl").open("wb") as file:
        write_store(file, [*real, *((f"unused-{n:09}", filler, b"") for n in range(SCENES - REAL))])
    run = olcl_gym.evaluate(
        None, folder / "scenes.olcl", limit=REAL, out=folder / "run", report=False, progress=False
    )
    episodes = enlarged(run).episodes
    episodes["scenario_id"] = episodes["scenario_id"].str.replace("real", "copy")
    # The real rows stay, and come first in the list, since the server reads its first drive ahead.
    episodes.iloc[: len(run.episodes)] = run.episodes.assign(ade=0.9 * run.episodes["ade"])
    episodes.to_parquet(run.folder / TABLE)
    index = run.folder / PARTS / "index.json"
    index.write_text(
        json.dumps({name: [0] for name in episodes["scenario_id"].unique()} | json.loads(index.read_text()))
    )
    return run.folder


def filtering(page: Page, name: str, value: str) -> float:
    field = f"$('[name={name}]')"
    change = f"{field}.value = '{value}'; {field}.dispatchEvent(new Event('input', {{bubbles: true}}))"
    return page.evaluate(TIMED % (change, "true"))


def clicking(page: Page, scene: int) -> float:
    filtering(page, "scene", f"real-{scene:02}")
    plays = "$('.player .toggle').textContent === 'Pause' && $('.player figure:nth-child(3) canvas')"
    seconds = page.evaluate(TIMED % ("$('#episode-list a').click()", plays))
    page.keyboard.press("Escape")
    return seconds


def run() -> Iterator[Result]:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on ignoring it
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        folder = large_run(Path(temporary))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, start = browser.new_page(viewport={"width": 1280, "height": 800}), time.perf_counter()
        with subprocess.Popen([*OLCL_VIEW, folder], stdout=subprocess.PIPE, text=True) as server:
            try:
                url, served = server.stdout.readline().split()[-1], time.perf_counter()
                yield Result(
                    f"olcl view, 7 policies × 3 modes × {SCENES:,} scenes, until it serves",
                    served - start,
                    "s",
                )
                page.goto(url + "#episodes?")
                page.wait_for_selector("#episode-list a")
                yield Result("from opening its page to the list", time.perf_counter() - served, "s")
                times = sorted(clicking(page, scene) for scene in range(0, REAL, REAL // CLICKS))
                name = "from a click to three playing drives, while the statistics are worked out"
                yield Result(f"{name}, median of {CLICKS}", times[CLICKS // 2], "s")
                yield Result("the same, slowest", times[-1], "s", at_most=1)
                changes = [
                    ("scene", "7"),
                    ("scene", ""),
                    ("policy", "idm"),
                    ("policy", ""),
                    ("outcome", "no failure"),
                    ("mode", "reactive"),
                ]
                yield Result(
                    "a change of filter, slowest of 6",
                    max(filtering(page, *each) for each in changes),
                    "s",
                    at_most=0.3,
                )
                filtering(page, "outcome", ""), filtering(page, "mode", "")
                sorting = TIMED % ("$('#episode-list th:nth-child(3)').click()", "true")
                yield Result("sorting all the episodes by scene", page.evaluate(sorting), "s")
            finally:
                server.send_signal(signal.SIGINT)
