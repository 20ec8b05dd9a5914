"""Videos of a run's episodes."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from olcl_gym.conventions import OPEN_LOOP
from olcl_gym.eval.stats.varied import main_rows
from olcl_gym.render.picture import SIZE
from olcl_gym.render.video import FPS, drive_frames, write_video

if TYPE_CHECKING:
    from olcl_gym.eval.results.finished_run import Results

LONGEST_NAME = 100  # bytes


def episode_video(
    run: "Results",
    policy: str,
    scenario_id: str,
    seed: int,
    path: str | Path,
    size: int = SIZE,
    *,
    modes: Sequence[str] | None = None,
    span: float | None = None,
    every: int = 1,
    scenarios: Any = None,
    **varied: Any,
) -> Path:
    """Write the very drives that a run scored, with the modes side by side.

    Args:
        run: From `evaluate` or `load_run`.
        policy: The policy's name in the run.
        scenario_id: The scene.
        seed: The episode's seed.
        path: An .mp4 or .gif file.
        size: The width and height of each mode's view, in pixels.
        modes: From left to right. By default, all in which the run has the scene.
        span: The width of each view, in metres.
        every: Steps from one frame to the next. The video still plays in real time.
        scenarios: Where the scenes are now, if they have moved since the run.
        varied: As for `Results.drive`, such as `replan_every=2`.
    """
    rows = run.episodes[run.episodes["scenario_id"] == scenario_id]
    # A Bench2Drive scene has only some of the run's modes: open loop for a clip, closed loop for a route.
    modes = modes or list(rows["mode"].unique()) or run.info["settings"]["modes"]
    reader = run.reader(scenarios)
    drives = [reader.drive(policy, mode, scenario_id, seed, **varied) for mode in modes]
    values = [f"{name} {value}" for name, value in varied.items() if value is not None]
    frames = drive_frames(drives, size, span, ", ".join([f"{policy} in {scenario_id}", *values]), every)
    return write_video(path, frames, FPS / max(every, 1))


def file_name(name: str) -> str:
    """A name that is safe as one part of a path. A name that has to change gets a hash, to stay distinct."""
    plain = re.sub(r"[^\w .,=+@-]", "_", name).encode()[:LONGEST_NAME].decode(errors="ignore").strip(" .-")
    if plain and plain == name:
        return name
    return f"{plain}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def worst_episodes(episodes: pd.DataFrame) -> pd.DataFrame:
    """Each policy's worst episode of those that ran. Closed loop ranks first, then failure, then ADE."""
    episodes = main_rows(episodes)
    ran = episodes.reindex(columns=["policy", "mode", "scenario_id", "seed", "failure", "ade"])
    ran = ran[episodes["status"] == "ok"].assign(closed=lambda rows: rows["mode"] != OPEN_LOOP)
    return ran.sort_values(["closed", "failure", "ade"], ascending=False).drop_duplicates("policy")
