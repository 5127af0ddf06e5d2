"""The elementwise and copy rows."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import ndview as nd
from ndview import asarray, fuse

from . import peers
from .contest import Contest, Row, random
from .timing import Array

_SIZE = (1 << 24,)
_SQUARE = (4096, 4096)


@fuse
def gated(a: Any, b: Any, c: Any) -> Any:
    return nd.silu(a) * b + c


def numpy_gated(a: Array, b: Array, c: Array) -> Array:
    result: Array = a / (1 + np.exp(-a)) * b + c
    return result


class Function(NamedTuple):
    arity: int
    ours: Callable[..., Any]
    numpy: Callable[..., Any]
    torch: Callable[..., Any]
    onnx: str | None
    numexpr: str | None


def _standard(name: str, arity: int, onnx: str | None, numexpr: str | None) -> Function:
    """One that ndview, NumPy and PyTorch all call by the same name."""
    ours, numpy = getattr(nd, name), getattr(np, name)
    return Function(arity, ours, numpy, lambda torch, *x: getattr(torch, name)(*x), onnx, numexpr)


FUNCTIONS = {
    "add": _standard("add", 2, "Add", "a + b"),
    "multiply": _standard("multiply", 2, "Mul", "a * b"),
    "maximum": _standard("maximum", 2, "Max", None),
    "exp": _standard("exp", 1, "Exp", "exp(a)"),
    "tanh": _standard("tanh", 1, "Tanh", "tanh(a)"),
    "sin": _standard("sin", 1, "Sin", "sin(a)"),
    "gated": Function(
        3,
        gated,
        numpy_gated,
        lambda torch, a, b, c: torch.nn.functional.silu(a) * b + c,
        None,
        "a / (1 + exp(-a)) * b + c",
    ),
}

#: Some that models seldom use, which the sweep draws apart.
ELEMENTARY = {
    "floor": _standard("floor", 1, "Floor", None),
    "expm1": _standard("expm1", 1, None, "expm1(a)"),
    "sinh": _standard("sinh", 1, "Sinh", "sinh(a)"),
    "asinh": _standard("asinh", 1, "Asinh", "arcsinh(a)"),
    "atan2": _standard("atan2", 2, None, "arctan2(a, b)"),
    "hypot": _standard("hypot", 2, None, None),
}


def mapping(function: Function, *arrays: Array) -> Contest:
    rivals = peers.numpy(function.numpy, *arrays) | peers.torch(function.torch, *arrays)
    if function.onnx:
        rivals |= peers.onnx(function.onnx, *arrays)
    if function.numexpr:
        rivals |= peers.numexpr(function.numexpr, *arrays)
    expected = function.numpy(*(x.astype(np.float64) for x in arrays))
    moved = sum(x.nbytes for x in arrays) + expected.size * arrays[0].itemsize
    return Contest(
        partial(function.ours, *map(asarray, arrays)), rivals, expected, bytes_moved=moved
    )


def _mapped(name: str) -> Contest:
    function = FUNCTIONS[name]
    return mapping(function, *(random(_SIZE, seed=seed) for seed in range(function.arity)))


def _masks() -> Contest:
    a, b = (random(_SIZE, seed=seed) > 0 for seed in (1, 2))
    rivals = peers.numpy(operator.and_, a, b) | peers.torch(lambda _, a, b: a & b, a, b)
    rivals |= peers.onnx("And", a, b)
    ours = partial(operator.and_, asarray(a), asarray(b))
    return Contest(ours, rivals, a & b, bytes_moved=3 * a.nbytes)


def _transpose() -> Contest:
    x = random(_SQUARE)
    view = asarray(x)
    rivals = peers.numpy(lambda x: np.ascontiguousarray(x.T), x) | peers.onnx("Transpose", x)
    rivals |= peers.torch(lambda _, x: x.T.contiguous(), x)
    return Contest(lambda: view.T.contiguous(), rivals, x.T, bytes_moved=2 * x.nbytes)


ROWS = [
    Row("fused silu(a) * b + c, 2^24", 3.0, partial(_mapped, "gated")),
    Row("a + b, 2^24", 1.0, partial(_mapped, "add")),
    Row("exp, 2^24", None, partial(_mapped, "exp")),
    Row("tanh, 2^24", 1.0, partial(_mapped, "tanh")),
    Row("mask & mask, 2^24", None, _masks),
    Row("x.T.contiguous(), (4096, 4096)", 4.0, _transpose),
]
