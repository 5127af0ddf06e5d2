"""GGUF files made byte by byte: what loads, what is refused, and what saving keeps."""

import contextlib
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

import ndview as nd
from ndview._files import gguf_values

from ..weights import BLOCKS, random_bytes
from .samples import (
    PAIR,
    assert_loaded,
    assert_refused,
    gguf_array,
    gguf_bytes,
    gguf_entry,
    gguf_key,
    gguf_string,
    written,
)

U8, U32, F32, BOOL, STRING, ARRAY = 0, 4, 6, 7, 8, 9
Q8_0 = 8
TOKENS = [b"", b"a", "é▁".encode(), b"\xf0\x9f", b"\0"]  # the fourth is half of a character
BLOCK = np.float16(0.5).tobytes() + bytes(range(32))
MODEL = gguf_bytes(
    keys=[
        gguf_key(b"name", STRING, gguf_string(b"tiny")),
        gguf_key(b"general.alignment", U32, struct.pack("<I", 32)),
        gguf_key(b"tokens", ARRAY, gguf_array(STRING, 5, b"".join(map(gguf_string, TOKENS)))),
        gguf_key(b"scores", ARRAY, gguf_array(F32, 2, PAIR.tobytes())),
        gguf_key(b"nested", ARRAY, gguf_array(ARRAY, 1, gguf_array(U8, 1, b"\7"))),
    ],
    entries=[gguf_entry(b"x", (2, 1)), gguf_entry(b"w", (32, 1), Q8_0, 32)],
    data=PAIR.tobytes().ljust(32, b"\0") + BLOCK.ljust(64, b"\0"),
)


def alignment_key(value):
    return gguf_key(b"general.alignment", U32, struct.pack("<I", value))


