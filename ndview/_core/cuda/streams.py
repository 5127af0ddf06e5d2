"""CUDA streams and events, and each thread's current stream."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NoReturn, Self, final

from ..._errors import DeviceError, DTypeError
from ..._native import CData, address_of, check, ffi
from ..exits import NativeExit
from .devices import as_gpu, device_name, runtime
from .scopes import Scope, current


@final
class Event:
    """A point in a stream's work, from `Stream.record`. Until it is recorded, it counts as done.

    >>> if nd.cuda.is_available():
    ...     event = nd.cuda.current_stream().record(nd.cuda.Event())
    """

    __slots__ = ("_native",)

    def __init__(self) -> None:
        self._native: CData | None = None

    def synchronize(self) -> None:
        """Waits for the work before it.

        >>> if nd.cuda.is_available():
        ...     nd.cuda.current_stream().record().synchronize()
        """
        if native := self._native:
            check(runtime("synchronize").synchronize_event(native), "synchronize")

    def done(self) -> bool:
        """Whether the work before it has finished. It does not wait.

        >>> nd.cuda.Event().done()
        True
        """
        done = ffi.new("int *", True)
        if native := self._native:
            check(runtime("done").query_event(native, done), "done")
        return bool(done[0])

    def elapsed_since(self, start: Event) -> float:
        """The GPU's seconds from `start` to this event. It waits for both.

        >>> if nd.cuda.is_available():
        ...     start = nd.cuda.current_stream().record()
        ...     seconds = nd.cuda.current_stream().record().elapsed_since(start)
        """
        op = "elapsed_since"
        first, last = _native_event(op, start), self._native
        if not first or not last:
            raise DeviceError(f"{op}: both events must have been recorded")
        milliseconds = ffi.new("float *")
        check(runtime(op).elapsed(first, last, milliseconds), op)
        return float(milliseconds[0]) / 1000

    def __reduce__(self) -> NoReturn:
        raise DTypeError("an Event belongs to its process, so it cannot be pickled or copied")


def _native_event(op: str, event: object) -> CData | None:
    if not isinstance(event, Event):
        raise DTypeError(f"{op}: takes an Event, not {type(event).__name__}")
    return event._native


@final
class Stream:
    """A queue of GPU work. Inside `with stream:`, this thread's ops on its device go to it.

    An op waits by itself for the other streams that have used its operands. Events are for timing,
    and for ordering work that ndview does not see.

    >>> if nd.cuda.is_available():
    ...     with nd.cuda.Stream() as stream:
    ...         total = nd.ones(1000, device="cuda").sum()
    ...     stream.synchronize()
    """

    __slots__ = ("_native",)

    def __init__(self, device: str = "cuda") -> None:
        gpu, native = runtime("Stream"), ffi.new("ndv_stream *", [as_gpu("Stream", device)])
        check(gpu.open_stream(native), "Stream")
        self._native = ffi.gc(native, gpu.close_stream)

    @property
    def device(self) -> str:
        """Its GPU, as "cuda:N".

        >>> if nd.cuda.is_available():
        ...     assert nd.cuda.Stream("cuda:0").device == "cuda:0"
        """
        return device_name(self._native.device)

    @property
    def handle(self) -> int:
        """The `cudaStream_t`, for the C ABI or another library. The default stream's is 0.

        >>> if nd.cuda.is_available():
        ...     assert nd.cuda.current_stream().handle == 0
        """
        return address_of(self._native.handle)

    def __enter__(self) -> Self:
        device = self._native.device
        scope = Scope(device, current.scope.streams | {device: self})
        try:
            current.enter(scope)
            return self
        except BaseException:  # Ctrl-C, after which `with` calls no `__exit__`
            if current.scope is scope:
                current.ended.put(None)
            raise

    if TYPE_CHECKING:

        def __exit__(self, *exception: object) -> None: ...

    else:
        __exit__ = NativeExit(lambda stream: current.ended.put)

    def synchronize(self) -> None:
        """Waits for its work, and raises any error that the GPU has met.

        >>> if nd.cuda.is_available():
        ...     nd.cuda.Stream().synchronize()
        """
        check(runtime("synchronize").synchronize_stream(self._native), "synchronize")

    def record(self, event: Event | None = None) -> Event:
        """Marks the end of its work so far, with `event` or with a new one.

        >>> if nd.cuda.is_available():
        ...     event = nd.cuda.Stream().record()
        """
        event = Event() if event is None else event
        _native_event("record", event)
        gpu, made = runtime("record"), ffi.new("void **")
        check(gpu.record(made, self._native), "record")
        event._native = ffi.gc(made[0], gpu.destroy_event)
        return event

    def wait_event(self, event: Event) -> None:
        """Makes its later work wait for the event. The caller does not wait.

        >>> if nd.cuda.is_available():
        ...     nd.cuda.Stream().wait_event(nd.cuda.current_stream().record())
        """
        if native := _native_event("wait_event", event):
            check(runtime("wait_event").wait_event(self._native, native), "wait_event")

    def __reduce__(self) -> NoReturn:
        raise DTypeError("a Stream belongs to its process, so it cannot be pickled or copied")

    def __repr__(self) -> str:
        return f"<Stream {self.handle:#x} on {self.device}>"


@functools.cache
def _default_stream(device: int) -> Stream:
    stream = object.__new__(Stream)
    stream._native = ffi.new("ndv_stream *", [device])
    return stream


def stream_of(device: int) -> Stream:
    return current.scope.streams.get(device) or _default_stream(device)


def current_stream(device: str = "cuda") -> Stream:
    """Where this thread's ops on a GPU go: the innermost `with stream:`, or else the default.

    >>> if nd.cuda.is_available():
    ...     nd.cuda.current_stream().synchronize()
    """
    return stream_of(as_gpu("current_stream", device))
