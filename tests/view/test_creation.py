import array
import gc
import itertools
import weakref

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, bf16, f16, f32, f64, i64, in_threads, python_output


def test_constructors():
    assert nd.zeros((2, 1)).tolist() == [[0], [0]]
    assert nd.ones(2, nd.bfloat16).tolist() == [1, 1]
    assert nd.full((2, 2), [1, 2]).tolist() == [[1, 2], [1, 2]]
    assert nd.full((), 0.1, nd.float64).item() == 0.1
    assert nd.arange(0, 1, 0.25).tolist() == [0, 0.25, 0.5, 0.75]
    assert nd.empty((0, 3)).shape == (0, 3)


@pytest.mark.parametrize("size", [10, 100_000, 1_000_000])
def test_zeros_are_zero_on_reused_memory(size):
    nd.ones(size)
    assert not nd.zeros(size).numpy().any()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.0, f32),
        ([1, 2.0], f32),
        ([1], i64),
        ([True], bool),
        ([], f32),
        (np.float64(1), f64),
        ([np.ones(2)], f64),
    ],
)
def test_default_dtypes(value, dtype):
    assert nd.asarray(value).dtype == dtype


def test_wrapping_shares_memory_and_keeps_it_alive():
    source = np.arange(12.0).reshape(3, 4)
    alive = weakref.ref(source)
    view = nd.asarray(source[::-1, ::2], copy=False)
    source[2, 0] = -1
    del source
    exported = view[0].numpy()
    del view
    gc.collect()
    assert exported.tolist() == [-1, 10]
    del exported
    assert alive() is None


def test_buffers():
    numbers = array.array("i", [1, 2])
    nd.asarray(numbers)[0] = 5
    assert numbers[0] == 5
    with pytest.raises(nd.ReadOnlyError):
        nd.asarray(b"ab")[0] = 1


def test_copy_argument():
    source, view = np.ones(2, f32), nd.ones(2)
    assert nd.asarray(view) is view
    for copy in (nd.asarray(source, copy=True), nd.SharedView(source)):
        copy.fill(0)
    assert source.all()
    swapped = np.array([1, 2], ">i4")
    assert nd.asarray(swapped).tolist() == [1, 2]
    for needs_copy, dtype in [(swapped, None), ([1], None), (source, f64)]:
        with pytest.raises(ValueError, match="needs a copy"):
            nd.asarray(needs_copy, dtype, copy=False)


def test_bfloat16_is_ml_dtypes_bfloat16():
    view = nd.asarray(np.ones(2, bf16))
    assert view.dtype is nd.bfloat16
    assert view.dtype == bf16 and bf16 == view.dtype and view.dtype != f16
    assert view.numpy().dtype == bf16


def test_bfloat16_needs_no_ml_dtypes():
    code = """
        import sys
        sys.modules["ml_dtypes"] = None
        import ndview as nd
        x = nd.asarray([[1.5]], "bfloat16")
        print((x @ x).item(), nd.float32 == nd.bfloat16, "1.5" in repr(x))
        try:
            x.numpy()
        except nd.DTypeError as error:
            print("ml_dtypes" in str(error))
    """
    assert python_output(code).split() == ["2.25", "False", "True", "True"]


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: nd.zeros(-1), nd.ShapeError),
        (lambda: nd.zeros(2.0), nd.ShapeError),
        (lambda: nd.zeros((1,) * 33), nd.ShapeError),
        (lambda: nd.zeros((2**40, 2**40)), nd.ShapeError),
        (lambda: nd.zeros(2**52), MemoryError),
        (lambda: nd.zeros(1, object), nd.DTypeError),
        (lambda: nd.zeros(1, "float33"), nd.DTypeError),
        (lambda: nd.zeros(1, device="tpu"), nd.DeviceError),
        (lambda: nd.zeros(1).to("cuda:99"), nd.DeviceError),
        (lambda: nd.asarray([[1], [2, 3]]), nd.ShapeError),
        (lambda: nd.asarray({}), nd.DTypeError),
        (lambda: nd.arange(0, 5, 0), ValueError),
        (lambda: nd.arange(2**62), ValueError),
        (lambda: nd.zeros(1, "c8").astype(f32), nd.DTypeError),
    ],
)
def test_refusals(make, error):
    with pytest.raises(error) as caught:
        make()
    assert isinstance(caught.value, nd.Error)


