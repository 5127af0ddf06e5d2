"""What is traced, what is read at each call, and what is refused."""

import collections
import copy
import ctypes
import gc
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, f32, in_threads, random_values, unpickled


@nd.compile
def doubled(x):
    return x * 2


class Scaler:
    def __init__(self, factor):
        self.factor = nd.full((), factor)

    @nd.compile
    def run(self, x):
        return x * self.factor


def test_traced_once_for_each_signature():
    traces = []

    @nd.compile
    def scale(x, by=2):
        traces.append(by)
        return x * by

    x = nd.arange(4.0)
    for argument in (x, x + 1, x.copy().share(), x.numpy()):
        assert_same_bits(scale(argument), argument * 2)
    for argument, by in [(x[::-1], 2), (x.astype("f8"), 2), (x, 2), (x, 2.0), (x, 0.0), (x, -0.0)]:
        assert_same_bits(scale(argument, by), argument * by)
    assert len(traces) == 7


def test_retracing_warns_once_and_the_cache_is_bounded():
    add = nd.compile(lambda x, n: x + n)
    with pytest.warns(RuntimeWarning, match="traced 16 times") as caught:
        assert [add(nd.zeros(1), n).item() for n in range(100)] == list(range(100))
    assert len(caught) == 1 and caught[0].filename == __file__
    assert len(add._traces.cache) == 64


def test_threads_that_trace_one_signature_together_get_no_warning():
    everyone = threading.Barrier(20)

    @nd.compile
    def double(x):
        everyone.wait()
        return x * 2

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(lambda n: double(nd.asarray(n)).item(), range(20))) == [
            *range(0, 40, 2)
        ]


def test_one_trace_decodes_every_position():
    rng, rope, tokens = np.random.default_rng(0), nd.Rope(8, pairing="half"), 20
    q, k, v = (nd.asarray(random_values(rng, (2, tokens, 8), f32)) for _ in "qkv")
    keys, values = nd.zeros((2, 2, 32, 8))

    @nd.compile
    def step(q, k, v, pos):
        keys[:, pos] = rope(k, pos)
        values[:, pos] = v
        return nd.attention(rope(q, pos), keys, values, causal=True, kv_len=pos[-1] + 1)

    steps = [step(*(x[:, t : t + 1] for x in (q, k, v)), np.array([t])) for t in range(tokens)]
    pos = nd.arange(tokens)
    assert_same_bits(nd.concat(steps, 1), nd.attention(rope(q, pos), rope(k, pos), v, causal=True))
    with pytest.raises(nd.BoundsError, match="step: index 32"):
        step(q[:, :1], k[:, :1], v[:, :1], np.array([32]))


def test_compiling_never_changes_the_kind_of_a_result():
    operands = [nd.ones(2), nd.ones(2).share(), np.ones(2, np.float32), nd.ones(2).freeze()]
    add = nd.compile(nd.add)
    for a in operands:
        for b in operands:
            assert type(add(a, b)) is type(nd.add(a, b))


def test_the_kind_of_a_result():
    frozen, array = nd.ones(2).freeze(), np.ones(2, f32)
    times = nd.compile(lambda x: x * frozen)
    kinds = [type(times(x)) for x in (nd.ones(2), nd.SharedView(array), array, frozen)]
    assert kinds == [nd.LocalView, nd.SharedView, np.ndarray, nd.SharedView]
    assert type(nd.compile(lambda: nd.ones(2))()) is nd.LocalView


def test_results_are_fresh_or_alias_as_they_would_eagerly():
    split = nd.compile(lambda x: ((y := nd.asarray([1, 2])), y[::-1], x, x[1:]))
    for x in (nd.arange(3), np.arange(3)):
        first, backwards, same, tail = split(x)
        first[0] = tail[0] = 9
        assert backwards.tolist() == [2, 9] and same is x and x.tolist() == [0, 9, 2]


def test_containers_methods_and_nesting():
    Pair = collections.namedtuple("Pair", "left right")

    class Model:
        @nd.compile
        def run(self, inputs, *, extra):
            return {"sum": doubled(inputs["pair"].left) + extra[0], "rest": Pair(None, [1, "a"])}

    x, model = nd.ones(2), Model()
    result = model.run({"pair": Pair(x, 3)}, extra=[x])
    assert result["sum"].tolist() == [3, 3] and result["rest"] == Pair(None, [1, "a"])
    assert "fused(inputs['pair'][0], scalars, extra[0])" in str(
        model.run.graph({"pair": Pair(x, 3)}, extra=[x])
    )


