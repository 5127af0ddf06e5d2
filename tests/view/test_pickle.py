import copy
import inspect
import pickle

import numpy as np
import pytest

import ndview as nd

from ..support import bf16, f32, unpickled


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("dtype", [f32, bf16, "i1,f8", "M8[s]"], ids=str)
@pytest.mark.parametrize("index", [np.s_[::-1, ::2], np.s_[:0], np.s_[1, 1]], ids=str)
def test_a_view_comes_back_shared_and_writable(handle, protocol, dtype, index):
    view = handle(np.arange(12).reshape(3, 4).astype(dtype))[index]
    restored = pickle.loads(pickle.dumps(view, protocol))
    assert type(restored) is nd.SharedView and restored.tolist() == view.tolist()
    assert (restored.shape, restored.dtype) == (view.shape, view.dtype)
    restored[...] = view


def test_out_of_band_buffers_are_snapshots():
    view, buffers = nd.arange(4).share(), []
    data = pickle.dumps(view, 5, buffer_callback=buffers.append)
    view.fill(0)
    assert len(buffers) == 1
    assert pickle.loads(data, buffers=[bytes(buffers[0])]).tolist() == [0, 1, 2, 3]


def test_the_first_format_still_opens():
    saved = unpickled("views-1.pickle")
    assert [(x.tolist(), x.dtype, x.is_frozen) for x in saved] == [
        ([[0, 2], [1, 3]], nd.int64, False),
        ([1.5], nd.bfloat16, True),
    ]


@pytest.mark.skipif(nd.cuda.is_available(), reason="tests/cuda opens it on the GPU")
def test_the_first_format_of_a_gpus_view_opens_on_the_cpu():
    with pytest.warns(UserWarning, match="no cuda:0"):
        saved = unpickled("gpu-view-1.pickle")
    assert repr(saved) == "SharedView([1.5, 2. ], shape=(2,), dtype=float32, frozen)"


def test_the_first_format_of_bfloat16_itself_still_opens():
    assert unpickled("bfloat16-1.pickle") is nd.bfloat16


@pytest.mark.parametrize("module", [nd, nd.cuda, nd.linalg])
def test_public_names_pickle_under_their_public_module(module):
    things = [x for name in module.__all__ if callable(x := getattr(module, name))]
    for cls in [x for x in things if isinstance(x, type)]:
        things += [
            x for name, x in inspect.getmembers(cls, inspect.isfunction) if name != "__exit__"
        ]
    for thing in things:
        saved = pickle.dumps(thing)
        assert b"ndview._" not in saved and pickle.loads(saved) is thing


def test_copies_keep_their_kind(handle):
    view = handle([1, 2])
    for duplicate in (copy.copy(view), copy.deepcopy([view])[0]):
        duplicate.fill(0)
        assert type(duplicate) is type(view) and view.tolist() == [1, 2]
