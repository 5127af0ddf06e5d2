"""The parts of complex numbers, which a view can store but not compute on."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core.handle import Tensor
from .._dispatch.conversion import as_operand
from .._ops.elementwise import apply
from .._typing import of_one
from .._view.creation import zeros_like


def _part(x: Tensor, which: int) -> Tensor:
    return x[..., None].view(np.finfo(x.dtype).dtype)[..., which]


def _is_complex(x: Tensor) -> bool:
    return getattr(getattr(x, "dtype", None), "kind", None) == "c"


@of_one
def real(x: Tensor, *, out: Tensor | None = None) -> Any:
    """A copy of the real part, which for a real dtype is all of x.

    >>> nd.real(nd.asarray([1 + 2j])).tolist()
    [1.0]
    """
    return apply("positive", [_part(as_operand(x), 0) if _is_complex(x) else x], out)


@of_one
def imag(x: Tensor) -> Any:
    """A copy of the imaginary part, which for a real dtype is zeros.

    >>> nd.imag(nd.asarray([1 + 2j])).tolist()
    [2.0]
    """
    return apply("positive", [_part(as_operand(x), 1)]) if _is_complex(x) else zeros_like(x)
