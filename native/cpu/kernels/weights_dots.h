/* The exact dot products of a group of a quantised panel with a block of x, taken plainly or in
 * pairs. weights_integer.h scales and adds them. */
#pragma once

#include "cpu/kernels/weights_panel.h"

/* Adding a small integer to these bits adds it to the float. So a dot product that starts from them
 * needs no conversion, and adding the float rounds to an integer. */
enum { INTEGER_BIAS = 0x4b400000 };
static const float FLOAT_OF_BIAS = 0x1.8p23f;

/* Where the instruction takes only unsigned codes, signed ones are raised by 128. */
INLINE bool raises_codes(ndv_format format) { return format.bits == 8 && !SIGNED_CODES; }
INLINE int zero_as_multiplied(ndv_format format) {
    return raises_codes(format) ? 128 : format.zero;
}

/* dot * scale, rounded once. A scale has at most 19 significant bits, so its product with the bias
 * is exact, and one fused multiply-add both removes the bias and multiplies. */
INLINE vec scale_dot(i32v biased_dot, vec scale) {
#ifdef VECTOR_LACKS_FMA
    return ((vec)biased_dot - FLOAT_OF_BIAS) * scale;
#else
    return multiply_add((vec)biased_dot, scale, scale * -FLOAT_OF_BIAS);
#endif
}

#ifndef HAS_OWN_DOT_PRODUCT
typedef i32v dot_product;

INLINE dot_product start_dot(const int32_t *start, i32v offset) { return offset + *start; }
INLINE i32v end_dot(dot_product dot, int bits) { return (void)bits, dot; }

/* Takes quads 0, 1, ... of a group in turn. */
INLINE void add_quad(dot_product *dot, int index, word codes, word x, int bits) {
    (void)index, (void)bits;
    *dot = add_quad_product(*dot, codes, x);
}
#endif

typedef struct {
    unpacked_group group;
    i32v offset; /* of its dot products: minus its own term if it is paired, and otherwise 0 */
} held_group;

INLINE word x_quad(const ndv_int8_block *x, int64_t index) {
    return (word)splat(get_scalar(x->codes + 4 * index));
}

/* ---- Pairs ---- */

/* Winograd's inner product halves the multiplications, since for any two elements i and j,
 *
 *     x[i] w[i] + x[j] w[j] = (x[i] + w[j]) (x[j] + w[i]) - x[i] x[j] - w[i] w[j]
 *
 * and the last two terms each belong to one side alone, so they are found once for all of the
 * other. It is exact, so the bits do not change. It pays on a core with adders that would otherwise
 * idle, and needs a format whose x_limit leaves room for the sums. The first half of a group is
 * paired with the second.
 *
 * The instruction takes one unsigned and one signed byte. So w[j] is raised by x_limit and w[i] is
 * lowered by what that leaves of 128, which the start of the dot product allows for. */
enum { PAIRS = MOST_QUADS / 2 };

#ifndef HAS_SPARE_ADDERS
#define HAS_SPARE_ADDERS false
#endif
static_assert(!HAS_SPARE_ADDERS || LANES == 4 * PAIRS, "x_terms pairs two whole vectors");

INLINE bool can_pair(ndv_format format) { return HAS_SPARE_ADDERS && format.x_limit < 127; }

INLINE word add_bytes(word a, word b) {
    typedef uint8_t bytes __attribute__((vector_size(VECTOR_BYTES)));
    return (word)((bytes)a + (bytes)b);
}

INLINE word in_each_byte(int value) { return (word){0} + (uint8_t)value * 0x01010101u; }

INLINE void prepare_pairs(ndv_format format, held_group *held) {
    word *quads = held->group.quads;
    dot_product own = start_dot(&(int32_t){0}, (i32v){0});
    UNROLL for (int q = 0; q < PAIRS; q++) {
        quads[q] = add_bytes(quads[q], in_each_byte(format.x_limit - 128));
        quads[q + PAIRS] = add_bytes(quads[q + PAIRS], in_each_byte(format.x_limit));
        add_quad(&own, q, quads[q + PAIRS], quads[q], 8);
    }
    held->offset = -end_dot(own, 8);
}

/* The terms that belong to x alone, from the codes of the two halves of a block. They include those
 * of the weight's zero, and of raising and lowering its codes. */
INLINE i32v x_terms(const ndv_format *format, i32v low, i32v high) {
    return low * (high + format->x_limit - 128 + format->zero) +
           high * (format->x_limit + format->zero);
}

INLINE void add_pair(dot_product *dot, int q, const word *quads, const ndv_int8_block *x) {
    add_quad(dot, q, add_bytes(x_quad(x, q), quads[q + PAIRS]),
             add_bytes(x_quad(x, q + PAIRS), quads[q]), 8);
}
