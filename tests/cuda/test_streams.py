"""Streams, events, the current device, and the order in which views are used."""

import contextlib
import functools
import pickle
import signal

import numpy as np
import pytest

import ndview as nd

from ..support import assert_examples_hold, in_threads, python_output
from ..test_interface import DOCUMENTED
from ..view import interrupts
from . import test_programs
from .support import (
    EMULATED,
    assert_same_on_both,
    blas,
    emulating,
    needs_emulator,
    needs_two_gpus,
)


def delay():
    """Keeps the current stream busy, so that others get ahead. The emulator's always lag anyway."""
    if not EMULATED:
        square = nd.zeros((4096, 4096), device="cuda")
        square @ square


def ready(values):
    """A view on the GPU with no work pending, since an upload has finished when it returns."""
    return nd.asarray(values, device="cuda").share()


def read_after_write():
    x, writer, reader = ready([0, 0]), nd.cuda.Stream(), nd.cuda.Stream()
    with writer:
        delay()
        x.fill(1)
    with reader:
        return (x + 1).tolist() == [2, 2]


def write_after_read():
    x, readers = ready([1, 1]), [nd.cuda.Stream(), nd.cuda.Stream()]
    copies = []
    for reader in readers:
        with reader:
            delay()
            copies.append(x.copy())
    x.fill(2)
    nd.cuda.current_stream().synchronize()
    nd.cuda.synchronize()
    return [copy.tolist() for copy in copies] == [[1, 1]] * 2


def write_after_write():
    x = ready([0, 0])
    with nd.cuda.Stream():
        delay()
        x.fill(1)
    x.fill(2)
    nd.cuda.current_stream().synchronize()
    nd.cuda.synchronize()
    return x.tolist() == [2, 2]


def free_after_use():
    x = ready([1, 1]).freeze()
    with nd.cuda.Stream() as reader:
        delay()
        copy = x.copy()
    del x
    ready([7, 7])  # would overwrite x's memory, if that had been freed too early
    with reader:
        return copy.tolist() == [1, 1]


HAZARDS = [read_after_write, write_after_read, write_after_write, free_after_use]


@pytest.mark.parametrize("is_ordered", HAZARDS)
def test_views_are_ordered_between_streams(is_ordered):
    assert is_ordered()


@needs_emulator
@pytest.mark.parametrize("is_ordered", HAZARDS)
def test_the_emulator_catches_a_missing_wait(is_ordered):
    with emulating("ignore_waits"):
        try:
            assert not is_ordered()
        except nd.DeviceError as error:
            assert "outside any live allocation" in str(error)


def test_threads_on_streams_of_their_own_lose_and_tear_nothing():
    counts = ready([0] * 40)

    def count():
        with nd.cuda.Stream():
            for _ in range(25):
                nd.add(counts, 1, out=counts)
                assert len(set(counts.tolist())) == 1

    in_threads(*[count] * 4)
    assert counts.tolist() == [100] * 40


def test_threads_share_frozen_weights_and_cublas():
    weight = ready(np.full((8, 8), 2, np.float32)).freeze()

    def multiply(value):
        with nd.cuda.Stream():
            return {(nd.full((8, 8), value, device="cuda") @ weight).min().item() for _ in range(9)}

    with blas(True):
        results = in_threads(*(functools.partial(multiply, float(i)) for i in range(4)))
    assert results == [{0}, {16}, {32}, {48}]


def test_a_local_view_still_belongs_to_its_thread():
    x = nd.ones(2, device="cuda")
    for use in (x.sum, x.tolist, lambda: x.to("cpu")):
        with pytest.raises(nd.ThreadOwnershipError):
            in_threads(use)


def test_the_current_stream_nests_and_belongs_to_its_thread():
    default, outer, inner = nd.cuda.current_stream(), nd.cuda.Stream(), nd.cuda.Stream()
    assert default.handle == 0 and len({0, outer.handle, inner.handle}) == 3
    with outer:
        with pytest.raises(KeyError), inner:
            assert nd.cuda.current_stream() is inner
            assert in_threads(nd.cuda.current_stream) == [default]
            raise KeyError
        assert nd.cuda.current_stream() is outer
    assert nd.cuda.current_stream() is default


