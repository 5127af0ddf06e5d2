"""Indices, positions and lengths, which may be on the host or on the device."""

import numpy as np
import pytest

import ndview as nd

from ..support import in_threads
from .support import Maker, assert_close, fetch, journal

ROPE = nd.Rope(4, pairing="half")


def scatter(x, index):
    x[:, index] = x[:, :2] * 2
    return x


def rotate_by_tables(x, index):
    tables = (table.to(x.device) for table in nd.sin_cos_nd((2, 3, 4), (3,)))
    return nd.rope_m(x[:, :2], index[:, None], *tables)


def attend(x, lengths):
    return nd.attention(x[:, None], x[:, None], x[:, None], kv_len=lengths)


# Each takes x of shape (2, 3, 4), and two numbers below 3.
CHECKED = [lambda x, index: x[:, index], scatter, rotate_by_tables, attend]

PLACES = {
    "ndarray": lambda values: values,
    "host": nd.asarray,
    "shared": lambda values: nd.SharedView(values, copy=False),
    "device": lambda values: nd.asarray(values, device="cuda"),
}


@pytest.mark.parametrize("dtype", ["i4", "u8"])
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("use", [*CHECKED, lambda x, index: ROPE(x[:, :2], index)])
def test_strided_indices_from_either_side(use, place, dtype):
    values = np.array([1, 99, 2], dtype)
    actual = use(Maker("cuda")(2, 3, 4), PLACES[place](values)[::-2])
    values[:] = 0  # the op may not have run yet
    assert actual.device == "cuda:0"
    assert_close(fetch(actual), use(Maker("cpu")(2, 3, 4), np.array([2, 1])).numpy())


def test_a_mask_on_the_host():
    x = nd.arange(4, device="cuda")
    x[np.array([True, False, False, True])] = 9
    assert x[nd.asarray([True, True, False, False])].tolist() == [9, 1]


@pytest.mark.parametrize("use", CHECKED)
def test_a_bad_index_on_the_host_is_refused_at_once(use):
    x = nd.ones((2, 3, 4), device="cuda")
    with pytest.raises(nd.BoundsError, match="77"):
        use(x, np.array([1, 77]))
    assert (fetch(x) == 1).all()


@pytest.mark.parametrize("bad", [4, -4, 2**40, -(2**63)])
@pytest.mark.parametrize("use", CHECKED)
def test_a_bad_index_on_the_device_touches_nothing_and_raises_later(use, bad):
    guarded = nd.ones((4, 5, 4), device="cuda")
    use(guarded[1:3, 1:4], nd.asarray([1, bad], device="cuda"))
    with pytest.raises(nd.BoundsError, match=f"earlier op.* {bad}, outside"):
        nd.cuda.synchronize()
    guarded[1:3, 1:4] = 1
    assert (fetch(guarded) == 1).all()


@pytest.mark.parametrize(
    "wait",
    [
        nd.View.tolist,
        lambda x: x.to("cpu"),
        lambda x: nd.cuda.current_stream().synchronize(),
        lambda x: nd.cuda.current_stream().record().synchronize(),
    ],
)
def test_every_way_to_wait_reports_a_bad_index_once(wait):
    picked = nd.ones(3, device="cuda")[nd.asarray([0, 2**64 - 1], "u8", device="cuda")]
    with pytest.raises(nd.BoundsError, match=str(2**64 - 1)):
        wait(picked)
    assert picked.tolist() == [1, 0]


def test_one_thread_cannot_swallow_the_error_of_another():
    def wait():
        with pytest.raises(nd.BoundsError):
            nd.cuda.synchronize()

    picked = nd.ones(3, device="cuda")[nd.asarray([3], device="cuda")]
    in_threads(wait)
    with pytest.raises(nd.BoundsError):
        picked.tolist()


def test_indices_from_the_host_go_through_pinned_memory_and_may_change_at_once():
    """There are enough to go round the ring, and some span its slots."""
    x, indices = nd.arange(300, device="cuda"), np.zeros(5000, np.int64)
    counts = [5000 if i % 100 == 0 else 2 for i in range(300)]
    results = []
    with journal() as entries:
        for i, count in enumerate(counts):
            indices[:] = i
            results.append(x[indices[:count]])
    assert "pageable_upload" not in entries
    assert [x.tolist() for x in results] == [[i] * count for i, count in enumerate(counts)]
