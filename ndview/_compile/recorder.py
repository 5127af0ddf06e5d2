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
    make_handle,
    this_thread,
)
from .._core.layout import contiguous
from .._core.program import Operand, Plan, overlap_check, pack
from .._core.recorder import Shift
from .._core.storage import Storage, TracedStorage
from .._dispatch.scalars import scalar_operand
from .._dtypes import as_dtype, int64
from .._errors import TraceError
from .._expressions.floats import Floats
from .._expressions.guards import Observer
from .._expressions.interruptions import InterruptionDetector
from .._native import check, ffi, lib
from .._ops.copy import copy_to, private_copy
from .._view.views import LocalView
from .buffers import Buffers
from .ops import BYTE, SHIFT, Access, Buffer, Op, Role

T = TypeVar("T")

MAX_OPS = 1_000_000


class Recorder:
    """One run of a function on stand-ins. `_core.recorder` describes the part that ops call."""

    def __init__(self, name: str, observer: Observer, float_count: int) -> None:
        self.name = name
        self.observer = observer
        self.floats = Floats(float_count)
        self.buffers = Buffers(name, self.floats)
        self.ops: list[Op] = []
        self.kept: list[object] = []
        self.reads_strides = False
        self._detector = InterruptionDetector(Recorder.run.__code__)

    # What the rest of the package calls

    def __bool__(self) -> bool:
        """False in a `__del__` or a signal handler, whose ops therefore run as with no recorder."""
        return not self._detector.is_interrupted()

    def allocate(self, nbytes: int, device: Device, zeroed: bool) -> Storage:
        storage = self.buffers.temporary(nbytes, device)
        if zeroed:
            zero = self.buffers.scalar(Constant(BYTE, ffi.new("uint8_t *")))
            source = zero._replace(layout=BYTE.broadcast_to("zeros", (nbytes,)))
            target = Access(storage.buffer, contiguous((nbytes,), BYTE.dtype))
            self.ops.append(Op("zeros", (nbytes,), lib.NDV_OP_COPY, [target], [source], ()))
        return storage

    def note_wrapped(self, storage: Storage, owner: object) -> None:
        self.buffers.wrapped.add(storage)
        if isinstance(owner, np.ndarray):
            self.observer.watch(owner)

    def record(
        self, op: str, plan: Plan, inputs: Sequence[Tensor], targets: Sequence[Tensor]
    ) -> None:
        if len(self.ops) >= MAX_OPS:
            raise TraceError(f"{self.name}: the limit is {MAX_OPS:,} operations")
        slots = [self.buffers.access(x) for x in inputs]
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
        first, second = self.buffers.access(a).buffer, self.buffers.access(b).buffer
        return first is second or (first.is_external and second.is_external)

    def shifted(self, view: H, shifts: Sequence[Shift]) -> H:
        """Records, for each index, an op that adds `position * stride` to the offset so far."""
        number = self.buffers.access(view).shift
        for position, extent, stride in shifts:
            least = 0 if dtype_of(position).kind == "u" else -extent
            if dtype_of(position) != int64 or device_of(position) is not None:
                position = copy_to("indexing", Handle, position, int64, None)
            earlier = (
                self.buffers.shift(number)
                if number
                else self.buffers.scalar(scalar_operand("", 0, int64))
            )
            self.buffers.shifts.nbytes += SHIFT.nbytes
            number = self.buffers.shifts.nbytes // SHIFT.nbytes
            operands = [self.buffers.shift(number)], [self.buffers.access(position), earlier]
            self.ops.append(Op("index", (), lib.NDV_OP_SHIFT, *operands, (least, extent, stride)))
        return self.buffers.moved(view, number)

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

    def result(self, x: Tensor) -> Access:
        """An array that was not passed in may have been made by this call, so it is copied."""
        if self.buffers.is_captured_array(self.buffers.access(x).buffer):
            x = private_copy(self.name, x, dtype_of(x))
        return self.buffers.access(x)

    def _access_for_writing(self, op: str, x: Tensor, replaces: bool) -> Access:
        """`replaces` says whether the op writes every element of `x`.

        A temporary that is wholly replaced, as by `y += 1`, gets a new buffer. So most buffers are
        written only once, which lets their ops be fused.
        """
        access = self.buffers.access(x)
        if not access.layout.is_contiguous():  # it might overlap itself; this touches no memory
            program = pack([True], [overlap_check([Operand(0, access.layout)])])
            check(lib.ndv_run(program, [TracedStorage.NOWHERE]), op)
        old = access.buffer
        if self.buffers.is_captured_array(old):
            raise TraceError(
                f"{op}: {self.name} cannot write to an array that it makes or closes over; pass it "
                "as an argument, close over a view of it, or use nd.zeros"
            )
        if replaces and old.role is Role.TEMPORARY and access.covers_buffer():
            x._storage.buffer = Buffer(Role.TEMPORARY, old.device, old.nbytes)
            return self.buffers.access(x)
        return access