def test_what_it_closes_over_is_used_by_reference_and_rechecked():
    total, step = nd.zeros(1), np.ones(1, f32)
    advance = nd.compile(lambda: nd.add(total, step, out=total))
    assert advance() is total
    step[0] = 5
    assert advance().item() == 6
    with pytest.raises(nd.ThreadOwnershipError):
        in_threads(advance)
    with total.borrow(), pytest.raises(nd.BorrowError):
        advance()
    total.freeze()
    with pytest.raises(nd.ReadOnlyError):
        advance()
    assert total.item() == 6


def test_an_array_wrapped_while_tracing_serves_every_thread():
    table = np.arange(3)
    pick = nd.compile(lambda i: nd.asarray(table)[i] + nd.arange(1))
    assert pick(np.array([1])).tolist() == [1]
    assert in_threads(lambda: pick(np.array([2])).tolist()) == [[2]]


def test_each_call_is_atomic():
    balance = nd.asarray([0, 0]).share()

    @nd.compile
    def transfer(amount):
        balance[:1] -= amount
        balance[1:] += amount
        return balance.sum()

    sums = in_threads(*[lambda: {transfer(np.array([1])).item() for _ in range(300)}] * 4)
    assert sums == [{0}] * 4 and balance.tolist() == [-1200, 1200]


def test_a_read_only_argument_stops_the_call_before_any_write():
    fill_both = nd.compile(lambda a, b: (a.fill(1), b.fill(1)))
    first = nd.zeros(2)
    with pytest.raises(nd.ReadOnlyError):
        fill_both(first, nd.zeros(2).freeze())
    assert first.tolist() == [0, 0]


def test_frozen_values_may_be_read_while_tracing():
    factor = nd.full((), 3.0).freeze()
    assert nd.compile(lambda x: x * factor.item())(nd.ones(1)).item() == 3


def test_a_c_function_lives_as_long_as_the_graph():
    kind = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)
    negate = nd.compile(lambda x: nd.elementwise(kind(lambda value: -value), x))
    negate.graph(nd.ones(1))
    gc.collect()
    assert negate(nd.ones(1)).item() == -1


def changes_an_array(x):
    factor = np.ones(2, f32)
    y = x * factor
    factor *= 2
    return y * factor


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, nd.TraceError, "nd.where"),
        (lambda x: x[: x.argmax()], nd.TraceError, "not known"),
        (lambda x: nd.zeros(x.argmax()), nd.TraceError, "not known"),
        (lambda x: x[x > 0], nd.TraceError, "not known"),
        (lambda x: np.sort(x), nd.TraceError, "not known"),
        (lambda x: nd.asarray([x[0], x[1]]), nd.TraceError, "not known"),
        (lambda x: pickle.dumps(x), nd.TraceError, "not known"),
        (lambda x: np.from_dlpack(x), nd.TraceError, "not known"),
        (lambda x: nd.elementwise(abs, x), nd.TraceError, "cannot be compiled"),
        (lambda x: x.freeze(), nd.TraceError, "cannot freeze"),
        (lambda x: x.as_strided((1,), (4,), 4), nd.TraceError, "any offset"),
        (lambda x: x @ nd.ones(3), nd.ShapeError, "inner dimensions"),
        (lambda x: x.broadcast_to((2, 2)).fill(0), nd.ShapeError, "overlaps itself"),
    ],
)
def test_an_error_while_tracing_names_the_line_and_nothing_runs(body, error, message):
    x = nd.ones(2)
    with pytest.raises(error, match=message) as caught:
        nd.compile(lambda x: (x.fill(5), body(x)))(x)
    assert f"{__file__}, line {body.__code__.co_firstlineno}" in str(caught.value)
    assert (x + 1).tolist() == [2, 2]


