"""Memory is bounded, and running out of it is survivable."""

import numpy as np
import pytest

import ndview as nd
from ndview._core import program
from ndview._ops import concat

from ..support import python_output


def test_an_absurd_result_is_refused_at_once():
    huge = nd.ones(1).broadcast_to((2**24, 2**24))
    for op in (lambda: huge + 1, lambda: huge @ huge, huge.copy, huge.softmax):
        with pytest.raises(MemoryError, match="cannot allocate"):
            op()
    assert (huge[:2, :2] @ huge[:2, :2]).tolist() == [[2, 2], [2, 2]]


def test_under_a_cap_the_cache_gives_way_and_a_failure_leaves_all_usable():
    code = """
        import resource
        import ndview as nd
        x = nd.ones((4000, 4000)).share()
        nd.empty(100 << 20, "u1")
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (20 << 20), -1))
        kept = x + 1  # fits only once the cached block is returned
        for op in (lambda: x + 1, lambda: nd.add(x, x.T, out=x)):
            try:
                op()
            except MemoryError:
                print("refused")
        x += kept
        print(x.min().item(), x.max().item())
    """
    assert python_output(code, NDVIEW_NUM_THREADS="1") == "refused\nrefused\n3.0 3.0"


def test_a_million_ops_over_changing_shapes_leave_memory_flat():
    code = """
        import random, resource
        import ndview as nd
        rng, x = random.Random(0), nd.ones((150, 150)).share()

        def megabytes_after(rounds):
            for _ in range(rounds):
                part = x[: rng.randint(1, 150), : rng.randint(1, 60)]
                for _ in range(5):
                    part + part, part * 2, part @ x[0, : part.shape[1]], part.softmax(), part.copy()
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20

        warm = megabytes_after(8_000)  # the bounded caches fill
        print(megabytes_after(32_000) - warm)
    """
    assert int(python_output(code)) <= 4


def test_a_snapshot_and_a_borrowed_array_outlive_their_view():
    view = nd.full(100_000, 3.0).share()
    with view.borrow() as borrowed:
        pass
    snapshot = view.numpy()
    del view
    nd.full(100_000, 9.0), nd.full(100_000, 9.0)  # would take over freed blocks
    assert (borrowed == 3).all() and np.all(snapshot == 3)


def test_the_cache_of_freed_blocks_is_capped():
    for megabytes in range(20, 120, 7):
        nd.empty(megabytes << 20, "u1")
    assert 0 < nd.info()["cached_bytes"] <= 256 << 20


def test_working_memory_does_not_grow_with_the_operands():
    code = """
        import re
        import ndview as nd

        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

        a = nd.ones((24000, 1200), nd.float16)[:, ::2]
        b, out = nd.ones((600, 600), nd.float16).T, nd.ones((24000, 600), nd.float16)
        before = peak()
        nd.matmul(a, b, out=out)
        nd.matmul(a.T, out, out=b)
        print(peak() - before)
    """
    assert int(python_output(code, NDVIEW_NUM_THREADS="2")) <= 2 * 16


def test_the_plans_of_ever_larger_concats_are_not_all_kept(monkeypatch):
    monkeypatch.setattr(program, "_MOST_PLAN_BYTES", 1 << 20)
    parts = [nd.ones(1)] * 150
    for count in range(120, 150):  # 100 KB each
        nd.concat(parts[:count])
    assert 0 < concat._plan.cache_info().currsize <= 10


def test_a_scatter_casts_its_values_without_a_full_copy():
    code = """
        import re
        import ndview as nd

        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

        x, values = nd.ones((4000, 4000)), nd.full((4000, 4000), 2, nd.float16)
        before = peak()
        x[nd.arange(4000)[::-1]] = values
        print(peak() - before <= 16, x.min().item())
    """
    assert python_output(code, NDVIEW_NUM_THREADS="2") == "True 2.0"


def test_a_storage_forgets_the_exports_that_have_died():
    view = nd.zeros(1)
    for _ in range(100):
        view.numpy()
    assert not view._storage.exports