def test_ctrl_c_never_leaves_a_stream_current():
    default, outer, inner = nd.cuda.current_stream(), nd.cuda.Stream(), nd.cuda.Stream()

    def nest():
        with outer, inner:
            pass

    handler = signal.getsignal(signal.SIGALRM)
    try:
        assert not interrupts.faults_of(nest, 300)
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert nd.cuda.current_stream() is default


def test_a_stream_may_be_entered_by_hand():
    default, stream = nd.cuda.current_stream(), nd.cuda.Stream()
    with contextlib.ExitStack() as stack:
        assert stack.enter_context(stream) is nd.cuda.current_stream() is stream
    assert stream.__enter__() is nd.cuda.current_stream()
    stream.__exit__(None, None, None)
    assert nd.cuda.current_stream() is default


def test_an_event_marks_and_times_work():
    stream, event = nd.cuda.Stream(), nd.cuda.Event()
    assert event.done()
    event.synchronize()
    stream.wait_event(event)
    with stream:
        start = stream.record()
        delay()
        nd.ones(9, device="cuda")
        assert stream.record(event) is event
    assert not (EMULATED and event.done())
    assert event.elapsed_since(start) > 0 and event.done() and start.done()


def test_waiting_for_an_event_orders_two_streams():
    first, second = nd.cuda.Stream(), nd.cuda.Stream()
    with first:
        delay()
    event = first.record()
    second.wait_event(event)
    second.synchronize()
    assert event.done()


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: nd.cuda.Stream("cpu"), nd.DeviceError, "takes 'cuda'"),
        (lambda: nd.cuda.set_device("cuda:99"), nd.DeviceError, "the last GPU is"),
        (lambda: nd.cuda.Stream().wait_event(None), nd.DTypeError, "takes an Event"),
        (lambda: nd.cuda.Stream().record(1), nd.DTypeError, "takes an Event"),
        (lambda: nd.cuda.Event().elapsed_since(nd.cuda.Event()), nd.DeviceError, "recorded"),
        (lambda: pickle.dumps(nd.cuda.Stream()), nd.DTypeError, "pickled"),
        (lambda: pickle.dumps(nd.cuda.Stream().record()), nd.DTypeError, "pickled"),
    ],
)
def test_misuse(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()


def test_the_current_device_belongs_to_its_thread():
    needs_two_gpus()

    def on_the_second():
        nd.cuda.set_device("cuda:1")
        return nd.cuda.current_device(), nd.ones(1, device="cuda").device

    assert in_threads(on_the_second) == [("cuda:1", "cuda:1")]
    with nd.cuda.Stream("cuda:1") as stream:
        assert nd.ones(1, device="cuda").device == stream.device == "cuda:1"
        assert nd.cuda.current_stream("cuda:0").handle == 0
    assert nd.cuda.current_device() == "cuda:0"


@pytest.mark.parametrize("program", [test_programs.products, test_programs.moves])
def test_programs_run_on_the_second_device(program):
    needs_two_gpus()
    with blas(True):
        assert_same_on_both(program, device="cuda:1")


def test_views_move_between_gpus_but_do_not_mix():
    needs_two_gpus()
    first = nd.arange(4, device="cuda:0")
    second = first[::-1].to("cuda:1")
    assert (second.device, second.tolist()) == ("cuda:1", [3, 2, 1, 0])
    for mix in (lambda: first + second, lambda: first[second]):
        with pytest.raises(nd.DeviceError, match="cuda:0 and cuda:1"):
            mix()


def test_a_forked_child_is_told_why_it_has_no_gpu_and_the_exit_is_clean():
    output = python_output("""
        import os, warnings
        import ndview as nd

        warnings.simplefilter("ignore")
        with nd.cuda.Stream() as stream:
            x = nd.ones(3, device="cuda") * 2
        event = stream.record()
        if os.fork() == 0:
            del x, stream, event
            print(nd.info()["cuda"], nd.ones(2).sum().item(), flush=True)
            os._exit(0)
        print(os.wait()[1], x.tolist())
        x += 1
    """)
    assert output.endswith("start workers with 'spawn' 2.0\n0 [2.0, 2.0, 2.0]")


@pytest.mark.parametrize("name", [name for name in DOCUMENTED if name.startswith("cuda.")])
def test_docstring(name):
    assert_examples_hold(DOCUMENTED[name].__doc__, name)
