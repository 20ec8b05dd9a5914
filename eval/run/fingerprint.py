"""A hash of a policy's code and weights, so that a run is never finished by another policy than began it."""

import contextlib
import functools
import hashlib
import inspect
import os
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

import gymnasium
import numpy as np

from olcl_gym.agents.adapters import IMPORT_PATH, import_object
from olcl_gym.engine.simulator import Simulator

_DEEPEST = 6  # attributes of attributes
_LONGEST = 10_000  # items of a list: a longer one is data that was collected, and not a model


def fingerprint(spec: Any, policy: Any = None) -> str:
    """A hash that is the same in every process, and changes when the policy does.

    Args:
        spec: The policy, or any function, as the user gave it.
        policy: What was made of it. Its `files`, if it has any, are those that it was loaded from.
    """
    digest, files = hashlib.sha256(), list(getattr(policy, "files", ()))
    is_named = isinstance(spec, str | os.PathLike)
    if is_named:
        digest.update(os.fsencode(spec))
        if IMPORT_PATH.fullmatch(spec := os.fspath(spec)):
            files.append(getattr(import_object(spec.rpartition(":")[0]), "__file__", None) or "")
        elif os.path.isfile(spec):
            files = files or [spec]
    for file in filter(os.path.isfile, files):
        with open(file, "rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    # What text names is in its files. Of the rest of it, only weights count: it may hold a time or a counter.
    for piece in _pieces(getattr(policy, "wrapped", policy) if is_named else spec, not is_named, 0, {}):
        digest.update(piece)
    return digest.hexdigest()[:32]


def is_ours(function: Any) -> bool:
    """Whether this is one of olcl-gym's own functions, and not one that it made around a user's."""
    is_plain = inspect.isfunction(function) and not function.__closure__
    return is_plain and str(function.__module__).startswith("olcl_gym.")


def _pieces(value: Any, with_numbers: bool, depth: int, seen: dict[int, Any]) -> Iterator[bytes]:
    """What can be told of a value without depending on where it lies in memory."""
    if isinstance(value, int | float | str | np.generic):
        yield repr(value).encode() if with_numbers else b""
    elif depth <= _DEEPEST and id(value) not in seen and not inspect.ismodule(value):
        seen[id(value)] = value
        if isinstance(value, CodeType):
            yield value.co_code + repr(value.co_names).encode()
        if hasattr(type(value), "__array__"):
            with contextlib.suppress(TypeError, RuntimeError):  # such as sparse tensors, and JAX's keys
                array = np.asarray(value.detach().cpu().float() if _is_a(value, "torch.Tensor") else value)
                yield b"" if array.dtype.hasobject else array.tobytes()
        else:
            for member, numbers in _members(value, with_numbers):
                yield from _pieces(member, numbers, depth + 1, seen)


def _members(value: Any, with_numbers: bool) -> list[tuple[Any, bool]]:
    """What a value holds, and whether the plain numbers in each member count."""
    held: list[Any]
    if isinstance(value, CodeType):
        return [(constant, True) for constant in value.co_consts]
    if inspect.isfunction(value):
        if is_ours(value):
            return []
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        closed = inspect.getclosurevars(value).nonlocals
        held = [value.__code__, value.__defaults__, value.__kwdefaults__, *closed.values()]
        return [(member, with_numbers) for member in held] + [(member, False) for member in used]
    if isinstance(value, Mapping | list | tuple):
        held = list(value.values() if isinstance(value, Mapping) else value) if len(value) <= _LONGEST else []
    elif isinstance(value, functools.partial):
        held = [value.func, value.args, value.keywords]
    elif inspect.ismethod(value):
        held = [value.__func__, value.__self__]
    elif _is_a(value, "stable_baselines3.common.base_class.BaseAlgorithm"):  # it also holds clocks
        held = [value.policy]
    elif _is_a(value, "torch.nn.modules.module.Module"):
        held = [getattr(type(value), "predict", None), type(value).forward, value.state_dict()]
    elif isinstance(value, Simulator | gymnasium.Env):
        held = []
    elif wrapped := inspect.getattr_static(value, "__wrapped__", None):  # compiled by Numba or JAX, or cached
        held = [wrapped]
    else:
        kind = value if inspect.isclass(value) else type(value)
        held = [inspect.getattr_static(kind, name, None) for name in ("predict", "act", "__call__")]
        held += [] if value is kind or not kind.__dictoffset__ else vars(value).values()
    return [(member, with_numbers) for member in held]


def _is_a(value: Any, name: str) -> bool:
    """`isinstance`, without importing the class."""
    return any(f"{kind.__module__}.{kind.__name__}" == name for kind in type(value).__mro__)
