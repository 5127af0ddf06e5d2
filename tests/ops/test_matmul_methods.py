"""Each method of multiplying gives a row the bits that it gets in a tall, packed product."""

import numpy as np
import pytest

import ndview as nd

from ..support import FLOATS, assert_same_bits, f32, f64, into_guarded_out, random_values, using

pytestmark = pytest.mark.cpu_only

TALL = 40


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("inputs", "stride", "outputs"),
    [
        (576, 576, 207),
        (2048, 2048, 131),  # the columns share a cache set, so one vector lags
        (2048, 2048, 70),
        (256, 2048, 400),
        (1027, 2048, 99),  # a ragged last chain rules the lag out
        (16384 + 512, 18432, 67),  # a second pass adds to the first
    ],
)
def test_a_few_rows_on_out_in_weights(dtype, inputs, stride, outputs):
    rng = np.random.default_rng(inputs)
    x = random_values(rng, (TALL, inputs), f64 if dtype == f64 else f32)
    weight = random_values(rng, (outputs, stride), dtype)[:, :inputs]
    expected = nd.linear(x, weight)
    np.testing.assert_allclose(expected, x.astype(f64) @ weight.astype(f64).T, atol=1e-3)
    for rows in range(1, 10):
        with using(threads=1 + rows % 3):
            assert_same_bits(nd.linear(x[:rows], weight), expected[:rows])
            guarded = into_guarded_out(
                rng, (rows, outputs), x.dtype, lambda out, n=rows: nd.linear(x[:n], weight, out=out)
            )
            assert_same_bits(guarded, expected[:rows])
