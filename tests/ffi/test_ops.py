"""Each function that takes views gives the bits of Python's, and refuses what is wrong.

tests/cuda/test_c_ops.py runs these again on a GPU.
"""

import pathlib
import re

import numpy as np
import pytest

import ndview as nd
from ndview._core.formats import FORMATS
from ndview._dtypes import as_dtype
from ndview._expressions.nodes import OPS, working_dtype

from ..support import bf16, f16, f32, f64
from ..weights import random_weight
from .caller import bits_of

HEADER = (pathlib.Path(nd.get_include()) / "ndview.h").read_text()
DECLARED = re.findall(r"^NDV_API int ndv_(\w+)\(([^)]+void \*stream)\)", HEADER, re.M)
SECTIONS = dict(re.findall(r"==== (.*?) ====(.*?)(?=/\* ====)", HEADER, re.S))
ELEMENTWISE, REDUCTIONS = (
    re.findall(r"int ndv_(\w+)\(", SECTIONS[title])
    for title in ("Elementwise functions", "Reductions")
)
REDUCTIONS.remove("cumsum")
REDUCTIONS.remove("cumprod")
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
DTYPES = [f32, f64, f16, bf16, np.dtype(bool), *INTEGERS]


def assert_gives(c, expected, name, *arguments):
    """`expected` is Python's result, or a tuple of them. `arguments` follow the outputs."""
    expected = expected if isinstance(expected, tuple) else (expected,)
    outs = list(map(c.like, expected))
    c(name, *outs, *arguments)
    for out, wanted in zip(outs, expected, strict=True):
        assert bits_of(out).tobytes() == bits_of(wanted).tobytes(), (name, out, wanted)


def with_special_values(c, dtype):
    values = bits_of(c.new(2, 9, dtype=dtype)).copy()
    if dtype.kind in "iu":
        values[0, :5] = np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 3
    elif dtype.kind != "b":
        values[0, :6] = np.nan, np.inf, -np.inf, -0.0, 2.5, 0.5
    return c.of(c.rng.permuted(values, axis=1))


def python_converts(name, dtype):
    if name.startswith("logical"):
        return dtype.kind != "b"
    if dtype.kind == "b" and name in ("add", "multiply", "abs", "round", "floor", "ceil", "trunc"):
        return True
    op, dtype = {"pow": "power", "bitwise_invert": "invert"}.get(name, name), as_dtype(dtype)
    return op in OPS and working_dtype(op, [dtype]) != dtype


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_elementwise_function_takes_the_dtypes_that_python_need_not_convert(c, name):
    python = (lambda x: nd.gelu(x, "tanh")) if name == "gelu_tanh" else getattr(nd, name)
    arity = dict(DECLARED)[name].count("ndv_view") - 1
    for dtype in DTYPES:
        inputs = [with_special_values(c, dtype) for _ in range(arity)]
        if name == "where":
            inputs[0] = c.new(2, 9, dtype=bool)
        try:
            expected = python(*inputs)
        except nd.DTypeError:
            expected = None
        if expected is None or python_converts(name, dtype):
            for out in (c.like(inputs[0]), c.new(2, 9, dtype=bool)):
                c.assert_refuses("DTYPE", str(dtype), name, out, *inputs)
        else:
            assert_gives(c, expected, name, *inputs)
            other = c.new(2, 9, dtype=f32 if dtype == f64 else f64)
            c.assert_refuses("DTYPE", "out must", name, other, *inputs)
            if arity > 1:
                c.assert_refuses("DTYPE", "differ", name, expected, *inputs[:-1], other)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_copies_and_casts(c, source):
    x = with_special_values(c, source)
    for target in DTYPES:
        assert_gives(c, x.astype(target), "copy", x)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction(c, name):
    options = {"correction": 1} if name in ("var", "std") else {}
    for dtype in DTYPES:
        x = c.new(3, 4, 5, dtype=dtype)
        if name == "logsumexp" and dtype not in (f32, f64, f16, bf16):
            c.assert_refuses("DTYPE", str(dtype), name, c.new(3, 1, 5, dtype=f64), x, 1 << 1)
            continue
        for axes in [(), (1,), (0, 2)]:
            expected = getattr(nd, name)(x, axes, keepdims=True, **options)
            assert_gives(c, expected, name, x, sum(1 << axis for axis in axes), *options.values())


