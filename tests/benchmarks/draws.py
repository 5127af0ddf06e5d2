"""Random shapes, layouts and dtypes for each op. A draw's name is also its seed."""

import math
from collections.abc import Callable
from functools import partial
from random import Random
from typing import NamedTuple

import numpy as np

from ndview._core.formats import FORMATS

from . import attention, convolution, elementwise, matmul, reductions, softmax_rope, weights
from .contest import Contest, random
from .timing import Array

_DTYPES = ["float32"] * 7 + ["float64", "float16", "bfloat16"]
_LAYOUTS = ["plain"] * 5 + ["transposed"] * 2 + ["padded", "stepped", "reversed"]


class Draw(NamedTuple):
    text: str
    prepare: Callable[[], Contest]


class Operand(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    layout: str

    def __str__(self) -> str:
        return "x".join(map(str, self.shape)) + f" {self.layout}" * (self.layout != "plain")

    def make(self, seed: int = 0) -> Array:
        *batch, rows, cols = self.shape
        values = partial(random, dtype=self.dtype, seed=seed)
        match self.layout:
            case "transposed":
                return values((*batch, cols, rows)).swapaxes(-1, -2)
            case "padded":
                return values((*batch, rows, cols + 7))[..., 3:-4]
            case "stepped":
                return values((*batch, rows, 2 * cols))[..., ::2]
            case "reversed":
                return values(self.shape)[..., ::-1]
        return values(self.shape)


def _size(rng: Random, most: int) -> int:
    """Even on a log scale, and half of the time a power of two or its neighbour."""
    exponent = rng.uniform(0, math.log2(most))
    if rng.random() < 0.5:
        return round(2**exponent)
    return max(1, (1 << round(exponent)) + rng.choice([-1, 0, 0, 1]))


def _shape(rng: Random, limits: list[int], fewest: float, most: float) -> tuple[int, ...]:
    while True:
        shape = tuple(_size(rng, limit) for limit in limits)
        if fewest <= math.prod(shape) <= most:
            return shape


def _tensor(rng: Random, limits: list[int]) -> Operand:
    return Operand(_shape(rng, limits, 5e4, 8e6), rng.choice(_DTYPES), rng.choice(_LAYOUTS))


def _draw_matmul(rng: Random) -> Draw:
    dtype = rng.choice([*_DTYPES, "int32"])
    limits = rng.choice([[4096] * 3] * 3 + [[1024, 256, 256, 256]])
    *batch, m, k, n = _shape(rng, limits, 5e5, 5e7 if dtype == "int32" else 5e8)
    a = Operand((*batch, m, k), dtype, rng.choice(_LAYOUTS))
    b = Operand((*rng.choice([batch, batch, []]), k, n), dtype, rng.choice(_LAYOUTS))
    return Draw(f"{dtype} {a} @ {b}", lambda: matmul.product(a.make(1), b.make(2)))


def _draw_linear(rng: Random) -> Draw:
    format = rng.choice([*FORMATS, "float32", "float32", "q8_0", "q4_0"])
    m, k, n = _shape(rng, [512, 4096, 4096], 5e5, 5e8)
    k += -k % FORMATS[format].block_elements
    return Draw(f"{m}x{k}x{n}, packed {format}", partial(weights.many_rows, m, k, n, format))


def _draw_convolution(rng: Random) -> Draw:
    while True:
        channels, size, filters = _shape(rng, [1024, 256, 1024], 1e3, 1e8)
        taps, stride = rng.choice([1, 1, 3, 3, 3, 5, 7]), rng.choice([1, 1, 2])
        layer = convolution.Layer(channels, max(size, 7), filters, taps, stride)
        if taps > 1 and rng.random() < 0.25:
            layer = layer._replace(filters=channels, groups=channels)
        if 2e6 <= layer.flops <= 1e9:
            return Draw(str(layer), partial(convolution.layer_contest, layer))


def _draw_softmax(rng: Random) -> Draw:
    x = _tensor(rng, rng.choice([[1 << 17] * 2, [1 << 17] * 2, [1024] * 3]))
    axis = rng.choice([axis for axis, size in enumerate(x.shape) if size > 1])
    return Draw(f"{x.dtype} {x}, axis {axis}", lambda: softmax_rope.softmaxes(x.make(), axis))


def _draw_rope(rng: Random) -> Draw:
    x, pairing = _tensor(rng, [64, 8192, 256]), rng.choice(["half", "adjacent"])
    x = x._replace(shape=(*x.shape[:2], max(x.shape[2] + x.shape[2] % 2, 8)))
    return Draw(f"{x.dtype} {x}, {pairing}", lambda: softmax_rope.rotation(x.make(), pairing))


def _draw_elementwise(functions: dict[str, elementwise.Function], rng: Random) -> Draw:
    first = _tensor(rng, [1 << 15] * 2)
    name = rng.choice(list(functions))
    rows, cols = first.shape
    operands = [first]
    for _ in range(functions[name].arity - 1):
        shape = rng.choice([first.shape] * 4 + [(1, cols), (rows, 1)])
        layout = rng.choice([first.layout, rng.choice(_LAYOUTS)])
        operands.append(Operand(shape, first.dtype, layout))

    def prepare() -> Contest:
        arrays = (x.make(seed) for seed, x in enumerate(operands))
        return elementwise.mapping(functions[name], *arrays)

    return Draw(f"{first.dtype} {name}({', '.join(map(str, operands))})", prepare)


def _draw_norm(rng: Random) -> Draw:
    x, name = _tensor(rng, [1 << 15, 1 << 14]), rng.choice(["rms_norm", "layer_norm"])
    x = x._replace(shape=(x.shape[0], max(x.shape[1], 8)))
    return Draw(
        f"{x.dtype} {name}({x})", lambda: attention.normalisation(x.make(), name == "layer_norm")
    )


def _draw_reduction(rng: Random) -> Draw:
    x = _tensor(rng, rng.choice([[1 << 17] * 2, [1 << 17] * 2, [1024] * 3]))
    name = rng.choice(list(reductions.REDUCTIONS))
    x = x._replace(dtype="bool") if name in reductions.OF_MASKS else x
    # A product of millions has too few right digits to verify.
    whole = [] if name == "prod" else [None]
    axis = rng.choice([*(axis for axis, size in enumerate(x.shape) if size > 1), *whole])
    return Draw(
        f"{x.dtype} {name}({x}), axis {axis}", lambda: reductions.reduction(name, x.make(), axis)
    )


def _draw_ordering(rng: Random) -> Draw:
    shape = _shape(rng, [1 << 19] * 2, 2e4, 5e5)
    x = Operand(shape, rng.choice([*_DTYPES, "int32", "int64"]), rng.choice(_LAYOUTS))
    name = rng.choice(["sort", "sort", "argsort", "argsort", "searchsorted"])
    if name == "searchsorted":
        length = _size(rng, 1 << 20)
        return Draw(
            f"{x.dtype} {name}({length}, {x})",
            lambda: reductions.search(np.sort(random((length,), x.dtype, 1)), x.make()),
        )
    axis = rng.choice([axis for axis, size in enumerate(x.shape) if size > 1])
    return Draw(
        f"{x.dtype} {name}({x}), axis {axis}", lambda: reductions.sorting(name, x.make(), axis)
    )


OPS: dict[str, Callable[[Random], Draw]] = {
    "matmul": _draw_matmul,
    "linear": _draw_linear,
    "convolution": _draw_convolution,
    "softmax": _draw_softmax,
    "rope": _draw_rope,
    "elementwise": partial(_draw_elementwise, elementwise.FUNCTIONS),
    "elementary": partial(_draw_elementwise, elementwise.ELEMENTARY),
    "norm": _draw_norm,
    "reduction": _draw_reduction,
    "ordering": _draw_ordering,
}


def draw(op: str, number: int) -> Draw:
    return OPS[op](Random(f"{op}:{number}"))
