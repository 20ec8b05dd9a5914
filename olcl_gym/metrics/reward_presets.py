"""Ready-made rewards. Each takes metrics by name, one value per env, and returns terms that add up.

A missing value is NaN, which fails every comparison, so each infraction is written as a test for it.
"""

from collections.abc import Callable

import numpy as np

from olcl_gym.conventions import Array

Terms = dict[str, Array]


def progress_with_penalties(
    progress: Array,
    failure: Array,
    red_light: Array,
    stop_sign: Array,
    speed_limit_compliance: Array,
    wrong_lane: Array,
    off_route: Array,
    near_miss: Array,
    lane_deviation: Array,
    comfortable: Array,
) -> Terms:
    """10 for the whole logged distance, less a price for each kind of bad driving."""
    return {
        "progress": 10 * progress,
        **_offences(failure, red_light, stop_sign),
        **_straying(wrong_lane, off_route),
        "speeding": 0.2 * (speed_limit_compliance - 1),
        "near_miss": -0.05 * near_miss,
        "lane_deviation": -0.03 * np.minimum(lane_deviation, 1),
        "discomfort": 0.03 * (comfortable - 1),
    }


def carl(
    progress: Array,
    failure: Array,
    red_light: Array,
    stop_sign: Array,
    speed_limit_compliance: Array,
    wrong_lane: Array,
    off_route: Array,
    near_miss: Array,
    lane_deviation: Array,
    comfortable: Array,
) -> Terms:
    """After CaRL: lesser faults multiply progress down, so none is worth trading for another.

    CaRL ends an episode at an offence, which forfeits the rest of a long route. Here the goal may
    already be reached, so offences have a price instead.
    """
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
    return terms | _offences(failure, red_light, stop_sign) | _straying(wrong_lane, off_route)


def nuplan(
    progress: Array,
    failure: Array,
    red_light: Array,
    stop_sign: Array,
    wrong_way: Array,
    wrong_lane: Array,
    off_route: Array,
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
        # Without this, a discount would make speeding pay, since it earns the other shares sooner.
        "speeding": 0.05 * (speed_limit_compliance - 1),
        **_offences(failure, red_light, stop_sign),
        **_straying(wrong_lane, off_route),
    }


def imitation(
    ade: Array,
    speed_error: Array,
    heading_error: Array,
    failure: Array,
    red_light: Array,
    wrong_lane: Array,
    off_route: Array,
) -> Terms:
    """Closeness to the log, on the log's own road. No running cost makes ending the episode pay."""
    on_road = 1 - np.fmax(wrong_lane, off_route)
    return {
        "position": on_road * 0.075 / (1 + ade / 5),
        "speed": on_road * 0.025 / (1 + speed_error / 2),
        "heading": on_road * 0.025 / (1 + heading_error / 0.1),
        "failure": -10 * failure,
        "red_light": -10 * red_light,
    }


def _offences(failure: Array, red_light: Array, stop_sign: Array) -> Terms:
    """A failure or a red light costs all that an episode can earn."""
    return {"failure": -10 * failure, "red_light": -10 * red_light, "stop_sign": -5 * stop_sign}


def _straying(wrong_lane: Array, off_route: Array) -> Terms:
    """These cost at each step, after the goal too, and over a whole episode still less than a failure."""
    return {"wrong_lane": -0.1 * wrong_lane, "off_route": -0.05 * off_route}


PRESETS: dict[str, Callable[..., Terms]] = {
    "progress": progress_with_penalties,
    "carl": carl,
    "nuplan": nuplan,
    "imitation": imitation,
}
