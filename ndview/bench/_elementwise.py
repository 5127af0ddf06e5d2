"""The elementwise, reduction and copy rows."""

import operator
from functools import partial
from typing import Any

import numpy as np

from .._creation import asarray
from .._handle import Array
from .._ops import elementwise
from .._ops.fuse import fuse
from . import _peers as peers
from ._contest import Contest, Row, random

_SIZE = (1 << 24,)
_SQUARE = (4096, 4096)


@fuse
def gated(a: Any, b: Any, c: Any) -> Any:
    return elementwise.silu(a) * b + c


def numpy_gated(a: Array, b: Array, c: Array) -> Array:
    result: Array = a / (1 + np.exp(-a)) * b + c
    return result


def _fused() -> Contest:
    arrays = [random(_SIZE, seed=seed) for seed in range(3)]
    rivals = peers.numpy(numpy_gated, *arrays) | peers.numexpr("a / (1 + exp(-a)) * b + c", *arrays)
    rivals |= peers.torch(lambda torch, a, b, c: torch.nn.functional.silu(a) * b + c, *arrays)
    expected = numpy_gated(*(x.astype(np.float64) for x in arrays))
    ours = partial(gated, *map(asarray, arrays))
    return Contest(ours, rivals, expected, bytes_moved=4 * arrays[0].nbytes)


def _add() -> Contest:
    a, b = random(_SIZE, seed=1), random(_SIZE, seed=2)
    rivals = peers.numpy(np.add, a, b) | peers.numexpr("a + b", a, b) | peers.onnx("Add", a, b)
    rivals |= peers.torch(lambda _, a, b: a + b, a, b)
    ours = partial(operator.add, asarray(a), asarray(b))
    return Contest(ours, rivals, a.astype(np.float64) + b, bytes_moved=3 * a.nbytes)


def _unary(name: str) -> Contest:
    x = random(_SIZE)
    rivals = peers.numpy(getattr(np, name), x) | peers.onnx(name.title(), x)
    rivals |= peers.torch(lambda torch, x: getattr(torch, name)(x), x)
    ours = partial(getattr(elementwise, name), asarray(x))
    return Contest(ours, rivals, getattr(np, name)(x.astype(np.float64)), bytes_moved=2 * x.nbytes)


def _sum(axis: int) -> Contest:
    x = random(_SQUARE)
    rivals = peers.numpy(partial(np.sum, axis=axis), x) | peers.torch(lambda _, x: x.sum(axis), x)
    rivals |= peers.onnx("ReduceSum", x, np.array([axis]), keepdims=0)
    return Contest(
        partial(asarray(x).sum, axis), rivals, x.sum(axis, np.float64), bytes_moved=x.nbytes
    )


def _transpose() -> Contest:
    x = random(_SQUARE)
    view = asarray(x)
    rivals = peers.numpy(lambda x: np.ascontiguousarray(x.T), x) | peers.onnx("Transpose", x)
    rivals |= peers.torch(lambda _, x: x.T.contiguous(), x)
    return Contest(lambda: view.T.contiguous(), rivals, x.T, bytes_moved=2 * x.nbytes)


ROWS = [
    Row("fused silu(a) * b + c, 2^24", 3.0, _fused),
    Row("a + b, 2^24", 1.0, _add),
    Row("exp, 2^24", None, partial(_unary, "exp")),
    Row("tanh, 2^24", None, partial(_unary, "tanh")),
    Row("sum (4096, 4096), axis 0", 1.0, partial(_sum, 0)),
    Row("sum (4096, 4096), axis 1", 1.0, partial(_sum, 1)),
    Row("x.T.contiguous(), (4096, 4096)", 4.0, _transpose),
]
