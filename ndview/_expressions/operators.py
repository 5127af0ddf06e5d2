"""Python's operators, for views and for their stand-ins during tracing."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .._typing import operator_of_two

if TYPE_CHECKING:
    from .._typing import Operator

T = TypeVar("T")


def _unary(op: str) -> Callable[[T], T]:
    def method(self: Any) -> Any:
        return self._apply(op, self)

    return method


def _binary(op: str) -> Any:
    def method(self: Any, other: Any) -> Any:
        # So that `view == None` is simply false.
        return NotImplemented if other is None else self._apply(op, self, other)

    return method


def _arithmetic(op: str) -> tuple[Operator, Operator, Callable[[Any, Any], Any]]:
    """The plain, reflected and in-place forms."""
    return (
        _binary(op),
        operator_of_two(lambda self, other: self._apply(op, other, self)),
        lambda self, other: self._apply(op, self, other, in_place=True),
    )


class Operators:
    """Sends each operator to `_apply`, under the name of its elementwise op."""

    __slots__ = ()

    def _apply(self, op: str, *operands: Any, in_place: bool = False) -> Any:
        raise NotImplementedError

    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("subtract")
    __mul__, __rmul__, __imul__ = _arithmetic("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floor_divide")
    __mod__, __rmod__, __imod__ = _arithmetic("remainder")
    __pow__, __rpow__, __ipow__ = _arithmetic("power")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic("bitwise_right_shift")

    __eq__ = _binary("equal")
    __ne__ = _binary("not_equal")
    __lt__: Operator = _binary("less")
    __le__: Operator = _binary("less_equal")
    __gt__: Operator = _binary("greater")
    __ge__: Operator = _binary("greater_equal")

    __neg__ = _unary("negative")
    __pos__ = _unary("positive")
    __abs__ = _unary("abs")
    __invert__ = _unary("invert")
