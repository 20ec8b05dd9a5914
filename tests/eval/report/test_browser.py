"""The report of a real run, as `olcl report` writes it and a browser shows it."""

import csv
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

import olcl_gym
from olcl_gym.eval.cli import app
from olcl_gym.eval.report import write_report
from tests.eval.stats.tables import run, simulate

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
    result = CliRunner().invoke(app, ["report", *folders, "--videos", "0"], catch_exceptions=False)
    written = runs[0].folder.parent / "a-vs-b" / "report.html"
    assert result.stdout.strip() == str(written)
    return shutil.copy(written, tmp_path_factory.mktemp("sent") / "report.html")


@pytest.fixture
def page(visit, report):
    return visit(report.as_uri())


def test_sorting(page):
    table = page.locator("#summary table").first
    heading = table.locator("th", has_text="progress")
    column = table.locator(f"td:nth-child({heading.evaluate('cell => cell.cellIndex') + 1})")

    def values():
        return column.evaluate_all("cells => cells.map(cell => Number(cell.dataset.value))")

    before = values()
    assert len(set(before)) > 2
    for descending in (False, True):
        heading.click()
        assert values() == sorted(before, reverse=descending)


def test_a_menu_switches_the_figure(page):
    page.locator("#ranks select").select_option("progress")
    assert page.locator("#ranks svg:visible").get_attribute("aria-label") == "Ranks by progress"


def test_the_command_takes_a_subset_and_groups(runs, tmp_path):
    command = ["report", *(str(each.folder) for each in runs), "--out", str(tmp_path), "--videos", "0"]
    assert CliRunner().invoke(app, [*command, "--policy", "p", "--group", "x=<img*, p (a)"]).exit_code == 0
    page = re.sub("<[^>]+>", "", (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "the groups x (1) and others (1)" in page and "p (a)x" in page and "p (b)others" in page
    assert "leaves out 1 policy" in page
    assert "NAME=POLICY" in str(CliRunner().invoke(app, [*command, "--group", "x"]).exception)


# Names that a spreadsheet would run, that LaTeX would obey or choke on, and that are too long for a phone.
NAMES = ['=HYPERLINK("x";1),b', r"\input{/x} 50% $a_b^c$ & #~", "[x]*--γ=é中", "-1+2"]
NAMES += [f"runs/2026-planner-transformer/seed{i}/checkpoints/model-final.zip" for i in range(9)]


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Thirteen made-up policies' episodes, and their report."""
    episodes = simulate({name: (1 + i % 3, 0.05 * i) for i, name in enumerate(NAMES)}, 24)
    episodes["progress"] -= 1  # for negative numbers
    episodes["ade"] *= 1000  # and for thousands
    return episodes, write_report([run(episodes)], tmp_path_factory.mktemp("many"), videos=0)


@pytest.fixture
def crowded(browser, many):
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    page.goto(many[1].as_uri())
    yield page
    page.close()
    assert not errors


def saved(page, part, label):
    with page.expect_download() as download:
        part.get_by_role("button", name=label, exact=True).click()
    return download.value.suggested_filename, download.value.path()


def test_menus_and_their_panels_agree_after_back(crowded):
    menus = crowded.locator("select:visible", has=crowded.locator("option:nth-child(2)"))
    chosen = {"#breakdowns": "ade, open loop", "#tests": "progress", "#prediction": "non-reactive"}
    for section, option in chosen.items():
        crowded.locator(section).locator(menus).first.select_option(option)
    crowded.goto("about:blank")
    crowded.go_back()
    assert {key: crowded.locator(f"{key} select").first.input_value() for key in chosen} == chosen
    assert (
        crowded.locator("#breakdowns .choice table:visible").get_attribute("aria-label")
        == "ade (m)\u00a0↓ by tag, open loop"
    )
    assert "of progress" in crowded.locator("#tests .caption:visible").first.inner_text()
    assert (
        "closed-loop metric, non-reactive" in crowded.locator("#prediction svg:visible").first.text_content()
    )


def test_a_table_is_saved_as_shown_in_csv(crowded, many):
    sheet = crowded.locator("#summary .sheet").first
    sheet.locator("th", has_text="ade").click()
    name, path = saved(crowded, sheet, "CSV")
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    means = (
        many[0].query("mode == 'reactive'").groupby("policy")[["ade", "progress"]].mean().sort_values("ade")
    )
    assert name == "headline-metrics-reactive.csv"
    assert [row["policy"] for row in rows] == [
        f"'{name}" if name[0] in "=-" else name for name in means.index
    ]
    assert [float(row["ade (m) ↓"]) for row in rows] == means["ade"].round().tolist()
    assert [float(row["progress ↑"]) for row in rows] == means["progress"].round(3).tolist()
    assert [row["ade (m) ↓: details"] for row in rows] == sheet.locator(
        "td:nth-child(4) small"
    ).all_inner_texts()


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext"
)
def test_tables_saved_as_latex_compile_and_keep_their_names(crowded, tmp_path):
    sheets = crowded.locator("#summary, #breakdowns, #prediction, #tests").locator(".sheet:visible").all()
    tables = [saved(crowded, sheet, "LaTeX")[1].read_text(encoding="ascii") for sheet in sheets]
    start = r"\documentclass{article}\usepackage{booktabs, graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text("\n\\clearpage\n".join([start, *tables, r"\end{document}"]))
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and not re.search("Overfull|too large", done.stdout), done.stdout[-2000:]
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "all.pdf", "-"], encoding="utf-8")
    for part in (
        "=HYPERLINK(",
        r"\input{/x} 50%",
        "& #",
        "[x]*--γ=",
        "[U+4E2D]",
        NAMES[-1],
        "by tag, reactive (continued)",
    ):
        assert part in text


