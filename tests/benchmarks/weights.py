"""The rows of `linear` on packed weights. Sizes are m x k x n."""

from functools import partial

import numpy as np

from ndview import Weight, asarray, linear, matmul, ones, pack
from ndview._core.formats import FORMATS

from . import peers
from .contest import Contest, Row, random
from .timing import Array, Call

PAST_ANY_CACHE = 512 << 20


class QuantisedContest(Contest):
    def verify(self) -> None:
        error = np.linalg.norm(np.asarray(self.ours()) - self.expected) / np.linalg.norm(
            self.expected
        )
        if not error <= 0.01:
            raise AssertionError(f"the result is off by {error:.1%}")


def _float_peers(x: Array, weight: Array) -> dict[str, Call]:
    rivals = peers.numpy(np.matmul, x, weight.T)
    rivals |= peers.onnx("MatMul", x, weights=[np.ascontiguousarray(weight.T)])
    return rivals | peers.torch(lambda t, x, w: t.nn.functional.linear(x, w), x, weight)


def _random_weight(n: int, k: int, format: str) -> Weight:
    if FORMATS[format].dtype is not None or format in ("q8_0", "q4_0"):
        return pack(random((n, k), seed=2), format)
    return pack(Weight.from_bytes(random_blocks(n, k, format), (n, k), format))


def many_rows(m: int, k: int, n: int, format: str) -> Contest:
    x, weight = random((m, k), seed=1), _random_weight(n, k, format)
    values = weight.unpack().numpy().copy()
    rivals, expected = _float_peers(x, values), x.astype(np.float64) @ values.T
    ours, flops = partial(linear, asarray(x), weight), 2 * m * k * n
    if FORMATS[format].dtype is not None:
        return Contest(ours, rivals, expected, flops, weight.nbytes)
    rivals["ndview float32"] = partial(linear, asarray(x), pack(values))
    return QuantisedContest(ours, rivals, expected, flops, weight.nbytes)


def random_blocks(n: int, k: int, format: str) -> Array:
    """Bytes below 64, so that any two of them are a small, finite float16 scale."""
    return np.random.default_rng(2).integers(0, 64, FORMATS[format].row_bytes("", (k,)) * n, "u1")


def _one_row(k: int, n: int, format: str) -> Contest:
    """One weight would stay in a large L3, so each call goes through enough copies to leave it."""
    x, blocks = asarray(random((1, k), seed=1)), random_blocks(n, k, format)
    copies = PAST_ANY_CACHE // blocks.nbytes
    weights = [pack(Weight.from_bytes(blocks, (n, k), format)) for _ in range(copies)]
    as_many_bytes = ones((copies * blocks.nbytes // (4 * 16384), 16384))
    rivals: dict[str, Call] = {
        "read by sum": as_many_bytes.sum,
        "read by matmul": partial(matmul, ones(len(as_many_bytes)), as_many_bytes),
    }
    expected = x.numpy().astype(np.float64) @ weights[0].unpack().numpy().T
    return QuantisedContest(
        lambda: [linear(x, weight) for weight in weights][-1],
        rivals,
        expected,
        bytes_moved=as_many_bytes.nbytes,
    )


def _row(m: int, k: int, n: int, format: str, target: float | None) -> Row:
    return Row(f"linear {m}x{k}x{n}, packed {format}", target, partial(many_rows, m, k, n, format))


_FLOAT_SIZES = (1, 576, 1536), (12, 384, 1536), (32, 768, 3072), (128, 384, 1536), (2048, 384, 384)
_INTEGER_TARGET = 1.8 if peers.has_vnni() else 1.1

ROWS = [
    *(_row(*size, "float32", 1.0) for size in _FLOAT_SIZES),
    *(_row(256, 2048, 2048, format, _INTEGER_TARGET) for format in ("q8_0", "q4_0")),
    *(_row(m, 2048, 2048, "q4_0", None) for m in (2, 8, 32)),
    *(
        Row(
            f"linear 1x4096x8192, {name}, from memory",
            0.85 if name in ("q8_0", "q4_0") else 0.65,
            partial(_one_row, 4096, 8192, name),
        )
        for name, format in FORMATS.items()
        if format.dtype is None
    ),
]
