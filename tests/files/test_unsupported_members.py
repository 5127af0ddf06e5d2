"""A member that ndview cannot hold is an error, or with `strict=False` is left out."""

import json
import zipfile

import numpy as np
import pytest

import ndview as nd

from .samples import (
    PAIR,
    archive,
    assert_loaded,
    assert_refused,
    entry,
    gguf_bytes,
    gguf_entry,
    npy_bytes,
    safetensors_bytes,
    written,
)


def safetensors_with(dtype, shape):
    header = {"odd": entry(dtype, shape, (0, 4)), "x": entry(offsets=(4, 12))}
    return safetensors_bytes(header, bytes(4) + PAIR.tobytes())


def gguf_with(code):
    entries = [gguf_entry(b"odd", (256,), code), gguf_entry(offset=96)]
    return gguf_bytes(entries=entries, data=bytes(96) + PAIR.tobytes())


def npz_with(name, content, **lies):
    return archive((name, content), ("x.npy", npy_bytes(PAIR)), **lies)


FILES = {
    "F8_E4M3": safetensors_with("F8_E4M3", (4,)),
    "F4": safetensors_with("F4", (8,)),
    "33 axes": safetensors_with("F32", (1,) * 33),
    "tq2_0": gguf_with(35),
    "type 999": gguf_with(999),
    "not a .npy file": npz_with("odd.json", b"{}"),
    "pickle": npz_with("odd.npy", npy_bytes(np.array([{}]))),
    "at most 32": npz_with("odd.npy", npy_bytes(np.ones((1,) * 33))),
    "deflate": npz_with("odd.npy", npy_bytes(PAIR), compress_type=zipfile.ZIP_BZIP2),
}


@pytest.mark.parametrize("cause", FILES)
def test_the_error_names_the_member_and_the_flag(tmp_path, cause):
    path = written(tmp_path / "file", FILES[cause])
    for expected in ("'odd", cause, "strict=False"):
        assert_refused(path, expected)


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("cause", FILES)
def test_the_rest_loads_with_a_warning(tmp_path, cause, mmap):
    with pytest.warns(UserWarning, match="'odd") as caught:
        loaded = nd.load(written(tmp_path / "file", FILES[cause]), mmap=mmap, strict=False)
    assert [warning.filename for warning in caught] == [__file__]
    assert list(loaded) == ["x"]
    assert_loaded(loaded["x"], PAIR)


def test_many_members_in_many_shards_get_one_warning(tmp_path):
    shard_of = {f"w{index}": f"{index}.safetensors" for index in range(23)}
    for name, shard in shard_of.items():
        written(tmp_path / shard, safetensors_bytes({name: entry("F8_E5M2", (8,))}))
    written(
        tmp_path / "model.safetensors.index.json", json.dumps({"weight_map": shard_of}).encode()
    )
    with pytest.warns(UserWarning, match=r"'w0' \(f8_e5m2\), 'w1'.* and 3 more") as caught:
        assert nd.load(tmp_path, strict=False) == {}
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FILES["F4"][:-1], "truncated"),
        (FILES["tq2_0"][:-1], "truncated"),
        (npz_with("cut.npy", npy_bytes(PAIR)[:-1]), "truncated"),
        (npy_bytes(np.array([{}])), "never unpickles$"),
    ],
    ids=["safetensors", "gguf", "npz", "npy"],
)
def test_damage_or_a_lone_member_is_still_an_error(tmp_path, content, cause):
    with pytest.raises(nd.FormatError, match=cause):
        nd.load(written(tmp_path / "file", content), strict=False)