def test_repr():
    assert (
        repr(nd.asarray([1.5]).freeze()) == "SharedView([1.5], shape=(1,), dtype=float32, frozen)"
    )
    assert repr(nd.arange(5000)).startswith("LocalView([   0,    1,    2, ..., 4997, 4998, 4999], ")
    assert "shape=(1000000, 1000000)" in repr(nd.ones(1).broadcast_to((10**6, 10**6)))
    local = nd.ones(1)
    assert "another thread" in in_threads(lambda: repr(local))[0]


def test_no_digits_are_lost_in_silence():
    assert nd.asarray([0.1, np.float64(0.1)]).tolist() == [0.1, 0.1]
    assert nd.sqrt(np.float64(5)) == np.sqrt(5)
    for overflow in [
        lambda: nd.asarray([2**63, 1]),
        lambda: nd.full(2, np.int64(2**40), nd.int32),
        lambda: nd.full(2, np.float64(1e30), nd.int32),
        lambda: nd.arange(2**63, 2**63 + 3),
        lambda: nd.arange(2**31 - 1, 2**31 + 1, dtype=nd.int32),
    ]:
        with pytest.raises(OverflowError):
            overflow()
    with pytest.raises(nd.DTypeError, match="mask"):
        nd.asarray([np.ma.ones(2)])


def test_scalars_of_every_kind():
    view, wide = nd.zeros(2, nd.bfloat16), nd.zeros(2, "u8")
    view[0], wide[...] = bf16.type(1.5), [2**63 + 1, 1]
    assert f"{view.sum():.2f}" == "1.50" and round(view[0]) == 2 and wide[0].item() == 2**63 + 1
    assert nd.arange(wide[1]).tolist() == [0]
    assert nd.gemm(view, view, 1.0).dtype is nd.bfloat16


@pytest.mark.parametrize(
    ("bounds", "dtype"),
    [
        ((0, 2**62 + 2, 2**61), None),
        ((-(2**63), 2**63, 2**64 - 1), None),
        ((5, 2**70, 2**70), None),
        ((2**70, 0, 1), None),
        ((2**64 - 1, 2**63, -(2**62)), "u8"),
        ((3, -1, -1), "u1"),
        ((np.int8(100), np.int8(-100), np.int8(-50)), None),
        ((np.uint64(0), np.array(3, "u8"), 1), None),
    ],
)
def test_a_range_of_integers_is_pythons(bounds, dtype):
    values = nd.arange(*bounds, dtype)
    assert (values.tolist(), values.dtype) == (list(range(*bounds)), dtype or i64)


def test_a_time_keeps_its_unit():
    times = nd.zeros(2, "m8[ms]")
    times[0], times[1] = np.timedelta64(2, "s"), np.timedelta64(3_000_000, "ns")
    assert times.numpy().astype(int).tolist() == [2000, 3]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nd.empty(2**50),
        lambda: nd.arange(2**50),
        lambda: nd.arange(0, 1, 1e-15),
        lambda: nd.asarray(range(2**50)),
        lambda: nd.asarray(np.broadcast_to(np.ones(1, ">f4"), 2**50)),
    ],
)
def test_what_no_memory_holds_is_refused_at_once(make):
    with pytest.raises(MemoryError, match="cannot allocate") as caught:
        make()
    assert isinstance(caught.value, nd.Error)


