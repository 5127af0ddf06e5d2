"""Running totals in the standard's form, and differences, which undo them."""

from __future__ import annotations

from typing import Any

from .._core.handle import Tensor
from .._core.layout import as_int, resolve_axis
from .._dispatch.conversion import as_operand
from .._dispatch.lists import with_lists_converted
from .._dispatch.scalars import as_scalar, is_scalar
from .._dtypes import DTypeLike, bool_
from .._errors import ArgumentError, ShapeError
from .._native import lib
from .._ops.concat import concat
from .._ops.reduce import scan
from .._typing import of_one
from .._view.creation import empty, full
from .composing import compose
from .dtypes import result_type


@of_one
def cumulative_sum(
    x: Tensor, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Any:
    """`cumsum`, which with `include_initial` starts from 0. Only a vector may go without an axis.

    >>> nd.cumulative_sum(nd.asarray([1, 2, 3]), include_initial=True).tolist()
    [0, 1, 3, 6]
    """
    return _running("cumulative_sum", lib.NDV_OP_CUMSUM, x, axis, dtype, include_initial)


@of_one
def cumulative_prod(
    x: Tensor, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Any:
    """`cumprod`, in the same form.

    >>> nd.cumulative_prod(nd.asarray([2, 3]), include_initial=True).tolist()
    [1, 2, 6]
    """
    return _running("cumulative_prod", lib.NDV_OP_CUMPROD, x, axis, dtype, include_initial)


def _running(
    op: str, opcode: int, x: Tensor, axis: int | None, dtype: DTypeLike, include_initial: bool
) -> Any:
    x = as_operand(x)
    if axis is None and x.ndim > 1:
        raise ShapeError(f"{op}: shape {x.shape} needs an axis")
    if not include_initial:
        return scan(op, opcode, x, axis, dtype, None)

    def body(x: Any) -> Any:
        x = x if x.ndim else x[None]
        along = resolve_axis(op, as_int(op, axis or 0), x.shape)
        before, shape = (slice(None),) * along, list(x.shape)
        shape[along] += 1
        totals = empty(shape, scan(op, opcode, x[:0], along, dtype, None).dtype, device=x.device)
        totals[*before, 0] = opcode == lib.NDV_OP_CUMPROD
        scan(op, opcode, x, along, dtype, totals[*before, 1:])
        return totals

    return compose(op, body, x)


@of_one
def diff(
    x: Tensor, n: int = 1, axis: int = -1, prepend: Tensor = None, append: Tensor = None
) -> Any:
    """Each entry along an axis less the one before it, n times over. For a mask, where it changes.

    `prepend` and `append` are first joined to the ends of x. A number stands for one entry.

    >>> nd.diff(nd.asarray([1, 4, 9]), prepend=0).tolist()
    [1, 3, 5]
    """
    if (n := as_int("diff", n, "n")) < 0:
        raise ArgumentError(f"diff: n cannot be negative, as {n} is")
    x = as_operand(x)
    along = resolve_axis("diff", as_int("diff", axis), x.shape)
    before, entry = (slice(None),) * along, (*x.shape[:along], 1, *x.shape[along + 1 :])
    given = (prepend, x, append) if n else (x,)
    parts = with_lists_converted("diff", [part for part in given if part is not None])

    def body(*views: Any) -> Any:
        whole = [part if part.ndim else part.broadcast_to(entry) for part in views]
        joined = concat(whole, along) if len(whole) > 1 or not n else whole[0]
        for _ in range(min(n, joined.shape[along] or 1)):
            later, earlier = joined[*before, 1:], joined[*before, :-1]
            joined = later != earlier if joined.dtype == bool_ else later - earlier
        return joined

    def as_tensor(part: Any) -> Tensor:
        """A frozen view has the least say in the kind of the result."""
        if not is_scalar(part):
            return part
        return full((), part, result_type(x, as_scalar(part)), device=x.device).freeze()

    return compose("diff", body, *map(as_tensor, parts))
