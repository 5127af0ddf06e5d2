"""Times ndview on a GPU, beside PyTorch, cuBLAS and the speed of a plain copy."""

import argparse
import dataclasses
import statistics
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ndview import (
    Error,
    Rope,
    View,
    Weight,
    asarray,
    attention,
    compile,
    empty,
    fuse,
    linear,
    matmul,
    silu,
    softmax,
)
from ndview._core.cuda.devices import describe, open_blas, runtime
from ndview.cuda import current_stream

from . import gpu_decoding, peers, report
from .attention import numpy_attention, torch_attention
from .contest import Contest, random
from .softmax_rope import numpy_softmax, rotate_halves
from .timing import TURN_SECONDS, Call
from .weights import PAST_ANY_CACHE, QuantisedContest, random_blocks

_TORCH, _BLAS, _COPY, _FEWER = "PyTorch", "cuBLAS", "copy", "a row fewer"
_TABLE = report.Table({"Case": 44, "ndview": 8, _TORCH: 8, "Ratio": 20, "Target": 10})


def _batch_seconds(call: Call, count: int) -> float:
    """PyTorch uses the default stream too. A call that the host cannot keep up with counts so."""
    stream = current_stream()
    call()  # so that the device is busy when the clock starts
    start = stream.record()
    for _ in range(count):
        call()
    return stream.record().elapsed_since(start) / count


def _race(contenders: Mapping[str, Call], rounds: int) -> dict[str, float]:
    """Each contender's median seconds per call, over turns."""
    counts = {
        name: max(1, int(TURN_SECONDS / _batch_seconds(call, 2)))
        for name, call in contenders.items()
    }
    turns = [
        {name: _batch_seconds(call, counts[name]) for name, call in contenders.items()}
        for _ in range(rounds)
    ]
    return {name: statistics.median(turn[name] for turn in turns) for name in contenders}


def _find_torch() -> Any:
    torch = peers.find("torch")
    return torch if torch and torch.cuda.is_available() else None


def _torch(function: Callable[..., object], *views: View) -> dict[str, Call]:
    """`function` gets the torch module, and then tensors on the views' memory."""
    torch = _find_torch()
    return {_TORCH: partial(function, torch, *map(torch.from_dlpack, views))} if torch else {}


