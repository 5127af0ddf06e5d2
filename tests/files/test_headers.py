"""Every valid spelling loads, and anything else is a FormatError that names its cause."""

import contextlib
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndview as nd
from ndview._files import json_headers

from ..support import python_output
from .samples import (
    PAIR,
    archive,
    assert_loaded,
    assert_refused,
    entry,
    npy_bytes,
    safetensors_bytes,
    written,
)

ENTRY = json.dumps(entry()).encode()


def npy_with(descr="'<f4'", shape="(2,)", text=None):
    text = text or f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode() + PAIR.tobytes()


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f8", ">U2", ">i2,<f4", [("é", ">i4", (2,))]], ids=str)
def test_npy_equals_np_load(tmp_path, dtype, order, version, mmap):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype, order)
    path = written(tmp_path / "x.npy", npy_bytes(array, version))
    assert_loaded(nd.load(path, mmap=mmap), np.load(path))


def test_npy_fields_beyond_latin_1(tmp_path):
    array = np.ones(2, [("λ\\", "i2"), ("温度", "f4")])
    assert_loaded(nd.load(written(tmp_path / "x.npy", npy_bytes(array, (3, 0)))), array)


@pytest.mark.filterwarnings("ignore:.*Python 2")
@pytest.mark.parametrize(
    "content",
    [
        npy_with(),
        npy_with(shape="(2L,)"),
        npy_with(text='{"shape":(2,),"fortran_order":True,"descr":"float32"}'),
        npy_with() + b"what a second np.save appended",
    ],
)
def test_npy_spellings(tmp_path, content):
    assert_loaded(nd.load(written(tmp_path / "x.npy", content)), PAIR)


@pytest.mark.parametrize("mmap", [True, False])
def test_safetensors_unpadded_with_an_empty_tensor_and_a_scalar(tmp_path, mmap):
    header = {
        "pair": entry(offsets=(1, 9)),
        "empty": entry("F64", (3, 0), (1, 1)),
        "scalar": entry("U8", (), (0, 1)),
    }
    path = written(tmp_path / "x.safetensors", safetensors_bytes(header, b"\7" + PAIR.tobytes()))
    loaded = nd.load(path, mmap=mmap)
    assert_loaded(loaded["empty"], np.zeros((3, 0)))
    assert_loaded(loaded["scalar"], np.array(7, "u1"))
    assert (loaded["pair"] * 2).tolist() == [3, -4]


