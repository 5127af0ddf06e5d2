"""No native call needs more stack than docs/c-abi.md says."""

import functools
import operator
import subprocess

import cffi
import numpy as np
import pytest

import ndview as nd
from ndview._native import ffi, lib

from ..support import ROOT, bf16, f16, f32, f64, i64
from ..weights import random_weight
from .twin import intercepting

MOST_BYTES = 40 << 10


@pytest.fixture(scope="module")
def run_and_measure(tmp_path_factory):
    library = tmp_path_factory.mktemp("stack") / "stack.so"
    source = ROOT / "tests/native/stack.c"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    own = cffi.FFI()
    own.cdef("int run_and_measure(void *, void *, void *, void *);")
    loaded = own.dlopen(str(library))
    yield loaded.run_and_measure


def ones(*shape, dtype=f32):
    return nd.ones(shape, dtype)


def of_greatest_rank():
    """Reversing its axes keeps them from being merged."""
    return ones(*[1] * 20, *[2] * 12).T


def sum_of_overlapping_inputs(x):
    add_all = nd.fuse(lambda *terms: functools.reduce(operator.add, terms))
    add_all(*(x[::-1] for _ in range(62)), out=x)


def tangled_output():
    """Its strides make the search for an overlap go through every axis."""
    strides = [4 * (4096 + 2**axis) for axis in range(12)]
    nd.zeros(1 << 16).as_strided([2] * 12, strides)[...] = 1


def products():
    for dtype in (f32, f64, bf16, i64):
        for m in (1, 3, 70):
            a, b = ones(m, 300, dtype=dtype), ones(300, 90, dtype=dtype)
            a @ b, a @ b.T.copy().T, a[:, ::2] @ b[::2, ::2]
        ones(100_000, dtype=dtype) @ ones(100_000, dtype=dtype)


def packed_products():
    for format in ("float16", "q8_0", "q6_k"):
        weight = random_weight(np.random.default_rng(0), (40, 512), format)
        nd.linear(ones(1, 512), weight), nd.linear(ones(70, 512, dtype=f16), weight), weight[[1]]
    nd.pack(ones(40, 64), "q4_0")


def along_each_axis():
    for x in (ones(70, 300), ones(70, 300, dtype=f64), ones(70, 300, dtype=f16)):
        for axis in (0, 1):
            x.softmax(axis), x.sum(axis), x.argmax(axis), nd.cumsum(x, axis), nd.topk(x, 20, axis)
        nd.layer_norm(x), nd.rms_norm(x.T), x.T.copy(), x.T.astype(i64), nd.gelu(x) ** x


def transformer_ops():
    for dtype in (f32, f64, f16):
        x = ones(2, 70, 64, dtype=dtype)
        nd.attention(x, x, x, causal=True), nd.attention(x[:, :1], x, x)
        nd.Rope(64, pairing="half")(x, np.arange(70))


def indexing():
    x = of_greatest_rank()
    index = np.zeros([1] * 20 + [2] * 12, int)
    x[(index,) * 32] = x[(index,) * 32]
    x[x > 0]


WORK = {
    "overlapping inputs": lambda: sum_of_overlapping_inputs(of_greatest_rank()),
    "tangled output": tangled_output,
    "products": products,
    "packed products": packed_products,
    "along each axis": along_each_axis,
    "transformer ops": transformer_ops,
    "indexing": indexing,
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", WORK)
def test_a_call_stays_within_the_stated_stack(name, isa, run_and_measure):
    depths = []

    def run(program, pointers):
        table, used = ffi.new("void *[]", list(pointers)), ffi.new("int64_t *")
        status = run_and_measure(ffi.cast("void *", lib.ndv_run), program, table, used)
        depths.append(used[0])
        return status

    with intercepting(run):
        WORK[name]()
    assert 1024 < max(depths) <= MOST_BYTES
