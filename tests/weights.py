"""Random weights in every format, and what their bytes mean, written apart from the library."""

import re

import numpy as np

import ndview as nd

from .support import ROOT, bf16, f16, f32, f64

FLOAT_FORMATS = {"float32": f32, "float16": f16, "bfloat16": bf16}

#: The elements and bytes of a block, and the offsets of its float16 fields.
BLOCKS = {
    "q8_0": (32, 34, [0]),
    "q4_0": (32, 18, [0]),
    "q4_1": (32, 20, [0, 2]),
    "q5_0": (32, 22, [0]),
    "q5_1": (32, 24, [0, 2]),
    "q2_k": (256, 84, [80, 82]),
    "q3_k": (256, 110, [108]),
    "q4_k": (256, 144, [0, 2]),
    "q5_k": (256, 176, [0, 2]),
    "q6_k": (256, 210, [208]),
    "iq4_nl": (32, 18, [0]),
    "iq4_xs": (256, 136, [0]),
    "mxfp4": (32, 17, []),
    "iq3_s": (256, 110, [0]),
    "iq3_xxs": (256, 98, [0]),
    "iq2_s": (256, 82, [0]),
    "iq2_xs": (256, 74, [0]),
    "iq2_xxs": (256, 66, [0]),
    "iq1_s": (256, 50, [0]),
    "iq1_m": (256, 56, []),
}
FORMATS = [*FLOAT_FORMATS, *BLOCKS]

_IQ4 = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_FP4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])
_LEVELS = {
    "IQ1": [-8, 0, 8],
    "IQ2": [8, 25, 43],
    "IQ3_XXS": [4, 12, 20, 28, 36, 44, 52, 62],
    "IQ3_S": [1, 3, 5, 7, 9, 11, 13, 15],
}


def _codebook(name):
    """(entries, elements), from the library's table; test_gguf_peer.py holds that to gguf's."""
    text = (ROOT / "native/core/codebooks.h").read_text()
    entries = np.array(re.search(rf"{name}_CODEBOOK.*?{{(.*?),\n}}", text, re.S)[1].split(","), int)
    nibbles = entries[:, None] >> np.array([0, 8, 4, 12]) & 15
    if name in ("IQ3_XXS", "IQ3_S"):
        return np.take(_LEVELS[name], nibbles)
    return np.take(_LEVELS[name[:3]], np.hstack([nibbles & 3, nibbles >> 2]))


def block_elements(format):
    return BLOCKS[format][0] if format in BLOCKS else 1


