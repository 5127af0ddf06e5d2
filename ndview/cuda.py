"""NVIDIA GPUs: which there are, and the streams that order work on them.

Exchanging memory:

- Reading `__cuda_array_interface__` waits for the view's pending work, because PyTorch ignores the
  stream that it names. A view that is shared, read-only, bfloat16 or has a negative stride has no
  such attribute. DLPack takes all of them, with a copy where it must.
- The consumer of that attribute never says when it has finished. So `share()` and `freeze()` raise
  `BorrowError` while the view that gave it out lives. Export a temporary one, such as `v[...]`.
- Dropping the last view of another library's memory waits until our streams have finished with it.
  Dropping our own, after another library has used it, waits for the whole device.

Graphs:

- Runs of fewer than four ops are not made into a graph. Nor are the ops around a fused expression
  or a `Rope` that is too large for a kernel's arguments.
- The latest 64 graphs are kept. They hold none of your memory, and `empty_cache` drops them.

Memory and devices:

- Freed memory is kept for reuse. What passes a quarter of the GPU's is given back at the next wait
  for the GPU, and all of it when an allocation fails or `empty_cache` is called.
- `nonzero` and indexing with a mask take 8 bytes of working memory for each element.
- `nd.pack`, `Weight.tobytes` and pickling a weight work on the host, a few megabytes at a time.
- The first 32 streams to multiply get cuBLAS, and any more get ndview's kernels.
- After each call, the thread's CUDA device is set back to what it was, by default the first GPU,
  and CUDA then opens a context there. To leave that GPU untouched, set `CUDA_VISIBLE_DEVICES`.
- After an illegal access by any library, every call raises `DeviceError` until the process ends.
"""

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
