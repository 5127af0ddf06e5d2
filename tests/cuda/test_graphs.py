"""A compiled function that is called again and again replays as a graph, and stays right."""

import numpy as np
import pytest

import ndview as nd

from ..support import ROOT, assert_same_bits, f16, in_threads
from ..weights import random_weight
from .support import EMULATED, Maker, emulating, emulator, fetch, journal, needs_emulator

CALLS = 8  # after which a loop has settled into its graphs


@pytest.fixture(autouse=True)
def no_earlier_graphs():
    nd.cuda.empty_cache()


def body_with_scratch():
    """Each of its ops takes scratch, which the next one overwrites."""
    new = Maker("cuda")
    weight = random_weight(np.random.default_rng(0), (32, 32), "q4_0").to("cuda")
    cache, places = new(1, 300, 32, dtype=f16).freeze(), new.of(np.arange(20) % 5).freeze()

    def body(x, factor=2.0):
        y = nd.attention(nd.linear(nd.rms_norm(x), weight)[None], cache, cache)[0]
        y[places] = nd.sort(nd.concat([x, y, x, y]) * factor)
        return y

    return body


def test_it_gives_the_bits_of_its_body_in_one_launch():
    body, new = body_with_scratch(), Maker("cuda")
    compiled, inputs, x = nd.compile(body), new(CALLS, 5, 32), new(5, 32)
    results = nd.empty_like(inputs)
    for call in range(CALLS):
        x[...] = inputs[call]
        with journal() as entries:
            result = compiled(x)
        results[call] = result
    assert entries == ["graph"] * EMULATED
    assert_same_bits(fetch(results), fetch(nd.stack([body(each) for each in inputs])))


def chain(x, factor):
    return nd.cumsum((nd.cumsum(x, 0) * factor).softmax(), 0)


def test_no_change_of_address_or_of_a_scalar_meets_a_stale_graph():
    compiled, (first, second) = nd.compile(chain), Maker("cuda")(2, 70)
    for x, factor in [(first, 2.0), (first, 3.0), (second, 3.0), (first, 2.0)]:
        expected = fetch(chain(x, factor))
        for _ in range(CALLS):
            assert_same_bits(fetch(compiled(x, factor)), expected)


def test_work_that_is_no_kernel_runs_between_the_graphs():
    @nd.compile
    def step(x, rows):
        return chain(chain(x, 2.0)[rows], 3.0).to("cpu")

    x = Maker("cuda")(9)
    for call in range(CALLS):
        rows = np.array([call, 0, 8])
        with journal() as entries:
            result = step(x, rows)
        assert_same_bits(result.numpy(), fetch(chain(chain(x, 2.0)[rows], 3.0)))
    assert not EMULATED or [entries[i] for i in (0, 1, 3, 4)] == [
        "graph",
        "upload",
        "graph",
        "download",
    ]


def test_a_driver_that_uploads_is_not_replayed():
    rope = nd.Rope(256, pairing="half", sections=(44, 42, 42), scheme="mrope_interleaved")
    new = Maker("cuda")
    x, positions = new(1, 2, 256), new.of(np.arange(6).reshape(2, 3))

    def body(x, positions):
        return chain(rope(x, positions), 2.0)

    compiled, expected = nd.compile(body), fetch(body(x, positions))
    for _ in range(CALLS):
        assert_same_bits(fetch(compiled(x, positions)), expected)


def test_a_graph_reports_a_bad_index():
    compiled = nd.compile(lambda x, rows: chain(x[rows], 2.0))
    x, rows = nd.ones(4, device="cuda"), nd.zeros(2, nd.int64, device="cuda")
    for _ in range(CALLS):
        compiled(x, rows)
    rows += 4
    compiled(x, rows)
    with pytest.raises(nd.BoundsError, match="of 4, outside"):
        nd.cuda.synchronize()


def test_threads_replay_one_function_on_streams_of_their_own():
    compiled, x = nd.compile(chain), Maker("cuda")(70).share()

    def call():
        with nd.cuda.Stream():
            return [fetch(compiled(x, 2.0)) for _ in range(CALLS)]

    for results in in_threads(*[call] * 3):
        assert_same_bits(np.stack(results), np.tile(fetch(chain(x, 2.0)), (CALLS, 1)))


@needs_emulator
def test_graphs_are_bounded_in_number_and_hold_no_memory():
    compiled, x = nd.compile(chain), Maker("cuda")(9)
    compiled(x, 0.5)
    nd.cuda.synchronize()
    before = emulator.emulator_bytes_in_use()
    for factor in range(70):
        for _ in range(2):
            compiled(x, factor + 0.25)
    nd.cuda.synchronize()
    assert (emulator.emulator_live_graphs(), emulator.emulator_bytes_in_use()) == (64, before)
    nd.cuda.empty_cache()
    assert emulator.emulator_live_graphs() == 0


@needs_emulator
def test_a_graph_without_its_edges_gives_a_wrong_answer():
    compiled, x = nd.compile(chain), Maker("cuda")(9)
    with emulating("ignore_edges"):
        results = [fetch(compiled(x, 2.0)) for _ in range(CALLS)]
    nd.cuda.empty_cache()
    assert np.isfinite(results[0]).all() and not np.allclose(results[-1], results[0])


def test_no_driver_goes_round_the_graph():
    """What it queued by itself would run once, and be missing from every replay."""
    sources = [path for path in (ROOT / "native/cuda").glob("*.cu*") if path.name != "launch.cuh"]
    assert sources and not [path.name for path in sources if "->stream" in path.read_text()]
