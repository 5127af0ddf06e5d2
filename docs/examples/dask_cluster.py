"""Attention over keys that are split between two worker processes."""

import dask.array as da
from distributed import Client

import ndview as nd
import ndview.dask as ndd

HEADS, KEYS, DIM = 4, 8192, 64


@nd.fuse
def scaled(x: nd.View) -> nd.View:
    return x * DIM**-0.5


def attend() -> None:
    random = da.random.default_rng(0)
    q = random.standard_normal((HEADS, 1, DIM), dtype="float32")
    k = random.standard_normal((HEADS, KEYS, DIM), dtype="float32", chunks=(-1, 2048, -1))

    rope = nd.Rope(DIM, pairing="half")
    q = ndd.rope(rope, q.map_blocks(scaled), [KEYS - 1])
    k = ndd.rope(rope, k, da.arange(KEYS))
    weights = ndd.softmax(ndd.matmul(q, k, trans_b=True))  # along the split axis
    result = ndd.matmul(weights, da.ones_like(k)).compute()
    print(f"shape {result.shape}; the weighted mean of ones is {result.mean():.4f}")


if __name__ == "__main__":
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None, preload="ndview.dask"):
        attend()
