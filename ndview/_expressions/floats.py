"""The float arguments of a compiled function, which each call reads anew.

Tracing passes a stand-in for each. Elementwise ops take that as an operand which varies, and
arithmetic among numbers is redone at each call. Anything else gets the real value, which *pins* the
argument: from then on its value is part of the signature.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._core.handle import Constant, Handle, this_thread
from .._dispatch.scalars import Rounder

#: Takes some numbers of a call, and gives another, or an operand.
Compute: TypeAlias = Callable[[list[Any]], Any]

#: A function, and for each of its arguments a place among a call's numbers, or else a fixed value.
_Formula: TypeAlias = tuple[Compute, list[tuple[int | None, Any]]]


class Floats:
    """Those of one trace. A call's numbers are its `count` floats, and then those derived."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.pinned: set[int] = set()
        self.derived: list[_Formula] = []
        self.operands: dict[Constant, _Formula] = {}  # each has its value in the traced call

    def stand_in(self, place: int, example: float) -> TracedFloat:
        return TracedFloat(self, frozenset([place]), place, example)

    def operands_for(
        self, floats: list[float], wanted: Iterable[Constant]
    ) -> list[Constant] | None:
        """What a call passes in place of the `wanted` operands. None if it needs another trace."""
        numbers, operands = floats.copy(), []
        try:
            for formula in self.derived:
                numbers.append(_evaluate(formula, numbers))
        except ArithmeticError:  # which the function may catch
            return None
        for each in wanted:  # a comprehension would cost a call
            operands.append(_evaluate(self.operands[each], numbers))
        return operands if all(operands) else None


def _evaluate(formula: _Formula, numbers: list[Any]) -> Any:
    compute, sources = formula
    arguments = []
    for place, fixed in sources:
        arguments.append(fixed if place is None else numbers[place])
    return compute(arguments)


def _formula(compute: Compute, numbers: Sequence[Any]) -> _Formula:
    return compute, [(x._place, None) if type(x) is TracedFloat else (None, x) for x in numbers]


def _method(function: Callable[..., Any], reflected: bool = False, pins: bool = False) -> Any:
    def method(self: TracedFloat, *others: Any, **options: Any) -> Any:
        if any(isinstance(x, Handle) for x in others):
            return NotImplemented
        operands, floats = [*others, self] if reflected else [self, *others], self._floats
        is_followed = all(type(x) in (int, float) or self._is_beside(x) for x in others)
        if not pins and is_followed and this_thread.recorder:
            sources = [x._sources for x in operands if type(x) is TracedFloat]
            with contextlib.suppress(ArithmeticError):
                example = function(*map(example_of, operands))
                floats.derived.append(_formula(lambda numbers: function(*numbers), operands))
                place = floats.count + len(floats.derived) - 1
                return TracedFloat(floats, frozenset().union(*sources), place, example)
        return function(*map(value_of, operands), **options)

    return method


class TracedFloat:
    __slots__ = ("_example", "_floats", "_place", "_sources")

    def __init__(self, floats: Floats, sources: frozenset[int], place: int, example: float) -> None:
        self._floats = floats
        self._sources = sources  # the places of the arguments that it comes from
        self._place = place
        self._example = example

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` takes it for a float. A real subclass would let C read the value unseen."""
        return type(self._example)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(value_of(self), name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(x, Handle) for x in inputs):
            return NotImplemented
        return getattr(ufunc, method)(*map(value_of, inputs), **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if any(issubclass(kind, Handle) for kind in types):
            return NotImplemented
        named = {name: value_of(x) for name, x in options.items()}
        return getattr(function, "__wrapped__", function)(*map(value_of, arguments), **named)

    def _is_beside(self, x: Any) -> bool:
        return type(x) is TracedFloat and x._floats is self._floats

    __neg__, __abs__ = _method(operator.neg), _method(abs)
    __add__, __radd__ = _method(operator.add), _method(operator.add, True)
    __sub__, __rsub__ = _method(operator.sub), _method(operator.sub, True)
    __mul__, __rmul__ = _method(operator.mul), _method(operator.mul, True)
    __truediv__, __rtruediv__ = _method(operator.truediv), _method(operator.truediv, True)


def _add_pinning_methods() -> None:
    """Python looks for special methods on the class, so `__getattr__` cannot serve them."""
    of_two: dict[str, Any] = {
        "pow": pow,
        "divmod": divmod,
        "mod": operator.mod,
        "floordiv": operator.floordiv,
    }
    functions: dict[str, Any] = {
        **{x.__name__: x for x in (float, int, bool, complex, str, repr, format, hash, round)},
        **{x.__name__: x for x in (math.floor, math.ceil, math.trunc, np.array)},
        **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "pos")},
        "reduce_ex": lambda value, protocol: (type(value), (float(value),)),
    }
    for name, function in (functions | of_two).items():
        setattr(TracedFloat, f"__{name}__", _method(function, pins=True))
    for name, function in of_two.items():
        setattr(TracedFloat, f"__r{name}__", _method(function, reflected=True, pins=True))


_add_pinning_methods()


def example_of(x: Any) -> Any:
    """The value of a stand-in in the traced call, which only a type may be taken from."""
    return x._example if type(x) is TracedFloat else x


def value_of(x: Any) -> Any:
    """The same, for any use."""
    if type(x) is TracedFloat:
        x._floats.pinned |= x._sources
    return example_of(x)


def vary(operand: Constant, numbers: Sequence[Any], compute: Compute) -> None:
    """Makes each call replace `operand` by `compute(numbers)`, with that call's floats in them."""
    floats = next(x._floats for x in numbers if type(x) is TracedFloat)
    floats.operands[operand] = _formula(compute, numbers)


def varying_operand(x: TracedFloat, rounded: Rounder) -> Constant | None:
    """The stand-in as an operand, or None if the op must have its value."""
    operand = rounded(x._example) if this_thread.recorder else None
    if operand:
        vary(operand, [x], lambda numbers: rounded(*numbers))
    return operand
