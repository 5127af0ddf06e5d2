"""What is saved comes back, here and in the formats' own packages."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndview as nd
from ndview._files import reading, writing

from ..support import bf16, python_output, random_values, scattered, seeds
from .samples import GGUF_DTYPES, PAIR, assert_loaded, safetensors_bytes

COMMON = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]
NUMPY_ONLY = ["c16", "M8[s]", "U3", "S2", "i1,f8", np.dtype("i1,f8", align=True), [("λ", "i2")]]
shapes = st.lists(st.integers(0, 5), max_size=4).map(tuple)
names = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture
def tiny_chunks(monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_BYTES", 24)
    monkeypatch.setattr(writing, "CHUNK_BYTES", 24)


def sample(rng, shape, dtype):
    values = random_values(rng, shape, "i1").astype(dtype)
    return scattered(rng, values)


@given(seeds, shapes, st.sampled_from(COMMON + NUMPY_ONLY), st.booleans())
def test_npy(folder, tiny_chunks, seed, shape, dtype, mmap):
    array = sample(np.random.default_rng(seed), shape, dtype)
    nd.save(folder / "x.npy", nd.asarray(array))
    assert_loaded(nd.load(folder / "x.npy", mmap=mmap), array)
    np.testing.assert_array_equal(np.load(folder / "x.npy"), array, strict=True)


@pytest.mark.parametrize(
    ("suffix", "dtypes"),
    [("npz", COMMON + NUMPY_ONLY), ("safetensors", [*COMMON, bf16]), ("gguf", GGUF_DTYPES)],
    ids=["npz", "safetensors", "gguf"],
)
@settings(max_examples=60)
@given(seed=seeds, data=st.data(), mmap=st.booleans())
def test_dicts(folder, tiny_chunks, suffix, dtypes, seed, data, mmap):
    kinds = st.tuples(shapes, st.sampled_from(dtypes))
    rng, path = np.random.default_rng(seed), folder / f"x.{suffix}"
    drawn = data.draw(st.dictionaries(names, kinds, max_size=4))
    arrays = {name: sample(rng, *kind) for name, kind in drawn.items()}
    nd.save(path, arrays)
    loaded = nd.load(path, mmap=mmap)
    assert list(loaded) == list(arrays)
    for name, array in arrays.items():
        assert_loaded(loaded[name], array)
        assert loaded[name].numpy().flags.aligned


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_npz_both_ways_with_numpy(tmp_path, savez, mmap):
    matrix, path = np.arange(6, dtype=">i4").reshape(2, 3).T, tmp_path / "x.npz"
    savez(path, PAIR, **{"é/ b": matrix})
    loaded = nd.load(path, mmap=mmap)
    assert_loaded(loaded["arr_0"], PAIR)
    assert_loaded(loaded["é/ b"], matrix)
    nd.save(path, loaded)
    with np.load(path) as archive:
        assert archive.zip.testzip() is None
        assert {name: x.tolist() for name, x in archive.items()} == {
            "arr_0": PAIR.tolist(),
            "é/ b": matrix.tolist(),
        }


def test_both_ways_with_the_safetensors_package(tmp_path):
    peer = pytest.importorskip("safetensors.numpy")
    arrays = {f"é {dtype}": np.arange(6).reshape(2, 3).astype(dtype) for dtype in [*COMMON, bf16]}
    arrays |= {"empty": np.zeros((0, 3), "f2"), "scalar": np.array(7.0)}
    peer.save_file(arrays, tmp_path / "theirs.safetensors", {"note": "x"})
    loaded = nd.load(tmp_path / "theirs.safetensors")
    assert nd.load_metadata(tmp_path / "theirs.safetensors") == {"note": "x"}
    transposed = {name: view.T for name, view in loaded.items()}
    nd.save(tmp_path / "ours.safetensors", transposed, metadata={"é": "y"})
    with peer.safe_open(tmp_path / "ours.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt", "é": "y"}
    returned = peer.load_file(tmp_path / "ours.safetensors")
    for name, array in arrays.items():
        assert_loaded(loaded[name], array)
        np.testing.assert_array_equal(returned[name], array.T, strict=True)


def test_the_bytes_of_a_safetensors_file(tmp_path):
    nd.save(tmp_path / "x.safetensors", {"a": np.uint8([7]), "b": PAIR})
    header = (
        b'{"__metadata__":{"format":"pt"},"a":{"dtype":"U8","shape":[1],"data_offsets":[8,9]},'
        b'"b":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}'
    )
    expected = safetensors_bytes(header.ljust(184), PAIR.tobytes() + b"\7")
    assert (tmp_path / "x.safetensors").read_bytes() == expected


@settings(max_examples=20)
@given(st.dictionaries(st.text(max_size=5), st.text(), max_size=3))
def test_safetensors_metadata(folder, metadata):
    nd.save(folder / "x.safetensors", {"x": PAIR}, metadata=metadata)
    assert nd.load_metadata(folder / "x.safetensors") == {"format": "pt", **metadata}


def test_numpys_formats_have_no_metadata(tmp_path):
    nd.save(tmp_path / "x.npy", PAIR, metadata={})
    nd.save(tmp_path / "x.npz", {"x": PAIR})
    assert nd.load_metadata(tmp_path / "x.npy") == nd.load_metadata(tmp_path / "x.npz") == {}


@pytest.mark.parametrize(
    ("suffix", "dtype"),
    [("npz", np.float32), ("npz", np.float16), ("safetensors", bf16), ("gguf", np.float16)],
)
def test_a_float_weight_is_saved_as_its_values(tmp_path, suffix, dtype):
    values = random_values(np.random.default_rng(0), (19, 7), dtype)
    nd.save(tmp_path / f"x.{suffix}", {"w": nd.pack(values), "x": PAIR})
    loaded = nd.load(tmp_path / f"x.{suffix}")
    assert_loaded(loaded["w"], values)
    assert_loaded(loaded["x"], PAIR)


def test_a_column_major_tensor_in_safetensors(tmp_path, handle):
    nd.save(tmp_path / "x.safetensors", {"x": handle([[0, 1, 2], [3, 4, 5]]).T})
    assert nd.load(tmp_path / "x.safetensors")["x"].tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize("spelling", [str, os.fsencode, lambda path: path])
@pytest.mark.parametrize("name", ["Año 1.NPY", ".npy", "x" * 251 + ".npy", "\udcff.npy"])
def test_any_path(tmp_path, name, spelling):
    nd.save(spelling(tmp_path / name), PAIR)
    assert os.listdir(tmp_path) == [name]
    assert_loaded(nd.load(spelling(tmp_path / name)), PAIR)


def test_bfloat16_needs_no_ml_dtypes_and_the_import_stays_light(tmp_path):
    code = f"""
        import sys, numpy
        before = set(sys.modules)
        import ndview as nd
        print({{"json", "zipfile", "mmap", "tempfile"}} & (set(sys.modules) - before))
        nd.save("{tmp_path}/x.safetensors", {{"x": nd.arange(4, dtype=nd.bfloat16)[::-2]}})
        x = nd.load("{tmp_path}")["x"]
        print(x.dtype, x.tolist(), "ml_dtypes" in sys.modules)
    """
    assert python_output(code).splitlines() == ["set()", "bfloat16 [3.0, 1.0] False"]
