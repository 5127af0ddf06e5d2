"""Operators and functions, alone and in random trees, eager and fused."""

import operator as op
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..support import (
    FLOATS,
    assert_same_bits,
    assert_same_bits_everywhere,
    f16,
    f32,
    f64,
    i32,
    i64,
    in_threads,
    into_guarded_out,
    random_values,
    scattered,
    seeds,
)

shapes = st.lists(st.sampled_from([0, 1, 2, 3, 3, 7, 16, 37]), max_size=3).map(tuple)
shapes |= st.sampled_from([(130, 70), (3, 5000), (5000, 3)])

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]

# NumPy rounds all of these exactly, so whole trees of them must match it bit for bit.
EXACT = [
    lambda m, a, b, c: a + b,
    lambda m, a, b, c: 3 - a,
    lambda m, a, b, c: a * b,
    lambda m, a, b, c: -abs(a),
    lambda m, a, b, c: a**2,
    lambda m, a, b, c: m.where(a < b, a, c),
    lambda m, a, b, c: m.where((a >= b) & ~(b == c) | (a > 1) ^ (c != 0), b, c),
    lambda m, a, b, c: (a <= c).astype(a.dtype),
]
FOR_FLOATS = [
    lambda m, a, b, c: a / b,
    lambda m, a, b, c: m.sqrt(a),
    lambda m, a, b, c: m.copysign(m.floor(a), m.where(m.isfinite(b), b, 1)),
    lambda m, a, b, c: a.astype(f32).astype(a.dtype),
]
FOR_INTEGERS = [
    lambda m, a, b, c: a // b,
    lambda m, a, b, c: a % b,
    lambda m, a, b, c: (a & b) | ~c,
    lambda m, a, b, c: m.clip(a, b, c),
    lambda m, a, b, c: m.maximum(a, 7),
    lambda m, a, b, c: (a << (b & 7)) >> (c & 3),
    lambda m, a, b, c: m.sign(a) + divmod(b, c)[1],
]
INEXACT = [
    lambda m, a, b, c, f=f: f(a)
    for f in (nd.exp, nd.log, nd.tanh, nd.sin, nd.cos, nd.erf, nd.silu, nd.gelu, nd.relu, nd.rsqrt)
] + [
    lambda m, a, b, c: nd.atan2(nd.expm1(a), b),
    lambda m, a, b, c: nd.nextafter(a, c),
]


def random_tree(rng, choices, results=1):
    steps = [
        (rng.choice(choices), rng.integers(0, 3 + i, 3)) for i in range(rng.integers(results, 9))
    ]

    def evaluate(module, *inputs):
        values = list(inputs)
        for step, sources in steps:
            values.append(step(module, *(values[source] for source in sources)))
        return values[-1] if results == 1 else tuple(values[-results:])

    return evaluate


def broadcastable(rng, shape, dtype):
    own = tuple(1 if rng.random() < 0.2 else n for n in shape)[rng.random() < 0.2 :]
    return scattered(rng, random_values(rng, own, dtype))


@given(seeds, shapes, st.sampled_from([f32, f64, f16]) | st.sampled_from(INTEGERS))
def test_trees_agree_with_numpy(isa, seed, shape, dtype):
    rng = np.random.default_rng(seed)
    tree = random_tree(rng, EXACT + (FOR_FLOATS if dtype in FLOATS else FOR_INTEGERS))
    inputs = [broadcastable(rng, shape, dtype) for _ in range(3)]
    with np.errstate(all="ignore"):
        expected = np.asarray(tree(np, *inputs))
    assert_same_bits(tree(nd, *map(nd.asarray, inputs)), expected)
    fused = partial(nd.fuse(partial(tree, nd)), *inputs)
    assert_same_bits(fused(), expected)
    assert_same_bits(into_guarded_out(rng, expected.shape, dtype, fused), expected)


@given(seeds, shapes, st.sampled_from(FLOATS))
def test_fusing_keeps_the_bits_of_several_results(isa, seed, shape, dtype):
    rng = np.random.default_rng(seed)
    tree = partial(random_tree(rng, EXACT + FOR_FLOATS + INEXACT, results=3), nd)
    inputs = [nd.asarray(broadcastable(rng, shape, dtype)) for _ in range(3)]
    for fused, eager in zip(nd.fuse(tree)(*inputs), tree(*inputs), strict=True):
        assert_same_bits(fused, eager)


