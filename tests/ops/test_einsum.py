"""einsum, tensordot, vecdot and dot."""

import numpy as np
import pytest
from hypothesis import given, settings

import ndview as nd

from ..support import (
    NUMBERS,
    assert_rounded_from,
    assert_same_bits,
    bf16,
    f16,
    f32,
    f64,
    into_guarded_out,
    random_values,
    scattered,
    seeds,
    working_epsilon,
)


def random_problem(rng):
    """Subscripts with diagonals, `...`, broadcasting and either kind of output, and shapes."""
    letters = list("aBcde")
    extents = dict(zip(letters, rng.choice(5, 5, p=[0.02, 0.18, 0.4, 0.3, 0.1]), strict=True))
    has_dots = rng.random() < 0.3
    terms, shapes = [], []
    for _ in range(rng.choice([1, 2, 2, 2, 3, 3, 4, 6])):
        term = list(rng.choice(letters, rng.integers(4)))
        own = {letter: 1 if rng.random() < 0.1 else extents[letter] for letter in letters}
        shape = [own[letter] for letter in term]
        if has_dots and rng.random() < 0.7:
            place = rng.integers(len(term) + 1)
            term.insert(place, "...")
            shape[place:place] = [rng.choice([1, 2]), 3][rng.integers(3) :]
        terms.append("".join(term))
        shapes.append(shape)
    subscripts = ",".join(terms)
    if rng.random() < 0.8:
        output = [x for x in rng.permutation(letters) if x in subscripts and rng.random() < 0.5]
        output.insert(rng.integers(len(output) + 1), "..." * has_dots)
        subscripts += " -> " + "".join(output)
    return subscripts, shapes


def assert_right(actual, subscripts, operands):
    if actual.dtype.kind == "i":
        return assert_same_bits(actual, np.einsum(subscripts, *operands))
    wide = [x.astype(f64) for x in operands]
    slack = 16 * working_epsilon(actual.dtype) * np.einsum(subscripts, *map(np.abs, wide))
    assert_rounded_from(actual, np.asarray(np.einsum(subscripts, *wide)), slack)


@given(seeds)
def test_any_subscripts_strides_and_dtype(seed):
    rng = np.random.default_rng(seed)
    subscripts, shapes = random_problem(rng)
    dtype = NUMBERS[rng.integers(len(NUMBERS))]
    operands = [random_values(rng, shape, dtype) for shape in shapes]
    result = nd.einsum(subscripts, *operands)
    assert result.dtype == dtype
    assert_right(result, subscripts, operands)

    moved = [scattered(rng, x) for x in operands]
    again = into_guarded_out(
        rng, result.shape, dtype, lambda out: nd.einsum(subscripts, *moved, out=out)
    )
    assert_right(again, subscripts, operands)


@pytest.mark.cpu_only
@settings(max_examples=40)
@given(seeds)
def test_strides_and_compiling_change_no_bit(seed):
    rng = np.random.default_rng(seed)
    subscripts, shapes = random_problem(rng)
    dtype = [f32, f16][rng.integers(2)]
    operands = [random_values(rng, shape, dtype) for shape in shapes]
    expected, moved = nd.einsum(subscripts, *operands), [scattered(rng, x) for x in operands]
    assert_same_bits(nd.einsum(subscripts, *moved), expected)
    assert_same_bits(nd.compile(lambda *xs: nd.einsum(subscripts, *xs))(*moved), expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "subscripts", ["bi,ij,jk->bk", "bi,ij,bj->b", "bi,kij,bj->bk", "...i,ij,jk->k...", "bij,bij->b"]
)
def test_the_size_of_the_batch_changes_no_bit(subscripts):
    rng, extents = np.random.default_rng(0), {"b": 300, "i": 9, "j": 40, "k": 7}
    *terms, output = subscripts.replace("...", "b").replace("->", ",").split(",")
    operands = [random_values(rng, [extents[x] for x in term], f32) for term in terms]
    whole = nd.einsum(subscripts, *operands)
    for rows in 1, 5:
        few = [x[:rows] if "b" in term else x for x, term in zip(operands, terms, strict=True)]
        assert_same_bits(nd.einsum(subscripts, *few), whole.take(range(rows), output.index("b")))


def steps(subscripts, *shapes):
    graph = nd.compile(lambda *xs: nd.einsum(subscripts, *xs)).graph(*map(nd.empty, shapes))
    return len(graph.ops), graph.peak_bytes


@pytest.mark.cpu_only
def test_attention_is_one_matmul_with_its_bits_and_no_copy():
    q, k = random_values(np.random.default_rng(0), (2, 2, 5, 3, 300), f32)
    expected = nd.matmul(q.swapaxes(1, 2), k.transpose(0, 2, 3, 1))
    assert_same_bits(nd.einsum("bqhd,bkhd->bhqk", q, k), expected)
    assert steps("bqhd,bkhd->bhqk", q.shape, k.shape)[0] == 1


@pytest.mark.parametrize("count", [2, 4, 9])
def test_a_chain_of_matrices_starts_from_its_vector(count):
    letters, n = "abcdefghij", 100
    chain = ",".join(letters[i : i + 2] for i in range(count)) + "," + letters[count]
    products, peak_bytes = steps(chain, *[(n, n)] * count, n)
    assert products == count and peak_bytes < n * n


@pytest.mark.parametrize("half", [f16, bf16])
def test_halves_are_rounded_once_and_may_meet_float32(half):
    large, small = np.full((2, 2), 2.0**10, half), np.full(2, 2.0**-12, half)
    assert nd.einsum("ij,ij,k->", large, large, small).item() == 2.0**11
    assert nd.einsum("ij,k->k", large * half.type(32), small).tolist() == [32.0] * 2
    assert_same_bits(nd.einsum("ij,j", large, small.astype(f32)), np.full(2, 0.5, f32))


