"""Rewards made of declared metrics, which the code of evaluation computes."""

import functools
import inspect
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from olcl_gym.conventions import MODES, OPEN_LOOP, START_STEP, Array
from olcl_gym.engine.simulator import Simulator
from olcl_gym.errors import SettingsError, check_choice
from olcl_gym.metrics.custom import CUSTOM_STEPWISE, StepFunction
from olcl_gym.metrics.registry import METRICS, Metric, measure
from olcl_gym.metrics.reward_presets import PRESETS, Terms
from olcl_gym.metrics.signals import SIGNALS, STEPWISE, latest_signals
from olcl_gym.metrics.stepwise import MEMORY, Reduce
from olcl_gym.sim.world import ENDED

RewardSpec = str | Mapping[str, float] | Callable[..., Terms]


class Reward:
    """Pays a batch of envs by a formula over metrics. Call it once after every step."""

    def __init__(self, names: Iterable[str], formula: Callable[..., Terms]) -> None:
        self._formula, self._metrics = formula, [_number_metric(name) for name in names]
        if not self._metrics:
            raise SettingsError("A reward needs at least one metric.")
        self._each_step = {
            metric.name: function for metric in self._metrics if (function := _step_function(metric))
        }
        self._at_end = [metric for metric in self._metrics if metric.name not in self._each_step]
        self._unfit = {mode: each.name for each in self._metrics for mode in MODES if mode not in each.modes}
        self._memories, self._signals = np.zeros(0, MEMORY), np.zeros(0, SIGNALS)

    def __call__(self, simulator: Simulator) -> tuple[Array, Terms]:
        """The rewards of the latest step, (B,), and the terms that they are the sum of."""
        envs = simulator.world.envs
        mode = simulator.settings.mode
        if mode in self._unfit:
            raise SettingsError(f"The reward uses {self._unfit[mode]}, which has no value in {mode} mode.")
        if mode == OPEN_LOOP:
            # Plans are scored against the log ahead, so nothing is known before the end.
            values, unpaid = _final_values(simulator, self._metrics), envs["status"] != ENDED
        else:
            values = self._step_values(simulator) | _final_values(simulator, self._at_end)
            unpaid = envs["step"] == START_STEP
        terms = self._formula(**values)
        if not isinstance(terms, dict):
            raise SettingsError("A reward function must return a dict of terms by name.")
        table = np.empty((len(terms), simulator.num_envs))
        for row, term in enumerate(terms.values()):
            table[row] = term
        table[np.isnan(table) | unpaid] = 0.0
        return table.sum(axis=0), dict(zip(terms, table, strict=True))

    def _step_values(self, simulator: Simulator) -> dict[str, Array]:
        if not self._each_step:
            return {}
        if len(self._signals) != simulator.num_envs:
            self._memories = np.zeros(simulator.num_envs, MEMORY)
            self._signals = np.zeros(simulator.num_envs, SIGNALS)
        latest_signals(simulator.world, self._memories, self._signals)
        return {name: function(self._signals) for name, function in self._each_step.items()}


def make_reward(spec: RewardSpec) -> Reward:
    """The reward for a preset's name, for weights by metric, or for a function like the presets."""
    if isinstance(spec, Mapping):
        for name, weight in spec.items():
            if not isinstance(weight, numbers.Real) or not math.isfinite(weight):
                raise SettingsError(f"The weight of {name!r} must be a finite number, not {weight!r}.")
        return Reward(spec, functools.partial(_weighted, dict(spec)))
    if not callable(spec):
        check_choice("reward preset", spec, PRESETS)
        return make_reward(PRESETS[str(spec)])
    parameters = inspect.signature(spec).parameters.values()
    return Reward([each.name for each in parameters if each.default is each.empty], spec)


def _weighted(weights: dict[str, float], /, **values: Array) -> Terms:
    return {name: weight * values[name] for name, weight in weights.items()}


def _number_metric(name: str) -> Metric:
    check_choice("metric", name, [metric.name for metric in METRICS.values() if metric.kind != "text"])
    return METRICS[name]


def _step_function(metric: Metric) -> StepFunction | None:
    """How to get a metric's value at a step, if it is a sum, a mean or a flag. Others wait for the end."""
    if metric.name in CUSTOM_STEPWISE:
        function, reduce = CUSTOM_STEPWISE[metric.name]
    elif metric.name in STEPWISE:
        function, reduce = operator.itemgetter(STEPWISE[metric.name].signal), STEPWISE[metric.name].reduce
    else:
        return None
    return function if reduce in (Reduce.SUM, Reduce.MEAN) or metric.kind == "flag" else None


def _final_values(simulator: Simulator, metrics: list[Metric]) -> dict[str, Array]:
    """Each metric's value where an episode has just ended, and NaN elsewhere."""
    values = {metric.name: np.full(simulator.num_envs, np.nan) for metric in metrics}
    if metrics and simulator.ended:
        for index in np.flatnonzero(simulator.world.envs["status"] == ENDED).tolist():
            for name, value in measure(simulator.drive(index), metrics).items():
                values[name][index] = value
    return values
