import re

import numpy as np

import ndview as nd

from ..files.samples import PAIR, archive, gguf_bytes, gguf_entry, npy_bytes, written
from ..support import ROOT


def words(output):
    return [line.split() for line in output.splitlines()]


def test_the_listing_in_the_manual(ndview, tmp_path):
    tensors = {
        "token_embd.weight": nd.pack(nd.ones((1000, 64)), "q8_0"),
        "output_norm.weight": nd.ones(64),
    }
    metadata = {
        "general.architecture": "llama",
        "llama.rope.freq_base": 10000.0,
        "tokenizer.ggml.tokens": [chr(ord("a") + index) for index in range(1000)],
    }
    nd.save(tmp_path / "model.gguf", tensors, metadata=metadata)
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    expected = re.search(r"\$ ndview inspect model.gguf\n(.*?)```", page, re.S)[1]
    assert ndview("inspect", tmp_path / "model.gguf") == (expected, "")


def test_a_lone_array_and_a_folder(ndview, tmp_path):
    nd.save(tmp_path / "x.npy", np.float64(1))
    assert ["x.npy", "float64", "()", "8"] in words(ndview("inspect", tmp_path / "x.npy").out)
    nd.save(tmp_path / "model.safetensors", {"w": nd.ones(3, nd.bfloat16)})
    listing = words(ndview("inspect", tmp_path).out)
    assert ["format", "'pt'"] in listing and ["w", "bfloat16", "(3,)", "6"] in listing


def test_a_file_with_no_tensors(ndview, tmp_path):
    nd.save(tmp_path / "x.gguf", {})
    assert words(ndview("inspect", tmp_path / "x.gguf").out)[-1] == ["total", "0", "0", "0"]


def test_unsupported_members_are_listed(ndview, tmp_path):
    model = gguf_bytes([], [gguf_entry(b"w", (256,), code=35)], bytes(66))
    listing = words(ndview("inspect", written(tmp_path / "x.gguf", model)).out)
    assert ["w", "tq2_0", "(256,)", "66", "unsupported"] in listing
    arrays = archive(("notes.json", b"{}"), ("x.npy", npy_bytes(PAIR)))
    listing = words(ndview("inspect", written(tmp_path / "x.npz", arrays)).out)
    assert ["notes.json", "?", "?", "2", "unsupported"] in listing


def test_a_files_text_cannot_control_the_terminal_or_flood_it(ndview, tmp_path):
    text = "a\n\x1b[2J\u202e"
    metadata = {text: text, "long": text * 1000, "list": [text * 1000] * 1000}
    nd.save(tmp_path / "x.gguf", {text: PAIR}, metadata=metadata)
    lines = ndview("inspect", tmp_path / "x.gguf").out.splitlines()
    assert len(lines) == 11 and all(line.isprintable() and len(line) < 2000 for line in lines)


def test_a_missing_or_damaged_file(refusal, tmp_path):
    assert f"{tmp_path}/x.gguf: no such file" in refusal("inspect", tmp_path / "x.gguf")
    assert "truncated" in refusal("inspect", written(tmp_path / "x.gguf", b"GGUF\3\0\0\0"))
