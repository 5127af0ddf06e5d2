# mypy: disable-error-code="overload-overlap"
"""The rule for a result's kind, as type checkers see it. These functions do nothing at run time.

Whether a SharedView is frozen is not part of its type, so beside an ndarray it gives a union.
Whatever no overload foresees gives Any.

The many type variables work around a rule of mypy's. If an argument's type contains Any, and it
matches several overloads that declare different types for that parameter, mypy gives up and says
Any. That is right for an untyped argument, but an ndarray's type contains Any too. mypy does not
count type variables as different, so each parameter that could take an ndarray is one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

if TYPE_CHECKING:
    from ._core.handle import Array
    from ._view.views import LocalView, SharedView, View

    P = ParamSpec("P")
    Out = TypeVar("Out", bound=View | Array)
    ViewA = TypeVar("ViewA", bound=View)
    Kind = TypeVar("Kind", covariant=True)
    Option = TypeVar("Option")
    Other = TypeVar("Other")
    A = TypeVar("A")
    B = TypeVar("B")
    C = TypeVar("C")
    ArrayA = TypeVar("ArrayA", bound=Array | float)
    ArrayB = TypeVar("ArrayB", bound=Array | float)
    ArrayC = TypeVar("ArrayC", bound=Array | float)
    EitherA = TypeVar("EitherA", bound=View | Array | float)
    EitherB = TypeVar("EitherB", bound=View | Array | float)
    EitherC = TypeVar("EitherC", bound=View | Array | float)

    class OpOfOne(Protocol[P]):
        __name__: str

        @overload
        def __call__(self, x: A, *args: Any, out: Out, **options: Any) -> Out: ...
        @overload
        def __call__(self, x: A, *args: Any, out: Other, **options: Any) -> Any: ...
        @overload
        def __call__(self, x: LocalView, *args: P.args, **options: P.kwargs) -> LocalView: ...
        @overload
        def __call__(self, x: SharedView, *args: P.args, **options: P.kwargs) -> SharedView: ...
        @overload
        def __call__(self, x: View, *args: P.args, **options: P.kwargs) -> View: ...
        @overload
        def __call__(self, x: ArrayA, *args: P.args, **options: P.kwargs) -> Array: ...
        @overload
        def __call__(self, x: A, *args: P.args, **options: P.kwargs) -> Any: ...

    class CallOfSeveral(Protocol):
        """A number does not affect the kind, but as attention's `mask` it counts as an ndarray."""

        @overload
        def __call__(
            self, a: A, b: B = ..., c: C = ..., /, *, out: Out, **options: Option
        ) -> Out: ...
        @overload
        def __call__(
            self, a: LocalView, b: B = ..., c: C = ..., /, *, out: None = None, **options: Option
        ) -> LocalView: ...
        @overload
        def __call__(
            self, a: A, b: LocalView, c: C = ..., /, *, out: None = None, **options: Option
        ) -> LocalView: ...
        @overload
        def __call__(
            self, a: A, b: B, c: LocalView, /, *, out: None = None, **options: Option
        ) -> LocalView: ...
        @overload
        def __call__(
            self, a: ArrayA, b: ArrayB = ..., c: ArrayC = ..., /, **options: float
        ) -> Array: ...
        @overload
        def __call__(
            self, *operands: SharedView | float, mask: None = None, **options: float
        ) -> SharedView: ...
        @overload
        def __call__(
            self, *operands: View | float, mask: None = None, **options: float
        ) -> View: ...
        @overload
        def __call__(
            self, a: EitherA, b: EitherB, c: EitherC = ..., /, **options: float
        ) -> View | Array: ...
        @overload
        def __call__(
            self, a: A = ..., b: B = ..., c: C = ..., /, *, out: Other = ..., **options: Option
        ) -> Any: ...

    class OpOfSeveral(CallOfSeveral, Protocol):
        __name__: str

    class BoundMethod(Protocol[Kind, P]):
        @overload
        def __call__(self, *args: Any, out: Out, **options: Any) -> Out: ...
        @overload
        def __call__(self, *args: Any, out: Other, **options: Any) -> Any: ...
        @overload
        def __call__(self, *args: P.args, **options: P.kwargs) -> Kind: ...

    class MethodOfOne(Protocol[P]):
        @overload
        def __get__(self, view: None, owner: type, /) -> OpOfOne[P]: ...
        @overload
        def __get__(self, view: ViewA, owner: type, /) -> BoundMethod[ViewA, P]: ...

    class BoundOperator(Protocol[Kind]):
        """A view's operator gives a LocalView where the rule says ndarray."""

        @overload
        def __call__(self, other: LocalView, /) -> LocalView: ...
        @overload
        def __call__(self, other: SharedView | float, /) -> Kind: ...
        @overload
        def __call__(self, other: Any, /) -> View: ...

    class Operator(Protocol):
        @overload
        def __get__(self, view: LocalView, owner: type, /) -> Callable[[Any], LocalView]: ...
        @overload
        def __get__(self, view: ViewA, owner: type, /) -> BoundOperator[ViewA]: ...
        @overload
        def __get__(self, view: object, owner: type, /) -> Callable[..., Any]: ...


def operator_of_two(method: Callable[[Any, Any], Any]) -> Operator:
    return cast("Operator", method)


def as_method(op: OpOfOne[P]) -> MethodOfOne[P]:
    """The op itself, for use in a class body, where Python passes the view as its x."""
    return cast("MethodOfOne[P]", op)


def of_one(op: Callable[Concatenate[Any, P], Any]) -> OpOfOne[P]:
    """For an op whose only tensor comes first, and is named x."""
    return cast("OpOfOne[P]", op)


def of_several(op: Callable[..., Any]) -> OpOfSeveral:
    """For an op of up to three positional operands, any of which may be a number."""
    return cast("OpOfSeveral", op)
