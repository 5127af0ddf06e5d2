"""The same program gives the same views on "cpu" and on "cuda"."""

import numpy as np
import pytest

import ndview as nd

from ..accuracy import DOMAINS, FUNCTIONS, samples
from ..support import FLOATS, bf16, f16, f32, f64, i32, i64
from .support import assert_same_on_both, fetch

KINDS = [nd.LocalView, nd.SharedView]
UNARY = "exp tanh sin cos erf sigmoid silu gelu relu abs".split()  # noqa: SIM905


@nd.fuse
def gated_and_sum(a, b, scale):
    return nd.silu(a) * b * scale, a + b


def products(new):
    a, b, c = new(2, 9, 7), new(7, 11), new(11)
    return (
        a @ b,
        a[::-1, ::2].matmul(b[:, ::-1], out=new(2, 11, 5).mT),
        nd.matmul(b, a, trans_a=True, trans_b=True),
        nd.gemm(a, b, c, alpha=0.5, beta=-2),
        nd.linear(a, b.T, c),
        c @ c,
    )


def rows(new):
    x, weight, bias = new(6, 20)[:, ::-2], new(10), new(10)
    return (
        x.softmax(),
        nd.softmax(x, 0),
        nd.log_softmax(x),
        nd.rms_norm(x, weight),
        nd.layer_norm(x, weight, bias),
    )


def attention(new):
    q, k, v = new(2, 4, 3, 8), new(2, 2, 6, 8), new(2, 2, 6, 5)
    return (
        nd.attention(q, k, v, causal=True, kv_len=5),
        nd.attention(q, k, v, mask=new(3, 6, dtype=bool)),
        nd.attention(q, k, v, mask=new(3, 6), scale=0.3),
    )


def rotations(new):
    x, pos = new(2, 6, 8), nd.pos_nd((2, 3)).to(new.device)
    table_dtype = f64 if new.dtype == f64 else f32
    tables = [table.to(new.device) for table in nd.sin_cos_nd(x.shape, (2, 3), dtype=table_dtype)]
    return (
        nd.Rope(8, pairing="half", rotary_dim=4)(x, pos[:, 1]),
        nd.Rope(8, pairing="adjacent", sections=(1, 3), scheme="axial")(x, pos),
        nd.rope_m(x.copy(), pos, *tables),
        nd.rope_nd(x.copy(), pos, *tables),
        nd.rope_permute(new(16, 3), 2, to="half"),
    )


def functions(new):
    x, y = new(3, 7), new(7)
    positive = abs(x) + 1
    return (
        *(getattr(nd, name)(x) for name in UNARY),
        *(f(positive) for f in (nd.log, nd.sqrt, nd.rsqrt)),
        nd.gelu(x, approximate="tanh"),
        positive**y,
        nd.divide(x, y),
        np.exp(x),
        *gated_and_sum(x, y, 0.5),
        nd.elementwise(nd.fuse(lambda a, b: a * b + 1), x, y),
    )