# A case gives the function's name, Python's result, and the arguments that follow the outputs.
CASES = {}


def case(function):
    CASES[function.__name__] = function


def along_an_axis(name, python, *arguments):
    def run(c):
        x = c.new(3, 7, 5)
        return name, python(x), x, -2, *arguments

    CASES[name] = run


along_an_axis("softmax", lambda x: nd.softmax(x, 1))
along_an_axis("log_softmax", lambda x: nd.log_softmax(x, 1))
along_an_axis("cumprod", lambda x: nd.cumprod(x, 1))
along_an_axis("cumsum", lambda x: nd.cumsum(x, 1))
along_an_axis("topk", lambda x: nd.topk(x, 4, 1))
along_an_axis("sort", lambda x: nd.sort(x, axis=1, descending=True), 2)
along_an_axis("argsort", lambda x: nd.argsort(x, axis=1), 0)


@case
def copy(c):
    x = c.new(2, 3)
    return "copy", x, x


@case
def scalar_on_the_host(c):
    x = c.new(2, 3)
    return "multiply", x * 3, x, nd.asarray(3.0).broadcast_to((2, 3))


@case
def variance(c):
    x = c.new(2, 3)
    return "var", nd.var(x, 1, keepdims=True), x, 2, 0


@case
def searchsorted(c):
    steps, values = c.of([1, 2, 2, 5]), c.of([[2, 0, 7], [5, 1, 3]])
    return "searchsorted", nd.searchsorted(steps, values, side="right"), steps, values, 1


@case
def gather(c):
    x, i, j = c.new(4, 5, 3), c.of([[0, -1], [3, 2]]), nd.asarray([[4, 4], [-5, 1]], nd.int8)
    return "gather", x[i, j], x, [i, j], 2


@case
def scatter(c):
    values, i, expected = c.new(4, 3), c.of([2, 0, -1, 1]), c.new(3, 3)
    expected[i] = values
    return "scatter", expected, values, [i], 1


@case
def nonzero(c):
    mask = c.new(4, 5, dtype=bool)
    return "nonzero", c.of(np.argwhere(bits_of(mask))), mask


@case
def matmul(c):
    a, b = c.new(2, 5, 7), c.new(9, 7, dtype=bf16).T
    return "matmul", a @ b, a, b.broadcast_to((2, 7, 9))


@case
def gemm(c):
    a, b, addend = c.new(5, 7), c.new(7, 9), c.new(5, 9)
    return "gemm", nd.gemm(a, b, addend, alpha=0.1, beta=-3), a, b, addend, 0.1, -3


@case
def rms_norm(c):
    x, weight = c.new(3, 20), c.new(20, dtype=f16)
    return "rms_norm", nd.rms_norm(x, weight, eps=0.25), x, weight.broadcast_to(x.shape), 0.25


@case
def layer_norm(c):
    x, bias = c.new(3, 20), c.new(20)
    return "layer_norm", nd.layer_norm(x, None, bias), x, None, bias.broadcast_to(x.shape), 1e-5


@case
def rope_of_some_channels(c):
    x, pos = c.new(2, 3, 12), c.of([5, 0, 70000])
    rope = nd.Rope(12, pairing="half", rotary_dim=8)
    by_head, frequencies = pos[:, None].broadcast_to((2, 3, 1)), nd.asarray(rope.freqs, f64)
    return "rope", rope(x, pos), x, by_head, frequencies, c.lib.NDV_PAIRS_HALF, None


@case
def rope_with_a_scale(c):
    x, pos = c.new(3, 8, dtype=bf16), c.of([5, 0, 70])
    scaling = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 32}
    rope = nd.Rope(8, pairing="adjacent", scaling=scaling)
    options = c.options("rope", scale=rope.attention_factor)
    return "rope", rope(x, pos), x, pos[:, None], c.of(rope.freqs), 0, options