@pytest.mark.parametrize(
    "header",
    [
        {"__metadata__": None, "x": entry()},
        {"x": {"note": 1, **entry()}, "__metadata__": {"format": "mlx"}},
        b'\n {"\\u0078" :\r\n%b}\n' % ENTRY,
        *[(b'{"x":%b}' % ENTRY).ljust(length) for length in (ord("{"), 0x280, 0x950480)],
    ],
    ids=lambda header: len(header),
)
def test_safetensors_spellings_need_no_suffix(tmp_path, header):
    assert_loaded(nd.load(written(tmp_path / "blob", safetensors_bytes(header)))["x"], PAIR)


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 8\n"
MEMBER = ("x.npy", npy_with())
REFUSALS = {
    "safetensors": [
        (b"", "empty"),
        (LFS, "Git LFS"),
        (pickle.dumps({"x": 1}, 2), "pickle"),
        (pickle.dumps({"x": 1}, 5), "pickle"),
        (archive(("model/data.pkl", b"")), "pickle"),
        (b"\2\0\0", "truncated"),
        ((10**8).to_bytes(8, "little") + b"{}", "truncated"),
        ((10**8 + 1).to_bytes(8, "little") + b"{}", "allows 100,000,000"),
        (b"<!DOCTYPE html><html>", "web page"),
        *[
            (safetensors_bytes(header), cause)
            for header, cause in [
                (b"{", "not valid JSON"),
                (b'{"\xff":1}', "not valid JSON"),
                (b'{"x":' + b"[" * 10**6, "not valid JSON"),
                (b"[]", "not a JSON object"),
                (b'{"x":%b,"x":%b}' % (ENTRY, ENTRY), "twice"),
                ({"x": entry(), "__metadata__": {"a": 1}}, "strings to strings"),
                ({"x": {"dtype": "F32"}}, "data_offsets"),
                ({"x": entry("F8_E4M3", (8,))}, "'F8_E4M3' is unsupported"),
                ({"x": entry(shape=(3,))}, "takes 12 bytes"),
                ({"x": entry(offsets=(-8, 0))}, "data_offsets"),
                ({"x": entry(shape=(-1, -2))}, "not a shape"),
                ({"x": entry(shape=(2.0,))}, "not a shape"),
                ({"x": entry(shape=(True, 2))}, "not a shape"),
                ({"x": entry(shape=(2**62 + 2,))}, "too large"),
                ({"x": entry(shape=(9,) * 10**5)}, "at most 32"),
                ({"x": entry(shape=(4,), offsets=(0, 16))}, "truncated"),
                ({"x": entry(shape=(1,), offsets=(0, 4))}, "trailing"),
                ({"x": entry(shape=(1,), offsets=(4, 8))}, "gap"),
                ({"x": entry(), "y": entry()}, "overlaps"),
            ]
        ],
    ],
    "npy": [
        (LFS, "Git LFS"),
        (b"1.5,2\n3,4\n", "does not start as"),
        (b"\x93NUMPY\4\0\0\0", "version 4.0"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "allows 10,000"),
        (npy_with(shape="(2,)" + " " * 10_000), "allows 10,000"),
        (npy_bytes(np.array([{}])), "pickle"),
        (npy_with("[('a', '|O')]"), "pickle"),
        (npy_with("'<U0'"), "unsupported"),
        (npy_with("'bogus'"), "not valid"),
        (npy_with(shape="print(1)"), "not valid"),
        (npy_with(shape="(-2,)"), "not a shape"),
        (npy_with(shape=f"({2**50},)"), "truncated"),
    ],
    "npz": [
        (archive(MEMBER)[:-5], "truncated"),
        (archive(MEMBER, MEMBER), "twice"),
        (archive(MEMBER, ("notes.txt", b"about these arrays")), "'notes.txt': it is not a .npy"),
        (archive(MEMBER, ("notes.json", b"{}")), "'notes.json': it is not a .npy"),
        (archive(MEMBER, ("metadata.pkl", b"")), "'metadata.pkl': it is not a .npy"),
        (archive(MEMBER, ("y.npy", npy_with()[:-1])), "'y.npy': it is truncated"),
        # From Python 3.15, zipfile is the first to notice, and says "Overlapped".
        (archive(MEMBER, ("y.npy", npy_with() * 9), compress_size=800), "verlap"),
        (archive(("x.npy", npy_bytes(np.array([{}])))), "pickle"),
        (archive(MEMBER, flag_bits=1), "encrypted"),
        (archive(MEMBER, compress_size=2**50), "outside"),
        (archive(MEMBER, compression=zipfile.ZIP_DEFLATED, file_size=2**50), "cannot hold"),
        (archive(MEMBER, compression=zipfile.ZIP_DEFLATED, CRC=0), "CRC"),
    ],
    "pkl": [(pickle.dumps({"x": 1}, 0), "pickle")],
    "json": [(b'{"model_type": "llama"}', "not a sharded index")],
    "csv": [(b"1.5,2\n", "not .npy, .npz, safetensors")],
}


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        pytest.param(suffix, content, cause, id=f"{suffix}: {cause}")
        for suffix, cases in REFUSALS.items()
        for content, cause in cases
    ],
)
def test_refusals(tmp_path, suffix, content, cause):
    assert_refused(written(tmp_path / f"x.{suffix}", content), cause)


