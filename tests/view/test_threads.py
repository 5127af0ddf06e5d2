"""Many threads on shared views."""

import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest

import ndview as nd
from ndview._core.locks import Hold
from ndview._dispatch import execute

from ..native.twin import assert_ops_are_intercepted
from ..support import ROOT, assert_same_bits, f32, in_threads, python_output, random_values
from . import stress


def is_free(view):
    def attempt():
        try:
            with nd.locked(view, timeout=0.05):
                return True
        except TimeoutError:
            return False

    return in_threads(attempt)[0]


def test_twelve_threads_get_the_bits_of_a_serial_run():
    rng = np.random.default_rng(0)
    a, b = (nd.SharedView(random_values(rng, (200, 200), f32)) for _ in "ab")
    for results in in_threads(*[lambda: [a @ b for _ in range(5)]] * 12):
        for result in results:
            assert_same_bits(result, a @ b)


def test_no_update_is_lost_and_no_read_is_torn():
    total, ones = nd.zeros((96, 96)).share(), nd.ones((96, 1)).freeze()

    def add():
        for _ in range(200):
            nd.gemm(ones, ones.T, total, out=total)

    def watch():
        return max(np.ptp(total.numpy()) for _ in range(200))

    assert in_threads(watch, watch, *[add] * 6)[:2] == [0, 0]
    assert (total.numpy() == 1200).all()


def test_locked_makes_several_steps_atomic():
    left, right = nd.asarray([1000]).share(), nd.asarray([0]).share()

    def move(source, target):
        for _ in range(100):
            with nd.locked(source, target):
                source[0], target[0] = source.item() - 1, target.item() + 1
            with nd.locked(read=[source, target]):
                assert source.item() + target.item() == 1000

    in_threads(*[partial(move, left, right)] * 3, partial(move, right, left))
    assert (left.item(), right.item()) == (800, 200)


def test_crossed_outputs_do_not_deadlock():
    a, b = (nd.SharedView(np.eye(32)) for _ in "ab")

    def repeat(x, y):
        for _ in range(300):
            nd.matmul(x, y, out=y)

    in_threads(partial(repeat, a, b), partial(repeat, b, a))
    assert a.tolist() == b.tolist() == np.eye(32).tolist()


def test_readers_run_together_and_exclude_writers():
    view, together = nd.zeros(4).share(), threading.Barrier(3)

    def read():
        with view.borrow():
            return together.wait(30)

    assert sorted(in_threads(read, read, read)) == [0, 1, 2]
    with view[:1].borrow():
        assert not is_free(view[3:])
    assert is_free(view)


def test_a_writer_gets_through_constant_readers():
    view, reading = nd.zeros(1).share(), threading.Barrier(5)

    def read():
        reading.wait(30)
        while True:
            with view.borrow():
                threading.Event().wait(0.03)
                if view.item():  # re-entry must not queue behind the waiting writer
                    return True

    assert in_threads(*[read] * 4, lambda: (reading.wait(30), view.fill(1)))[:4] == [True] * 4


@pytest.mark.parametrize("count", [2, 3])
def test_a_cycle_raises_in_one_thread(count):
    views, all_hold = [nd.zeros(1).share() for _ in range(count)], threading.Barrier(count)

    def reach_for_next(place):
        try:
            with nd.locked(views[place]):
                all_hold.wait(30)
                views[place - 1].fill(1)
        except nd.DeadlockError:
            return 1
        return 0

    assert sum(in_threads(*(partial(reach_for_next, place) for place in range(count)))) == 1
    assert all(map(is_free, views))


def test_a_waiting_writer_is_refused_once_the_view_is_frozen():
    view, errors = nd.zeros(1).share(), []

    def write():
        try:
            view.fill(1)
        except nd.ReadOnlyError as error:
            errors.append(error)

    writer = threading.Thread(target=write)
    with nd.locked(view):
        writer.start()
        writer.join(0.1)
        view.freeze()
    writer.join()
    assert errors and view.item() == 0


def test_a_thread_that_ends_gives_up_its_locks():
    view = nd.zeros(1).share()
    hold = nd.locked(view)
    in_threads(hold.__enter__)
    with nd.locked(view, timeout=30):
        view.fill(1)
    assert view.item() == 1


def test_an_interrupt_always_arrives_and_strands_no_lock():
    command = [sys.executable, "-m", "tests.view.interrupts", "300"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("{}\n", "")


@pytest.mark.parametrize("arguments", [{"timeout": -1}, {"timeout": "1"}, {"read": [np.ones(1)]}])
def test_bad_arguments_to_locked(arguments):
    with pytest.raises(nd.Error, match="locked"):
        nd.locked(**arguments)


def test_a_mix_of_every_op():
    assert stress.run(16_000) == (0, 0)


@pytest.mark.parametrize(
    ("owner", "name", "replacement"),
    [(execute, "_run_locked", execute._run), (Hold, "_acquire", lambda hold: None)],
    ids=["ops", "with-blocks"],
)
def test_the_mix_fails_without_locks(monkeypatch, owner, name, replacement):
    calls = []

    def without_locks(*arguments):
        calls.append(name)
        return replacement(*arguments)

    monkeypatch.setattr(owner, name, without_locks)
    assert any(stress.run(8_000, seed) != (0, 0) for seed in range(20))
    assert calls, "the failure must come from the locks that were taken away"


def test_every_path_to_the_kernels_can_be_intercepted():
    assert_ops_are_intercepted()


def test_nested_holds_release_one_at_a_time():
    outer, inner = nd.zeros(1).share(), nd.zeros(1).share()
    with nd.locked(outer):
        with nd.locked(inner, outer), outer.borrow_mut(), inner.borrow():
            assert not is_free(inner)
        assert is_free(inner) and not is_free(outer)
    assert is_free(outer)


def test_a_timeout_takes_nothing_and_leaves_the_queue():
    busy, idle = nd.zeros(1).share(), nd.zeros(1).share()

    def give_up():
        with pytest.raises(TimeoutError, match=r"after 0\.1 s"), nd.locked(idle, busy, timeout=0.1):
            pass
        with nd.locked(read=[busy], timeout=0):
            return is_free(idle)

    with busy.borrow():
        assert in_threads(give_up) == [True]


@pytest.mark.parametrize("wait", ["view.fill(1)", "nd.locked(view).__enter__()"])
def test_ctrl_c_ends_a_wait_that_never_would(wait):
    code = f"""
        import os, signal, threading
        import ndview as nd

        signal.signal(signal.SIGINT, signal.default_int_handler)
        view, held = nd.zeros(1).share(), threading.Event()

        def hog():
            with view.borrow():
                held.set()
                threading.Event().wait()

        threading.Thread(target=hog, daemon=True).start()
        held.wait()
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            {wait}
        except KeyboardInterrupt:
            reader = threading.Thread(target=lambda: print(view.item()))  # no writer is left queued
            reader.start()
            reader.join()
    """
    assert python_output(code) == "0.0"
