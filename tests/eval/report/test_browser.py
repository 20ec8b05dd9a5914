"""The report of a real run, as `olcl report` writes it and a browser shows it."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

import olcl_gym
from olcl_gym.eval.cli import app
from olcl_gym.eval.report import write_report

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
HOSTILE = '<img src=x onerror="console.log(1)">'


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    options = {"limit": 10, "metrics": ["safety", "progress", "realism"], "report": False, "progress": False}
    return [
        olcl_gym.evaluate({HOSTILE: "constant_velocity", "p": "ego_status"}, out=folder / "a", **options),
        olcl_gym.evaluate({"p": "idm"}, out=folder / "b", **options),
    ]


@pytest.fixture(scope="module")
def report(runs, tmp_path_factory):
    """The page alone, away from the files that were written beside it."""
    folders = [str(run.folder) for run in runs]
    result = CliRunner().invoke(app, ["report", *folders, "--videos", "2"], catch_exceptions=False)
    written = runs[0].folder.parent / "a-vs-b" / "report.html"
    assert result.stdout.strip() == str(written)
    return shutil.copy(written, tmp_path_factory.mktemp("sent") / "report.html")


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def page(browser, report):
    """The open page. Whatever a test does with it, there must be no message and no request."""
    page, noise = browser.new_page(), []
    page.on("console", lambda message: noise.append(message.text))
    page.on("pageerror", noise.append)
    page.on("request", lambda request: noise.append(request.url))
    page.goto(report.as_uri())
    yield page
    page.close()
    assert [item for item in noise if not str(item).startswith("data:")] == [report.as_uri()]


def test_sorting(page):
    heading = page.locator("#failure-list th", has_text="progress")
    column = page.locator(f"#failure-list td:nth-child({heading.evaluate('cell => cell.cellIndex') + 1})")
    before = [float(text) for text in column.all_inner_texts()]
    assert before not in (sorted(before), sorted(before, reverse=True))
    for descending in (False, True):
        heading.click()
        assert [float(text) for text in column.all_inner_texts()] == sorted(before, reverse=descending)


def test_a_video_plays(page):
    assert page.locator("#failure-list .play").count() == 2
    page.locator("#failure-list .play").last.click()
    video = page.locator("video").last
    assert video.evaluate(
        """video => new Promise((resolve, reject) => {
            video.ontimeupdate = () => video.currentTime > 0.2 && resolve(video.videoWidth > 0);
            setTimeout(reject, 30000);
        })"""
    )


def test_a_menu_switches_the_figure(page):
    page.locator("#ranks select").select_option("progress")
    assert page.locator("#ranks svg:visible").get_attribute("aria-label") == "Ranks by progress"


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_fits_the_screen_and_names_are_text(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator("#summary td", has_text=HOSTILE).first.is_visible()


def test_a_run_whose_drives_are_gone_still_gets_its_report(runs, tmp_path):
    moved = shutil.copytree(runs[0].folder, tmp_path / "run", ignore=shutil.ignore_patterns("drives"))
    page = write_report([olcl_gym.load_run(moved)], tmp_path, videos=1).read_text(encoding="utf-8")
    assert "No video: " in page
