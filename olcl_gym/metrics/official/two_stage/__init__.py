"""NAVSIM v2's two-stage score. This file declares its metrics, and `trial.py` computes them.

The score asks the policy for more plans than a drive holds, so the runner computes it, and hands it over in
`Drive.extras`.
"""

import re
from collections.abc import Mapping
from typing import Any

from olcl_gym.conventions import OPEN_LOOP
from olcl_gym.metrics.registry import Metric, declare
from olcl_gym.sim.drive import Drive

FAMILY = "epdms_two_stage"
SUB_SCORES = ("nc", "dac", "ddc", "tlc", "ep", "ttc", "lk", "hc", "ec")
WITHOUT_STARTS = re.compile(r"epdms_stage_one.*|.*_own")  # the metrics that need no sampled start


def _metric(name: str, description: str, better: Any = "higher", headline: bool = False) -> Metric:
    return Metric(name, FAMILY, "", better, description, (OPEN_LOOP,), headline=headline)


@declare(
    _metric(
        "epdms_two_stage",
        "This is NAVSIM v2's two-stage score: the `epdms` of a plan among reactive traffic, times that of "
        "plans made 4 s later from sampled starts, weighted by their nearness to the first plan's end. Only "
        "`olcl eval` and `evaluate` compute it.",
        headline=True,
    ),
    _metric(
        "epdms_two_stage_own",
        "This is the two-stage score with a second stage from where the policy's own first plan took it.",
        headline=True,
    ),
    _metric(
        "epdms_two_stage_fallback",
        "This share of first plans ended so far from every sampled start that all starts weighed the same.",
        None,
    ),
    _metric("epdms_two_stage_starts", "The scene has this many second-stage starts. It needs 5.", None),
    _metric("epdms_stage_one", "This is the `epdms` of the first stage of both two-stage scores."),
    *(
        _metric(f"epdms_stage_one_{part}", f"This is `epdms_{part}` in the first stage.")
        for part in SUB_SCORES
    ),
    _metric("epdms_stage_two", "This is the weighted `epdms` of the second stage from sampled starts."),
    *(
        _metric(f"epdms_stage_two_{part}", f"This is `epdms_{part}` in that second stage.")
        for part in SUB_SCORES
    ),
    _metric(
        "epdms_stage_two_own", "This is the `epdms` of the second stage from the policy's own end state."
    ),
)
def _two_stage(drive: Drive) -> Mapping[str, float]:
    return drive.extras.get(FAMILY, {})
