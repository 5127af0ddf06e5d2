"""Views as DLPack capsules, read by NumPy and by hand."""

import ctypes
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..dispatch.producers import COPIED, DTYPES, READ_ONLY, OnlyLegacy, contents, name_of, rename
from ..support import f32, in_threads, run_python, scattered, seeds

VERSIONED = {"max_version": (1, 0)}
both_capsules = pytest.mark.parametrize("version", [{}, VERSIONED], ids=["legacy", "versioned"])


def address(view):
    with view.borrow() as array:
        return array.ctypes.data


def read_only(array):
    array.flags.writeable = False
    return array


@given(seeds, st.sampled_from(DTYPES), st.lists(st.integers(0, 4), max_size=4), st.booleans())
def test_numpy_reads_any_dtype_and_strides(seed, dtype, shape, legacy):
    rng = np.random.default_rng(seed)
    array = scattered(rng, np.asarray(rng.integers(0, 100, shape)).astype(dtype))
    view = nd.asarray(array)
    result = np.from_dlpack(OnlyLegacy(view) if legacy else view)
    np.testing.assert_array_equal(result, array, strict=True)

    steps = [stride for stride, n in zip(array.strides, shape, strict=True) if n > 1]
    is_plain = all(x >= 0 and x % dtype.itemsize == 0 for x in [array.ctypes.data, *steps])
    assert np.shares_memory(result, array) == (is_plain and array.size > 0)


@pytest.mark.parametrize(
    ("max_version", "name"),
    [(None, b"dltensor"), ((0, 8), b"dltensor")]
    + [(version, b"dltensor_versioned") for version in [(1, 0), (1, 3), (2, 0)]],
)
def test_the_version_picks_the_capsule(max_version, name):
    capsule = nd.ones(2).__dlpack__(max_version=max_version)
    assert name_of(capsule) == name
    assert getattr(contents(capsule), "major", 1) == 1


@both_capsules
def test_the_fields(version):
    view = nd.zeros((4, 6), nd.bfloat16)[1:, ::2].T
    struct = contents(view.__dlpack__(**version))
    tensor = struct.tensor
    assert (tensor.device_type, tensor.device_id) == view.__dlpack_device__() == (1, 0)
    assert (tensor.ndim, tensor.code, tensor.bits, tensor.lanes) == (2, 4, 16, 1)
    assert (tensor.shape[:2], tensor.strides[:2]) == ([3, 3], [2, 6])
    assert (tensor.data, tensor.byte_offset) == (address(view), 0)


def test_an_empty_view_has_strides_but_no_data():
    struct = contents(nd.zeros((2, 0, 3))[::-1].__dlpack__(**VERSIONED, copy=False))
    assert struct.tensor.data is None and min(struct.tensor.strides[:3]) > 0


def left_behind_by_share():
    view = nd.ones(4)
    view.share()
    return view


@pytest.mark.parametrize(
    ("make", "by_default", "without_a_copy"),
    [
        (lambda: nd.ones(4), 0, 0),
        (lambda: nd.ones(4)[:1][::-1], 0, 0),
        (lambda: nd.ones(1).broadcast_to(4), READ_ONLY, READ_ONLY),
        (lambda: nd.ones(4).freeze(), COPIED, READ_ONLY),
        (lambda: nd.asarray(read_only(np.ones(4))), COPIED, READ_ONLY),
        (lambda: nd.ones(4).share(), COPIED, "escape its lock"),
        (left_behind_by_share, COPIED, "escape its lock"),
        (lambda: nd.ones(4)[::-1], COPIED, "negative"),
        (lambda: nd.asarray(np.ones(4, "f4,i1"))["f0"], COPIED, "split elements"),
        (lambda: nd.asarray(np.ones(9, "u1")[1:].view(f32)), COPIED, "misaligned"),
        (lambda: nd.asarray(nd.ones(3, "f8").numpy()[1:].view("c16")), COPIED, "misaligned"),
    ],
)
def test_what_is_copied(make, by_default, without_a_copy):
    view = make()
    for copy, expected in [(None, by_default), (False, without_a_copy), (True, COPIED)]:
        if isinstance(expected, str):
            with pytest.raises(BufferError, match=expected):
                view.__dlpack__(**VERSIONED, copy=copy)
            continue
        struct = contents(view.__dlpack__(**VERSIONED, copy=copy))
        assert struct.flags == expected
        assert (struct.tensor.data != address(view)) == (expected == COPIED)


