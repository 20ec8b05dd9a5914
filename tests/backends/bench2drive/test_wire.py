import json
import pickle
import socket
import struct
import tempfile

import numpy as np
import pytest

from olcl_gym.backends.bench2drive.guest.olcl_wire import Wire


@pytest.fixture
def ends():
    first, second = socket.socketpair()
    with first, second, tempfile.TemporaryFile() as file:
        yield Wire(first, file.fileno()), Wire(second, file.fileno())


def array_message(dtype, shape, start=0):
    text = json.dumps({"x": {"__array__": dtype, "shape": shape, "start": start}}).encode()
    return b"OLC1" + struct.pack("<I", len(text)) + text


def test_arrays_of_any_layout_arrive_equal_and_stay_so(ends):
    arrays = {
        "odd": np.ones(3, np.uint8),
        "image": np.random.default_rng(0).integers(0, 256, (900, 1600, 4), np.uint8),
        "flipped": np.arange(12, dtype="f4").reshape(3, 4)[:, ::-1],
        "none": np.empty((0, 4)),
    }
    ends[0].send({"a": [arrays, np.float32(1.5)], "nan": np.nan})
    message = ends[1].receive()
    ends[1].send({"answer": np.zeros(10**6)})
    for name, array in arrays.items():
        np.testing.assert_array_equal(message["a"][0][name], array, strict=True)
    assert message["a"][1] == 1.5 and np.isnan(message["nan"])


def test_an_image_is_never_overwritten_while_any_part_of_it_is_held(ends):
    corners = []
    for value in range(5):
        ends[0].send({"image": np.full((4, 4, 4), value, np.uint8)})
        corners.append(ends[1].receive()["image"][0, 0, :3])
    assert [corner[0] for corner in corners] == list(range(5))


@pytest.mark.parametrize(
    "data",
    [
        pickle.dumps({"control": None}),
        array_message("|O", [1]),
        array_message("<f8", [10**6, 10**6]),
        array_message("<f8", [-1]),
        array_message("<f8", [4], start=-64),
        array_message("<f8", [4])[:-3],
        b"OLC1\xff\xff\xff\xff",
    ],
    ids=["pickle", "objects", "huge", "negative", "outside", "cut short", "huge text"],
)
def test_anything_but_a_message_is_refused(ends, data):
    ends[0].socket.sendall(data)
    ends[0].socket.close()
    with pytest.raises(ConnectionError):
        ends[1].receive()


def test_objects_and_oversized_arrays_cannot_be_sent(ends):
    with pytest.raises(TypeError, match="cannot send"):
        ends[0].send({"x": np.array([object()])})
    with pytest.raises(ValueError, match="limit of 512 MB"):
        ends[0].send({"x": np.broadcast_to(0.0, 10**8)})
