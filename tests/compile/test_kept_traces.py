"""What fused and compiled functions keep, and what they let go."""

import dataclasses
import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import ndview as nd
from ndview._expressions import cache

from ..support import f32

DECORATORS = pytest.mark.parametrize("decorate", [nd.fuse, nd.compile])


@DECORATORS
def test_a_dropped_function_is_freed_at_once(decorate):
    def held_bytes(count):
        for _ in range(count):
            table = np.ones(50_000, f32)
            decorate(lambda x, table=table: x * table)(nd.ones(1))
        return tracemalloc.get_traced_memory()[0]

    held_bytes(1)
    gc.disable()
    tracemalloc.start()
    try:
        assert held_bytes(20) < 50_000 * 4 * 2
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_dropped_fused_function_frees_its_copies():
    function = nd.fuse(lambda x: x * np.ones(3, f32))
    function(nd.ones(1))
    body = function._bodies.get(((f32,),), function.__wrapped__, [])
    copy = weakref.ref(body.operands([nd.ones(1)])[0][1].keeps)
    del function, body
    assert copy() is None


@DECORATORS
def test_neither_an_instance_nor_an_argument_is_kept_alive(decorate):
    class Layer:
        def __init__(self, factor):
            self.factor = factor

        @decorate
        def method(self, x):
            return x * self.factor

    scale = decorate(lambda x, layers: x * layers[0].factor)
    for factor in (2, 3, 4):  # each is likely to get the address of the last
        layer = Layer(factor)
        assert layer.method(nd.ones(1)).item() == scale(nd.ones(1), (layer,)).item() == factor
        reference = weakref.ref(layer)
        del layer
        assert reference() is None
    assert not len(scale._bodies if decorate is nd.fuse else scale._traces.cache)


@DECORATORS
def test_traces_that_hold_arrays_are_limited_by_bytes(decorate, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 650_000)
    traced = []

    @decorate
    def function(x, name):
        traced.append(name)
        return x * np.ones(25_000, f32)

    for name in "abcdefgh" + "hgfedc" + "b":
        function(nd.ones(1), name)
    assert "".join(traced) == "abcdefgh" + "b"


def test_arrays_that_a_compiled_function_closes_over_do_not_count(monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 50_000)
    weights, traced = [np.ones(25_000, f32) for _ in range(6)], []
    layer = nd.compile(lambda x, n: traced.append(n) or x * weights[n][::2])
    for _ in range(5):
        for n in range(6):
            layer(nd.ones(1), n)
    assert len(traced) <= 12


@DECORATORS
def test_settings_that_are_equal_but_not_the_same(decorate):
    traced = []
    function = decorate(lambda x, setting: traced.append(repr(setting)) or x * 1)
    settings = [(1,), (True,), (0.0,), (-0.0,), (0j,), (-0j,), range(0), range(1, 1)]
    for setting in [*settings, (float("nan"),), (float("nan"),), *settings]:
        function(nd.ones(1), setting)
    assert traced == [*map(repr, settings), "(nan,)"]


def test_a_setting_whose_hash_changes_is_traced_again_and_evicted():
    @dataclasses.dataclass(unsafe_hash=True)
    class Options:
        factor: int

    scale, options = nd.fuse(lambda x, options: x * options.factor), Options(0)
    for options.factor in range(140):
        assert scale(nd.ones(1), options).item() == options.factor
    assert len(scale._bodies) == 128
