"""The softmax and RoPE rows."""

from functools import partial
from typing import Any

import numpy as np

from ndview import Rope, asarray, pos_2d_qwen2vl_vit, rope_m, sin_cos_nd, softmax

from . import peers
from .contest import Contest, Row, random
from .timing import Array, Call


def numpy_softmax(x: Array, axis: int) -> Array:
    exps: Array = np.exp(x - x.max(axis, keepdims=True))
    exps /= exps.sum(axis, keepdims=True)
    return exps


def softmaxes(x: Array, axis: int) -> Contest:
    rivals = peers.numpy(partial(numpy_softmax, axis=axis), x) | peers.onnx("Softmax", x, axis=axis)
    rivals |= peers.torch(lambda torch, x: torch.softmax(x, axis), x)
    if special := peers.find("scipy.special"):
        rivals["scipy"] = partial(special.softmax, x, axis)
    expected = numpy_softmax(x.astype(np.float64), axis)
    return Contest(partial(softmax, asarray(x), axis), rivals, expected, bytes_moved=2 * x.nbytes)


def _softmax(shape: tuple[int, int], axis: int) -> Contest:
    return softmaxes(random(shape), axis)


def rotate_adjacent(module: Any, x: Any, cos: Any, sin: Any) -> Any:
    a, b = x[..., ::2], x[..., 1::2]
    return module.stack([a * cos - b * sin, a * sin + b * cos], axis=-1).reshape(x.shape)


def rotate_halves(module: Any, x: Any, cos: Any, sin: Any) -> Any:
    a, b = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    return module.concat([a * cos - b * sin, a * sin + b * cos], axis=-1)


def _rotation(ours: Call, x: Array, angles: Array, pairing: str) -> Contest:
    """The peers are handed each token's sines and cosines ready-made."""
    rotate = rotate_halves if pairing == "half" else rotate_adjacent
    cos, sin = np.cos(angles).astype(x.dtype), np.sin(angles).astype(x.dtype)
    rivals = peers.numpy(partial(rotate, np), x, cos, sin) | peers.torch(rotate, x, cos, sin)
    if x.itemsize < 8:
        operands = x[None], cos[None], sin[None]
        rivals |= peers.onnx("RotaryEmbedding", *operands, interleaved=int(pairing == "adjacent"))
    expected = rotate(np, x.astype(np.float64), np.cos(angles), np.sin(angles))
    return Contest(ours, rivals, expected, bytes_moved=2 * x.nbytes)


def rotation(x: Array, pairing: str) -> Contest:
    rope, pos = Rope(x.shape[-1], pairing=pairing), np.arange(x.shape[-2])
    return _rotation(partial(rope, asarray(x), asarray(pos)), x, np.outer(pos, rope.freqs), pairing)


def _rope(from_tables: bool) -> Contest:
    """Qwen2-VL's vision tower."""
    x, pos = random((16, 816, 80)), pos_2d_qwen2vl_vit((336, 476), 14)
    angles = (pos.numpy()[:, :, None] * 10000.0 ** (-np.arange(20) / 20)).reshape(816, 40)
    view = asarray(x, copy=True)
    ours = partial(rope_m, view, pos, *sin_cos_nd(x.shape, (24, 34)))
    if not from_tables:
        ours = partial(Rope(80, pairing="half", sections=(20, 20), scheme="max_section"), view, pos)
    return _rotation(ours, x, angles, "half")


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
