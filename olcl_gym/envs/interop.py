"""What envs must know about Gymnasium's and Minari's wrappers, which tell an env nothing themselves."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

import gymnasium as gym
import numpy as np


class ObjectArray(np.ndarray):
    """An object array in an info, such as that of the scenario ids. No other framework has such arrays."""


@functools.cache
def pass_text_through_conversions() -> None:
    """Have `NumpyToTorch` and its like leave text alone. They would take it for a sequence of numbers."""
    with contextlib.suppress(ImportError, gym.error.DependencyNotInstalled):  # then so are those wrappers
        from gymnasium.wrappers.array_conversion import array_conversion

        def convert_items(items: ObjectArray, *arguments: Any, **keywords: Any) -> np.ndarray:
            converted = (array_conversion(item, *arguments, **keywords) for item in items)
            return np.fromiter(converted, object, len(items))

        array_conversion.register(str, lambda text, *_, **__: text)
        array_conversion.register(ObjectArray, convert_items)


def limit_given_to_make(env_class: type) -> int | None:
    """The `max_episode_steps` of the `gym.make` call that is making an env of this class.

    `make` gives it only to a `TimeLimit` outside the env, where an episode that it cuts short could get
    no metrics, no `is_success` and no final reward.
    """
    for variables in _callers(gym.make):
        if variables.get("env_creator") is env_class:
            limit = variables["max_episode_steps"] or variables["env_spec"].max_episode_steps
            return None if limit == -1 else limit
    return None


def is_recorded_by_minari(env: gym.Env) -> bool:
    """Whether the caller is a `DataCollector` that keeps infos, and so needs the same keys in all of them."""
    if minari := sys.modules.get("minari"):
        collectors = (variables["self"] for variables in _callers(minari.DataCollector.reset))
        return any(each.unwrapped is env and each._record_infos for each in collectors)
    return False


def _callers(function: Callable) -> Iterator[Mapping[str, Any]]:
    """The local variables of each call of a function that the present one is made from."""
    frame: FrameType | None = inspect.currentframe()
    while frame is not None:
        if frame.f_code is function.__code__:
            yield frame.f_locals
        frame = frame.f_back


def infos_by_env(info: dict[str, Any], rows: np.ndarray | slice) -> list[dict[str, Any]]:
    """A vector env's info as one dict for each of these envs, without the values that its masks rule out."""
    names = [name for name in info if not name.startswith("_")]
    columns = [
        infos_by_env(info[name], rows) if isinstance(info[name], dict) else info[name][rows].tolist()
        for name in names
    ]
    infos = [dict(zip(names, values, strict=False)) for values in zip(*columns, strict=True)]
    for name in names:
        if isinstance(info[name], dict):  # only whole groups, such as the metrics, are ever absent
            for place in (~info["_" + name][rows]).nonzero()[0].tolist():
                del infos[place][name]
    return infos
