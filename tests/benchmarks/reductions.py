"""The reduction and sorting rows."""

from functools import partial
from typing import Any

import numpy as np

import ndview as nd
from ndview import asarray

from . import peers
from .contest import Contest, Row, random
from .timing import Array

_SQUARE = (4096, 4096)

#: Each reduction's name in PyTorch, and in ONNX.
REDUCTIONS = {
    "sum": ("sum", "ReduceSum"),
    "mean": ("mean", "ReduceMean"),
    "prod": ("prod", "ReduceProd"),
    "max": ("amax", "ReduceMax"),
    "argmax": ("argmax", None),
    "var": ("var", None),
    "logsumexp": ("logsumexp", "ReduceLogSumExp"),
    "any": ("any", None),
    "count_nonzero": ("count_nonzero", None),
}
OF_MASKS = ("any", "count_nonzero")


def _numpy_logsumexp(x: Array, axis: int | None) -> Any:
    peak = x.max(axis, keepdims=True)
    return np.log(np.exp(x - peak).sum(axis)) + peak.squeeze(axis)


def reduction(name: str, x: Array, axis: int | None) -> Contest:
    """`x` comes as normal values, or as a mask. It is changed in place to suit the reduction."""
    if name == "prod":
        x[...] = 1 + x / 4096  # so that the product stays in range
    elif name in OF_MASKS:
        x[...] = False  # so that `any` cannot stop early
    else:
        x[...] = x + 1 / 256  # so that a long sum is not near 0, and fits in float16
    in_numpy = _numpy_logsumexp if name == "logsumexp" else getattr(np, name)
    in_torch, in_onnx = REDUCTIONS[name]
    options: dict[str, Any] = {"correction": 0} if name == "var" else {}
    if axis is not None or name == "logsumexp":
        options["dim"] = tuple(range(x.ndim)) if axis is None else axis
    rivals = peers.numpy(partial(in_numpy, axis=axis), x)
    rivals |= peers.torch(lambda torch, x: getattr(torch, in_torch)(x, **options), x)
    if in_onnx:
        rivals |= peers.onnx(in_onnx, x, weights=[] if axis is None else [np.array([axis])])
    ours = partial(getattr(nd, name), asarray(x), axis)
    return Contest(ours, rivals, in_numpy(x.astype(np.float64), axis), bytes_moved=x.nbytes)


def sorting(name: str, x: Array, axis: int) -> Contest:
    """The peers use their default sorts, which are their quickest but are not stable."""
    rivals = peers.numpy(partial(getattr(np, name), axis=axis), x)
    rivals |= peers.torch(lambda torch, x: getattr(torch, name)(x, axis), x)
    expected = getattr(np, name)(x.astype(np.float64), axis, stable=True)
    return Contest(partial(getattr(nd, name), asarray(x), axis), rivals, expected)


def search(x: Array, values: Array) -> Contest:
    rivals = peers.numpy(np.searchsorted, x, values)
    rivals |= peers.torch(lambda torch, x, at: torch.searchsorted(x, at.contiguous()), x, values)
    expected = np.searchsorted(x.astype(np.float64), values.astype(np.float64))
    return Contest(partial(nd.searchsorted, asarray(x), asarray(values)), rivals, expected)


def _of_square(name: str, axis: int | None = None, transposed: bool = False) -> Contest:
    x = random(_SQUARE)
    return reduction(name, x.T if transposed else x, axis)


ROWS = [
    Row("x.max(), (4096, 4096)", None, partial(_of_square, "max")),
    Row("x.T.sum(), (4096, 4096)", 0.8, partial(_of_square, "sum", transposed=True)),
    Row("sum (4096, 4096), axis 0", 1.0, partial(_of_square, "sum", 0)),
    Row("sum (4096, 4096), axis 1", 1.0, partial(_of_square, "sum", 1)),
    Row("var (4096, 4096), axis 0", 1.5, partial(_of_square, "var", 0)),
    Row("var (4096, 4096), axis 1", 1.5, partial(_of_square, "var", 1)),
    Row("sort, 2^20", 0.8, lambda: sorting("sort", random((1 << 20,)), 0)),
    Row("argsort, 2^20", 0.8, lambda: sorting("argsort", random((1 << 20,)), 0)),
]