@pytest.mark.parametrize("suffix", ["safetensors", "json"])
def test_a_header_of_endless_lists_is_refused_before_they_are_built(tmp_path, suffix):
    """Parsed, these 24 MB would take 600 MB."""
    text = b'{"a\\"\\\\":[' + b"[]," * 8_000_000 + b"[]]}"
    path = written(tmp_path / f"x.{suffix}", text if suffix == "json" else safetensors_bytes(text))
    code = f"""
        import ndview as nd
        try:
            nd.load("{path}")
        except nd.FormatError as error:
            peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
            print("JSON items" in str(error), int(peak) >> 10 < 175)
    """
    assert python_output(code) == "True True"


def test_tensors_and_the_text_of_strings_do_not_count_as_json_items(tmp_path, monkeypatch):
    monkeypatch.setattr(json_headers, "MAX_ITEMS", 20)
    tensors, path = {f'"{index}\\': PAIR for index in range(30)}, tmp_path / "x.safetensors"
    nd.save(path, tensors, metadata={"tags": json.dumps([["a\\"]] * 30)})
    assert list(nd.load(path)) == list(tensors)
    with pytest.raises(ValueError, match="more keys"):
        nd.save(path, {}, metadata=dict.fromkeys(tensors, ""))


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "x.npy")
    assert_refused(tmp_path / "x.npy", "not a regular file")


def test_a_missing_file_is_the_usual_error(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"x\.npy"):
        nd.load(tmp_path / "x.npy")


VALID = {
    "x.npy": npy_with(),
    "x.safetensors": safetensors_bytes({"x": entry()}),
    "stored.npz": archive(MEMBER),
    "deflated.npz": archive(MEMBER, compression=zipfile.ZIP_DEFLATED),
}


@pytest.mark.parametrize("name", VALID)
def test_every_truncation_is_refused(tmp_path, name):
    for length in range(len(VALID[name])):
        assert_refused(written(tmp_path / name, VALID[name][:length]), "")


@pytest.mark.filterwarnings("ignore")  # NumPy and Python remark on odd headers
@pytest.mark.parametrize("name", VALID)
@given(changes=st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=3))
def test_damaged_bytes_load_or_are_refused(tmp_path, name, changes):
    content = bytearray(VALID[name])
    for place, byte in changes:
        content[place % len(content)] = byte
    excused = [nd.FormatError] * (content != VALID[name])
    for mmap in (True, False):
        with contextlib.suppress(*excused):
            loaded = nd.load(written(tmp_path / name, content), mmap=mmap)
            for view in loaded.values() if isinstance(loaded, dict) else [loaded]:
                assert view.numpy().tobytes() in bytes(content) + PAIR.tobytes()


junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["F32", "f32", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.fixed_dictionaries({"": inner}),
    max_leaves=3,
)


@settings(max_examples=100)
@given(st.sampled_from(list(entry())), junk)
def test_a_field_with_any_other_value_is_refused(tmp_path, field, value):
    header = {"x": {**entry(), field: value}}
    path = written(tmp_path / "x.safetensors", safetensors_bytes(header))
    shapes = [[2], [1, 2], [2, 1], [1, 1, 2], [1, 2, 1], [2, 1, 1]]
    valid = {"dtype": ["F32"], "shape": shapes, "data_offsets": [[0, 8]]}[field]
    if repr(value) in map(repr, valid):  # True and 1.0 equal 1, but are no sizes
        assert nd.load(path)["x"].reshape(-1).tolist() == PAIR.tolist()
    else:
        assert_refused(path, "tensor 'x'")


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), max_size=3), st.integers(0, 4))
def test_ranges_load_only_if_they_tile_the_data(tmp_path, ranges, size):
    header = {str(i): entry("U8", [n], [start, start + n]) for i, (start, n) in enumerate(ranges)}
    path = written(tmp_path / "x.safetensors", safetensors_bytes(header, range(size)))
    spans = [list(range(start, start + n)) for start, n in ranges]
    edges = {0, *(start + n for start, n in ranges if n)}
    covered = sorted(byte for span in spans for byte in span)
    if covered == list(range(size)) and all(start in edges for start, _ in ranges):
        assert [view.tolist() for view in nd.load(path).values()] == spans
    else:
        assert_refused(path, "")
