"""Ready-made rewards. Each is a kernel from one env's signals to terms that add up.

A missing signal is NaN, and a NaN term pays nothing.
"""

import math
from typing import NamedTuple

from olcl_gym.conventions import Array, Record
from olcl_gym.kernels.geometry import clip
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.metrics.stepwise import FROM_LOG, LANE, MOTION, NEAR_MISSES


class Preset(NamedTuple):
    """How to ask `pay` for a preset, and what it gives."""

    number: int
    terms: tuple[str, ...]
    needs: int  # groups of signals


_PROGRESS, _CARL, _NUPLAN, _IMITATION = range(4)
_PRICED = "failure", "red_light", "stop_sign", "wrong_lane", "off_route"
_LESSER_FAULTS = "speeding", "near_miss", "lane_deviation", "discomfort"
_DRIVING = LANE | NEAR_MISSES | MOTION
PRESETS = {
    "progress": Preset(_PROGRESS, ("progress", *_LESSER_FAULTS, *_PRICED), _DRIVING),
    "carl": Preset(_CARL, ("progress", *_LESSER_FAULTS, *_PRICED), _DRIVING),
    "nuplan": Preset(
        _NUPLAN, ("progress", "time_to_collision", "speed_limit", "comfort", "speeding", *_PRICED), _DRIVING
    ),
    "imitation": Preset(_IMITATION, ("position", "speed", "heading", "failure", "red_light"), FROM_LOG),
}


@kernel
def pay(preset: int, signals: Record, terms: Array, index: int) -> float:
    """Write a preset's terms to one column of `terms`, (terms, B), and return their sum."""
    if preset == _PROGRESS:
        return _write(_progress(signals) + _prices(signals), terms, index)
    if preset == _CARL:
        return _write(_carl(signals) + _prices(signals), terms, index)
    if preset == _NUPLAN:
        return _write(_nuplan(signals) + _prices(signals), terms, index)
    return _write(_imitation(signals), terms, index)


@inline
def _write(values: tuple[float, ...], terms: Array, index: int) -> float:
    total = 0.0
    for place in range(len(values)):
        terms[place, index] = _known(values[place], 0.0)
        total += terms[place, index]
    return total


@inline
def _known(value: float, otherwise: float) -> float:
    return otherwise if math.isnan(value) else value


@inline
def _prices(step: Record) -> tuple[float, ...]:
    """A failure or a red light costs all that an episode can earn.

    Straying costs at each step, after the goal too, and over a whole episode still less than a failure.
    """
    offences = -10.0 * step.failure, -10.0 * step.red_light, -5.0 * step.stop_sign
    return *offences, -0.1 * step.wrong_lane, -0.05 * step.off_route


@inline
def _progress(step: Record) -> tuple[float, ...]:
    """10 for the whole logged distance, less a price for each kind of bad driving."""
    return (
        10.0 * step.progress,
        0.2 * (step.speed_limit_compliance - 1),
        -0.05 * step.near_miss,
        -0.03 * min(_known(step.lane_deviation, 0.0), 1.0),
        0.03 * (step.comfortable - 1),
    )


@inline
def _carl(step: Record) -> tuple[float, ...]:
    """After CaRL: lesser faults multiply progress down, so none is worth trading for another.

    CaRL ends an episode at an offence, which forfeits the rest of a long route. Here the goal may
    already be reached, so offences have a price instead.
    """
    progress = 10.0 * step.progress
    lawful = progress * _known(step.speed_limit_compliance, 1.0)
    careful = lawful * (1 - 0.5 * step.near_miss)
    centred = careful * (1 - 0.5 * clip(_known(step.lane_deviation, 0.0) - 0.5, 0.0, 1.0))
    smooth = centred * (0.5 + 0.5 * step.comfortable)
    return progress, lawful - progress, careful - lawful, centred - careful, smooth - centred


@inline
def _nuplan(step: Record) -> tuple[float, ...]:
    """nuPlan's weights of 5, 5, 4 and 2, earned with progress, so that standing still earns nothing."""
    share = 10 / 16 * step.progress * (1 - _known(step.wrong_way, 0.0))
    return (
        5 * share,
        5 * share * (1 - step.near_miss),
        4 * share * _known(step.speed_limit_compliance, 1.0),
        2 * share * step.comfortable,
        # Without this, a discount would make speeding pay, since it earns the other shares sooner.
        0.05 * (step.speed_limit_compliance - 1),
    )


@inline
def _imitation(step: Record) -> tuple[float, ...]:
    """Closeness to the log, on the log's own road. No running cost makes ending the episode pay."""
    on_road = 1.0 - max(_known(step.wrong_lane, 0.0), step.off_route)
    return (
        on_road * 0.075 / (1 + step.ade / 5),
        on_road * 0.025 / (1 + step.speed_error / 2),
        on_road * 0.025 / (1 + step.heading_error / 0.1),
        -10.0 * step.failure,
        -10.0 * step.red_light,
    )
