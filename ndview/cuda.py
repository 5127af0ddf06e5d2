"""NVIDIA GPUs: which there are, and the streams that order work on them."""

from ._core.cuda.devices import (
    current_device,
    device_count,
    empty_cache,
    is_available,
    set_device,
    synchronize,
)
from ._core.cuda.streams import Event, Stream, current_stream
from ._public import publish as _publish

__all__ = [
    "Event",
    "Stream",
    "current_device",
    "current_stream",
    "device_count",
    "empty_cache",
    "is_available",
    "set_device",
    "synchronize",
]

_publish(globals())
