"""`elementwise`, which applies a Python function, a C function or a fused one to each element."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._core.handle import (
    Handle,
    Tensor,
    constant,
    dtype_of,
    locate,
    make_handle,
    new_handle,
    require_host,
    this_thread,
)
from .._core.layout import Layout, Shape, broadcast_shapes, contiguous
from .._core.program import Instruction, Operand, Plan, result_layout, single, variadic_rule
from .._dispatch.c_functions import c_address
from .._dispatch.conversion import as_operand
from .._dispatch.execute import execute, holding
from .._dispatch.scalars import as_scalar, is_scalar, scalar_operand
from .._dtypes import (
    DType,
    DTypeLike,
    as_dtype,
    common_dtype,
)
from .._errors import ArgumentError, DTypeError, TraceError
from .._native import lib
from .copy import assign
from .fuse import Fused
from .snapshots import values

_OP = "elementwise"
_SLOW_FROM_ELEMENTS = 100_000
_CHUNK = 4096  # results that are held as Python objects at once


def elementwise(f: Any, *inputs: Tensor, dtype: DTypeLike = None, out: Tensor | None = None) -> Any:
    """Calls `f` with one value from each input, for each element of their broadcast shape.

    `f` is any Python callable, which is called in row-major order; or a C function `T f(T, ...)`
    from cffi, ctypes or Numba; or a fused function. `dtype` defaults to that of `out`, or else
    of the inputs.

    >>> nd.elementwise(lambda n: n // 2 if n % 2 == 0 else 3 * n + 1, nd.asarray([6, 7])).tolist()
    [3, 22]
    """
    if not inputs:
        raise ArgumentError(f"{_OP}: needs at least one input")
    operands: list[Any] = [as_scalar(x) if is_scalar(x) else as_operand(x) for x in inputs]
    tensors = [x for x in operands if not is_scalar(x)] or [as_operand(operands[0])]
    if dtype is not None:
        wanted = as_dtype(dtype)
    elif out is not None:
        wanted = dtype_of(as_operand(out))
    else:
        wanted = common_dtype(_OP, list(map(dtype_of, tensors)))
    shape = broadcast_shapes(_OP, [x.shape for x in tensors])
    if isinstance(f, Fused):
        return f._with_result_dtype(wanted)(*(_broadcast(x, shape) for x in operands), out=out)
    if (address := c_address(_OP, f, wanted, len(inputs))) is not None:
        operands = [scalar_operand(_OP, x, wanted) if is_scalar(x) else x for x in operands]
        if this_thread.recorder:
            this_thread.recorder.kept.append(f)
        return execute(_OP, _plan_call, operands, (wanted, address), out)
    if not callable(f):
        raise DTypeError(f"{_OP}: f must be a function, not {type(f).__name__}")
    if this_thread.recorder:
        raise TraceError(f"{_OP}: a Python function cannot be compiled; see ndview.fuse")
    for x in (*tensors, out):
        require_host(f"{_OP} with a Python function", x)
    if out is not None:
        result_layout(_OP, locate(as_operand(out))[0], shape, wanted)  # refused before any call
    # The results go to new memory first, so that `out` is unchanged if `f` raises.
    with holding(_OP, tensors, out):
        results = _call_each(f, operands, shape, wanted)
        return execute(_OP, _plan_copy_of_last, [*tensors, constant(results)], (), out)


def _broadcast(x: Any, shape: Shape) -> Any:
    if is_scalar(x) or x.shape == shape:
        return x
    return np.broadcast_to(x, shape) if isinstance(x, np.ndarray) else x.broadcast_to(shape)


def _elements(x: Any, shape: Shape) -> Iterator[Any]:
    """In row-major order. Numbers come as Python's, and records and dates as NumPy's scalars."""
    if is_scalar(x):
        return itertools.repeat(x, math.prod(shape))
    array = values(_OP, x)
    flat = np.broadcast_to(array, shape).flat
    return map(np.generic.item, flat) if array.dtype.kind in "biufc" else flat


def _call_each(
    f: Callable[..., Any], operands: Sequence[Any], shape: Shape, dtype: DType
) -> Handle:
    results = new_handle(Handle, contiguous(shape, dtype))
    count = math.prod(shape)
    if count >= _SLOW_FROM_ELEMENTS:
        warnings.warn(
            f"{_OP}: {count:,} calls of a Python function are slow; see ndview.fuse",
            RuntimeWarning,
            stacklevel=3,
        )
    arguments = zip(*[_elements(x, shape) for x in operands], strict=True)
    for start in range(0, count, _CHUNK):
        chunk = [f(*each) for each in itertools.islice(arguments, _CHUNK)]
        pointer = results._pointer + start * dtype.itemsize
        layout = contiguous((len(chunk),), dtype)
        assign(_OP, make_handle(Handle, results._storage, pointer, layout, None), chunk)
    return results


@variadic_rule
def _plan_copy_of_last(op: str, out: Layout | None, inputs: Sequence[Layout]) -> Plan:
    """The other inputs are passed only so that they decide the kind of the result."""
    source = Operand(len(inputs) - 1, inputs[-1])
    result = result_layout(op, out, source.layout.shape, source.layout.dtype)
    copy = Instruction(lib.NDV_OP_COPY, [Operand(len(inputs), result)], [source])
    return Plan(len(inputs), [result], copy)


@variadic_rule
def _plan_call(
    op: str, out: Layout | None, inputs: Sequence[Layout], dtype: DType, address: int
) -> Plan:
    """Calls the C function at `address`."""
    common_dtype(op, [dtype, *(x.dtype for x in inputs)])
    shape = broadcast_shapes(op, [x.shape for x in inputs])
    sources = [x.broadcast_to(op, shape) for x in inputs]
    return single(lib.NDV_OP_CALL, result_layout(op, out, shape, dtype), sources, [address])
