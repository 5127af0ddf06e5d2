"""The calls with the deepest native stacks fit in the stack that the manual asks of a thread."""

import platform

import pytest

from ..support import python_output

CALLS = """
    import sys
    import threading

    import numpy as np

    import ndview as nd

    def work():
        shape = (2,) + (1,) * 31  # the most axes
        x = nd.ones(shape)
        add_all = nd.fuse(lambda *terms: nd.relu(sum(terms)))
        print(add_all(*[x[::-1] for _ in range(62)], out=x).sum().item())
        print(x[(np.zeros(shape, np.int64),) * 32].sum().item())

        row = nd.ones(2048, nd.float16)
        dot = nd.compile(lambda a: (a @ a).astype(nd.float32))
        print(dot(row).item(), dot(row).item())
        print(nd.topk(row, 3)[0].sum().item())

    threading.stack_size((64 if sys.version_info < (3, 14) else 128) << 10)
    threading.excepthook = lambda failure: print(repr(failure.exc_value))
    threading.Thread(target=work).start()
"""


@pytest.mark.cpu_only
@pytest.mark.skipif(platform.machine() != "x86_64", reason="AArch64 allows no stack below 128 KB")
def test_the_deepest_calls_fit_in_a_small_stack():
    assert python_output(CALLS).split() == ["124.0", "124.0", "2048.0", "2048.0", "3.0"]
