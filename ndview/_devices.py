"""Names of devices."""

import re

from ._errors import DeviceError
from ._native import check, lib


def require_device(op: str, device: object) -> None:
    """Raises unless tensors can be placed on `device`."""
    if device is None or device == "cpu":
        return
    if not isinstance(device, str) or not re.fullmatch(r"cuda(:\d+)?", device):
        raise DeviceError(f"{op}: a device is 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    check(lib.ndv_device_status(lib.NDV_CUDA), op)
