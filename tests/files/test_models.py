"""Model folders, shards, and what mapping them costs."""

import json
import os
import pathlib
import pickle

import numpy as np
import pytest

import ndview as nd

from .samples import PAIR, assert_loaded, assert_refused, entry, safetensors_bytes, written

INDEX = "model.safetensors.index.json"
SHARDS = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}


def write_index(folder, weight_map, encoding="utf-8"):
    text = json.dumps({"metadata": {"total_size": 16}, "weight_map": weight_map})
    return written(folder / INDEX, text.encode(encoding))


@pytest.fixture
def model(tmp_path):
    folder = write_index(tmp_path / "mon modèle", SHARDS).parent
    nd.save(folder / SHARDS["a"], {"a": PAIR})
    nd.save(folder / SHARDS["b"], {"b": -PAIR})
    return folder


def assert_is_the_model(loaded):
    assert list(loaded) == ["a", "b"]
    assert_loaded(loaded["a"], PAIR)
    assert_loaded(loaded["b"], -PAIR)


def test_shards_by_folder_or_index(model, monkeypatch):
    assert_is_the_model(nd.load(model))
    assert_is_the_model(nd.load(model / INDEX, mmap=False))
    monkeypatch.chdir(model)
    write_index(model, SHARDS, "utf-8-sig")
    assert_is_the_model(nd.load(INDEX))


def test_a_tensor_that_the_index_omits_or_misplaces_loads_as_in_transformers(model):
    nd.save(model / SHARDS["a"], {"extra": 2 * PAIR, "b": -PAIR})
    nd.save(model / SHARDS["b"], {"extra": 3 * PAIR, "a": PAIR})
    loaded = nd.load(model)
    assert_loaded(loaded.pop("extra"), 3 * PAIR)
    assert_is_the_model(loaded)


def test_the_index_decides_between_two_shards_that_hold_one_name(model):
    nd.save(model / SHARDS["a"], {"a": PAIR, "b": 0 * PAIR})
    nd.save(model / SHARDS["b"], {"a": 0 * PAIR, "b": -PAIR})
    assert_is_the_model(nd.load(model))


def test_the_metadata_of_shards_is_the_first_ones(model):
    nd.save(model / SHARDS["a"], {"a": PAIR}, metadata={"format": "mlx"})
    assert nd.load_metadata(model) == nd.load_metadata(model / INDEX) == {"format": "mlx"}


def test_a_hugging_face_cache(model, tmp_path):
    (tmp_path / "blobs").mkdir()
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    for number, file in enumerate(list(model.iterdir())):
        file.rename(tmp_path / f"blobs/{number}")
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    assert_is_the_model(nd.load(snapshot))
    assert_loaded(nd.load((snapshot / SHARDS["a"]).resolve())["a"], PAIR)


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("model.safetensors", ["adapter.safetensors", INDEX, "pytorch_model.bin"]),
        ("UNET.SAFETENSORS", ["._UNET.SAFETENSORS", "config.json"]),
        ("model-00001-of-00001.safetensors", []),
    ],
)
def test_which_file_a_folder_means(tmp_path, name, others):
    for other in others:
        (tmp_path / other).touch()
    nd.save(tmp_path / name, {"a": PAIR, "b": -PAIR})
    assert_is_the_model(nd.load(tmp_path))


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["config.json"], "no *.safetensors"),
        (["pytorch_model.bin"], "pickle"),
        (["a.bin", "q4.gguf"], "name a GGUF file in it, such as q4.gguf"),
        (["a.safetensors", "b.safetensors"], "a.safetensors, b.safetensors"),
        ([SHARDS["a"]], "no *.safetensors.index.json"),
        (["model-00001-of-00010.safetensors"], "no *.safetensors.index.json"),
    ],
)
def test_a_folder_without_one_whole_model(tmp_path, names, cause):
    for name in names:
        (tmp_path / name).touch()
    assert_refused(tmp_path, cause)


def test_a_shard_outside_the_folder(model, tmp_path):
    nd.save(tmp_path / "a.safetensors", {"a": PAIR})
    for shard in ("../a.safetensors", "x/../../a.safetensors", str(tmp_path / "a.safetensors")):
        assert_refused(write_index(model, {"a": shard}), "outside the folder")


@pytest.mark.parametrize(
    ("weight_map", "cause"),
    [
        ({"a": SHARDS["b"]}, "'a' is not in its shard"),
        ({"a": "gone.safetensors"}, "'gone.safetensors' is missing"),
        ({"a": "\0"}, "missing"),
        ({"a": "\ud800"}, "missing"),
        ({"a": ""}, "not a regular file"),
        ({"a": INDEX}, "must be a safetensors file"),
        ({"a": "pytorch_model.bin"}, "pickle"),
        ({"a": 1}, "weight_map"),
    ],
)
def test_a_bad_index(model, weight_map, cause):
    written(model / "pytorch_model.bin", pickle.dumps({}))
    assert_refused(write_index(model, weight_map), cause)


def resident_bytes():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def mappings_of(path):
    return pathlib.Path("/proc/self/maps").read_bytes().count(bytes(path))


def test_a_copy_of_a_mapped_tensor_is_not_held_twice(tmp_path):
    nd.save(tmp_path / "x.npy", nd.ones(16 << 20))
    mapped, before = nd.load(tmp_path / "x.npy", mmap=True), resident_bytes()
    copy = mapped.to_local()
    assert resident_bytes() - before < 1.25 * copy.nbytes
    assert copy.sum().item() == mapped.sum().item() == copy.size


def test_mapping_gigabytes_takes_no_memory(tmp_path):
    size = 5 << 30
    header = {"w": entry("BF16", (size // 2,), (0, size)), "x": entry(offsets=(size, size + 8))}
    path = written(tmp_path / "x.safetensors", safetensors_bytes(header, b""))
    with path.open("r+b") as file:  # a hole, so it takes no disk either
        file.seek(size, os.SEEK_END)
        file.write(PAIR.tobytes())
    before = resident_bytes()
    loaded = nd.load(path, mmap=True)
    assert resident_bytes() - before < 8 << 20
    assert (loaded["w"].dtype, loaded["w"][-1].item()) == (nd.bfloat16, 0)
    assert_loaded(loaded["x"], PAIR)


@pytest.mark.parametrize("suffix", ["npz", "safetensors", "gguf"])
def test_a_mapping_holds_no_descriptor_and_lasts_as_long_as_its_arrays(tmp_path, suffix):
    path, descriptors = tmp_path / f"x.{suffix}", len(os.listdir("/proc/self/fd"))
    nd.save(path, {"x": PAIR})
    array = nd.load(path, mmap=True)["x"].numpy()
    assert (mappings_of(path), len(os.listdir("/proc/self/fd"))) == (1, descriptors)
    assert array.tolist() == PAIR.tolist()
    del array
    assert mappings_of(path) == 0


def test_without_mapping_the_file_may_be_rewritten(tmp_path):
    np.save(tmp_path / "x.npy", PAIR)
    view = nd.load(tmp_path / "x.npy", mmap=False)
    np.save(tmp_path / "x.npy", -PAIR)
    assert_loaded(view, PAIR)
