"""What an op costs inside a compiled function. A row's microseconds are nanoseconds per op."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ndview import asarray, compile

from .contest import Contest, Row

_OPS = 1000


def _chain(step: Callable[[Any, Any], Any]) -> Contest:
    def chain(x: Any, operand: Any) -> Any:
        for _ in range(_OPS):
            x = step(x, operand)
        return x

    x = np.full((4, 4), 0.25, np.float32)
    ours = partial(compile(chain), asarray(x), asarray(x))
    return Contest(ours, {"numpy": partial(chain, x, x)}, chain(x, x), 0, _OPS * 3 * x.nbytes)


# A broadcast operand keeps the additions from fusing.
ROWS = [
    Row("compiled, 1000 unfused 4x4 adds", None, partial(_chain, lambda x, y: x[0] + y)),
    Row("compiled, 1000 4^3 matmuls", None, partial(_chain, lambda x, y: x @ y)),
]
