"""Copies, casts and assignment."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._dispatch import execute
from .._dtypes import DType, is_castable
from .._errors import DTypeError
from .._handle import Handle, Tensor, expose, from_python
from .._layout import Layout, contiguous
from .._native import lib
from .._program import Instruction, Operand, Plan, rule

_KIND_ORDER = {"b": 0, "u": 1, "i": 1, "f": 2}


@rule
def plan_copy(op: str, out: Layout | None, x: Layout, dtype: DType | None = None) -> Plan:
    """Into `out`, with broadcasting, or into a new tensor of `dtype`."""
    out = out or contiguous(x.shape, x.dtype if dtype is None else dtype)
    if out.dtype != x.dtype and not (is_castable(out.dtype) and is_castable(x.dtype)):
        raise DTypeError(f"{op}: there is no cast from {x.dtype} to {out.dtype}")
    while x.ndim > out.ndim and x.shape[0] == 1:
        x = x.without([0])
    source = Operand(0, x.broadcast_to(op, out.shape))
    return Plan(op, 1, out, Instruction(lib.NDV_OP_COPY, [Operand(1, out)], [source]))


@rule
def _plan_assign(op: str, out: Layout, x: Layout) -> Plan:
    _require_no_loss_of_kind(op, x.dtype, out.dtype)
    return plan_copy(op, out, x)


def _require_no_loss_of_kind(op: str, source: DType, target: DType) -> None:
    if _KIND_ORDER.get(source.kind, 0) > _KIND_ORDER.get(target.kind, 2):
        raise DTypeError(f"{op}: cannot store {source} in {target}; convert with .astype()")


def assign(op: str, target: Handle, value: Any) -> None:
    """Broadcasts `value` into `target`. It may cast within a kind, or up from bool to int to float."""
    execute(op, _plan_assign, (_as_source(op, value, target._layout.dtype),), out=target)


def _as_source(op: str, value: Any, dtype: DType) -> Tensor:
    if isinstance(value, (Handle, np.ndarray)) or expose(value) is not None:
        return value
    # Python numbers go straight to the target's dtype; by way of float32 they would lose digits.
    if is_castable(dtype):
        natural = from_python(value) if type(value) is not int else from_python(0)
        if natural.dtype.kind not in _KIND_ORDER:
            raise DTypeError(f"{op}: cannot store {value!r:.60} in {dtype}")
        if natural.size:
            _require_no_loss_of_kind(op, natural.dtype, dtype)
    return from_python(value.item() if isinstance(value, np.integer) else value, dtype)
