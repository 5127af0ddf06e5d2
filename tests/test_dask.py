"""Chunked results equal whole ones, in threads and across worker processes."""

import doctest
import importlib
import runpy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndview as nd

from .support import (
    FLOATS,
    NUMBERS,
    ROOT,
    assert_rounded_from,
    assert_same_bits,
    bf16,
    f16,
    f32,
    f64,
    random_values,
    seeds,
    working_epsilon,
)
from .test_interface import described

dask = pytest.importorskip("dask")
da = importlib.import_module("dask.array")
ndd = importlib.import_module("ndview.dask")

few = settings(max_examples=60)


def chunked(rng, array):
    """Cut anywhere, now and then into empty chunks; of ndarrays, or of SharedViews."""
    cuts = [np.sort(rng.integers(0, n + 1, rng.integers(3))) for n in array.shape]
    chunks = tuple(
        tuple(np.diff([0, *at, n]).tolist()) for at, n in zip(cuts, array.shape, strict=True)
    )
    return (ndd.from_view if rng.random() < 0.5 else da.from_array)(array, chunks)


def computed(lazy):
    result = lazy.compute()
    assert (result.shape, result.dtype) == (lazy.shape, lazy.dtype)
    assert not isinstance(result, nd.LocalView)
    return np.asarray(result)


@few
@given(seeds, st.sampled_from(NUMBERS), st.booleans(), st.booleans())
def test_matmul(seed, dtype, trans_a, trans_b):
    rng = np.random.default_rng(seed)
    m, k, n, batch = rng.choice([0, 1, 2, 3, 4, 5, 9, 9], 4)
    a, b = (
        random_values(rng, shapes[rng.integers(4)], dtype)
        for shapes in (
            [(k,), (m, k), (batch, m, k), (2, 1, m, k)],
            [(k,), (k, n), (1, k, n), (batch, k, n)],
        )
    )
    given = [x.mT if flag and x.ndim > 1 else x for x, flag in [(a, trans_a), (b, trans_b)]]
    result = computed(
        ndd.matmul(*(chunked(rng, x) for x in given), trans_a=trans_a, trans_b=trans_b)
    )
    assert result.dtype == dtype
    if dtype in FLOATS:
        a, b = a.astype(f64), b.astype(f64)
        assert_rounded_from(result, a @ b, k * working_epsilon(dtype) * (abs(a) @ abs(b)))
    else:
        assert_same_bits(result, a @ b)


def test_partial_products_of_half_types_are_not_rounded():
    a = da.from_array(np.array([60000, 60000, -60000, -60000, 1], f16), 2)
    assert ndd.matmul(a, np.ones(5, f16)).compute() == 1


def test_frozen_half_weights_meet_numpy_chunks():
    weight = nd.ones((3, 4), nd.bfloat16).freeze()
    result = ndd.matmul(da.ones((5, 4), chunks=2, dtype=f32), weight, trans_b=True).compute()
    assert type(result) is np.ndarray
    assert_same_bits(result, np.full((5, 3), 4, f32))


@few
@given(seeds, st.sampled_from(FLOATS), st.lists(st.integers(1, 9), min_size=1, max_size=3))
def test_softmax(seed, dtype, shape):
    rng = np.random.default_rng(seed)
    x, axis = random_values(rng, shape, dtype), int(rng.integers(-len(shape), len(shape)))
    weights = np.exp(x.astype(f64))
    exact = weights / weights.sum(axis, keepdims=True)
    result = computed(ndd.softmax(chunked(rng, x), axis))
    assert result.dtype == dtype
    assert_rounded_from(result, exact, 16 * working_epsilon(dtype) * exact)


def test_a_split_softmax_treats_special_values_as_a_whole_one_does():
    inf, nan = np.inf, np.nan
    x = np.array(
        [[-inf, -inf, 1e30, 1e30], [-inf] * 4, [0, 0, nan, 0], [inf, 0, 0, 0], [-1e30] * 4], f32
    )
    assert_same_bits(computed(ndd.softmax(da.from_array(x, 2))), nd.softmax(x))


def test_a_long_half_row_in_many_chunks():
    assert_same_bits(
        computed(ndd.softmax(da.zeros(4096, chunks=100, dtype=bf16))), np.full(4096, 2**-12, bf16)
    )


@few
@given(seeds, st.sampled_from([(), (1,), (3,)]), st.booleans(), st.sampled_from([f32, bf16]))
def test_rope(seed, batch, sections, dtype):
    rng = np.random.default_rng(seed)
    layout = {"sections": (1, 2), "scheme": "mrope"} if sections else {}
    rope = nd.Rope(6, pairing="half", **layout)
    x = random_values(rng, (2, 3, 2, 5, 6)[rng.integers(2 if batch else 4) :], dtype)
    pos = rng.integers(0, 1000, (*batch, 5, *[2] * sections))
    assert_same_bits(computed(ndd.rope(rope, chunked(rng, x), chunked(rng, pos))), rope(x, pos))


