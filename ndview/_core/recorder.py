"""What the lower layers ask of the recorder that `compile` installs while it traces a function.

While `this_thread.recorder` is set, ops allocate nothing and run nothing. They tell the recorder
instead. The implementation is in _compile/recorder.py.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from .cuda.devices import Device
from .program import Plan
from .storage import Storage


class Shift(NamedTuple):
    """A 0-d index tensor, whose value a trace cannot read, and the axis that it indexes.

    When the trace is replayed, it moves the view by `position * stride` bytes.
    """

    position: Any
    extent: int
    stride: int


class Recorder(Protocol):
    name: str  # of the traced function, for messages
    observer: Any  # the `Observer` of its function
    kept: list[object]  # what must stay alive for as long as the recording does
    reads_strides: bool  # set once the function has read the `.strides` of a view

    def allocate(self, nbytes: int, device: Device, zeroed: bool) -> Storage:
        """A storage that stands for memory which each replay will provide."""

    def note_wrapped(self, storage: Storage, owner: object) -> None:
        """Notes that the traced function made a view of `owner`, an array of another library."""

    def record(self, op: str, plan: Plan, inputs: Sequence[Any], targets: Sequence[Any]) -> None:
        """Appends an op to the recording."""

    def may_overlap(self, a: Any, b: Any) -> bool:
        """Whether two tensors could share memory in some replay."""

    def in_native_byte_order(self, array: Any) -> Any:
        """A view that holds the values which a byte-swapped ndarray has in each replay."""

    def shifted(self, view: Any, shifts: Sequence[Shift]) -> Any:
        """The view, moved in each replay by the values that the indices have then."""