def test_what_a_replay_could_not_repeat_is_refused(tmp_path):
    x, array = nd.ones(2), np.zeros(2, f32)
    for function, arguments, message in [
        (changes_an_array, [x], "NumPy changed an array"),
        (lambda x: object(), [x], "not object"),
        (lambda x: x, [{1}], "hashable"),
        (lambda: x.tolist(), [], "not known"),
        (lambda x: nd.save(tmp_path / "x.npy", x), [x], "not known"),
        (lambda x: nd.exp(x, out=array), [x], "makes or closes over"),
        (lambda x: nd.asarray(np.zeros(2, f32)).fill(x), [x], "makes or closes over"),
        (lambda cache, x: cache.append(x + 1), [[], x], "changes a list"),
    ]:
        with pytest.raises(nd.TraceError, match=message):
            nd.compile(function)(*arguments)
    with pytest.raises(nd.DTypeError, match="byte-swapped"):
        nd.compile(lambda x: x.fill(1))(np.zeros(2, ">f4"))


def test_a_traced_view_cannot_be_kept():
    x, kept = nd.ones(2), []
    with pytest.raises(nd.TraceError, match="stores a traced view"):
        nd.compile(lambda x: kept.append((x + 1)[:]))(x)
    assert repr(kept[0]) == "LocalView(<traced>, shape=(2,), dtype=float32)"
    for use in (nd.exp, np.asarray, doubled, x.fill, nd.compile(lambda _: kept[0] * 2)):
        with pytest.raises(nd.TraceError, match="outside that trace"):
            use(kept[0])


@pytest.mark.parametrize("dtype", ["i8", "i1", "u8"])
def test_a_0d_index_gives_a_view_at_any_position(dtype):
    @nd.compile
    def store(cache, layer, position):
        row = cache[layer][:, position]
        before = row.contiguous()
        row += 1
        return before, row

    cache, expected = nd.arange(24).reshape(2, 3, 4), np.arange(24).reshape(2, 3, 4)
    for layer, position in np.array([[1, 3], [0, 2], [1, 3]], dtype):
        before, row = store(cache, np.array(layer), np.array(position))
        assert before.tolist() == expected[layer, :, position].tolist()
        row *= 2
        expected[layer, :, position] = 2 * (expected[layer, :, position] + 1)
    assert cache.tolist() == expected.tolist()
    assert store.graph(cache, np.array(layer), np.array(position)).peak_bytes <= 64
    stray = np.array(np.iinfo(dtype).max, dtype)
    with pytest.raises(nd.BoundsError, match=f"index {stray} is out of range .* size 4"):
        store(cache, np.array(layer), stray)


def test_a_returned_array_is_new_at_each_call():
    make = nd.compile(lambda: np.zeros(1))
    make()[0] = 1
    assert make().tolist() == [0]


def test_results_stay_shared_or_frozen():
    frozen, shared = nd.compile(lambda x: ((x + 1).freeze(), (x + 2).share()))(np.ones(1))
    assert frozen.is_frozen and type(shared) is nd.SharedView and not shared.is_frozen


def test_a_compiled_method_does_not_keep_its_instance():
    assert [Scaler(factor).run(nd.ones(())).item() for factor in (2.0, 3.0)] == [2, 3]
    gc.collect()
    assert not Scaler.run._methods


def test_things_built_from_values_inside_the_trace():
    mask = nd.asarray([True, False]).freeze()
    turn = nd.compile(lambda x: nd.Rope(2, pairing="half", freqs=[0.0])(x[mask], [5]))
    assert turn(nd.arange(4.0).reshape(2, 2)).tolist() == [[0, 1]]


def test_it_pickles():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(nd.compile(nd.relu)))(np.array([-1])).tolist() == [0]


def test_the_first_format_of_pickles_still_opens():
    relu = unpickled("compiled-1.pickle")
    assert relu(np.array([-1, 2])).tolist() == [0, 2] and len(relu.graph(nd.ones(1)).ops) == 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_method_follows_its_copied_instance(clone):
    original = Scaler(2.0)
    original.step = original.run
    twin = clone(original)
    twin.factor.fill(3)
    assert [x.step(nd.ones(())).item() for x in (original, twin)] == [2, 3]


@pytest.mark.parametrize("dtype", [nd.float32, nd.bfloat16], ids=str)
def test_it_may_return_a_dtype(dtype):
    assert nd.compile(lambda x: x.dtype)(nd.ones(1, dtype)) is dtype