def test_mistakes_raise_before_any_task_runs():
    x, rope = da.ones((2, 4), chunks=2), nd.Rope(4, pairing="half")
    for error, cause, call in [
        (nd.ShapeError, r"\(2, 4\)", lambda: ndd.matmul(x, x)),
        (nd.DTypeError, "do not mix", lambda: ndd.matmul(x, x.T.astype(f32))),
        (nd.ShapeError, "axis 2", lambda: ndd.softmax(x, 2)),
        (nd.DTypeError, "int64", lambda: ndd.softmax(x.astype(int))),
        (nd.ShapeError, "compute_chunk_sizes", lambda: ndd.softmax(x[x > 0])),
        (nd.ShapeError, "3 positions", lambda: ndd.rope(rope, x, [0, 1, 2])),
        (nd.DTypeError, "Rope first", lambda: ndd.rope(x, [0, 1], rope)),
    ]:
        with pytest.raises(error, match=cause):
            call()


@pytest.mark.parametrize("dtype", [f32, bf16], ids=str)
@pytest.mark.parametrize(
    "wrap", [ndd.from_view, lambda x, chunks: da.from_array(x.copy(), chunks)], ids=["ours", "dask"]
)
@pytest.mark.parametrize(
    "expression",
    [
        lambda x: x,
        lambda x: (x * 2 + x).T[::-1, 1:],
        lambda x: x[[3, 0, 1]] + np.ones(6, x.dtype),
        lambda x: np.ones(6, x.dtype) - x,
        lambda x: np.concatenate([x, x]).reshape(-1),
        lambda x: np.stack([x, x]),
        lambda x: x.astype(f32).sum(0),
        lambda x: x.astype(f32).mean(),
        lambda x: x.max(1),
        lambda x: np.isin(x, x[1]),
        lambda x: x.topk(2) if hasattr(x, "topk") else x[:, :-3:-1],
        lambda x: np.tensordot(x.astype(f32), x.astype(f32), 2),
        lambda x: x.view(np.uint8),
        lambda x: x.astype(f32) @ x.astype(f32).T,
    ],
)
def test_shared_views_as_chunks_of_dasks_own_ops(wrap, expression, dtype):
    array = np.arange(24).reshape(4, 6).astype(dtype)
    lazy = wrap(nd.asarray(array, copy=True).freeze(), (3, 2)).rechunk((2, 4))
    assert_same_bits(computed(expression(lazy)), expression(array))


@pytest.mark.parametrize("dtype", [f32, f64, "u1"])
@pytest.mark.parametrize("statistic", [da.var, da.std, da.nanvar])
def test_dasks_variances_give_what_they_do_for_ndarrays(dtype, statistic):
    array = random_values(np.random.default_rng(0), (9, 6), np.dtype(dtype))
    views, arrays = ndd.from_view(array, 2), da.from_array(array, 2)
    for axis in (None, 0):
        assert_same_bits(computed(statistic(views, axis)), computed(statistic(arrays, axis)))


def test_from_view_takes_the_values_of_the_moment(handle):
    view = handle([1, 2, 3])
    lazy = ndd.from_view(view, 2)
    view.fill(0)
    assert type(lazy.compute()) is nd.SharedView and lazy.compute().tolist() == [1, 2, 3]


def test_the_interface():
    assert [described(name, getattr(ndd, name)) for name in ndd.__all__] == [
        "from_view(view, chunks='auto')",
        "matmul(a, b, *, trans_a=False, trans_b=False)",
        "rope(rope, x, pos)",
        "softmax(x, axis=-1)",
    ]
    assert all(">>>" in getattr(ndd, name).__doc__ for name in ndd.__all__)
    assert doctest.testmod(ndd).failed == 0


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "preload": "ndview.dask"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_workers_do_not_oversubscribe(client):
    assert list(client.run(nd.get_num_threads).values()) == [1, 1]


def test_our_functions_in_map_blocks_on_workers(client):
    x = random_values(np.random.default_rng(0), (4, 3, 8), bf16)
    rope, twice = nd.Rope(8, pairing="adjacent"), nd.fuse(lambda x: x * 2)
    lazy = ndd.from_view(x, (1, -1, -1)).map_blocks(twice).map_blocks(nd.softmax)
    result = client.compute(lazy.map_blocks(rope, pos=[1, 2, 3], meta=lazy)).result()
    assert type(result) is nd.SharedView
    assert_same_bits(result, rope(nd.softmax(twice(x)), [1, 2, 3]))


def test_chunks_cross_between_workers_with_the_bits_of_a_local_run(client):
    x = random_values(np.random.default_rng(0), (40, 64), bf16)
    halves = [
        client.persist(ndd.from_view(half, 16), workers=worker)
        for half, worker in zip(np.split(x, 2, 1), client.nthreads(), strict=True)
    ]

    def gram(x):
        return ndd.softmax(ndd.matmul(ndd.softmax(x), x, trans_b=True), 0)

    remote = client.compute(gram(da.concatenate(halves, 1))).result()
    assert_same_bits(remote, gram(ndd.from_view(x, 16)).compute())


def test_a_variance_on_workers(client):
    lazy = ndd.from_view(np.arange(8, dtype=f32), 3).var()
    assert client.compute(lazy).result() == pytest.approx(5.25)


def test_the_example(client, capsys):
    with dask.config.set(scheduler=client.get):
        runpy.run_path(ROOT / "docs/examples/dask_cluster.py")["attend"]()
    assert capsys.readouterr().out == "shape (4, 1, 64); the weighted mean of ones is 1.0000\n"


def test_dask_adds_bfloat16_in_float32():
    ones = ndd.from_view(nd.ones(1000, nd.bfloat16), chunks=500)
    assert [x.compute() for x in (ones.sum(), ones.mean(), ones.cumsum(0)[-1])] == [1000, 1, 1000]