@case
def rope_from_tables(c):
    x, pos, sin, cos = c.new(3, 12), c.of([[0, 4], [2, 1], [3, 3]]), c.new(5, 4), c.new(5, 4)
    expected = nd.rope_m(x.copy(), pos, sin, cos, rope_section=(2, 4))
    sections = c.array("ndv_rope_section", [(0, 2), (1, 4)])
    options = c.options("rope", sections=sections, section_count=2)
    return "rope_from_tables", expected, x, pos, sin, cos, c.lib.NDV_PAIRS_HALF, options


@case
def plain_attention(c):
    q, k, v = c.new(4, 3, 7), c.new(2, 5, 7), c.new(2, 5, 6)
    return "attention", nd.attention(q, k, v), q, k, v, None


@case
def attention_on_slots(c):
    q, k, v = c.new(2, 2, 3, 8), c.new(3, 1, 9, 8), c.new(3, 1, 9, 8)
    given = {"mask": c.new(2, 2, 3, 9), "kv_len": c.of([9, 4]), "cache_batch_idx": c.of([2, 0])}
    given |= {"scale": 0.3, "softcap": 2.0, "causal": True}
    return "attention", nd.attention(q, k, v, **given), q, k, v, c.options("attention", **given)


@case
def attention_on_packed_sequences(c):
    q, k, v = c.new(2, 7, 8), c.new(2, 9, 8), c.new(2, 9, 8)
    given = {"cu_seqlens_q": nd.asarray([0, 5, 7]), "cu_seqlens_k": nd.asarray([0, 6, 9])}
    options = c.options("attention", window=c.array("int64_t", [1, -1]), **given)
    return "attention", nd.attention(q, k, v, window=(1, None), **given), q, k, v, options


@case
def attention_on_pages(c):
    q, k, v = c.new(1, 2, 2, 8), c.new(3, 1, 16, 8, dtype=f16), c.new(3, 1, 16, 8, dtype=f16)
    given = {"kv_len": c.of([20]), "block_table": c.of([[2, 0]]), "sinks": c.new(2)}
    return "attention", nd.attention(q, k, v, **given), q, k, v, c.options("attention", **given)


@case
def conv2d(c):
    x, weight, bias = c.new(2, 4, 7, 9), c.new(6, 2, 2, 3), c.new(6)
    given = {"stride": (2, 1), "dilation": (1, 2), "groups": 2}
    expected = nd.conv2d(x, weight, bias, padding=(0, 2), **given)
    options = c.options("conv", padding_before=(0, 2), padding_after=(0, 2), **given)
    return "conv2d", expected, x, weight, bias, options


@case
def conv1d(c):
    x, weight = c.new(2, 3, 9), c.new(5, 3, 4)
    options = c.options("conv", padding_before=(1,), padding_after=(2,))
    return "conv1d", nd.conv1d(x, weight, padding="same"), x, weight, None, options


@case
def causal_conv1d(c):
    x, weight, state = c.new(5, 3), c.new(3, 4), c.new(2, 3, 3)
    given = {"cu_seqlens": [0, 2, 5], "start_slots": [1, -1], "save_slots": [-1] * 4 + [0]}
    given = {name: c.of(entries) for name, entries in given.items()} | {"state": state}
    options = c.options("recurrence", **given)
    return "causal_conv1d", nd.causal_conv1d(x, weight, **given), x, weight, options


@case
def gated_delta_rule(c):
    inputs = c.new(3, 1, 4), c.new(3, 1, 4), c.new(3, 2, 5), c.new(3, 2), c.new(3, 2)
    return "gated_delta_rule", nd.gated_delta_rule(*inputs), *inputs, None


@case
def max_pool2d(c):
    x = c.new(2, 3, 7, 9)
    return "max_pool2d", nd.max_pool2d(x, (2, 3)), x, c.options("pool", kernel_size=(2, 3))


