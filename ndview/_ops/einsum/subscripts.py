"""Reads einsum's subscripts, and checks them against the operands' shapes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from ..._core.layout import Shape
from ..._errors import ShapeError

#: One for each axis. A letter's label is its code. The axes under `...` count back from -1, so that
#: those which broadcast together have the same label.
Labels: TypeAlias = tuple[int, ...]

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def read_subscripts(subscripts: str, shapes: Sequence[Shape]) -> tuple[list[Labels], Labels]:
    """The labels of each operand, and those of the result."""
    try:
        inputs, arrow, output = "".join(subscripts.split()).partition("->")
        terms = inputs.split(",")
        if len(terms) != len(shapes):
            raise ShapeError(f"they describe {len(terms)} operands, not {len(shapes)}")
        labels = [_operand_labels(term, shape) for term, shape in zip(terms, shapes, strict=True)]
        _check_extents(labels, shapes)
        counts = Counter(label for term in labels for label in term)
        return labels, _result_labels(output, counts) if arrow else _implied_labels(counts)
    except ShapeError as error:
        given = ", ".join(map(str, shapes))
        raise ShapeError(f"einsum: subscripts {subscripts!r:.200} on {given}: {error}") from None


def _labels(term: str, dotted_axes: int) -> Labels:
    if not (match := _TERM.fullmatch(term)):
        raise ShapeError(f"{term!r:.60} is not made of letters and at most one '...'")
    before, dots, after = match.groups()
    return (*map(ord, before), *range(-dotted_axes if dots else 0, 0), *map(ord, after))


def _operand_labels(term: str, shape: Shape) -> Labels:
    labels = _labels(term, len(shape) - len(term.replace("...", "")))
    if len(labels) != len(shape):
        raise ShapeError(
            f"{term!r:.60} names {len(labels)} axes, but shape {shape} has {len(shape)}"
        )
    return labels


def _check_extents(labels: Sequence[Labels], shapes: Sequence[Shape]) -> None:
    """A size of 1 broadcasts between operands, but not along a diagonal within one."""
    overall: dict[int, int] = {}
    for term, shape in zip(labels, shapes, strict=True):
        own: dict[int, int] = {}
        for label, extent in zip(term, shape, strict=True):
            other = own.setdefault(label, extent)
            if other == extent != 1:
                other = overall.setdefault(label, extent)
            if other != extent:
                name = repr(chr(label)) if label > 0 else "an axis under '...'"
                raise ShapeError(f"{name} has the sizes {other} and {extent}")


def _result_labels(term: str, counts: Counter[int]) -> Labels:
    """As in PyTorch, the axes under `...` are summed if the result leaves it out."""
    labels = _labels(term, sum(label < 0 for label in counts))
    for label, count in Counter(labels).items():
        if label not in counts:
            raise ShapeError(f"the result's {chr(label)!r} is in no operand")
        if count > 1:
            raise ShapeError(f"the result names {chr(label)!r} more than once")
    return labels


def _implied_labels(counts: Counter[int]) -> Labels:
    """With no `->`, the result has `...`, and then the letters used once, in ASCII order."""
    return tuple(sorted(label for label, count in counts.items() if label < 0 or count == 1))
