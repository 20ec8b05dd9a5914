"""How NAVSIM v2 weighs checked plans into the two-stage score.

Plans come in pairs, made now and half a second earlier. An axis of length 2 holds these two chains.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.metrics.official.navsim import Tracked, extended_comfort, weigh
from olcl_gym.metrics.official.two_stage import SUB_SCORES
from olcl_gym.sim.scene import Scene

VARIANCE = 0.1  # m², of the Gaussian kernel
LEAST_TOTAL = 1e-8  # of the weights, at or under which they all become equal


class Checked(NamedTuple):
    """One plan, tracked and checked."""

    step: int  # at which it starts
    findings: Array  # (checks,) FINDING
    trace: Array  # (4, 41) as in `Tracked`
    planner: Array  # (2,) m: the PDM planner's progress in the same traffic, from `planner_progress`
    human: Array  # (checks,) the logged driver's values. Where one is 0, the plan's own is waived


Pair = Sequence[Checked]  # now, and half a second earlier


def start_weights(ends: Array, starts: Array) -> tuple[Array, Array]:
    """Each start's weight, (2, n), and whether a chain fell back to equal weights, (2,).

    Args:
        ends: (2, 2) m: the rear axle at the last pose of each first-stage plan.
        starts: (2, n, 2) m: the rear axle at each second-stage start.
    """
    weights = np.exp(-np.square(starts - ends[:, None]).sum(axis=2) / (2 * VARIANCE))
    fell_back = ~(weights.sum(axis=1) > LEAST_TOTAL)
    weights[fell_back] = 1.0
    return weights / weights.sum(axis=1, keepdims=True), fell_back


def pair_scores(scene: Scene, pairs: Sequence[Pair]) -> Array:
    """(1 + sub-scores, 2, pairs): EPDMS, and then `SUB_SCORES`. A pair shares its extended comfort."""
    plans = [pair[chain] for chain in range(2) for pair in pairs]
    steps, findings, traces, planner, human = map(np.array, zip(*plans, strict=True))
    gentle = extended_comfort(traces[: len(pairs)], traces[len(pairs) :])
    scores = weigh(scene, steps, Tracked(findings, traces), planner, human, np.tile(gentle, 2))
    names = ["epdms", *(f"epdms_{part}" for part in SUB_SCORES)]
    return np.array([scores[name] for name in names]).reshape(len(names), 2, len(pairs))


def stage_values(stage: str, scores: Array) -> dict[str, float]:
    """The metrics of the stage "one" or "two", from its scores in each chain, (1 + sub-scores, 2)."""
    names = [f"epdms_stage_{stage}", *(f"epdms_stage_{stage}_{part}" for part in SUB_SCORES)]
    return dict(zip(names, scores.mean(axis=1).tolist(), strict=True))


def sampled_values(first: Array, second: Array, weights: Array) -> dict[str, float]:
    """The two-stage score and its second stage. The stages are multiplied within each chain.

    Args:
        first: (1 + sub-scores, 2) the first stage's `pair_scores`.
        second: (1 + sub-scores, 2, n) those of the starts.
        weights: (2, n) their weights.
    """
    weighted = (second * weights).sum(axis=2) / weights.sum(axis=1)
    return {"epdms_two_stage": float(np.mean(first[0] * weighted[0])), **stage_values("two", weighted)}
