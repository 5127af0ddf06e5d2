"""Pickles of protocol 5 whose data travels beside them."""

import pickle

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, bf16, f64, run_python


def dumped(view):
    buffers = []
    stream = pickle.dumps(view, 5, buffer_callback=buffers.append)
    (buffer,) = buffers
    return stream, buffer


def misaligned(buffer):
    return memoryview(b"\0" + bytes(buffer))[1:]


@pytest.mark.parametrize("carry", [lambda x: x, bytes, bytearray, misaligned])
@pytest.mark.parametrize("dtype", [f64, bf16], ids=str)
@pytest.mark.parametrize("frozen", [False, True])
def test_any_buffer_brings_the_data_back(carry, dtype, frozen):
    array = np.arange(600).reshape(20, 30).astype(dtype).T
    view = nd.SharedView(array.T).T
    stream, buffer = dumped(view.freeze() if frozen else view)
    restored = pickle.loads(stream, buffers=[carry(buffer)])
    assert len(stream) < 300 and restored.is_frozen == frozen
    assert_same_bits(restored, array)


def test_a_frozen_view_is_sent_without_a_copy():
    view = nd.arange(8).freeze()[2:]
    raw = dumped(view)[1].raw()
    assert raw.readonly and np.shares_memory(np.asarray(raw), view.numpy())


def test_no_buffer_can_write_behind_a_lock():
    view = nd.arange(4)
    stream, buffer = dumped(view)
    restored = pickle.loads(stream, buffers=[buffer])
    np.asarray(buffer).fill(0)
    assert view.share().tolist() == restored.tolist() == [0, 1, 2, 3]


def test_a_buffer_can_be_collected_in_a_reference_cycle():
    done = run_python("""
        import gc, pickle
        import ndview as nd

        matrix = nd.ones((2, 32))
        for x in matrix, matrix.copy().freeze(), nd.pack(matrix, "q8_0"):
            buffers = []
            pickle.dumps(x, 5, buffer_callback=buffers.append)
            cycle = [buffers.pop()]
            cycle.append(cycle)
            del cycle
            print(gc.collect() > 0)
    """)
    assert (done.stdout, done.stderr) == ("True\n" * 3, "")


def test_a_buffer_of_the_wrong_size():
    with pytest.raises(nd.FormatError, match="3 bytes"):
        pickle.loads(dumped(nd.arange(4))[0], buffers=[b"abc"])
