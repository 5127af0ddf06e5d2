"""Ownership, exports, freezing, borrowing and the kind of a result."""

import contextlib
import itertools

import numpy as np
import pytest

import ndview as nd

from ..support import in_threads

KINDS = {
    "local": nd.LocalView,
    "shared": nd.SharedView,
    "array": np.asarray,
    "frozen": lambda x: nd.SharedView(x).freeze(),
}


@pytest.mark.parametrize(("left", "right"), list(itertools.product(KINDS, KINDS)))
def test_the_kind_of_a_result(left, right):
    a, b = (KINDS[kind](np.eye(2)) for kind in (left, right))
    winner = min(left, right, key=list(KINDS).index)
    expected = {"local": nd.LocalView, "array": np.ndarray}.get(winner, nd.SharedView)
    result = nd.matmul(a, b)
    assert type(result) is expected
    assert type(nd.compile(lambda a, b: a @ b)(a, b)) is expected
    result[0, 0] = 5  # a result is never frozen
    if winner != "array":
        assert type(a @ b) is expected
    elif left == "frozen":
        assert type(a @ b) is nd.LocalView


def test_a_scalar_bias_takes_the_dtype_of_the_tensors_and_has_no_say_in_the_kind():
    x = nd.ones((1, 2), nd.float64).freeze()
    result = nd.linear(x, x, 0.1)
    assert (type(result), result.tolist()) == (nd.SharedView, [[2.1]])


@pytest.mark.parametrize(
    "use",
    [
        lambda v: v @ v,
        lambda v: nd.matmul(np.eye(2), np.eye(2), out=v),
        lambda v: v[0].tolist(),
        lambda v: v.fill(0),
        lambda v: v.borrow(),
        nd.View.share,
        nd.View.freeze,
        nd.View.to_local,
        nd.LocalView,
        nd.SharedView,
        nd.locked,
        np.asarray,
    ],
)
def test_a_local_view_refuses_other_threads(use):
    mine, orphan = nd.asarray(np.eye(2)), in_threads(lambda: nd.asarray(np.eye(2)))[0]
    for view in (mine, orphan):  # a new thread often reuses an ended one's ident
        with pytest.raises(nd.ThreadOwnershipError, match="share"):
            in_threads(lambda view=view: use(view))


def test_share_never_copies_and_changes_the_remaining_local_views():
    local = nd.zeros(2)
    shared = local[1:].share()
    in_threads(lambda: shared.fill(3))
    assert local.tolist() == [0, 3]
    assert not local.numpy().flags.writeable
    shared.to_local().fill(9)
    assert shared.tolist() == [3]


def test_a_shared_view_exports_snapshots():
    shared = nd.zeros(2).share()
    snapshot = np.asarray(shared)
    shared.fill(1)
    assert snapshot.tolist() == [0, 0] and not snapshot.flags.writeable
    assert np.array(shared).flags.writeable
    with pytest.raises(ValueError, match="borrow"):
        shared.numpy(copy=False)


def test_freezing_is_for_good(handle):
    view = handle([1.0, 2.0])
    frozen = view[:1].freeze().freeze()
    assert view.is_frozen and type(frozen) is nd.SharedView
    for write in (lambda: view.fill(0), view.borrow_mut, lambda: nd.locked(frozen)):
        with pytest.raises(nd.ReadOnlyError):
            write()
    array = frozen.numpy(copy=False)
    assert np.shares_memory(array, view.numpy())
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.flags.writeable = True


@pytest.mark.parametrize("change", [nd.View.share, nd.View.freeze])
def test_a_writable_export_blocks_sharing(change):
    view = nd.zeros(4)
    derived = view[2:].numpy()[::-1]
    with pytest.raises(nd.BorrowError, match="writable ndarray"):
        change(view)
    del derived
    with view.borrow_mut() as array, pytest.raises(nd.BorrowError):
        change(view)
    assert change(view).tolist() == array.tolist()


def test_borrowing(handle):
    view = handle([1.0, 2.0])
    with view.borrow_mut() as array:
        array[0] = 5
        view[1] = view[0]
    with view.borrow() as array:
        assert array.tolist() == view.tolist() == [5, 5] and not array.flags.writeable
        with pytest.raises(nd.BorrowError, match="reading"):
            view[1:].fill(0)
        with pytest.raises(nd.BorrowError), view.borrow_mut():
            pass
    with nd.locked(view), view.borrow():
        view.fill(0)
    assert view.tolist() == [0, 0]


def test_a_hold_works_in_an_exit_stack_and_only_once():
    view = nd.zeros(1).share()
    hold = view.borrow()
    with contextlib.ExitStack() as stack:
        stack.enter_context(hold)
    view.fill(1)
    with pytest.raises(nd.BorrowError, match="entered before"), hold:
        pass
