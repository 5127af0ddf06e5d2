"""Other libraries' memory as views: DLPack, the array protocols and buffers."""

import array
import ctypes
import mmap
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..support import assert_same_bits, bf16, f32, in_threads, seeds
from .producers import COPIED, DTYPES, READ_ONLY, HandMade, OnlyDLPack, OnlyLegacy, name_of

VALUES = np.arange(12, dtype=f32)
both_capsules = pytest.mark.parametrize("major", [0, 1], ids=["legacy", "versioned"])


@given(seeds, st.sampled_from(DTYPES), st.lists(st.integers(0, 5), max_size=4), st.booleans())
def test_any_dtype_and_strides_from_numpy(seed, dtype, shape, legacy):
    rng = np.random.default_rng(seed)
    steps = [slice(None, None, rng.choice([1, 1, 2, -1, -3])) for _ in shape]
    whole = np.asarray(rng.integers(0, 100, shape)).astype(dtype)
    source = whole[*steps, ...].transpose(rng.permutation(len(shape)))
    view = nd.from_dlpack(OnlyLegacy(source) if legacy else source)
    whole[...] = whole == 0
    assert type(view) is nd.LocalView
    np.testing.assert_array_equal(view.numpy(), source, strict=True)
    np.testing.assert_array_equal(view.copy().numpy(), source, strict=True)


@both_capsules
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, VALUES.reshape(3, 4)),
        ({"shape": (4, 3), "strides": (1, 4)}, VALUES.reshape(3, 4).T),
        ({"shape": (2, 2), "byte_offset": 20}, VALUES[5:9].reshape(2, 2)),
        ({"shape": (3,), "strides": (-4,), "byte_offset": 44}, VALUES[::-4]),
        ({"shape": (2,), "strides": (0,), "byte_offset": 4}, VALUES[[1, 1]]),
        ({"shape": (), "byte_offset": 8}, VALUES[2]),
        ({"shape": (0, 3), "data": None}, np.empty((0, 3), f32)),
        ({"shape": (2,), "byte_offset": 1}, VALUES.view("u1")[1:9].view(f32)),
        ({"shape": (3,), "code": 4, "bits": 16, "byte_offset": 6}, np.array([1, 0, 2], bf16)),
        ({"shape": (12,), "device_type": 3}, VALUES),  # pinned
        ({"shape": (12,), "deleter": False}, VALUES),
    ],
)
def test_every_valid_spelling(major, fields, expected):
    producer = HandMade(major=major, **fields)
    view = nd.from_dlpack(producer)
    assert_same_bits(view.copy(), expected)
    del view
    assert producer.deletions == fields.get("deleter", 1)


@pytest.mark.parametrize(
    ("fields", "error", "cause"),
    [
        ({"major": 2}, nd.DTypeError, "version 2"),
        ({"code": 3}, nd.DTypeError, "code 3"),
        ({"bits": 24}, nd.DTypeError, "24 bits"),
        ({"lanes": 4}, nd.DTypeError, "4 lanes"),
        ({"data": None}, nd.DTypeError, "no address"),
        ({"shape": (1,) * 33}, nd.ShapeError, "not 33"),
        ({"ndim": -1}, nd.ShapeError, "not -1"),
        ({"shape": (-1,)}, nd.ShapeError, "negative"),
        ({"shape": (1 << 40, 1 << 40)}, nd.ShapeError, "too large"),
        ({"strides": (1 << 62, 1)}, nd.ShapeError, "too large"),
    ],
)
def test_a_refused_capsule_is_still_deleted(fields, error, cause):
    producer = HandMade(**fields)
    with pytest.raises(error, match=cause):
        nd.from_dlpack(producer)
    assert producer.deletions == 1


def test_an_unknown_device_is_not_asked_for_a_capsule():
    producer = HandMade(device_type=8)
    with pytest.raises(nd.DeviceError, match="type 8"):
        nd.from_dlpack(producer)
    assert name_of(producer.capsule) == b"dltensor_versioned"


@both_capsules
def test_a_capsule_is_used_once_and_deleted_with_the_last_view(major):
    producer = HandMade(major=major)
    views = [nd.from_dlpack(producer)[1].share()]
    assert name_of(producer.capsule) == b"used_dltensor" + b"_versioned" * major
    with pytest.raises(nd.DTypeError, match="unused"):
        nd.from_dlpack(producer)
    assert views[0].tolist() == [4, 5, 6, 7] and producer.deletions == 0
    in_threads(views.clear)
    assert producer.deletions == 1


def test_what_is_no_capsule():
    producer = HandMade()
    producer.capsule = None
    for obj, cause in [(producer, "capsule"), ([1], "no __dlpack__"), (np.ones(2, ">f4"), "order")]:
        with pytest.raises(nd.DTypeError, match=cause):
            nd.from_dlpack(obj)


