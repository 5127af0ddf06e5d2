"""Making a Weight, and everything that it does but multiply."""

import copy
import pickle
import threading

import numpy as np
import pytest

import ndview as nd
from ndview._view import packing
from ndview._view import weight as weight_module

from ..support import (
    assert_same_bits,
    bf16,
    f16,
    f32,
    f64,
    in_threads,
    python_output,
    random_values,
    scattered,
    unpickled,
)
from ..weights import BLOCKS, FLOAT_FORMATS, FORMATS, random_bytes, random_weight, values_of


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(packing, "_CHUNK_BYTES", 1)


@pytest.mark.parametrize("format", FORMATS)
def test_everything_works_before_and_after_repacking(format, isa, small_chunks):
    shape = 70, 512
    data = random_bytes(np.random.default_rng(0), shape, format)
    weight, values = nd.Weight.from_bytes(data, shape, format), values_of(data, shape, format)
    indices = np.array([[69, 0, -1], [31, 32, 32]])
    for _ in range(2):
        assert (weight.shape, weight.format, weight.nbytes) == (shape, format, len(data))
        assert weight.tobytes() == pickle.loads(pickle.dumps(weight)).tobytes() == data
        for dtype in (f32, f64, f16, bf16):
            assert_same_bits(weight.unpack(dtype), values.astype(dtype))
        for index in (indices, indices.T, indices[1].astype("u1"), [3, 1], -2, slice(60, 3, -9)):
            assert_same_bits(weight[index], values[index])
        assert nd.pack(weight) is weight


@pytest.mark.parametrize("format", BLOCKS)
def test_values_are_those_of_the_gguf_package(format):
    gguf = pytest.importorskip("gguf")
    data = random_bytes(np.random.default_rng(1), (40, 512), format)
    blocks = np.frombuffer(data, np.uint8).reshape(40, -1)
    expected = gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType[format.upper()])
    assert_same_bits(nd.Weight.from_bytes(data, (40, 512), format).unpack(), expected)


@pytest.mark.parametrize("format", ["q8_0", "q4_0"])
def test_blocks_are_those_of_the_gguf_package(format, isa):
    gguf = pytest.importorskip("gguf")
    rng = np.random.default_rng(2)
    values = random_values(rng, (200, 288), f32) * (10.0 ** rng.integers(-9, 4, (200, 1))).astype(
        f32
    )
    values[:20] = rng.integers(-254, 255, (20, 288)) / 2  # ties, and extremes of both signs
    values[:20, ::32], values[:20, 5::32], values[20], values[21] = 127, -127, 0, -0.0
    expected = gguf.quants.quantize(values, gguf.GGMLQuantizationType[format.upper()])
    assert nd.pack(scattered(rng, values), format).tobytes() == expected.tobytes()


@pytest.mark.parametrize(("format", "steps"), [("q8_0", 254), ("q4_0", 8)])
@pytest.mark.parametrize("dtype", [f32, f64, f16, bf16])
def test_quantising_moves_a_value_by_at_most_a_step(format, steps, dtype, isa):
    rng = np.random.default_rng(3)
    values = random_values(rng, (37, 320), dtype)
    blocks = values.astype(f64).reshape(-1, 32)
    error = np.asarray(nd.pack(scattered(rng, values), format).unpack()).reshape(-1, 32) - blocks
    assert (np.abs(error) <= np.abs(blocks).max(1, keepdims=True) * (1 / steps + 2**-11)).all()


@pytest.mark.parametrize(("format", "codes"), [("q8_0", bytes(32)), ("q4_0", b"\x88" * 16)])
def test_a_block_too_small_to_invert_is_zeros(format, codes, isa):
    assert nd.pack(np.full((1, 32), 1e-38, f32), format).tobytes()[2:] == codes
    assert not nd.pack(np.full((1, 32), 1e-37, f32), format).unpack().numpy().any()


@pytest.mark.parametrize("format", ["q8_0", "q4_0"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e7, 1e300])
def test_a_value_that_the_format_cannot_hold_is_refused(format, value):
    values = np.ones((40, 64))
    values[39, 40] = value
    with pytest.raises(ValueError, match=f"pack: {format} cannot hold a NaN, an infinity, or a"):
        nd.pack(values, format)


