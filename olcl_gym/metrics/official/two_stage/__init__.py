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
_TERMS = {
    "nc": "no at-fault collision",
    "dac": "drivable area compliance",
    "ddc": "driving direction compliance",
    "tlc": "traffic light compliance",
    "ep": "ego progress",
    "ttc": "time to collision",
    "lk": "lane keeping",
    "hc": "history comfort",
    "ec": "extended comfort",
}
SUB_SCORES = tuple(_TERMS)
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
        "This is NAVSIM v2's two-stage score, but with a second stage that starts where the policy's own "
        "first plan took it.",
        headline=True,
    ),
    _metric(
        "epdms_two_stage_fallback",
        "In the two-stage score, this share of first plans ends so far from every sampled start that all "
        "starts weigh the same.",
        None,
    ),
    _metric(
        "epdms_two_stage_starts",
        "The scene has this many starts for the two-stage score, which needs 5.",
        None,
    ),
    _metric("epdms_two_stage_plans", "The policy was asked for this many plans in the two stages.", None),
    _metric("epdms_stage_one", "This is NAVSIM's `epdms` of the first plan, in both two-stage scores."),
    *(
        _metric(f"epdms_stage_one_{part}", f"This is NAVSIM's term for {words} in the first of two stages.")
        for part, words in _TERMS.items()
    ),
    _metric(
        "epdms_stage_two",
        "This is NAVSIM's `epdms` in the second of two stages, weighted over the sampled starts.",
    ),
    *(
        _metric(
            f"epdms_stage_two_{part}",
            f"This is NAVSIM's term for {words} in the second of two stages, weighted over the starts.",
        )
        for part, words in _TERMS.items()
    ),
    _metric(
        "epdms_stage_two_own",
        "This is NAVSIM's `epdms` in a second stage that starts where the policy's own first plan ends.",
    ),
)
def _two_stage(drive: Drive) -> Mapping[str, float]:
    return drive.extras.get(FAMILY, {})
