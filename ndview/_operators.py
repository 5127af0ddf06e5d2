"""Python's operators, for views and for their stand-ins during tracing."""

from collections.abc import Callable
from typing import Any

_Binary = Callable[[Any, Any], Any]


def _unary(op: str) -> Callable[[Any], Any]:
    return lambda self: self._apply(op, self)


def _binary(op: str) -> _Binary:
    def method(self: Any, other: Any) -> Any:
        # So that `view == None` is simply false.
        return NotImplemented if other is None else self._apply(op, self, other)

    return method


def _arithmetic(op: str) -> tuple[_Binary, _Binary, _Binary]:
    """The plain, reflected and in-place forms."""
    return (
        _binary(op),
        lambda self, other: self._apply(op, other, self),
        lambda self, other: self._apply(op, self, other, in_place=True),
    )


class Operators:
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

    __eq__ = _binary("equal")
    __ne__ = _binary("not_equal")
    __lt__ = _binary("less")
    __le__ = _binary("less_equal")
    __gt__ = _binary("greater")
    __ge__ = _binary("greater_equal")

    __neg__ = _unary("negative")
    __pos__ = _unary("positive")
    __abs__ = _unary("abs")
    __invert__ = _unary("invert")
