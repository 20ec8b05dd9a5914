"""What kernels need of memory beyond Numba: hints to the cache, raw addresses, and atomic counters."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from olcl_gym.conventions import Array

CACHE_LINE = 64  # bytes
VECTOR = 16  # four-byte words in the widest vector register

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
def transpose(typing_context: Any, records: Any, columns: Any, first: Any) -> Any:
    """Copy `VECTOR` records, from `first` on, into the same places of a record with a column for each word.

    A word is four bytes. The last record is repeated if there are too few. Written as a loop, this takes
    five times as long, since the compiler moves one word at a time.
    """
    words, half = records.dtype.size // 4, VECTOR // 2

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def at(start: Any, offset: Any, count: int) -> Any:
            address = builder.gep(builder.bitcast(start, cgutils.voidptr_t), [offset])
            return builder.bitcast(address, ir.VectorType(_INT, count).as_pointer())

        def shuffle(one: Any, other: Any, places: list[int]) -> Any:
            return builder.shuffle_vector(one, other, ir.Constant(ir.VectorType(_INT, VECTOR), places))

        view, rows = context.make_array(records)(context, builder, args[0]), []
        for place in range(VECTOR):
            index = builder.add(args[2], _WORD(place))
            index = builder.select(
                builder.icmp_signed("<", index, view.nitems), index, builder.sub(view.nitems, _WORD(1))
            )
            row = builder.load(at(view.data, builder.mul(index, _WORD(4 * words)), words), align=4)
            rows.append(shuffle(row, row, [min(word, words - 1) for word in range(VECTOR)]))
        for _ in range(4):  # interleaving the upper rows with the lower ones four times transposes 16 by 16
            rows = [
                shuffle(rows[row], rows[row + half], [start + n // 2 + n % 2 * VECTOR for n in range(VECTOR)])
                for row in range(half)
                for start in (0, half)
            ]
        for row, name in zip(rows[:words], list(columns.fields)[:words], strict=True):
            offset = builder.add(_WORD(columns.offset(name)), builder.mul(args[2], _WORD(4)))
            builder.store(row, at(args[1], offset, VECTOR), align=4)

    return types.none(records, columns, types.int64), generate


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
