"""What is saved comes back, here and in the formats' own packages."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndview as nd
from ndview._files import streams

from ..support import bf16, python_output, random_values, scattered, seeds
from .samples import PAIR, assert_loaded

COMMON = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]
NUMPY_ONLY = ["c16", "M8[s]", "U3", "S2", "i1,f8", np.dtype("i1,f8", align=True), [("λ", "i2")]]
shapes = st.lists(st.integers(0, 5), max_size=4).map(tuple)
names = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture
def tiny_chunks(monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 24)


def sample(rng, shape, dtype):
    values = random_values(rng, shape, "i1").astype(dtype)
    return scattered(rng, values)


@given(seeds, shapes, st.sampled_from(COMMON + NUMPY_ONLY), st.booleans())
def test_npy(folder, tiny_chunks, seed, shape, dtype, mmap):
    array = sample(np.random.default_rng(seed), shape, dtype)
    nd.save(folder / "x.npy", nd.asarray(array))
    assert_loaded(nd.load(folder / "x.npy", mmap=mmap), array)
    np.testing.assert_array_equal(np.load(folder / "x.npy"), array, strict=True)


@pytest.mark.parametrize(("suffix", "dtypes"), [("npz", NUMPY_ONLY), ("safetensors", [bf16])])
@settings(max_examples=60)
@given(seed=seeds, data=st.data(), mmap=st.booleans())
def test_dicts(folder, tiny_chunks, suffix, dtypes, seed, data, mmap):
    kinds = st.tuples(shapes, st.sampled_from(COMMON + dtypes))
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
    nd.save(tmp_path / "ours.safetensors", {name: view.T for name, view in loaded.items()})
    returned = peer.load_file(tmp_path / "ours.safetensors")
    for name, array in arrays.items():
        assert_loaded(loaded[name], array)
        np.testing.assert_array_equal(returned[name], array.T, strict=True)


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