@pytest.mark.parametrize("format", FORMATS)
def test_a_list_is_joined_by_rows(format, small_chunks):
    rng = np.random.default_rng(4)
    parts = [random_weight(rng, (rows, 256), format) for rows in (5, 0, 70, 33)]
    nd.pack(parts[2])
    assert nd.pack(parts).tobytes() == b"".join(part.tobytes() for part in parts)


@pytest.mark.parametrize("format", [*FLOAT_FORMATS, "q8_0"])
def test_any_source_converts_as_its_values_would(format, small_chunks):
    rng = np.random.default_rng(5)
    sources = [
        random_weight(rng, (40, 256), "q5_k"),
        nd.SharedView(random_values(rng, (3, 256), f16)),
    ]
    values = np.concatenate([sources[0].unpack(), sources[1]], dtype=f32)
    assert nd.pack(sources, format).tobytes() == nd.pack(values.tolist(), format).tobytes()


def test_a_weight_does_not_follow_its_source():
    values, data = np.ones((2, 32), f32), bytearray(34)
    packed, copied = nd.pack(values), nd.Weight.from_bytes(data, (1, 32), "Q8_0")
    values[:], data[:] = 0, b"\1" * 34
    assert (packed.unpack().min().item(), copied.tobytes()) == (1, bytes(34))
    assert copy.copy(packed) is copy.deepcopy(packed) is packed.to("cpu") is packed


def test_other_ranks_unpack_and_a_stack_gives_weights():
    shape = 2, 3, 5, 32
    data = random_bytes(np.random.default_rng(6), shape, "q5_0")
    stack, values = nd.Weight.from_bytes(data, shape, "q5_0"), values_of(data, shape, "q5_0")
    assert_same_bits(stack.unpack(), values)
    assert_same_bits(nd.pack(stack[-1][1]).unpack(), values[-1, 1])
    assert [member.shape for member in stack] == [shape[1:]] * 2
    assert_same_bits(nd.Weight.from_bytes(data, 960, "q5_0").unpack(), values.ravel())
    with pytest.raises(nd.BoundsError, match="index 2 is out of range"):
        stack[2]


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ([0, 3], "index 3 is out of range for an axis of size 3"),
        (-4, "index -4 is out of range"),
        ([True, False, True], "not by a mask"),
        ((0, 1), "whole rows"),
        ([0.5], "integers"),
    ],
)
def test_a_bad_index_is_refused(index, message):
    with pytest.raises(nd.BoundsError, match=message):
        nd.pack(nd.ones((3, 32)), "q8_0")[index]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nd.pack(nd.ones((2, 48)), "q8_0"), nd.ShapeError, r"blocks of 32 .* \(2, 48\)"),
        (lambda: nd.pack(nd.ones(32)), nd.ShapeError, r"\(out, in\), not \(32,\)"),
        (lambda: nd.pack([nd.ones((1, 2)), nd.ones((1, 3))]), nd.ShapeError, "one width"),
        (lambda: nd.pack([]), ValueError, "empty"),
        (lambda: nd.pack(np.ones((1, 2))), nd.DTypeError, "float64 as it is; give format="),
        (lambda: nd.pack([np.ones((1, 2), x) for x in (f16, f32)]), nd.DTypeError, "format="),
        (lambda: nd.pack(nd.ones((1, 32), nd.int32), "q8_0"), nd.DTypeError, "not int32"),
        (lambda: nd.pack(nd.ones((1, 256)), "q4_k"), ValueError, "only from files"),
        (lambda: nd.pack(nd.ones((1, 32)), "int8"), ValueError, "'int8' is not a format"),
        (
            lambda: nd.Weight.from_bytes(bytes(33), (1, 32), "q8_0"),
            nd.FormatError,
            "34 bytes, not 33",
        ),
        (lambda: nd.Weight.from_bytes("text", (1, 1), "float32"), nd.DTypeError, "not str"),
        (lambda: nd.Weight.from_bytes(b"", (-1, 0), "q8_0"), nd.ShapeError, "negative"),
        (lambda: nd.Weight(), nd.DTypeError, "ndview.pack"),
    ],
)
def test_bad_input_names_its_cause(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    "use",
    [
        nd.softmax,
        nd.exp,
        nd.asarray,
        np.asarray,
        lambda w: nd.matmul(nd.ones(2), w),
        lambda w: nd.ones((2, 32)) + w,
        lambda w: w @ nd.ones(32),
        lambda w: 2 * w,
        lambda w: nd.concat([w, w]),
        lambda w: nd.linear(w, w),
    ],
)
def test_every_other_op_names_linear_and_unpack(use):
    with pytest.raises(nd.DTypeError, match=r"linear.*unpack"):
        use(nd.pack(nd.ones((2, 32)), "q8_0"))


