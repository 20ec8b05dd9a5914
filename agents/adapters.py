"""Turn whatever a user gives as a policy into a `Policy`."""

import functools
import importlib
import inspect
import operator
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from olcl_gym.agents import waymax
from olcl_gym.agents.baselines import BASELINES, baseline
from olcl_gym.agents.callables import BatchedPolicy, OneByOnePolicy
from olcl_gym.agents.declarations import DECLARATIONS, attribute_settings, comes_from, declared_settings
from olcl_gym.agents.models import load_model
from olcl_gym.agents.policy import Policy
from olcl_gym.engine.scene_observation import as_scene_observation
from olcl_gym.errors import OlclError, SettingsError, check_choice, describe
from olcl_gym.files import name_of

Target = TypeVar("Target")

LEADERBOARD_PREFIXES = ("uniad", "uniad-tiny", "vad", "tcp", "admlp", "leaderboard")
_SB3 = "stable_baselines3"
IMPORT_PATH = re.compile(r"(?P<module>.+\.py|[\w.]+):(?P<name>[\w.]+)")


def policy(**declared: Any) -> Callable[[Target], Target]:
    """Decorate a function or class with what it needs.

    Args:
        declared: `action`, `observation`, `plan_steps`, `plan_dt`, `candidates`, `headings` and
            `rear_axle`, as for an env. `batched=True` promises that it takes a batch of observations, and
            keeps nothing between calls but `predict`'s `state`.
    """
    _check_declarations(declared)
    if callable(declared.get("observation")):  # on a class, a bare function would become a method
        declared["observation"] = as_scene_observation(declared["observation"])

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
    if inspect.ismethod(spec) and spec.__name__ == "predict" and comes_from(spec.__self__, _SB3):
        spec = spec.__self__  # only the model knows its spaces and its normalisation
    if comes_from(spec, _SB3) or (comes_from(spec, "torch") and not hasattr(spec, "predict")):
        return load_model(spec, **declared)
    asked = attribute_settings(spec) | declared
    if not asked.pop("batched", False) and (of_jax := waymax.adapt(spec)):
        of_jax.env_settings = {**of_jax.env_settings, **asked}
        return of_jax
    if (made := _made_by(spec)) is not None:
        return as_policy(made, **({} if inspect.isclass(spec) else attribute_settings(spec)) | declared)
    if not callable(getattr(spec, "predict", spec)):
        raise SettingsError(f"A policy is a function or has a predict method. Got a {type(spec).__name__}.")
    settings = declared_settings(spec) | declared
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
        return load_model(os.path.expanduser(text), **declared)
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


def _made_by(spec: Any) -> Any:
    """What a class or a factory function makes. None for anything else, such as a function that drives."""
    make = functools.partial(_call, spec, f"Making the policy {name_of(spec)}")
    if inspect.isclass(spec):
        return make()
    if not inspect.isfunction(spec) and not isinstance(spec, functools.partial):
        return None
    parameters = inspect.signature(spec).parameters.values()
    if any(
        each.name.startswith("obs") or (each.default is each.empty and each.kind != each.VAR_KEYWORD)
        for each in parameters
    ):
        return None
    first = next(iter(parameters), None)
    if first is None or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        if (made := make()) is None:
            raise SettingsError(f"{name_of(spec)} takes no observation, and returns no policy.")
        return made
    # `act(o=None)` and `make(device="cpu")` have the same form, so only a call tells them apart.
    try:
        made = make()
    except OlclError:
        if first.default is not None:
            raise
        return None
    is_policy = isinstance(made, str | os.PathLike) or callable(getattr(made, "predict", made))
    return made if is_policy or waymax.adapt(made) else None


def _check_declarations(declared: dict[str, Any]) -> None:
    for name in declared:
        check_choice("policy setting", name, DECLARATIONS)
