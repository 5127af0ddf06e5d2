"""Records ops in place of running them.

A traced function gets real views, of storages that have no memory. So slicing, transposing and
every shape rule are the eager ones, and they leave nothing in the recording but layouts.
"""

from __future__ import annotations

import gc
import zlib
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from .._core.cuda.devices import Device
from .._core.handle import (
    Array,
    Constant,
    H,
    Handle,
    Tensor,
    device_of,
    dtype_of,
    locate,
    make_handle,
    this_thread,
)
from .._core.layout import Layout, contiguous
from .._core.program import Operand, Plan, overlap_check, pack
from .._core.recorder import Shift
from .._core.storage import FROZEN, Storage, TracedStorage
from .._dispatch.scalars import scalar_operand
from .._dtypes import int64
from .._errors import TraceError
from .._native import address_of, check, ffi, lib
from .._ops.copy import copy_to, private_copy
from .._view.views import LocalView
from .ops import Access, Buffer, Op, Role

MAX_OPS = 1_000_000
_WATCHED_BYTES = 4 << 20  # a larger array is taken to be weights
_CONSTANT_ALIGNMENT = 8
_INT64 = contiguous((), int64)


class Recorder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.ops: list[Op] = []
        self.scalars = Buffer(Role.FIXED, None, name="scalars", source=bytearray())
        self.owned_views: dict[Storage, Handle] = {}  # captured, and tied to a thread
        self.shifts = Buffer(Role.RESULT, None, name="shifts")
        self.kept: list[object] = []
        # Weak, so that whatever is left in them at the end has escaped from the function.
        self._buffers: WeakKeyDictionary[Storage, Buffer] = WeakKeyDictionary()
        self._shifted: WeakKeyDictionary[Storage, tuple[Handle, int]] = WeakKeyDictionary()
        self._captured: dict[object, Buffer] = {}
        self._written: set[Buffer] = set()
        self._scalar_offsets: dict[object, int] = {}
        self._wrapped: set[Storage] = set()
        self._checksums: list[tuple[Array, int]] = []

    # What the rest of the package calls

    def allocate(self, nbytes: int, device: Device, zeroed: bool) -> Storage:
        storage = TracedStorage(nbytes, device)
        buffer = self._buffers[storage] = Buffer(Role.TEMPORARY, device, nbytes)
        if zeroed:
            byte = contiguous((), np.dtype(np.uint8))
            zero = self._scalar(Constant(byte, ffi.new("uint8_t *")))
            source = zero._replace(layout=byte.broadcast_to("zeros", (nbytes,)))
            target = Access(buffer, contiguous((nbytes,), byte.dtype))
            self.ops.append(Op("zeros", (nbytes,), lib.NDV_OP_COPY, [target], [source], ()))
        return storage

    def note_wrapped(self, storage: Storage, owner: object) -> None:
        """The function itself made this view of other memory, so it belongs to no one thread."""
        self._wrapped.add(storage)
        if isinstance(owner, np.ndarray):
            self._watch(owner)

    def record(
        self, op: str, plan: Plan, inputs: Sequence[Tensor], targets: Sequence[Tensor]
    ) -> None:
        if len(self.ops) >= MAX_OPS:
            raise TraceError(f"{self.name}: the limit is {MAX_OPS:,} operations")
        slots = [self.access(x) for x in inputs]
        replaces = not plan.writes_in_part()
        slots += [self._access_for_writing(op, x, replaces) for x in targets]

        def bind(operands: Sequence[Operand]) -> list[Access]:
            return [slots[x.slot].moved(x.layout, x.offset) for x in operands]

        for opcode, outputs, sources, attributes in plan.instructions:
            if opcode != lib.NDV_OP_CHECK or len(outputs) > 1:
                shape = slots[outputs[0].slot].layout.shape
                self.ops.append(Op(op, shape, opcode, bind(outputs), bind(sources), (*attributes,)))

    def may_overlap(self, a: Tensor, b: Tensor) -> bool:
        first, second = self.access(a).buffer, self.access(b).buffer
        return first is second or (first.is_external and second.is_external)

    def has_written(self, x: Tensor) -> bool:
        return isinstance(x, Handle) and self._captured.get(x._storage) in self._written

    def shifted(self, view: H, shifts: Sequence[Shift]) -> H:
        """The view, moved at run time by 0-d indices."""
        number = self.access(view).shift
        for position, extent, stride in shifts:
            least = 0 if dtype_of(position).kind == "u" else -extent
            if dtype_of(position) != int64 or device_of(position) is not None:
                position = copy_to("indexing", Handle, position, int64, None)
            earlier = self._shift(number) if number else self._scalar(scalar_operand("", 0, int64))
            self.shifts.nbytes += _INT64.nbytes
            number = self.shifts.nbytes // _INT64.nbytes
            operands = [self._shift(number)], [self.access(position), earlier]
            self.ops.append(Op("index", (), lib.NDV_OP_SHIFT, *operands, (least, extent, stride)))
        moved = _stand_in(type(view), view._layout, view._storage.device)
        self._shifted[moved._storage] = view, number
        return moved

    # What `compile` calls

    def stand_in(self, name: str, layout: Layout, device: Device) -> Handle:
        view = _stand_in(LocalView, layout, device)
        self._buffers[view._storage] = Buffer(Role.ARGUMENT, device, name=name)
        return view

    def is_as_given(self, x: Tensor) -> bool:
        return not (isinstance(x, Handle) and x._storage in self._wrapped)

    def result(self, x: Tensor) -> Access:
        """An array that was not passed in may have been made by this call, so it is copied."""
        if self._is_foreign(self.access(x).buffer):
            x = private_copy(self.name, x, dtype_of(x))
        return self.access(x)

    def finish(self) -> None:
        """Refuses what a replay could not repeat. The function's values must be out of scope."""
        if any(_checksum(array) != before for array, before in self._checksums):
            raise TraceError(
                f"{self.name}: NumPy changed an array that an earlier op had used, which a replay "
                "could not repeat; use a new array, or change a view with ndview's ops"
            )
        if self._buffers or self._shifted:
            gc.collect()
        if self._buffers or self._shifted:
            raise TraceError(
                f"{self.name}: it stores a traced view outside itself, which a replay could not "
                "repeat; return it, or write it into an existing view with view[...] = value"
            )

    def access(self, x: Tensor) -> Access:
        layout, pointer = locate(x)
        storage = x._storage if isinstance(x, Handle) else None
        if isinstance(storage, TracedStorage):
            offset = int(pointer - storage.origin)
            if buffer := self._buffers.get(storage):
                return Access(buffer, layout, offset)
            if storage not in self._shifted:
                raise storage.escaped(self.name)
            unmoved, shift = self._shifted[storage]
            return self.access(unmoved).moved(layout, offset)._replace(shift=shift)
        if type(x) is Constant and not layout.shape:
            return self._scalar(x)
        if storage and x._owner is not None and self.is_as_given(x):
            self.owned_views[storage] = x
        key = storage or (address_of(pointer), layout)
        if key not in self._captured:
            is_fixed = type(x) is Constant or (storage and storage.state is FROZEN)
            role = Role.FIXED if is_fixed else Role.CAPTURED
            self._captured[key] = Buffer(role, device_of(x), source=x)
            if isinstance(x, np.ndarray):
                self._watch(x)
        buffer = self._captured[key]
        return Access(buffer, layout, address_of(pointer) - address_of(locate(buffer.source)[1]))

    def _is_foreign(self, buffer: Buffer) -> bool:
        """Whether it was captured as anything but a view that existed before the trace."""
        source = buffer.source
        return buffer.role is Role.CAPTURED and not (
            isinstance(source, Handle) and self.is_as_given(source)
        )

    def _shift(self, number: int) -> Access:
        return Access(self.shifts, _INT64, (number - 1) * _INT64.nbytes)

    def _scalar(self, x: Constant) -> Access:
        """All scalars share one buffer, so that a call pays for one pointer."""
        key, pool = x.contents(), self.scalars.source
        if key not in self._scalar_offsets:
            self._scalar_offsets[key] = len(pool)
            pool += ffi.buffer(x.pointer, x.layout.nbytes)
            pool += bytes(-len(pool) % _CONSTANT_ALIGNMENT)
        return Access(self.scalars, x.layout, self._scalar_offsets[key])

    def _watch(self, array: Array) -> None:
        if array.nbytes <= _WATCHED_BYTES:
            self._checksums.append((array, _checksum(array)))

    def _access_for_writing(self, op: str, x: Tensor, replaces: bool) -> Access:
        """A temporary that is wholly replaced gets a new buffer, so most are written only once."""
        access = self.access(x)
        if not access.layout.is_contiguous():
            program = pack([True], [overlap_check([Operand(0, access.layout)])])
            check(lib.ndv_run(program, [TracedStorage.NOWHERE]), op)
        old = access.buffer
        if self._is_foreign(old):
            raise TraceError(
                f"{op}: {self.name} cannot write to an array that it makes or closes over; pass it "
                "as an argument, close over a view of it, or use nd.zeros"
            )
        self._written.add(old)
        if replaces and old.role is Role.TEMPORARY and access.covers_buffer():
            self._buffers[x._storage] = Buffer(Role.TEMPORARY, old.device, old.nbytes)
            return self.access(x)
        return access


def _stand_in(cls: type[H], layout: Layout, device: Device) -> H:
    low, high = layout.span()
    storage = TracedStorage(high - low, device, argument_offset=-low)
    return make_handle(cls, storage, storage.origin, layout, this_thread.token)


def _checksum(array: Array) -> int:
    return zlib.crc32(array.tobytes())
