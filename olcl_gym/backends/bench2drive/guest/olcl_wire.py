"""Messages between processes: a JSON header, then the raw bytes of each array. Nothing is pickled."""

from __future__ import annotations

import json
import math
import os
import socket
import struct
from typing import Any

import numpy as np

SOCKET_VARIABLE = "OLCL_SOCKET"  # holds the descriptor of the socket that a child inherits
MAX_HEADER_BYTES = 1 << 28  # an OpenDRIVE map travels as text
MAX_ARRAY_BYTES = 1 << 30  # of one message; eight 4K cameras are a quarter of this
_PREFIX = struct.Struct("<4sI")
_MAGIC = b"OLC1"  # the digit is the protocol's version
_DTYPES = ("|b1", "|u1", "<i4", "<i8", "<f4", "<f8")


def inherited_socket() -> socket.socket:
    """A child's end of the private socket to the process that started it."""
    return socket.socket(fileno=int(os.environ.pop(SOCKET_VARIABLE)))


def send(connection: socket.socket, message: dict[str, Any]) -> None:
    """Send a dict of JSON values and NumPy arrays, nested in any way."""
    arrays = []

    def describe(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.str not in _DTYPES:
            raise TypeError(f"cannot send {value!r} to another process")
        arrays.append(np.ascontiguousarray(value))
        return {"__array__": value.dtype.str, "shape": value.shape}

    header = json.dumps(message, default=describe).encode()
    connection.sendall(_PREFIX.pack(_MAGIC, len(header)) + header)
    for array in arrays:
        connection.sendall(array.reshape(-1).view(np.uint8).data)


def receive(connection: socket.socket) -> dict[str, Any]:
    """The next message. Raises `ConnectionError` if the peer has gone or sends anything else."""
    magic, length = _PREFIX.unpack(_fill(connection, bytearray(_PREFIX.size)))
    if magic != _MAGIC or length > MAX_HEADER_BYTES:
        raise ConnectionError("the other process sent something that is not a message")
    room = MAX_ARRAY_BYTES

    def read_array(value: dict[str, Any]) -> Any:
        nonlocal room
        if "__array__" not in value:
            return value
        if value["__array__"] not in _DTYPES:
            raise ValueError(f"arrays of type {value['__array__']!r} are not allowed")
        room -= math.prod(value["shape"]) * np.dtype(value["__array__"]).itemsize
        if room < 0:
            raise ValueError(f"its arrays exceed {MAX_ARRAY_BYTES} bytes")
        array = np.empty(value["shape"], value["__array__"])
        _fill(connection, array.reshape(-1).view(np.uint8))
        return array

    try:
        return json.loads(_fill(connection, bytearray(length)), object_hook=read_array)
    except (ValueError, TypeError, KeyError) as error:
        raise ConnectionError(f"the other process sent a malformed message: {error}") from error


def _fill(connection: socket.socket, buffer: Any) -> Any:
    rest = memoryview(buffer)
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise ConnectionError("the other process has ended")
        rest = rest[count:]
    return buffer
