"""Protocol buffers' wire format, read for many messages at once.

A WOMD record holds some 30,000 small messages. Going through them as Python objects takes several times as
long as everything else in reading a scene, and definitions in protobuf's pool could clash with Waymo's own.
"""

from dataclasses import dataclass

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.kernels.jit import kernel
from olcl_gym.scenarios.limits import MAX_VALUES

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_DAMAGED, _TOO_MANY = -1, -2


@dataclass(frozen=True)
class Spans:
    """Messages, or other values of one field, as places in a record."""

    data: Array  # (B,) uint8, the whole record
    rows: Array  # (n, 3) int64: first byte, end, and the index of the message that holds the value

    @classmethod
    def whole(cls, record: bytes) -> "Spans":
        """The whole record as one message."""
        return cls(np.frombuffer(record, np.uint8), np.array([[0, len(record), 0]], np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | Array) -> "Spans":
        return Spans(self.data, self.rows[which].copy())

    @property
    def owners(self) -> Array:
        """(n,) the index of the message that each value came from."""
        return self.rows[:, 2]

    def field(self, number: int) -> "Spans":
        """Every occurrence of a field in these messages, in order."""
        rows = np.empty((min(self._size() // 2, MAX_VALUES), 3), np.int64)
        count = _walk(self.data, self.rows, number, rows, np.empty((0, 0), np.int64))
        return Spans(self.data, rows[: _checked(count)].copy())

    def scalars(self, last: int) -> Array:
        """(n, last + 1) int64: the bits of fields 0 to `last`, with 0 where a field is absent."""
        table = np.zeros((len(self), last + 1), np.int64)
        _checked(_walk(self.data, self.rows, -1, np.empty((0, 3), np.int64), table))
        return table

    def integers(self) -> tuple[Array, Array]:
        """The values of a repeated integer field, packed or not, and the message that each came from."""
        values = np.empty((min(self._size(), MAX_VALUES), 2), np.int64)
        values = values[: _checked(_unpack(self.data, self.rows, values))]
        return values[:, 0], values[:, 1]

    def joined(self) -> bytes:
        """The values' bytes, end to end: a string, or a repeated float field, packed or not."""
        return b"".join([self.data[start:end].tobytes() for start, end, _ in self.rows.tolist()])

    def _size(self) -> int:
        return int((self.rows[:, 1] - self.rows[:, 0]).sum())


def as_floats(bits: Array) -> Array:
    """Fields of type float, from the bits that `Spans.scalars` gives. Doubles need only a view."""
    return bits.astype(np.uint32).view(np.float32)


def _checked(count: int) -> int:
    if count == _DAMAGED:
        raise ScenarioError("the record is no valid protocol buffer")
    if count == _TOO_MANY:
        raise ScenarioError(f"a field holds over {MAX_VALUES:,} values, which is the limit")
    return count


@kernel
def _varint(data: Array, at: int, end: int) -> tuple[int, int]:
    """A variable-length integer and the place after it, which is past `end` if it does not fit."""
    value = 0
    for shift in range(0, 70, 7):
        if at >= end:
            break
        value |= int(np.int64(data[at] & 127)) << shift
        at += 1
        if data[at - 1] < 128:
            return value, at
    return 0, end + 1


@kernel
def _walk(data: Array, messages: Array, wanted: int, rows: Array, table: Array) -> int:
    """Note the places of field `wanted` in `rows`, and the bits of the first few fields in `table`."""
    count = 0
    for message in range(len(messages)):
        at, end = messages[message, 0], messages[message, 1]
        while at < end:
            key, start = _varint(data, at, end)
            number, wire_type, bits = key >> 3, key & 7, 0
            if wire_type == _VARINT:
                bits, at = _varint(data, start, end)
            elif wire_type == _SIZED:
                size, start = _varint(data, start, end)
                at = start + size if 0 <= size <= end else end + 1
            else:
                at = start + 8 if wire_type == _FIXED64 else start + 4 if wire_type == _FIXED32 else end + 1
            if at > end or number < 1:
                return _DAMAGED
            if number < table.shape[1]:
                if wire_type == _FIXED64 or wire_type == _FIXED32:
                    for byte in range(at - start):
                        bits |= int(np.int64(data[start + byte])) << (8 * byte)
                table[message, number] = bits
            elif number == wanted:
                if count == len(rows):
                    return _TOO_MANY
                rows[count, 0], rows[count, 1], rows[count, 2] = start, at, message
                count += 1
    return count


@kernel
def _unpack(data: Array, spans: Array, values: Array) -> int:
    count = 0
    for span in range(len(spans)):
        at, end = spans[span, 0], spans[span, 1]
        while at < end:
            if count == len(values):
                return _TOO_MANY
            values[count, 0], at = _varint(data, at, end)
            values[count, 1] = spans[span, 2]
            count += 1
        if at > end:
            return _DAMAGED
    return count
