"""`einsum`, and the products that are special cases of it.

Each gives a *label* to every axis of its operands and of its result. Axes with the same label run
together, and a label that the result lacks is summed over. Then

    subscripts.py   reads the labels from einsum's text
    order.py        chooses which two tensors to multiply at each step
    lowering.py     turns those steps into instructions, most of them matmuls
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._core.handle import Handle, Tensor
from ..._core.layout import (
    Layout,
    Shape,
    as_int,
    as_ints,
    broadcast_shapes,
    resolve_axes,
    resolve_axis,
)
from ..._core.program import Plan, rule, variadic_rule
from ..._dispatch.execute import execute
from ..._errors import DTypeError, ShapeError
from ..._typing import of_several
from .lowering import plan_contraction
from .subscripts import read_subscripts

MAX_OPERANDS = 64


def einsum(subscripts: str, *operands: Tensor, out: Tensor | None = None) -> Any:
    """A sum of products, in Einstein's notation as NumPy has it. The result is always new.

    It multiplies two tensors at a time, in a good order, and needs memory for those products.

    A letter that is repeated within an operand takes a diagonal, `...` stands for the axes that
    have no letter, and an axis of size 1 broadcasts. With no `->`, the result has `...` and then
    the letters that appear once, in ASCII order. If the result leaves out `...`, those axes are
    summed, as in PyTorch. Half types keep their partial results in float32.

    The order is the cheapest for up to five operands, and greedy for more. It decides the rounding,
    so it ignores the strides and the size of the batch: the result's first axis, its `...`, and any
    of its axes that two operands share. With three operands or more, resizing another axis may
    change the last bits.

    >>> nd.einsum("bi,ij,bj->b", nd.ones((2, 3)), nd.eye(3), nd.ones((2, 3))).tolist()
    [3.0, 3.0]
    """
    if not isinstance(subscripts, str):
        raise DTypeError(
            f"einsum: the subscripts come first, as a str such as 'ij,jk->ik', not as "
            f"{type(subscripts).__name__}"
        )
    return execute("einsum", _plan_einsum, operands, (subscripts,), out)


def tensordot(a: Tensor, b: Tensor, axes: Any = 2, *, out: Tensor | None = None) -> Any:
    """Sums products over pairs of axes. The result has the other axes of a, and then those of b.

    `axes` is (a's axes, b's axes), or a count n, for the last n of a and the first n of b.

    >>> nd.tensordot(nd.ones((2, 3, 4)), nd.ones((3, 5)), axes=(1, 0)).shape
    (2, 4, 5)
    """
    op = "tensordot"
    if not isinstance(axes, (tuple, list)):
        return execute(op, _plan_tensordot, (a, b), (as_int(op, axes, "axes"),), out)
    if len(axes) != 2:
        raise ShapeError(f"{op}: axes is a count, or a pair of a's axes and b's, not {axes}")
    pair = tuple(as_ints(op, x, "axes") for x in axes)
    return execute(op, _plan_tensordot, (a, b), (pair,), out)


@of_several
def vecdot(a: Tensor, b: Tensor, *, axis: int = -1, out: Tensor | None = None) -> Any:
    """The dot products of the vectors along an axis. The other axes broadcast.

    >>> nd.vecdot(nd.arange(6).reshape(2, 3), nd.asarray([1, 0, 1])).tolist()
    [2, 8]
    """
    return execute("vecdot", _plan_vecdot, (a, b), (as_int("vecdot", axis),), out)


def dot(a: Tensor, b: Tensor, out: Tensor | None, for_arrays: type[Handle]) -> Any:
    """NumPy's `dot`, for tensors that both have axes."""
    axes = (-1,), (-2 if b.ndim > 1 else -1,)
    return execute("dot", _plan_tensordot, (a, b), (axes,), out, for_arrays)


@variadic_rule
def _plan_einsum(op: str, out: Layout | None, inputs: Sequence[Layout], subscripts: str) -> Plan:
    if not 0 < len(inputs) <= MAX_OPERANDS:
        raise ShapeError(f"{op}: takes 1 to {MAX_OPERANDS} operands, not {len(inputs)}")
    labels, result = read_subscripts(subscripts, [x.shape for x in inputs])
    return plan_contraction(op, out, inputs, labels, result)


@rule
def _plan_tensordot(
    op: str, out: Layout | None, a: Layout, b: Layout, axes: int | tuple[Shape, Shape]
) -> Plan:
    if isinstance(axes, int):
        if not 0 <= axes <= min(a.ndim, b.ndim):
            raise ShapeError(f"{op}: cannot sum over {axes} axes of shapes {a.shape} and {b.shape}")
        axes = tuple(range(a.ndim - axes, a.ndim)), tuple(range(axes))
    of_a, of_b = resolve_axes(op, axes[0], a.shape), resolve_axes(op, axes[1], b.shape)
    if [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise ShapeError(
            f"{op}: axes {of_a} of shape {a.shape} do not match axes {of_b} of shape {b.shape}"
        )
    partners = dict(zip(of_b, of_a, strict=True))
    left = tuple(range(a.ndim))
    right = tuple(partners.get(axis, a.ndim + axis) for axis in range(b.ndim))
    result = tuple(label for label in left + right if label not in of_a)
    return plan_contraction(op, out, [a, b], [left, right], result)


@rule
def _plan_vecdot(op: str, out: Layout | None, a: Layout, b: Layout, axis: int) -> Plan:
    """The summed axis has the label 0, and the others count back from -1, as they broadcast."""
    labels, others, lengths = [], [], set()
    for x in a, b:
        place, rest = resolve_axis(op, axis, x.shape), range(1 - x.ndim, 0)
        labels.append((*rest[:place], 0, *rest[place:]))
        others.append(x.without([place]).shape)
        lengths.add(x.shape[place])
    if len(lengths) > 1:
        raise ShapeError(f"{op}: shapes {a.shape} and {b.shape} differ along axis {axis}")
    rank = len(broadcast_shapes(op, others, "batch shapes"))
    return plan_contraction(op, out, [a, b], labels, tuple(range(-rank, 0)))
