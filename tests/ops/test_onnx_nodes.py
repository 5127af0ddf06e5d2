"""The node tests that the onnx package generates, each at its own tolerance."""

import collections
import functools
import importlib

import numpy as np
import pytest

import ndview as nd

from ..support import bf16, f32

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.filterwarnings("ignore")


class Lacking(Exception):
    """Something that ndview's function does not offer."""


def gemm(outputs, a, b, c=None, *, transA=0, transB=0, **factors):
    return [nd.gemm(a, b, c, trans_a=transA, trans_b=transB, **factors)]


def norm(function):
    def run(outputs, x, *parameters, axis=-1, epsilon=1e-5):
        """Layer norm's mean and inverse deviation are for training, and are not compared."""
        lines = x.reshape(*x.shape[:axis], -1)
        flat = [np.broadcast_to(each, x.shape[axis:]).ravel() for each in parameters]
        return [function(lines, *flat, eps=epsilon).reshape(x.shape)]

    return run


def split_heads(x, heads):
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def join_heads(y, like):
    return y if like.ndim == 4 else y.swapaxes(1, 2).reshape(*like.shape[:2], -1)


def rotary_embedding(
    outputs, x, cos, sin, pos=None, *, interleaved=0, num_heads=0, rotary_embedding_dim=0
):
    y = split_heads(x.copy(), num_heads)
    rope = nd.rope_nd if interleaved else nd.rope_m
    for item, heads in enumerate(y):
        turned = heads[..., : rotary_embedding_dim or None]
        if pos is None:
            rope(turned, nd.pos_nd(turned.shape[1:2]), sin[item], cos[item])
        else:
            rope(turned, pos[item, :, None], sin, cos)
    return [join_heads(y, x)]


def attention(
    outputs, q, k, v, mask=None, past_k=None, past_v=None, kv_len=None, *, is_causal=0, scale=None,
    q_num_heads=None, kv_num_heads=None, softcap=0, left_window_size=-1, right_window_size=-1,
    qk_matmul_output_mode=0, softmax_precision=None,
):  # fmt: skip
    if len(outputs) > 3:
        raise Lacking("scores as an output")
    k, v, past = split_heads(k, kv_num_heads), split_heads(v, kv_num_heads), 0
    if past_k is not None:
        k, v, past = nd.concat([past_k, k], 2), nd.concat([past_v, v], 2), past_k.shape[2]
    heads = split_heads(q, q_num_heads)
    keys = k.shape[2] if mask is None else mask.shape[-1]  # a short mask excludes the rest
    left, right = left_window_size, 0 if is_causal else right_window_size
    if kv_len is None and right == 0:  # ONNX aligns the first query with the first new key
        kv_len = min(past + heads.shape[2], keys)
        beyond = past + heads.shape[2] - kv_len  # how far the last query lies past the last key
        left, right = (left - beyond if left >= 0 else left), beyond
    y = nd.attention(
        heads,
        k[:, :, :keys],
        v[:, :, :keys],
        mask=mask,
        window=(left, right),
        softcap=softcap,
        kv_len=kv_len,
        scale=scale,
    )
    return [join_heads(y, q), k, v][: len(outputs)]


def reduction(function):
    def run(outputs, x, axes=(), *, keepdims=1, noop_with_empty_axes=0):
        axes = tuple(axes) if len(axes) or noop_with_empty_axes else None
        if function in (nd.max, nd.min) and not x.size:
            raise Lacking("the extreme of no elements")
        return [function(x, axes, keepdims=keepdims).astype(x.dtype)]

    return run


def pads_of(x, size, strides, dilations, pads, auto_pad):
    """(before, after) for each spatial axis."""
    axes = x.ndim - 2
    if not auto_pad.startswith(b"SAME"):
        return np.reshape(pads or [0] * 2 * axes, (2, axes)).T
    reach = (np.array(size) - 1) * dilations + 1
    total = np.maximum(reach - 1 - (np.array(x.shape[2:]) - 1) % strides, 0)
    before = (total + (auto_pad == b"SAME_LOWER")) // 2
    return np.stack([before, total - before], 1)


def padded(x, pads, fill, most=None):
    """x, and the padding that is left to the op, which takes the same amount at both ends."""
    both = pads.min(1).clip(0, most)
    rest = [(0, 0), (0, 0), *(pads - both[:, None]).tolist()]
    return nd.pad(x, rest, constant_values=fill), both.tolist()


def conv(
    outputs, x, weight, bias=None, *, kernel_shape=None, strides=1, dilations=1, pads=None,
    auto_pad=b"", group=1,
):  # fmt: skip
    if x.ndim > 4:
        raise Lacking("three spatial axes")
    x, padding = padded(x, pads_of(x, weight.shape[2:], strides, dilations, pads, auto_pad), 0)
    function = nd.conv1d if x.ndim == 3 else nd.conv2d
    options = {"stride": strides, "padding": padding, "dilation": dilations, "groups": group}
    return [function(x, weight, bias, **options)]


