"""What a reward is made of: a preset, weights by metric, or a user's formula over metrics."""

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.errors import SettingsError, check_choice
from olcl_gym.metrics.registry import METRICS, Metric
from olcl_gym.metrics.reward_presets import PRESETS, Preset

Terms = dict[str, Array]
RewardSpec = str | Mapping[str, float] | Callable[..., Terms]


class Formula(NamedTuple):
    """A function of some metrics, each an array with one value per env, that returns terms by name."""

    metrics: list[Metric]
    function: Callable[..., Terms]

    def terms(self, values: dict[str, Array], unpaid: Array) -> tuple[list[str], Array]:
        """The terms' names, and their (terms, B) values. What is NaN or `unpaid` is 0."""
        terms = self.function(**values)
        if not isinstance(terms, dict):
            raise SettingsError("A reward function must return a dict of terms by name.")
        table = np.empty((len(terms), len(unpaid)))
        for row, term in enumerate(terms.values()):
            table[row] = term
        table[np.isnan(table) | unpaid] = 0.0
        return list(terms), table


def make_reward(spec: RewardSpec) -> Preset | Formula:
    """The reward for a preset's name, for weights by metric, or for a function."""
    if isinstance(spec, Mapping):
        for name, weight in spec.items():
            if not isinstance(weight, numbers.Real) or not math.isfinite(weight):
                raise SettingsError(f"The weight of {name!r} must be a finite number, not {weight!r}.")
        return _formula(list(spec), functools.partial(_weighted, dict(spec)))
    if not callable(spec):
        check_choice("reward preset", spec, PRESETS)
        return PRESETS[str(spec)]
    parameters = inspect.signature(spec).parameters.values()
    return _formula([each.name for each in parameters if each.default is each.empty], spec)


def _formula(names: list[str], function: Callable[..., Terms]) -> Formula:
    if not names:
        raise SettingsError("A reward needs at least one metric.")
    for name in names:
        check_choice("metric", name, [metric.name for metric in METRICS.values() if metric.kind != "text"])
    return Formula([METRICS[name] for name in names], function)


def _weighted(weights: dict[str, float], /, **values: Array) -> Terms:
    return {name: weight * values[name] for name, weight in weights.items()}
