"""What the optimiser leaves, and how it is shown."""

import shutil
import subprocess

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, f32, random_values


def matrix(*shape):
    return nd.asarray(random_values(np.random.default_rng(sum(shape)), shape, f32))


def names(function, *arguments):
    compiled = nd.compile(function)
    assert_same_bits(compiled(*arguments), function(*arguments))
    return [op.name for op in compiled.graph(*arguments).ops]


@pytest.mark.parametrize("flip", [lambda x: x.T, lambda x: x.T.contiguous()])
def test_three_transposes_and_a_matmul_are_one_matmul(flip):
    def product(a, b):
        return flip(flip(a)) @ flip(b)

    a, b = matrix(2, 3), matrix(5, 3)
    assert names(product, a, b) == ["matmul"]
    graph = nd.compile(product).graph(a, b)
    assert (graph.ops[0].shape, graph.peak_bytes) == ((2, 5), 0)
    assert str(graph).splitlines()[1:] == [
        "  %0: float32[2, 5] = matmul(a, b)  trans_a=False trans_b=True m=2 n=5 k=3",
        "  return %0",
    ]


def test_chains_fuse_through_reuse_views_and_updates_in_place():
    def chain(x, bias):
        y = x + bias
        z = (y * y + nd.silu(y)).T
        z -= 1
        return nd.where(z > 0, z, 0).astype(nd.bfloat16)

    assert names(chain, matrix(6, 5), matrix(5)) == ["fused"]


def test_fusing_never_repeats_work():
    x = matrix(6, 5)
    assert names(lambda x: nd.exp(x[0]) + x, x) == ["exp", "add"]
    assert names(lambda x: (y := x + 1).softmax() * y, x) == ["add", "softmax", "multiply"]


def test_a_value_is_not_recomputed_after_its_input_changes():
    def swap(a, b):
        old = a + 0
        b[...] = 7
        return old * 1

    x = nd.ones(3)
    assert nd.compile(swap)(x, x).tolist() == [1] * 3 and x.tolist() == [7] * 3


def test_dead_ops_go():
    assert names(lambda x: (x @ x, nd.exp(x).sum(), x.softmax())[2], matrix(4, 4)) == ["softmax"]


def test_a_chain_needs_two_buffers():
    def chain(x):
        for _ in range(100):
            x = x.softmax()
        return x

    x = matrix(32, 32)
    assert len(names(chain, x)) == 100
    assert nd.compile(chain).graph(x).peak_bytes == 2 * x.nbytes


def test_freed_blocks_merge():
    def growing(x):
        for _ in range(10):
            x = nd.concat([x.softmax(), x])
        return x.sum()

    x = matrix(16)
    assert nd.compile(growing).graph(x).peak_bytes <= 3 * x.nbytes * 2**10


@pytest.mark.parametrize(
    ("step", "most"), [(lambda x, i: x + i, 500), (lambda x, i: x.softmax(), 10_000)]
)
def test_ten_thousand_nodes(step, most):
    def deep(x):
        for i in range(10_000):
            x = step(x, i)
        return x

    assert len(names(deep, matrix(3))) <= most


def test_the_graph_runs_nothing():
    x = nd.zeros(2)
    assert [op.name for op in nd.compile(lambda x: x.fill(1)).graph(x).ops] == ["fill"]
    assert x.tolist() == [0, 0]


def test_names_stay_text_in_dot():
    def function(inputs):
        return sum(inputs.values()).softmax()

    function.__name__ = 'a"]; x -> y [z="\\\n&lt;'
    dot = nd.compile(function).graph({function.__name__: matrix(2)}).to_dot()
    assert dot.startswith(r'digraph "a\"]; x -> y [z=\"\\\\n&amp;lt;" {')
    assert "  op0 -> op1;" in dot.splitlines() and "  op1 -> results;" in dot.splitlines()
    if shutil.which("dot"):
        drawn = subprocess.check_output(["dot", "-Tplain"], input=dot, text=True)
        assert drawn.count("\nnode ") == 5