def arithmetic(new):
    x, y = new(3, 7), new(7)
    z = x.copy()
    z += y
    z[1:] *= z[:-1]
    return (
        *(f(x, y) for f in (nd.add, nd.subtract, nd.multiply, nd.maximum, nd.minimum)),
        *(x // y, x % y, -x, 2 - x, x == y, x >= y, z),
        nd.where((x > 0) & ~(y > 0) | (x < -1), x, 1),
        nd.clip(x, -1, 1),
        x.astype(f64),
        x.astype(np.int8),
    )


def reductions(new):
    x = new(4, 5, 6).transpose(2, 0, 1)
    return (
        *(f(x, axis) for f in (nd.sum, nd.max, nd.min) for axis in (None, 0, (1, 2))),
        *(x.argmax(), x.argmin(1), x.astype(f32).mean(0, keepdims=True)),
        nd.cumsum(x, 1),
        *nd.topk(x, 3, axis=0),
    )


def moves(new):
    x, picks = new(5, 4), new.of([3, -1, 0, 3])
    y = x.copy()
    y[picks] = new(4, 4)
    y[x > 0] = 0
    y[:, ::-1] = y
    return (
        *(x[picks], x[picks, picks], x[x > 0], x[picks[0]], nd.take(x, picks, 1), y),
        *(x.T.contiguous(), x.T.reshape(-1), x.to_local(), nd.concat([x, y[::2]])),
        *nd.split(x, 2, axis=1),
    )


def empty_tensors(new):
    none = new(0, 3)
    return none + 1, none.T @ none, none.sum(0), none.softmax(), new(2)[new.of(np.zeros(0, i64))]


ANY_NUMBER = [arithmetic, reductions, moves]
FLOATS_ONLY = [products, rows, attention, rotations, functions, empty_tensors]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("program", [*ANY_NUMBER, *FLOATS_ONLY])
def test_either_handle(program, kind):
    assert_same_on_both(program, f32, kind)


@pytest.mark.parametrize(
    ("program", "dtype"),
    [
        *((program, dtype) for program in FLOATS_ONLY for dtype in FLOATS[1:]),
        *((program, dtype) for program in ANY_NUMBER for dtype in (*FLOATS[1:], i32, i64)),
    ],
    ids=lambda x: getattr(x, "__name__", str(x)),
)
def test_other_dtypes(program, dtype):
    assert_same_on_both(program, dtype)


@pytest.mark.parametrize("half", [f16, bf16], ids=str)
def test_float32_meets_half_weights(half):
    def program(new):
        x, weight, cache = new(2, 6, 8), new(8, 8, dtype=half), new(1, 5, 8, dtype=half)
        return nd.linear(x, weight), nd.rms_norm(x, weight[0]), nd.attention(x, cache, cache)

    assert_same_on_both(program)


@pytest.mark.parametrize("half", [f16, bf16], ids=str)
@pytest.mark.parametrize("in_halves", [True, False])
def test_on_tensor_cores_only_what_a_query_sees_can_spoil_it(half, in_halves):
    def program(new):
        q, (k, v) = new(1, 20, 8, dtype=half if in_halves else f32), new(2, 1, 20, 8, dtype=half)
        v[0, 3], k[0, 3] = np.nan, np.inf  # masked
        v[0, 12, 1], v[0, 15, 2], k[0, 18, 0] = np.inf, np.nan, np.nan
        q[0, 5, 0], k[0, :18, 0] = 3e4 if in_halves else 1e20, 0  # beside it, the rest still counts
        return nd.attention(q, k, v, causal=True, mask=new.of(np.arange(20) != 3))

    assert_same_on_both(program)


def test_a_fused_function_reads_a_view_that_it_closes_over_at_each_call():
    bias = nd.arange(3.0, device="cuda")
    shifted = nd.fuse(lambda x: x + bias)
    first = shifted(nd.ones(3, device="cuda"))
    bias.fill(0)
    assert (first.tolist(), shifted(nd.ones(3, device="cuda")).tolist()) == ([1, 2, 3], [1, 1, 1])
    assert isinstance(first, nd.LocalView)
    with pytest.raises(nd.DeviceError, match="cpu and cuda:0"):
        shifted(nd.ones(3))


# Allows CUDA's functions 5 ULP and the CPU's 3. silu and gelu add a few roundings more.
MOST_ULPS = 12
GATED = ("silu", "gelu", "gelu_tanh")


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
@pytest.mark.parametrize("name", [*FUNCTIONS, "**"])
def test_elementary_functions_agree_with_the_cpu(name, dtype):
    function = (lambda x: x**1.37) if name == "**" else FUNCTIONS[name][0]
    x = samples(dtype, 1500)
    x = np.abs(x) if name == "**" else DOMAINS.get(name, np.asarray)(x)
    expected, actual = (
        function(nd.asarray(x)).numpy(),
        fetch(function(nd.asarray(x, device="cuda"))),
    )
    finite, limits = np.isfinite(expected), np.finfo(dtype)
    assert (actual[~finite] == expected[~finite]).all()
    x, actual, expected = x[finite], actual[finite], expected[finite]
    # Far below zero, silu and gelu magnify the rounding of the argument of their exponential.
    scale = np.where(x < -1, 1, abs(expected)) if name in GATED else abs(expected)
    ulps = abs(actual - expected) / np.maximum(scale * limits.eps, limits.smallest_subnormal)
    assert ulps.max() <= MOST_ULPS
