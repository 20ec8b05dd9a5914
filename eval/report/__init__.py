"""The report: one page that answers whether open loop can be trusted for these policies."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from olcl_gym.errors import SettingsError
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.clips import make_clips, videos_named_in
from olcl_gym.eval.report.episodes import with_episodes
from olcl_gym.eval.report.page import render_page
from olcl_gym.eval.results.finished_run import Results
from olcl_gym.eval.stats.coefficients import Method, check_method
from olcl_gym.eval.stats.groups import Patterns
from olcl_gym.eval.stats.spreadsheet import without_formulas
from olcl_gym.files import writing

__all__ = ["write_report"]

_TABLES = (
    "summary excused policy_tests mode_tests reversals scene_correlations scene_ranking policy_correlations "
    "snowball breakdown failures replanning replanning_tests traffic traffic_reversals traffic_card "
    "ranks group_correlations abilities not_run"
).split()


def write_report(
    runs: Sequence[Results],
    out: Path | str,
    videos: int = 3,
    *,
    correlation: Method = "spearman",
    all_outcomes: bool = False,
    policies: Patterns | None = None,
    groups: Mapping[str, Patterns] | None = None,
    families: Mapping[str, Patterns] | None = None,
) -> Path:
    """Write `report.html`, which needs no other file and no network, and return its path.

    Args:
        runs: One run, or several to compare on the scenes that they share.
        out: The folder to write to. Figures and tables also go to its `report_files/`, and videos to its
            `videos/`.
        videos: How many of the worst failures get a video.
        correlation: "spearman", "pearson" or "kendall".
        all_outcomes: Correlate with every closed-loop metric, not only the headline ones, for the CSV files.
        policies: Report on these only. Here and below, * and ? in a name are wildcards.
        groups: Each group's policies, by its name. The rest form one more group. Correlations across policies
            are given within each, and a pooled one is established only if they bear it out. By default, the
            built-in baselines are one group.
        families: Likewise, the policies that are not independent, such as one model's seeds or checkpoints.
            Intervals and tests across policies count each family once.
    """
    check_method(correlation)
    out = Path(out).expanduser()
    if out.suffix == ".html" and not out.is_dir():
        raise SettingsError(f"{out} looks like a file. Give the folder in which to write report.html.")
    analysis = Analysis(runs, correlation, all_outcomes, policies, groups, families)
    files = out / "report_files"
    files.mkdir(parents=True, exist_ok=True)
    page_file = out / "report.html"
    earlier = _files_shown_in(page_file)
    clips = make_clips(analysis, out / "videos", max(videos, 0))
    page, figures = render_page(analysis, clips, files.name)
    page = with_episodes(page, analysis)
    tables = {
        f"{name}.csv": without_formulas(getattr(analysis, name)).to_csv(index=False) for name in _TABLES
    }
    contents = {files / name: text for name, text in (tables | figures).items()} | {page_file: page}
    for path, text in contents.items():
        with writing(path) as file:
            file.write(text.encode())
    for path in earlier - {*contents, *(clip.path for clip in clips if not clip.error)}:
        path.unlink(missing_ok=True)
    return page_file


def _files_shown_in(page_file: Path) -> set[Path]:
    """The figures and videos that an earlier report wrote.

    The page holds a copy of each, which tells them from files that the user has added or edited.
    """
    if not page_file.is_file():
        return set()
    page, out = page_file.read_bytes(), page_file.parent
    copies = {
        path: path.read_bytes()
        for path in out.glob("report_files/figure-*.svg")
        if re.fullmatch(r"figure-\d+-[a-z0-9-]+", path.stem)
    }
    return {path for path, copy in copies.items() if copy and copy in page} | videos_named_in(page, out)