def assert_same_value(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same_value(*pair)
    elif isinstance(expected, str):
        assert actual == expected
    else:
        assert (actual.dtype, actual.tobytes()) == (expected.dtype, expected.tobytes())


@pytest.mark.parametrize("mmap", [True, False])
def test_a_model_loads_and_saves_to_the_same_bytes(tmp_path, mmap):
    path = written(tmp_path / "any name", MODEL)
    tensors, metadata = nd.load(path, mmap=mmap), nd.load_metadata(path)
    assert_loaded(tensors["x"], PAIR[None])
    assert (type(tensors["w"]), tensors["w"].format) == (nd.Weight, "q8_0")
    assert tensors["w"].unpack().tolist() == [[code / 2 for code in range(32)]]
    assert metadata["tokens"][:3] == ["", "a", "é▁"]
    nd.save(tmp_path / "x.GGUF", tensors, metadata=metadata)
    assert (tmp_path / "x.GGUF").read_bytes() == MODEL


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("format", BLOCKS)
def test_a_weight_keeps_its_bytes_before_and_after_it_is_multiplied(tmp_path, format, mmap):
    rng, path = np.random.default_rng(0), tmp_path / "x.gguf"
    shapes = {"matrix": (37, 512), "vector": (256,), "experts": (2, 3, 256), "empty": (0, 256)}
    blocks = {name: random_bytes(rng, shape, format) for name, shape in shapes.items()}
    weights = {name: nd.Weight.from_bytes(blocks[name], shapes[name], format) for name in shapes}
    x = rng.standard_normal((2, 512), np.float32)
    expected = nd.linear(x, weights["matrix"])
    for _ in range(2):
        nd.save(path, weights)
        weights = nd.load(path, mmap=mmap)
        np.testing.assert_array_equal(nd.linear(x, weights["matrix"]), expected)
        for name, weight in weights.items():
            assert (weight.shape, weight.format) == (shapes[name], format)
            assert weight.tobytes() == blocks[name]


@pytest.mark.parametrize("alignment", [1, 8, 64, 4096])
def test_alignment(tmp_path, alignment):
    second = max(alignment, 8)
    entries = [gguf_entry(b"a"), gguf_entry(b"b", offset=second)]
    data = b"".join(x.tobytes().ljust(second, b"\0") for x in (PAIR, -PAIR))
    content = gguf_bytes([alignment_key(alignment)], entries, data, alignment)
    loaded = nd.load(written(tmp_path / "x.gguf", content))
    assert_loaded(loaded["b"], -PAIR)
    nd.save(tmp_path / "y.gguf", loaded, metadata={"general.alignment": np.int64(alignment)})
    assert (tmp_path / "y.gguf").read_bytes() == content


@pytest.mark.parametrize("mmap", [True, False])
def test_version_2_with_gaps_a_long_name_and_data_out_of_order(tmp_path, mmap):
    entries = [gguf_entry(b"b" * 100, offset=64), gguf_entry(b"a", ())]
    content = gguf_bytes([], entries, np.arange(18, dtype="f4"), version=2)
    loaded = nd.load(written(tmp_path / "x.gguf", content), mmap=mmap)
    assert [(name, x.tolist()) for name, x in loaded.items()] == [("b" * 100, [16, 17]), ("a", 0)]


def test_no_tensors_no_padding_and_empty_values(tmp_path):
    keys = [
        gguf_key(b"text", STRING, gguf_string(b"")),
        gguf_key(b"list", ARRAY, gguf_array(STRING, 0)),
        gguf_key(b"array", ARRAY, gguf_array(F32, 0)),
        gguf_key(b"flag", BOOL, b"\2"),
    ]
    path = written(tmp_path / "x.gguf", gguf_bytes(keys, alignment=1))
    assert nd.load(path) == {}
    expected = ["", [], np.float32([]), np.True_]
    assert_same_value(list(nd.load_metadata(path).values()), expected)


number_dtypes = st.sampled_from(["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8", "?"])
number_arrays = numpy_strategies.arrays(number_dtypes, st.integers(0, 3))
lists = number_arrays | st.lists(st.text())
values = st.one_of(
    st.text(),
    numpy_strategies.arrays(number_dtypes, 1).map(lambda array: array[0]),
    lists,
    st.lists(lists, min_size=1, max_size=2),
)


@settings(max_examples=40)
@given(st.dictionaries(st.text(min_size=1, max_size=5), values, max_size=4), st.integers(0, 40))
def test_metadata_keeps_its_types_wherever_a_read_ends(tmp_path, monkeypatch, metadata, ahead):
    monkeypatch.setattr(gguf_values, "_READ_AHEAD_BYTES", ahead)
    nd.save(tmp_path / "x.gguf", {"x": PAIR}, metadata=metadata)
    loaded = nd.load_metadata(tmp_path / "x.gguf")
    assert list(loaded) == list(metadata)
    assert_same_value(list(loaded.values()), list(metadata.values()))
    assert_loaded(nd.load(tmp_path / "x.gguf")["x"], PAIR)


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (2**32 - 1, np.uint32(2**32 - 1)),
        (2**32, np.int64(2**32)),
        (-1, np.int64(-1)),
        (0.1, np.float32(0.1)),
        (float("inf"), np.float32("inf")),
        (True, np.True_),
        ((1, 2), np.uint32([1, 2])),
        ([1, -2], np.int64([1, -2])),
        ([1, 0.5], np.float32([1, 0.5])),
        ([np.int8(1)], np.int8([1])),
        (np.arange(4, dtype=">i2")[::-2], np.int16([3, 1])),
    ],
    ids=repr,
)
def test_the_types_of_plain_numbers(tmp_path, given, stored):
    nd.save(tmp_path / "x.gguf", {}, metadata={"key": given})
    assert_same_value(nd.load_metadata(tmp_path / "x.gguf")["key"], stored)


def test_loading_tensors_builds_none_of_the_vocabulary(tmp_path):
    tokens, path = [f"é{index}" for index in range(50_000)], tmp_path / "x.gguf"
    nd.save(path, {"x": PAIR}, metadata={"tokens": tokens})
    assert nd.load_metadata(path) == {"tokens": tokens}
    tracemalloc.start()
    try:
        assert_loaded(nd.load(path)["x"], PAIR)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * path.stat().st_size  # the strings alone would take five times the file


