"""The distinct values of a tensor, and membership. To these -0.0 equals 0.0, and NaN nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from .._core.handle import Tensor, dtype_of, this_thread
from .._dispatch.conversion import as_operand
from .._dispatch.lists import with_lists_converted
from .._dispatch.scalars import is_scalar
from .._dtypes import INTEGERS, REALS, bool_, int64, promoted, require_dtype, uint64
from .._errors import RangeError
from .._ops import elementwise, ordering, reduce
from .._ops.concat import concat
from .._ops.fuse import fuse
from .._ops.gather import take
from .._typing import of_one
from .._view.creation import empty, full, ones, zeros
from .composing import compose
from .running import diff

_FIT_INT64 = INTEGERS - {uint64} | {bool_}
_LONGEST_TABLE = 16 << 20


class UniqueAll(NamedTuple):
    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCounts(NamedTuple):
    values: Any
    counts: Any


class UniqueInverse(NamedTuple):
    values: Any
    inverse_indices: Any


def _unique(op: str, x: Tensor, body: Callable[[Any], Any]) -> Any:
    ordering.require_untraced(op)
    require_dtype(op, dtype_of(x := as_operand(x)), REALS)
    return compose(op, body, x)


def _starts_a_run(ordered: Any) -> Any:
    mask = ones(ordered.shape, bool_, device=ordered.device)
    elementwise.not_equal(ordered[1:], ordered[:-1], out=mask[1:])
    return mask


def _runs(ordered: Any, is_start: Any) -> tuple[Any, Any]:
    """Where each run of equal values starts, and its length."""
    (starts,) = ordering.nonzero(is_start)
    return starts, diff(concat([starts, full(1, ordered.size, device=ordered.device)]))


def _all_of(x: Any) -> UniqueAll:
    flat = x.reshape(-1)
    order = ordering.argsort(flat)
    ordered = flat[order]
    starts, counts = _runs(ordered, is_start := _starts_a_run(ordered))
    inverse = empty(x.size, int64, device=x.device)
    inverse[order] = reduce.cumsum(is_start) - 1
    return UniqueAll(ordered[starts], order[starts], inverse.reshape(x.shape), counts)


@of_one
def unique_values(x: Tensor) -> Any:
    """The distinct elements, in ascending order.

    >>> nd.unique_values(nd.asarray([3, 1, 3])).tolist()
    [1, 3]
    """

    def body(x: Any) -> Any:
        ordered = ordering.sort(x, None)
        return ordered[_starts_a_run(ordered)]

    return _unique("unique_values", x, body)


def unique_counts(x: Tensor) -> UniqueCounts:
    """The distinct `values`, and their `counts`.

    >>> nd.unique_counts(nd.asarray([3, 1, 3])).counts.tolist()
    [1, 2]
    """

    def body(x: Any) -> UniqueCounts:
        ordered = ordering.sort(x, None)
        starts, counts = _runs(ordered, _starts_a_run(ordered))
        return UniqueCounts(ordered[starts], counts)

    return UniqueCounts._make(_unique("unique_counts", x, body))


def unique_inverse(x: Tensor) -> UniqueInverse:
    """The distinct `values`, and the `inverse_indices` into them that give x again.

    >>> nd.unique_inverse(nd.asarray([3, 1, 3])).inverse_indices.tolist()
    [1, 0, 1]
    """
    values, _, inverse_indices, _ = _unique("unique_inverse", x, _all_of)
    return UniqueInverse(values, inverse_indices)


def unique_all(x: Tensor) -> UniqueAll:
    """All of those, and the `indices` at which each value first comes, in row-major order.

    >>> nd.unique_all(nd.asarray([3, 1, 3])).indices.tolist()
    [1, 0]
    """
    return UniqueAll._make(_unique("unique_all", x, _all_of))


def isin(x1: Tensor, x2: Tensor, /, *, invert: bool = False) -> Any:
    """Whether each element of x1 is anywhere in x2.

    >>> nd.isin(nd.arange(4), [3, 1]).tolist()
    [False, True, False, True]
    """
    with contextlib.suppress(RangeError):  # a number that the other dtype lacks just never matches
        x1, x2 = with_lists_converted("isin", [x1, x2])
    if is_scalar(x2):
        return (elementwise.not_equal if invert else elementwise.equal)(x1, x2)
    if is_scalar(x1):
        is_member = reduce.any(elementwise.equal(x1, x2))
        return elementwise.logical_not(is_member) if invert else is_member

    def body(x: Any, members: Any) -> Any:
        if not members.size:
            return (ones if invert else zeros)(x.shape, bool_, device=x.device)
        if {x.dtype, members.dtype} <= _FIT_INT64 and not this_thread.recorder:
            least, most = int(members.min()), int(members.max())
            if most - least < min(_LONGEST_TABLE, 8 * (x.size + members.size)):
                return _looked_up(x, members, least, most, invert)
        dtype = promoted("isin", [x.dtype, members.dtype])
        if dtype not in INTEGERS and {x.dtype, members.dtype} <= INTEGERS:
            dtype = uint64  # as keys for the search, since float64 would merge neighbours
        keys = ordering.sort(members if members.dtype == dtype else members.astype(dtype), None)
        places = ordering.searchsorted(keys, x if x.dtype == dtype else x.astype(dtype))
        nearest = take(keys, elementwise.minimum(places, keys.size - 1))
        nearest = nearest if members.dtype == dtype else nearest.astype(members.dtype)
        return nearest != x if invert else nearest == x

    return compose("isin", body, x1, x2)


def _looked_up(x: Any, members: Any, least: int, most: int, invert: bool) -> Any:
    """`isin` by a table: an entry for each integer in the members' range, and a last one."""
    table = full(most - least + 2, invert, device=x.device)
    table[_places(members, least, most).reshape(-1)] = not invert
    return take(table, _places(x, least, most))


@fuse
def _places(x: Any, least: int, most: int) -> Any:
    wide = x.astype(int64)
    return elementwise.where((wide >= least) & (wide <= most), wide - least, -1)
