"""Weights that live on a GPU. tests/ops/test_packed_linear.py also runs there."""

import pickle

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, bf16, f32, f64, random_values
from ..weights import BLOCKS, FORMATS, block_elements, documented_product, random_bytes
from .support import EMULATED, assert_close, fetch, journal


def on_both(format, shape):
    """A weight's bytes, and the weight on the host and on the GPU."""
    data = random_bytes(np.random.default_rng(0), shape, format)
    weight = nd.Weight.from_bytes(data, shape, format)
    return data, weight, weight.to("cuda")


def gpu(values):
    return nd.asarray(values, device="cuda")


@pytest.mark.parametrize("format", FORMATS)
def test_a_weight_keeps_its_bytes_and_values(format):
    data, host, weight = on_both(format, (37, 512))
    assert (weight.device, weight.format, weight.shape) == ("cuda:0", format, (37, 512))
    assert weight.tobytes() == weight.to("cpu").tobytes() == data
    for dtype in (f32, bf16, f64):
        assert_same_bits(fetch(weight.unpack(dtype)), host.unpack(dtype).numpy())
    restored = pickle.loads(pickle.dumps(weight))
    assert (restored.device, restored.tobytes()) == ("cuda:0", data)


@pytest.mark.parametrize("format", FORMATS)
def test_a_stack_unpacks_from_the_standard_layout_and_its_members_multiply(format):
    _, host, weight = on_both(format, (2, 3, 256))
    assert_same_bits(fetch(weight.unpack()), host.unpack().numpy())
    x = random_values(np.random.default_rng(1), (2, 256), f32)
    assert_close(fetch(nd.linear(gpu(x), weight[1])), nd.linear(x, host[1]))


@pytest.mark.parametrize("format", ["float16", "q5_1", "q6_k"])
def test_rows_by_indices_from_either_side(format):
    _, host, weight = on_both(format, (37, 256))
    indices = np.array([[36, 0], [-1, 32]])
    for given in (indices, gpu(indices), gpu(indices.astype("i1")).T.copy().T, indices.tolist()):
        assert_same_bits(fetch(weight[given]), host[indices].numpy())


@pytest.mark.parametrize("format", ["bfloat16", "q4_1"])
@pytest.mark.parametrize("width", [32, 0])
def test_a_bad_index_gives_zeros_and_an_error(format, width):
    _, host, weight = on_both(format, (5, width))
    with pytest.raises(nd.BoundsError, match="index 5"):
        weight[[5]]
    rows = weight[gpu([1, 5])]
    with pytest.raises(nd.BoundsError, match=r"earlier op.* 5, outside -5 to 4"):
        nd.cuda.synchronize()
    assert rows.tolist() == [host[1].tolist(), [0] * width]


@pytest.mark.parametrize("format", BLOCKS)
@pytest.mark.parametrize(
    ("m", "n", "k", "kernel"),
    [
        (1, 33, 17 * 256, "linear_of_one_row"),
        (2, 33, 5 * 256, "linear_in_tiles"),  # with k split among the warps
        (35, 260 if EMULATED else 40_000, 256, "linear_in_tiles"),
    ],
)
def test_each_integer_kernel_gives_the_documented_bits(format, m, n, k, kernel):
    k += 32 if block_elements(format) == 32 else 256  # a short last chain, where there can be one
    data, _, weight = on_both(format, (n, k))
    x = random_values(np.random.default_rng(2), (m, k), f32)
    with journal() as entries:
        actual = fetch(nd.linear(gpu(x), weight))
    assert_same_bits(actual, documented_product(x, data, (n, k), format)[0])
    assert not EMULATED or kernel in entries[-2]  # before the download


@pytest.mark.parametrize("format", ["float32", "float16", "bfloat16"])
def test_tensor_cores_keep_the_range_and_the_infinities_of_float32(format):
    values = np.array([[0, 1], [1, 0], [np.inf, 1], [2**-14, -1]], f32)
    x = np.array([[1e30, 1e-30], [np.inf, 1], [3.4e38, 0], [-1, np.nan], [1 + 2**-23, 0]], f32)
    weight = nd.pack(values, format)
    assert_same_bits(fetch(nd.linear(gpu(x), weight.to("cuda"))), nd.linear(x, weight))


@pytest.mark.parametrize("format", ["float32", "q8_0", "q4_0"])
def test_packing_on_the_device_gives_the_hosts_bytes(format):
    parts = [random_values(np.random.default_rng(3), (rows, 64), f32) for rows in (5, 40)]
    weight = nd.pack([gpu(parts[0]), gpu(parts[1].T.copy()).T], format)
    assert (weight.device, weight.tobytes()) == ("cuda:0", nd.pack(parts, format).tobytes())


def test_a_weight_on_another_device_is_refused():
    _, host, weight = on_both("q8_0", (2, 32))
    for x, other in ((nd.ones(32), weight), (nd.ones(32, device="cuda"), host)):
        with pytest.raises(nd.DeviceError, match="cpu and cuda:0"):
            nd.linear(x, other)


@pytest.mark.parametrize("place", [nd.asarray, gpu])
def test_a_compiled_function_takes_rows_and_multiplies(place):
    (_, *tables), (_, *weights) = on_both("q6_k", (50, 256)), on_both("q4_1", (9, 256))

    def model_of(table, weight):
        return lambda tokens: nd.relu(nd.linear(table[tokens], weight, 1.0))

    on_host, on_gpu = map(model_of, tables, weights)
    compiled = nd.compile(on_gpu)
    for tokens in ([1, 49, 0], [7, 7, -1]):
        assert_close(fetch(compiled(place(tokens))), on_host(nd.asarray(tokens)).numpy())
