"""Copies, casts and assignment."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core.cuda.devices import Device
from .._core.cuda.memory import GpuStorage, download, upload
from .._core.handle import (
    Constant,
    H,
    Handle,
    Tensor,
    constant,
    device_of,
    dtype_of,
    locate,
    new_handle,
    running_eagerly,
    this_thread,
)
from .._core.layout import Layout, contiguous
from .._core.program import Instruction, Operand, Plan, copying, rule
from .._core.sharing import freeze
from .._dispatch.conversion import as_operand, expose, leaf_types, wrap
from .._dispatch.execute import execute, holding
from .._dispatch.python_data import from_python
from .._dispatch.scalars import scalar_rounder
from .._dtypes import FLOATS, DType, is_castable
from .._errors import DTypeError
from .._expressions.bytecode import compile_bytecode
from .._expressions.floats import TracedFloat, value_of, varying_operand
from .._expressions.nodes import Node
from .._native import lib

#: Assignment may cast to the same rank or a higher one: bool, then integers, then floats.
_KIND_ORDER = {"b": 0, "u": 1, "i": 1, "f": 2}
_NUMBERS_THAT_FIT: dict[str, tuple[type, ...]] = {"u": (int,), "i": (int,), "f": (int, float)}


@rule
def plan_copy(op: str, out: Layout | None, x: Layout, dtype: DType | None = None) -> Plan:
    """A copy or a cast of x: into `out`, with broadcasting, or into a new tensor of `dtype`."""
    out = out or contiguous(x.shape, x.dtype if dtype is None else dtype)
    source = x.stretched_for_assignment(op, out.shape)
    return Plan(1, [out], casting(op, Operand(1, out), Operand(0, source)))


def casting(op: str, target: Operand, source: Operand) -> Instruction:
    """Copies between operands of one shape, and converts if their dtypes differ."""
    old, new = source.layout.dtype, target.layout.dtype
    if old == new:
        return copying(target, source)
    if not (is_castable(old) and is_castable(new)):
        raise DTypeError(f"{op}: there is no cast from {old} to {new}")
    code = compile_bytecode([Node("astype", (Node("input", (), old),), new)])
    return Instruction(lib.NDV_OP_ELEMENTWISE, [target], [source], code.words)


@rule
def _plan_assign(op: str, out: Layout, x: Layout) -> Plan:
    require_no_loss_of_kind(op, x.dtype, out.dtype)
    return plan_copy(op, out, x)


def require_no_loss_of_kind(op: str, source: DType, target: DType) -> None:
    """Refuses floats into integers, and numbers into bool. Other dtypes are left to `plan_copy`."""
    if _KIND_ORDER.get(source.kind, 0) > _KIND_ORDER.get(target.kind, 2):
        raise DTypeError(f"{op}: cannot store {source} in {target}; convert with .astype()")


def assign(op: str, target: Handle, value: Any) -> None:
    """Broadcasts `value` into `target`, casting within a kind or from bool to int to float."""
    execute(op, _plan_assign, (_as_source(op, value, target._layout.dtype),), out=target)


def _as_source(op: str, value: Any, dtype: DType) -> Tensor:
    """A tensor as it is, or Python data as a constant for a target of `dtype`."""
    if isinstance(value, (Handle, np.ndarray)) or expose(value) is not None:
        return value
    may_vary = type(value) is TracedFloat and dtype in FLOATS
    if may_vary and (varying := varying_operand(value, scalar_rounder(float, dtype))):
        return varying
    value = value_of(value)
    own: type = type(value)
    fits = own in _NUMBERS_THAT_FIT.get(dtype.kind, ()) and is_castable(dtype)
    if fits and (rounded := scalar_rounder(own, dtype)(value)):  # a shortcut, for one number
        return rounded
    # Python numbers go straight to the target's dtype; by way of float32 they would lose digits.
    for kind in leaf_types(value) if is_castable(dtype) else ():
        natural = _natural_dtype(kind)
        if natural.kind not in _KIND_ORDER:
            raise DTypeError(f"{op}: cannot store {value!r:.60} in {dtype}")
        require_no_loss_of_kind(op, natural, dtype)
    return constant(from_python(value, dtype))


def _natural_dtype(leaf: type | DType) -> DType:
    """The dtype of an entry of `leaf_types`. It is `object` for anything but a number."""
    if not isinstance(leaf, type):
        return leaf
    for kind in (bool, int, float):
        if issubclass(leaf, kind):
            return np.dtype(kind)
    return np.dtype(object)


def as_assignable(op: str, value: Any, dtype: DType) -> Tensor:
    """`value` as an operand that may be assigned to `dtype`. A tensor keeps its own dtype."""
    source = as_operand(_as_source(op, value, dtype))
    require_no_loss_of_kind(op, dtype_of(source), dtype)
    if type(source) is Constant and dtype_of(source) != dtype:
        with running_eagerly():
            return constant(private_copy(op, source, dtype))
    return source


def private_copy(op: str, x: Tensor, dtype: DType) -> Handle:
    """A contiguous copy on x's device, as a bare handle, for use within one op."""
    return copy_to(op, Handle, x, dtype, device_of(x))


def copy_to(op: str, cls: type[H], x: Tensor, dtype: DType, device: Device) -> H:
    """A contiguous copy for this thread. Between devices, it goes as one block through the host."""
    layout, source = locate(x)[0], device_of(x)
    copy = new_handle(cls, contiguous(layout.shape, dtype), device=device)
    if source == device:
        execute(op, plan_copy, (x,), out=copy)
        return copy
    x._check_thread(op)
    if source is not None and device is not None:
        x = copy_to(op, Handle, x, dtype, None)
    elif layout.dtype != dtype or not layout.is_contiguous():
        x = private_copy(op, x, dtype)
    if this_thread.recorder:
        this_thread.recorder.record(op, plan_copy(op, copy._layout, locate(x)[0]), [x], [copy])
        return copy
    x._check_readable(op)
    with holding(op, [x], None):
        move, storage = (download, x._storage) if device is None else (upload, copy._storage)
        assert isinstance(storage, GpuStorage)
        move(op, storage, copy._pointer, locate(x)[1], copy._layout.nbytes)
    return copy


def constant_on_gpu(op: str, x: Tensor, device: int) -> Handle:
    """A frozen copy for any thread, which like a constant has no say in a result's kind."""
    with running_eagerly():
        copy = copy_to(op, Handle, x if isinstance(x, Handle) else wrap(x), dtype_of(x), device)
        freeze(copy)
    copy._owner = None
    return copy
