"""Each call of a fused or compiled function sees the present value of what its body reads."""

import collections
import cProfile
import dataclasses
import functools
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import ndview as nd

from ..support import f32, in_threads

pytestmark = pytest.mark.parametrize("decorate", [nd.fuse, nd.compile])

SCALE = 2


def helper(x):
    return x * SCALE


def test_globals_and_closure_variables(decorate, monkeypatch):
    offset, table = 1, nd.zeros(1)
    function = decorate(lambda x: helper(x) + offset + table)
    results = [function(nd.ones(1)).item()]
    monkeypatch.setitem(globals(), "SCALE", 3)
    results.append(function(nd.ones(1)).item())
    offset = 10
    results.append(function(nd.ones(1)).item())
    table = nd.full(1, 100.0)
    assert [*results, function(nd.ones(1)).item()] == [3, 4, 13, 113]


class Plain:
    factor = 1

    def __call__(self, x):
        return x * self.factor


class Slotted:
    __slots__ = ("factor",)
    __call__ = Plain.__call__


class WithProperty:
    def __call__(self, x):
        return x * self.found

    @property
    def found(self):
        return self.factor


class ByName:
    def __call__(self, x):
        return x * getattr(self, "".join(["fac", "tor"]))


@dataclasses.dataclass(eq=False)
class Derived(Plain):
    factor: int = 1

    def __call__(self, x):
        return super().__call__(x)


@pytest.mark.parametrize("kind", [Plain, Slotted, WithProperty, ByName, Derived])
@pytest.mark.parametrize(
    "hold", [lambda x: [x], lambda x: {0: x}, lambda x: collections.UserDict({0: x})]
)
def test_attributes_at_any_depth(decorate, kind, hold):
    class Model:
        @decorate
        def run(self, x):
            return self.inner.layers[0](x)

    model, layer = Model(), kind()
    model.inner = types.SimpleNamespace(layers=hold(layer))
    for layer.factor in (2, 3.0, nd.full(1, 4.0), nd.full(1, 5.0), 2):
        assert model.run(nd.ones(1)).item() == float(layer.factor)
    model.inner.layers[0] = Plain()
    assert model.run(nd.ones(1)).item() == 1


def test_a_class_attribute_and_one_that_hides_it(decorate):
    class Options:
        factor = 2

    options, scale = Options(), decorate(lambda x, options: x * options.factor)
    results = [scale(nd.ones(1), options).item()]
    Options.factor = 3
    results.append(scale(nd.ones(1), options).item())
    options.factor = 4
    assert [*results, scale(nd.ones(1), options).item()] == [2, 3, 4]


@pytest.mark.parametrize(
    "wrap", [functools.partial, nd.fuse, nd.compile, lambda f: functools.wraps(f)(lambda x: f(x))]
)
def test_through_a_wrapper(decorate, wrap):
    factor = 2
    inner = wrap(lambda x: x * factor)
    outer = decorate(lambda x: inner(x))
    assert outer(nd.ones(1)).item() == 2
    factor = 3
    assert outer(nd.ones(1)).item() == 3


def test_a_long_list_and_a_module(decorate):
    factors, config = list(range(100)), types.ModuleType("config")
    config.place = 5
    scale = decorate(lambda x: x * factors[config.place])
    results = [scale(nd.ones(1)).item()]
    factors[5] = -1
    results.append(scale(nd.ones(1)).item())
    config.place = 7
    assert [*results, scale(nd.ones(1)).item()] == [5, -1, 7]


def test_a_variable_that_the_body_advances(decorate):
    state = types.SimpleNamespace(position=0)

    @decorate
    def step(x):
        state.position += 1
        return x * state.position

    assert [step(nd.ones(1)).item() for _ in range(3)] == [1, 2, 3]


def test_what_the_body_does_not_read_causes_no_trace(decorate):
    traces, state = [], {"factor": 1000, "calls": 0}

    class Model:
        layer = Plain()

        def __call__(self, x):
            self.calls = state["calls"] = state["calls"] + 1
            state["factor"] = int("1000")  # equal, but another object
            return self.step(x) + self.calls * 0

        @decorate
        def step(self, x):
            traces.append(1)
            return self.layer(x) * state["factor"]

    model = Model()
    assert [model(nd.ones(1, dtype)).item() for dtype in ["f4", "f8"] * 3] == [1000] * 6
    assert len(traces) == 2


@pytest.mark.parametrize(
    "body",
    [lambda x, w: x * w, lambda x, w: x * w[::-1], lambda x, w: x * (w + 0), lambda x, w: x * w[0]],
)
def test_a_view_that_it_closes_over_is_read_at_each_call(decorate, handle, body):
    weight = handle([1.0])
    inner = decorate(lambda x: body(x, weight))
    for function in inner, nd.fuse(lambda x: inner(x)), nd.compile(lambda x: inner(x)):
        for value in (2, 3):
            weight.fill(value)
            assert function(nd.ones(1)).item() == value


def test_so_is_an_array_or_a_view_of_one(decorate):
    array = np.ones(2, f32)
    scale = decorate(lambda x: x * array[:1] + nd.asarray(array)[1:])
    for array[:] in (2, 3):
        assert scale(nd.ones(1)).item() == 2 * array[0]


def test_it_sees_what_the_compiled_function_around_it_wrote(decorate):
    total = nd.zeros(1)
    add_total = decorate(lambda x: x + total)
    step = nd.compile(lambda x: (total.fill(x * 2), add_total(x))[1])
    assert [step(nd.full(1, x)).item() for x in (1.0, 2.0)] == [3, 6]


def test_what_it_makes_serves_every_thread(decorate):
    ramp = decorate(lambda x: x * (nd.arange(2.0) + 1))
    assert ramp(nd.ones(1)).tolist() == in_threads(lambda: ramp(nd.ones(1)).tolist())[0] == [1, 2]