def test_a_figure_is_saved_as_shown(crowded):
    crowded.locator("#ranks select").select_option("progress")
    name, path = saved(crowded, crowded.locator("#ranks figure:visible"), "SVG")
    texts = [text.text for text in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]
    assert name == "ranks-by-progress.svg" and texts[0] == "Ranks by progress" and NAMES[1] in texts


# The texts that reach outside their figure, and the figures and tables that reach outside the page.
CUT = """selector => [...document.querySelectorAll(selector)].filter((each) => {
    const inner = each.getBoundingClientRect();
    const outer = (each.ownerSVGElement ?? document.documentElement).getBoundingClientRect();
    const beyond = [outer.left - inner.left, inner.right - outer.right, outer.top - inner.top];
    return inner.width && Math.max(...beyond) > 1;
}).map((each) => each.textContent.slice(0, 80))"""


def test_every_figure_is_whole_on_a_phone(crowded):
    for width in 1280, 390:
        crowded.set_viewport_size({"width": width, "height": 800})
        assert crowded.evaluate(CUT, "svg, svg text") == []
    assert crowded.evaluate("document.documentElement.scrollWidth") == 390
    chart = crowded.locator("#findings svg:visible")
    assert "nuplan_cls, reactive" in chart.text_content()
    assert chart.bounding_box()["width"] > 0.9 * float(chart.get_attribute("width"))


def test_every_table_is_whole_on_paper(crowded):
    crowded.set_viewport_size(
        {"width": round((210 - 24) / 25.4 * 96), "height": 1000}
    )  # A4, less its margins
    crowded.emulate_media(media="print")
    crowded.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert crowded.evaluate(CUT, "table, svg") == []
    headings = crowded.locator("#breakdowns .choice table:visible th").all_text_contents()
    assert {*NAMES, "log_replay"} <= {heading.strip() for heading in headings}
    crowded.evaluate("dispatchEvent(new Event('afterprint'))")
    assert crowded.locator("#breakdowns .choice table:visible").count() == 1


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_fits_the_screen_and_names_are_text(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator("#summary td", has_text=HOSTILE).first.is_visible()


def test_a_run_whose_drives_are_gone_still_gets_its_report(runs, tmp_path):
    moved = shutil.copytree(runs[0].folder, tmp_path / "run", ignore=shutil.ignore_patterns("drives"))
    page = write_report([olcl_gym.load_run(moved)], tmp_path, videos=1).read_text(encoding="utf-8")
    assert "No video: " in page
