"""Records a function's ops, improves the list, and replays it in one native call.

A call looks up its signature (signature.py). If that is new, the function runs on stand-ins
(tracing.py) and its ops are recorded (recorder.py, buffers.py, ops.py). Dead ops are dropped,
elementwise ones merged (fusion.py), temporaries placed (arena.py) and the rest packed (linking.py).
Then replay.py runs the result.

The machinery is imported on first use, to keep `import ndview` quick.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from .._errors import TraceError

if TYPE_CHECKING:
    from .compiled import Compiled

P = ParamSpec("P")
R = TypeVar("R")


def compile(function: Callable[P, R]) -> Compiled[P, R]:
    """Makes a function of ndview's ops run as one native call, with the same bits on the CPU.

    Tensors and floats are read at each call, which is atomic. It is traced again for new layouts,
    and for new values of the other arguments, variables and attributes that it reads. Other Python
    code runs only while it is traced. `.graph(...)` shows what a call would run.

    While tracing, every tensor argument is a view, even if the caller passed an ndarray, and
    warnings come only then. An op whose result is unused does not run, and so raises nothing.
    `x[i]` with a 0-d tensor is a view whose offset is found as the call runs. `as_strided` of such
    a view must stay within its bytes, and that of an argument takes no `byte_offset`. Ops in a
    `__del__` method or a signal handler that interrupts a trace run once, and are not recorded.

    It refuses a Python function in `elementwise`, `nanargmax` and `nanargmin`, a change by NumPy to
    an array that an earlier op has used, a byte-swapped array of records that it closes over, and
    more than a million ops.

    A trace goes when its instance does, or an argument that is not compared by value. The traces of
    one compiled or fused function may hold 64 MB. Past that the oldest are dropped, but the last
    four always stay.

    >>> @nd.compile
    ... def layer(x, weight):
    ...     return nd.relu(x @ weight.T + 1) * 2
    >>> x = nd.ones((4, 3))
    >>> [op.name for op in layer.graph(x, x).ops]
    ['matmul', 'fused']
    >>> layer(x, x)[0].tolist()
    [8.0, 8.0, 8.0, 8.0]
    """
    if not callable(function):
        raise TraceError(f"compile: takes a function, not {type(function).__name__}")
    from .compiled import Compiled

    return Compiled(function, compile)
