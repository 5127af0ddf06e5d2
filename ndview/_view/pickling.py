"""A view's pickle: its shape, dtype and bytes, whether it is frozen, and any device."""

from __future__ import annotations

import pickle
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.cuda.devices import device_count
from .._core.layout import contiguous
from .._dtypes import DTypeLike, as_dtype, bfloat16
from .._errors import FormatError
from .._ops.copy import copy_to
from .converting import as_view

if TYPE_CHECKING:
    from .views import SharedView, View


def reduce_view(view: View, protocol: int) -> tuple[Any, ...]:
    view._check_readable("pickle")
    # The pickle takes contiguous bytes that cannot change. Most views need a copy for that.
    is_ready = view.is_frozen and view.is_contiguous and view.device == "cpu"
    raw: Any = view if is_ready else copy_to("pickle", view._local_class, view, view.dtype, None)
    data = raw._with_layout(contiguous((raw.nbytes,), np.dtype(np.uint8))).numpy()
    # Not over a memoryview: Python 3.11 crashes if it collects the two in a reference cycle.
    payload = pickle.PickleBuffer(data) if protocol >= 5 else data.tobytes()
    dtype = "bfloat16" if view.dtype is bfloat16 else view.dtype
    device = () if view.device == "cpu" else (view.device,)
    return _restore_view, (view.shape, dtype, view.is_frozen, payload, *device)


def _restore_view(
    shape: tuple[int, ...], dtype: DTypeLike, frozen: bool, data: Any, device: str = "cpu"
) -> SharedView:
    """Saved pickles call this as ndview._restore_view, so that name and signature must stay."""
    layout, raw = contiguous(shape, as_dtype(dtype)), np.frombuffer(data, np.uint8)
    if raw.nbytes != layout.nbytes:
        raise FormatError(f"unpickling: {raw.nbytes} bytes are not {layout.dtype} of shape {shape}")
    device = device_for_unpickling(device, "view")
    view = as_view("unpickling", raw, None, True, device)._with_layout(layout)
    return view.freeze() if frozen else view.share()


_restore_view.__module__ = "ndview"


def device_for_unpickling(device: str, what: str) -> str:
    if device != "cpu" and int(device.removeprefix("cuda:")) >= device_count():
        warnings.warn(f"there is no {device}, so a {what} was unpickled on the CPU", stacklevel=3)
        return "cpu"
    return device
