"""The report's section of episodes: their list, and the drives that the player can show."""

import shlex
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from olcl_gym.conventions import MODES, REFERENCE
from olcl_gym.errors import OlclError, ScenarioError
from olcl_gym.eval.report import failure_tables, text
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.clips import FailureVideo
from olcl_gym.eval.report.episode_list import COLUMNS, packed_list
from olcl_gym.eval.report.player.drive_set import DriveSet, Parts, as_text
from olcl_gym.eval.report.player.markup import player_markup
from olcl_gym.eval.results.finished_run import Results
from olcl_gym.eval.results.rows import OK
from olcl_gym.eval.stats.failures import in_fair_shares
from olcl_gym.eval.stats.table import SceneTable
from olcl_gym.eval.stats.varied import VARIED
from olcl_gym.render.overlay import MODE_TITLES

PLACE = "<!-- the list and the player -->"  # in episodes.html. Users' text is escaped, so it cannot hold this
LARGEST_PAGE = 25_000_000  # bytes
MOST_LISTED = 100_000  # episodes, in a file
# Drives in a file. Their number is what keeps writing it quick, unless scenes are slow to read.
MOST_DRIVES, DRIVES_PER_POLICY, PATIENCE = 360, 24, 30.0  # the last in s
_LIST_SHARE = 0.2  # of the room in a file
_MOST_OF_A_CASE = 12  # drives of one policy, scene and seed that go in with one of them
_CASE = ["policy", "scenario_id", "seed"]


class RunEpisodes:
    """The episodes of a report's runs, worst first, and their drives. A row's number is its drive's key.

    Args:
        runs: As the report takes them.
        table: Theirs, from `combine_runs`.
        scenarios: Where the scenes are now, if they have moved.
    """

    def __init__(self, runs: Sequence[Results], table: SceneTable, scenarios: Any = None) -> None:
        self.runs, self.rows = runs, in_fair_shares(table, [*COLUMNS, "run", "run_policy"])
        self._readers = [run.reader(scenarios) for run in runs]

    def encoded(self, row: Any, drives: DriveSet) -> Parts | dict[str, Any]:
        """A row's drive for `DriveSet.add`, or why there is none."""
        varied = {name: value for name in VARIED if pd.notna(value := getattr(row, name))}
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)  # a version 1 drive that came out differently
                reader = self._readers[row.run]
                drive = reader.drive(row.run_policy, row.mode, row.scenario_id, row.seed, **varied)
        except (OlclError, OSError) as error:  # the statistics still stand
            return {"problem": str(error), "hasMoved": isinstance(error, ScenarioError)}
        return drives.encode(drive, note=" ".join(str(each.message) for each in caught))

    def markup(self, drives: DriveSet, **data: Any) -> str:
        """What takes the `PLACE` in a page."""
        folders = [str(run.folder) for run in self.runs if run.folder]
        data |= {
            "total": len(self.rows),
            "reference": REFERENCE,
            "command": shlex.join(["olcl", "view", *folders]) if len(folders) == len(self.runs) else None,
            "modes": {mode: [text.MODE_NAMES[mode], MODE_TITLES[mode]] for mode in MODES},
        }
        return player_markup(["list.css", "list.html", "list.js", "compare.js", "episodes.js"], data, drives)


def section(analysis: Analysis, clips: list[FailureVideo]) -> dict[str, Any]:
    """What episodes.html shows."""
    return {"clips": clips, "not_run": failure_tables.not_run(analysis)}


def with_episodes(page: str, analysis: Analysis) -> str:
    """The rendered page with its list of episodes, and as many of their drives as it has room for."""
    episodes = RunEpisodes(analysis.runs, analysis.table)
    bare = episodes.markup(DriveSet(), list="", hasMoved=False)
    room = LARGEST_PAGE - len(page.encode()) - len(bare.encode())
    most = max(MOST_DRIVES, DRIVES_PER_POLICY * len(analysis.table.policies))
    drives = _worst_drives(episodes, most, (1 - _LIST_SHARE) * room)
    entries, rows = drives.contents["entries"], episodes.rows
    is_playable = rows.index.isin([int(key) for key, entry in entries.items() if "parts" in entry])
    count, has_moved = min(MOST_LISTED, len(rows)), any(entry.get("hasMoved") for entry in entries.values())
    while True:
        is_listed = is_playable | (rows.index < count)
        listed = as_text(packed_list(rows[is_listed], is_playable[is_listed]))
        if len(listed) <= room - drives.size or not count:
            return page.replace(PLACE, episodes.markup(drives, list=listed, hasMoved=has_moved))
        count //= 2


def _worst_drives(episodes: RunEpisodes, most: int, room: float) -> DriveSet:
    """About `most` drives, or fewer if `room` bytes or the `PATIENCE` run out."""
    drives, deadline = DriveSet(), np.inf
    for together in _in_turn(episodes.rows, most):
        rows = [row for row in together if str(row.Index) not in drives]
        new = [(str(row.Index), episodes.encoded(row, drives)) for row in rows]
        fits = drives.add(dict(new), room) or drives.add(dict(new[:1]), room)
        deadline = min(deadline, time.monotonic() + PATIENCE)  # from the first, which may compile kernels
        if not fits or len(drives) >= most or time.monotonic() > deadline:
            break
    return drives


def _in_turn(rows: pd.DataFrame, most: int) -> Iterator[list[Any]]:
    """Up to `most` rows in the order in which their drives go in, each with those to compare it with.

    Those are the policy's other episodes in that scene and seed, and the policy that did best there.
    """
    columns = [*_CASE, *VARIED, "mode", "run", "run_policy", "failed", "is_main", "progress"]
    ran = rows.loc[rows["status"] == OK, columns]
    # A policy that never fails still gets its worst episode in.
    turns = ran.iloc[np.lexsort([ran.duplicated("policy"), ran.duplicated(_CASE)])[:most]]
    scenes: dict[tuple, list[Any]] = {}
    for row in ran[ran["scenario_id"].isin(turns["scenario_id"])].fillna({"progress": 0}).itertuples():
        scenes.setdefault((row.scenario_id, row.seed), []).append(row)
    for scene in scenes.values():
        scene.sort(key=lambda each: (not each.is_main, each.failed, -each.progress))
    for row in turns.itertuples():
        scene, no_rivals = scenes[row.scenario_id, row.seed], (row.policy, REFERENCE)
        own = [each for each in scene if each.policy == row.policy and each.Index != row.Index]
        rivals = [each for each in scene if each.mode == row.mode and each.policy not in no_rivals]
        yield [row, *own[: _MOST_OF_A_CASE - 1], *rivals[:1]]
