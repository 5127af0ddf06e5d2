"""The rule for the kind of a result: a LocalView, a SharedView or an ndarray."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from .._core.handle import Handle, Tensor
from .._core.storage import FROZEN

_ARRAY = np.ndarray


def kind_of_result(
    inputs: Iterable[Tensor], for_arrays: type[Handle] | None = None
) -> type[Handle] | None:
    """The class of a new result, or None for an ndarray. The first of these among the inputs wins:

    1. a LocalView gives a LocalView;
    2. a SharedView that is not frozen gives a SharedView;
    3. an ndarray gives `for_arrays`;
    4. a frozen SharedView gives a SharedView.

    A view's methods and operators pass LocalView as `for_arrays`, so that they always give a view.
    Functions, compiled ones included, pass None. Constants that ndview made itself have no say.
    """
    shared = frozen = None
    has_array = False
    for x in inputs:
        if not isinstance(x, Handle):
            has_array = has_array or type(x) is _ARRAY
        elif x._owner is not None:
            return type(x)
        elif x._storage.state is not FROZEN:
            shared = x
        elif type(x) is not Handle:  # a bare handle is a constant on a GPU
            frozen = x
    if shared is not None:
        return type(shared)
    return for_arrays if has_array or frozen is None else type(frozen)