def test_a_legacy_capsule_never_holds_frozen_memory():
    view = nd.ones(4).freeze()
    assert contents(view.__dlpack__()).tensor.data != address(view)
    with pytest.raises(BufferError, match="legacy"):
        view.__dlpack__(copy=False)


def test_refusals():
    view = nd.ones(2)
    for dtype in ["i1,f8", "M8[s]", "U2", np.longdouble]:
        with pytest.raises(BufferError, match="no dtype"):
            nd.zeros(2, dtype).__dlpack__()
    with pytest.raises(BufferError, match=r"device \(2, 0\)"):
        view.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="stream must be None"):
        view.__dlpack__(stream=1)
    with pytest.raises(nd.ThreadOwnershipError):
        in_threads(view.__dlpack__)
    assert not hasattr(view, "__cuda_array_interface__")
    view.share()  # no refusal left an export behind


@pytest.mark.parametrize("method", ["share", "freeze"])
@pytest.mark.parametrize("export", [np.from_dlpack, np.asarray, nd.View.__dlpack__])
def test_a_live_export_stops_sharing(method, export):
    view = nd.ones(4)
    exported = export(view[2:])
    with pytest.raises(nd.BorrowError, match="export"):
        getattr(view, method)()
    del exported
    assert type(getattr(view, method)()) is nd.SharedView


def test_an_exported_copy_does_not():
    view = nd.ones(4)
    copies = np.from_dlpack(view, copy=True), np.from_dlpack(view[::-1])
    view.share().fill(0)
    assert [copy.tolist() for copy in copies] == [[1] * 4] * 2


def watched_view():
    """A view, and a weak reference that dies with its storage."""
    array = np.arange(4.0)
    return nd.asarray(array), weakref.ref(array)


@both_capsules
def test_an_unused_capsule_keeps_and_then_frees_the_storage(version):
    view, owner = watched_view()
    capsule = view.__dlpack__(**version)
    del view
    assert owner() is not None
    del capsule
    assert owner() is None


def test_a_consumer_keeps_and_then_frees_the_storage():
    view, owner = watched_view()
    part = np.from_dlpack(view)[2:]
    del view
    assert owner() is not None and part.tolist() == [2, 3]
    del part
    assert owner() is None


@both_capsules
def test_a_deleter_may_run_on_a_thread_that_python_never_saw(version):
    view, owner = watched_view()
    struct, used = contents(view.__dlpack__(**version)), b"used"
    rename(struct.capsule, used)
    del view, struct.capsule
    assert owner() is not None
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    assert not libc.pthread_create(ctypes.byref(thread), None, struct.deleter, ctypes.byref(struct))
    assert not libc.pthread_join(thread, None)
    assert owner() is None


def test_threads_export_and_release_at_once():
    view, owner = watched_view()
    frozen = [view.freeze()]
    made = in_threads(*[lambda: [np.from_dlpack(frozen[0], copy=False) for _ in range(200)]] * 4)
    del view, frozen[0]
    assert all(array.tolist() == [0, 1, 2, 3] for arrays in made for array in arrays)
    in_threads(*[arrays.clear for arrays in made])
    assert owner() is None


@both_capsules
def test_a_capsule_dropped_during_an_exception_leaves_it_alone(version):
    with pytest.raises(ZeroDivisionError):
        _ = [nd.ones(1 << 20).__dlpack__(**version), nd.from_dlpack(np.ones(2)), 1 / 0]


def test_exports_and_imports_alive_at_exit():
    done = run_python("""
        import sys, numpy as np, ndview as nd
        view = nd.ones(1 << 20)
        kept = [view.__dlpack__(), view.__dlpack__(max_version=(1, 0)), np.from_dlpack(view)]
        kept += [nd.from_dlpack(kept[-1]), kept]
        sys.kept_longest = kept[:4]
    """)
    assert (done.returncode, done.stderr) == (0, "")
