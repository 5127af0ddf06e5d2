"""Records ops in place of running them.

A traced function gets real views, of storages that have no memory. So slicing, transposing and
every shape rule are the eager ones, and they leave nothing in the recording but layouts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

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
from .._dtypes import as_dtype, int64
from .._errors import TraceError
from .._expressions.floats import Floats, value_of
from .._expressions.guards import Observer
from .._expressions.interruptions import InterruptionDetector
from .._native import address_of, check, ffi, lib
from .._ops.copy import copy_to, private_copy
from .._view.views import LocalView
from .ops import BYTE, SHIFT, Access, Buffer, Op, Role

T = TypeVar("T")

MAX_OPS = 1_000_000
_SCALAR_ALIGNMENT = 8


class _StandIn(TracedStorage):
    """A traced storage, and what it stands for: a buffer, or a view that 0-d indices move."""

    __slots__ = ("buffer", "reach", "shift", "trace", "unmoved")

    trace: object  # marks the stand-ins of one recorder
    buffer: Buffer
    unmoved: Handle | None  # if there is no buffer: the view as it is when the indices are 0
    shift: int  # and the number of the run-time offset that moves it
    reach: list[tuple[int, int]] | None  # of an argument; see `Recorder.reaches`

    def require_inside(self, op: str, low: int, high: int) -> None:
        """An argument's storage may extend past its elements, so each call checks the real one."""
        if self.reach is None:
            super().require_inside(op, low, high)
        elif low < 0 or high > self.nbytes:
            first_element = int(self.origin - self.start)
            self.reach.append((low - first_element, high - first_element))


