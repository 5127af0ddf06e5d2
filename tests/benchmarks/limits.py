"""What this machine can do at best, measured with the threads that the rows use."""

import timeit
from functools import partial
from typing import NamedTuple

from ndview import matmul, ones
from ndview._native import lib


class Limits(NamedTuple):
    flops: float  # float32 operations per second, from registers
    bandwidth: float  # bytes per second read from memory

    def share(self, flops: float, bytes_moved: float, seconds: float) -> tuple[float, str]:
        """How much of the tighter limit a call reached. Data in cache can pass memory's."""
        return max(
            (flops / self.flops / seconds, "FMA"),
            (bytes_moved / self.bandwidth / seconds, "memory"),
        )


def measure() -> Limits:
    rounds = 2_000_000
    spin = min(timeit.repeat(lambda: lib.ndv_spin_fma(rounds), number=1, repeat=30))
    matrix = ones((8192, 16384))  # 512 MB, past any cache
    readers = (matrix.sum, partial(matmul, ones(8192), matrix))
    read = min(min(timeit.repeat(reader, number=1, repeat=8)) for reader in readers)
    return Limits(lib.ndv_spin_fma(rounds) / spin, matrix.nbytes / read)