@pytest.mark.parametrize(("dtype", "spacing"), [(nd.bfloat16, 2**53), (nd.float32, 2**37)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_large_integer_is_rounded_once(dtype, spacing, sign):
    value, expected = sign * (2**60 + spacing // 2 + 1), sign * (2**60 + spacing)
    assigned = nd.zeros(2, dtype)
    assigned[0], assigned[[1]] = value, value
    assert assigned.tolist() == [expected] * 2
    assert nd.full((), value, dtype).item() == expected
    assert nd.asarray([[0.5, value, np.int64(value)]], dtype).tolist() == [[0.5, *[expected] * 2]]
    if dtype == nd.float32:
        assert nd.asarray([0.5, value]).tolist() == [0.5, expected]


@pytest.mark.parametrize("dtype", [None, nd.float16, nd.bfloat16, nd.float32])
def test_a_number_that_becomes_infinite_warns(dtype):
    for make in [
        lambda x: nd.full(1, x, dtype),
        lambda x: nd.asarray([0.0, x], dtype),
        lambda x: nd.zeros(1, dtype).fill(x),
    ]:
        make(-np.inf), make(-6e4)
        with pytest.warns(RuntimeWarning, match="overflow"):
            make(-1e39)


@pytest.mark.parametrize("dtype", [f32, bf16, i64, bool])
def test_eye_matches_numpy_for_any_diagonal(dtype):
    for rows, cols, k in itertools.product([0, 1, 3], [None, 0, 2, 4], [-9, -2, 0, 1, 3, 9]):
        assert_same_bits(nd.eye(rows, cols, k, dtype), np.eye(rows, cols, k, dtype))


@pytest.mark.parametrize("dtype", [f32, f64, f16, i64])
def test_linspace_rounds_numpys_float64_values(dtype):
    for count, endpoint in itertools.product([0, 1, 2, 7], [True, False]):
        expected = np.linspace(-3.3, 10, count, endpoint, dtype=dtype)
        assert_same_bits(nd.linspace(-3.3, nd.asarray(10), count, endpoint, dtype=dtype), expected)


def test_a_tensor_like_another_has_its_shape_dtype_and_kind():
    values = np.arange(6, dtype=f16).reshape(2, 3).T
    frozen = nd.asarray(values, copy=True).freeze()
    for x in values, nd.asarray(values), nd.SharedView(values), frozen:
        made = nd.zeros_like(x), nd.ones_like(x), nd.full_like(x, 2), nd.empty_like(x)
        made[3][...] = 3
        for value, each in enumerate(made):
            assert type(each) is type(x)
            assert_same_bits(each, np.full((3, 2), value, f16))
    assert nd.ones_like(values, nd.bool).tolist() == [[True] * 2] * 3


def test_each_compiled_call_creates_new_memory():
    def create(x):
        return nd.eye(2), nd.linspace(0, 1, 2), nd.zeros_like(x), nd.full_like(x, x[1])

    compiled = nd.compile(create)
    for last in 5, 7:
        made = compiled(nd.asarray([0, last]))
        assert [x.tolist() for x in made] == [[[1, 0], [0, 1]], [0, 1], [0, 0], [last, last]]
        for x in made:
            x.fill(9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nd.eye(2.5), "eye: .* 2.5"),
        (lambda: nd.eye(2, k=0.5), "eye: k .* 0.5"),
        (lambda: nd.linspace(0, 1, -1), "linspace: cannot space -1 values"),
        (lambda: nd.linspace(0, 1, 2.0), "linspace: num .* 2.0"),
        (lambda: nd.linspace([0, 1], 2), r"linspace: .* from \[0, 1\]"),
        (lambda: nd.linspace(0, 300, dtype=nd.uint8), "uint8"),
        (lambda: nd.linspace(0, 1, 2**50), "cannot allocate"),
        (lambda: nd.full_like(nd.ones(2), [1, 2, 3]), r"full_like: shape \(3,\)"),
        (lambda: nd.full_like(nd.ones(2), None), "full_like: .* None"),
    ],
)
def test_bad_arguments_to_the_other_creators_are_named(call, message):
    with pytest.raises(nd.Error, match=message):
        call()


def test_linspace_does_not_take_a_dtype_for_endpoint():
    with pytest.raises(ValueError, match="endpoint must be a bool"):
        nd.linspace(0, 1, 3, nd.float64)
