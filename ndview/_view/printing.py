"""The repr of a view."""

import numpy as np

from .._core.handle import Array
from .._core.locks import hold_storages
from .._errors import BorrowError, DeadlockError, LockTimeoutError, ThreadOwnershipError, TraceError
from .._ops import snapshots
from .strided import Strided

# A debugger or a log line should not hang on a busy view.
_PATIENCE_SECONDS = 1.0


def describe(view: Strided) -> str:
    prefix = f"{type(view).__name__}("
    try:
        values = _format_values(view, prefix)
    except ThreadOwnershipError:
        values = "<owned by another thread>"
    except TraceError:
        values = "<traced>"
    except (LockTimeoutError, DeadlockError, BorrowError):
        values = "<locked by another thread>"
    device = "" if view.device == "cpu" else f", device={view.device}"
    frozen = ", frozen" if view.is_frozen else ""
    return f"{prefix}{values}, shape={view.shape}, dtype={view.dtype}{device}{frozen})"


def _format_values(view: Strided, prefix: str) -> str:
    options = np.get_printoptions()
    abridged = view.size > options["threshold"]
    view._check_readable("repr")
    locked = [view._storage] if view._storage.lock else []
    with hold_storages("repr", [], locked, timeout=_PATIENCE_SECONDS):
        values = _edges(view, options["edgeitems"]) if abridged else snapshots.values("repr", view)
    return np.array2string(values, separator=", ", prefix=prefix, threshold=0 if abridged else None)


def _edges(view: Strided, edge: int, axis: int = 0) -> Array:
    """Copies only the elements that an abridged print shows, so that a huge view prints at once.

    With `edge` 3, an axis of size 1000 keeps 0, 1, 2 and 997, 998, 999. It also keeps element 3,
    since NumPy prints "..." only where it has something to leave out.
    """
    if axis == view.ndim:
        return snapshots.values("repr", view)
    extent, stride = view.shape[axis], view.strides[axis]
    if extent <= 2 * edge + 1:
        return _edges(view, edge, axis + 1)

    def part(first: int, count: int) -> Array:
        axes = list(view._layout.axes())
        axes[axis] = count, stride
        narrowed = view._with_layout(view._layout.with_axes(axes), first * stride)
        return _edges(narrowed, edge, axis + 1)

    return np.concatenate([part(0, edge + 1), part(extent - edge, edge)], axis)