@given(seeds, st.sampled_from([1, 5, 60]))
def test_outputs_may_overlap_the_inputs(seed, size):
    rng = np.random.default_rng(seed)
    memory = random_values(rng, (2, 62, 62), i64)
    a, b, c, first, second = (
        rng.choice([np.asarray, np.asarray, np.transpose])(
            memory[plane, i : i + size, j : j + size]
        )
        for plane, (i, j) in zip([0, 1, 0, 0, 1], rng.integers(0, 2, (5, 2)), strict=True)
    )
    tree, c = random_tree(rng, EXACT, results=2), c[:1] if rng.random() < 0.5 else c
    expected = tree(np, a, b, c)
    outs = tuple(out[: len(x)] for out, x in zip((first, second), expected, strict=True))
    nd.fuse(partial(tree, nd))(a, b, c, out=outs)
    for out, x in zip(outs, expected, strict=True):
        assert_same_bits(out, x)


def test_a_fused_subtraction_on_reversed_stepped_operands():
    x = random_values(np.random.default_rng(0), (2, 300, 2000), f64)[:, ::-1, ::2]
    assert x[0].strides == (-16000, 16)
    subtract = nd.fuse(op.sub)
    for result in in_threads(*[partial(subtract, *x)] * 8):
        assert_same_bits(result, x[0] - x[1])
    assert_same_bits_everywhere(partial(subtract, *x))


@pytest.mark.parametrize("dtype", [f32, f64, i32, i64], ids=str)
@pytest.mark.parametrize("function", [op.floordiv, op.mod, op.eq, op.ne, op.lt, op.ge])
def test_awkward_values_agree_with_numpy(isa, dtype, function):
    extra = [np.inf, -np.inf, np.nan, -0.0, 0.1, 5.5] if dtype in FLOATS else [np.iinfo(dtype).min]
    x = np.array([0, 1, -1, 7, -7, 2, *extra], dtype)
    with np.errstate(all="ignore"):
        assert_same_bits(function(nd.asarray(x[:, None]), x), function(x[:, None], x))


