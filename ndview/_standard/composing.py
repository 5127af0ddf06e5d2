"""Makes a function of several ops on views act as one op on any tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core.handle import Handle, Tensor, this_thread
from .._dispatch.conversion import as_operand, wrap
from .._dispatch.execute import holding
from .._dispatch.kinds import kind_of_result
from .._view.views import SharedView


def compose(op: str, body: Callable[..., Any], *tensors: Tensor) -> Any:
    """Calls `body` on views of the tensors, under their locks.

    It returns a new view or a tuple of them, which here get the kind that an op would give.
    """
    operands = [as_operand(x) for x in tensors]
    kind = kind_of_result(operands)
    with holding(op, operands, None):
        returned = body(*[x if isinstance(x, Handle) else wrap(x) for x in operands])

    def of_its_kind(view: Any) -> Any:
        if this_thread.recorder:
            return view
        if kind is None:
            return view.numpy() if view.device == "cpu" else view
        return view.share() if kind is SharedView else view

    if not isinstance(returned, tuple):
        return of_its_kind(returned)
    return getattr(returned, "_make", tuple)(map(of_its_kind, returned))
