"""What is recorded while a function is fused. tracer.py has the stand-ins that do the recording.

A call of a fused function has a list of *values*: its arguments, and after them each number that
Python or NumPy derives from the numbers among those. For `x * (1 - s)` they are `[x, s, 1 - s]`.
The inputs of the kernel are taken from that list, here `x` and `1 - s`.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .._core.handle import Constant, Handle, Tensor, array_pointer, constant, locate, this_thread
from .._core.storage import FROZEN, TracedStorage
from .._dispatch.conversion import as_operand, expose
from .._dispatch.scalars import Scalar, as_scalar, require_scalar_kind, scalar_rounder
from .._dtypes import DType
from .._errors import DTypeError, TraceError
from .._native import address_of
from .guards import Observer
from .interruptions import InterruptionDetector
from .nodes import Node
from .reach import has_memory
from .wide_scalars import wide_operand

T = TypeVar("T")

MAX_OPERATIONS = 10_000

#: Gives something from the values of a call.
Source: TypeAlias = Callable[[Sequence[Any]], Any]

#: Gives a fixed copy of a tensor, and a key that is equal for equal copies.
Snapshot: TypeAlias = Callable[[Tensor], tuple[Tensor, Hashable]]

#: An op that reads a scalar, and the scalar's position among its operands.
Use: TypeAlias = tuple[str, int]


class Derived(NamedTuple):
    """A value that each call computes from earlier ones."""

    compute: Source
    kind: object  # as `kind_of` found it while tracing; the trace is right only for that


class Overwrite(NamedTuple):
    """An update in place, such as `y += b`. The two nodes must turn out to have one shape."""

    op: str
    old: Node
    new: Node


def kind_of(value: object) -> object:
    return (value.dtype,) if isinstance(value, np.ndarray) else type(value)


class Trace:
    """One run of a function on stand-ins."""

    def __init__(
        self, name: str, argument_count: int, observer: Observer, snapshot: Snapshot
    ) -> None:
        self.name = name
        self.inputs: dict[Node, Source] = {}
        self.numbers: set[Node] = set()  # the inputs that come from a call's numbers
        self.computed: list[Node] = []  # by every op, whether or not a result needs it
        self.derived: list[Derived] = []
        self.overwrites: list[Overwrite] = []
        self.copied_bytes = 0  # of the tensors that the function makes
        #: False once the function has taken values from memory that may differ in the next call.
        self.is_repeatable = True
        self._argument_count = argument_count
        self.observer = observer
        self._snapshot = snapshot
        self._known_inputs: dict[Hashable, Node] = {}
        self._uses: dict[Hashable, dict[Use, None]] = {}
        self._detector = InterruptionDetector(Trace.run.__code__)
        self._outside = [*_spans(observer.reach.objects.values())]

    def run(self, function: Callable[..., T], /, *positional: Any, **named: Any) -> T:
        """Calls the function as this thread's current trace. Its ops on real tensors just run."""
        outer = this_thread.trace
        try:  # no context manager, whose exit Ctrl-C could skip
            this_thread.trace = self
            return self.observer.run(function, *positional, **named)
        finally:
            this_thread.trace = outer
            self._known_inputs.clear()
            if outer and not self.is_repeatable:
                outer.is_repeatable = False

    def note_real_op(self, read: Sequence[Tensor], written: Sequence[Tensor] = ()) -> None:
        """Called for each op that the function runs on no stand-in."""
        if not any(map(self._is_outside, [*read, *written])) or self._detector.is_interrupted():
            return
        if any(map(self._is_outside, written)):
            raise self.stray_write()
        self.is_repeatable = False

    def only_reads(self, x: Tensor) -> bool:
        """Whether the function cannot write to x, so that a value needs no copy of it."""
        return self._is_outside(x) and not self._detector.is_interrupted()

    def stray_write(self) -> TraceError:
        return TraceError(
            f"{self.name}: it may write only to its own intermediate values; return the result "
            "instead"
        )

    def _is_outside(self, x: Tensor) -> bool:
        """Whether it lies in memory that was there before the trace, and that can be written."""
        if not isinstance(x, (Handle, np.ndarray)):
            return False
        address = address_of(x._pointer if isinstance(x, Handle) else array_pointer(x))
        return any(address in span for span in self._outside)

    # Operations

    def add_computed(self, node: Node) -> Node:
        self._check_limit()
        self.computed.append(node)
        return node

    def add_derived(self, compute: Source, example: object) -> int:
        """Gives the new value's place among those of a call."""
        self._check_limit()
        self.derived.append(Derived(compute, kind_of(example)))
        return self._argument_count + len(self.derived) - 1

    def _check_limit(self) -> None:
        if len(self.computed) + len(self.derived) >= MAX_OPERATIONS:
            raise TraceError(f"{self.name}: the limit is {MAX_OPERATIONS} operations")

    # Inputs. Each method gives the same node when it is asked for the same input again.

    def tensor_argument(self, place: int, dtype: DType) -> Node:
        return self._input(place, dtype, operator.itemgetter(place))

    def numpy_value(self, place: int, dtype: DType) -> Node:
        """A value that acts as a tensor of its own dtype, as the 0-d result of np.where does."""
        return self._number(
            place, dtype, lambda call: constant(as_operand(np.asarray(call[place])))
        )

    def varying_scalar(self, use: Use, place: int, kind: type, dtype: DType) -> Node:
        """A value that is a number, which each call rounds to `dtype`."""
        require_scalar_kind(use[0], kind, dtype)
        rounded, uses = scalar_rounder(kind, dtype), self._uses.setdefault((place, dtype), {})
        uses[use] = None

        def source(call: Sequence[Any]) -> Constant:
            value = call[place] if type(call[place]) is kind else as_scalar(call[place])
            return rounded(value) or wide_operand(uses, value, dtype)

        return self._number((place, dtype), dtype, source)

    def fixed_scalar(self, use: Use, value: Scalar, dtype: DType) -> Node:
        kind: type = type(value)
        require_scalar_kind(use[0], kind, dtype)
        fixed = scalar_rounder(kind, dtype)(value) or wide_operand([use], value, dtype)
        return self._input(fixed.contents(), dtype, lambda call: fixed)

    def real_tensor(self, x: Tensor) -> Node:
        """One that the function closes over, which each call reads, or one that it has made."""
        layout, pointer = locate(x)
        if self._is_outside(x):
            if isinstance(x, np.ndarray):
                self.observer.watch(x)
            return self._input((layout, address_of(pointer)), layout.dtype, lambda call: x)
        if isinstance(x, Handle) and isinstance(x._storage, TracedStorage):
            self.is_repeatable = False  # it belongs to the compiled function that is calling
        fixed, key = self._snapshot(x)  # as it is now: the function may yet change it
        if key not in self._known_inputs:
            self.copied_bytes += layout.nbytes
        return self._input(key, layout.dtype, lambda call: fixed)

    def _number(self, key: Hashable, dtype: DType, source: Source) -> Node:
        self.numbers.add(node := self._input(key, dtype, source))
        return node

    def _input(self, key: Hashable, dtype: DType, source: Source) -> Node:
        if key not in self._known_inputs:
            node = self._known_inputs[key] = Node("input", (), dtype)
            self.inputs[node] = source
        return self._known_inputs[key]


def _spans(objects: Iterable[Any]) -> Iterator[range]:
    """The addresses of each tensor among the objects that is neither frozen nor a stand-in."""
    for x in filter(has_memory, objects):
        with contextlib.suppress(DTypeError):  # no op could read it either
            x = expose(x)
            if isinstance(x, np.ndarray):
                yield range(*np.lib.array_utils.byte_bounds(x))
            elif (
                x is not None
                and x._storage.state is not FROZEN
                and not isinstance(x._storage, TracedStorage)
            ):
                start = address_of(x._storage.start)
                yield range(start, start + x._storage.nbytes)
