"""Adding into places that indices name, which may repeat."""

from __future__ import annotations

from typing import Any

from .._core.handle import Handle, Tensor
from .._core.layout import as_int
from .._dispatch.conversion import wrap
from .._dispatch.execute import as_target
from .._dispatch.indexing import as_index_tensor
from .._dispatch.python_data import from_python
from .._dtypes import float64, int64
from .._errors import ArgumentError, ShapeError
from .._ops.ordering import require_untraced
from .._typing import of_one
from .._view.creation import zeros
from .composing import compose


def add_at(x: Tensor, index: Any, values: Any) -> None:
    """`x[index] += values` as one atomic op, in which an index that is repeated adds each time.

    The values are cast as an assignment would, and are added in order. A bad index writes nothing.

    >>> totals = nd.zeros(3)
    >>> nd.add_at(totals, [0, 2, 0], [1.0, 2.0, 3.0])
    >>> totals.tolist()
    [4.0, 0.0, 2.0]
    """
    target = as_target("add_at", x)
    view: Any = target if isinstance(target, Handle) else wrap(target)
    view._add_at(index, values)


@of_one
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Any:
    """How often each of 0, 1, 2... comes in a vector of integers; or the sum of its `weights`.

    The counts are int64, and the sums float64.

    >>> nd.bincount(nd.asarray([0, 2, 0]), minlength=4).tolist()
    [2, 0, 1, 0]
    """
    op = "bincount"
    require_untraced(op)
    if (minlength := as_int(op, minlength, "minlength")) < 0:
        raise ArgumentError(f"{op}: minlength cannot be negative, as {minlength} is")

    def body(x: Any, amounts: Any = 1) -> Any:
        if x.ndim != 1 or getattr(amounts, "shape", x.shape) != x.shape:
            shapes = f"{x.shape} and {amounts.shape}" if weights is not None else x.shape
            raise ShapeError(f"{op}: takes a vector, and any weights of its length, not {shapes}")
        if x.size and (least := x.min().item()) < 0:
            raise ArgumentError(f"{op}: cannot count the negative value {least}")
        length = max(x.max().item() + 1 if x.size else 0, minlength)
        totals = zeros(length, int64 if weights is None else float64, device=x.device)
        totals._add_at(x.astype(int64) if x.dtype.kind == "b" else x, amounts)
        return totals

    if isinstance(weights, (list, tuple)):
        weights = from_python(weights, float64)
    return compose(op, body, as_index_tensor(x), *([] if weights is None else [weights]))