def test_integer_powers_wrap_and_truncate(isa):
    x = np.array([0, 1, -1, 3, -7], i32)
    assert_same_bits(
        nd.asarray(x[:, None]) ** np.arange(40, dtype=i32), x[:, None] ** np.arange(40, dtype=i32)
    )
    assert (nd.asarray(x) ** -3).tolist() == [0, 1, -1, 0, 0]


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_every_op_on_integers_wraps_as_in_numpy(isa, dtype):
    limits = np.iinfo(dtype)
    edges = [limits.min, limits.min + 1, limits.max, limits.max // 2, limits.max // 2 + 1]
    small = np.array([0, 1, 2, 3, 7, 8, 31, 32, 63, 64, -1, -2, -7]).astype(dtype)
    x = np.concatenate([np.array(edges, dtype), small])
    of_one = "negative positive abs sign square bitwise_invert isnan isinf isfinite round"
    of_two = """add subtract multiply floor_divide remainder maximum minimum equal not_equal less
        less_equal greater greater_equal bitwise_and bitwise_or bitwise_xor bitwise_left_shift
        bitwise_right_shift"""
    calls = [(name, [x]) for name in of_one.split()] + [("pow", [x[:, None], x[x >= 0]])]
    calls += [(name, [x[:, None], x]) for name in of_two.split()]
    for name, operands in calls:
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(*operands)
        assert_same_bits(getattr(nd, name)(*operands), expected)
    assert_same_bits(nd.relu(x), np.maximum(x, 0))
    for function in (nd.floor, nd.ceil, nd.trunc, nd.real, nd.conj):
        assert_same_bits(function(x), x)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_each_step_wraps_when_they_are_merged(dtype):
    def overflowing(x):
        return ((x * x + x) // 3 > x), (-x).astype(f64)

    x = random_values(np.random.default_rng(0), 100, dtype)
    for transform in (nd.fuse, nd.compile):
        for result, expected in zip(transform(overflowing)(x), overflowing(x), strict=True):
            assert_same_bits(result, expected)


@pytest.mark.parametrize("dtype", [x for x in INTEGERS if x.kind == "u"], ids=str)
def test_scalars_beyond_an_unsigned_dtype(dtype):
    most = int(np.iinfo(dtype).max)
    x = nd.asarray([0, most], dtype)
    assert (x > -1).tolist() == (x < most + 1).tolist() == [True, True]
    assert (x == most).tolist() == [False, True]
    assert x.clip(-1, most + 1).tolist() == [0, most]
    for misuse in (op.add, nd.minimum, op.lshift, partial(nd.where, x > 0)):
        with pytest.raises(OverflowError, match=f"-1 does not fit {dtype}"):
            misuse(x, -1)


def test_logic(isa):
    a, b = np.array([[False], [True]]), np.array([False, True])
    for name in ("logical_and", "logical_or", "logical_xor"):
        assert_same_bits(getattr(nd, name)(a, b), getattr(np, name)(a, b))
    assert_same_bits(nd.logical_not(b), ~b)
    assert nd.logical_and(nd.asarray([0, 0.5, np.nan]), 2).tolist() == [False, True, True]


def test_shifts_and_divmod_in_every_form(handle):
    def forms(x, n):
        y = x + 0
        y <<= n
        y >>= 1
        return (
            y,
            1 << x,
            64 >> x,
            x >> n,
            *divmod(x, n),
            *divmod(n, x),
            *divmod(x, x),
            x << (n << 1),
        )

    x = np.array([1, 2, 5], i32)
    for function in (forms, nd.fuse(forms), nd.compile(forms)):
        for result, expected in zip(function(handle(x), 2), forms(x, 2), strict=True):
            assert type(result) is type(handle(x))
            assert_same_bits(result, expected)


def test_the_method_clip():
    x = nd.arange(4)
    assert nd.fuse(lambda x: x.clip(1, 2))(x).tolist() == x.clip(1, 2).tolist() == [1, 1, 2, 2]
    assert x.clip(max=1, out=x) is x and x.tolist() == [0, 1, 1, 1]
    assert type(x.freeze().clip(np.zeros(4, i64))) is nd.LocalView


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS], ids=str)
def test_a_list_takes_the_dtype_that_a_scalar_would(dtype):
    x = nd.asarray([[1, 2]], dtype)
    items = [0.1, np.float64(1 / 3)] if dtype in FLOATS else [3, np.int16(100)]
    typed = nd.asarray(items, dtype)
    for function in [
        lambda x, y: y * x,
        lambda x, y: nd.where([True, False], y, x),
        lambda x, y: nd.clip(y, 0, x),
    ]:
        expected = function(x, typed)
        for transform in (lambda f: f, nd.fuse, nd.compile):
            assert_same_bits(transform(partial(function, y=items))(x), expected)
    assert_same_bits(nd.concat([[items], x]), nd.concat([typed[None], x]))
    assert_same_bits(nd.concat([x, [items], []], None), nd.concat([x, typed], None))
    assert (x * (True, 1) + range(2)).tolist() == [[1, 3]]


def test_lists_that_take_no_dtype():
    x = nd.asarray([1, 2], nd.uint8)
    assert_same_bits(x - [0.1, 1], np.array([0.9, 1.0]))
    assert_same_bits(x - [np.ones(2, i64)], np.array([[0, 1]]))
    assert_same_bits((x > 1) & [1, 1], np.array([0, 1]))
    assert_same_bits(nd.concat([x, [0.1]]), np.array([1, 2, 0.1]))
    with pytest.raises(nd.DTypeError, match="must be bool"):
        nd.where([1, 0], x, x)
    with pytest.raises(OverflowError, match="256"):
        x - [256, 0]


