"""DLPack and the CUDA array interface on a GPU."""

import contextlib
import gc
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import ndview as nd

from ..dispatch.producers import OnlyDLPack, OnlyLegacy
from .support import EMULATED, fetch, needs_two_gpus
from .test_streams import delay


class Capsules(OnlyDLPack):
    def __dlpack__(self, **options):
        self.options = options
        return super().__dlpack__(**options)


class Interface:
    """Stands in for another library's array, so ndview cannot see the view inside."""

    def __init__(self, view, **changes):
        self._view = view
        self.__cuda_array_interface__ = view.__cuda_array_interface__ | changes


@pytest.mark.parametrize("producer", [Capsules, Interface])
def test_memory_is_shared_both_ways(producer):
    x = nd.arange(12.0, device="cuda").reshape(3, 4)
    imported = nd.asarray(producer(x.T[1::2]))
    assert (imported.device, imported.strides) == ("cuda:0", (8, 16))
    imported[0] = -1
    x[:, 3] = 0
    assert imported.tolist() == x.T[1::2].tolist() == [[-1] * 3, [0] * 3]
    assert nd.asarray(producer(x[:0])).shape == (0, 4)


@pytest.mark.parametrize("producer", [Capsules, OnlyLegacy, Interface])
def test_the_consumer_waits_for_the_producer(producer):
    x, first, second = nd.asarray([0, 0], device="cuda"), nd.cuda.Stream(), nd.cuda.Stream()
    with first:
        delay()
        x.fill(1)
        foreign = producer(x)
    with second:
        assert nd.add(foreign, 1).tolist() == [2, 2]


@pytest.mark.parametrize("producer", [Capsules, Interface])
def test_an_op_can_write_into_a_foreign_array(producer):
    x = nd.zeros(2, device="cuda")
    with nd.cuda.Stream():
        delay()
        nd.exp(nd.zeros(2, device="cuda"), out=producer(x))
    assert x.tolist() == [1, 1]


def test_an_owner_is_released_only_after_the_work_on_its_memory():
    owner, stream = Interface(nd.ones(2, device="cuda")), nd.cuda.Stream()
    imported, was_done = nd.asarray(owner), []
    with stream:
        delay()
        doubled = imported * 2
    event = stream.record()
    weakref.finalize(owner, lambda: was_done.append(event.done()))
    del owner
    assert not was_done
    del imported
    gc.collect()
    assert was_done == [True] and doubled.tolist() == [2, 2]


def test_lent_memory_outlives_a_consumer_that_ndview_cannot_see():
    x, stream = nd.ones(2, device="cuda"), nd.cuda.Stream()
    capsule = x.__dlpack__(stream=stream.handle)
    with stream:
        delay()
    event = stream.record()
    del x, capsule
    assert event.done()


def test_the_producer_is_told_our_stream():
    foreign = Capsules(nd.ones(2, device="cuda"))
    nd.from_dlpack(foreign)
    assert foreign.options["stream"] == 1
    with nd.cuda.Stream() as stream:
        nd.from_dlpack(foreign)
    assert foreign.options["stream"] == stream.handle


def test_what_cannot_be_shared_is_copied_or_refused():
    x = nd.arange(3, dtype=nd.bfloat16, device="cuda")
    assert nd.from_dlpack(Capsules(x[::-1])).tolist() == [2, 1, 0]
    shared = nd.ones(2, device="cuda").share()
    nd.from_dlpack(Capsules(shared)).fill(0)
    assert np.from_dlpack(shared, device="cpu").tolist() == shared.tolist() == [1, 1]
    assert not any(hasattr(y, "__cuda_array_interface__") for y in (x, shared, nd.ones(1)))
    with pytest.raises(nd.ReadOnlyError):
        nd.asarray(Interface(nd.ones(0, device="cuda"), data=(0, True))).fill(0)
    with pytest.raises(ValueError, match="stream"):
        x.__dlpack__(stream=0)


def test_the_interface_withholds_what_pytorch_cannot_take():
    x = nd.arange(6.0, device="cuda").reshape(2, 3)
    for view in (x[::-1], x[:, ::-1], x.copy().freeze()):
        assert not hasattr(view, "__cuda_array_interface__")
        assert nd.from_dlpack(Capsules(view)).tolist() == view.tolist()
    assert min(x[::-1][:1, ::2].__cuda_array_interface__["strides"]) > 0  # on an axis of size 1


