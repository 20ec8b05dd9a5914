"""The one way that this package compiles a function."""

import functools
import hashlib
import importlib.util
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

_CONFIG: Any = numba.config  # its settings are created at run time
_CACHE_ROOT = Path(_CONFIG.CACHE_DIR or platformdirs.user_cache_path("olcl-gym") / "kernels")
_IMPORT = re.compile(rb"^from (olcl_gym[\w.]*) import", re.MULTILINE)
# Reordered sums let loops vectorise. NaN and infinity keep their meaning, unlike under full fastmath.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz"}
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": _FAST_MATH,
    "no_cfunc_wrapper": True,
}

# A kernel compiles once for each mix of argument types, so callers widen float32 fields with this.
wide: Callable[[Any], float] = np.float64
# And this keeps a constant from widening a float32 loop, which would halve its vectors.
narrow: Callable[[Any], float] = np.float32  # type: ignore[assignment]


def kernel(function: Function) -> Function:
    """Compile `function` with Numba on first use, without the GIL, and cache it on disk.

    Kernels import one another by name (`from olcl_gym.kernels.geometry import wrap_angle`), which is how
    the cache learns what they depend on.
    """
    return _compile(function, forceinline=False)


def inline(function: Function) -> Function:
    """Like `kernel`, for a few lines that hot loops call: they are compiled into each caller."""
    return _compile(function, forceinline=True)


@functools.cache
def announce_compiling() -> None:
    """From now on, say once that kernels are being compiled, since that takes a while."""
    event.register("numba:compile", _Announcer())


class _Announcer(event.Listener):
    announced = False

    def on_start(self, started: event.Event) -> None:
        if not self.announced and started.data["dispatcher"].py_func.__module__.startswith("olcl_gym"):
            self.announced = True
            print("olcl-gym: compiling kernels. Later runs load them from disk.", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass


def _compile(function: Function, forceinline: bool) -> Function:
    # Numba's cache misses a change to a callee in another file, so each state of the sources gets a folder.
    previous = _CONFIG.CACHE_DIR
    _CONFIG.CACHE_DIR = str(_CACHE_ROOT / _fingerprint(function.__module__))
    try:
        compiler = numba.njit(cache=True, forceinline=forceinline, **_OPTIONS)
        return cast(Function, compiler(function))
    finally:
        _CONFIG.CACHE_DIR = previous


@functools.cache
def _fingerprint(module: str) -> str:
    """A hash of a module's source, and of every module of ours that it imports, at any depth."""
    modules = [module]
    for name in modules:
        modules += {found.decode() for found in _IMPORT.findall(_source(name))} - set(modules)
    text = b"".join(_source(name) for name in sorted(modules))
    return hashlib.sha256(text + str(_CONFIG.BOUNDSCHECK).encode()).hexdigest()[:16]


@functools.cache
def _source(module: str) -> bytes:
    spec = importlib.util.find_spec(module)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).read_bytes()
