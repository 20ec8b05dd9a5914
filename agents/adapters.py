"""From whatever users call a policy to a `Policy`."""

import functools
import importlib
import inspect
import operator
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from gymnasium import spaces

from olcl_gym.agents import waymax
from olcl_gym.agents.baselines import BASELINES, baseline
from olcl_gym.agents.callables import BatchedPolicy, OneByOnePolicy
from olcl_gym.agents.policy import Policy
from olcl_gym.engine.settings import POLICY_SETTINGS
from olcl_gym.errors import OlclError, SettingsError, check_choice, describe
from olcl_gym.files import name_of

Target = TypeVar("Target")

DECLARATIONS = (*POLICY_SETTINGS, "batched")
LEADERBOARD_PREFIXES = ("uniad", "uniad-tiny", "vad", "tcp", "admlp", "leaderboard")
_LOAD_MODEL = "olcl_gym.agents.models:load_model"
_SB3 = "stable_baselines3"
IMPORT_PATH = re.compile(r"(?P<module>.+\.py|[\w.]+):(?P<name>[\w.]+)")


def policy(**declared: Any) -> Callable[[Target], Target]:
    """Decorate a function or class with what it needs.

    Args:
        declared: `action`, `observation`, `plan_steps` and `plan_dt`, as for an env. `batched=True` promises
            that it takes a batch of observations, and keeps nothing between calls but `predict`'s `state`.
    """
    _check_declarations(declared)

    def decorate(target: Target) -> Target:
        for name, value in declared.items():
            setattr(target, name, value)
        return target

    return decorate


def as_policy(spec: Any, **declared: Any) -> Policy:
    """Adapt anything that can drive.

    Args:
        spec: A baseline's name, a saved model, "package.module:name" or "file.py:name", a function of the
            observation, an object with `predict`, or a class or function without arguments that makes one.
        declared: As for `policy`, for code that you would rather not decorate.
    """
    _check_declarations(declared)
    if isinstance(spec, str | os.PathLike):
        return _from_text(os.fspath(spec), declared)
    if isinstance(spec, Policy):
        if declared:
            raise SettingsError(f"{type(spec).__name__} is a Policy, and brings its own settings.")
        return spec
    if inspect.ismethod(spec) and spec.__name__ == "predict" and _comes_from(spec.__self__, _SB3):
        spec = spec.__self__  # only the model knows its spaces and its normalisation
    if _comes_from(spec, _SB3) or (_comes_from(spec, "torch") and not hasattr(spec, "predict")):
        return pkgutil.resolve_name(_LOAD_MODEL)(spec, **declared)
    if not (_attributes(spec) | declared).get("batched") and (of_jax := waymax.adapt(spec)):
        asked = {name: value for name, value in (_attributes(spec) | declared).items() if name != "batched"}
        of_jax.env_settings = {**of_jax.env_settings, **asked}
        return of_jax
    if inspect.isclass(spec) or _is_factory(spec):
        made = _call(spec, f"Making the policy {name_of(spec)}")
        return as_policy(made, **({} if inspect.isclass(spec) else _attributes(spec)) | declared)
    if not callable(getattr(spec, "predict", spec)):
        raise SettingsError(f"A policy is a function or has a predict method. Got a {type(spec).__name__}.")
    settings = _from_spaces(spec) | dict(getattr(spec, "env_settings", {})) | _attributes(spec) | declared
    return (BatchedPolicy if settings.pop("batched", False) else OneByOnePolicy)(spec, settings)


def import_object(path: str) -> Any:
    """What "package.module:name" or "file.py:name" names. The current folder is searched too."""
    module, _, name = path.rpartition(":") if IMPORT_PATH.fullmatch(path) else (path, "", "")
    folder, file = Path.cwd(), None
    if module.endswith(".py"):
        file = Path(module).expanduser().resolve()
        if not file.is_file():
            raise SettingsError(f"There is no file {module}.")
        folder, module = file.parent, file.stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    found = _call(lambda: importlib.import_module(module), f"Importing {path}")
    if file and Path(getattr(found, "__file__", None) or "").resolve() != file:
        raise SettingsError(f"Another module is already called {module}. Rename {file}.")
    return _call(lambda: operator.attrgetter(name)(found), f"Importing {path}") if name else found


def _from_text(text: str, declared: dict[str, Any]) -> Policy:
    if text in BASELINES:
        return as_policy(baseline(text), **declared)
    if text.partition(":")[0] in LEADERBOARD_PREFIXES and ":" in text:
        raise SettingsError(f"{text} needs cameras, which only --backend bench2drive has.")
    if IMPORT_PATH.fullmatch(text):
        return as_policy(import_object(text), **declared)
    if text.endswith(".py"):
        raise SettingsError(f"Say which function or class in the file is the policy: {text}:NAME.")
    if text and any(os.path.exists(os.path.expanduser(text) + ending) for ending in ("", ".zip")):
        return pkgutil.resolve_name(_LOAD_MODEL)(os.path.expanduser(text), **declared)
    raise SettingsError(
        f"Unknown policy {text!r}: there is no such file. Give a saved model, package.module:name, "
        f"or a baseline: {', '.join(BASELINES)}."
    )


def _call(function: Callable[[], Any], doing: str) -> Any:
    try:
        return function()
    except OlclError:
        raise
    except Exception as error:
        raise SettingsError(f"{doing} failed: {describe(error)}") from error


def _comes_from(spec: Any, library: str) -> bool:
    """Whether a class of the object's is that library's, which need not be imported to tell."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(spec).__mro__)


def _is_factory(spec: Any) -> bool:
    """Whether this is a function that has no place for an observation."""
    if not inspect.isfunction(spec) and not isinstance(spec, functools.partial):
        return False
    parameters = inspect.signature(spec).parameters.values()
    return not any(
        each.name.startswith("obs") or (each.default is each.empty and each.kind != each.VAR_KEYWORD)
        for each in parameters
    )


def _attributes(spec: Any) -> dict[str, Any]:
    # An object may well keep its last action in `action`, so only text and numbers of the right type count.
    kinds = zip(DECLARATIONS, (str, str, int, float | int, bool), strict=True)
    return {name: getattr(spec, name) for name, kind in kinds if isinstance(getattr(spec, name, None), kind)}


def _from_spaces(spec: Any) -> dict[str, Any]:
    seen, done = getattr(spec, "observation_space", None), getattr(spec, "action_space", None)
    settings: dict[str, Any] = {}
    if isinstance(seen, spaces.Dict):
        settings["observation"] = "dict"
    elif isinstance(seen, spaces.Box) and len(seen.shape) == 3:
        settings["observation"] = "bev"
    if isinstance(done, spaces.Discrete):
        settings["action"] = "discrete"
    elif isinstance(done, spaces.Box) and len(done.shape) == 2:
        settings |= {"action": "trajectory", "plan_steps": done.shape[0]}
    return settings


def _check_declarations(declared: dict[str, Any]) -> None:
    for name in declared:
        check_choice("policy setting", name, DECLARATIONS)
