"""Compiled functions on a GPU."""

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, in_threads
from ..weights import random_weight
from .support import EMULATED, Maker, assert_close, assert_same_on_both, emulating, fetch, journal

ROPE = nd.Rope(8, pairing="half")


def decoder(new):
    weight = new(24, 8).freeze()

    @nd.compile
    def step(x, pos, keys, values):
        q, k, v = nd.split(nd.linear(nd.rms_norm(x), weight)[None], 3, axis=-1)
        keys[:, pos] = ROPE(k, pos)
        values[:, pos] = v
        return nd.silu(nd.attention(ROPE(q, pos), keys, values, kv_len=pos[-1] + 1)) * 2

    return step


@pytest.mark.parametrize("kind", [nd.LocalView, nd.SharedView])
@pytest.mark.parametrize("pos_on_host", [True, False])
def test_one_trace_serves_every_position(pos_on_host, kind):
    def program(new):
        step, keys, values = decoder(new), new(1, 5, 8), new(1, 5, 8)
        pos = nd.zeros(1, nd.int64, device="cpu" if pos_on_host else new.device)
        outputs = []
        for _ in range(5):
            outputs.append(step(new(1, 8), pos, keys, values))
            pos += 1  # before the step has run, on the GPU
        return *outputs, keys, values

    assert_same_on_both(program, kind=kind)


def test_a_bad_position_on_the_host_is_refused_at_once():
    new = Maker("cuda")
    with pytest.raises(nd.BoundsError, match="index 5"):
        decoder(new)(new(1, 8), np.array([5]), new(1, 5, 8), new(1, 5, 8))
    nd.cuda.synchronize()


def test_threads_call_one_function_on_streams_of_their_own():
    weight = Maker("cuda")(6, 6).share()

    def body(x):
        return (x @ weight).softmax() @ weight.T

    compiled, x = nd.compile(body), Maker("cuda")(5, 6).share()

    def call():
        with nd.cuda.Stream():
            return [compiled(x) for _ in range(5)][-1]

    for result in in_threads(*[call] * 3):
        assert_close(fetch(result), fetch(body(x)))


def test_it_moves_values_both_ways_and_follows_a_0d_index_on_the_gpu():
    @nd.compile
    def best_row(x):
        there = x.to("cuda") * 2
        return there[there.sum(1).argmax()], there.T.to("cpu") + 1

    for rows in ([[1.0, 2], [3, 4]], [[9.0, 2], [3, 4]]):
        row, back = best_row(nd.asarray(rows))
        assert (row.device, back.device) == ("cuda:0", "cpu")
        assert row.tolist() == [2 * x for x in max(rows, key=sum)]
        assert back.T.tolist() == [[2 * x + 1 for x in each] for each in rows]


def test_a_bad_0d_index_on_the_gpu_is_refused():
    x = nd.arange(3, device="cuda")
    with pytest.raises(nd.BoundsError, match="index 3"):
        nd.compile(lambda x: x[x.sum()] + 1)(x)


@pytest.mark.parametrize("format", ["float32", "q4_0"])
@pytest.mark.parametrize("norm", [nd.rms_norm, nd.layer_norm])
@pytest.mark.parametrize("width", [32, 576, 4128])
def test_a_norm_that_shares_a_products_launch_keeps_its_bits(width, norm, format):
    new = Maker("cuda")
    weight = random_weight(np.random.default_rng(0), (40, width), format).to("cuda")
    x, gain = new(1, 2 * width)[:, ::-2], new(width)

    def body(x):
        normalised = norm(x, gain)
        return nd.linear(normalised, weight), normalised

    with journal() as entries:
        results = nd.compile(body)(x)
    assert len(entries) == EMULATED
    for actual, expected in zip(results, body(x), strict=True):
        assert_same_bits(fetch(actual), fetch(expected))


IN_EACH_OTHERS_WAY = {
    "the norm is in place": lambda x, w: nd.linear(nd.rms_norm(x, out=x), w),
    "the product overwrites the input": lambda x, w: nd.linear(nd.rms_norm(x), w, out=x),
    "the norm is also the bias": lambda x, w: nd.linear(y := nd.rms_norm(x), w, y),
    "the product reads it backwards": lambda x, w: nd.linear(nd.rms_norm(x)[::-1], w),
    "the norm overlaps its input": lambda x, w: nd.linear(nd.rms_norm(x[::-1], out=x), w),
    "the product reads something else": lambda x, w: nd.rms_norm(x) + nd.linear(x, w),
    "nothing follows": lambda x, w: nd.rms_norm(nd.linear(x, w)),
}


@pytest.mark.parametrize("case", IN_EACH_OTHERS_WAY)
def test_a_norm_and_a_product_that_cannot_share_a_launch(case):
    weight = random_weight(np.random.default_rng(0), (96, 96), "float32")

    def program(new):
        x, there = new(96), weight.to(new.device)
        return nd.compile(lambda x: IN_EACH_OTHERS_WAY[case](x, there))(x), x

    with emulating("watch_global_memory"):
        assert_same_on_both(program)
