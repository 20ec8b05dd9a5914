"""The open-loop predictors that compete, their cost, and the rules of the contest.

All of this file was fixed before any policy was judged.
"""

from collections.abc import Sequence
from itertools import combinations

import pandas as pd

from olcl_gym.metrics import METRICS, Metric

TARGET = "nuplan_cls"  # in `reactive`, as in NAVSIM's study
PUBLISHED = 0.89  # NAVSIM v2's Pearson correlation for two stages
AIM = 0.93  # a predictor holds if it reaches this in the test
CLOSED_LOOP_CALLS = 80  # in a scene of 8 s
MOST_PLANS = CLOSED_LOOP_CALLS // 5
ROLLOUT_CALLS = 40  # for one 4 s plan of a policy that returns commands

ALONG_THE_LOG = 9  # plans, one every half second while such a scene has 4 s left
# The plans that each single score needs in a scene. `epdms_two_stage` needs up to 44, so it cannot compete.
SINGLES = {
    **dict.fromkeys(["ade", "fde", "l2_3s", "miss_rate", "lateral_error"], ALONG_THE_LOG),
    **dict.fromkeys(["failure", "progress", "pdms", "epdms", "cl_proxy"], ALONG_THE_LOG),
    "epdms_stage_one": 2,
    "epdms_stage_two_own": 4,
    "epdms_two_stage_own": 4,
}
# Scores from 0 to 1. In each scene, every pair of them is multiplied, and averaged. `safe` is 1 − `failure`.
FACTORS = ("pdms", "epdms", "cl_proxy", "progress", "safe", "epdms_stage_two_own", "epdms_two_stage_own")
PAIRS = list(combinations(FACTORS, 2))


def _plans(pair: tuple[str, str]) -> int:
    """Scores with the same count use the same plans."""
    return sum({SINGLES.get(name, ALONG_THE_LOG) for name in pair})


COMBINED = {form.format(*pair): _plans(pair) for form in ("{} × {}", "mean({}, {})") for pair in PAIRS}
CANDIDATES = {name: plans for name, plans in (SINGLES | COMBINED).items() if plans <= MOST_PLANS}
DECLARED = dict(METRICS) | {
    name: Metric(name, "study", "", "higher", "This combines two open-loop scores.") for name in COMBINED
}


def with_combinations(episodes: pd.DataFrame) -> pd.DataFrame:
    """The episode table, with a column for each combined predictor."""
    factors = episodes.assign(safe=1 - episodes["failure"])
    products = [factors[a] * factors[b] for a, b in PAIRS]
    means = [(factors[a] + factors[b]) / 2 for a, b in PAIRS]
    return pd.concat([episodes, pd.DataFrame(dict(zip(COMBINED, products + means, strict=True)))], axis=1)


def split(families: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """The families that choose the predictor, and those that test it: every other one of the roster.

    The choice is the candidate with the highest Pearson agreement with `TARGET` on the training scenes.
    """
    return families[::2], families[1::2]
