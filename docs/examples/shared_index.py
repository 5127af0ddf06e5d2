"""A vector index that many threads add to and search, with running statistics for each label."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import ndview as nd


class Index:
    def __init__(self, width: int, labels: int) -> None:
        # `counts` is never replaced, so its lock can guard the table too, which is.
        self.counts = nd.zeros(labels, nd.int64).share()
        self.sums = nd.zeros((labels, width), nd.float64).share()
        self._table = nd.empty((16, width)).share()

    def add(self, vectors: nd.View, labels: nd.View) -> None:
        units = vectors / nd.linalg.vector_norm(vectors, axis=1, keepdims=True)
        with nd.locked(self.counts):
            size = int(self.counts.sum())
            while size + len(units) > len(self._table):
                self._table = nd.concat([self._table, nd.empty_like(self._table)])
            self._table[size : size + len(units)] = units
            nd.add_at(self.sums, labels, units)
            nd.add_at(self.counts, labels, 1)

    def vectors(self) -> nd.View:
        """The rows so far. No later `add` writes to them."""
        with nd.locked(read=self.counts):
            return self._table[: int(self.counts.sum())]

    def centroids(self) -> nd.View:
        with nd.locked(read=self.counts):
            return self.sums / self.counts[:, None]


def main(threads: int = 8, batches: int = 200) -> None:
    index = Index(width=32, labels=5)

    def work(seed: int) -> None:
        rng = np.random.default_rng(seed)
        vectors = nd.asarray(rng.standard_normal((10, 32), np.float32))
        index.add(vectors, nd.asarray(rng.integers(0, 5, 10)))
        known = index.vectors()
        nearest = known[(known @ vectors[0]).argmax()]
        assert nd.all(nd.sign(nearest) == nd.sign(vectors[0])), "a vector was lost"

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(batches)))
    mean = (index.centroids() * index.counts[:, None]).sum(0) / index.counts.sum()
    assert abs(mean - index.vectors().mean(0)).max() < 1e-6, "an update was lost"
    print(f"{len(index.vectors())} vectors from {threads} threads, and none lost")


if __name__ == "__main__":
    main()
