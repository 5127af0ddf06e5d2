"""Fast kernels on strided memory, through handles that are safe to share between threads."""

from ._creation import arange, asarray, empty, from_dlpack, full, ones, zeros
from ._dtypes import bfloat16, float16, float32, float64, int32, int64
from ._dtypes import bool_ as bool
from ._errors import (
    BorrowError,
    BoundsError,
    DeadlockError,
    DeviceError,
    DTypeError,
    Error,
    FormatError,
    ReadOnlyError,
    ShapeError,
    ThreadOwnershipError,
    TraceError,
)
from ._info import __version__, get_include, info, library_path
from ._ops.matmul import gemm, linear, matmul, matmul_shape
from ._threads import get_num_threads, locked, set_num_threads
from ._views import LocalView, SharedView, View

__all__ = [
    "BorrowError",
    "BoundsError",
    "DTypeError",
    "DeadlockError",
    "DeviceError",
    "Error",
    "FormatError",
    "LocalView",
    "ReadOnlyError",
    "ShapeError",
    "SharedView",
    "ThreadOwnershipError",
    "TraceError",
    "View",
    "__version__",
    "arange",
    "asarray",
    "bfloat16",
    "bool",
    "empty",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "full",
    "gemm",
    "get_include",
    "get_num_threads",
    "info",
    "int32",
    "int64",
    "library_path",
    "linear",
    "locked",
    "matmul",
    "matmul_shape",
    "ones",
    "set_num_threads",
    "zeros",
]
