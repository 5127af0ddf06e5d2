"""Files made byte by byte, and what to assert about loading them."""

import io
import json
import struct
import warnings
import zipfile

import numpy as np
import pytest

import ndview as nd

from ..support import bf16

PAIR = np.array([1.5, -2], "<f4")
GGUF_DTYPES = ["i1", "i2", "i4", "i8", "f2", "f4", "f8", bf16]


def entry(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def safetensors_bytes(header, data=PAIR):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(data)


def npy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def archive(*members, compression=zipfile.ZIP_STORED, **lies):
    """A ZIP archive of (name, bytes) pairs. `lies` replace fields of the first one's record."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as zipped, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a repeated name
        for name, content in members:
            zipped.writestr(name, content)
        for field, value in lies.items():
            setattr(zipped.filelist[0], field, value)
    return file.getvalue()


def gguf_string(text):
    return struct.pack("<Q", len(text)) + text


def gguf_key(name, code, value):
    return gguf_string(name) + struct.pack("<I", code) + value


def gguf_array(code, count, elements=b""):
    return struct.pack("<IQ", code, count) + elements


def gguf_entry(name=b"x", extents=(2,), code=0, offset=0):
    fields = struct.pack(f"<I{len(extents)}QIQ", len(extents), *extents, code, offset)
    return gguf_string(name) + fields


def gguf_bytes(keys=(), entries=(), data=b"", alignment=32, version=3, counts=None):
    counts = counts or (len(entries), len(keys))
    header = b"".join([b"GGUF", struct.pack("<IQQ", version, *counts), *keys, *entries])
    return header + bytes(-len(header) % alignment) + bytes(data)


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def assert_loaded(view, expected):
    assert type(view) is nd.SharedView and view.is_frozen
    assert (view.shape, view.dtype) == (expected.shape, expected.dtype.newbyteorder("="))
    np.testing.assert_array_equal(view.numpy(), expected)


def assert_refused(path, cause):
    for mmap in (True, False):
        with pytest.raises(nd.FormatError) as caught:
            nd.load(path, mmap=mmap)
        message = str(caught.value)
        assert str(path) in message and len(message) < 1000
        assert cause in message.replace(str(path), "")
