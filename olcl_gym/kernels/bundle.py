"""A dataclass of arrays that kernels receive as one pointer.

Numba's own containers pay for every array on every call, in dispatch and in reference counts. A bundle
keeps the addresses and shapes of its arrays in a small table, and `bundle.name` in a kernel reads that
table. Kernels see plain arrays, bounds-checked when NUMBA_BOUNDSCHECK is set, that they do not own:
the Python object must outlive the call, and a kernel must not return them to Python.
"""

import dataclasses
import functools
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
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

_WORD = ir.IntType(64)


def array_field(dtype: Any, ndim: int = 1) -> Any:
    """Declare a C-contiguous array that kernels can read and write."""
    return dataclasses.field(metadata={"type": types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C")})


def integer_field() -> Any:
    """Declare an integer or a flag that kernels can read."""
    return dataclasses.field(metadata={"type": types.int64})


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bundle:
    """Base of frozen dataclasses for kernels. Fields declared in other ways stay in Python."""

    @functools.cached_property
    def address(self) -> int:
        """Where the table is, for `bundle_at`."""
        words = []
        for name, (_, kind) in self._numba_type_.layout.items():
            value = getattr(self, name)
            if kind == types.int64:
                words.append(value)
            elif value.dtype == _numpy_dtype(kind) and value.ndim == kind.ndim and value.flags.c_contiguous:
                words += [value.ctypes.data, *value.shape]
            else:
                raise TypeError(f"{type(self).__name__}.{name} must be {kind}")
        table = vars(self)["_table"] = np.array(words, np.int64)
        return table.ctypes.data

    @functools.cached_property
    def _numba_type_(self) -> "BundleType":
        return _bundle_type(cast(type, type(self)))

    def __getstate__(self) -> dict[str, Any]:
        # A copy has its arrays elsewhere, so it must build its own table.
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


class BundleType(types.Type):
    """How Numba sees a bundle: each field's place in the table, and its type."""

    def __init__(self, name: str, layout: dict[str, tuple[int, Any]]) -> None:
        self.layout = layout
        super().__init__(name)

    @property
    def key(self) -> Any:
        """What makes two types the same."""
        return self.name, tuple(self.layout.items())

    def __hash__(self) -> int:
        return hash(self.name)


def bundle_at(bundle_class: type) -> Any:
    """Make a function with which a kernel turns an `address` back into a bundle of this class."""
    bundle_type = _bundle_type(bundle_class)

    @intrinsic
    def at(typing_context: Any, address: Any) -> Any:
        return bundle_type(types.int64), lambda _, builder, __, args: builder.inttoptr(
            args[0], _WORD.as_pointer()
        )

    return at


@functools.cache
def _bundle_type(bundle_class: Any) -> BundleType:
    layout, place = {}, 0
    for field in dataclasses.fields(bundle_class):
        if kind := field.metadata.get("type"):
            layout[field.name] = place, kind
            place += 1 + getattr(kind, "ndim", 0)
    return BundleType(bundle_class.__name__, layout)


@functools.cache
def _numpy_dtype(kind: Any) -> np.dtype:
    return numba.np.numpy_support.as_dtype(kind.dtype)


@register_model(BundleType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, bundle_type: BundleType) -> None:
        super().__init__(manager, bundle_type, _WORD.as_pointer())


@unbox(BundleType)
def _unbox(bundle_type: BundleType, bundle: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(bundle, "address")
    word = c.pyapi.long_as_longlong(address)
    c.pyapi.decref(address)
    return NativeValue(c.builder.inttoptr(word, _WORD.as_pointer()), is_error=c.pyapi.c_api_error())


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = BundleType

    def generic_resolve(self, bundle_type: BundleType, name: str) -> Any:  # type: ignore[override]
        return bundle_type.layout[name][1] if name in bundle_type.layout else None


@lower_getattr_generic(BundleType)
def _read_field(context: Any, builder: Any, bundle_type: BundleType, table: Any, name: str) -> Any:
    place, kind = bundle_type.layout[name]
    first, *shape = (
        builder.load(builder.gep(table, [_WORD(place + i)])) for i in range(1 + getattr(kind, "ndim", 0))
    )
    if kind == types.int64:
        return first
    strides = [_WORD(_numpy_dtype(kind).itemsize)]
    for size in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], size))
    array = context.make_array(kind)(context, builder)
    data = builder.inttoptr(first, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()
