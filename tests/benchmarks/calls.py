"""What a call costs beside its work. The peer is our own smallest product, a 4x4 `a @ b`.

So a target of 2 means half of that product's time, and one of 0.5 means twice it.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ndview import asarray, compile

from .contest import Contest, Row, random
from .timing import Call

_WEIGHTS = 270  # as many as SmolLM2-135M has
_ROWS = np.array([3, 1, 7])


def _product() -> dict[str, Call]:
    a, b = (asarray(random((4, 4), seed=seed)) for seed in (1, 2))
    return {"a @ b": lambda: a @ b}


def _beside_a_product(call: Callable[..., Any], *arrays: Any, share: bool = False) -> Contest:
    """`call` takes views or ndarrays alike, so that NumPy gives the expected result."""
    views = [asarray(x).copy().share() if share else asarray(x).copy() for x in arrays]
    return Contest(partial(call, *views), _product(), call(*arrays))


def _on(call: Callable[..., Any], *shapes: tuple[int, ...], share: bool = False) -> Contest:
    return _beside_a_product(call, *map(random, shapes), share=share)


def _gather() -> Contest:
    return _beside_a_product(lambda table, rows: table[rows], random((100, 4)), _ROWS)


def _scatter() -> Contest:
    def scatter(table: Any, rows: Any, values: Any) -> Any:
        table[rows] = values
        return table

    return _beside_a_product(scatter, random((100, 4)), _ROWS, random((len(_ROWS), 4)))


def _chain(count: int, distinct: int) -> Callable[[Any], Any]:
    """A compiled function of `count` products, which take `distinct` frozen weights in turn."""
    shift = np.roll(np.eye(4, dtype=np.float32), 1, 0)  # a permutation, so that nothing overflows
    weights = [asarray(shift, copy=True).freeze() for _ in range(distinct)] * (count // distinct)
    return compile(lambda x: reduce(operator.matmul, weights, x))


def _one_weight() -> Contest:
    x = random((4, 4))
    return Contest(partial(_chain(1, 1), asarray(x)), _product(), np.roll(x, -1, 1))


def _many_weights() -> Contest:
    """The products outweigh the call here, so the peer makes as many of them, by one weight."""
    x = random((4, 4))
    ours, rival = (partial(_chain(_WEIGHTS, count), asarray(x)) for count in (_WEIGHTS, 1))
    return Contest(ours, {"one weight": rival}, np.roll(x, -_WEIGHTS, 1))


ROWS = [
    Row("call: a[1]", 2.0, partial(_on, lambda a: a[1], (4, 4))),
    Row("call: a[:, 1:3]", None, partial(_on, lambda a: a[:, 1:3], (4, 4))),
    Row("call: a.reshape(2, 8)", 2.0, partial(_on, lambda a: a.reshape(2, 8), (4, 4))),
    Row("call: a.swapaxes(0, 1)", 2.0, partial(_on, lambda a: a.swapaxes(0, 1), (4, 4))),
    Row("call: gather of 3 rows", 0.5, _gather),
    Row("call: scatter of 3 rows", 0.5, _scatter),
    Row("call: compiled, 1 frozen weight", 0.33, _one_weight),
    Row(f"call: compiled, {_WEIGHTS} frozen weights", 0.9, _many_weights),
    Row(
        "call: a @ b on SharedViews",
        0.67,
        partial(_on, lambda a, b: a @ b, (4, 4), (4, 4), share=True),
    ),
]
