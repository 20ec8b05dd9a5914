"""Ready-made rewards. Each takes metrics by name, one value per env, and returns terms that add up.

A missing value is NaN, which fails every comparison, so each infraction is written as a test for it.
"""

import numpy as np

from olcl_gym.conventions import Array

Terms = dict[str, Array]


def progress_with_penalties(
    progress: Array,
    failure: Array,
    red_light: Array,
    stop_sign: Array,
    speed_limit_compliance: Array,
    near_miss: Array,
    lane_deviation: Array,
    comfortable: Array,
) -> Terms:
    """10 for the whole logged distance, less a price for each kind of bad driving."""
    return {
        "progress": 10 * progress,
        "failure": -10 * failure,
        "red_light": -10 * red_light,
        "stop_sign": -5 * stop_sign,
        "speeding": 0.2 * (speed_limit_compliance - 1),
        "near_miss": -0.05 * near_miss,
        "lane_deviation": -0.03 * np.minimum(lane_deviation, 1),
        "discomfort": 0.03 * (comfortable - 1),
    }


def carl(
    progress: Array,
    failure: Array,
    red_light: Array,
    speed_limit_compliance: Array,
    near_miss: Array,
    lane_deviation: Array,
    comfortable: Array,
) -> Terms:
    """After CaRL: infractions multiply progress down, so none is worth trading for another."""
    factors = {
        "speeding": np.fmin(speed_limit_compliance, 1),
        "near_miss": 1 - 0.5 * near_miss,
        "lane_deviation": 1 - 0.5 * np.clip(np.fmax(lane_deviation, 0) - 0.5, 0, 1),
        "discomfort": 0.5 + 0.5 * comfortable,
    }
    kept = 10 * progress
    terms = {"progress": kept}
    for name, factor in factors.items():
        terms[name], kept = kept * (factor - 1), kept * factor
    return terms | {"failure": -failure, "red_light": -red_light}


def nuplan(
    progress: Array,
    failure: Array,
    wrong_way: Array,
    near_miss: Array,
    speed_limit_compliance: Array,
    comfortable: Array,
) -> Terms:
    """nuPlan's weights of 5, 5, 4 and 2, earned with progress, so that standing still earns nothing."""
    share = 10 / 16 * progress * (1 - np.fmax(wrong_way, 0))
    return {
        "progress": 5 * share,
        "time_to_collision": 5 * share * (1 - near_miss),
        "speed_limit": 4 * share * np.fmin(speed_limit_compliance, 1),
        "comfort": 2 * share * comfortable,
        "failure": -10 * failure,
    }


def imitation(ade: Array, speed_error: Array, heading_error: Array, failure: Array) -> Terms:
    """Closeness to the log. It is never negative, so that ending the episode saves nothing."""
    return {
        "position": 0.075 / (1 + ade / 5),
        "speed": 0.025 / (1 + speed_error / 2),
        "heading": 0.025 / (1 + heading_error / 0.1),
        "failure": -2 * failure,
    }


PRESETS = {"progress": progress_with_penalties, "carl": carl, "nuplan": nuplan, "imitation": imitation}