@case
def avg_pool2d(c):
    x, given = c.new(2, 3, 7, 9), {"kernel_size": (3, 2), "stride": (1, 2), "padding": (1, 0)}
    return "avg_pool2d", nd.avg_pool2d(x, **given), x, c.options("pool", **given)


@case
def linear(c):
    x, bias, weight = c.new(2, 3, 64), c.new(35), random_weight(c.rng, (35, 64), "q4_1")
    expected = nd.linear(x, weight.to(c.device), bias)
    return "linear", expected, x, c.weight(weight), bias.broadcast_to(expected.shape)


@case
def linear_experts(c):
    x, bias, weight = c.new(3, 64), c.new(5, 7), random_weight(c.rng, (35, 64), "q4_1")
    ids, stack = c.of([4, 0, 4]), weight.reshape(5, 7, 64).to(c.device)
    return "linear_experts", nd.linear(x, stack, bias, experts=ids), x, c.weight(weight), ids, bias


@case
def weight_unpack(c):
    weight, indices = random_weight(c.rng, (35, 64), "q5_0"), c.of([34, -35, 3])
    return "weight_unpack", weight.to(c.device)[indices], c.weight(weight), indices


def test_every_function_is_tried(c):
    tried = {run(c)[0] for run in CASES.values()} | {*ELEMENTWISE, *REDUCTIONS, "scatter_add"}
    assert tried == set(dict(DECLARED))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_scatter_add(c, dtype):
    values, i, out = c.new(4, 3, dtype=dtype), c.of([2, 0, -1, 2]), c.new(3, 3, dtype=dtype)
    expected = bits_of(out).copy()
    np.add.at(expected, bits_of(i), bits_of(values))
    c("scatter_add", out, values, [i], 1)
    assert bits_of(out).tobytes() == expected.tobytes()


@pytest.mark.parametrize("label", CASES)
def test_it_gives_the_bits_of_python(c, label):
    name, expected, *arguments = CASES[label](c)
    assert_gives(c, expected, name, *arguments)


def damages(c, x):
    """Each gives an ndv_view of x with one field wrong, and the status for that."""
    huge, negative = (c.array("int64_t", [size] * x.ndim) for size in (2**62, -1))
    is_host_scalar = c.device != "cpu" and x.device == "cpu" and not any(x.strides)
    for field, value, error in [
        ("data", c.ffi.NULL, "ARGUMENT"),
        ("shape", c.ffi.NULL, "ARGUMENT"),
        ("device", 2, "ARGUMENT"),
        ("dtype", 13, "DTYPE"),
        ("dtype", -1, "DTYPE"),
        ("rank", 33, "SHAPE"),
        ("rank", -1, "SHAPE"),
        ("rank", 0, "SHAPE"),
        ("shape", huge, "SHAPE"),
        ("shape", negative, "SHAPE"),
        ("strides", huge, "DEVICE" if is_host_scalar else "SHAPE"),
    ]:
        view = c.convert(x)
        setattr(view[0], field, value)
        yield view, getattr(c.lib, f"NDV_ERROR_{error}")


@pytest.mark.parametrize("label", CASES)
def test_a_damaged_argument_is_refused_and_nothing_is_written(c, label):
    name, expected, *inputs = CASES[label](c)
    outs = list(map(c.like, expected if isinstance(expected, tuple) else [expected]))
    before = [bits_of(out).tobytes() for out in outs]
    arguments = [*outs, *inputs]
    for place, x in enumerate(arguments):
        wrong = list(damages(c, x)) if isinstance(x, nd.View) else []
        if place <= len(outs):  # no first input is optional
            wrong.append((None, c.lib.NDV_ERROR_ARGUMENT))
        if isinstance(x, c.ffi.CData) and "options" in c.ffi.typeof(x).cname:
            for size in (0, x.size - 8, x.size + 8):
                wrong.append((c.ffi.new(c.ffi.typeof(x), x[0]), c.lib.NDV_ERROR_ARGUMENT))
                wrong[-1][0].size = size
        for value, status in wrong:
            changed = [*arguments[:place], value, *arguments[place + 1 :]]
            assert c.status(name, *changed) == status, (place, c.message)
            assert c.message.startswith(f"ndv_{name}: ")
    assert [bits_of(out).tobytes() for out in outs] == before


