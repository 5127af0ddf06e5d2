"""Copies, casts and assignment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._dispatch import each, execute, holding
from .._dtypes import DType, is_castable
from .._errors import DTypeError
from .._graph.bytecode import compile_bytecode
from .._graph.expression import Node
from .._handle import (
    Handle,
    Tensor,
    as_operand,
    dtype_of,
    expose,
    from_python,
    leaf_types,
    locate,
    new_handle,
)
from .._layout import Layout, contiguous
from .._native import ffi, lib
from .._program import Plan, Rule, rule, single

_KIND_ORDER = {"b": 0, "u": 1, "i": 1, "f": 2}


@rule
def plan_copy(op: str, out: Layout | None, x: Layout, dtype: DType | None = None) -> Plan:
    """Into `out`, with broadcasting, or into a new tensor of `dtype`."""
    out = out or contiguous(x.shape, x.dtype if dtype is None else dtype)
    if out.dtype != x.dtype and not (is_castable(out.dtype) and is_castable(x.dtype)):
        raise DTypeError(f"{op}: there is no cast from {x.dtype} to {out.dtype}")
    source = x.stretched_for_assignment(op, out.shape)
    if out.dtype == x.dtype:
        return single(lib.NDV_OP_COPY, out, [source])
    code = compile_bytecode([Node("astype", (Node("input", (), x.dtype),), out.dtype)])
    return single(lib.NDV_OP_ELEMENTWISE, out, [source], code.words)


@rule
def _plan_assign(op: str, out: Layout, x: Layout) -> Plan:
    require_no_loss_of_kind(op, x.dtype, out.dtype)
    return plan_copy(op, out, x)


def require_no_loss_of_kind(op: str, source: DType, target: DType) -> None:
    if _KIND_ORDER.get(source.kind, 0) > _KIND_ORDER.get(target.kind, 2):
        raise DTypeError(f"{op}: cannot store {source} in {target}; convert with .astype()")


def assign(op: str, target: Handle, value: Any) -> None:
    """Broadcasts `value` into `target`, casting within a kind or from bool to int to float."""
    execute(op, _plan_assign, (_as_source(op, value, target._layout.dtype),), out=target)


def _as_source(op: str, value: Any, dtype: DType) -> Tensor:
    if isinstance(value, (Handle, np.ndarray)) or expose(value) is not None:
        return value
    # Python numbers go straight to the target's dtype; by way of float32 they would lose digits.
    for kind in leaf_types(value) if is_castable(dtype) else ():
        natural = _natural_dtype(kind)
        if natural.kind not in _KIND_ORDER:
            raise DTypeError(f"{op}: cannot store {value!r:.60} in {dtype}")
        require_no_loss_of_kind(op, natural, dtype)
    return from_python(value, dtype)


def _natural_dtype(leaf: type | DType) -> DType:
    if not isinstance(leaf, type):
        return leaf
    python = next((kind for kind in (bool, int, float) if issubclass(leaf, kind)), object)
    return np.dtype(python)


def as_assignable(op: str, value: Any, dtype: DType) -> Tensor:
    """`value` in `dtype`, by the rules of assignment."""
    source = as_operand(_as_source(op, value, dtype))
    require_no_loss_of_kind(op, dtype_of(source), dtype)
    if dtype_of(source) == dtype:
        return source
    return private_copy(op, source, dtype)


def private_copy(op: str, x: Tensor, dtype: DType) -> Handle:
    layout = contiguous(locate(x)[0].shape, dtype)
    copy: Handle = execute(op, plan_copy, (x,), out=new_handle(Handle, layout))
    return copy


def _address_range(x: Tensor) -> range:
    layout, pointer = locate(x)
    start = int(ffi.cast("uintptr_t", pointer))
    return range(*(start + edge for edge in layout.span()))


def execute_in_steps(
    op: str, rule: Rule, inputs: Sequence[Tensor], attributes: tuple[Any, ...], out: Tensor | None
) -> Any:
    """`execute` for a plan of several instructions.

    The library guards each instruction against overlap, but an early one could still overwrite what
    a later one reads.
    """
    if out is None:
        return execute(op, rule, inputs, attributes)
    written = [_address_range(as_operand(x)) for x in each(out)]

    def guarded(x: Tensor) -> Tensor:
        read = _address_range(x)
        endangered = any(read.start < span.stop and span.start < read.stop for span in written)
        return private_copy(op, x, dtype_of(x)) if endangered else x

    with holding(op, inputs, out):
        return execute(op, rule, [guarded(x) for x in inputs], attributes, out)
