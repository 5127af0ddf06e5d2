"""`nd.Rope`."""

import pickle
import platform
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..support import (
    FLOATS,
    assert_rotated,
    assert_same_bits,
    assert_same_bits_everywhere,
    bf16,
    f32,
    i32,
    into_guarded_out,
    python_output,
    random_values,
    scattered,
    seeds,
)

SCHEMES = ["max_section", "axial", "mrope", "mrope_interleaved"]


def reference_angles(pos, scheme, sections, theta):
    columns = []
    for j in range(sum(sections)):
        axis = int(np.searchsorted(np.cumsum(sections), j, "right"))
        i = j - sum(sections[:axis])
        power = {"max_section": i / max(sections), "axial": i / sections[axis]}.get(
            scheme, j / sum(sections)
        )
        if scheme == "mrope_interleaved":
            axis = j % 3 if j < 3 * sections[j % 3] else 0
        columns.append(pos[..., axis] * theta**-power)
    return np.stack(columns, -1)


@given(
    seeds, st.sampled_from([None, *SCHEMES]), st.sampled_from(FLOATS), st.booleans(), st.booleans()
)
def test_any_scheme_and_layout(isa, seed, scheme, dtype, half, batched):
    rng = np.random.default_rng(seed)
    axes = {None: 1, "mrope_interleaved": 3}.get(scheme, rng.integers(1, 5))
    sections = rng.integers(1, 14, axes).tolist()
    rotary, tokens = 2 * sum(sections), int(rng.choice([0, 1, 2, 7, 80]))
    x = random_values(
        rng, (2, int(rng.choice([1, 3, 70])), tokens, rotary + int(rng.choice([0, 0, 5]))), dtype
    )
    pos = rng.integers(-10, 10 ** rng.integers(1, 10), (2, tokens, axes)[not batched :])
    rope = nd.Rope(
        x.shape[-1],
        pairing="half" if half else "adjacent",
        theta=900.0,
        rotary_dim=rotary,
        sections=scheme and sections,
        scheme=scheme,
    )
    angles = reference_angles(pos, scheme, sections, 900.0)
    pos = pos if scheme else pos[..., 0]
    plain = rope(x, pos)
    assert_rotated(plain, x, angles[:, None] if batched else angles, half)

    moved = scattered(rng, x)
    assert_same_bits(
        into_guarded_out(rng, x.shape, dtype, partial(rope, moved, scattered(rng, pos))), plain
    )
    assert_same_bits(rope(moved, pos, out=moved), plain)


@pytest.mark.parametrize("shape", [(4, 300, 80), (500, 8, 1, 64)])
def test_bits_do_not_depend_on_threads_isa_or_other_tokens(shape):
    x, pos = random_values(np.random.default_rng(0), shape, f32), np.arange(shape[-2]) + 5
    rope = nd.Rope(shape[-1], pairing="half")
    assert_same_bits_everywhere(partial(rope, x, pos))
    assert_same_bits(rope(x[..., -1:, :], pos[-1:]), rope(x, pos)[..., -1:, :])


@pytest.mark.parametrize(
    ("pairing", "expected"),
    [
        ("adjacent", [-1.14264, 1.92208, 2.95985, 4.0298]),
        ("half", [-1.98411, 1.9599, 2.46238, 4.0198]),
    ],
)
def test_known_values(handle, pairing, expected):
    x = handle(np.arange(1, 9, dtype=f32).reshape(1, 1, 8))
    assert nd.Rope(4, pairing=pairing)(x[..., :4], [1])[0, 0].tolist() == pytest.approx(
        expected, abs=1e-5
    )
    turned = nd.Rope(8, pairing=pairing, rotary_dim=4)(x, [1])
    assert turned[0, 0].tolist() == pytest.approx([*expected, 5, 6, 7, 8], abs=1e-5)


def test_frequencies_and_tables_ignore_the_callers_float_mode():
    """Rounds upward and flushes to zero, through the control word in a fenv_t."""
    word, bits = {"x86_64": (7, 0xC040), "aarch64": (0, 0x1400000)}[platform.machine()]
    code = f"""
        import ctypes, pickle
        import ndview as nd

        scaling = dict(rope_type="yarn", factor=3.0, original_max_position_embeddings=100)
        config = dict(head_dim=80, partial_rotary_factor=0.3, rope_scaling=scaling)

        def built():
            ropes = [
                nd.Rope.from_config(config, pairing="half"),
                nd.Rope(64, pairing="half", theta=1e308, scaling=dict(type="linear", factor=1e9)),
                nd.Rope(2, pairing="half", freqs=[1e-310]),
            ]
            tables = nd.sin_cos_nd((1, 50, 64), (50,), dtype=nd.float64)
            return pickle.dumps(ropes), [table.numpy().tobytes() for table in tables]

        expected, one, tiny = built(), 1.0, 1e-300
        libm, mode = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        libm.fegetenv(mode)
        mode[{word}] |= {bits}
        libm.fesetenv(mode)
        print(built() == expected, one + tiny > one, tiny * 1e-9 * one == 0)
    """
    assert python_output(code).split() == ["True"] * 3