@pytest.mark.parametrize("exporting_stream", [nd.cuda.current_stream, nd.cuda.Stream])
def test_a_consumer_that_ignores_the_interfaces_stream_reads_finished_values(exporting_stream):
    x = nd.asarray([0, 0], device="cuda")
    with nd.cuda.Stream():
        delay()
        x.fill(1)
    with exporting_stream():
        foreign = Interface(x, stream=None)
    with nd.cuda.Stream():
        assert nd.add(foreign, 1).tolist() == [2, 2]


def test_the_interface_leaves_a_bad_index_to_be_reported():
    """PyTorch would swallow an error from the attribute."""
    picked = nd.ones(2, device="cuda")[nd.asarray([2], device="cuda")]
    assert hasattr(picked, "__cuda_array_interface__")
    with pytest.raises(nd.BoundsError):
        nd.cuda.synchronize()


@pytest.mark.parametrize("method", ["share", "freeze"])
def test_an_export_through_the_interface_forbids_sharing_while_it_lives(method):
    x = nd.ones(2, device="cuda")
    foreign = Interface(x[...])
    with pytest.raises(nd.BorrowError, match="__cuda_array_interface__"):
        getattr(x, method)()
    del foreign
    assert getattr(x, method)().tolist() == [1, 1]


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_tensor_is_asked_for_with_its_own_gpu_current(monkeypatch, library):
    needs_two_gpus()
    current = [0]

    @contextlib.contextmanager
    def device(number):
        current.append(number)
        yield
        current.pop()

    class Tensor(OnlyDLPack):
        def __dlpack__(self, **options):
            if self.__dlpack_device__()[1] != current[-1]:
                raise BufferError("not the current device")
            return super().__dlpack__(**options)

    cuda = SimpleNamespace(device=device, Device=device)
    monkeypatch.setitem(
        sys.modules, library, SimpleNamespace(Tensor=Tensor, ndarray=Tensor, cuda=cuda)
    )
    view = nd.asarray(Tensor(nd.ones(2, device="cuda:1")))
    assert (view.device, view.tolist(), current) == ("cuda:1", [1, 1], [0])


def test_an_interface_that_names_host_memory_is_refused():
    host = np.ones(2, np.float32)
    with pytest.raises(nd.DeviceError, match="not an address that a GPU can reach"):
        nd.asarray(Interface(nd.ones(2, device="cuda"), data=(host.ctypes.data, False)))


@pytest.fixture
def torch():
    if EMULATED or not (torch := pytest.importorskip("torch")).cuda.is_available():
        pytest.skip("needs PyTorch on a real GPU")
    return torch


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch_both_ways_on_streams_of_its_own(torch, dtype):
    with torch.cuda.stream(torch.cuda.Stream()), nd.cuda.Stream():
        tensor = torch.arange(6, dtype=getattr(torch, dtype), device="cuda").reshape(2, 3).T
        view = nd.asarray(tensor)
        delay()
        view += view
        assert torch.from_dlpack(view).tolist() == [[0, 6], [2, 8], [4, 10]]
        assert torch.from_dlpack(view).data_ptr() == tensor.data_ptr()
        assert torch.from_dlpack(nd.matmul(tensor, tensor.T)).equal(tensor @ tensor.T)


def test_pytorch_reads_the_interface(torch):
    x = nd.arange(6.0, device="cuda").reshape(2, 3).T
    tensor = torch.as_tensor(Interface(x), device="cuda")
    tensor += 1
    assert fetch(x).tolist() == tensor.tolist() == [[1, 4], [2, 5], [3, 6]]


def test_pytorch_takes_reversed_and_frozen_views(torch):
    x = nd.arange(3.0, device="cuda")
    assert torch.as_tensor(x[::-1], device="cuda").tolist() == [2, 1, 0]
    assert torch.as_tensor(x.freeze(), device="cuda").tolist() == [0, 1, 2]


def test_a_pytorch_tensor_on_a_gpu_that_is_not_current(torch):
    needs_two_gpus()
    assert nd.asarray(torch.ones(2, device="cuda:1")).device == "cuda:1"
