"""Indexing every axis gives a value, as in NumPy, and no update of a shared view is lost."""

import operator
import random

import numpy as np
import pytest

import ndview as nd

from ..support import in_threads


@pytest.mark.parametrize("decorate", [lambda f: f, nd.compile])
def test_a_swap_keeps_both_elements(handle, decorate):
    def swap(v, m, i):
        v[0], v[-1] = v[-1], v[0]
        m[0, i], m[i][0] = m[i][0], m[0, i]

    v, m = handle([1, 2, 3]), handle([[1, 2], [3, 4]])
    decorate(swap)(v, m, nd.asarray(1))
    assert (v.tolist(), m.tolist()) == ([3, 2, 1], [[1, 3], [2, 4]])


def test_shuffles_are_numpys(handle):
    view, array = handle(np.arange(10)), np.arange(10)
    random.Random(0).shuffle(view)
    random.Random(0).shuffle(array)
    assert view.tolist() == array.tolist()
    with pytest.warns(UserWarning, match="not a subclass of 'Sequence'"):
        np.random.default_rng(0).shuffle(view)
    assert sorted(view.tolist()) == list(range(10))


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("source", [random.Random, np.random.default_rng, np.random.RandomState])
def test_a_shuffle_of_rows_is_refused_before_it_loses_one(handle, source):
    rows = np.arange(12).reshape(6, 2)
    view = handle(rows.copy())
    with pytest.raises(nd.Error, match="permutation"):
        source(0).shuffle(view)
    assert view.tolist() == rows.tolist()
    view[0] = view[1]
    assert view[0].tolist() == [2, 3]


def test_a_value_does_not_follow_its_element(handle):
    view, seen = handle([0, 0]), []
    for _ in range(3):
        seen += [view[0], *view[1:], view[0, ...][()]]
        view += 1
    assert [x.item() for x in seen] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert type(seen[0]) is type(view) and set(seen) == {0, 1, 2}


@pytest.mark.parametrize("freeze", [False, True])
def test_an_update_rebinds_a_value_and_a_write_is_refused(handle, freeze):
    view = handle([1, 2]).freeze() if freeze else handle([1, 2])
    first = value = view[0]
    value += 1
    second = value
    value *= 0.25
    assert (first.item(), second.item(), value.item(), view.tolist()) == (1, 2, 0.5, [1, 2])
    for write in (
        lambda t: t.fill(0),
        lambda t: nd.add(t, 1, out=t),
        lambda t: t.__setitem__(..., 0),
    ):
        for t in (first, second):
            with pytest.raises(nd.ReadOnlyError):
                write(t)
    assert not first.numpy().flags.writeable


def test_an_ellipsis_gives_the_view(handle):
    view = handle([1, 2])
    element = view[1, ...]
    element += 5
    assert view.tolist() == [1, 7]


def test_a_stored_value_is_the_one_that_was_computed(handle):
    view = handle([1, 2])
    value, picked = view[0], view[[1]]
    view.fill(100)
    value += 1
    picked += 1
    view[0], view[[1]] = value, picked
    assert view.tolist() == [2, 3]


def test_an_update_casts_as_an_assignment_does(handle):
    view = handle(np.ones(2, "i4"))
    view[0] += nd.asarray([True, True]).sum()
    with pytest.raises(nd.DTypeError):
        view[1] += 0.5
    assert view.tolist() == [3, 1]


def test_a_trace_may_read_an_element_of_a_frozen_view():
    table = nd.asarray([2.0, 3.0]).freeze()
    assert nd.compile(lambda x: x * table[1].item())(nd.ones(1)).item() == 3


@pytest.mark.parametrize(
    "index",
    [1, (1,), np.int64(1), slice(1, 2), [1], np.array([False, True]), nd.asarray([1]).freeze()],
)
@pytest.mark.parametrize("step", [1, np.array(1, "i1")])
def test_no_update_of_a_shared_view_is_lost(index, step):
    shared = nd.zeros(2, nd.int64).share()

    def count():
        for _ in range(300):
            shared[index] += step

    in_threads(*[count] * 8)
    assert shared.tolist() == [0, 2400]


def test_every_operator_updates_picked_rows():
    shared, array = nd.SharedView(np.arange(8).reshape(4, 2)), np.arange(8).reshape(4, 2)
    for x in shared, array:
        x[[0, 3]] @= np.array([[1, 2], [3, 4]])
        x[[1, 1], 0] -= 5
        x[x > 20] //= 2
        x[2, 1] <<= 2
    assert shared.tolist() == array.tolist()
    assert operator.getitem(shared, [0]).tolist() == array[[0]].tolist()


def test_a_failed_update_writes_nothing_and_holds_no_lock():
    shared = nd.ones(2).share()
    with pytest.raises(nd.BoundsError):
        shared[[0, 2]] += 1
    with pytest.raises(ZeroDivisionError):
        shared[[0]] += 1 / 0
    assert in_threads(lambda: operator.iadd(shared, 1).tolist()) == [[2, 2]]


def test_bytearray_takes_every_byte_or_refuses(handle):
    assert bytearray(handle(np.array([1, 200], "u1"))) == b"\x01\xc8"
    with pytest.raises(nd.ShapeError, match="tobytes"):
        bytearray(handle(np.array([1, 2], "i4")))


def test_no_update_through_a_container_that_forwards_is_lost():
    class Counters:
        def __init__(self, inner):
            self.inner = inner

        def __getitem__(self, name):
            return self.inner[name]

        def __setitem__(self, name, value):
            self.inner[name] = value

    counters = Counters(Counters(nd.zeros(2, nd.int64).share()))

    def count():
        for _ in range(500):
            counters[1] += 1

    in_threads(*[count] * 4)
    assert counters[1].item() == 2000