def random_bytes(rng, shape, format):
    """Any codes at all, under finite scales."""
    if format in FLOAT_FORMATS:
        return rng.standard_normal(shape).astype(FLOAT_FORMATS[format]).tobytes()
    elements, size, _ = BLOCKS[format]
    blocks = rng.integers(0, 256, (np.prod(shape) // elements, size), np.uint8)
    set_scales(blocks, format, lambda: rng.standard_normal((len(blocks), 1)) / 100)
    return blocks.tobytes()


def set_scales(blocks, format, draw):
    """`draw()` gives a column of values. mxfp4 keeps only their exponents."""
    for at in BLOCKS[format][2]:
        blocks[:, at : at + 2] = draw().astype(f16).view(np.uint8)
    if format == "mxfp4":
        blocks[:, :1] = np.frexp(draw())[1] + 127
    if format == "iq1_m":
        nibbles = draw().astype(f16).view(np.uint16) >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4


def random_weight(rng, shape, format):
    return nd.Weight.from_bytes(random_bytes(rng, shape, format), shape, format)


def parts(data, shape, format):
    """For each element: its integer, its float32 scale, and its float32 minimum or None."""
    elements, size, _ = BLOCKS[format]
    raw = np.frombuffer(data, np.uint8).reshape(-1, size)
    byte, signed = raw.astype(int), raw.view(np.int8).astype(int)
    i = np.arange(elements)
    g, j = i // 16, i // 32

    def half(at):
        return raw[:, at : at + 2].copy().view(f16).astype(f32)

    def field(at, width, run, k=i):
        holder = byte[:, at + run * (k // (8 * run // width)) + k % run]
        return holder >> width * (k // run % (8 // width)) & (1 << width) - 1

    def six_bits(at, nibble):
        high = (byte[:, 12 + j % 4] >> nibble & 15) + 16 * (byte[:, at + j % 4] >> 6)
        return np.where(j < 4, byte[:, at + j % 4] & 63, high)

    def times(scale, factor):
        return scale * factor.astype(f32)

    def k_scales():
        return times(half(0), six_bits(4, 0)), -times(half(2), six_bits(8, 4))

    def bits(at, start, width):
        """From any bit on, in the bytes from `at` as one little-endian number."""
        stream = np.unpackbits(raw[:, at:], axis=1, bitorder="little").astype(int)
        return sum(stream[:, start + bit] << bit for bit in range(width))

    def coded(name, indices, signs):
        book = _codebook(name)
        return book[indices, i % book.shape[1]] * (1 - 2 * signs)

    def seven_signs(at, start):
        seven = bits(at, start, 7)
        return np.where(i % 8 < 7, seven >> i % 8, sum(seven >> bit for bit in range(7))) & 1

    def odd(scale, factor, unit):
        return times(scale, (2 * factor + 1) * unit), None

    def spread_half():
        nibbles = bits(48, np.arange(12, 64, 16), 4) << np.arange(0, 16, 4)
        return nibbles.sum(1, keepdims=True).astype(np.uint16).view(f16).astype(f32)

    e = i // 8
    found = {
        "mxfp4": lambda: (
            _FP4[field(1, 4, 16)],
            np.ldexp(1.0, byte[:, :1] - 128).astype(f32),
            None,
        ),
        "iq3_s": lambda: (
            coded("IQ3_S", byte[:, 2 + i // 4] + 256 * bits(66, i // 4, 1), bits(74, i, 1)),
            *odd(half(0), bits(106, 4 * j, 4), 1),
        ),
        "iq3_xxs": lambda: (
            coded("IQ3_XXS", byte[:, 2 + i // 4], seven_signs(66, 32 * j + e % 4 * 7)),
            *odd(half(0), bits(66, 32 * j + 28, 4), 1 / 4),
        ),
        "iq2_s": lambda: (
            coded("IQ2_S", byte[:, 2 + e] + 256 * bits(66, 2 * e, 2), bits(34, i, 1)),
            *odd(half(0), bits(74, 4 * g, 4), 1 / 8),
        ),
        "iq2_xs": lambda: (
            coded("IQ2_XS", bits(2, 16 * e, 9), seven_signs(2, 16 * e + 9)),
            *odd(half(0), bits(66, 4 * g, 4), 1 / 8),
        ),
        "iq2_xxs": lambda: (
            coded("IQ2_XXS", byte[:, 2 + 8 * j + e % 4], seven_signs(6, 64 * j + e % 4 * 7)),
            *odd(half(0), bits(6, 64 * j + 28, 4), 1 / 8),
        ),
        "iq1_s": lambda: (
            coded("IQ1", byte[:, 2 + e] + 256 * bits(34, 16 * j + e % 4 * 3, 3), 0)
            + (1 - 2 * bits(34, 16 * j + 15, 1)),
            *odd(half(0), bits(34, 16 * j + 12, 3), 1 / 8),
        ),
        "iq1_m": lambda: (
            coded("IQ1", byte[:, e] + 256 * bits(32, 4 * e, 3), 0)
            + (1 - 2 * bits(32, 4 * e + 3, 1)),
            *odd(spread_half(), bits(48, g // 4 * 16 + g % 4 * 3, 3), 1 / 8),
        ),
        "q8_0": lambda: (signed[:, 2:], half(0), None),
        "q4_0": lambda: (field(2, 4, 16) - 8, half(0), None),
        "q4_1": lambda: (field(4, 4, 16), half(0), half(2)),
        "q5_0": lambda: (field(6, 4, 16) + 16 * field(2, 1, 1) - 16, half(0), None),
        "q5_1": lambda: (field(8, 4, 16) + 16 * field(4, 1, 1), half(0), half(2)),
        "q2_k": lambda: (
            field(16, 2, 32),
            times(half(80), byte[:, g] & 15),
            -times(half(82), byte[:, g] >> 4),
        ),
        "q3_k": lambda: (
            field(32, 2, 32) + 4 * field(0, 1, 32) - 4,
            times(half(108), field(96, 4, 8, g) + 16 * field(104, 2, 4, g) - 32),
            None,
        ),
        "q4_k": lambda: (field(16, 4, 32), *k_scales()),
        "q5_k": lambda: (field(48, 4, 32) + 16 * field(16, 1, 32), *k_scales()),
        "q6_k": lambda: (
            field(0, 4, 64) + 16 * field(128, 2, 32) - 32,
            times(half(208), signed[:, 192 + g]),
            None,
        ),
        "iq4_nl": lambda: (_IQ4[field(2, 4, 16)], half(0), None),
        "iq4_xs": lambda: (
            _IQ4[field(8, 4, 16)],
            times(half(0), field(4, 4, 1, j) + 16 * field(2, 2, 1, j) - 32),
            None,
        ),
    }[format]()
    whole = len(raw), elements
    return [x if x is None else np.broadcast_to(x, whole).reshape(shape) for x in found]


def values_of(data, shape, format):
    if format in FLOAT_FORMATS:
        return np.frombuffer(data, FLOAT_FORMATS[format]).reshape(shape).astype(f32)
    integers, scales, minimums = parts(data, shape, format)
    values = scales * integers.astype(f32)
    return values if minimums is None else values + minimums


def x_limit(format):
    if format in ("q5_0", "q5_1", "q5_k", "mxfp4", "iq3_s", "iq1_s"):
        return 112
    return 120 if format in ("q4_1", "q4_k") else 127


def rounded_to_int8(x, limit):
    """The codes of a float32 matrix, and the scale of each."""
    blocks = x.reshape(len(x), x.shape[1] // 32, 32)
    most = np.abs(blocks).max(-1, keepdims=True)
    with np.errstate(divide="ignore", over="ignore"):
        inverse = f32.type(limit) / most
    codes = np.rint(blocks * np.where(np.isfinite(inverse), inverse, 0))
    return codes.reshape(x.shape).astype(int), np.repeat(most[..., 0] / f32.type(limit), 32, 1)


def _fma(a, b, c):
    """a * b + c for float32, rounded once: the float64 sum is first rounded to odd."""
    product, c = a.astype(f64) * b, c.astype(f64)
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    is_even = total.view(np.int64) & 1 == 0
    odd = np.nextafter(total, np.copysign(np.inf, error))
    return np.where((error != 0) & is_even, odd, total).astype(f32)


def documented_product(x, data, shape, format):
    """The manual's arithmetic for a float32 matrix x: the result to the bit, the same terms summed
    in float64, and the sum of their magnitudes."""
    integers, scales, minimums = parts(data, shape, format)
    codes, x_scales = rounded_to_int8(x, x_limit(format))
    group = 16 if format in ("q2_k", "q3_k", "q6_k", "iq2_s", "iq2_xs", "iq1_m") else 32
    zeros = np.zeros((len(x), shape[0]), f32)
    total, exact, magnitude = zeros, zeros.astype(f64), zeros.astype(f64)
    for start in range(0, shape[1], 256):
        chain = zeros
        for at in range(start, min(start + 256, shape[1]), group):
            span, x_scale = slice(at, at + group), x_scales[:, at, None]
            dots = (codes[:, span] @ integers[:, span].T).astype(f32)
            terms = [(dots * scales[:, at], x_scale)]
            if minimums is not None:
                sums = codes[:, span].sum(1, keepdims=True).astype(f32)
                terms.append((minimums[:, at], sums * x_scale))
            for a, b in terms:
                chain = _fma(a, b, chain)
                exact, magnitude = exact + a.astype(f64) * b, magnitude + np.abs(a.astype(f64) * b)
        total = total + chain if start else chain
    return total, exact, magnitude
