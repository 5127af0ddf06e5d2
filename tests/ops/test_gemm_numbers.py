"""gemm's alpha, beta and scalar c, where the operands' dtype cannot hold them."""

import numpy as np
import pytest

import ndview as nd

from ..support import f16, f32


@pytest.mark.parametrize(
    ("a", "c", "factors", "expected"),
    [
        (f32.type(2.0**-100), None, {"alpha": 2.0**140}, 2.0**40),
        (f32.type(0), None, {"alpha": 1e40}, 0),
        (f32.type(2.0**100), None, {"alpha": 2.0**-170}, 2.0**-70),
        (f32.type(0), np.full(1, 2.0**100, f32), {"beta": 2.0**-170}, 2.0**-70),
        (f32.type(1), None, {"alpha": 2**60 + 2**36 + 1}, 2**60 + 2**37),
        (f16.type(-60000), 70000.0, {}, 10000),
        (f16.type(0), 2.0**-30, {"beta": 2.0**20}, 2.0**-10),
    ],
)
def test_they_keep_their_value(handle, a, c, factors, expected):
    a = handle(np.full((1, 1), a))
    one, out = np.ones((1, 1), a.dtype), nd.empty((1, 1), a.dtype)
    result = nd.gemm(a, one, c, **factors)
    assert (type(result), result.dtype, result.item()) == (type(a), a.dtype, expected)
    assert nd.gemm(a, one, c, **factors, out=out) is out and out.item() == expected


def test_such_a_call_accumulates_in_place_and_is_still_checked():
    a, c = nd.full((1, 1), 2.0**-70), nd.ones((1, 1))
    assert nd.gemm(a, a, c, alpha=2.0**141, out=c).item() == 3
    with pytest.raises(nd.DTypeError, match="do not mix"):
        nd.gemm(a, a, c.astype(nd.float64), alpha=1e40, out=c)
    assert c.item() == 3
