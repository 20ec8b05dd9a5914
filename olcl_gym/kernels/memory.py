"""Two hints about memory that kernels can give, and that change no result."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

CACHE_LINE = 64  # bytes

_intrinsic: Any = intrinsic  # type checkers do not know that callers leave out the first argument
_INT, _WORD = ir.IntType(32), ir.IntType(64)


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
