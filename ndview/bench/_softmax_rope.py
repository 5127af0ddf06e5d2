"""The softmax and RoPE rows."""

from functools import partial
from typing import Any

import numpy as np

from .._creation import asarray
from .._handle import Array
from .._ops.softmax import softmax
from .._rope.embedding import Rope
from .._rope.tables import pos_2d_qwen2vl_vit, rope_m, sin_cos_nd
from . import _peers as peers
from ._contest import Contest, Row, random


def numpy_softmax(x: Array, axis: int) -> Array:
    exps: Array = np.exp(x - x.max(axis, keepdims=True))
    exps /= exps.sum(axis, keepdims=True)
    return exps


def _softmax(shape: tuple[int, int], axis: int) -> Contest:
    x = random(shape)
    rivals = peers.numpy(partial(numpy_softmax, axis=axis), x) | peers.onnx("Softmax", x, axis=axis)
    rivals |= peers.torch(lambda torch, x: torch.softmax(x, axis), x)
    if special := peers.find("scipy.special"):
        rivals["scipy"] = partial(special.softmax, x, axis)
    expected = numpy_softmax(x.astype(np.float64), axis)
    return Contest(partial(softmax, asarray(x), axis), rivals, expected, bytes_moved=2 * x.nbytes)


def rotate_halves(module: Any, x: Any, cos: Any, sin: Any) -> Any:
    a, b = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    return module.concat([a * cos - b * sin, a * sin + b * cos], axis=-1)


def _rope(from_tables: bool) -> Contest:
    """Qwen2-VL's vision tower. The peers are handed each token's sines and cosines ready-made."""
    x, pos = random((16, 816, 80)), pos_2d_qwen2vl_vit((336, 476), 14)
    angles = (pos.numpy()[:, :, None] * 10000.0 ** (-np.arange(20) / 20)).reshape(816, 40)
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    rivals = peers.numpy(partial(rotate_halves, np), x, cos, sin) | peers.torch(
        rotate_halves, x, cos, sin
    )
    rivals |= peers.onnx("RotaryEmbedding", x[None], cos[None], sin[None])
    expected = rotate_halves(np, x, np.cos(angles), np.sin(angles))

    view = asarray(x, copy=True)
    ours = partial(rope_m, view, pos, *sin_cos_nd(x.shape, (24, 34)))
    if not from_tables:
        ours = partial(Rope(80, pairing="half", sections=(20, 20), scheme="max_section"), view, pos)
    return Contest(ours, rivals, expected, bytes_moved=2 * x.nbytes)


ROWS = [
    Row("softmax (2048, 64), rows", 1.25, partial(_softmax, (2048, 64), 1)),
    Row("softmax (2048, 64), columns", 2.0, partial(_softmax, (2048, 64), 0)),
    Row("softmax (4096, 4096), rows", 1.1, partial(_softmax, (4096, 4096), 1)),
    Row("softmax (4096, 4096), columns", 4.0, partial(_softmax, (4096, 4096), 0)),
    Row("softmax (1, 151936)", 1.25, partial(_softmax, (1, 151936), 1)),
    Row("softmax (1001, 333), rows", None, partial(_softmax, (1001, 333), 1)),
    Row("rope_m (16, 816, 80)", 2.0, partial(_rope, from_tables=True)),
    Row("Rope (16, 816, 80)", 1.3, partial(_rope, from_tables=False)),
]
