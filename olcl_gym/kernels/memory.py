"""What kernels need of memory beyond Numba: hints to the cache, raw addresses, and atomic counters."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from olcl_gym.conventions import Array

CACHE_LINE = 64  # bytes

_intrinsic: Any = intrinsic  # type checkers do not know that callers leave out the first argument
_INT, _WORD = ir.IntType(32), ir.IntType(64)


def aligned_zeros(count: int, dtype: Any) -> Array:
    """An array that starts on a cache line."""
    memory = np.zeros(count * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.frombuffer(memory, dtype, count, -memory.ctypes.data % CACHE_LINE)


@_intrinsic
def prefetch(typing_context: Any, array: Any) -> Any:
    """Start loading a contiguous array into the processor's cache, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        view = context.make_array(array)(context, builder, args[0])
        start, size = builder.bitcast(view.data, cgutils.voidptr_t), builder.mul(view.nitems, view.itemsize)
        kind = ir.FunctionType(ir.VoidType(), [start.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range_slice(builder, _WORD(0), size, _WORD(CACHE_LINE)) as (at, _):
            builder.call(function, [builder.gep(start, [at]), _INT(0), _INT(3), _INT(1)])

    return types.none(array), generate


@_intrinsic
def borrowed(typing_context: Any, array: Any) -> Any:
    """An argument's view without reference counts, which are slow and which threads fight over."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        view.meminfo = cgutils.get_null_value(view.meminfo.type)
        return view._getvalue()

    return array(array), generate


@_intrinsic
def keep_scalar(typing_context: Any) -> Any:
    """Keep the compiler from vectorising a loop over records. Its gathers are slower than plain loads."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("release", "singlethread")  # which costs no instruction

    return types.none(), generate


@_intrinsic
def pointer(typing_context: Any, address: Any) -> Any:
    """An address as a pointer, for `numba.carray`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


@_intrinsic
def atomic_add(typing_context: Any, array: Any, amount: Any) -> Any:
    """Add to the first item of an int64 array that threads share, and return what it was."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        item = context.make_array(array)(context, builder, args[0]).data
        return builder.atomic_rmw("add", item, args[1], "seq_cst")

    return types.int64(array, types.int64), generate


@_intrinsic
def atomic_read(typing_context: Any, array: Any) -> Any:
    """That item as it is now. Whatever its writer wrote before it can be read afterwards."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(context.make_array(array)(context, builder, args[0]).data, "acquire", 8)

    return types.int64(array), generate


@_intrinsic
def atomic_write(typing_context: Any, array: Any, value: Any) -> Any:
    """Set that item, after all that this thread has written so far."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[1], context.make_array(array)(context, builder, args[0]).data, "release", 8)

    return types.none(array, types.int64), generate


@_intrinsic
def next_random(typing_context: Any, function: Any, state: Any) -> Any:
    """`Generator.random()`, given the addresses of its bit generator's `next_double` and state."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [cgutils.voidptr_t])
        return builder.call(
            builder.inttoptr(args[0], kind.as_pointer()), [builder.inttoptr(args[1], cgutils.voidptr_t)]
        )

    return types.float64(types.int64, types.int64), generate
