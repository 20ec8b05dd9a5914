"""The report's section of episodes."""

from typing import Any

from olcl_gym.eval.report import failure_tables
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.clips import FailureVideo


def section(analysis: Analysis, clips: list[FailureVideo]) -> dict[str, Any]:
    """What episodes.html shows."""
    videos = {clip.row: i for i, clip in enumerate(clips) if clip.data}
    return {
        "clips": clips,
        "failures": failure_tables.failures(analysis, videos),
        "not_run": failure_tables.not_run(analysis),
    }


def with_episodes(page: str, analysis: Analysis) -> str:
    """The rendered page, with the data that its section of episodes reads."""
    return page