@pytest.mark.parametrize("fields", [{"major": 0}, {"flags": READ_ONLY}], ids=str)
@pytest.mark.parametrize("wrap", [nd.from_dlpack, nd.asarray])
def test_read_only_and_legacy_memory_is_not_written(wrap, fields):
    producer = HandMade(**fields)
    with pytest.raises(nd.ReadOnlyError):
        wrap(producer).fill(0)
    assert_same_bits(producer.values, VALUES)


def test_writes_go_through_unless_a_copy_is_asked_for():
    source = np.zeros(3)
    nd.from_dlpack(source)[0] = 1
    nd.from_dlpack(source, copy=False)[1] = 2
    nd.from_dlpack(source, copy=True)[2] = 3
    assert source.tolist() == [1, 2, 0]


def test_as_strided_stays_inside_what_was_exported():
    view = nd.from_dlpack(VALUES[4:8][::-1])
    assert view.as_strided((4,), (4,), 0).tolist() == [4, 5, 6, 7]
    with pytest.raises(nd.Error):
        view.as_strided((5,), (4,), 0)


class OnlyInterface:
    def __init__(self, source):
        self.source, self.__array_interface__ = source, source.__array_interface__


class OnlyArray:
    def __init__(self, source):
        self.source = source

    def __array__(self, dtype=None, copy=None):
        return self.source


class DLPackFails(OnlyArray):
    def __dlpack__(self, **options):
        raise BufferError("not this one")

    __dlpack_device__ = __dlpack__


@pytest.mark.parametrize("wrap", [OnlyDLPack, OnlyInterface, OnlyArray, DLPackFails, memoryview])
def test_each_protocol_gives_an_operand_and_keeps_its_owner(wrap):
    source = np.array([1.0, 4.0])
    result = nd.sqrt(wrap(source))
    assert type(result) is np.ndarray and result.tolist() == [1, 2]
    view, owner = nd.asarray(wrap(source), copy=False), weakref.ref(source)
    source[0] = 9
    del source
    assert owner() is not None and view.tolist() == [9, 4]
    del view
    assert owner() is None


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda: bytearray(2), "u1"),
        (lambda: mmap.mmap(-1, 2), "u1"),
        (lambda: array.array("d", [0, 0]), "f8"),
        (lambda: (ctypes.c_int32 * 2)(), "i4"),
        (lambda: memoryview(bytearray(16)).cast("f")[::-2], "f4"),
    ],
)
def test_writable_buffers(make, dtype):
    buffer = make()
    view = nd.asarray(buffer)
    view[1] = 7
    assert view.dtype == dtype and (buffer[0], buffer[1]) == (0, 7)


def test_a_buffer_stays_as_its_owner_needs():
    with pytest.raises(nd.ReadOnlyError):
        nd.asarray(b"ab").fill(0)
    buffer = bytearray(4)
    view = nd.asarray(buffer)
    with pytest.raises(BufferError):
        buffer.extend(bytes(1000))
    del view
    buffer.extend(bytes(1000))


def test_ml_dtypes_arrays_both_ways():
    source = np.arange(4).astype(bf16)[::-1]
    view = nd.asarray(source)
    assert view.dtype is nd.bfloat16 and np.shares_memory(view.numpy(), source)
    assert_same_bits(view.numpy(), source)


def test_bfloat16_through_dlpack_is_a_local_view():
    source = nd.ones(2, nd.bfloat16)
    result = nd.add(OnlyDLPack(source), 1)
    assert type(result) is nd.LocalView and result.tolist() == [2, 2]


class Copying(OnlyArray):
    def __array__(self, dtype=None, copy=None):
        return self.source.copy()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Copying(np.zeros(2, f32)),
        lambda: HandMade((2,), flags=COPIED),
        lambda: OnlyDLPack(nd.zeros(2).share()),
        lambda: OnlyDLPack(nd.zeros(2)[::-1]),
    ],
)
def test_a_copy_never_stands_in_for_the_memory(make):
    assert nd.asarray(make()).shape == (2,)
    with pytest.raises(nd.Error, match="copy"):
        nd.exp(nd.ones(2), out=make())
    with pytest.raises(nd.Error, match="copy"):
        nd.asarray(make(), copy=False)
    if hasattr(make(), "__dlpack__"):
        with pytest.raises(nd.Error, match="copy"):
            nd.from_dlpack(make(), copy=False)


def test_a_mask_behind_a_protocol_is_not_dropped():
    with pytest.raises(nd.DTypeError, match="mask"):
        nd.asarray(OnlyArray(np.ma.array([1.0, 2.0], mask=[0, 1])))


@pytest.mark.parametrize("wrap", [OnlyInterface, OnlyArray, memoryview])
def test_a_list_of_foreign_float64_rows_is_not_narrowed(wrap):
    row = np.array([0.1, 0.2])
    assert_same_bits(nd.asarray([wrap(row)] * 2), np.stack([row, row]))
