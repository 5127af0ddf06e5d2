"""Records ops in place of running them.

A traced function gets real views, of storages that have no memory. So slicing, transposing and
every shape rule are the eager ones, and they leave nothing in the recording but layouts.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._cuda.devices import Device
from .._errors import TraceError
from .._graph.tracer import contents
from .._handle import Array, Constant, Handle, Tensor, device_of, locate, make_handle, this_thread
from .._layout import Layout, contiguous
from .._native import address_of, check, ffi, lib
from .._program import Operand, Plan, overlap_check, pack
from .._storage import FROZEN, Storage, TracedStorage
from .ops import Access, Buffer, Op, Role

MAX_OPS = 1_000_000
_WATCHED_BYTES = 4 << 20  # a larger array is taken to be weights
_CONSTANT_ALIGNMENT = 8


@dataclass(slots=True)
class _Mirror:
    """A copy that must behave as the view that a 0-d index would have given."""

    source: Handle
    refresh: Callable[[], object]
    write_back: Callable[[], object]
    version: int = 0
    syncing: bool = False


class Recorder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.ops: list[Op] = []
        self.scalars = Buffer(Role.FIXED, None, name="scalars", source=bytearray())
        self.owned_views: dict[Storage, Handle] = {}  # captured, and tied to a thread
        self._buffers: dict[object, Buffer] = {}
        self._scalar_offsets: dict[object, int] = {}
        self._wrapped: set[Storage] = set()
        self._checksums: list[tuple[Array, int]] = []
        self._mirrors: dict[Storage, _Mirror] = {}
        self._versions: dict[Storage | None, int] = {}  # None stands for all external memory
        self.kept: list[object] = []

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
        for x in (*inputs, *targets) if self._mirrors else ():
            self._bring_up_to_date(x)
        slots = [self.access(x) for x in inputs]
        replaces = all(each.opcode != lib.NDV_OP_SCATTER for each in plan.instructions)
        slots += [self._access_for_writing(op, x, replaces) for x in targets]

        def bind(operands: Sequence[Operand]) -> list[Access]:
            return [
                Access(slots[s].buffer, x, slots[s].offset + offset) for s, x, offset in operands
            ]

        for opcode, outputs, sources, attributes in plan.instructions:
            if opcode != lib.NDV_OP_CHECK or len(outputs) > 1:
                shape = slots[outputs[0].slot].layout.shape
                self.ops.append(Op(op, shape, opcode, bind(outputs), bind(sources), (*attributes,)))
        for x in targets:
            self._note_write(x)

    def may_overlap(self, a: Tensor, b: Tensor) -> bool:
        return self._memory_of(a) is self._memory_of(b)

    def mirror(
        self,
        copy: Handle,
        source: Handle,
        refresh: Callable[[], object],
        write_back: Callable[[], object],
    ) -> None:
        self._mirrors[copy._storage] = _Mirror(source, refresh, write_back, self._version(source))

    # What `compile` calls

    def stand_in(self, name: str, layout: Layout, device: Device) -> Handle:
        low, high = layout.span()
        storage = TracedStorage(high - low, device, argument_offset=-low)
        self._buffers[storage] = Buffer(Role.ARGUMENT, device, name=name)
        return make_handle(Handle._local_class, storage, storage.origin, layout, this_thread.token)

    def is_as_given(self, x: Tensor) -> bool:
        return not (isinstance(x, Handle) and x._storage in self._wrapped)

    def final_access(self, x: Tensor) -> Access:
        self._bring_up_to_date(x)
        return self.access(x)

    def require_arrays_unchanged(self) -> None:
        if any(_checksum(array) != before for array, before in self._checksums):
            raise TraceError(
                f"{self.name}: NumPy changed an array that an earlier op had used, which a replay "
                "could not repeat; use a new array, or change it with ndview's ops"
            )

    def access(self, x: Tensor) -> Access:
        layout, pointer = locate(x)
        storage = x._storage if isinstance(x, Handle) else None
        if isinstance(storage, TracedStorage):
            if storage not in self._buffers:
                raise storage.escaped(self.name)
            return Access(self._buffers[storage], layout, int(pointer - storage.origin))
        if type(x) is Constant and not layout.shape:
            return self._scalar(x)
        if storage and x._owner is not None and self.is_as_given(x):
            self.owned_views[storage] = x
        key = storage or (address_of(pointer), layout)
        if key not in self._buffers:
            is_fixed = type(x) is Constant or (storage and storage.state is FROZEN)
            role = Role.FIXED if is_fixed else Role.CAPTURED
            self._buffers[key] = Buffer(role, device_of(x), source=x)
            if isinstance(x, np.ndarray):
                self._watch(x)
        buffer = self._buffers[key]
        return Access(buffer, layout, address_of(pointer) - address_of(locate(buffer.source)[1]))

    def _scalar(self, x: Constant) -> Access:
        """All scalars share one buffer, so that a call pays for one pointer."""
        key, pool = contents(x), self.scalars.source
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
        if replaces and old.role is Role.TEMPORARY and access.covers_buffer():
            self._buffers[x._storage] = Buffer(Role.TEMPORARY, old.device, old.nbytes)
            return self.access(x)
        return access

    def _memory_of(self, x: Tensor) -> Storage | None:
        return x._storage if self.access(x).buffer.role is Role.TEMPORARY else None

    def _version(self, x: Tensor) -> int:
        return self._versions.get(self._memory_of(x), 0)

    def _note_write(self, x: Tensor) -> None:
        memory = self._memory_of(x)
        self._versions[memory] = self._versions.get(memory, 0) + 1
        if (mirror := self._mirrors.get(memory)) and not mirror.syncing:  # type: ignore[arg-type]
            self._sync(mirror, mirror.write_back)

    def _bring_up_to_date(self, x: Tensor) -> None:
        mirror = self._mirrors.get(x._storage) if isinstance(x, Handle) else None
        if mirror and not mirror.syncing:
            self._bring_up_to_date(mirror.source)
            if mirror.version != self._version(mirror.source):
                self._sync(mirror, mirror.refresh)

    def _sync(self, mirror: _Mirror, move: Callable[[], object]) -> None:
        mirror.syncing = True
        move()
        mirror.syncing, mirror.version = False, self._version(mirror.source)


def _checksum(array: Array) -> int:
    return zlib.crc32(array.tobytes())
