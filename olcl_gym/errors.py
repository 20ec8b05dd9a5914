"""Errors that users can fix. The command line prints these without a traceback."""

import contextlib
import numbers
import traceback
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

_LONGEST_MESSAGE = 500


class OlclError(Exception):
    """A fault in the input or the set-up. The message names the cause and the fix."""


class SettingsError(OlclError, ValueError):
    """An argument that is unknown, out of range, or at odds with another."""


class ScenarioError(OlclError, ValueError):
    """A scenario that cannot be read or driven."""


def check_choice(setting: str, value: object, choices: Collection[str]) -> None:
    """Raise an error that lists the choices, unless `value` is one."""
    if not isinstance(value, str) or value not in choices:
        raise SettingsError(f"Unknown {setting} {value!r}. Choose from: {', '.join(choices)}.")


def check_count(name: str, value: Any, optional: bool = True) -> None:
    """Raise an error unless the value is a whole number from 1, or is None and optional."""
    if not (value is None and optional) and not (
        isinstance(value, numbers.Integral) and 1 <= int(value) < 2**62
    ):
        raise SettingsError(f"{name} must be a whole number from 1, not {value!r}.")


@contextlib.contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise OlclError(
            f"This needs {error.name}. In your clone of olcl-gym, run `pip install '.[{extra}]'`."
        ) from error


def describe(error: BaseException) -> str:
    """An exception on one line, with the place that raised it."""
    message = " ".join(str(error).split())[:_LONGEST_MESSAGE].encode(errors="backslashreplace").decode()
    frames = traceback.extract_tb(error.__traceback__)
    is_ours = not frames or frames[-1].filename.startswith("<frozen")
    place = "" if is_ours else f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"
    return f"{type(error).__name__}: {message}{place}"
