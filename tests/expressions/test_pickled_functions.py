"""Ropes and fused functions travel between processes and releases."""

import functools
import pickle
import pickletools
import sys

import cloudpickle
import numpy as np
import pytest

import ndview as nd

from ..support import ROOT, assert_same_bits, python_output, unpickled

PROTOCOLS = range(2, pickle.HIGHEST_PROTOCOL + 1)
X = np.array([-2, 3], np.float32)
YARN = {"rope_type": "yarn", "factor": 64, "original_max_position_embeddings": 4096}
ROPES = [
    (nd.Rope(8, pairing="half", rotary_dim=4), [1, 70000]),
    (nd.Rope(8, pairing="adjacent", scaling=YARN), [1, 70000]),
    (nd.Rope(8, pairing="half", sections=(2, 1, 1), scheme="mrope_interleaved"), [[1, 2, 3]] * 2),
]


@nd.fuse
def doubled(x):
    return x * 2


def scaled(x, by=2):
    return x * by


class Layer:
    factor = 2

    @nd.fuse
    def method(self, x):
        return x * self.factor


def assert_turns_alike(restored, rope, pos):
    x = np.arange(16, dtype=np.float64).reshape(1, 2, 8)
    assert_same_bits(restored(x, pos), rope(x, pos))


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("rope", "pos"), ROPES)
def test_a_rope_comes_back_with_the_same_bits(rope, pos, protocol):
    assert_turns_alike(pickle.loads(pickle.dumps(rope, protocol)), rope, pos)


def test_the_first_format_of_ropes_still_opens():
    for restored, (rope, pos) in zip(unpickled("ropes-1.pickle"), ROPES, strict=True):
        assert_turns_alike(restored, rope, pos)


def test_a_later_format_of_ropes_is_refused():
    saved = (ROOT / "tests/fixtures/ropes-1.pickle").read_bytes()
    later = saved.replace(b"(K\x01K\x08", b"(K\x02K\x08")
    with pytest.raises(nd.FormatError, match="newer ndview"):
        pickle.loads(later)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_a_decorated_function_goes_by_name(dumps, protocol):
    assert pickle.loads(dumps(doubled, protocol)) is doubled


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    "fused", [nd.fuse(scaled), nd.fuse(functools.partial(scaled, by=2)), Layer().method]
)
def test_other_fused_functions_pickle_as_their_bodies_do(fused, protocol):
    assert pickle.loads(pickle.dumps(fused, protocol))(X).tolist() == [-4, 6]


def test_closures_need_cloudpickle():
    bias = nd.ones(2)
    fused = nd.fuse(lambda x: doubled(x) + bias)
    assert pickle.loads(cloudpickle.dumps(fused))(X).tolist() == [-3, 7]
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        pickle.dumps(fused)


def test_a_module_registered_by_value_sends_its_code():
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    try:
        restored = pickle.loads(cloudpickle.dumps(doubled))
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[__name__])
    assert restored.__wrapped__ is not doubled.__wrapped__
    assert restored(X).tolist() == [-4, 6]


def test_a_function_of_the_main_script_pickles_both_ways():
    code = """
        import pickle, cloudpickle, ndview as nd

        @nd.fuse
        def inner(x):
            return x + 1

        @nd.fuse
        def outer(x):
            return inner(x) * 2

        for first in range(2, 6):
            for second in range(2, 6):
                once = pickle.loads(pickle.dumps(outer, first))
                assert pickle.loads(pickle.dumps(once, second))([1]).item() == 4
        print(cloudpickle.dumps(outer).hex())
    """
    restored = pickle.loads(bytes.fromhex(python_output(code)))
    assert restored.__name__ == "outer"
    assert pickle.loads(cloudpickle.dumps(restored))(X).tolist() == [-2, 8]


def test_the_first_format_of_fused_functions_still_opens():
    assert unpickled("fused-1.pickle")(X, X).tolist() == [4, 9]


@pytest.mark.parametrize("thing", [ROPES[1][0], nd.fuse(scaled)])
def test_pickles_name_nothing_private(thing):
    words = {word for _, word, _ in pickletools.genops(pickle.dumps(thing, 4))}
    assert {word for word in words if str(word).startswith(("ndview", "numpy"))} == {"ndview"}
