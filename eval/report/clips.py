"""Videos of the worst failures, small enough to travel inside the page."""

import base64
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from olcl_gym.errors import OlclError
from olcl_gym.eval.report import text
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.failure_tables import what_happened
from olcl_gym.eval.stats.varied import main_rows
from olcl_gym.eval.videos import episode_video

_SIZE = 320  # px, of each mode's view


@dataclass(frozen=True)
class FailureVideo:
    """A video of one row of the failure list, or the reason why there is none."""

    row: int
    caption: str
    path: Path
    data: str = ""  # MP4, in base64
    error: str = ""


def make_clips(analysis: Analysis, folder: Path, count: int) -> list[FailureVideo]:
    """Write up to `count` videos into the folder: every policy's worst scene, then its second worst."""
    failures = analysis.failures.drop_duplicates("scenario_id")
    turn = failures.groupby("policy").cumcount() + len(failures) * failures["expert_fault"]
    chosen = failures.loc[turn.sort_values(kind="stable").index[:count]].sort_index()
    return [
        _clip(analysis, failure, folder / f"failure-{number}.mp4")
        for number, (_, failure) in enumerate(chosen.iterrows(), 1)
    ]


def videos_named_in(page: bytes, out: Path) -> set[Path]:
    """The videos that were written with this page, and have not been changed since."""
    paths = [path for path in out.glob("videos/failure-*.mp4") if re.fullmatch(r"failure-\d+", path.stem)]
    return {path for path in paths if (copy := base64.b64encode(path.read_bytes())) and copy in page}


def _clip(analysis: Analysis, failure: pd.Series, path: Path) -> FailureVideo:
    episodes = analysis.table.episodes
    own = episodes[(episodes["policy"] == failure["policy"]) & (episodes["mode"] == failure["mode"])]
    run, policy = analysis.runs[own["run"].iloc[0]], own["run_policy"].iloc[0]
    # A mode in which the episode failed to run has no drive, so the video shows only the other modes.
    rows = main_rows(run.episodes[run.episodes["policy"] == policy])
    rows = rows[rows["status"] == "ok"]
    same = (rows["scenario_id"] == failure["scenario_id"]) & (rows["seed"] == failure["seed"])
    modes = list(rows["mode"][same])
    caption = (
        f"`{failure['policy']}` in `{failure['scenario_id']}`: {what_happened(failure)[0]} "
        f"{text.IN_MODE[failure['mode']]}"
    )
    path.parent.mkdir(exist_ok=True)
    try:
        episode_video(run, policy, failure["scenario_id"], int(failure["seed"]), path, _SIZE, modes=modes)
    except (OlclError, OSError) as error:  # such as scenes that have moved: the statistics still stand
        return FailureVideo(failure.name, caption, path, error=str(error))
    return FailureVideo(failure.name, caption, path, base64.b64encode(path.read_bytes()).decode())
