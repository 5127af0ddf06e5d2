"""Normalization along the last axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core.handle import Tensor
from .._core.layout import Layout
from .._core.program import Plan, result_layout, single, variadic_rule
from .._dispatch.execute import execute
from .._dtypes import FLOATS, common_dtype, require_dtype
from .._errors import ArgumentError, ShapeError
from .._native import lib
from .._typing import of_several
from .reals import as_real, real_word


@of_several
def rms_norm(
    x: Tensor, weight: Tensor | None = None, *, eps: float = 1e-6, out: Tensor | None = None
) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight`, along the last axis.

    A float32 `x` may meet a float16 or bfloat16 weight.

    A row whose squares would overflow or vanish is first scaled by a power of two, which is slower.

    >>> nd.rms_norm(nd.asarray([2.0, -2.0]), nd.asarray([1.0, 3.0]), eps=0).tolist()
    [1.0, -3.0]
    """
    inputs = (x,) if weight is None else (x, weight)
    attributes = as_real("rms_norm", "eps", eps), weight is not None
    return execute("rms_norm", _plan, inputs, attributes, out)


@of_several
def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    out: Tensor | None = None,
) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, along the last axis.

    The variance is the mean squared deviation. A float32 `x` may meet half weights and biases.

    >>> nd.layer_norm(nd.asarray([1.0, 5.0]), bias=nd.asarray([10.0, 20.0]), eps=0).tolist()
    [9.0, 21.0]
    """
    inputs = [x, *(each for each in (weight, bias) if each is not None)]
    attributes = as_real("layer_norm", "eps", eps), weight is not None
    return execute("layer_norm", _plan, inputs, attributes, out)


@variadic_rule
def _plan(
    op: str, out: Layout | None, given: Sequence[Layout], eps: float, has_weight: bool
) -> Plan:
    x, *parameters = given  # the weight and the bias, where there are any
    if eps < 0:
        raise ArgumentError(f"{op}: eps must not be negative, but is {eps}")
    if x.ndim == 0:
        raise ShapeError(f"{op}: x needs at least one axis")
    for name, parameter in zip(("weight", "bias")[not has_weight :], parameters, strict=False):
        if parameter.shape[-1:] != x.shape[-1:]:
            raise ShapeError(
                f"{op}: a {name} of shape {parameter.shape} does not match the last axis of x, "
                f"which has shape {x.shape}"
            )
    require_dtype(op, x.dtype, FLOATS)
    dtype = common_dtype(op, [each.dtype for each in (x, *parameters)], widen_halves=True)
    inputs = [x, *(each.broadcast_to(op, x.shape) for each in parameters)]
    attributes = real_word(eps), op == "layer_norm", has_weight, len(parameters) > has_weight
    return single(lib.NDV_OP_NORM, result_layout(op, out, x.shape, dtype), inputs, attributes)
