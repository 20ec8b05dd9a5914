"""Videos of the worst failures, which the page links to."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from olcl_gym.errors import OlclError
from olcl_gym.eval.report import text
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.stats.varied import main_rows
from olcl_gym.eval.videos import episode_video

_SIZE = 320  # px, of each mode's view


@dataclass(frozen=True)
class FailureVideo:
    """A video of one failure, or the reason why there is none."""

    caption: str
    path: Path
    digest: str = ""  # the page holds it, which later tells the file from one of the user's
    error: str = ""


def make_clips(analysis: Analysis, folder: Path, count: int) -> list[FailureVideo]:
    """Write up to `count` videos into the folder."""
    chosen = _in_turn(analysis.failures, count)
    return [_clip(analysis, row, folder / f"failure-{number}.mp4") for number, row in enumerate(chosen, 1)]


def videos_named_in(page: bytes, out: Path) -> set[Path]:
    """The videos that were written with this page, and have not been changed since."""
    named = set(re.findall(rb'data-digest="(\w+)"', page))
    paths = [path for path in out.glob("videos/failure-*.mp4") if re.fullmatch(r"failure-\d+", path.stem)]
    return {path for path in paths if _digest(path).encode() in named}


def _in_turn(failures: pd.DataFrame, count: int) -> list[Any]:
    """Each policy in turn gives its worst failure, and prefers a scene that no video shows yet."""
    # Among this many of a policy's scenes there is always a new one.
    worst = failures.drop_duplicates(["policy", "scenario_id"]).groupby("policy").head(count)
    queues = [list(own.itertuples()) for _, own in worst.groupby("policy", sort=False)]
    chosen: list[Any] = []
    while queues and len(chosen) < count:
        queue, shown = queues.pop(0), {row.scenario_id for row in chosen}
        chosen.append(min(queue, key=lambda row: (row.expert_fault, row.scenario_id in shown)))
        if rest := [row for row in queue if row is not chosen[-1]]:
            queues.append(rest)
    return chosen


def _clip(analysis: Analysis, failure: Any, path: Path) -> FailureVideo:
    episodes = analysis.table.episodes
    own = episodes[(episodes["policy"] == failure.policy) & (episodes["mode"] == failure.mode)]
    run, policy = analysis.runs[own["run"].iloc[0]], own["run_policy"].iloc[0]
    # A mode in which the episode failed to run has no drive, so the video shows only the other modes.
    rows = main_rows(run.episodes[run.episodes["policy"] == policy])
    rows = rows[rows["status"] == "ok"]
    same = (rows["scenario_id"] == failure.scenario_id) & (rows["seed"] == failure.seed)
    modes = list(rows["mode"][same])
    caption = f"`{failure.policy}` in `{failure.scenario_id}`, a failure {text.IN_MODE[failure.mode]}"
    path.parent.mkdir(exist_ok=True)
    try:
        episode_video(run, policy, failure.scenario_id, int(failure.seed), path, _SIZE, modes=modes)
    except (OlclError, OSError) as error:  # such as scenes that have moved: the statistics still stand
        return FailureVideo(caption, path, error=str(error))
    return FailureVideo(caption, path, _digest(path))


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
