"""What the functions that take views do only on the host, such as making weights."""

import numpy as np
import pytest

import ndview as nd
from ndview._core.formats import FORMATS

from ..support import f32, f64
from ..weights import random_weight


def bytes_of(c, weight, format, shape):
    length = c.ffi.new("size_t *")
    assert c.lib.ndv_weight_nbytes(length, c.format(format), *shape) == c.lib.NDV_OK
    data = c.ffi.new("char[]", length[0])
    assert c.lib.ndv_weight_to_bytes(data, length[0] + 1, weight) == c.lib.NDV_ERROR_SHAPE
    assert c.lib.ndv_weight_to_bytes(data, length[0], weight) == c.lib.NDV_OK
    return c.ffi.buffer(data)[:]


@pytest.mark.parametrize("format", FORMATS)
def test_a_weight_from_a_gguf_file_keeps_its_bytes_and_its_number(c, format, tmp_path):
    weight = random_weight(c.rng, (33, 256), format)
    nd.save(tmp_path / "w.gguf", {"w": weight})
    # A tensor's entry ends with its sizes, last first, and its type.
    entry = np.array([256, 33], "<u8").tobytes() + c.format(format).to_bytes(4, "little")
    assert entry in (tmp_path / "w.gguf").read_bytes()
    assert bytes_of(c, c.weight(weight), format, weight.shape) == weight.tobytes()


@pytest.mark.parametrize(
    ("format", "shape"),
    [
        *((format, (35, 64)) for format in ("float32", "float16", "bfloat16", "q8_0", "q4_0")),
        ("q8_0", (0, 32)),
        ("q8_0", (3, 0)),
        ("float32", (70, 16384)),  # more than one chunk
    ],
)
def test_packing_gives_the_bytes_of_python(c, format, shape):
    made, matrix = c.ffi.new("ndv_weight **"), c.new(*shape[::-1], dtype=f64).T
    assert c.lib.ndv_weight_pack(made, c.convert(matrix), c.format(format), 0) == c.lib.NDV_OK
    assert bytes_of(c, made[0], format, shape) == nd.pack(matrix, format).tobytes()
    c.lib.ndv_weight_free(made[0])


def test_a_weight_that_cannot_be_made_leaves_the_pointer_alone(c):
    made, null, q8_0 = c.ffi.new("ndv_weight **"), c.ffi.NULL, c.lib.NDV_WEIGHT_Q8_0
    ones, data = c.convert(nd.ones((1, 256))), bytes(34)
    for error, words, name, arguments in [
        ("ARGUMENT", "null", "pack", (null, ones, q8_0, 0)),
        ("ARGUMENT", "null", "pack", (made, null, q8_0, 0)),
        ("ARGUMENT", "NaN", "pack", (made, c.convert(nd.full((1, 32), np.nan)), q8_0, 0)),
        ("ARGUMENT", "only from bytes", "pack", (made, ones, c.lib.NDV_WEIGHT_Q4_K, 0)),
        ("ARGUMENT", "device 2", "pack", (made, ones, q8_0, 2)),
        ("SHAPE", "two axes", "pack", (made, c.convert(nd.ones(32)), q8_0, 0)),
        ("DTYPE", "int64", "pack", (made, c.convert(nd.ones((1, 32), nd.int64)), q8_0, 0)),
        ("ARGUMENT", "null", "from_bytes", (made, null, 34, q8_0, 1, 32, 0)),
        ("ARGUMENT", "9 is no", "from_bytes", (made, data, 34, 9, 1, 32, 0)),
        ("SHAPE", "68 bytes, not 34", "from_bytes", (made, data, 34, q8_0, 2, 32, 0)),
        ("SHAPE", "whole blocks", "from_bytes", (made, data, 34, q8_0, 1, 33, 0)),
        ("SHAPE", "-1 rows", "from_bytes", (made, data, 34, q8_0, -1, -32, 0)),
        ("SHAPE", "no weight", "from_bytes", (made, data, 0, q8_0, 2**62, 2**62, 0)),
    ]:
        status = getattr(c.lib, f"ndv_weight_{name}")(*arguments)
        assert status == getattr(c.lib, f"NDV_ERROR_{error}"), c.message
        assert c.message.startswith(f"ndv_weight_{name}: ") and words in c.message
        assert made[0] == null
    c.lib.ndv_weight_free(null)


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_nonzero_refuses_a_wrong_count(c, rows):
    out = c.new(rows, 1, dtype=np.int64)
    c.assert_refuses("SHAPE", "2 true elements", "nonzero", out, c.of([True, False, True]))


@pytest.mark.skipif(nd.cuda.is_available(), reason="CUDA is there")
def test_without_cuda_a_call_on_a_gpu_says_so(c):
    view = c.convert(c.new(1, 32, dtype=f32))
    made = c.ffi.new("ndv_weight **")
    assert c.lib.ndv_weight_pack(made, view, 0, c.lib.NDV_CUDA) == c.lib.NDV_ERROR_DEVICE
    assert "CUDA" in c.message
    assert c.lib.ndv_synchronize(c.ffi.NULL) == c.lib.NDV_ERROR_DEVICE and "CUDA" in c.message
    view[0].device = c.lib.NDV_CUDA
    assert c.status("exp", view, view) == c.lib.NDV_ERROR_DEVICE and "CUDA" in c.message
