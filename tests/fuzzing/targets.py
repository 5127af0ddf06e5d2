"""What must hold for any input to each parser that we wrote. A target takes bytes."""

import contextlib
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np

import ndview as nd
from ndview.models._generation import markup
from ndview.models._generation.parsing import ReplyParser

from ..files.samples import npy_bytes

FOLDER = tempfile.TemporaryDirectory()
TENSORS = {"a": np.arange(6, dtype="f4").reshape(2, 3), "b": np.ones((), "i2")}


def path_of(name):
    return Path(FOLDER.name, name)


def saved(suffix, tensors, **options):
    nd.save(path_of(f"saved.{suffix}"), tensors, **options)
    return path_of(f"saved.{suffix}").read_bytes()


def contents(loaded):
    tensors = loaded if isinstance(loaded, dict) else {"": loaded}
    return {
        name: (x.shape, str(x.format if isinstance(x, nd.Weight) else x.dtype), x.tobytes())
        for name, x in tensors.items()
    }


def file(data):
    """It is refused as a bad file, or else reading, mapping and a round trip all agree."""
    path = path_of("input")
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    for options in ({"strict": False}, {"mmap": True}):
        with contextlib.suppress(nd.FormatError):
            nd.load(path, **options)
    try:
        loaded, metadata = nd.load(path), nd.load_metadata(path)
    except nd.FormatError as error:
        assert str(path) in str(error) and len(str(error)) < 1000
        return
    assert contents(nd.load(path, mmap=True)) == contents(loaded)
    if not isinstance(loaded, dict):
        array = np.load(path)
        native = array.astype(array.dtype.newbyteorder("="))
        assert loaded.shape == array.shape
        assert loaded.dtype.fields or loaded.tobytes() == native.tobytes()
    elif data.startswith(b"GGUF"):
        try:
            saved("gguf", loaded, metadata=metadata)
        except nd.Error:  # it holds what llama.cpp would refuse
            return
        assert contents(nd.load(path_of("saved.gguf"))) == contents(loaded)


def einsum(data):
    """It gives NumPy's result wherever NumPy has one, and otherwise at worst our own error."""
    pieces = [*"abcdAB,, .->1é", "...", "->"]
    subscripts = "".join(pieces[byte % len(pieces)] for byte in data[1:24])
    sizes = itertools.cycle([1 + (data[0] >> bit & 1) for bit in range(8)] if data else [2])
    operands = []
    for term in subscripts.split("->")[0].split(","):
        rank = sum(map(str.isalpha, term)) + next(sizes) * ("..." in term)
        shape = [next(sizes) for _ in range(min(rank, 10))]
        operands.append(np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape))
    try:
        expected = np.einsum(subscripts, *operands)
    except ValueError:
        with contextlib.suppress(nd.Error):
            nd.einsum(subscripts, *operands)
        return
    np.testing.assert_array_equal(nd.einsum(subscripts, *operands), expected, strict=True)


MARKUPS = sorted(
    {markup.markup_of(a + b) for a in ["", *markup._REASONING] for b in ["", *markup._CALLS]},
    key=lambda found: found.markers(),
)
WORDS = [
    *[
        '{"name": "f", "arguments": ',
        '{"name": "f", "parameters": ',
        '{"x": ',
        "1e999",
        '"\\ud800"',
    ],
    *sorted({marker for found in MARKUPS for marker in found.markers()}),
]


def reply(data):
    """The parts are the same however the text is cut, and a call's arguments are JSON."""
    choice, flags, step = data[:3].ljust(3, b"\0")
    found = MARKUPS[choice % len(MARKUPS)]
    text = "".join(chr(x) if x < 128 else WORDS[x % len(WORDS)] for x in data[3:])

    def parse(pieces):
        is_reasoning = bool(flags & 1 and found.reasoning)
        parser = ReplyParser(found, {"f": {}}, is_reasoning=is_reasoning, is_exact=bool(flags & 2))
        parts = [*map(parser.add, pieces), parser.add("", is_last=True)]
        calls = [[call.name, call.arguments] for part in parts for call in part.calls]
        written = json.dumps(calls, allow_nan=False, ensure_ascii=False).encode()
        return "".join(x.content for x in parts), "".join(x.reasoning for x in parts), written

    size = 1 + step % 8
    assert parse([text[at : at + size] for at in range(0, len(text), size)]) == parse([text])


def gguf_seed():
    metadata = {"general.alignment": 8, "s": "text", "l": ["a", "b"], "n": [[1], [2.5]], "t": True}
    return saved("gguf", {**TENSORS, "w": nd.pack(nd.ones((1, 32)), "q4_0")}, metadata=metadata)


def call_seed(choice):
    calls = MARKUPS[choice].calls
    layout = calls.layout.replace("(", "").replace(")", "") if calls else ""
    text = layout.replace("NAME", "f").replace("ARGUMENTS", '{"x": 1}')
    return bytes([choice, 0, 0]) + text.encode()


#: Each target, with the valid inputs that it starts from.
TARGETS = {
    "gguf": (file, [gguf_seed()]),
    "safetensors": (file, [saved("safetensors", TENSORS, metadata={"k": "v"})]),
    "npy": (
        file,
        [npy_bytes(np.ones((2, 3), x, "F")) for x in ("<f4", ">U2", "i2,(2,)>f4", "M8[s]")],
    ),
    "npz": (file, [saved("npz", TENSORS)]),
    "einsum": (einsum, [bytes([255, 0, 1, 6, 1, 2, 15, 0, 2])]),
    "reply": (reply, [*map(call_seed, range(len(MARKUPS)))]),
}
