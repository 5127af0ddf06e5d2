"""Fast kernels on strided memory, through handles that are safe to share between threads."""

from . import _moved as _moved
from . import cuda
from ._compile import compile
from ._dtypes import (
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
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
from ._files import load, load_metadata, save
from ._ops.attention import attention
from ._ops.callbacks import elementwise
from ._ops.concat import concat, split
from ._ops.elementwise import (
    abs,
    add,
    clip,
    cos,
    divide,
    erf,
    exp,
    gelu,
    log,
    maximum,
    minimum,
    multiply,
    relu,
    rsqrt,
    sigmoid,
    silu,
    sin,
    sqrt,
    subtract,
    tanh,
    where,
)
from ._ops.fuse import fuse
from ._ops.gather import take
from ._ops.gemm import gemm
from ._ops.matmul import linear, matmul, matmul_shape
from ._ops.norm import layer_norm, rms_norm
from ._ops.reduce import argmax, argmin, cumsum, max, mean, min, sum, topk
from ._ops.softmax import log_softmax, softmax
from ._rope.embedding import Rope
from ._rope.tables import pos_2d_qwen2vl_vit, pos_nd, rope_m, rope_nd, rope_permute, sin_cos_nd
from ._runtime.info import __version__, get_include, info, library_path
from ._runtime.threadpoolctl import register_when_imported as _register_when_imported
from ._runtime.threads import get_num_threads, set_num_threads
from ._view.creation import arange, asarray, empty, from_dlpack, full, ones, zeros
from ._view.locking import locked
from ._view.views import LocalView, SharedView, View
from ._view.views import _restore_view as _restore_view
from ._view.weight import Weight, pack
from ._view.weight import _restore_weight as _restore_weight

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
    "Rope",
    "ShapeError",
    "SharedView",
    "ThreadOwnershipError",
    "TraceError",
    "View",
    "Weight",
    "__version__",
    "abs",
    "add",
    "arange",
    "argmax",
    "argmin",
    "asarray",
    "attention",
    "bfloat16",
    "bool",
    "clip",
    "compile",
    "concat",
    "cos",
    "cuda",
    "cumsum",
    "divide",
    "elementwise",
    "empty",
    "erf",
    "exp",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "full",
    "fuse",
    "gelu",
    "gemm",
    "get_include",
    "get_num_threads",
    "info",
    "int8",
    "int16",
    "int32",
    "int64",
    "layer_norm",
    "library_path",
    "linear",
    "load",
    "load_metadata",
    "locked",
    "log",
    "log_softmax",
    "matmul",
    "matmul_shape",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "ones",
    "pack",
    "pos_2d_qwen2vl_vit",
    "pos_nd",
    "relu",
    "rms_norm",
    "rope_m",
    "rope_nd",
    "rope_permute",
    "rsqrt",
    "save",
    "set_num_threads",
    "sigmoid",
    "silu",
    "sin",
    "sin_cos_nd",
    "softmax",
    "split",
    "sqrt",
    "subtract",
    "sum",
    "take",
    "tanh",
    "topk",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "where",
    "zeros",
]

_register_when_imported()

# Pickles, and tracebacks, then name only what is public.
for _name in __all__:
    if callable(_public := globals()[_name]):
        _public.__module__ = __name__