def test_the_small_result_of_an_op_has_an_offset_and_can_be_captured():
    x = nd.arange(3) + 1
    assert (x.byte_offset, x.as_strided((2,), (8,), 8).tolist()) == (0, [2, 3])
    assert nd.compile(lambda: x[1:] + x[:2] + x.sum())().tolist() == [9, 11]


def test_the_graph_of_a_temporarys_method():
    assert [op.name for op in Scaler(2.0).run.graph(nd.ones(2)).ops] == ["multiply"]


def test_a_method_of_an_instance_that_has_no_weak_references():
    class Slotted:
        __slots__ = ()

        @nd.compile
        def run(self, x):
            return -x

    assert Slotted().run(nd.ones(1)).item() == -1 and len(Slotted().run.graph(nd.ones(1)).ops) == 1


@pytest.mark.parametrize("dtype", [">f4", ">f2", ">i8", ">c8"])
@pytest.mark.parametrize("use", [nd.asarray, lambda array: nd.concat([array, array[::-1]])])
def test_a_byte_swapped_array_is_read_at_each_call(dtype, use):
    array = np.zeros((3, 4), dtype)[:, ::2]
    read = nd.compile(lambda: use(array))
    for start in (1, 7):
        array[...] = np.arange(start, start + 6).reshape(3, 2)
        assert read().tolist() == use(array).tolist()


def test_byte_swapped_records_are_refused():
    records = np.zeros(1, [("x", ">f4")])
    with pytest.raises(nd.TraceError, match="byte-swapped"):
        nd.compile(lambda: nd.asarray(records))()


def test_as_strided_is_checked_against_the_storage_of_each_argument():
    def around(x, out):
        out.fill(1)
        return x[1:].as_strided((2, 2), (-16, 16)) + 0

    compiled, memory = nd.compile(around), nd.arange(5)
    for start in (1, 0, 2):
        x, out = memory[start : start + 2], nd.zeros(1)
        if start == 1:
            assert compiled(x, out).tolist() == around(x, out).tolist() == [[2, 4], [0, 2]]
            continue
        with pytest.raises(nd.BoundsError) as eager:
            around(x, nd.zeros(1))
        with pytest.raises(nd.BoundsError, match=str(eager.value)):
            compiled(x, out)
        assert out.item() == 0
    with pytest.raises(nd.BoundsError, match="storage of 16 bytes"):
        compiled(np.arange(5)[1:3], out)


def test_the_stride_of_an_axis_of_size_one_needs_no_new_trace():
    traces = []
    last = nd.compile(lambda x: traces.append(0) or (x, x.T * 2))
    for length in range(1, 30):
        token = nd.arange(length)[None].copy()[:, -1:]
        same, doubled = last(token)
        assert same is token and doubled.item() == 2 * (length - 1)
    assert len(traces) == 1


def test_a_function_that_reads_strides_sees_the_real_ones():
    below = nd.compile(lambda row: row.as_strided((2,), row.strides[:1]).copy())
    for width in (2, 3, 2, 4):
        assert below(nd.arange(2 * width).reshape(2, width)[:1, :2]).tolist() == [0, width]


def test_closing_over_many_views_of_every_kind():
    frozen = [nd.full(1, n).freeze() for n in range(300)]
    local, shared = nd.zeros(1, nd.int64), nd.zeros(1, nd.int64).share()

    @nd.compile
    def step(x):
        shared[...] += sum(frozen, x)
        local[...] += shared

    for x in (nd.ones(1, nd.int64), np.ones(1, np.int64), frozen[1]):
        step(x)
    assert (shared.item(), local.item()) == (3 * 44851, 6 * 44851)


def test_one_trace_serves_packed_weights_of_one_shape_and_format():
    rng, traces = np.random.default_rng(0), []
    layer = nd.compile(lambda x, ws: traces.append(ws[0].format) or nd.linear(x, ws[0]))
    x = nd.asarray(random_values(rng, (2, 32), f32))
    for format in ("q8_0", "q8_0", "q4_0", "float16"):
        packed = nd.pack(random_values(rng, (5, 32), f32), format)
        for weight in (packed, nd.Weight.from_bytes(packed.tobytes(), packed.shape, format)):
            assert_same_bits(layer(x, [weight]), nd.linear(x, packed))
    assert traces == ["q8_0", "q4_0", "float16"]
    with pytest.raises(nd.TraceError, match="not Weight"):
        nd.compile(lambda weight: weight)(packed)
