"""The attention and norm rows."""

from functools import partial
from typing import Any

import numpy as np

from ndview import asarray, attention, layer_norm, rms_norm

from . import peers
from .contest import Contest, Row, random
from .softmax_rope import numpy_softmax
from .timing import Array


def numpy_attention(q: Array, k: Array, v: Array, causal: bool) -> Array:
    """The heads that share keys are stacked, so that those are read once."""
    queries, dim = q.shape[-2:]
    scores = (q * dim**-0.5).reshape(*k.shape[:-2], -1, dim) @ k.mT
    if causal:
        hidden = np.tile(~np.tri(queries, dtype=bool), (q.shape[-3] // k.shape[-3], 1))
        np.copyto(scores, -np.inf, where=hidden)
    result: Array = numpy_softmax(scores, -1) @ v
    return result.reshape(q.shape)


def torch_attention(torch: Any, q: Any, k: Any, v: Any, causal: bool) -> Any:
    attend = torch.nn.functional.scaled_dot_product_attention
    if q.shape[-2] == 1:  # much quicker than enable_gqa
        return attend(q.view(*k.shape[:-2], -1, q.shape[-1]), k, v)
    return attend(q, k, v, is_causal=causal, enable_gqa=True)


def _attention(
    heads: tuple[int, int],
    lengths: tuple[int, int],
    dim: int,
    causal: bool = False,
    cache: str = "float32",
) -> Contest:
    """`heads` and `lengths` are those of q and of k. The peers get a half cache as float32."""
    q = random((1, heads[0], lengths[0], dim))
    k, v = (random((1, heads[1], lengths[1], dim), cache, seed) for seed in (1, 2))
    wide = [x.astype(np.float32, copy=False) for x in (q, k, v)]
    rivals = peers.numpy(partial(numpy_attention, causal=causal), *wide)
    rivals |= peers.torch(partial(torch_attention, causal=causal), *wide)
    rivals |= peers.onnx("Attention", *wide, is_causal=int(causal))
    return Contest(
        partial(attention, *map(asarray, (q, k, v)), causal=causal),
        rivals,
        numpy_attention(q.astype(np.float64), k.astype(np.float64), v.astype(np.float64), causal),
        flops=(2 if causal else 4) * q.size * lengths[1],
        bytes_moved=2 * q.nbytes + 2 * k.nbytes,
    )


def _numpy_norm(x: Array, weight: Array, centred: bool) -> Array:
    x = x - x.mean(-1, keepdims=True) if centred else x
    result: Array = x / np.sqrt(np.vecdot(x, x)[:, None] / x.shape[-1] + 1e-5) * weight
    return result


def normalisation(x: Array, centred: bool) -> Contest:
    weight = random(x.shape[-1:], x.dtype, seed=1)
    ours = layer_norm if centred else rms_norm
    rivals = peers.numpy(partial(_numpy_norm, centred=centred), x, weight)
    rivals |= peers.torch(
        lambda torch, x, weight: getattr(torch, ours.__name__)(x, weight.shape, weight, eps=1e-5),
        x,
        weight,
    )
    rivals |= peers.onnx("LayerNormalization" if centred else "RMSNormalization", x, weight)
    expected = _numpy_norm(x.astype(np.float64), weight.astype(np.float64), centred)
    call = partial(ours, asarray(x), asarray(weight), eps=1e-5)
    return Contest(call, rivals, expected, bytes_moved=2 * x.nbytes)


_DECODE = partial(_attention, (32, 8), (1, 4096), 128)


def _norm(shape: tuple[int, int], centred: bool) -> Contest:
    return normalisation(random(shape), centred)


ROWS = [
    Row("attention (16, 816, 80)", 1.25, partial(_attention, (16, 16), (816, 816), 80)),
    Row(
        "attention (9, 1000, 64) on 3, causal",
        None,
        partial(_attention, (9, 3), (1000, 1000), 64, causal=True),
    ),
    Row("attention, 1 query, 32 on 8, 4096 x 128", 1.5, _DECODE),
    Row("attention, 1 query, bfloat16 cache", None, partial(_DECODE, cache="bfloat16")),
    Row("rms_norm (256, 4096)", None, partial(_norm, (256, 4096), centred=False)),
    Row("layer_norm (816, 1280)", None, partial(_norm, (816, 1280), centred=True)),
]
