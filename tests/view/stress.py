"""Sixteen threads mix every kind of op over overlapping slices of a few shared views.

Every write keeps each row uniform, so a row with two values is a torn read, and the final values
say whether an update was lost. `python -m tests.view.stress 1000000` runs that many operations.
"""

import functools
import random
import sys

import numpy as np

import ndview as nd

from ..support import in_threads

THREADS, VIEWS, ROWS, WIDTH = 16, 3, 6, 2048
ONES = nd.ones((WIDTH, 1)).freeze()
ALTERNATING = nd.asarray([1.0, -1.0] * (WIDTH // 2)).freeze()
ROPE = nd.Rope(WIDTH, pairing="half")


@nd.fuse
def plus_one(x, other):
    return x + other * 0 + 1


def add_through_a_borrow(x, other):
    with x.borrow_mut() as array:
        array += 1


def add_through_indices(x, other):
    with nd.locked(x, read=[other]):
        x[list(range(len(x)))] += 1


INCREMENTS = [
    lambda x, other: x.__iadd__(1),
    lambda x, other: nd.gemm(ONES[: len(x)], ONES.T, x, out=x),
    lambda x, other: plus_one(x, other[:1], out=x),
    lambda x, other: np.add(x, np.float32(1), out=x, casting="no"),  # NumPy's own loop
    add_through_a_borrow,
    add_through_indices,
]

REWRITES = [
    lambda x: x.__setitem__(..., x[:, ::-1]),
    lambda x: ROPE(x, np.zeros(len(x), int), out=x),
    lambda x: nd.concat(nd.split(x, 2, 1)[::-1], 1, out=x),
]


def borrowed_spread(x):
    with x.borrow() as array:
        return np.ptp(array, 1)


# Each gives zeros for uniform rows.
READS = [
    lambda x: np.ptp(x.numpy(), 1),
    lambda x: x - x[:, :1],
    lambda x: x @ ALTERNATING,
    lambda x: x.softmax() - 1 / WIDTH,
    lambda x: x.argmax(1),
    lambda x: nd.topk(x[:, ::-1], 1)[1],
    lambda x: np.diff(nd.take(x, [0, WIDTH - 1], 1)),
    lambda x: np.ptp(x.T.astype(nd.float64), 0),
    borrowed_spread,
]


def work(views, seed, operations):
    rng, added, torn = random.Random(seed), np.zeros((VIEWS, ROWS)), 0
    for _ in range(operations):
        which, rows = rng.randrange(VIEWS), slice(*sorted(rng.sample(range(ROWS + 1), 2)))
        x, choice = views[which][rows], rng.random()
        if choice < 0.4:
            rng.choice(INCREMENTS)(x, rng.choice(views))
            added[which, rows] += 1
        elif choice < 0.55:
            rng.choice(REWRITES)(x)
        else:
            torn += bool(np.asarray(rng.choice(READS)(x)).any())
    return added, torn


def run(operations, seed=0):
    """The number of rows that lost an update, and of torn reads."""
    views = [nd.zeros((ROWS, WIDTH)).share() for _ in range(VIEWS)]
    workers = [
        functools.partial(work, views, seed * THREADS + n, operations // THREADS)
        for n in range(THREADS)
    ]
    added, torn = zip(*in_threads(*workers, timeout=60 + operations / 500), strict=True)
    wrong = np.array([view.numpy() for view in views]) != sum(added)[..., None]
    return int(wrong.any(2).sum()), sum(torn)


if __name__ == "__main__":
    lost, torn = run(int(sys.argv[1]))
    print(f"{int(sys.argv[1]):,} operations: {lost} rows lost an update, {torn} reads were torn")
    sys.exit(bool(lost or torn))
