"""The list of episodes, as the columns that list.js filters and shows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from olcl_gym.conventions import DT, OPEN_LOOP, START_STEP, Array
from olcl_gym.eval.report.failure_tables import LONGEST_ERROR
from olcl_gym.eval.report.player.payload import compressed
from olcl_gym.eval.results.rows import COLUMNS as ROW_COLUMNS
from olcl_gym.eval.results.rows import OK
from olcl_gym.eval.stats.varied import VARIED

_STEPS = ["first_collision_step", "first_at_fault_step", "first_offroad_step"]
_RULES = {"red_light": "ran a red light", "stop_sign": "ran a stop sign", "off_route": "left the route"}
_FLAGS = ["failure", "collision", "at_fault_collision", "offroad", "near_miss", *_RULES]
_NUMBERS = [*_FLAGS, *_STEPS, "start_step", "progress", "min_ttc", "ade", "carla_success"]
# All that the list reads of a run's table. A run may lack any of its metrics.
COLUMNS = [*ROW_COLUMNS, *_NUMBERS, "collision_kind", "collision_with"]


def packed_list(rows: pd.DataFrame, is_playable: Array) -> bytes:
    """Rows from `in_fair_shares`, with `COLUMNS`. Their index gives the keys of their drives."""
    texts = {name: _coded(rows[name]) for name in ("policy", "mode", "seed", "tags", "parent", *VARIED)} | {
        "scene": _coded(rows["scenario_id"]),
        "what": _happenings(rows),
        "error": _coded(rows["error"], LONGEST_ERROR),
        "kind": _coded(rows["collision_kind"].replace("other", "obstacle")),
        "other": _coded(rows["collision_with"]),
    }
    steps = rows[_STEPS[1:]].min(axis=1).fillna(rows["first_collision_step"])
    numbers = {
        "after": (steps - rows["start_step"].fillna(START_STEP)) * DT,  # version 1 runs do not say
        "progress": rows["progress"],
        "ttc": rows["min_ttc"].round(1),  # as it is shown, or it would be rounded twice
        "ade": rows["open_loop_ade"],
        "planFailure": np.ceil(rows["open_loop_failure"]),  # in any seed
    }
    flags = {
        "isMain": rows["is_main"],
        "isPlayable": is_playable,
        "ran": rows["status"] == OK,
        "failed": rows["failed"],
        "lookedGood": rows["failed"] & rows["looked_good"],
        "logFails": rows["expert_fault"],
        "isBlamedLater": rows["first_at_fault_step"] > rows["first_collision_step"],
    }
    outcomes = _outcomes(rows)
    arrays = {
        **{name: codes for name, (codes, _) in texts.items()},
        **{name: values.to_numpy(float).round(2).astype("<f4") for name, values in numbers.items()},
        **{name: np.asarray(values, "u1") for name, values in flags.items()},
        "outcomes": _bits(outcomes.values()).astype("<u2"),
        "keySteps": np.diff(rows.index, prepend=0).astype("<u4"),
    }
    head = {"texts": {name: values for name, (_, values) in texts.items()}, "outcomes": list(outcomes)}
    return compressed(head, arrays)


def _happenings(rows: pd.DataFrame) -> tuple[Array, list[str]]:
    """`_what_happened` in each row. It is asked once for each kind of row."""
    traits = [rows[flag] > 0 for flag in _FLAGS] + [rows[a] < rows[b] for a in _STEPS for b in _STEPS]
    traits += [rows["failed"], rows["failure"] == 0, rows["mode"] == OPEN_LOOP, rows["status"] != OK]
    _, first, kind = np.unique(_bits(traits), return_index=True, return_inverse=True)
    codes, texts = _coded(pd.Series([_what_happened(row) for row in rows.iloc[first].itertuples()]))
    return codes[kind], texts


def _what_happened(row: Any) -> str:
    """A row in words, or nothing if nothing went wrong."""
    if row.status != OK:
        return "failed to run"
    was_hit = row.collision > 0 and row.first_collision_step != row.first_at_fault_step
    off_road = "started off the road" if row.failure == 0 else "left the road"
    events = [
        (row.first_collision_step, "was hit", was_hit),
        (row.first_at_fault_step, "collided", row.at_fault_collision > 0),
        (row.first_offroad_step, off_road, row.offroad > 0),
    ]
    link = "; " if row.mode == OPEN_LOOP else ", then "  # in open loop, they may be different plans
    in_order = link.join(words for _, words, _ in sorted(each for each in events if each[2]))
    rules = [words for flag, words in _RULES.items() if getattr(row, flag) > 0]
    words = "; ".join(filter(None, [in_order or ("failed" if row.failed else ""), *rules]))
    return f"in a plan: {words}" if words and row.mode == OPEN_LOOP else words


def _outcomes(rows: pd.DataFrame) -> dict[str, pd.Series]:
    """What the list can be filtered by. An episode may have several outcomes."""
    happened, ran = rows[_FLAGS] > 0, rows["status"] == OK
    return {
        "failure in closed loop": rows["failed"],
        "failure that looked good in open loop": rows["failed"] & rows["looked_good"],
        "failed plan in open loop": happened["failure"] & (rows["mode"] == OPEN_LOOP),
        "collision at fault": happened["at_fault_collision"],
        "collision, not at fault": happened["collision"] & ~happened["at_fault_collision"],
        "collision with a pedestrian or cyclist": rows["collision_kind"].isin(["pedestrian", "cyclist"]),
        "off the road": happened["offroad"],
        "off the route": happened["off_route"],
        "red light or stop sign": happened["red_light"] | happened["stop_sign"],
        "near miss without a collision": happened["near_miss"] & ~happened["collision"],
        "no failure": ran & (rows["failure"].fillna(1 - rows["carla_success"]) == 0),
        "failed to run": ~ran,
    }


def _bits(flags: Iterable[pd.Series]) -> Array:
    """For each row, a number whose bits are these flags."""
    return np.asarray(sum(flag.to_numpy(np.int64) << bit for bit, flag in enumerate(flags)))


def _coded(column: pd.Series, longest: int | None = None) -> tuple[Array, list[str]]:
    """For each row an index into the column's distinct values, as text. The first of those is empty."""
    codes, values = pd.factorize(column.mask(column == ""))
    texts = [f"{value:g}" if isinstance(value, float) else str(value)[:longest] for value in values.tolist()]
    return (codes + 1).astype("<u4" if len(texts) > 255 else "u1"), ["", *texts]
