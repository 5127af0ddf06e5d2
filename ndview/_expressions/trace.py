"""What is recorded while a function is fused. tracer.py has the stand-ins that do the recording.

A call of a fused function has a list of *values*: its arguments, and after them each number that
Python or NumPy derives from the numbers among those. For `x * (1 - s)` they are `[x, s, 1 - s]`.
The inputs of the kernel are taken from that list, here `x` and `1 - s`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .._core.handle import Constant, Tensor, constant, dtype_of, locate, this_thread
from .._dispatch.conversion import as_operand
from .._dispatch.scalars import Scalar, as_scalar, require_scalar_kind, scalar_rounder
from .._dtypes import DType
from .._errors import TraceError
from .nodes import Node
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

    def __init__(self, name: str, argument_count: int, snapshot: Snapshot) -> None:
        self.name = name
        self.inputs: dict[Node, Source] = {}
        self.computed: list[Node] = []  # by every op, whether or not a result needs it
        self.derived: list[Derived] = []
        self.overwrites: list[Overwrite] = []
        self.copied_bytes = 0  # of the tensors that the function closes over
        self._argument_count = argument_count
        self._snapshot = snapshot
        self._known_inputs: dict[Hashable, Node] = {}
        self._uses: dict[Hashable, dict[Use, None]] = {}
        # That of the compiled function, if any, which is calling this one or an outer fused one.
        outer = this_thread.trace
        self._recorder: Any = this_thread.recorder or (outer and outer._recorder)

    def run(self, function: Callable[..., T], /, *positional: Any, **named: Any) -> T:
        """Calls the function as this thread's current trace. Its ops on real tensors just run."""
        outer = this_thread.trace, this_thread.recorder
        try:  # no context manager, whose exit Ctrl-C could skip
            this_thread.trace, this_thread.recorder = self, None
            return function(*positional, **named)
        finally:
            this_thread.trace, this_thread.recorder = outer
            self._known_inputs.clear()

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
        return self._input(place, dtype, lambda call: constant(as_operand(np.asarray(call[place]))))

    def varying_scalar(self, use: Use, place: int, kind: type, dtype: DType) -> Node:
        """A value that is a number, which each call rounds to `dtype`."""
        require_scalar_kind(use[0], kind, dtype)
        rounded, uses = scalar_rounder(kind, dtype), self._uses.setdefault((place, dtype), {})
        uses[use] = None

        def source(call: Sequence[Any]) -> Constant:
            value = call[place] if type(call[place]) is kind else as_scalar(call[place])
            return rounded(value) or wide_operand(uses, value, dtype)

        return self._input((place, dtype), dtype, source)

    def fixed_scalar(self, use: Use, value: Scalar, dtype: DType) -> Node:
        kind: type = type(value)
        require_scalar_kind(use[0], kind, dtype)
        fixed = scalar_rounder(kind, dtype)(value) or wide_operand([use], value, dtype)
        return self._input(fixed.contents(), dtype, lambda call: fixed)

    def fixed_tensor(self, x: Tensor) -> Node:
        """A tensor that the function closes over, as it is now: the function may yet change it."""
        if self._recorder and self._recorder.has_written(x):
            raise TraceError(
                f"{self.name}: it closes over a view that {self._recorder.name} has written, whose "
                "values are not known yet; pass that as an argument"
            )
        fixed, key = self._snapshot(x)
        if key not in self._known_inputs:
            self.copied_bytes += locate(fixed)[0].nbytes
        return self._input(key, dtype_of(fixed), lambda call: fixed)

    def _input(self, key: Hashable, dtype: DType, source: Source) -> Node:
        if key not in self._known_inputs:
            node = self._known_inputs[key] = Node("input", (), dtype)
            self.inputs[node] = source
        return self._known_inputs[key]