def _copy(nbytes: int) -> dict[str, Call]:
    """Copies that read and write that much in all. The faster one is the yardstick."""
    source, target = (empty(nbytes // 8, device="cuda") for _ in range(2))
    ours = {_COPY: partial(target.__setitem__, ..., source)}
    theirs = _torch(lambda torch, target, source: target.copy_(source), target, source)
    return ours | {f"{_COPY} by {name}": call for name, call in theirs.items()}


def _upload(*shape: int, seed: int = 0, dtype: str = "float32") -> tuple[View, Any]:
    """Random values on the device, and the same in float64."""
    view = asarray(random(shape, seed=seed), dtype, device="cuda")
    return view, asarray(view, "float64", device="cpu").numpy()


def _matmul(shrink: int, dtype: str = "float32", step: int = 1) -> Contest:
    """The time of cuBLAS is PyTorch's on dense operands."""
    side, picked = step * 4096 // shrink, np.s_[::step, ::step]
    (a, exact_a), (b, exact_b) = (_upload(side, side, seed=i, dtype=dtype) for i in range(2))
    a, b = a[picked], b[picked]
    peers = _torch(lambda torch, a, b: a @ b, a, b)
    if peers:
        peers[_BLAS] = _torch(lambda torch, a, b: a @ b, a.copy(), b.copy())[_TORCH]
    return Contest(partial(matmul, a, b), peers, exact_a[picked].copy() @ exact_b[picked].copy())


def _softmax(shrink: int, rows: int, columns: int, axis: int) -> Contest:
    x, exact = _upload(max(rows // shrink, 2), max(columns // shrink, 2))
    peers = _torch(lambda torch, x: torch.softmax(x, axis), x) | _copy(2 * x.nbytes)
    return Contest(partial(softmax, x, axis), peers, numpy_softmax(exact, axis))


def _rope(shrink: int) -> Contest:
    """PyTorch is handed each token's sines and cosines ready-made."""
    tokens, rope = 8192 // shrink, Rope(128, pairing="half")
    (x, exact), pos = _upload(max(32 // shrink, 2), tokens, 128), np.arange(tokens)
    tables = [f(np.outer(pos, rope.freqs)) for f in (np.cos, np.sin)]
    peers = _torch(rotate_halves, x, *(asarray(table, x.dtype, device="cuda") for table in tables))
    ours = partial(rope, x, asarray(pos, device="cuda"))
    return Contest(ours, peers | _copy(2 * x.nbytes), rotate_halves(np, exact, *tables))


def _fused(shrink: int) -> Contest:
    views, (a, b, c) = zip(*(_upload(2**26 // shrink**2, seed=i) for i in range(3)), strict=True)
    peers = _torch(lambda torch, a, b, c: torch.nn.functional.silu(a) * b + c, *views)
    ours = partial(fuse(lambda a, b, c: silu(a) * b + c), *views)
    return Contest(ours, peers | _copy(4 * views[0].nbytes), a / (1 + np.exp(-a)) * b + c)


def _products(shrink: int, format: str, rows: int) -> tuple[Contest, View, list[Weight]]:
    """One weight would stay in L2, so a call goes through enough copies to leave it.

    They are compiled into one program, since a product takes less time than Python's call of it.
    """
    n, k = 8192 // shrink, max(4096 // shrink, 32)
    x, exact = _upload(rows, k)
    weight = Weight.from_bytes(random_blocks(n, k, format), (n, k), format)
    copies = [
        weight.to("cuda") for _ in range(max(PAST_ANY_CACHE // shrink**3 // weight.nbytes, 2))
    ]
    results = empty((len(copies), rows, n), device="cuda")

    @compile
    def multiply(x: View) -> View:
        for result, copy in zip(results, copies, strict=True):
            linear(x, copy, out=result)
        return results[-1]

    return QuantisedContest(partial(multiply, x), {}, exact @ weight.unpack().numpy().T), x, copies


def _linear(shrink: int, format: str, rows: int, yardstick: str) -> Contest:
    contest, x, copies = _products(shrink, format, rows)
    if yardstick == _COPY:
        rivals = _copy(len(copies) * copies[0].nbytes)
    elif yardstick == _FEWER:
        rivals = {_FEWER: _products(shrink, format, rows - 1)[0].ours}
    else:
        halves = x.astype("bfloat16"), *(weight.unpack("bfloat16") for weight in copies)
        rivals = _torch(lambda torch, x, *weights: [x @ weight.T for weight in weights], *halves)
    return dataclasses.replace(contest, peers=rivals)


def _attention(
    shrink: int, q_shape: tuple[int, ...], k_shape: tuple[int, ...], dtype: str
) -> Contest:
    """Many queries are causal."""
    q_shape, k_shape = (
        (max(batch // shrink, 1), heads, max(length // shrink, 1), max(dim // shrink, 4))
        for batch, heads, length, dim in (q_shape, k_shape)
    )
    views, exact = zip(
        *(_upload(*x, seed=i, dtype=dtype) for i, x in enumerate([q_shape, k_shape, k_shape])),
        strict=True,
    )
    (q, k, v), causal = exact, q_shape[-2] > 1
    peers = _torch(partial(torch_attention, causal=causal), *views) | _copy(2 * views[1].nbytes)
    ours = partial(attention, *views, causal=causal)
    return Contest(ours, peers, numpy_attention(q, k, v, causal))


class _Row(NamedTuple):
    name: str
    target: float  # the yardstick's time over ours
    yardstick: str
    prepare: Callable[[int], Contest]
    uses_blas: bool = False


def _softmax_row(shape: tuple[int, int], axis: int, target: float, yardstick: str) -> _Row:
    name = f"softmax {shape}, {'rows' if axis else 'columns'}"
    return _Row(name, target, yardstick, lambda shrink: _softmax(shrink, *shape, axis))


def _linear_row(format: str, rows: int, target: float, yardstick: str) -> _Row:
    prepare = partial(_linear, format=format, rows=rows, yardstick=yardstick)
    return _Row(f"linear {rows}x4096x8192, {format}", target, yardstick, prepare)


_DECODING = partial(_attention, q_shape=(16, 32, 1, 128), k_shape=(16, 8, 4096, 128))
_PREFILL = partial(_attention, q_shape=(1, 16, 2048, 128), k_shape=(1, 16, 2048, 128))

#: The quickest come first, so that a run that is cut short loses the fewest.
_ROWS = [
    _softmax_row((2048, 64), 1, 1.0, _TORCH),
    _softmax_row((2048, 64), 0, 1.0, _TORCH),
    _softmax_row((16384, 4096), 1, 0.85, _COPY),
    _softmax_row((16384, 4096), 0, 0.6, _COPY),
    _Row("Rope (32, 8192, 128)", 0.8, _COPY, _rope),
    _Row("fused silu(a) * b + c, 2^26", 0.8, _COPY, _fused),
    *(_linear_row(format, 1, 0.7, _COPY) for format in ("q8_0", "q4_0")),
    # Rows a second must not fall as a row is added. These are where a kernel or a tile changes.
    *(
        _linear_row(format, rows, round((rows - 1) / rows, 2), _FEWER)
        for format, rows in [("q4_0", 2), ("q4_0", 5), ("bfloat16", 5), ("q4_0", 9), ("q4_0", 33)]
    ),
    # PyTorch multiplies bfloat16, whose peak is half of int8's, so this asks for 40% of the latter.
    *(_linear_row(format, 256, 0.8, _TORCH) for format in ("q8_0", "q4_0")),
    *(
        _Row(f"attention, {name}, {dtype}", 0.7, yardstick, partial(prepare, dtype=dtype))
        for name, yardstick, prepare in [
            ("1 query, 16 x 4096 keys", _COPY, _DECODING),
            ("causal (16, 2048, 128)", _TORCH, _PREFILL),
        ]
        for dtype in ("float32", "bfloat16")
    ),
    _Row(
        "SmolLM2's shape, bfloat16, reply of 32",
        3.0,
        gpu_decoding.PEER,
        lambda shrink: gpu_decoding.decode(shrink, _find_torch()),
    ),
    _Row("matmul 4096^3, cuBLAS", 0.97, _TORCH, _matmul, True),
    _Row("matmul 4096^3 bfloat16, cuBLAS", 0.97, _TORCH, partial(_matmul, dtype="bfloat16"), True),
    _Row("matmul 4096^3, own kernel", 0.75, _BLAS, _matmul),
    _Row("matmul 4096^3, own kernel, [::2, ::2]", 0.75, _BLAS, partial(_matmul, step=2)),
]


def _measure(row: _Row, shrink: int, rounds: int) -> str:
    gpu = runtime("bench")
    gpu.use_blas(b"")
    if row.uses_blas and not open_blas(gpu):
        return f"| {row.name} | skipped: cuBLAS was not found |"
    contest = row.prepare(shrink)
    dataclasses.replace(contest, ours=lambda: asarray(contest.ours(), device="cpu")).verify()
    peers = {x: call for x, call in contest.peers.items() if x.startswith((_TORCH, row.yardstick))}
    seconds = _race({"ndview": contest.ours, **peers}, rounds)

    times = [report.duration(seconds[x]) if x in seconds else "" for x in ("ndview", _TORCH)]
    best = min((seconds[x] for x in peers if x.startswith(row.yardstick)), default=None)
    if best is None:
        return _TABLE.line(row.name, *times, f"needs {row.yardstick}", row.target)
    ratio = best / seconds["ndview"]
    verdict = f"{row.target}" + " short" * (ratio < row.target)
    return _TABLE.line(row.name, *times, f"{ratio:.2f} of {row.yardstick}", verdict)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.gpu", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="turns that each contender takes")
    parser.add_argument(
        "--tiny", action="store_true", help="try the benchmark itself, on toy sizes"
    )
    options = parser.parse_args(arguments)
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        card, capability = describe(0)
    except Error as error:
        parser.error(str(error).removeprefix("info: "))
    if torch := _find_torch():
        torch.set_float32_matmul_precision("highest")
    peer = f"PyTorch {torch.__version__}, TF32 off" if torch else "no PyTorch for CUDA"
    print(f"{card}, sm_{capability}; {peer}" + "; toy sizes, so no figure counts" * options.tiny)
    print(f"Ratio is the yardstick's time over ndview's.\n\n{_TABLE.heading()}")
    failures = 0
    for row in _ROWS:
        try:
            line = _measure(row, 256 if options.tiny else 1, options.rounds)
        except Exception as error:  # ours or a peer's: the other rows are still worth having
            line, failures = f"| {row.name} | FAILED: {error!r} |", failures + 1
        print(line, flush=True)
    if failures:
        raise SystemExit(f"{failures} of {len(_ROWS)} rows failed")


if __name__ == "__main__":
    main()