def pool(function, fill):
    def run(
        outputs, x, *, kernel_shape, strides=1, dilations=1, pads=None, auto_pad=b"", ceil_mode=0,
        count_include_pad=0, storage_order=0,
    ):  # fmt: skip
        pads = pads_of(x, kernel_shape, strides, dilations, pads, auto_pad)
        for option, is_needed in {
            "three spatial axes": x.ndim > 4,
            "ceil_mode": ceil_mode,
            "dilation": np.max(dilations) > 1,
            "indices": len(outputs) > 1,
            "integers": x.dtype.kind != "f",
            "a mean without the padding": fill == 0 and pads.any() and not count_include_pad,
        }.items():
            if is_needed:
                raise Lacking(option)
        x, padding = padded(x, pads, fill, most=np.array(kernel_shape) // 2)
        if x.ndim == 4:
            return [function(x, kernel_shape, stride=strides, padding=padding)]
        rows = function(x[:, :, None], (1, *kernel_shape), stride=strides, padding=(0, *padding))
        return [rows[:, :, 0]]

    return run


def position(function):
    def run(outputs, x, *, axis=0, keepdims=1, select_last_index=0):
        if not select_last_index:
            return [function(x, axis, keepdims=keepdims)]
        return [x.shape[axis] - 1 - function(np.flip(x, axis), axis, keepdims=keepdims)]

    return run


def cumsum(outputs, x, axis, *, exclusive=0, reverse=0):
    if exclusive:
        raise Lacking("an exclusive sum")
    turned = () if reverse == 0 else int(axis)
    return [np.flip(nd.cumsum(np.flip(x, turned), int(axis)), turned).astype(x.dtype)]


def topk(outputs, x, k, *, axis=-1, largest=1, sorted=1):
    """The k least are the start of a sort."""
    if largest:
        return nd.topk(x, k.item(), axis)
    return [op(x, axis).take(range(k.item()), axis) for op in (nd.sort, nd.argsort)]


OPERATORS = {
    "MatMul": lambda outputs, a, b: [nd.matmul(a, b)],
    "Gemm": gemm,
    "Softmax": lambda outputs, x, axis=-1: [nd.softmax(x, axis)],
    "LogSoftmax": lambda outputs, x, axis=-1: [nd.log_softmax(x, axis)],
    "RotaryEmbedding": rotary_embedding,
    "RMSNormalization": norm(nd.rms_norm),
    "LayerNormalization": norm(nd.layer_norm),
    "Attention": attention,
    "ReduceSum": reduction(nd.sum),
    "ReduceProd": reduction(nd.prod),
    "ReduceMean": reduction(nd.mean),
    "ReduceLogSumExp": reduction(nd.logsumexp),
    "ReduceMax": reduction(nd.max),
    "ReduceMin": reduction(nd.min),
    "ArgMax": position(nd.argmax),
    "ArgMin": position(nd.argmin),
    "CumSum": cumsum,
    "TopK": topk,
    "NonZero": lambda outputs, x: [nd.stack(nd.nonzero(x))],
    "Conv": conv,
    "MaxPool": pool(nd.max_pool2d, -np.inf),
    "AveragePool": pool(nd.avg_pool2d, 0),
}

#: With onnx 1.24: how many pass, and how many need each thing that ndview lacks.
OUTCOMES = {
    "MatMul": {"passed": 7},
    "Gemm": {"passed": 22},
    "Softmax": {"passed": 7},
    "LogSoftmax": {"passed": 14, "relative accuracy next to 0": 6},
    "RotaryEmbedding": {"passed": 8},
    "RMSNormalization": {"passed": 19},
    "LayerNormalization": {"passed": 19},
    "Attention": {"passed": 75, "scores as an output": 18},
    "ReduceSum": {"passed": 12},
    "ReduceProd": {"passed": 9},
    "ReduceMean": {"passed": 8},
    "ReduceLogSumExp": {"passed": 10},
    "ReduceMax": {"passed": 9, "the extreme of no elements": 2},
    "ReduceMin": {"passed": 9, "the extreme of no elements": 1},
    "ArgMax": {"passed": 16},
    "ArgMin": {"passed": 16},
    "CumSum": {"passed": 6, "an exclusive sum": 3},
    "TopK": {"passed": 7},
    "NonZero": {"passed": 1},
    "Conv": {"passed": 6},
    "MaxPool": {"passed": 9, "three spatial axes": 4, "ceil_mode": 2, "dilation": 1, "indices": 2,
                "integers": 1},
    "AveragePool": {"passed": 6, "three spatial axes": 6, "ceil_mode": 3, "dilation": 4,
                    "a mean without the padding": 5},
}  # fmt: skip


def divide(a, b):
    if a.dtype.kind == "i":
        raise Lacking("rounding toward zero")
    return nd.floor_divide(a, b) if a.dtype.kind == "u" else nd.divide(a, b)


def mod(a, b, fmod=0):
    if fmod:
        raise Lacking("rounding toward zero")
    return nd.remainder(a, b)


def power(a, b):
    if a.dtype != b.dtype:
        raise Lacking("mixed dtypes")
    return nd.pow(a, b)


def bit_shift(a, b, direction):
    return (nd.bitwise_left_shift if direction == b"LEFT" else nd.bitwise_right_shift)(a, b)


def is_inf(x, detect_negative=1, detect_positive=1):
    return nd.isinf(x) & nd.where(nd.signbit(x), bool(detect_negative), bool(detect_positive))


def folded(function):
    return lambda *operands: functools.reduce(function, operands)


NAMED_ALIKE = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Clip Cos Cosh Equal Erf Exp Expm1
    Floor Greater IsNaN Less Log Log1p Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh
    Where"""
ELEMENTWISE = {name: getattr(nd, name.lower()) for name in NAMED_ALIKE.split()} | {
    "Sub": nd.subtract, "Mul": nd.multiply, "Neg": nd.negative, "Div": divide, "Mod": mod,
    "Pow": power, "Max": folded(nd.maximum), "Min": folded(nd.minimum), "IsInf": is_inf,
    "GreaterOrEqual": nd.greater_equal, "LessOrEqual": nd.less_equal, "BitShift": bit_shift,
    "And": nd.logical_and, "Or": nd.logical_or, "Xor": nd.logical_xor, "Not": nd.logical_not,
    "BitwiseAnd": nd.bitwise_and, "BitwiseOr": nd.bitwise_or, "BitwiseXor": nd.bitwise_xor,
    "BitwiseNot": nd.bitwise_invert,
    "Gelu": lambda x, approximate=b"none": nd.gelu(x, approximate.decode()),
}  # fmt: skip

#: The modules that are not named after their operators.
MODULES = {
    "And": "and_", "Or": "or_", "Not": "not_", "ReduceLogSumExp": "reduce_log_sum_exp",
    "GreaterOrEqual": "greater_or_equal", "LessOrEqual": "less_or_equal",
}  # fmt: skip


def cases_of(operator):
    """Importing a module generates its cases; importing all of them takes minutes."""
    module = MODULES.get(operator, operator.lower())
    importlib.import_module(f"onnx.backend.test.case.node.{module}")
    cases = importlib.import_module("onnx.backend.test.case.node")._NodeTestCases
    return [
        case
        for case in cases
        if "_expanded" not in case.name and case.model.graph.node[0].op_type == operator
    ]


def check(case, run):
    if "small_log_probability_float32" in case.name or "small_log_probability_float64" in case.name:
        raise Lacking("relative accuracy next to 0")  # log(1 + 3e-8) is 0 here, as in PyTorch
    (node,), ((inputs, outputs),) = case.model.graph.node, case.data_sets
    given, expected = iter(inputs), iter(outputs)
    operands = [next(given) if name else None for name in node.input]
    if any(x.dtype == object for x in inputs):
        raise Lacking("strings")
    options = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    results = run(node.output, *operands, **options)
    for result, wanted in zip(results, expected, strict=False):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), case.name
        rtol = case.rtol
        if wanted.dtype == bf16:  # as onnx's own runner does
            result, wanted, rtol = result.astype(f32), wanted.astype(f32), max(rtol, 2**-6)
        np.testing.assert_allclose(result, wanted, rtol, case.atol, err_msg=case.name)


def outcomes_of(operator, run):
    outcomes = collections.Counter()
    for case in cases_of(operator):
        try:
            check(case, run)
            outcomes["passed"] += 1
        except Lacking as option:
            outcomes[str(option)] += 1
    assert outcomes["passed"] > 0, operator
    return outcomes


@pytest.mark.parametrize("operator", OPERATORS)
def test_generated_cases(operator):
    outcomes = outcomes_of(operator, OPERATORS[operator])
    if onnx.__version__.startswith("1.24."):
        assert outcomes == OUTCOMES[operator]


def test_generated_cases_of_elementwise_operators():
    outcomes = collections.Counter()
    for operator, f in ELEMENTWISE.items():
        outcomes += outcomes_of(operator, lambda _, *x, f=f, **options: [f(*x, **options)])
    if onnx.__version__.startswith("1.24."):
        lacking = {"rounding toward zero": 7, "mixed dtypes": 6, "strings": 2}
        assert outcomes == {"passed": 293, **lacking}