def test_nan_passes_through_choices(isa):
    x, expected = np.array([np.nan, -1, 2], f32), np.array([np.nan, 0, 2], f32)
    for result in (
        nd.relu(x),
        nd.maximum(x, 0),
        nd.maximum(0, x),
        nd.clip(x, 0, 5),
        nd.clip(x, min=0),
    ):
        assert_same_bits(result, expected)
    assert_same_bits(nd.minimum(5, x), x)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_scalar_takes_the_dtype_of_the_tensor(dtype):
    ordinary = [0.1, np.float64(1 / 3), 7, True, 2047.9, -0.0, -np.inf, np.nan]
    for value in [*ordinary, 65519.9, 65520.0, 1e-7, 3e-39, 1e39]:
        with np.errstate(over="ignore"):
            assert_same_bits(nd.ones(1, dtype) * value, np.array([float(value)]).astype(dtype))
    assert nd.where(np.array([True, False]), 1.5, 0).tolist() == [1.5, 0]


def test_in_place_forms_are_atomic():
    counter = nd.zeros((2, 3000), i32).share()

    def count():
        for _ in range(200):
            counter[1] += 1

    in_threads(*[count] * 6)
    assert counter.min(1).tolist() == counter.max(1).tolist() == [0, 1200]


@pytest.mark.parametrize("rows", [2, 5000])
def test_a_transposed_ndarray_gives_the_right_ndarray(rows):
    x = np.arange(rows * 3, dtype=f32).reshape(rows, 3).T
    for add in (nd.add, nd.fuse(op.add), nd.compile(op.add)):
        assert_same_bits(add(x, 1), x + 1)
    assert nd.add(x, 0)[:, :2].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_transposed_inputs_give_a_transposed_result():
    x = nd.ones((2, 3, 4)).transpose(2, 0, 1)
    assert (x * x + 1).strides == x.strides
    assert (x + x.copy()).is_contiguous


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x: op.iadd(x, np.ones(3, i32)), nd.ShapeError, r"\(2,\) and \(3,\)"),
        (lambda x: op.iadd(x, np.ones((2, 2), i32)), nd.ShapeError, "out has shape"),
        (lambda x: op.iadd(x, np.ones(2, i64)), nd.DTypeError, "astype"),
        (lambda x: op.imul(x, 0.5), nd.DTypeError, "result has dtype float64"),
        (lambda x: op.iadd(x, 2**31), OverflowError, "does not fit int32"),
        (lambda x: op.itruediv(x, x), nd.DTypeError, "result has dtype float64"),
        (lambda x: nd.exp(x, out=x), nd.DTypeError, "result has dtype float64"),
        (lambda x: nd.where(x, x, 0, out=x), nd.DTypeError, "must be bool"),
        (lambda x: (x > 0) - (x > 0), nd.DTypeError, "not bool"),
        (lambda x: nd.gelu(x, "fast"), ValueError, "'none' or 'tanh'"),
        (lambda x: op.iadd(x.freeze(), 1), nd.ReadOnlyError, "frozen"),
        (lambda x: bool(x > 0), nd.ShapeError, "one element"),
    ],
)
def test_refusals_write_nothing(handle, misuse, error, message):
    x = handle(np.array([7, 7], i32))
    with pytest.raises(error, match=message):
        misuse(x)
    assert x.tolist() == [7, 7]


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
@pytest.mark.parametrize("function", [op.floordiv, op.mod])
def test_float_division_agrees_with_numpy_at_every_scale(isa, dtype, function):
    rng = np.random.default_rng(0)
    b = (rng.standard_normal(40_000) * 10 ** rng.uniform(-44, 15, 40_000)).astype(dtype)
    ratios = rng.standard_normal(40_000) * np.logspace(-2, 18, 40_000)
    for a in (b * ratios.astype(dtype), b * ratios.round().astype(dtype)):
        with np.errstate(all="ignore"):
            assert_same_bits(function(nd.asarray(a), b), function(a, b))


@pytest.mark.parametrize("function", [op.and_, op.or_, op.xor, op.eq, lambda a, b: ~a])
def test_any_nonzero_byte_is_true(isa, function):
    a, b = np.random.default_rng(0).integers(0, 3, (2, 5000), np.uint8)
    assert_same_bits(function(nd.asarray(a.view(bool)), b.view(bool)), function(a != 0, b != 0))
