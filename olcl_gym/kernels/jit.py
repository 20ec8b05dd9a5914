"""The one way that this package compiles a function."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

from olcl_gym.kernels.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])


# A kernel compiles once for each mix of argument types, so callers widen float32 fields with this.
wide: Callable[[Any], float] = np.float64
# And this keeps a constant from widening a float32 loop, which would halve its vectors.
narrow: Callable[[Any], float] = np.float32  # type: ignore[assignment]


def kernel(function: Function) -> Function:
    """Compile `function` with Numba on first use, without the GIL, and cache it on disk.

    Kernels import one another at the top of their module, which is how the cache learns what they
    depend on.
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
    # There is no fast math. It lets each copy of a function round in its own way, and which copy runs
    # depends on whether kernels were compiled or loaded. With IEEE arithmetic, all copies agree.
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(forceinline=forceinline, **options)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)
