"""Users' own per-step metrics, as functions of the built-in signals."""

from collections.abc import Callable

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.metrics.registry import Metric, declare
from olcl_gym.metrics.signals import reduce_all, scored_paths
from olcl_gym.metrics.stepwise import Reduce
from olcl_gym.sim.drive import Drive

StepFunction = Callable[[Array], Array]

CUSTOM_STEPWISE: dict[str, tuple[StepFunction, Reduce]] = {}


def declare_stepwise(metric: Metric, reduce: Reduce = Reduce.MEAN) -> Callable[[StepFunction], StepFunction]:
    """Register a function that gives a metric's value at each step, for evaluation and for rewards.

    The function takes an array of `SIGNALS` records of any shape, and returns one number for each,
    or NaN. It must treat each record alone: they may be the steps of a drive, or the envs of a batch.
    """

    def register(function: StepFunction) -> StepFunction:
        @declare(metric)
        def compute(drive: Drive) -> dict[str, float]:
            scored, result = drive.shared(scored_paths), np.empty(1)
            table = np.array(function(scored.signals), np.float32).reshape(*scored.signals.shape, 1)
            reduce_all(table, scored.starts, np.array([0]), np.array([reduce]), result)
            return {metric.name: result.item()}

        CUSTOM_STEPWISE[metric.name] = function, reduce
        return function

    return register
