"""Sentences that say what a run's figures mean, for the terminal and the report. Names are in backticks."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from olcl_gym.conventions import NONREACTIVE, OPEN_LOOP
from olcl_gym.eval.stats import SceneTable
from olcl_gym.eval.terminal import listing
from olcl_gym.kernels.averages import mean_known

UNLIKE_LOOPS = (
    "A metric covers different stretches of driving in open and closed loop, so compare policies within a "
    "mode, and not one loop's figure with the other's."
)
# These are not read from the run, so that runs with older descriptions of the metrics get them too.
METRIC_NOTES = {
    "comfortable": "`comfortable` is olcl-gym's own test, not nuPlan's: it takes nuPlan's bounds, but "
    "filters the motion differently, so the two can differ widely. nuPlan's verdict is `nuplan_cls_comfort`.",
    "nuplan_cls_comfort": "`nuplan_cls_comfort` is nuPlan's own test. `comfortable` is olcl-gym's.",
}


def coverage(table: SceneTable, mode: str, settings: Sequence[Mapping[str, Any]]) -> str:
    """What the figures of one mode cover, given the settings of the runs in the table."""
    settings = [each for each in settings if mode in each.get("modes", [mode])]
    if mode != OPEN_LOOP:
        stops = any(each.get("stop_on_failure") for each in settings)
        end = "its end or first failure" if stops else "its end"
        traffic = "replayed" if mode == NONREACTIVE else "reactive"
        return f"Each figure covers one drive through the scene, to {end}, among {traffic} traffic."
    horizons = sorted({each["horizon"] for each in settings if "horizon" in each})
    length = f"the first {' or '.join(f'{each:g}' for each in horizons)} s" if horizons else "the start"
    text = (
        f"Each figure covers {length} of several plans per scene, each made from the logged state. Errors "
        "are means over those plans, and flags and peaks take the worst one. Official scores keep their own "
        "horizons."
    )
    if horizons and table.has(mode, "plan_seconds"):
        seconds = mean_known(table.values(mode, "plan_seconds"))
        short = np.flatnonzero(seconds < horizons[0] - 1e-3)
        if names := [f"`{table.policies[row]}` ({seconds[row]:.2g} s)" for row in short]:
            text += f" Shorter plans have less time in which to fail: {listing(names, 6)}."
    return text


def metric_notes(names: Iterable[str]) -> list[str]:
    """The notes on those of these metrics that are easily taken for another."""
    return [METRIC_NOTES[name] for name in dict.fromkeys(names) if name in METRIC_NOTES]
