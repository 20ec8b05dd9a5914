"""The files of a run folder."""

from pathlib import Path
from typing import Any

from olcl_gym.conventions import MODES
from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.files import FolderFormat

INFO, TABLE, CSV, PARTS = "run.json", "episodes.parquet", "episodes.csv", "drives"

# All that a run of any version writes, as patterns for `files.matching_files`. Any other file is the user's.
_TENSORBOARD = rf"tensorboard/.+/{'|'.join(MODES)}/events\.out\.tfevents\.\d+\.\d{{6}}\.[0-9a-f]{{8}}"
_REPORT = (
    r"report\.html",
    r"report_files/figure-\d+-[a-z0-9-]+\.svg|report\.html\.partial",
    r"report_files/(summary|excused|policy_tests|mode_tests|reversals|snowball|breakdown|failures)\.csv",
    r"report_files/(scene_correlations|scene_ranking|policy_correlations|replanning|replanning_tests)\.csv",
    r"report_files/(traffic|traffic_reversals|traffic_card|ranks|group_correlations|abilities|not_run)\.csv",
    r"videos/failure-\d+\.mp4",
)
_ROUTE, _CLIP = r"bench2drive/\d+_\w*/RouteScenario_\w+", r"bench2drive/clips/\d+_\w*/\w+_Weather\w+"
_BENCH2DRIVE = (
    r"bench2drive/results\.json|ability_breakdown\.csv|worst_failure\.png",
    rf"{_ROUTE}_rep\d+\.json",
    rf"{_ROUTE}/metric_info\.json|failure\.png",
    r"bench2drive/logs/\d+_\w*/(agent|carla|route)_.+\.log",
    rf"{_CLIP}/\w+\.json\.gz",
    rf"{_CLIP}/anno/\d+\.json\.gz",
    rf"{_CLIP}/camera/.+/\d+\.jpg",
)
_OUTPUTS = (
    r"episodes\.(parquet|csv)",
    rf"{PARTS}/\d{{6,}}\.arrow\.zst|index\.json",
    _TENSORBOARD,
    *_REPORT,
    *_BENCH2DRIVE,
)

RUN_FOLDER = FolderFormat("run", 2, INFO, lambda info: _OUTPUTS)


def read_info(folder: Path) -> dict[str, Any]:
    """The run.json of a finished run."""
    if not (info := RUN_FOLDER.read(folder)):
        raise SettingsError(f"{folder} is no run folder: it has no {INFO} that `olcl eval` wrote.")
    if not info.get("complete"):
        raise SettingsError(f"The run in {folder} is unfinished. {how_to_finish(info)}")
    return info


def damaged(folder: Path, file: Path) -> OlclError:
    """The error for a file of a run that cannot be read."""
    return OlclError(f"{file} is missing or damaged. {how_to_finish(RUN_FOLDER.read(folder))}")


def how_to_finish(info: dict[str, Any]) -> str:
    """What to tell a user whose run lacks some of its files."""
    if info.get("format_version") != 1:
        return "Run its command again with --resume."
    return (
        "An earlier release wrote it, and metrics have changed since, so it cannot be resumed. "
        "Finish it with that release, or evaluate again with --overwrite."
    )
