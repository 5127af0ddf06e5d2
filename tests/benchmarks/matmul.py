"""The matmul rows. Sizes are m x k x n."""

import operator
from functools import partial

import numpy as np

from ndview import asarray, linear
from ndview._native import ffi, lib

from . import peers
from .contest import Contest, Row, random
from .timing import Array


def product(a: Array, b: Array, *, shared: bool = False) -> Contest:
    expected = a.astype(np.float64) @ b.astype(np.float64)
    x, y = (asarray(z).share() if shared else asarray(z) for z in (a, b))
    bytes_moved = a.nbytes + b.nbytes + expected.size * a.itemsize
    if a.itemsize == 2:  # the peers' own half products are many times slower
        a, b = a.astype(np.float32), b.astype(np.float32)
    rivals = peers.numpy(operator.matmul, a, b) | peers.onnx("MatMul", a, b)
    rivals |= peers.torch(lambda _, a, b: a @ b, a, b)
    flops = 2 * expected.size * a.shape[-1] * a.itemsize / 4
    return Contest(partial(operator.matmul, x, y), rivals, expected, flops, bytes_moved)


def _sized(m: int, k: int, n: int, dtype: str = "float32", shared: bool = False) -> Contest:
    return product(random((m, k), dtype, 1), random((k, n), dtype, 2), shared=shared)


def _stepped(size: int) -> Contest:
    return product(*(random((2 * size, 2 * size), seed=seed)[::2, ::2] for seed in (1, 2)))


def _batched(count: int, m: int, k: int, n: int) -> Contest:
    return product(random((count, m, k), seed=1), random((count, k, n), seed=2))


def _from_c(size: int) -> Contest:
    """C's ndv_matmul on views that are already described. Its time includes cffi's call."""
    a, b, out = (random((size, size), seed=seed) for seed in (1, 2, 3))
    shape, matmul, no_stream = ffi.new("int64_t[]", [size, size]), lib.ndv_matmul, ffi.NULL
    c_a, c_b, c_out = (
        ffi.new("ndv_view *", [ffi.from_buffer(x), lib.NDV_FLOAT32, lib.NDV_CPU, 2, shape])
        for x in (a, b, out)
    )

    def ours(_kept_alive: object = (a, b, shape)) -> Array:
        matmul(c_out, c_a, c_b, no_stream)
        return out

    rivals = peers.numpy(np.matmul, a, b, np.empty_like(out))
    return Contest(ours, rivals, a.astype(np.float64) @ b.astype(np.float64))


def _linear(rows: int, outputs: int, inputs: int, dtype: str) -> Contest:
    x, weight = random((rows, inputs), seed=1), random((outputs, inputs), dtype, 2)
    wide = weight.astype(np.float32)
    rivals = peers.numpy(operator.matmul, x, wide.T) | peers.onnx(
        "Gemm", x, weights=[wide], transB=1
    )
    rivals |= peers.torch(
        lambda t, x, w: t.nn.functional.linear(x, w), x.astype(weight.dtype), weight
    )
    expected = x.astype(np.float64) @ wide.T.astype(np.float64)
    ours = partial(linear, asarray(x), asarray(weight))
    return Contest(ours, rivals, expected, 2 * rows * weight.size, weight.nbytes)


ROWS = [
    Row("matmul 1024^3", 1.0, partial(_sized, 1024, 1024, 1024)),
    Row("matmul 2048^3", 1.0, partial(_sized, 2048, 2048, 2048)),
    Row("matmul 1024^3 float64", 1.0, partial(_sized, 1024, 1024, 1024, "float64")),
    Row("matmul 1001x999x1003", None, partial(_sized, 1001, 999, 1003)),
    Row("matmul 64^3", 1.0, partial(_sized, 64, 64, 64)),
    Row("matmul 256^3", 1.0, partial(_sized, 256, 256, 256)),
    Row("matmul 128x576x1536", 1.0, partial(_sized, 128, 576, 1536)),
    Row("matmul 1x4096x4096", 1.0, partial(_sized, 1, 4096, 4096)),
    Row("matmul 8x4096x4096", 2.0, partial(_sized, 8, 4096, 4096)),
    Row("matmul 512^3, both [::2, ::2]", 1.25, partial(_stepped, 512)),
    Row("matmul 512 products of 32^3", 1.5, partial(_batched, 512, 32, 32, 32)),
    Row("matmul 700 products of 24x40x24", 1.5, partial(_batched, 700, 24, 40, 24)),
    Row("matmul 512^3 float16 (peers: float32)", 0.9, partial(_sized, 512, 512, 512, "float16")),
    Row("matmul 512^3 bfloat16 (peers: float32)", 0.9, partial(_sized, 512, 512, 512, "bfloat16")),
    Row("matmul 512^3 int32", 3.0, partial(_sized, 512, 512, 512, "int32")),
    Row("linear 1 row, (8192, 4096) bfloat16", 1.4, partial(_linear, 1, 8192, 4096, "bfloat16")),
    Row("linear 1 row, (8192, 4096) float32", None, partial(_linear, 1, 8192, 4096, "float32")),
    Row("a @ b 4^3, LocalView", 0.5, partial(_sized, 4, 4, 4)),
    Row("a @ b 4^3, SharedView", 0.4, partial(_sized, 4, 4, 4, shared=True)),
    Row("ndv_matmul 4^3, from C through cffi", 1.0, partial(_from_c, 4)),
]
