"""The report: one page that answers whether open loop can be trusted for these policies."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from olcl_gym.errors import SettingsError
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.clips import make_clips
from olcl_gym.eval.report.page import render_page
from olcl_gym.eval.stats.coefficients import Method, check_method
from olcl_gym.eval.stats.spreadsheet import without_formulas

if TYPE_CHECKING:
    from olcl_gym.eval.results.finished_run import Results

__all__ = ["write_report"]

_TABLES = (
    "summary excused policy_tests mode_tests reversals scene_correlations scene_ranking policy_correlations "
    "snowball breakdown failures"
).split()


def write_report(
    runs: Sequence["Results"],
    out: Path | str,
    videos: int = 3,
    *,
    correlation: Method = "spearman",
    all_outcomes: bool = False,
) -> Path:
    """Write `report.html`, which needs no other file and no network, and return its path.

    Args:
        runs: One run, or several to compare on the scenes that they share.
        out: The folder to write to. Figures and tables also go to its `report_files/`, and videos to its
            `videos/`.
        videos: How many of the worst failures get a video.
        correlation: "spearman", "pearson" or "kendall".
        all_outcomes: Correlate with every closed-loop metric, not only the headline ones, for the CSV files.
    """
    check_method(correlation)
    out = Path(out).expanduser()
    if out.suffix == ".html" and not out.is_dir():
        raise SettingsError(f"{out} looks like a file. Give the folder in which to write report.html.")
    analysis = Analysis(runs, correlation, all_outcomes)
    files = out / "report_files"
    files.mkdir(parents=True, exist_ok=True)
    for earlier in files.iterdir():
        if re.fullmatch(r"figure-\d+-[a-z0-9-]+\.svg", earlier.name):
            earlier.unlink()
    for name in _TABLES:
        without_formulas(getattr(analysis, name)).to_csv(files / f"{name}.csv", index=False)
    page = render_page(analysis, make_clips(analysis, out / "videos", max(videos, 0)), files)
    partial = files / "report.html.partial"  # so that a full disk leaves the earlier report whole
    partial.write_text(page, encoding="utf-8")
    return partial.replace(out / "report.html")