@pytest.mark.parametrize("dtypes", [(f32, f32), (f64, f64), (bf16, bf16), (f16, f32), (f32, f16)])
@pytest.mark.parametrize("subscripts", ["i,jk->", "i,jk->ik", "k,jk->k", "i,jk,jl->il", "i,jk,l->"])
def test_a_sum_of_no_products_is_zero_beside_infinities(subscripts, dtypes):
    terms = subscripts.partition("->")[0].split(",")
    shapes = [[0 if label == "j" else 3 for label in term] for term in terms]
    xs = [np.full(shape, np.inf, dtypes[place > 0]) for place, shape in enumerate(shapes)]
    expected = np.einsum(subscripts, *(x.astype(f64) for x in xs))
    assert not expected.any()
    assert nd.einsum(subscripts, *xs).tolist() == expected.tolist()
    assert nd.compile(lambda *xs: nd.einsum(subscripts, *xs))(*xs).tolist() == expected.tolist()


def test_dots_that_the_result_leaves_out_are_summed():
    assert nd.einsum("...i->i", nd.arange(8).reshape(2, 2, 2)).tolist() == [12, 16]


@pytest.mark.parametrize("subscripts", ["ij,jk,kl->li", "ij,ij,ij->ji", "ij,kk,l m->ij"])
def test_out_may_be_an_operand(subscripts, handle):
    x = handle(np.arange(9).reshape(3, 3))
    expected = nd.einsum(subscripts, x, x, x)
    assert type(expected) is type(x)
    assert nd.einsum(subscripts, x, x, x, out=x) is x
    assert x.tolist() == expected.tolist()


@pytest.mark.filterwarnings("ignore:numpy.dot received arrays:DeprecationWarning")  # NumPy 2.6
@settings(max_examples=40)
@given(seeds)
def test_tensordot_vecdot_and_dot_match_numpy(seed):
    rng = np.random.default_rng(seed)

    def tensor(shape):
        return scattered(rng, random_values(rng, shape, np.int32))

    a = tensor(rng.integers(1, 4, rng.integers(1, 5)))
    count = int(rng.integers(a.ndim + 1))
    b = tensor((*a.shape[a.ndim - count :], 2))
    assert_same_bits(nd.tensordot(a, b, count), np.tensordot(a, b, count))
    order, pairs = rng.permutation(a.ndim), rng.permutation(a.ndim)[:count]
    b, axes = tensor(a.transpose(order).shape), (order[pairs], pairs - a.ndim)
    assert_same_bits(nd.tensordot(a, b, axes), np.tensordot(a, b, axes))

    axis = int(rng.integers(-a.ndim, 0))
    b = tensor((2, *a.shape[:-1], a.shape[-1] if axis == -1 else 1))
    assert_same_bits(nd.vecdot(a, b, axis=axis), np.vecdot(a, b, axis=axis))
    for b in 3, tensor(()), tensor(a.shape[-1]), tensor((2, a.shape[-1], 3)):
        expected = np.dot(a, np.asarray(b, np.int32))
        assert_same_bits(nd.asarray(a).dot(b), expected)


@pytest.mark.parametrize(
    ("subscripts", "message"),
    [
        ("ij", "they describe 1 operands, not 2"),
        ("ij,j", r"'j' names 1 axes, but shape \(3, 4\) has 2"),
        ("ijk...,jk", "names 3 axes"),
        ("ij,kj", "'j' has the sizes 3 and 4"),
        ("ii,jk", "'i' has the sizes 2 and 3"),
        ("...,...", "an axis under '...' has the sizes 2 and 3"),
        ("ij,jk->iz", "'z' is in no operand"),
        ("ij,jk->ii", "names 'i' more than once"),
        ("i1,jk", "'i1' is not made of letters"),
        ("ij,jk->i->k", "is not made of letters"),
        ("..j,jk", "is not made of letters"),
    ],
)
def test_bad_subscripts_are_shown_with_the_shapes(subscripts, message):
    with pytest.raises(nd.ShapeError, match=message) as raised:
        nd.einsum(subscripts, nd.zeros((2, 3)), nd.zeros((3, 4)))
    assert str(raised.value).startswith(f"einsum: subscripts {subscripts!r} on (2, 3), (3, 4): ")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nd.einsum(x, [0, 1]), "einsum: the subscripts come first"),
        (lambda x: nd.einsum("," * 64, *[x[0, 0]] * 65), "einsum: takes 1 to 64 operands"),
        (lambda x: nd.einsum("ij,ij", x, x.astype(int)), "einsum: dtypes float32 and int64"),
        (lambda x: nd.einsum("ij->j", x, out=x), "einsum: out has shape"),
        (lambda x: nd.tensordot(x, x, 1), r"tensordot: axes \(1,\) of shape \(2, 3\) do not"),
        (lambda x: nd.tensordot(x, x, 3), "tensordot: cannot sum over 3 axes"),
        (lambda x: nd.tensordot(x, x, (0, 1, 2)), "tensordot: axes is a count, or a pair"),
        (lambda x: nd.vecdot(x, x[:, :1]), r"vecdot: shapes \(2, 3\) and \(2, 1\) differ"),
        (lambda x: nd.vecdot(x, x, axis=2), "vecdot: axis 2"),
        (lambda x: x.dot(x), r"dot: axes \(1,\) of shape \(2, 3\) do not"),
    ],
)
def test_other_errors_name_the_op(call, message):
    with pytest.raises(nd.Error, match=message):
        call(nd.zeros((2, 3)))


def test_a_batch_as_long_as_another_axis_takes_linear_memory():
    assert steps("id,jd,je->ie", *[(20000, 256)] * 3) == (2, 256 * 256 * 4)
