"""The command saves what the library encodes, one row for each line."""

import os
import sys

import numpy as np
import pytest

from ndview.models import Embedder

from ..files.samples import written
from ..models.encoding.tiny import write_json, write_model

# Only LF, CRLF and CR end a line, though str.splitlines takes these other characters too.
LINES = ["A cat sleeps.", "", " café 中 ", "a\fb\x1cc\x85d\u2028e", "", "last"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("embed"), "roberta")  # it sees every byte
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"query": "query: "}})
    return folder


@pytest.fixture
def embed(ndview, folder, tmp_path):
    def run(content, *options):
        source = written(tmp_path / "texts.txt", content)
        output, errors = ndview("embed", folder, source, "-o", tmp_path / "x.npy", *options)
        assert not output
        return np.load(tmp_path / "x.npy"), errors

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("last_newlines", [0, 1])
def test_a_file_as_editors_save_it(embed, folder, encoding, newline, last_newlines):
    vectors, errors = embed((newline.join(LINES) + newline * last_newlines).encode(encoding))
    np.testing.assert_array_equal(vectors, Embedder(folder).encode(LINES), strict=True)
    assert errors.startswith("saved 6 rows of 64 to ") and "2 for blank lines" in errors


@pytest.mark.parametrize(("content", "rows"), [(b"", 0), (b"\xef\xbb\xbf", 0), (b"\n\n", 2)])
def test_a_file_with_no_text(embed, content, rows):
    assert embed(content)[0].shape == (rows, 64)


def test_options(embed, folder):
    vectors, _ = embed(b"cat", "--format", "q8_0", "--prompt-name", "query", "--normalize")
    expected = Embedder(folder, format="q8_0").encode(["query: cat"], normalize=True)
    np.testing.assert_array_equal(vectors, expected)


def test_a_terminal_gets_a_bar(embed, monkeypatch):
    pytest.importorskip("tqdm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "2/2" in embed(b"a\nb")[1]


@pytest.mark.parametrize(
    ("encoding", "line", "byte"),
    [("cp1252", 2, "0xe9"), ("utf-16", 1, "0xff"), ("utf-16-le", 1, "0x00")],
)
def test_another_encoding_is_refused_by_line(refusal, folder, tmp_path, encoding, line, byte):
    source = written(tmp_path / "texts.txt", "one\ncafé\n".encode(encoding))
    error = refusal("embed", folder, source, "-o", tmp_path / "x.npy")
    assert f"line {line} is not UTF-8 text (it has the byte {byte})" in error
    assert os.listdir(tmp_path) == [source.name]


@pytest.mark.parametrize(
    ("source", "output", "cause"),
    [
        ("gone.txt", "x.npy", "gone.txt: no such file"),
        ("folder.npy", "x.npy", "folder.npy: Is a directory"),
        ("texts.npy", "x.csv", "must end in .npy"),
        ("texts.npy", "gone/x.npy", "gone: no such file or folder"),
        ("texts.npy", "texts.npy/x.npy", "Not a directory"),
        ("texts.npy", "folder.npy", "Not a regular file"),
        ("texts.npy", "./texts.npy", "this is the input"),
        ("texts.npy", "x.npy", "./no-model"),
    ],
)
def test_paths_are_checked_before_the_model(refusal, tmp_path, monkeypatch, source, output, cause):
    monkeypatch.chdir(tmp_path)
    written(tmp_path / "texts.npy", b"text")
    os.mkdir("folder.npy")
    assert cause in refusal("embed", "./no-model", source, "-o", output)
    assert sorted(os.listdir()) == ["folder.npy", "texts.npy"]


def test_a_missing_extra(refusal, folder, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    source = written(tmp_path / "texts.txt", b"text")
    assert "pip install" in refusal("embed", folder, source, "-o", tmp_path / "x.npy")