class Recorder:
    """One run of a function on stand-ins. `_core.recorder` describes the part that ops call."""

    def __init__(self, name: str, observer: Observer, float_count: int) -> None:
        self.name = name
        self.observer = observer
        self.floats = Floats(float_count)
        #: The operands that come from float arguments. Each call passes them after its tensors.
        self.numbers: dict[Constant, Buffer] = {}
        self.ops: list[Op] = []
        self.kept: list[object] = []
        self.reads_strides = False
        #: The bytes of every scalar. They share one buffer, so that a call pays for one pointer.
        self.scalars = Buffer(Role.FIXED, None, name="scalars", source=bytearray())
        #: The run-time offset of each view that a 0-d index moves. They are numbered from 1.
        self.shifts = Buffer(Role.RESULT, None, name="shifts")
        #: For each argument, the ranges of bytes that `as_strided` took outside its elements.
        self.reaches: dict[Buffer, list[tuple[int, int]]] = {}
        #: Of the LocalViews that the function closes over, one for each thread that owns any.
        self.owned_views: dict[object, Handle] = {}

        self._mark = object()
        self._captured: dict[object, Buffer] = {}
        self._scalar_offsets: dict[object, int] = {}
        self._wrapped: set[Storage] = set()
        self._detector = InterruptionDetector(Recorder.run.__code__)

    # What the rest of the package calls

    def __bool__(self) -> bool:
        """False in a `__del__` or a signal handler, whose ops therefore run as with no recorder."""
        return not self._detector.is_interrupted()

    def allocate(self, nbytes: int, device: Device, zeroed: bool) -> Storage:
        storage = self._new_storage(nbytes, device)
        storage.buffer = Buffer(Role.TEMPORARY, device, nbytes)
        if zeroed:
            zero = self._scalar(Constant(BYTE, ffi.new("uint8_t *")))
            source = zero._replace(layout=BYTE.broadcast_to("zeros", (nbytes,)))
            target = Access(storage.buffer, contiguous((nbytes,), BYTE.dtype))
            self.ops.append(Op("zeros", (nbytes,), lib.NDV_OP_COPY, [target], [source], ()))
        return storage

    def note_wrapped(self, storage: Storage, owner: object) -> None:
        self._wrapped.add(storage)
        if isinstance(owner, np.ndarray):
            self.observer.watch(owner)

    def record(
        self, op: str, plan: Plan, inputs: Sequence[Tensor], targets: Sequence[Tensor]
    ) -> None:
        if len(self.ops) >= MAX_OPS:
            raise TraceError(f"{self.name}: the limit is {MAX_OPS:,} operations")
        slots = [self.access(x) for x in inputs]
        for x in inputs:
            if isinstance(x, np.ndarray):
                self.observer.watch(x)
        replaces = not plan.writes_in_part()
        slots += [self._access_for_writing(op, x, replaces) for x in targets]

        def bind(operands: Sequence[Operand]) -> list[Access]:
            return [slots[x.slot].moved(x.layout, x.offset) for x in operands]

        for opcode, outputs, sources, attributes in plan.instructions:
            # A check of one output has just been made. Whether two overlap depends on the call.
            if opcode != lib.NDV_OP_CHECK or len(outputs) > 1:
                shape = slots[outputs[0].slot].layout.shape
                self.ops.append(Op(op, shape, opcode, bind(outputs), bind(sources), (*attributes,)))

    def may_overlap(self, a: Tensor, b: Tensor) -> bool:
        first, second = self.access(a).buffer, self.access(b).buffer
        return first is second or (first.is_external and second.is_external)

    def shifted(self, view: H, shifts: Sequence[Shift]) -> H:
        """Records, for each index, an op that adds `position * stride` to the offset so far."""
        number = self.access(view).shift
        for position, extent, stride in shifts:
            least = 0 if dtype_of(position).kind == "u" else -extent
            if dtype_of(position) != int64 or device_of(position) is not None:
                position = copy_to("indexing", Handle, position, int64, None)
            earlier = self._shift(number) if number else self._scalar(scalar_operand("", 0, int64))
            self.shifts.nbytes += SHIFT.nbytes
            number = self.shifts.nbytes // SHIFT.nbytes
            operands = [self._shift(number)], [self.access(position), earlier]
            self.ops.append(Op("index", (), lib.NDV_OP_SHIFT, *operands, (least, extent, stride)))
        moved, storage = self._movable_view(type(view), view._layout, view._storage.device)
        storage.unmoved, storage.shift = view, number
        return moved

    def in_native_byte_order(self, array: Array) -> Handle:
        """Records a copy that reads the bytes of each number backwards."""
        dtype = array.dtype
        if dtype.fields:
            raise TraceError(
                f"{self.name}: it closes over a byte-swapped array of records; pass that as an "
                "argument, or convert it to this machine's byte order first"
            )
        size = {"c": dtype.itemsize // 2, "U": 4}.get(dtype.kind, dtype.itemsize)
        raw = array[..., None].view(BYTE.dtype).reshape(*array.shape, dtype.itemsize // size, size)
        storage = private_copy(self.name, raw[..., ::-1], BYTE.dtype)._storage
        layout = contiguous(array.shape, as_dtype(dtype))
        return make_handle(LocalView, storage, storage.start, layout, this_thread.token)

    # What `compile` calls

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls the function with this as the thread's recorder."""
        outer = this_thread.recorder  # there is one only if this call is in a signal handler, say
        try:  # no context manager, whose exit Ctrl-C could skip
            this_thread.recorder = self
            return function(*arguments)
        finally:
            this_thread.recorder = outer

    def stand_in(self, name: str, layout: Layout, device: Device) -> Handle:
        """What the function gets for a tensor argument."""
        view, storage = self._movable_view(LocalView, layout, device)
        storage.buffer = Buffer(Role.ARGUMENT, device, name=name)
        storage.reach = self.reaches[storage.buffer] = []
        return view

    def is_callers_view(self, x: Tensor) -> bool:
        """Whether `x` is a view from before the trace, not an array or a new view of an array."""
        return isinstance(x, Handle) and x._storage not in self._wrapped

    def result(self, x: Tensor) -> Access:
        """An array that was not passed in may have been made by this call, so it is copied."""
        if self._is_captured_array(self.access(x).buffer):
            x = private_copy(self.name, x, dtype_of(x))
        return self.access(x)

    def is_stand_in(self, x: object) -> bool:
        value_of(x)  # a float that was stored is pinned, so that each new value is stored too
        storage = x._storage if isinstance(x, Handle) else None
        return isinstance(storage, _StandIn) and storage.trace is self._mark

    def access(self, x: Tensor) -> Access:
        """Which buffer an operand lies in, and where."""
        layout, pointer = locate(x)
        storage = x._storage if isinstance(x, Handle) else None
        if isinstance(storage, _StandIn):
            if storage.trace is not self._mark:
                raise storage.escaped(self.name)
            offset = int(pointer - storage.origin)
            if storage.unmoved is None:
                return Access(storage.buffer, layout, offset)
            return self.access(storage.unmoved).moved(layout, offset)._replace(shift=storage.shift)
        if type(x) is Constant and x in self.floats.operands:
            buffer = self.numbers.setdefault(x, Buffer(Role.ARGUMENT, None, name="floats"))
            return Access(buffer, layout)
        if type(x) is Constant and not layout.shape:
            return self._scalar(x)
        buffer = self._capture(x, storage, storage or (address_of(pointer), layout))
        return Access(buffer, layout, address_of(pointer) - address_of(locate(buffer.source)[1]))

    # The rest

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

    def _is_captured_array(self, buffer: Buffer) -> bool:
        return buffer.role is Role.CAPTURED and not self.is_callers_view(buffer.source)

    def _shift(self, number: int) -> Access:
        return Access(self.shifts, SHIFT, (number - 1) * SHIFT.nbytes)

    def _scalar(self, x: Constant) -> Access:
        key, pool = x.contents(), self.scalars.source
        if key not in self._scalar_offsets:
            self._scalar_offsets[key] = len(pool)
            pool += ffi.buffer(x.pointer, x.layout.nbytes)
            pool += bytes(-len(pool) % _SCALAR_ALIGNMENT)
        return Access(self.scalars, x.layout, self._scalar_offsets[key])

    def _access_for_writing(self, op: str, x: Tensor, replaces: bool) -> Access:
        """`replaces` says whether the op writes every element of `x`.

        A temporary that is wholly replaced, as by `y += 1`, gets a new buffer. So most buffers are
        written only once, which lets their ops be fused.
        """
        access = self.access(x)
        if not access.layout.is_contiguous():  # it might overlap itself; this touches no memory
            program = pack([True], [overlap_check([Operand(0, access.layout)])])
            check(lib.ndv_run(program, [TracedStorage.NOWHERE]), op)
        old = access.buffer
        if self._is_captured_array(old):
            raise TraceError(
                f"{op}: {self.name} cannot write to an array that it makes or closes over; pass it "
                "as an argument, close over a view of it, or use nd.zeros"
            )
        if replaces and old.role is Role.TEMPORARY and access.covers_buffer():
            x._storage.buffer = Buffer(Role.TEMPORARY, old.device, old.nbytes)
            return self.access(x)
        return access
