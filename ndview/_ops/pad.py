"""Adding borders to a tensor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from .._core.handle import Tensor, dtype_of, zero
from .._core.layout import Layout, Shape, as_int, layout_of, resolve_axis
from .._core.program import Instruction, Operand, Plan, copying, overlap_check, result_layout, rule
from .._dispatch.conversion import as_operand
from .._dtypes import common_dtype
from .._errors import ArgumentError, ShapeError
from .._typing import of_one
from .copy import as_assignable
from .overlap import execute_in_steps

#: For each axis, the entries to add before it and after it.
Widths: TypeAlias = tuple[tuple[int, int], ...]

_MODES = ("constant", "edge", "reflect", "wrap")
_X, _VALUES, _RESULT = range(3)  # the slots


@of_one
def pad(
    x: Tensor,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
    out: Tensor | None = None,
) -> Any:
    """x with borders: a "constant", its "edge", its image ("reflect") or its far side ("wrap").

    `pad_width` is a (before, after) pair for each axis, one pair or one width for them all, or a
    dict from some axes to theirs. `constant_values` is a value, a pair, or a pair for each axis.

    >>> nd.pad(nd.asarray([1, 2, 3]), (2, 1), "reflect").tolist()
    [3, 2, 1, 2, 3, 2]
    """
    x = as_operand(x)
    if not isinstance(mode, str) or mode not in _MODES:
        raise ArgumentError(f"pad: mode is 'constant', 'edge', 'reflect' or 'wrap', not {mode!r}")
    if type(constant_values) is int and not constant_values:
        values = zero(dtype_of(x))
    elif mode == "constant":
        values = as_assignable("pad", constant_values, dtype_of(x))
    else:
        raise ArgumentError(f"pad: mode {mode!r} takes no constant_values")
    return execute_in_steps("pad", _plan, [x, values], (_widths(pad_width, x.shape), mode), out)


def _widths(pad_width: Any, shape: Shape) -> Widths:
    pairs = np.zeros((len(shape), 2), object)
    for axis, widths in pad_width.items() if isinstance(pad_width, dict) else [(..., pad_width)]:
        place = axis if axis is ... else resolve_axis("pad", as_int("pad", axis), shape)
        try:
            pairs[place] = np.asarray(widths, object)
        except ValueError:
            raise ShapeError(
                f"pad: pad_width {pad_width} is not a (before, after) pair for each axis of shape "
                f"{shape}"
            ) from None
    return tuple((_width(before), _width(after)) for before, after in pairs.tolist())


def _width(value: Any) -> int:
    if (width := as_int("pad", value, "a width")) < 0:
        raise ShapeError(f"pad: a width cannot be negative, as {width} is; slice to crop")
    return width


@rule
def _plan(
    op: str, out: Layout | None, x: Layout, values: Layout, widths: Widths, mode: str
) -> Plan:
    """Copies x into the middle of the result, and then fills the borders of one axis after another.

    A border spans those of the axes before it, which fills the corners as NumPy does.
    """
    dtype = common_dtype(op, [x.dtype, values.dtype])
    values = values.broadcast_to(f"{op}: constant_values", (x.ndim, 2))
    shape = tuple(extent + sum(pair) for extent, pair in zip(x.shape, widths, strict=True))
    result = Operand(_RESULT, result_layout(op, out, shape, dtype))

    def padded_up_to(axis: int) -> Operand:
        """The result, less the borders from `axis` on."""
        part = result
        for later in range(axis, x.ndim):
            part = part.along(later, widths[later][0], x.shape[later])
        return part

    steps = [overlap_check([result]), copying(padded_up_to(0), Operand(_X, x))]
    for axis, (before, after) in enumerate(widths):
        part, extent = padded_up_to(axis + 1), x.shape[axis]
        if mode != "constant" and not extent and before + after:
            raise ShapeError(
                f"{op}: axis {axis} of shape {x.shape} has no entries to {mode}-pad with"
            )
        if mode == "reflect" and extent > 1:
            steps += _reflections(part, axis, before, before + extent)
            continue
        if mode == "wrap":
            steps += _repetitions(part, axis, before, before + extent)
            continue
        for side, (start, edge) in enumerate([(0, before), (before + extent, before + extent - 1)]):
            border = part.along(axis, start, width := widths[axis][side])
            if mode == "constant":
                everywhere = layout_of(border.layout.shape, (0,) * x.ndim, dtype)
                offset = axis * values.strides[0] + side * values.strides[1]
                steps.append(copying(border, Operand(_VALUES, everywhere, offset)))
            else:
                steps.append(copying(border, part.along(axis, edge, width, 0)))
    return Plan(_RESULT, [result.layout], *(s for s in steps if s.outputs[0].layout.size))


def _reflections(part: Operand, axis: int, start: int, stop: int) -> Iterator[Instruction]:
    """Fills an axis by mirroring its entries `start` to `stop` outwards.

    A border wider than x takes several copies, each of which mirrors all that its side has so far.
    So to the right, `abc` becomes `abcba`, and then `abcbabcba`.
    """
    left, right = start, stop
    while count := min(left, stop - left - 1):
        yield copying(
            part.along(axis, left - count, count), part.along(axis, left + count, count, -1)
        )
        left -= count
    while count := min(part.layout.shape[axis] - right, right - start - 1):
        yield copying(part.along(axis, right, count), part.along(axis, right - 2, count, -1))
        right += count


def _repetitions(part: Operand, axis: int, start: int, stop: int) -> Iterator[Instruction]:
    """Fills an axis by repeating its entries `start` to `stop`. Each copy doubles its side."""
    left, right = start, stop
    while count := min(left, stop - left):
        yield copying(part.along(axis, left - count, count), part.along(axis, stop - count, count))
        left -= count
    while count := min(part.layout.shape[axis] - right, right - start):
        yield copying(part.along(axis, right, count), part.along(axis, start, count))
        right += count
