"""Storages on a GPU, and running programs on them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..._native import CData, check, ffi
from ..storage import Storage
from .devices import runtime
from .streams import stream_of

#: How DLPack and the CUDA array interface write the legacy default stream.
LEGACY_STREAM = 1

_HOST = -1  # as a stream's device; see ndv_gpu_lend in cuda/buffers.c


class GpuStorage(Storage):
    """Memory on a GPU. Its `buffer` is the library's record of the streams that have used it."""

    __slots__ = ("buffer", "device")

    device: int

    def __init__(
        self, start: CData, nbytes: int, device: int, buffer: CData, writable: bool = True
    ) -> None:
        super().__init__(start, nbytes, writable)
        self.device = device
        self.is_host_memory = False
        self.buffer = buffer  # releases the memory when it is collected


def allocate_on_gpu(op: str, device: int, nbytes: int, zeroed: bool = False) -> GpuStorage:
    gpu, buffer, start = runtime(op), ffi.new("ndv_buffer **"), ffi.new("char **")
    check(gpu.allocate(buffer, start, nbytes, zeroed, stream_of(device)._native), op)
    return GpuStorage(start[0], nbytes, device, ffi.gc(buffer[0], gpu.release))


def _foreign_stream(device: int, number: int | None) -> CData:
    """Another library's stream, from its number. A null pointer means that no wait is needed."""
    if number is None:
        return ffi.NULL
    handle = ffi.cast("void *", 0 if number == LEGACY_STREAM else number)
    return ffi.new("ndv_stream *", [device, handle])


def stream_number(device: int) -> int:
    """The current stream's number, as DLPack and the CUDA array interface write it."""
    return stream_of(device).handle or LEGACY_STREAM


def adopt(op: str, device: int, owner: object, producer_stream: int | None) -> CData:
    """A buffer for another library's memory. It keeps `owner` until our work on that is done."""
    gpu, buffer = runtime(op), ffi.new("ndv_buffer **")
    producer = _foreign_stream(device, producer_stream)
    check(gpu.adopt(buffer, producer, stream_of(device)._native), op)
    # A partial, unlike a lambda, runs no Python code, in which a Ctrl-C would be lost.
    release = functools.partial(gpu.release)
    vars(release)["owner"] = owner
    return ffi.gc(buffer[0], release)


def lend(op: str, storage: GpuStorage, consumer_stream: int | None) -> None:
    """Prepares a storage for another library, whose stream then waits for our work on it."""
    check(runtime(op).lend(storage.buffer, _foreign_stream(storage.device, consumer_stream)), op)


def lend_when_ready(op: str, storage: GpuStorage) -> None:
    """As `lend`, for a consumer whose stream is unknown: the host itself waits for our work."""
    through_the_host = _foreign_stream(_HOST, stream_number(storage.device))
    check(runtime(op).lend(storage.buffer, through_the_host), op)


def upload(op: str, storage: GpuStorage, to: CData, source: CData, nbytes: int) -> None:
    stream = stream_of(storage.device)._native
    check(runtime(op).upload(to, storage.buffer, source, nbytes, stream), op)


def download(op: str, storage: GpuStorage, to: CData, source: CData, nbytes: int) -> None:
    stream = stream_of(storage.device)._native
    check(runtime(op).download(to, source, storage.buffer, nbytes, stream), op)


def run_on_gpu(
    op: str,
    device: int,
    program: CData,
    pointers: Sequence[CData],
    storages: Sequence[Storage | None],
) -> None:
    """Enqueues a program. The caller holds the locks."""
    buffers = [x.buffer if isinstance(x, GpuStorage) else ffi.NULL for x in storages]
    check(runtime(op).run(program, pointers, buffers, stream_of(device)._native), op)
