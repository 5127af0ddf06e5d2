"""How well the users' own threads scale on one shared view."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from ndview import SharedView, get_num_threads, set_num_threads

from .contest import Contest, Row, random
from .timing import Call

_PRODUCTS = 64


def _two_readers() -> Contest:
    x = random((256, 256))
    view, callers = SharedView(x), ThreadPoolExecutor(2)

    def multiply(count: int) -> Any:
        for _ in range(count):
            product = view @ view
        return product

    def share_out(threads: int) -> Any:
        before = get_num_threads()
        set_num_threads(1)
        try:
            return list(callers.map(multiply, [_PRODUCTS // threads] * threads)).pop()
        finally:
            set_num_threads(before)

    rival: dict[str, Call] = {"one thread": partial(share_out, 1)}
    return Contest(partial(share_out, 2), rival, x.astype(np.float64) @ x, _PRODUCTS * 2 * 256**3)


ROWS = [Row("two Python threads on one SharedView", 1.8, _two_readers)]