def test_a_message_describes_the_views(c):
    words = "out is float32 (2, 2), a is float32 (2, 3), b is float16 (4, 2)"
    c.assert_refuses("SHAPE", words, "matmul", c.new(2, 2), c.new(2, 3), c.new(4, 2, dtype=f16))
    many_axes = c.new(*[1] * 32)  # too much for one message
    c.assert_refuses("DTYPE", "(1, 1, ", "where", many_axes, many_axes, many_axes, many_axes)


def test_settings_out_of_range_are_refused(c):
    x, out, ints = c.new(1, 4, 4), c.new(1, 4, 4), c.new(4, 4, dtype=np.int32)
    c.assert_refuses("SHAPE", "axis -4", "softmax", out, x, -4)
    c.assert_refuses("SHAPE", "axis 3", "sort", out, x, 3, 0)
    c.assert_refuses("SHAPE", "set of bits", "sum", out, x, 8)
    c.assert_refuses("ARGUMENT", "correction", "var", out, x, 0, np.nan)
    c.assert_refuses("ARGUMENT", "1 to 8", "gather", out, x, [ints] * 9, 9)
    for eps in (-1, np.inf):
        c.assert_refuses("ARGUMENT", "eps", "rms_norm", out, x, None, eps)
    for alpha in (1e39, 1e-50):
        c.assert_refuses("ARGUMENT", "alpha", "gemm", out, x, x, None, alpha, 0)
    for alpha in (0.5, 2**31, np.nan):
        c.assert_refuses("ARGUMENT", "alpha", "gemm", ints, ints, ints, None, alpha, 0)
    for words, fields in [
        ("scale", {"scale": 1e39}),
        ("softcap", {"softcap": -1}),
        ("window", {"window": c.array("int64_t", [0, -2])}),
        ("needs kv_len", {"block_table": ints}),
    ]:
        options = c.options("attention", **fields)
        c.assert_refuses("ARGUMENT", words, "attention", out, x, x, x, options)


def test_rope_does_not_guess_at_its_sections(c):
    x, out, pos, table = c.new(2, 4), c.new(2, 4), c.of([[0, 1], [1, 0]]), c.new(2, 2)
    c.assert_refuses("SHAPE", "no sections", "rope", out, x, pos, c.new(2, dtype=f64), 0, None)
    for words, fields in [("sections", {"section_count": 1}), ("scale", {"scale": 2})]:
        arguments = x, pos[:, :1], table, table, 0, c.options("rope", **fields)
        c.assert_refuses("ARGUMENT", words, "rope_from_tables", out, *arguments)


def test_a_window_that_cannot_slide_is_refused(c):
    x, out = c.new(1, 1, 4, 4), c.new(1, 1, 3, 3)
    c.assert_refuses("ARGUMENT", "kernel", "max_pool2d", out, x, None)
    all_padding = c.options("pool", kernel_size=(2, 2), stride=(3, 3), padding=(2, 2))
    c.assert_refuses("ARGUMENT", "half", "max_pool2d", out, x, all_padding)
    backwards = c.options("conv", stride=(-1, 1))
    c.assert_refuses("ARGUMENT", "stride", "conv2d", out, x, c.new(1, 1, 2, 2), None, backwards)


def test_a_bad_index_on_the_host_is_refused(c):
    x, out, index = c.new(1, 1, 2, 32), c.new(1, 1, 2, 32), nd.asarray([7])
    c.assert_refuses("BOUNDS", "7", "gather", out, x, [index], 1)
    c.assert_refuses("BOUNDS", "7", "scatter", out, x, [index], 1)
    c.assert_refuses("BOUNDS", "7", "attention", out, x, x, x, c.options("attention", kv_len=index))
    weight = c.weight(nd.pack(nd.ones((7, 32))))
    c.assert_refuses("BOUNDS", "7", "weight_unpack", out[0, 0, :1], weight, index)


