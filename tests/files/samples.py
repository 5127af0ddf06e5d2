"""Files made byte by byte, and what to assert about loading them."""

import io
import json

import numpy as np
import pytest

import ndview as nd

PAIR = np.array([1.5, -2], "<f4")


def entry(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def safetensors_bytes(header, data=PAIR):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(data)


def npy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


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
