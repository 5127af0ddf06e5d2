"""The command saves what the library encodes, one row for each line."""

import json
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
    def run(content, *options, name="texts.txt"):
        source = written(tmp_path / name, content)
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


TEXTS = ['She said "no", twice', "", "two\nlines; é"]
QUOTED = ['"She said ""no"", twice"', "", '"two\nlines; é"']


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.csv", "id,text\n1,{}\n2,{}\n3,{}\n"),
        ("x.CSV", "\ufefftext;id\r\n{};1\r\n{};2\r\n;\r\n{};3\r\n\r\n"),
        ("x.csv", 'Reviews, 2024,\n\nID, "Text",\n1, {},\n2, {},\n3, {},'),
        ("x.tsv", "id\ttext\n1\t{}\n2\t{}\n3\t{}\n"),
        ("piped", "id\ttext\n1\t{}\n2\t{}\n3\t{}\n"),
        ("x.jsonl", None),
        ("piped", None),
    ],
)
def test_a_field_of_a_table_or_of_json_lines(embed, folder, name, content):
    records = "\r\n\n".join(json.dumps({"id": 1, "text": text}) for text in TEXTS)
    data = (content.format(*QUOTED) if content else records).encode()
    vectors, errors = embed(data, "--field", "text", name=name)
    np.testing.assert_array_equal(vectors, Embedder(folder).encode(TEXTS), strict=True)
    assert "1 for blank fields" in errors


def test_a_quote_is_text_in_tsv_that_is_not_quoted(embed, folder):
    vectors, _ = embed(b'text\tid\n"No" she said\t1\n', "--field", "text", name="x.tsv")
    np.testing.assert_array_equal(vectors, Embedder(folder).encode(['"No" she said']))


@pytest.mark.parametrize(
    ("name", "content", "field", "cause"),
    [
        ("x.csv", "id;body\n1;a", None, "needs --field; its fields are 'id', 'body'"),
        ("x.jsonl", '{"id": 1, "body": ""}', None, "needs --field; its fields are 'id', 'body'"),
        ("x.tsv", "id\tbody\n1\ta", "text", "has no field 'text'; its fields are 'id', 'body'"),
        ("x.csv", "text,text\na,b", "text", "names the field 'text' twice"),
        ("x.csv", "id,text\n1,a\n2,b, c", "text", "line 3 has 3 of the header's 2 cells"),
        ("x.csv", 'id,text\n1,"a\n2,b', "text", "line 2 has a stray quote"),
        ("x.jsonl", '{"text": ""}\n{"text": null}', "text", "line 2 has null as its text"),
        ("x.jsonl", '{"text": ""}\n{}', "text", "line 2 has no field 'text'"),
        ("x.jsonl", '{"text":\n""}', "text", "line 1 is not one JSON object"),
        ("x.csv", 'text\n"a\nb"\n' + "c" * 200, "text", "line 4 has 202 tokens, but the model"),
    ],
)
def test_a_record_that_cannot_be_read_is_named(
    refusal, folder, tmp_path, name, content, field, cause
):
    source, option = written(tmp_path / name, content.encode()), ["--field", field] * bool(field)
    assert cause in refusal("embed", folder, source, "-o", tmp_path / "x.npy", *option)


def test_a_long_line_is_cut_only_when_that_is_asked_for(embed, refusal, folder, tmp_path):
    vectors, _ = embed(b"c" * 200, "--truncate")
    np.testing.assert_array_equal(vectors[0], Embedder(folder).encode("c" * 126))
    assert "--truncate" in refusal(
        "embed", folder, tmp_path / "texts.txt", "-o", tmp_path / "x.npy"
    )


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
