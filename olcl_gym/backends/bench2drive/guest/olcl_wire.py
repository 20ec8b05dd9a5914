"""Messages between two processes that take turns: JSON over a socket, and arrays in shared memory.

Neither has a name that a third process could open, and nothing is pickled.
"""

from __future__ import annotations

import json
import mmap
import os
import socket
import struct
import weakref
from collections import defaultdict, deque
from typing import Any

import numpy as np

VARIABLE = "OLCL_WIRE"  # holds the descriptors of the socket and the file that a child inherits
MAX_TEXT_BYTES = 1 << 28  # an OpenDRIVE map travels as text
MAX_ARRAY_BYTES = 1 << 29  # of one message; eight 4K cameras are half of this
_PREFIX = struct.Struct("<4sI")
_MAGIC = b"OLC1"  # the digit is the protocol's version
_SPARE_IMAGES = 16
_DTYPES = ("|b1", "|u1", "<i4", "<i8", "<f4", "<f8")


class Wire:
    """One end. `file` is the descriptor of an unnamed file that both ends map; unused parts take no room."""

    def __init__(self, connection: socket.socket, file: int) -> None:
        os.ftruncate(file, MAX_ARRAY_BYTES)
        self.socket, self._file, self._memory = connection, file, mmap.mmap(file, MAX_ARRAY_BYTES)
        self._reserved = 0
        self._spare: dict[int, deque[bytearray]] = defaultdict(lambda: deque(maxlen=_SPARE_IMAGES))  # by size

    @classmethod
    def inherited(cls) -> Wire:
        """A child's end of the wire to the process that started it."""
        connection, file = map(int, os.environ.pop(VARIABLE).split())
        return cls(socket.socket(fileno=connection), file)

    def send(self, message: dict[str, Any]) -> None:
        """Send a dict of JSON values and NumPy arrays, nested in any way."""
        used = 0

        def write_array(value: Any) -> Any:
            nonlocal used
            if isinstance(value, np.generic):
                return value.item()
            if not isinstance(value, np.ndarray) or value.dtype.str not in _DTYPES:
                raise TypeError(f"cannot send {value!r} to another process")
            start, used = used, used + -(-value.nbytes // 64) * 64
            self._reserve(used)
            np.ndarray(value.shape, value.dtype, self._memory, start)[...] = value
            return {"__array__": value.dtype.str, "shape": value.shape, "start": start}

        text = json.dumps(message, default=write_array).encode()
        self.socket.sendall(_PREFIX.pack(_MAGIC, len(text)) + text)

    def _reserve(self, size: int) -> None:
        if size > MAX_ARRAY_BYTES:
            raise ValueError(f"the arrays of one message are over the limit of {MAX_ARRAY_BYTES >> 20} MB")
        if size > self._reserved:
            # On a full disk this raises an error, whereas writing to the map would kill the process.
            os.posix_fallocate(self._file, 0, size)
            self._reserved = size

    def receive(self) -> dict[str, Any]:
        """The next message. Raises `ConnectionError` if the peer has gone or sends anything else."""
        magic, length = _PREFIX.unpack(self._read(_PREFIX.size))
        if magic != _MAGIC or length > MAX_TEXT_BYTES:
            raise ConnectionError("the other process sent something that is not a message")
        try:
            return json.loads(self._read(length), object_hook=self._read_array)
        except (ValueError, TypeError, KeyError) as error:
            raise ConnectionError(f"the other process sent a malformed message: {error}") from error

    def _read_array(self, value: dict[str, Any]) -> Any:
        if "__array__" not in value:
            return value
        if value["__array__"] not in _DTYPES or min([value["start"], *value["shape"]]) < 0:
            raise ValueError(f"{value} is not an array of numbers")
        shared: np.ndarray = np.ndarray(value["shape"], value["__array__"], self._memory, value["start"])
        return self._copy_image(shared) if shared.ndim == 3 else shared.copy()

    def _copy_image(self, image: np.ndarray) -> np.ndarray:
        """Copy an image into the memory of a discarded one, since allocating costs as much as copying."""
        spare = self._spare[image.nbytes]
        memory = spare.pop() if spare else bytearray(image.nbytes)
        owner = np.frombuffer(memory, image.dtype)  # every view of the copy keeps this alive
        weakref.finalize(owner, spare.append, memory)
        owner[:] = image.reshape(-1)
        return owner.reshape(image.shape)

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            count = self.socket.recv_into(rest)
            if not count:
                raise ConnectionError("the other process has ended")
            rest = rest[count:]
        return data
