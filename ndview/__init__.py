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
from ._ops.axes import (
    broadcast_arrays,
    broadcast_to,
    expand_dims,
    flip,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
    unstack,
)
from ._ops.callbacks import elementwise
from ._ops.concat import concat, split, stack
from ._ops.convolution import avg_pool2d, conv1d, conv2d, max_pool2d
from ._ops.einsum import einsum, tensordot, vecdot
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
from ._ops.gather import take, take_along_axis
from ._ops.gemm import gemm
from ._ops.matmul import linear, matmul, matmul_shape
from ._ops.norm import layer_norm, rms_norm
from ._ops.pad import pad
from ._ops.reduce import argmax, argmin, cumsum, max, mean, min, sum, topk
from ._ops.repeating import meshgrid, repeat, tile
from ._ops.roll import roll
from ._ops.softmax import log_softmax, softmax
from ._ops.triangles import tril, triu
from ._rope.embedding import Rope
from ._rope.tables import pos_2d_qwen2vl_vit, pos_nd, rope_m, rope_nd, rope_permute, sin_cos_nd
from ._runtime.info import __version__, get_include, info, library_path
from ._runtime.threadpoolctl import register_when_imported as _register_when_imported
from ._runtime.threads import get_num_threads, set_num_threads
from ._view.creation import (
    arange,
    asarray,
    empty,
    empty_like,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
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
    "avg_pool2d",
    "bfloat16",
    "bool",
    "broadcast_arrays",
    "broadcast_to",
    "clip",
    "compile",
    "concat",
    "conv1d",
    "conv2d",
    "cos",
    "cuda",
    "cumsum",
    "divide",
    "einsum",
    "elementwise",
    "empty",
    "empty_like",
    "erf",
    "exp",
    "expand_dims",
    "eye",
    "flip",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "full",
    "full_like",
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
    "linspace",
    "load",
    "load_metadata",
    "locked",
    "log",
    "log_softmax",
    "matmul",
    "matmul_shape",
    "max",
    "max_pool2d",
    "maximum",
    "mean",
    "meshgrid",
    "min",
    "minimum",
    "moveaxis",
    "multiply",
    "ones",
    "ones_like",
    "pack",
    "pad",
    "permute_dims",
    "pos_2d_qwen2vl_vit",
    "pos_nd",
    "relu",
    "repeat",
    "reshape",
    "rms_norm",
    "roll",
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
    "squeeze",
    "stack",
    "subtract",
    "sum",
    "take",
    "take_along_axis",
    "tanh",
    "tensordot",
    "tile",
    "topk",
    "tril",
    "triu",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unstack",
    "vecdot",
    "where",
    "zeros",
    "zeros_like",
]

_register_when_imported()

# Pickles, and tracebacks, then name only what is public.
for _name in __all__:
    if callable(_public := globals()[_name]):
        _public.__module__ = __name__
