"""Metrics that are one value per step, called a signal, reduced over the drive."""

from enum import IntEnum
from typing import Any, NamedTuple

from olcl_gym.kernels.records import record
from olcl_gym.metrics.registry import Metric

# The groups of signals that cost time, as bits. A batch computes only those that something asks for.
LANE, NEAR_MISSES, NEIGHBOURS, MOTION, FROM_LOG, HUMAN_JERK, TRAFFIC = (1 << bit for bit in range(7))
EVERY_GROUP = 2 * TRAFFIC - 1


class Reduce(IntEnum):
    """How steps become one value. Steps whose signal is NaN are left out.

    Over the plans of open loop, `MAX`, `MIN` and `FIRST` take the extreme, and the others the mean.
    """

    MAX = 0
    MIN = 1
    FIRST = 2  # the step at which the signal is first non-zero
    MEAN = 3
    SUM = 4
    LAST = 5


class Stepwise(NamedTuple):
    """A metric, and how it follows from a signal."""

    metric: Metric
    signal: str
    reduce: Reduce
    needs: int  # the groups that must be computed for it


def stepwise(
    family: str,
    name: str,
    reduce: Reduce,
    unit: str,
    better: Any,
    description: str,
    signal: str = "",
    needs: int = 0,
    **more: Any,
) -> Stepwise:
    """Describe a metric that reduces a signal, by default the one of the same name."""
    return Stepwise(Metric(name, family, unit, better, description, **more), signal or name, reduce, needs)


# What signals carry from one step to the next.
MEMORY = record(
    start_arc="f4",  # m along the route, where the drive began
    goal_arc="f4",  # where the log is at the drive's end
    progress="f4",  # share of the way between them
    wrong_way="f4",  # m driven against a lane
    steps="i4",  # how many steps since the start have been scored, without a gap
    failed="?",
    has_light="?",  # the route has a light ahead of the start
    has_sign="?",
    pedal="i1",  # the sign of the latest marked acceleration
    steering="i1",  # the sign of the latest marked steering rate
)
