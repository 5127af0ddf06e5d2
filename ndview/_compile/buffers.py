"""Finds the buffer that each operand of a trace lies in, and makes the storages that stand in."""

from __future__ import annotations

from .._core.cuda.devices import Device
from .._core.handle import (
    Constant,
    H,
    Handle,
    Tensor,
    device_of,
    locate,
    make_handle,
    this_thread,
)
from .._core.layout import Layout
from .._core.storage import FROZEN, Storage, TracedStorage
from .._expressions.floats import Floats, value_of
from .._native import address_of, ffi
from .._view.views import LocalView
from .ops import SHIFT, Access, Buffer, Role

_SCALAR_ALIGNMENT = 8


class _StandIn(TracedStorage):
    """A traced storage, and what it stands for: a buffer, or a view that 0-d indices move."""

    __slots__ = ("buffer", "reach", "shift", "trace", "unmoved")

    trace: object  # marks the stand-ins of one trace
    buffer: Buffer
    unmoved: Handle | None  # if there is no buffer: the view as it is when the indices are 0
    shift: int  # and the number of the run-time offset that moves it
    reach: list[tuple[int, int]] | None  # of an argument; see `Buffers.reaches`

    def require_inside(self, op: str, low: int, high: int) -> None:
        """An argument's storage may extend past its elements, so each call checks the real one."""
        if self.reach is None:
            super().require_inside(op, low, high)
        elif low < 0 or high > self.nbytes:
            first_element = int(self.origin - self.start)
            self.reach.append((low - first_element, high - first_element))


class Buffers:
    """Those of one trace. `name` is the traced function's."""

    def __init__(self, name: str, floats: Floats) -> None:
        self._name, self._floats = name, floats
        #: The operands that come from float arguments. Each call passes them after its tensors.
        self.numbers: dict[Constant, Buffer] = {}
        #: The bytes of every scalar. They share one buffer, so that a call pays for one pointer.
        self.scalars = Buffer(Role.FIXED, None, name="scalars", source=bytearray())
        #: The run-time offset of each view that a 0-d index moves. They are numbered from 1.
        self.shifts = Buffer(Role.RESULT, None, name="shifts")
        #: For each argument, the ranges of bytes that `as_strided` took outside its elements.
        self.reaches: dict[Buffer, list[tuple[int, int]]] = {}
        #: Of the LocalViews that the function closes over, one for each thread that owns any.
        self.owned_views: dict[object, Handle] = {}
        #: The storages of views that the function made of other libraries' arrays.
        self.wrapped: set[Storage] = set()

        self._mark = object()
        self._captured: dict[object, Buffer] = {}
        self._scalar_offsets: dict[object, int] = {}

    def stand_in(self, name: str, layout: Layout, device: Device) -> Handle:
        """What the function gets for a tensor argument."""
        view, storage = self._movable_view(LocalView, layout, device)
        storage.buffer = Buffer(Role.ARGUMENT, device, name=name)
        storage.reach = self.reaches[storage.buffer] = []
        return view

    def temporary(self, nbytes: int, device: Device) -> _StandIn:
        storage = self._new_storage(nbytes, device)
        storage.buffer = Buffer(Role.TEMPORARY, device, nbytes)
        return storage

    def moved(self, view: H, shift: int) -> H:
        """The view, at the run-time offset of that number."""
        moved, storage = self._movable_view(type(view), view._layout, view._storage.device)
        storage.unmoved, storage.shift = view, shift
        return moved

    def access(self, x: Tensor) -> Access:
        """Which buffer an operand lies in, and where."""
        layout, pointer = locate(x)
        storage = x._storage if isinstance(x, Handle) else None
        if isinstance(storage, _StandIn):
            if storage.trace is not self._mark:
                raise storage.escaped(self._name)
            offset = int(pointer - storage.origin)
            if storage.unmoved is None:
                return Access(storage.buffer, layout, offset)
            return self.access(storage.unmoved).moved(layout, offset)._replace(shift=storage.shift)
        if type(x) is Constant and x in self._floats.operands:
            buffer = self.numbers.setdefault(x, Buffer(Role.ARGUMENT, None, name="floats"))
            return Access(buffer, layout)
        if type(x) is Constant and not layout.shape:
            return self.scalar(x)
        buffer = self._capture(x, storage, storage or (address_of(pointer), layout))
        return Access(buffer, layout, address_of(pointer) - address_of(locate(buffer.source)[1]))

    def scalar(self, x: Constant) -> Access:
        key, pool = x.contents(), self.scalars.source
        if key not in self._scalar_offsets:
            self._scalar_offsets[key] = len(pool)
            pool += ffi.buffer(x.pointer, x.layout.nbytes)
            pool += bytes(-len(pool) % _SCALAR_ALIGNMENT)
        return Access(self.scalars, x.layout, self._scalar_offsets[key])

    def shift(self, number: int) -> Access:
        return Access(self.shifts, SHIFT, (number - 1) * SHIFT.nbytes)

    def is_stand_in(self, x: object) -> bool:
        value_of(x)  # a float that was stored is pinned, so that each new value is stored too
        storage = x._storage if isinstance(x, Handle) else None
        return isinstance(storage, _StandIn) and storage.trace is self._mark

    def is_callers_view(self, x: Tensor) -> bool:
        """Whether `x` is a view from before the trace, not an array or a new view of an array."""
        return isinstance(x, Handle) and x._storage not in self.wrapped

    def is_captured_array(self, buffer: Buffer) -> bool:
        return buffer.role is Role.CAPTURED and not self.is_callers_view(buffer.source)

    def _new_storage(
        self, nbytes: int, device: Device, first_element: int | None = None
    ) -> _StandIn:
        storage = _StandIn(nbytes, device, first_element)
        storage.trace, storage.unmoved, storage.reach = self._mark, None, None
        return storage

    def _movable_view(self, cls: type[H], layout: Layout, device: Device) -> tuple[H, _StandIn]:
        """A view whose address differs from call to call, on a storage that just spans it."""
        low, high = layout.span()
        storage = self._new_storage(high - low, device, first_element=-low)
        return make_handle(cls, storage, storage.origin, layout, this_thread.token), storage

    def _capture(self, x: Tensor, storage: Storage | None, key: object) -> Buffer:
        """The buffer for real memory that the function closes over, or has made with NumPy."""
        if self.is_callers_view(x) and x._owner is not None:
            self.owned_views[x._owner] = x
        if key not in self._captured:
            is_fixed = type(x) is Constant or (storage and storage.state is FROZEN)
            role = Role.FIXED if is_fixed else Role.CAPTURED
            self._captured[key] = Buffer(role, device_of(x), source=x)
        return self._captured[key]