@pytest.mark.parametrize("dtype", [f64, f16, np.dtype(np.int32), np.dtype(np.int64)], ids=str)
def test_gemm_takes_its_factors_in_each_type(c, dtype):
    a, b, addend = (c.new(4, 4, dtype=dtype) for _ in range(3))
    assert_gives(c, nd.gemm(a, b, addend, alpha=-3, beta=2), "gemm", a, b, addend, -3, 2)
    assert_gives(c, nd.gemm(a, b, alpha=-3), "gemm", a, b, None, -3, 0.5)


def test_a_beta_of_zero_keeps_nan_out(c):
    a = c.new(4, 4)
    assert_gives(c, a @ a, "gemm", a, a, c.of(np.full((4, 4), np.nan, f32)), 1, 0)


def test_an_output_may_overlap_an_input_but_not_itself(c):
    x = c.new(5, 5)
    expected = x @ x.T
    c("matmul", x, x, x.T)
    assert bits_of(x).tobytes() == bits_of(expected).tobytes()
    c.assert_refuses("OVERLAP", "itself", "copy", x[0].broadcast_to((5, 5)), expected)


@pytest.mark.parametrize("format", FORMATS)
def test_a_weight_of_each_format(c, format):
    weight = random_weight(c.rng, (35, 256), format)
    made, weight, x = c.weight(weight), weight.to(c.device), c.new(3, 256)
    assert_gives(c, nd.linear(x, weight), "linear", x, made, None)
    assert_gives(c, weight.unpack(f16), "weight_unpack", made, None)
    c.assert_refuses("SHAPE", "(35, 256)", "linear", c.new(3, 34), x, made, None)


def test_a_float_weight_has_a_say_in_the_dtype(c):
    weight, x = c.weight(nd.pack(nd.ones((2, 2)))), c.new(2, dtype=f16)
    c.assert_refuses("DTYPE", "float32 weight", "linear", c.like(x), x, weight, None)
    assert_gives(c, x.astype(f32).sum().broadcast_to((2,)), "linear", x, weight, None)


@pytest.mark.parametrize("half", [f16, bf16], ids=str)
def test_halves_alone_may_give_float32(c, half):
    """Python would make the result a half, and so never builds these instructions."""
    x, filters = c.new(1, 2, 5, 32, dtype=half), c.new(3, 2, 2, 2, dtype=half)
    wide, weight = x.astype(f32), nd.pack(nd.ones((3, 32)), "q8_0")
    assert_gives(c, wide @ wide.mT, "matmul", x, x.mT)
    if c.device == "cpu":  # a GPU's order of summing depends on the dtype
        assert_gives(c, nd.rms_norm(wide), "rms_norm", x, None, 1e-6)
    assert_gives(c, nd.attention(wide, x, x), "attention", x, x, x, None)
    assert_gives(c, nd.conv2d(wide, filters), "conv2d", x, filters, None, None)
    assert_gives(c, nd.linear(wide, weight.to(c.device)), "linear", x, c.weight(weight), None)


def test_the_other_sizes_of_an_empty_operand_are_checked_and_cost_nothing(c):
    def sized(*shape):
        view = c.convert(c.new(*[0] * len(shape)))
        view[0].shape = c.array("int64_t", shape)
        return view

    c.assert_refuses("SHAPE", "address space", "sum", c.new(1, 1, 1), sized(2**62, 2**62, 0), 7)
    out, no_channels = c.new(1, 1, 1, 1), sized(1, 0, 2**28, 2**28)
    c("conv2d", out, no_channels, no_channels, None, None)
    assert out.item() == 0
    c(
        "weight_unpack",
        sized(2**50, 0),
        c.weight(nd.Weight.from_bytes(b"", (2**50, 0), "q8_0")),
        None,
    )