@pytest.mark.parametrize("size", [2, 2 << 20])
def test_an_array_that_numpy_changes_meanwhile_is_refused(decorate, size):
    factor = np.ones(size, f32)

    def body(x):
        y = x * factor
        factor[-1] = 2
        y = y * factor
        factor[-1] = 1
        return y

    with pytest.raises(nd.TraceError, match="NumPy changed an array"):
        decorate(body)(nd.ones(1))


def test_a_stand_in_cannot_be_kept(decorate):
    kept, holder = [], Plain()

    def store(x):
        holder.last = x + 1
        return x

    for body in store, lambda x: kept.append({"x": x * 2}) or x:
        with pytest.raises(nd.TraceError, match="stores a traced view"):
            decorate(body)(nd.ones(1))
    with pytest.raises(nd.TraceError, match="outside"):
        holder.last + 1


def test_a_profiler_may_hold_the_frames_of_a_trace(decorate):
    frames, tracing = [], threading.get_ident()

    def sample():
        frames.append(sys._current_frames()[tracing])

    @decorate
    def function(x):
        y = x + 1
        in_threads(sample)
        return y

    assert function(nd.ones(1)).item() == 2 and frames


def test_a_profile_goes_on_through_a_trace(decorate):
    factor = 2
    scale = decorate(lambda x: helper(x) * factor)
    with cProfile.Profile() as profile:
        for factor in (2, 3):
            assert scale(nd.ones(1)).item() == 2 * factor
    assert [x.callcount for x in profile.getstats() if x.code is helper.__code__] == [2]


@dataclasses.dataclass(frozen=True, eq=False)
class Frozen:
    weight: object
    after: object = helper

    def __call__(self, x):
        return self.after(x * self.weight)


def test_an_immutable_model_is_checked_once_and_its_code_still_is(decorate, monkeypatch):
    def guard_length(function):
        (entry,) = (
            function._bodies if decorate is nd.fuse else function._traces.cache
        )._entries.values()
        return len(entry.guard.holds.__code__.co_code)

    def model(depth):
        layers = tuple(Frozen(nd.ones(1).freeze()) for _ in range(depth))
        return decorate(lambda x: functools.reduce(lambda y, layer: layer(y), layers, x))

    shallow, deep = model(2), model(20)
    assert [f(nd.ones(1)).item() for f in (shallow, deep)] == [4, 2**20]
    assert guard_length(shallow) == guard_length(deep)
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert shallow(nd.ones(1)).item() == 9


def test_what_can_change_inside_a_frozen_object_is_still_read(decorate):
    inner = Plain()
    layers = (Frozen(1, inner),)
    scale = decorate(lambda x: layers[0](x))
    assert [scale(nd.ones(1)).item() for inner.factor in (2, 3)] == [2, 3]
    layers = (Frozen(2, inner),)
    assert scale(nd.ones(1)).item() == 6


class Adder:
    def add(self, x):
        return x + self.factor


def by_matching(x, options):
    match options:
        case Adder(factor=factor):
            return x + factor


def by_import(x, options):
    from tests.compile import test_guards

    return x + test_guards.SCALE


@pytest.mark.parametrize(
    "body",
    [
        lambda x, options: options.add(x),
        lambda x, options: x + (2 if options.mode == "add" else 3),
        lambda x, options: x + getattr(options, "factor", 0),
        lambda x, options: x + options.local.factor,
        lambda x, options: x + options.proxy["factor"],
        lambda x, options: x + options.get("factor"),
        lambda x, options: x + options.rows[1][0],
        lambda x, options: x + options.array[0],
        lambda x, options: x + options.weak().factor,
        lambda x, options: x + options.weaker.factor,
        lambda x, options: x + globals()["SCALE"],
        by_matching,
        by_import,
    ],
)
def test_other_ways_to_read(decorate, body, monkeypatch):
    options, other, table, function = Adder(), Adder(), {}, decorate(body)
    options.local, options.rows, options.array = threading.local(), [[0], [0]], np.zeros(2)
    options.proxy, options.get = types.MappingProxyType(table), table.get
    options.weak, options.weaker = weakref.ref(other), weakref.proxy(other)
    for value, options.mode in [(2, "add"), (3, "other")]:
        options.factor = options.local.factor = other.factor = value
        table["factor"] = options.rows[1][0] = options.array[0] = value
        monkeypatch.setitem(globals(), "SCALE", value)
        assert function(nd.zeros(1), options).item() == value


def test_a_flag_may_switch_back_but_a_replaced_tensor_is_let_go(decorate):
    traces, model = [], Plain()
    scale = decorate(lambda x: traces.append(1) or x * model.factor)
    assert [scale(nd.ones(1)).item() for model.factor in [2, 3] * 3] == [2, 3] * 3
    assert len(traces) == 2
    model.factor = nd.ones(1)
    first = weakref.ref(model.factor)
    scale(nd.ones(1))
    model.factor = nd.zeros(1)
    assert scale(nd.ones(1)).item() == 0 and first() is None


def test_through_a_fused_function_that_was_traced_before(decorate):
    model, weight = Plain(), nd.ones(1).freeze()
    inner = nd.fuse(model.__call__)
    inner(weight)
    outer = decorate(lambda x: x * inner(weight))
    assert [outer(nd.ones(1)).item() for model.factor in (1, 5)] == [1, 5]


def test_variables_that_the_body_swaps(decorate):
    state = types.SimpleNamespace(now=1, later=2)

    @decorate
    def step(x):
        state.now, state.later = state.later, state.now
        return x * state.now

    assert [step(nd.ones(1)).item() for _ in range(6)] == [2, 1] * 3
