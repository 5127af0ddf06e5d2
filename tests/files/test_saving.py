"""A save is one snapshot, streamed, and either whole or not there."""

import os
import threading

import ml_dtypes
import numpy as np
import pytest

import ndview as nd
from ndview._files import writing

from ..support import in_threads, python_output
from .samples import PAIR, assert_loaded, written

QUANTISED = nd.pack(nd.ones((1, 32)), "q8_0")
ENDLESS = []
ENDLESS.append(ENDLESS)


def assert_untouched(path):
    assert os.listdir(path.parent) == [path.name] and path.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("name", "content", "error", "cause"),
    [
        ("x.npy", nd.ones(2, nd.bfloat16), nd.DTypeError, "safetensors"),
        ("x.npz", {"a": PAIR, "b": nd.ones(2, nd.bfloat16)}, nd.DTypeError, "safetensors"),
        ("x.npy", np.ones(2, ml_dtypes.float8_e5m2), nd.DTypeError, "float8_e5m2"),
        ("x.npy", np.ones(2, [("a", ml_dtypes.bfloat16)]), nd.DTypeError, "cannot describe"),
        ("x.npy", np.ones(2, "i1," * 1000), nd.DTypeError, "too many fields"),
        ("x.npy", {"a": PAIR}, nd.DTypeError, "one tensor"),
        ("x.npz", PAIR, nd.DTypeError, "pass a dict"),
        ("x.npz", {1: PAIR}, nd.DTypeError, "strings"),
        ("x.npz", {"a\0b": PAIR}, ValueError, "cannot hold the name"),
        ("x.npz", {"a": None}, nd.DTypeError, "'a'"),
        ("x.safetensors", {"\ud800": PAIR}, ValueError, "Unicode"),
        ("x.safetensors", {"__metadata__": PAIR}, ValueError, "reserves"),
        ("x.safetensors", {"a": np.ones(2, "c16")}, nd.DTypeError, "complex128"),
        ("x.safetensors", {"a": QUANTISED}, nd.DTypeError, r"'a'.*q8_0; use \.gguf.*unpack"),
        ("x.npy", QUANTISED, nd.DTypeError, r"use \.gguf"),
        ("x.gguf", {"a": np.ones(2, "u1")}, nd.DTypeError, "'a', of uint8"),
        ("x.gguf", {"a": np.ones((1,) * 5)}, nd.ShapeError, "allows 4"),
        ("x.gguf", {"é" * 32: PAIR}, ValueError, "at most 63 bytes"),
        ("x.gguf", {"a\0b": PAIR}, ValueError, "no NUL"),
        ("x.pt", {"a": PAIR}, nd.FormatError, "must end in"),
    ],
)
def test_a_refusal_leaves_the_old_file(tmp_path, name, content, error, cause):
    path = written(tmp_path / name, b"old")
    with pytest.raises(error, match=cause):
        nd.save(path, content)
    assert_untouched(path)


@pytest.mark.parametrize(
    ("suffix", "metadata", "cause"),
    [
        ("npz", {"a": "b"}, "holds no metadata"),
        ("safetensors", {"step": 3}, "'step'.*only strings"),
        ("safetensors", {"a": "\ud800"}, "Unicode"),
        ("gguf", [("a", 1)], "must be a dict"),
        ("gguf", {1: 1}, "strings"),
        ("gguf", {"": 1}, "empty"),
        ("gguf", {"a": "\ud800"}, "'a' is not valid Unicode"),
        ("gguf", {"a": None}, "'a'.*NoneType"),
        ("gguf", {"a": b"bytes"}, "not bytes"),
        ("gguf", {"a": [1, "b"]}, "int and str"),
        ("gguf", {"a": [np.int8(1), np.float32(2)]}, "float32 and int8"),
        ("gguf", {"a": np.float16(1)}, "no type for float16"),
        ("gguf", {"a": np.ones((2, 2))}, "one axis"),
        ("gguf", {"a": 2**63}, "np.uint64"),
        ("gguf", {"a": 1e39}, "np.float64"),
        ("gguf", {"a": ENDLESS}, "nested"),
        ("gguf", {"a": [[]] * 100_001}, "could not be loaded again"),
        *[("gguf", {"general.alignment": x}, "power of two") for x in (0, 48, 2**31, 32.0, True)],
    ],
)
def test_refused_metadata_leaves_the_old_file(tmp_path, suffix, metadata, cause):
    path = written(tmp_path / f"x.{suffix}", b"old")
    with pytest.raises(nd.Error, match=cause):
        nd.save(path, {"x": PAIR}, metadata=metadata)
    assert_untouched(path)


