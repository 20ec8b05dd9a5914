"""Bundles and the memory hints, which rest on Numba's internals."""

import copy
import dataclasses
import pickle
import sys

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

from olcl_gym.kernels.bundle import Bundle, array_field, bundle_at, integer_field
from olcl_gym.kernels.memory import borrowed, prefetch
from olcl_gym.kernels.records import record

PADDED = record(flag="?", value="f8", small="i2")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sample(Bundle):
    count: int = integer_field()
    line: np.ndarray = array_field("f4")
    name: str = dataclasses.field()
    block: np.ndarray = array_field("i2", 3)
    flags: np.ndarray = array_field("?", 2)
    records: np.ndarray = array_field(PADDED)
    last: int = integer_field()


sample_at = bundle_at(Sample)


def sample(**changes):
    fields = {
        "count": -(2**40),
        "line": np.array([0.5, 1.5], np.float32),
        "name": "stays in Python",
        "block": np.arange(24, dtype=np.int16).reshape(2, 3, 4),
        "flags": np.eye(2, 3, dtype=bool),
        "records": np.array([(True, 2.5, -3), (False, 1e300, 7)], PADDED),
        "last": True,
    }
    return Sample(**fields | changes)


@numba.njit
def read(bundle):
    arrays = bundle.line.copy(), bundle.block.copy(), bundle.flags.copy(), bundle.records.copy()
    return (
        (bundle.count, bundle.last),
        arrays,
        (bundle.block.strides, bundle.block[1, 2, 1], bundle.records[1].small),
    )


@numba.njit
def write(bundle, value):
    bundle.block[1, 0, 3] = value
    bundle.records[1].value = value


def test_a_kernel_reads_every_field_with_its_type_and_shape():
    bundle = sample()
    integers, arrays, indexed = read(bundle)
    assert integers == (-(2**40), 1)
    assert indexed == ((24, 8, 2), 21, 7)
    for found, name in zip(arrays, ["line", "block", "flags", "records"], strict=True):
        np.testing.assert_array_equal(found, getattr(bundle, name), strict=True)
    assert read(sample(line=np.empty(0, np.float32)))[1][0].shape == (0,)


def test_a_kernel_writes_into_the_arrays_themselves_and_keeps_no_reference():
    bundle = sample()
    held = sys.getrefcount(bundle), sys.getrefcount(bundle.address), sys.getrefcount(bundle.block)
    for _ in range(3):
        write(bundle, 99)
    assert held == (sys.getrefcount(bundle), sys.getrefcount(bundle.address), sys.getrefcount(bundle.block))
    assert np.flatnonzero(bundle.block == 99).tolist() == [15]
    assert bundle.records.tolist() == [(True, 2.5, -3), (False, 99, 7)]


@pytest.mark.parametrize(
    "line",
    [np.zeros(2), np.zeros(2, ">f4"), np.zeros((2, 1), np.float32), np.zeros(4, np.float32)[::2]],
    ids=["dtype", "byte order", "dimensions", "strided"],
)
def test_an_array_of_another_layout_is_refused(line):
    with pytest.raises(TypeError, match=r"Sample\.line must be"):
        _ = sample(line=line).address
    with pytest.raises((TypeError, SystemError)):
        read(sample(line=line))


def test_a_kernel_cannot_see_an_undeclared_field():
    with pytest.raises(TypingError, match="name"):
        numba.njit(lambda bundle: bundle.name)(sample())


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda bundle: pickle.loads(pickle.dumps(bundle)),
        lambda bundle: dataclasses.replace(bundle, block=bundle.block.copy()),
    ],
    ids=["deepcopy", "pickle", "replace"],
)
def test_a_copy_points_to_its_own_arrays(duplicate):
    original = sample()
    write(original, 1)
    copied = duplicate(original)
    write(copied, 2)
    assert (original.block[1, 0, 3], copied.block[1, 0, 3], copied.name) == (1, 2, original.name)


def test_an_address_leads_back_to_its_bundle():
    bundles = [sample(count=count) for count in (3, 4)]
    count_at = numba.njit(lambda address: sample_at(address).count + sample_at(address).line[1])
    assert [count_at(bundle.address) for bundle in bundles] == [4.5, 5.5]


def test_two_classes_of_one_name_are_not_confused():
    def bundle(*names):
        fields = [(name, int, integer_field()) for name in names]
        return dataclasses.make_dataclass("Pair", fields, bases=(Bundle,), frozen=True, eq=False)(1, 2)

    first = numba.njit(lambda pair: pair.a)
    assert (first(bundle("a", "b")), first(bundle("b", "a"))) == (1, 2)


def test_the_memory_hints_change_no_result():
    @numba.njit
    def doubled_sum(values):
        prefetch(values)
        view = borrowed(values)
        view *= 2
        return view.sum()

    for size in 0, 1, 1000:
        values = np.arange(size, dtype=float)
        held = sys.getrefcount(values)
        assert doubled_sum(values) == size * (size - 1)
        assert sys.getrefcount(values) == held
        assert values.tolist() == list(range(0, 2 * size, 2))
