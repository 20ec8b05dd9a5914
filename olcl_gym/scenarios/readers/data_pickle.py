"""Read a pickle as plain data. No class or function that the file names is ever imported or called.

NumPy's own reconstruction functions trust their arguments, so arrays come back as inert `PickledArray`s,
which `to_array` checks and converts.
"""

import io
import math
import pickle
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios.limits import MAX_VALUES
from olcl_gym.scenarios.readers.pickle_scan import check_opcodes

_PLAIN_TYPE = re.compile(r"b1|[iu][1248]|f[248]|U[1-9]\d?")


class _PickledType:
    """What a pickle says of a NumPy dtype."""

    __slots__ = ("name", "state")

    def __init__(self, name: Any, *_: Any) -> None:
        self.name, self.state = name, (3, "=")

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def dtype(self) -> np.dtype:
        order = self.state[1]
        if type(self.name) is not str or not _PLAIN_TYPE.fullmatch(self.name) or order not in tuple("<>|="):
            raise ScenarioError("an array holds something other than numbers or text")
        return np.dtype(order + self.name)


class PickledArray:
    """What a pickle says of a NumPy array: version, shape, dtype, whether in Fortran order, and bytes."""

    __slots__ = ("state",)

    def __init__(self, state: Any = None) -> None:
        self.state = state

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _StandIn:
    """Takes the place of a global. Unlike a function, it has no attributes that a pickle could set."""

    __slots__ = ("_build",)

    def __init__(self, build: Callable[..., Any]) -> None:
        self._build = build

    def __call__(self, *arguments: Any) -> Any:
        return self._build(*arguments)

    def __setstate__(self, state: Any) -> None:
        raise ScenarioError("the pickle tries to change a class or function")


def to_array(value: Any) -> Array:
    """A pickled array, or a list of numbers or of rows of numbers, as a NumPy array."""
    if type(value) is PickledArray:
        _, shape, kind, fortran, data = value.state
        if type(data) is list:  # an array of Python objects
            return to_array(data)
        dtype = kind.dtype()
        if len(shape) > 2 or not all(type(n) is int for n in shape):
            raise ScenarioError("an array must have one or two axes")
        if math.prod(shape) * dtype.itemsize != len(data):
            raise ScenarioError(f"an array claims shape {tuple(shape)} but holds {len(data):,} bytes")
        return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
    # Lists may hold one another many times over, so they are measured before NumPy walks them.
    rows = value if isinstance(value, list | tuple) else [value]
    for row in rows:
        cells = row if isinstance(row, list | tuple) else [row]
        if not 0 < len(cells) <= 4 or not all(isinstance(cell, int | float) for cell in cells):
            raise ScenarioError(f"expected an array of numbers, found {type(value).__name__}")
    return np.array(value, np.float64)


def to_list(value: Any) -> list:
    """A pickled list, tuple or one-dimensional array, as a list."""
    if type(value) is PickledArray:
        return value.state[4] if type(value.state[4]) is list else to_array(value).ravel().tolist()
    return value if type(value) is list else list(value)


def _scalar(kind: _PickledType, data: Any) -> Any:
    return to_array(PickledArray((1, (), kind, False, data))).item() if data else ""


_STAND_INS = {
    name: _StandIn(build)
    for names, build in (
        (["numpy.core.multiarray._reconstruct"], lambda *_: PickledArray()),
        (
            ["numpy.core.numeric._frombuffer"],
            lambda data, kind, shape, order: PickledArray((1, shape, kind, order == "F", data)),
        ),
        (["numpy.core.multiarray.scalar"], _scalar),
        (["numpy.dtype"], _PickledType),
        (["collections.defaultdict", "collections.OrderedDict"], lambda *_: {}),
        # Protocol 2 spells bytes as encoded text, and protocols before 4 spell a set as a call on a list.
        (["_codecs.encode"], lambda text, _: bytearray(text, "latin-1")),
        (["builtins.set", "builtins.frozenset"], lambda items: items if type(items) is list else []),
        (["builtins.bytes"], lambda: b""),
        # These appear only as arguments to the above.
        (["numpy.ndarray", "builtins.int", "builtins.float", "builtins.list", "builtins.dict"], lambda: None),
    )
    for name in names
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = f"{module}.{name}".replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        known = known.replace("builtins.long", "builtins.int")
        if known not in _STAND_INS:
            raise ScenarioError(f"the pickle asks for {known[:80]!r}, which is code; only plain data is read")
        return _STAND_INS[known]


def load_data(payload: bytes, max_values: int = MAX_VALUES) -> Any:
    """The dicts, lists, strings, numbers and `PickledArray`s in a pickle."""
    check_opcodes(payload, max_values)
    try:
        return _Unpickler(io.BytesIO(payload)).load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise ScenarioError(f"the pickle is damaged: {error}") from error
