"""Lossless compression of float32 values that change smoothly from one row to the next.

Each column starts with a byte, the order of its predictor: 1 repeats the last value, 2 continues a line, and
3 a parabola. Each value follows as the difference between its bits and those of the prediction, in the
zigzag varint of Protocol Buffers. Run folders hold these bytes, so the arithmetic must never change.
"""

import math

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.kernels.jit import inline, kernel, wide

_LONGEST_VARINT = 5  # bytes
_SAMPLES = 24  # about this many rows of a column are used to choose its predictor


def compress(values: Array) -> Array:
    """The uint8 bytes of an (n, columns) array."""
    columns = np.array(values.T, np.float32, order="C")
    data = np.empty(_LONGEST_VARINT * columns.size + len(columns), np.uint8)
    return data[: _write(columns, data)]


def expand(data: Array, count: int, width: int) -> Array:
    """The (count, width) float32 array that `compress` was given."""
    columns = np.zeros((width, count), np.float32)
    if _read(data, columns) != len(data):
        raise ValueError("the compressed values do not have that shape")
    return np.ascontiguousarray(columns.T)


@inline
def _bits(value: float) -> int:
    return np.int64(np.float32(value).view(np.int32))  # type: ignore[return-value]


@inline
def _predicted_bits(column: Array, row: int, order: int) -> int:
    if row < order:
        return _bits(column[row - 1]) if row else 0
    value = wide(column[row - 1])
    if order == 2:
        value = 2 * value - column[row - 2]
    elif order == 3:
        value = 3 * (value - column[row - 2]) + column[row - 3]
    # Processors disagree about the bits of a NaN that arithmetic makes.
    return _bits(0.0 if math.isnan(value) else value)


@inline
def _residual(column: Array, row: int, order: int) -> int:
    difference = _bits(column[row]) - _predicted_bits(column, row, order)
    return (difference << 1) ^ (difference >> 63)


@kernel
def _write(columns: Array, data: Array) -> int:
    """Returns the number of bytes written."""
    at = 0
    for column in columns:
        best, fewest_bits = 1, math.inf
        for order in range(1, 4):
            bits = 0.0
            for row in range(3, len(column), len(column) // _SAMPLES | 1):
                bits += math.log2(1 + _residual(column, row, order))
            if bits < fewest_bits:
                best, fewest_bits = order, bits
        data[at] = best
        at += 1
        for row in range(len(column)):
            residual = _residual(column, row, best)
            while residual >= 128:
                data[at] = residual & 127 | 128
                residual >>= 7
                at += 1
            data[at] = residual
            at += 1
    return at


@kernel
def _read(data: Array, columns: Array) -> int:
    """Returns the number of bytes read, or -1 if there are too few."""
    at = 0
    for index in range(len(columns)):
        if at == len(data):
            return -1
        column, order = columns[index], int(data[at])
        bits = column.view(np.int32)
        at += 1
        for row in range(len(column)):
            residual = 0
            for place in range(_LONGEST_VARINT):
                if at == len(data):
                    return -1
                residual |= (int(data[at]) & 127) << 7 * place
                at += 1
                if data[at - 1] < 128:
                    break
            bits[row] = _predicted_bits(column, row, order) + ((residual >> 1) ^ -(residual & 1))
    return at
