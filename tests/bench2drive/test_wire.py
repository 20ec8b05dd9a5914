import json
import pickle
import socket
import struct
import threading

import numpy as np
import pytest

from olcl_gym.backends.bench2drive.guest import olcl_wire


def delivered(write):
    ours, theirs = socket.socketpair()

    def send():
        with theirs:
            write(theirs)

    threading.Thread(target=send).start()
    with ours:
        return olcl_wire.receive(ours)


def framed(header):
    text = json.dumps(header).encode()
    return b"OLC1" + struct.pack("<I", len(text)) + text


def test_arrays_of_any_layout_arrive_equal_and_writable():
    image = np.random.default_rng(0).integers(0, 256, (900, 1600, 4), np.uint8)
    arrays = {
        "image": image,
        "flipped": np.arange(12, dtype="f4").reshape(3, 4)[:, ::-1],
        "none": np.empty((0, 4)),
    }
    message = delivered(lambda end: olcl_wire.send(end, {"a": [arrays, np.float32(1.5)], "nan": np.nan}))
    for name, array in arrays.items():
        np.testing.assert_array_equal(message["a"][0][name], array, strict=True)
        assert message["a"][0][name].flags.writeable
    assert message["a"][1] == 1.5 and np.isnan(message["nan"])


@pytest.mark.parametrize(
    "data",
    [
        pickle.dumps({"control": None}),
        framed({"x": {"__array__": "|O", "shape": [1]}}) + bytes(8),
        framed({"x": {"__array__": "<f8", "shape": [10**6, 10**6]}}),
        framed({"x": {"__array__": "<f8", "shape": [-1]}}),
        framed({"x": {"__array__": "<f8", "shape": [4]}}) + bytes(8),
        b"OLC1\xff\xff\xff\xff",
    ],
    ids=["pickle", "objects", "huge", "negative", "cut short", "huge header"],
)
def test_anything_but_a_message_is_refused(data):
    with pytest.raises(ConnectionError):
        delivered(lambda end: end.sendall(data))


def test_objects_cannot_be_sent():
    with pytest.raises(TypeError, match="cannot send"):
        olcl_wire.send(None, {"x": np.array([object()])})
