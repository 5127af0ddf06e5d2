"""The einsum rows: the contractions of attention, and of bilinear forms."""

import math
from functools import partial

import numpy as np

from ndview import asarray, einsum

from . import peers
from .contest import Contest, Row, random


def _contraction(subscripts: str, **extents: int) -> Contest:
    """NumPy runs with and without `optimize`, since either can be the quicker."""
    terms = subscripts.partition("->")[0].split(",")
    arrays = [random(tuple(map(extents.__getitem__, x)), seed=n) for n, x in enumerate(terms)]
    optimized = partial(np.einsum, subscripts, optimize=True)
    rivals = peers.numpy(partial(np.einsum, subscripts), *arrays)
    rivals["numpy, optimize=True"] = partial(optimized, *arrays)
    rivals |= peers.torch(lambda torch, *tensors: torch.einsum(subscripts, *tensors), *arrays)
    expected = optimized(*(x.astype(np.float64) for x in arrays))
    ours = partial(einsum, subscripts, *map(asarray, arrays))
    return Contest(ours, rivals, expected, flops=2 * math.prod(extents.values()))


def _row(subscripts: str, target: float | None, **extents: int) -> Row:
    sizes = " ".join(f"{label}={extent}" for label, extent in extents.items())
    return Row(
        f"einsum {subscripts}, {sizes}", target, partial(_contraction, subscripts, **extents)
    )


ROWS = [
    _row("bqhd,bkhd->bhqk", 1.0, b=4, h=12, q=256, k=256, d=64),
    _row("bhqk,bkhd->bqhd", 1.0, b=4, h=12, q=256, k=256, d=64),
    _row("bi,ij,bj->b", 1.0, b=1024, i=512, j=512),
    _row("bi,oij,bj->bo", 1.0, b=256, o=64, i=128, j=128),
    _row("bi,ij,bj->b", None, b=4, i=4, j=4),
]
