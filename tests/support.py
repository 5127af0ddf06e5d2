"""Arrays with awkward layouts, and ways to compare and run things."""

import contextlib
import doctest
import itertools
import os
import pathlib
import pickle
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import hypothesis
import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

import ndview as nd
from ndview._native import lib

ROOT = pathlib.Path(__file__).parent.parent
ISAS = nd.info()["available_isas"]
VECTOR_ISAS = [isa for isa in ISAS if isa != "portable"]

bf16 = np.dtype(ml_dtypes.bfloat16)
f16, f32, f64, i32, i64 = map(np.dtype, ["f2", "f4", "f8", "i4", "i8"])
FLOATS = [f32, f64, f16, bf16]
NUMBERS = [*FLOATS, i32, i64]

on_gpu = False  # set by --device

seeds = st.integers(0, 2**32 - 1)


@contextlib.contextmanager
def using(isa=None, threads=None):
    before = nd.info()
    try:
        assert lib.ndv_select_isa((isa or before["isa"]).encode()) == 0
        nd.set_num_threads(threads or before["threads"])
        yield
    finally:
        lib.ndv_select_isa(before["isa"].encode())
        nd.set_num_threads(before["threads"])


def extensions():
    """Selects each extension for integer products that this CPU has for the instruction set."""
    try:
        for index in itertools.takewhile(lib.ndv_available_extension, itertools.count()):
            lib.ndv_select_extension(index)
            yield index
    finally:
        lib.ndv_select_extension(0)


def give_up(reason):
    """On this example if the test draws them, and otherwise on the test."""
    if hypothesis.currently_in_test_context():
        hypothesis.reject()
    pytest.skip(reason)


def random_values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


class Scattered:
    """`values` in a buffer of guard bytes, with axes permuted, stepped, reversed and misaligned.

    A GPU refuses misaligned operands, so it gets none.
    """

    GUARD = 0xA5

    def __init__(self, rng, values):
        shape, size = values.shape, values.itemsize
        plain = rng.random() < 0.3
        strides, reach = [0] * len(shape), size
        for axis in range(len(shape))[::-1] if plain else rng.permutation(len(shape)):
            step = reach * (1 if plain else int(rng.choice([1, 1, 1, 1, 1, 2, 2, 3])))
            step += 0 if plain else int(rng.choice([0] * 6 + [size if on_gpu else 1, size]))
            strides[axis] = -step if not plain and rng.random() < 0.15 else step
            reach = step * max(shape[axis], 1)
        margin = 128 + (0 if plain else int(rng.integers(8)) * (size if on_gpu else 1))
        start = margin - sum(
            s * max(n - 1, 0) for s, n in zip(strides, shape, strict=True) if s < 0
        )
        self.buffer = np.full(reach + 2 * margin, self.GUARD, np.uint8)
        self._bytes = np.ndarray((*shape, size), np.uint8, self.buffer, start, (*strides, 1))
        self.array = np.ndarray(shape, values.dtype, self.buffer, start, strides)
        self.array[...] = values

    def assert_guards_intact(self):
        kept = self._bytes.copy()
        self._bytes[...] = self.GUARD
        assert (self.buffer == self.GUARD).all(), "a byte outside the output was written"
        self._bytes[...] = kept


def scattered(rng, values):
    return Scattered(rng, values).array


def into_guarded_out(rng, shape, dtype, op):
    """What `op(out=...)` leaves in a scattered output, having checked that it stayed inside."""
    out = Scattered(rng, random_values(rng, shape, dtype))
    assert op(out=out.array) is out.array
    out.assert_guards_intact()
    return out.array


def assert_same_bits(actual, expected):
    """NaN payloads are exempt."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if actual.dtype in FLOATS:
        with np.errstate(invalid="ignore"):
            actual, expected = (
                np.where(x != x, np.array(np.nan, x.dtype), x) for x in (actual, expected)
            )
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits), expected.view(bits))


def assert_reproduced(actual, expected, assert_right):
    """The CPU gives the same bits in any layout. A GPU need only be right."""
    assert_right(actual) if on_gpu else assert_same_bits(actual, expected)


def assert_rounded_from(actual, exact, slack):
    """`actual` is one rounding away from a value within `slack` of the float64 `exact`."""
    actual = np.asarray(actual)
    assert actual.shape == exact.shape
    limits = ml_dtypes.finfo(actual.dtype)
    rounding = float(limits.eps) / 2 * (np.abs(exact) + slack) + float(limits.smallest_subnormal)
    excess = np.abs(actual.astype(f64) - exact) - (slack + rounding)
    assert (excess <= 0).all(), f"off by {excess.max()} more than allowed"


def working_epsilon(dtype):
    return float(np.finfo(f64 if dtype == f64 else f32).eps)


def assert_same_bits_everywhere(compute):
    """`compute()` gives the same bits for any thread count and vector instruction set."""
    expected = None
    for isa in VECTOR_ISAS or ISAS:
        for threads in (1, 2, 3, 64):
            with using(isa, threads):
                result = np.asarray(compute())
            expected = result if expected is None else expected
            assert_same_bits(result, expected)


def in_threads(*functions, timeout=60):
    """Runs the functions at once, each in a thread of its own, and returns their results."""
    with ThreadPoolExecutor(len(functions)) as pool:
        return [future.result(timeout) for future in [pool.submit(f) for f in functions]]


def run_python(code, **environment):
    """Runs code in a fresh interpreter that has this ndview on its path."""
    home = str(pathlib.Path(nd.__file__).parent.parent)
    path = os.pathsep.join(filter(None, [home, os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )


def python_output(code, **environment):
    done = run_python(code, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def unpickled(fixture):
    """What an earlier release saved."""
    return pickle.loads((ROOT / "tests/fixtures" / fixture).read_bytes())


def assert_examples_hold(text, name):
    examples = doctest.DocTestParser().get_doctest(text, {"nd": nd, "np": np}, name, name, 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples).failed == 0


def assert_rotated(actual, x, angles, half):
    """`actual` is x with its first pairs turned by the float64 `angles`."""
    pairs, exact = angles.shape[-1], x.astype(f64)
    first = slice(0, pairs) if half else slice(0, 2 * pairs, 2)
    second = slice(pairs, 2 * pairs) if half else slice(1, 2 * pairs, 2)
    a, b, slack = exact[..., first].copy(), exact[..., second].copy(), np.zeros(x.shape)
    exact[..., first] = a * np.cos(angles) - b * np.sin(angles)
    exact[..., second] = a * np.sin(angles) + b * np.cos(angles)
    error = 4 * working_epsilon(x.dtype) + 2 * working_epsilon(f64) * np.abs(angles)
    slack[..., first] = slack[..., second] = (np.abs(a) + np.abs(b)) * error
    assert_rounded_from(actual, exact, slack)