def with_key(code, value):
    return gguf_bytes([gguf_key(b"k", code, value)])


def with_entries(*entries):
    return gguf_bytes([], entries, bytes(128))


REFUSALS = [
    (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    (b"tjgg\3\0\0\0", "does not start as a GGUF file"),
    (gguf_bytes(version=1), "version 1"),
    (gguf_bytes(version=3 << 24), "big-endian"),
    (gguf_bytes(counts=(2**60, 0)), "tensors, and the limit is 100,000"),
    (gguf_bytes(counts=(0, 2**60)), "keys, and the limit is 100,000"),
    (gguf_bytes(counts=(1000, 0)), "truncated: a list of 1,000 tensors"),
    (gguf_bytes([struct.pack("<QQ", 2**63, 0)]), "truncated: a key"),
    (gguf_bytes([gguf_key(b"\xff", U8, b"\0")]), "not UTF-8"),
    (gguf_bytes([gguf_key(b"k", U8, b"\0")] * 2), "key 'k': it is there twice"),
    (with_key(13, b""), "key 'k': value type 13"),
    (with_key(STRING, struct.pack("<Q", 2**60)), "truncated: a string"),
    (with_key(ARRAY, gguf_array(99, 0)), "value type 99"),
    *[(with_key(ARRAY, gguf_array(code, 2**60)), "truncated") for code in (U8, STRING, ARRAY)],
    (with_key(ARRAY, gguf_array(STRING, 1, struct.pack("<Q", 2**64 - 1))), "truncated: a string"),
    (with_key(ARRAY, gguf_array(ARRAY, 1) * 5000), "8 deep"),
    *[(gguf_bytes([alignment_key(value)]), "power of two") for value in (0, 48, 2**31)],
    (gguf_bytes([gguf_key(b"general.alignment", F32, struct.pack("<f", 32))]), "power of two"),
    (gguf_bytes([gguf_key(b"split.count", STRING, gguf_string(b"2"))]), "must be an integer"),
    (with_entries(gguf_entry(), gguf_entry(offset=32)), "tensor 'x': it is there twice"),
    (with_entries(gguf_entry(extents=(1,) * 5)), "GGUF allows 4"),
    (with_entries(gguf_entry(extents=(2**32, 2**32))), "truncated: tensor 'x'"),
    (with_entries(gguf_entry(extents=(0, 2**63))), "too large"),
    (with_entries(gguf_entry(extents=(2**63, 0), code=Q8_0)), "too large"),
    (with_entries(gguf_entry(extents=(16, 2), code=Q8_0)), "not whole blocks of q8_0"),
    (with_entries(gguf_entry(extents=(), code=Q8_0)), "not whole blocks"),
    (with_entries(gguf_entry(offset=4)), "no multiple of the alignment"),
    (with_entries(gguf_entry(offset=128)), "truncated: tensor 'x'"),
    (with_entries(gguf_entry(offset=2**64 - 32)), "truncated: tensor 'x'"),
    (with_entries(gguf_entry(extents=(9,)), gguf_entry(b"y", offset=32)), "overlaps"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_refusals(tmp_path, content, cause):
    assert_refused(written(tmp_path / "x.gguf", content), cause)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (gguf_array(U8, 10**8), "limit of 100,000,000 bytes"),
        (gguf_array(STRING, 4_000_001), "limit of 4,000,000 strings"),
        (gguf_array(ARRAY, 100_001), "limit of 100,000,"),
    ],
    ids=["bytes", "strings", "arrays"],
)
def test_a_header_past_a_limit_is_refused_though_the_file_could_hold_it(tmp_path, value, cause):
    path = written(tmp_path / "x.gguf", with_key(ARRAY, value))
    with path.open("r+b") as file:
        file.truncate(1 << 30)  # a hole, which takes no disk
    assert_refused(path, cause)


def test_every_truncation_is_refused(tmp_path):
    for length in range(len(MODEL) - 64 + len(BLOCK)):  # the last padding may be missing
        assert_refused(written(tmp_path / "x.gguf", MODEL[:length]), "")


def mutated(rng, content):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        place, width = rng.integers(len(content)), int(rng.choice([1, 4, 8]))
        edge = int(rng.choice([0, 1, 8, 9, 32, 255]) if rng.random() < 0.5 else 1)
        field = [
            rng.bytes(width),
            edge.to_bytes(width, "little"),
            ((1 << int(rng.integers(8 * width + 1))) - 1).to_bytes(width, "little"),
            b"",
            bytes(2 * width),
        ][rng.integers(5)]
        content[place : place + width] = field
    return bytes(content)


@pytest.mark.filterwarnings("ignore:.*left out")
def test_a_mutated_file_loads_or_is_refused(tmp_path, rounds=600):
    rng, loads = np.random.default_rng(0), 0
    for index in range(rounds):
        content = mutated(rng, MODEL)
        path = written(tmp_path / "x.gguf", content)
        with contextlib.suppress(nd.FormatError):
            nd.load_metadata(path)
        with contextlib.suppress(nd.FormatError):
            for tensor in nd.load(path, mmap=bool(index % 2), strict=False).values():
                is_weight = isinstance(tensor, nd.Weight)
                assert (tensor if is_weight else tensor.numpy()).tobytes() in content
            loads += 1
    assert rounds // 20 < loads < rounds // 2


def split_keys(number, count, total):
    return [
        gguf_key(b"split.no", 2, struct.pack("<H", number)),
        gguf_key(b"split.count", 2, struct.pack("<H", count)),
        gguf_key(b"split.tensors.count", 5, struct.pack("<i", total)),
    ]


def part(number, name, count=3, total=2):
    return gguf_bytes(split_keys(number, count, total), [gguf_entry(name)], number * PAIR)


@pytest.fixture
def parts(tmp_path):
    """The first holds only keys."""
    first = gguf_bytes([gguf_key(b"layers", U8, b"\2"), *split_keys(0, 3, 2)])
    return [
        written(tmp_path / f"é-{number:05}-of-00003.gguf", content)
        for number, content in enumerate([first, part(1, b"a"), part(2, b"b")], start=1)
    ]


@pytest.mark.parametrize("mmap", [True, False])
def test_a_split_file_loads_by_its_first_part_and_saves_as_one(parts, tmp_path, mmap):
    nd.save(tmp_path / "x.gguf", nd.load(parts[0], mmap=mmap), metadata=nd.load_metadata(parts[0]))
    loaded = nd.load(tmp_path / "x.gguf")
    assert {name: x.tolist() for name, x in loaded.items()} == {"a": [1.5, -2], "b": [3, -4]}
    assert nd.load_metadata(tmp_path / "x.gguf") == {"layers": 2}


def test_a_file_that_llama_cpp_has_merged_keeps_a_count_of_zero(tmp_path):
    assert list(nd.load(written(tmp_path / "x.gguf", part(0, b"a", count=0)))) == ["a"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (part(1, b"b"), "do not say that it is part 3 of 3"),
        (part(2, b"b", count=4), "do not say that it is part 3 of 3"),
        (part(2, b"a"), "'a' is in an earlier part"),
        (gguf_bytes(split_keys(2, 3, 2)), "should hold 2 tensors, but hold 1"),
        (part(2, b"b")[:-1], "é-00003-of-00003.gguf: it is truncated"),
        (b"PK\3\4", "must be a gguf file"),
    ],
    ids=range(6),
)
def test_a_wrong_part(parts, content, cause):
    parts[2].write_bytes(content)
    assert_refused(parts[0], cause)


def test_a_part_that_is_not_the_first_or_is_missing_or_renamed(parts, tmp_path):
    assert_refused(parts[1], f"part 2 of 3; load the first, {parts[0].name}")
    parts[1].unlink()
    assert_refused(parts[0], f"'{parts[1].name}' is missing")
    assert_refused(parts[0].rename(tmp_path / "x.gguf"), "NAME-00001-of-00003.gguf")
