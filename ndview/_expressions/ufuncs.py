"""Which op a ufunc stands for. Eager, fused and compiled calls all ask here, so they agree."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._dtypes import NUMBERS, DType, bool_
from .._errors import DTypeError
from .nodes import OPS, working_dtype

_OPS = {np.fabs: "abs", np.rint: "round"} | {
    ufunc: op for op in OPS if isinstance(ufunc := getattr(np, op, None), np.ufunc)
}
_SCIPY_OPS = {"erf": "erf", "expit": "sigmoid"}  # by name, so that SciPy is not imported

#: To these, the dtype of a NumPy scalar says how wide the result must be.
_FOLLOW_SCALARS = (
    "hypot", "atan2", "logaddexp", "copysign", "nextafter",
    "bitwise_left_shift", "bitwise_right_shift", "logical_and", "logical_or", "logical_xor",
)  # fmt: skip


@functools.lru_cache(maxsize=1024, typed=True)
def op_of_ufunc(ufunc: Any, *kinds: DType | type) -> str | None:
    """The op that gives the ufunc's dtype and values, within rounding, for these operands.

    NumPy's ufuncs are found by identity, since with Numba anyone can make one and call it "log".
    """
    op = _OPS.get(ufunc) or _SCIPY_OPS.get(ufunc.__name__)
    if op is None:
        return None
    try:
        dtype = working_dtype(op, kinds)
    except DTypeError:
        return None
    if any(not isinstance(x, type) and x.kind == "f" for x in kinds):
        return op
    # Where a ufunc has no loop for integers it takes one for floats, as np.rint does.
    given = (bool_ if x is bool else x for x in kinds)
    loop = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    return op if loop[-1] == bool_ or loop[0] == dtype else None


def keeps_own_dtypes(ufunc: Any, dtypes: Sequence[DType]) -> bool:
    """Whether lists and NumPy's scalars have NumPy's dtypes beside tensors of these.

    Mostly they are weak, so that `np.float64(2) * view` is `view * 2`. But NumPy code counts on
    `np.int64(100) * pixels` to widen an integer that is narrow or unsigned, rather than wrap it.
    """
    return _OPS.get(ufunc) in _FOLLOW_SCALARS or not (NUMBERS | {bool_}).issuperset(dtypes)
