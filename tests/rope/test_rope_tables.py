"""The table-level RoPE functions."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..support import (
    FLOATS,
    Scattered,
    assert_rotated,
    assert_same_bits,
    f16,
    f32,
    f64,
    random_values,
    scattered,
    seeds,
)

# The figures that the Rust crate ndrope 0.2.0 gives for x = 0, 1, 2, ... and theta = 10000.
KNOWN = [
    (nd.rope_nd, f16, [0.0, 1.0, 2.0, 3.0, -2.046875, 6.0664063, 5.9296875, 7.0585938]),
    (nd.rope_nd, f32, [0.0, 1.0, 2.0, 3.0, -2.0461454, 6.067395, 5.9297013, 7.059649]),
    (nd.rope_nd, f64, [
        0.0, 1.0, 2.0, 3.0, -2.0461457005669237, 6.067395468572284, 5.9297011691608255,
        7.059649002921657,
    ]),
    (nd.rope_m, f16, [
        276.0, 626.5, 833.5, 956.5, 1031.0, 1077.0, 1105.0, 1123.0, 1135.0, 1143.0, 1148.0, 1151.0,
        1154.0, 1156.0, 1158.0, 1569.0, 1599.0, 1506.0, 1406.0, 1327.0,
    ]),
    (nd.rope_m, f32, [
        275.9079, 626.51355, 833.59015, 956.6164, 1030.9128, 1076.5735, 1105.0979, 1123.2014,
        1134.8898, 1142.5938, 1147.8093, 1151.464, 1154.1375, 1156.1931, 1157.8593, 1569.198,
        1598.7628, 1506.0979, 1405.6301, 1326.8085,
    ]),
    (nd.rope_m, f64, [
        275.90794809846454, 626.5134874971391, 833.5901795130417, 956.6163510896864,
        1030.912878552941, 1076.5734532149459, 1105.0978574227604, 1123.201454822187,
        1134.8896511868547, 1142.593819779052, 1147.8092530822926, 1151.4639771070692,
        1154.1374963230123, 1156.1931415493236, 1157.8593039794746, 1569.1981777918863,
        1598.762818931396, 1506.0979613104353, 1405.6301400223888, 1326.8085402953352,
    ]),
]  # fmt: skip


@pytest.mark.parametrize(("op", "dtype", "expected"), KNOWN)
@pytest.mark.parametrize("index_dtype", ["u4", "u8", "i4", "i8"])
def test_known_values(isa, op, dtype, expected, index_dtype):
    if op is nd.rope_nd:
        shape, grid, start, pos = (1, 2, 4), [2], 0, nd.pos_nd([2], index_dtype)
    else:
        shape, grid, start = (16, 816, 80), [24, 34], 1145
        pos = nd.pos_2d_qwen2vl_vit((336, 476), 14, index_dtype)
    x = nd.arange(np.prod(shape), dtype=dtype).reshape(shape)
    assert op(x, pos, *nd.sin_cos_nd(shape, grid, dtype=dtype), grid) is x
    found = x.numpy().reshape(-1)[start : start + len(expected)]
    np.testing.assert_allclose(
        found, np.array(expected, dtype), rtol={f16: 0, f32: 1e-6, f64: 1e-14}[dtype]
    )


@given(
    seeds,
    st.lists(st.integers(1, 20), min_size=1, max_size=4),
    st.sampled_from(FLOATS),
    st.booleans(),
)
def test_whole_outputs_on_any_layout(isa, seed, sections, dtype, half):
    rng = np.random.default_rng(seed)
    grid = rng.integers(1, 5, len(sections))
    shape = (int(rng.integers(1, 5)), int(grid.prod()), 2 * sum(sections))
    x, pos = random_values(rng, shape, dtype), rng.permutation(nd.pos_nd(grid).numpy())
    tables = nd.sin_cos_nd(shape, grid, sections, 500.0, dtype)
    angles = np.hstack(
        [
            pos[:, [axis]] * 500.0 ** (-np.arange(size) / max(sections))
            for axis, size in enumerate(sections)
        ]
    )
    op = partial(nd.rope_m if half else nd.rope_nd, grid=grid, rope_section=sections)
    plain = op(x.copy(), pos, *tables)
    assert_rotated(plain, x, angles, half)

    moved = Scattered(rng, x)
    op(moved.array, scattered(rng, pos), *(scattered(rng, table.numpy()) for table in tables))
    moved.assert_guards_intact()
    assert_same_bits(moved.array, plain)


def test_builders():
    pos = nd.pos_2d_qwen2vl_vit((56, 56), 14)
    assert (
        " ".join(f"{row}{col}" for row, col in pos.tolist()[:10]) == "00 01 10 11 02 03 12 13 20 21"
    )
    sin, cos = nd.sin_cos_nd((1, 6, 16), (2, 3), (3, 5), dtype=f16)
    assert pos.is_frozen and sin.is_frozen and (cos.shape, cos.dtype) == ((3, 5), f32)


def test_permuting_a_projection_changes_the_pairing():
    rng = np.random.default_rng(0)
    weight, x, pos = random_values(rng, (24, 5), f32), random_values(rng, (7, 5), f32), np.arange(7)

    def project(weight, pairing):
        heads = nd.linear(x, weight).reshape(7, 2, 12).swapaxes(0, 1)
        return nd.Rope(12, pairing=pairing)(heads, pos).transpose(0, 2, 1).reshape(24, 7)

    permuted = nd.rope_permute(weight, 2, to="half")
    assert_same_bits(
        project(permuted, "half"), nd.rope_permute(project(weight, "adjacent"), 2, to="half")
    )
    assert_same_bits(nd.rope_permute(permuted, 2, to="adjacent"), weight)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"pos": [[0, 0]] * 5 + [[0, 3]]}, nd.BoundsError, "position 3 .* 3 rows"),
        ({"pos": [[0, -1]] * 6}, nd.BoundsError, "position -1"),
        ({"pos": np.full((6, 2), 2**63, "u8")}, nd.BoundsError, str(2**63)),
        ({"pos": np.zeros((6, 2))}, nd.DTypeError, "integers"),
        ({"pos": [[0, 0]] * 5}, nd.ShapeError, "5 positions for the 6 tokens"),
        ({"rope_section": (1, 2)}, nd.ShapeError, "sum to 4"),
        ({"rope_section": (4,)}, nd.ShapeError, "2 axes"),
        ({"rope_section": (1, 3)}, nd.ShapeError, r"\(positions, 3\)"),
        ({"grid": (2, 2)}, nd.ShapeError, "grid"),
        ({"sin": np.zeros((3, 2))}, nd.DTypeError, "float32 tables"),
        ({"x": nd.ones((1, 6, 7))}, nd.ShapeError, "even"),
        ({"x": nd.ones((1, 6, 6))}, nd.ShapeError, "evenly"),
        ({"x": nd.ones((1, 6, 8)).freeze()}, nd.ReadOnlyError, "frozen"),
    ],
)
def test_refusals_write_nothing(handle, change, error, message):
    sin, cos = nd.sin_cos_nd((1, 6, 8), (2, 3))
    arguments = {
        "x": handle(np.ones((1, 6, 8), f32)),
        "pos": nd.pos_nd((2, 3)),
        "sin": sin,
        "cos": cos,
    } | change
    with pytest.raises(error, match=message):
        nd.rope_m(**arguments)
    assert (arguments["x"].numpy() == 1).all()
