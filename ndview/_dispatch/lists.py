"""Lists of numbers as operands. Like a scalar, one takes the dtype of the tensors beside it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.handle import Constant, Tensor, array_pointer, dtype_of
from .._core.layout import MAX_RANK, contiguous
from .._dtypes import REALS, DType, bfloat16, float16, float64, promoted
from .._errors import RangeError
from .conversion import as_operand
from .python_data import from_python
from .scalars import as_scalar, held_scalar, is_scalar

LISTS = (list, tuple, range)


def _scalar_kinds(x: Any, depth: int = MAX_RANK) -> set[type]:
    """Which of bool, int and float nested lists hold. `object` stands for anything else."""
    if not isinstance(x, LISTS) or not depth:
        return {type(as_scalar(x)) if is_scalar(x) else object}
    kinds: set[type] = set(map(type, x[:1] if isinstance(x, range) else x))
    if kinds <= {bool, int, float}:
        return kinds
    return set().union(*(_scalar_kinds(item, depth - 1) for item in x))


def list_operand(op: str, x: Any, beside: Sequence[DType]) -> Tensor:
    """A list, in the dtype that its numbers would take as scalars. Anything else stays as it is."""
    if not (beside and isinstance(x, LISTS)):
        return x
    kinds = _scalar_kinds(x)
    if object in kinds or not REALS.issuperset(beside):
        return as_operand(x)
    dtype = promoted(op, [*beside, *kinds])
    is_half = dtype in (float16, bfloat16)
    try:
        array = from_python(x, float64 if dtype == float16 else dtype)
    except RangeError as error:
        raise RangeError(f"{op}: {error}") from None
    if not is_half:
        return array
    # The array has float64. Each value is rounded alone, to find any that would be lost.
    rounded = [held_scalar(op, value, dtype).pointer[0] for value in array.ravel().tolist()]
    bits = np.array(rounded, np.uint16)
    if dtype == float16:
        return bits.view(float16).reshape(array.shape)
    return Constant(contiguous(array.shape, dtype), array_pointer(bits), bits)


def with_lists_converted(op: str, values: Sequence[Any]) -> list[Any]:
    """`values`, with each list in the dtype of the tensors among them, if there are any."""
    for x in values:  # `any` would cost a small op a tenth of its time
        if isinstance(x, LISTS):
            break
    else:
        return list(values)
    tensors = [as_operand(x) for x in values if not (isinstance(x, LISTS) or is_scalar(x))]
    return [list_operand(op, x, [*map(dtype_of, tensors)]) for x in values]