def test_bfloat16_is_rounded_once():
    turned = nd.Rope(2, pairing="half", freqs=[1.0])(np.array([[[1, 0]]], bf16), [257])
    assert_same_bits(turned[0, 0], np.array([0.8193, -0.5734]).astype(bf16))


def test_llama3_scaling():
    scaling = {
        "rope_type": "llama3",
        "factor": 8,
        "low_freq_factor": 1,
        "high_freq_factor": 4,
        "original_max_position_embeddings": 8192,
    }
    build = partial(nd.Rope, 128, pairing="half", theta=500000)
    ratios = np.divide(build(scaling=scaling).freqs, build().freqs)
    assert (ratios[:29] == 1).all() and (ratios[35:] == 0.125).all()
    assert ratios[32] == pytest.approx(0.37112, abs=1e-5)


@pytest.mark.parametrize(("extra", "scale"), [({"attention_factor": 1}, 1), ({}, 1.415888)])
def test_yarn_scale(extra, scale):
    scaling = {"type": "yarn", "factor": 64, "original_max_position_embeddings": 4096, **extra}
    rope = nd.Rope(64, pairing="half", scaling=scaling)
    assert rope(nd.ones((1, 1, 64)), [0]).mean().item() == pytest.approx(scale, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairing": "neox"}, "'adjacent' or 'half'"),
        ({"head_dim": 7}, "even"),
        ({"rotary_dim": 10}, "rotary_dim 10"),
        ({"sections": (2, 2)}, "come together"),
        ({"sections": (2, 3), "scheme": "axial"}, "sum to 4"),
        ({"sections": (2, 2), "scheme": "mrope_interleaved"}, "three sections"),
        ({"theta": 0}, "theta"),
        ({"freqs": [1.0]}, "4 pairs"),
        ({"scaling": {"rope_type": "magic"}}, "magic"),
        ({"scaling": {"mrope_interleaved": True}}, "disagrees with scheme"),
        ({"scaling": {"type": "dynamic", "alpha": 1e3}}, "alpha is not supported"),
        ({"scaling": {"long_mscale": 1.2}}, "long_mscale is not supported"),
        ({"scaling": {"short_mscale": 1.2}}, "short_mscale is not supported"),
        ({"scaling": {"factor": 2}}, "no rope_type"),
        ({"scaling": {"type": "yarn", "factor": 2}}, "original_max_position_embeddings"),
        ({"scaling": {"rope_theta": 5e5}}, "disagrees with theta"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message) as caught:
        nd.Rope(**{"head_dim": 8, "pairing": "half"} | options)
    assert isinstance(caught.value, nd.Error)


@pytest.mark.parametrize(
    ("x", "pos"),
    [((1, 3, 6), (3,)), ((1, 3, 8), (1,)), ((2, 3, 8), (2, 3)), ((2, 1, 3, 8), (3, 3))],
)
def test_bad_shapes(x, pos):
    with pytest.raises(nd.ShapeError, match="Rope"):
        nd.Rope(8, pairing="half")(nd.ones(x), nd.zeros(pos, i32))


@pytest.mark.parametrize("dtype", [f32, np.dtype("f8")], ids=str)
@pytest.mark.parametrize("pairing", ["half", "adjacent"])
def test_angles_of_any_size_and_sign(isa, dtype, pairing):
    pos = np.array([sign * (7**power + 1) for power in range(19) for sign in (1, -1)])
    freqs = np.array([1, -0.75, 3e-3, 1024, 0, 2.0**-40, 1.5, 7, -1e3, 0.1, 1e-9])
    x = random_values(np.random.default_rng(0), (2, len(pos), 22), dtype)
    rope = nd.Rope(22, pairing=pairing, freqs=freqs)
    assert_rotated(rope(x, pos), x, np.outer(pos, freqs), pairing == "half")
    assert_same_bits(rope(x[:, :4], pos[:4]), rope(x, pos)[:, :4])


@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_type": "dynamic", "factor": 2},
        {"rope_type": "longrope", "factor": 2, "short_factor": [1, 1], "long_factor": [2, 2]},
    ],
)
def test_a_scaling_that_needs_the_length_refuses_to_go_without(scaling):
    scaling, x = {**scaling, "original_max_position_embeddings": 16}, nd.ones((1, 1, 4))
    rope = nd.Rope(4, pairing="half", scaling=scaling)
    for turn in rope, pickle.loads(pickle.dumps(rope)), nd.compile(rope):
        assert_same_bits(
            turn(x, np.array([15])), nd.Rope(4, pairing="half", scaling=scaling, length=16)(x, [15])
        )
        with pytest.raises(nd.BoundsError, match=r"position 16 .* length="):
            turn(x, np.array([16]))
    assert nd.Rope(4, pairing="half", scaling=scaling, length=32)(x, [31]).shape == x.shape
