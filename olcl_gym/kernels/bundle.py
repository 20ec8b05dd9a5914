"""A dataclass of arrays that kernels receive as a pointer.

Numba's own containers pay for every array on every call, in dispatch and in reference counts. A bundle
keeps the places and shapes of its arrays in a small table, and `bundle.name` in a kernel reads that
table. Kernels see plain arrays, bounds-checked when NUMBA_BOUNDSCHECK is set, that they do not own:
the Python object must outlive the call, and a kernel must not return them to Python.

Places are counted from the table, so a `packed` bundle works wherever it is copied or mapped.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

from olcl_gym.conventions import Array
from olcl_gym.kernels.memory import CACHE_LINE

_WORD = ir.IntType(64)
# Type checkers take classes for unhashable, so the cache is hidden from them.
_once_per_class: Any = functools.cache
_Layout = dict[str, tuple[int, Any]]  # each field's place in the table, and its Numba type


def array_field(dtype: Any, ndim: int = 1) -> Any:
    """Declare a C-contiguous array that kernels can read and write."""
    return dataclasses.field(metadata={"type": types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C")})


def integer_field() -> Any:
    """Declare an integer or a flag that kernels can read."""
    return dataclasses.field(metadata={"type": types.int64})


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bundle:
    """Base of frozen dataclasses for kernels. Fields declared in other ways stay in Python.

    `PARTS` names attributes that are other bundles, or integers, and that travel beside the table.
    Kernels read a part's fields as this bundle's own, and its address as `NAME_address`.
    """

    PARTS: ClassVar[Mapping[str, type]] = {}

    @functools.cached_property
    def address(self) -> int:
        """Where the table is, for `bundle_at`."""
        table = vars(self)["_table"] = np.empty(_table_words(type(self)), np.int64)
        start = table.ctypes.data
        table[:] = self._words({name: array.ctypes.data - start for name, array in self._arrays().items()})
        return start

    def packed(self) -> bytes:
        """The table and then the arrays, each on a cache line of its own."""
        arrays, places, size = self._arrays(), {}, _padded(8 * _table_words(type(self)))
        for name, array in arrays.items():
            places[name], size = size, size + _padded(array.nbytes)
        pieces = [
            np.array(self._words(places), np.int64).tobytes(),
            *(each.tobytes() for each in arrays.values()),
        ]
        return b"".join(piece.ljust(_padded(len(piece)), b"\0") for piece in pieces)

    @classmethod
    def unpacked(cls, block: Array) -> Self:
        """The bundle whose `packed` bytes start a uint8 array. Its arrays are views of that one."""
        words, fields = block[: 8 * _table_words(cls)].view(np.int64).tolist(), {}
        for name, (place, kind) in _layout(cls).items():
            fields[name] = words[place]
            if kind != types.int64:
                shape = words[place + 1 : place + 1 + kind.ndim]
                fields[name] = np.ndarray(shape, _numpy_dtype(kind), block, words[place])
        return cls(**fields)

    def _arrays(self) -> dict[str, Array]:
        arrays = {}
        for name, (_, kind) in _layout(type(self)).items():
            if kind != types.int64:
                array = arrays[name] = getattr(self, name)
                if (
                    array.dtype != _numpy_dtype(kind)
                    or array.ndim != kind.ndim
                    or not array.flags.c_contiguous
                ):
                    raise TypeError(f"{type(self).__name__}.{name} must be {kind}")
        return arrays

    def _words(self, places: dict[str, int]) -> list[int]:
        words = []
        for name in _layout(type(self)):
            value = getattr(self, name)
            words += [places[name], *value.shape] if name in places else [value]
        return words

    @functools.cached_property
    def _numba_type_(self) -> "BundleType":
        return bundle_type(type(self))

    def __getstate__(self) -> dict[str, Any]:
        # A copy has its arrays elsewhere, so it must build its own table.
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


class BundleType(types.Type):
    """How Numba sees a bundle: a few words, each an integer or the address of a table."""

    def __init__(self, name: str, words: dict[str, _Layout | None]) -> None:
        self.words = words  # by the part's name, which is "" for the bundle's own table
        super().__init__(name)

    @property
    def key(self) -> Any:
        """What makes two types the same."""
        return self.name, tuple(
            (part, layout and tuple(layout.items())) for part, layout in self.words.items()
        )

    def __hash__(self) -> int:
        return hash(self.name)

    def find(self, name: str) -> tuple[int, int | None, Any] | None:
        """The word that an attribute is read from, its place in that table if it is in one, and its type."""
        for word, (part, layout) in enumerate(self.words.items()):
            if name == (part if layout is None else f"{part}_address".lstrip("_")):
                return word, None, types.int64
            if layout and name in layout:
                return word, *layout[name]
        return None


def bundle_at(bundle_class: type) -> Any:
    """Make a function with which a kernel turns an `address` back into a bundle of this class.

    For a class with parts, it takes a tuple: its own address if it has a table, and then each part's.
    """
    kind = bundle_type(bundle_class)

    @intrinsic
    def at(typing_context: Any, words: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = args if len(kind.words) == 1 else cgutils.unpack_tuple(builder, args[0])
            return cgutils.make_anonymous_struct(builder, values)

        return kind(
            types.int64 if len(kind.words) == 1 else types.UniTuple(types.int64, len(kind.words))
        ), generate

    return at


def array_places(bundle_class: type) -> Array:
    """(A, 3) for each array of a class: its place in the table, its dimensions, and the bytes of an item."""
    fields = [field for field in _layout(bundle_class).values() if field[1] != types.int64]
    return np.array([(place, kind.ndim, _numpy_dtype(kind).itemsize) for place, kind in fields], np.int64)


@_once_per_class
def bundle_type(bundle_class: Any) -> BundleType:
    """The Numba type of a class of bundles."""
    own: dict[str, _Layout | None] = {"": _layout(bundle_class)} if _layout(bundle_class) else {}
    parts = {name: None if kind is int else _layout(kind) for name, kind in bundle_class.PARTS.items()}
    return BundleType(bundle_class.__name__, own | parts)


@_once_per_class
def _layout(bundle_class: Any) -> _Layout:
    layout, place = {}, 0
    for field in dataclasses.fields(bundle_class):
        if kind := field.metadata.get("type"):
            layout[field.name] = place, kind
            place += 1 + getattr(kind, "ndim", 0)
    return layout


@_once_per_class
def _table_words(bundle_class: Any) -> int:
    return sum(1 + getattr(kind, "ndim", 0) for _, kind in _layout(bundle_class).values())


def _padded(size: int) -> int:
    return math.ceil(size / CACHE_LINE) * CACHE_LINE


@functools.cache
def _numpy_dtype(kind: Any) -> np.dtype:
    return numba.np.numpy_support.as_dtype(kind.dtype)


@register_model(BundleType)
class _WordsModel(models.StructModel):
    def __init__(self, manager: Any, kind: BundleType) -> None:
        super().__init__(manager, kind, [(f"word{word}", types.int64) for word in range(len(kind.words))])


@unbox(BundleType)
def _unbox(kind: BundleType, bundle: Any, c: Any) -> Any:
    # Each attribute is read only while the earlier ones have raised no error.
    words = [cgutils.alloca_once_value(c.builder, _WORD(0)) for _ in kind.words]
    for word, (part, layout) in zip(words, kind.words.items(), strict=True):
        path = [part] if layout is None else [part, "address"] if part else ["address"]
        with c.builder.if_then(c.builder.not_(c.pyapi.c_api_error()), likely=True):
            _read_integer(c, bundle, path, word)
    value = cgutils.make_anonymous_struct(c.builder, [c.builder.load(word) for word in words])
    return NativeValue(value, is_error=c.pyapi.c_api_error())


def _read_integer(c: Any, owner: Any, path: list[str], word: Any) -> None:
    value = c.pyapi.object_getattr_string(owner, path[0])
    with c.builder.if_then(cgutils.is_not_null(c.builder, value), likely=True):
        if path[1:]:
            _read_integer(c, value, path[1:], word)
        else:
            c.builder.store(c.pyapi.long_as_longlong(value), word)
        c.pyapi.decref(value)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = BundleType

    def generic_resolve(self, kind: BundleType, name: str) -> Any:  # type: ignore[override]
        return found[2] if (found := kind.find(name)) else None


@lower_getattr_generic(BundleType)
def _read_field(context: Any, builder: Any, owner: Any, words: Any, name: str) -> Any:
    word, place, kind = owner.find(name)
    address = builder.extract_value(words, word)
    if place is None:
        return address
    table = builder.inttoptr(address, _WORD.as_pointer())
    first, *shape = (
        builder.load(builder.gep(table, [_WORD(place + i)])) for i in range(1 + getattr(kind, "ndim", 0))
    )
    for value in first, *shape:
        # A table never changes, so the compiler may keep what it has read across the kernel's own writes.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
    if kind == types.int64:
        return first
    strides = [_WORD(_numpy_dtype(kind).itemsize)]
    for size in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], size))
    array = context.make_array(kind)(context, builder)
    data = builder.inttoptr(builder.add(address, first), array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()