def test_a_weight_counts_as_a_frozen_view():
    weight, x = nd.pack(nd.ones((2, 32))), np.ones(32, f32)
    for operand in (x, nd.asarray(x), nd.SharedView(x), nd.SharedView(x).freeze()):
        assert type(nd.linear(operand, weight)) is type(operand)
    frozen = weight.unpack().freeze()
    for index in (0, [0], np.array([0]), nd.asarray([0])):
        assert type(weight[index]) is type(frozen[index])


def test_threads_that_race_to_multiply_repack_once(monkeypatch):
    rng, calls, start = np.random.default_rng(7), [], threading.Barrier(8)
    weight, x = random_weight(rng, (300, 512), "q4_k"), random_values(rng, (3, 512), f32)
    expected, values = nd.linear(x, pickle.loads(pickle.dumps(weight))), weight.unpack()

    def counted(*arguments):
        calls.append(arguments)
        return packing.into_panels(*arguments)

    def use():
        start.wait()
        assert_same_bits(weight.unpack(), values)
        assert_same_bits(nd.linear(x, weight), expected)

    monkeypatch.setattr(weight_module, "into_panels", counted)
    in_threads(*[use] * 8)
    assert len(calls) == 1


@pytest.mark.parametrize(("name", "format"), [("x.gguf", "q8_0"), ("x.safetensors", None)])
def test_packing_a_file_does_not_hold_it_twice(name, format, tmp_path):
    matrix = nd.ones((12288, 4096), nd.float16)
    nd.save(tmp_path / name, {"x": nd.pack(matrix, format) if format else matrix})
    code = f"""
        import re, ndview as nd
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        loaded, before = nd.load("{tmp_path / name}", mmap=True)["x"], peak()
        weight = nd.pack(loaded)
        print((peak() - before) / weight.nbytes, loaded[5].min().item() == weight[-1].max().item())
    """
    share, is_intact = python_output(code).split()
    assert float(share) < 1.3 and is_intact == "True"


def test_a_compiled_function_multiplies_and_takes_rows():
    rng = np.random.default_rng(8)
    table, weight = random_weight(rng, (50, 256), "q6_k"), random_weight(rng, (9, 256), "q4_1")

    def model(tokens):
        return nd.relu(nd.linear(table[tokens], weight, 1.0)) + weight.unpack()[:, 0]

    compiled = nd.compile(model)
    for tokens in ([1, 49, 0], [7, 7, -1]):
        assert_same_bits(compiled(nd.asarray(tokens)), model(nd.asarray(tokens)))
    with pytest.raises(nd.BoundsError, match="index 50"):
        compiled(nd.asarray([1, 50, 0]))
    with pytest.raises(nd.TraceError, match="pack"):
        nd.compile(lambda x: nd.linear(x, nd.pack(x)))(nd.ones((2, 2)))


def test_the_first_form_of_pickle_opens():
    weights = unpickled("weights-1.pickle")
    assert [(x.format, x.shape) for x in weights] == [("bfloat16", (2, 32)), ("q4_0", (2, 32))]
    assert [x.unpack().tolist() for x in weights] == [[[-8, 1] * 16, [4, -2] * 16]] * 2