@pytest.mark.parametrize("suffix", ["npz", "safetensors", "gguf"])
def test_an_interruption_leaves_the_old_file_and_no_lock(tmp_path, monkeypatch, suffix):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    path, view = written(tmp_path / f"x.{suffix}", b"old"), nd.SharedView(PAIR)
    monkeypatch.setattr(nd.View, "to", interrupt)
    with pytest.raises(KeyboardInterrupt):
        nd.save(path, {"x": view})
    assert_untouched(path)
    with nd.locked(view, timeout=0):
        pass


@pytest.mark.parametrize("suffix", ["npz", "gguf"])
def test_a_failed_write_leaves_the_old_file(tmp_path, suffix):
    path = written(tmp_path / f"x.{suffix}", b"old")
    code = f"""
        import resource, ndview as nd
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            nd.save("{path}", {{"x": nd.ones(100_000)}})
        except OSError as error:
            print(error.strerror, error.filename)
    """
    assert python_output(code) == f"File too large {path}"
    assert_untouched(path)


def test_a_missing_folder_names_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone/x\.npy"):
        nd.save(tmp_path / "gone/x.npy", PAIR)


def test_saving_over_a_mapped_file(tmp_path):
    path, values = tmp_path / "x.npy", np.arange(100_000)
    nd.save(path, values)
    old = nd.load(path)
    nd.save(path, old[::-1000])
    assert_loaded(old, values)
    assert_loaded(nd.load(path), values[::-1000])


def test_permissions_are_kept_and_a_links_target_is_spared(tmp_path):
    blob, link = written(tmp_path / "blobs/0", b"old"), tmp_path / "x.npy"
    blob.chmod(0o640)
    link.symlink_to(blob)
    nd.save(link, PAIR)
    assert_untouched(blob)
    assert link.stat().st_mode & 0o777 == 0o640
    assert_loaded(nd.load(link), PAIR)


def test_shared_views_are_saved_as_of_one_moment(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "CHUNK_BYTES", 64)
    views, done = {name: nd.zeros(500).share() for name in "ab"}, threading.Event()

    def count():
        while not done.is_set():
            with nd.locked(*views.values()):
                for view in views.values():
                    view += 1

    def save():
        try:
            for _ in range(10):
                nd.save(tmp_path / "x.safetensors", views)
                saved = nd.concat(nd.load(tmp_path).values())
                assert saved.min().item() == saved.max().item()
        finally:
            done.set()

    in_threads(count, save)


def test_another_threads_local_view_is_refused(tmp_path):
    view = nd.ones(2)
    with pytest.raises(nd.ThreadOwnershipError, match="save"):
        in_threads(lambda: nd.save(tmp_path / "x.npy", view))
    assert not os.listdir(tmp_path)


def test_a_strided_view_is_streamed(tmp_path):
    code = f"""
        import re, ndview as nd
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
        before = peak()
        nd.save("{tmp_path}/x.npy", nd.arange(8.0).broadcast_to((2, 1 << 20, 8)))
        print(peak() - before < 32, nd.load("{tmp_path}/x.npy")[-1, -1, -1].item())
    """
    assert python_output(code) == "True 7.0"
