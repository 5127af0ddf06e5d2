/* How each quantised format gives up one group of a block; see core/formats.h.
 *
 * The CPU unpacks a vector of rows at once, and a GPU thread one row. So the file that includes
 * this one first defines:
 *
 *   word, real                 a uint32 and a float for each row, with C's operators
 *   block_in_panel             where one block of those rows is
 *   read_word(block, offset)   the four bytes at that offset in the record
 *   read_u16(block, offset)    two bytes, in a word
 *   read_u8(block, offset)     one byte, in a word
 *   read_half(block, offset)   a float16, as a real
 *   shift_down(word, bits)     word >> bits
 *   times(word, factor)        word * factor
 *   to_real(word)              converts, taking the word as signed
 *   as_real(word)              the float with those bits
 *   half_as_real(word)         the float16 with the low 16 of them
 *   look_up(table, word)       replaces each byte, which is below 16, by that entry of the table
 *   look_up_halves(codebook, entries, word)    replaces each 16 bits by that entry
 *   CODEBOOK                   the qualifiers and the type of an array of uint16_t
 *   INLINE                     the qualifiers of an always-inline function */
#pragma once

#include "core/codebooks.h"
#include "core/formats.h"

/* A quad is the codes of four neighbouring elements, one in each byte of a word. */
enum { MOST_QUADS = NDV_INT8_BLOCK / 4 };

typedef struct {
    word quads[MOST_QUADS];
    real scale, minimum;
} unpacked_group;

/* An array of fields of `width` bits, at `offset` in a record. They fill the lowest bits of `run`
 * bytes, then the next bits of the same bytes, and so on. With a width of 4 and a run of 16, fields
 * 0 to 15 are the low halves of 16 bytes, and fields 16 to 31 their high halves. */
typedef struct {
    size_t offset, width, run;
} bit_fields;

INLINE bit_fields fields(size_t offset, size_t width, size_t run) {
    const bit_fields made = {offset, width, run};
    return made;
}

#define FIELDS(format, member, width, run) fields(offsetof(ndv_##format, member), width, run)
#define HALF(format, member) read_half(block, offsetof(ndv_##format, member))

INLINE size_t byte_of(bit_fields f, size_t i) {
    return i / (f.run * 8 / f.width) * f.run + i % f.run;
}

INLINE size_t shift_of(bit_fields f, size_t i) { return i / f.run % (8 / f.width) * f.width; }

INLINE word read_field(block_in_panel block, bit_fields f, size_t i) {
    const size_t byte = byte_of(f, i);
    const word holder = read_word(block, f.offset + byte / 4 * 4);
    return shift_down(holder, byte % 4 * 8 + shift_of(f, i)) & ((1u << f.width) - 1);
}

/* Puts fields `first` on into the group's codes, from bit `place` up. `first` is a multiple of the
 * group's size, so its byte and shift add to those within the group, which are constants. */
INLINE void take_codes(unpacked_group *group, block_in_panel block, bit_fields f, size_t first,
                       size_t quads, size_t place) {
    UNROLL for (size_t q = 0; q < quads; q++) {
        const word holder = read_word(block, f.offset + byte_of(f, first) + byte_of(f, 4 * q));
        const word quad = shift_down(holder, shift_of(f, first) + shift_of(f, 4 * q));
        const word bits = quad << place & ((1u << f.width) - 1) * 0x01010101u << place;
        group->quads[q] = place ? group->quads[q] | bits : bits;
    }
}

/* Adds a fifth bit to each code, from a mask in the order of ndv_reorder_bit_mask. */
INLINE void take_fifth_bits(unpacked_group *group, word mask) {
    UNROLL for (int q = 0; q < MOST_QUADS; q++) {
        group->quads[q] |= (q < 4 ? mask << (4 - q) : mask >> (q - 4)) & 0x10101010u;
    }
}

/* The codes of the IQ4 formats stand for these unevenly spaced values. */
INLINE void look_up_codes(unpacked_group *group) {
    static const int8_t values[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};
    UNROLL for (int q = 0; q < MOST_QUADS; q++) group->quads[q] = look_up(values, group->quads[q]);
}

/* q4_k and q5_k start alike, with six-bit factors of the scale and the minimum for eight groups.
 * The first four groups have a byte for each. The others share a byte for their low four bits, and
 * keep their high two in the spare bits of the first four. */
INLINE void take_six_bit_factors(unpacked_group *group, block_in_panel block, size_t index) {
    const size_t at = offsetof(ndv_q4_k, factors), shift = index % 4 * 8;
    word scale = shift_down(read_word(block, at), shift);
    word minimum = shift_down(read_word(block, at + 4), shift);
    if (index >= 4) {
        const word low = shift_down(read_word(block, at + 8), shift);
        scale = (low & 15) | (scale >> 2 & 48);
        minimum = (low >> 4 & 15) | (minimum >> 2 & 48);
    }
    group->scale = HALF(q4_k, scale) * to_real(scale & 63);
    group->minimum = -(HALF(q4_k, minimum) * to_real(minimum & 63));
}

/* Each of these unpacks the group that starts at element `first` of the block. */
#define UNPACK(format)                                                                             \
    INLINE void unpack_##format(unpacked_group *group, block_in_panel block, size_t first)

UNPACK(q8_0) {
    take_codes(group, block, FIELDS(q8_0, codes, 8, 32), first, 8, 0);
    group->scale = HALF(q8_0, scale);
}

UNPACK(q4_0) {
    take_codes(group, block, FIELDS(q4_0, codes, 4, 16), first, 8, 0);
    group->scale = HALF(q4_0, scale);
}

UNPACK(q4_1) {
    take_codes(group, block, FIELDS(q4_1, codes, 4, 16), first, 8, 0);
    group->scale = HALF(q4_1, scale);
    group->minimum = HALF(q4_1, minimum);
}

UNPACK(q5_0) {
    take_codes(group, block, FIELDS(q5_0, codes, 4, 16), first, 8, 0);
    take_fifth_bits(group, read_word(block, offsetof(ndv_q5_0, high)));
    group->scale = HALF(q5_0, scale);
}

UNPACK(q5_1) {
    take_codes(group, block, FIELDS(q5_1, codes, 4, 16), first, 8, 0);
    take_fifth_bits(group, read_word(block, offsetof(ndv_q5_1, high)));
    group->scale = HALF(q5_1, scale);
    group->minimum = HALF(q5_1, minimum);
}

UNPACK(q2_k) {
    take_codes(group, block, FIELDS(q2_k, codes, 2, 32), first, 4, 0);
    const word factors = read_field(block, FIELDS(q2_k, factors, 8, 16), first / 16);
    group->scale = HALF(q2_k, scale) * to_real(factors & 15);
    group->minimum = -(HALF(q2_k, minimum) * to_real(factors >> 4));
}

UNPACK(q3_k) {
    take_codes(group, block, FIELDS(q3_k, codes, 2, 32), first, 4, 0);
    take_codes(group, block, FIELDS(q3_k, high, 1, 32), first, 4, 2);
    const word low = read_field(block, FIELDS(q3_k, factors, 4, 8), first / 16);
    const word high = read_field(block, FIELDS(q3_k, high_factors, 2, 4), first / 16);
    group->scale = HALF(q3_k, scale) * to_real((low | high << 4) - 32);
}

UNPACK(q4_k) {
    take_codes(group, block, FIELDS(q4_k, codes, 4, 32), first, 8, 0);
    take_six_bit_factors(group, block, first / 32);
}

UNPACK(q5_k) {
    take_codes(group, block, FIELDS(q5_k, codes, 4, 32), first, 8, 0);
    take_codes(group, block, FIELDS(q5_k, high, 1, 32), first, 8, 4);
    take_six_bit_factors(group, block, first / 32);
}

UNPACK(q6_k) {
    take_codes(group, block, FIELDS(q6_k, codes, 4, 64), first, 4, 0);
    take_codes(group, block, FIELDS(q6_k, high, 2, 32), first, 4, 4);
    const word factor = read_field(block, FIELDS(q6_k, factors, 8, 16), first / 16);
    group->scale = HALF(q6_k, scale) * to_real((factor ^ 128) - 128); /* it is a signed byte */
}

UNPACK(iq4_nl) {
    take_codes(group, block, FIELDS(iq4_nl, codes, 4, 16), first, 8, 0);
    look_up_codes(group);
    group->scale = HALF(iq4_nl, scale);
}

UNPACK(iq4_xs) {
    take_codes(group, block, FIELDS(iq4_xs, codes, 4, 16), first, 8, 0);
    look_up_codes(group);
    const word low = read_field(block, FIELDS(iq4_xs, factors, 4, 1), first / 32);
    const word high =
        shift_down(read_u16(block, offsetof(ndv_iq4_xs, high_factors)), first / 32 * 2) & 3;
    group->scale = HALF(iq4_xs, scale) * to_real((low | high << 4) - 32);
}

/* The codes are floats of four bits, doubled. The scale is 2^(exponent - 128), which is taken as
 * two factors since it may be subnormal. */
UNPACK(mxfp4) {
    static const int8_t values[16] = {16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4};
    take_codes(group, block, FIELDS(mxfp4, codes, 4, 16), first, 8, 0);
    UNROLL for (int q = 0; q < MOST_QUADS; q++) group->quads[q] = look_up(values, group->quads[q]);
    const word exponent = read_u8(block, offsetof(ndv_mxfp4, scale));
    group->scale = as_real((exponent + 126) >> 1 << 23) * as_real((exponent + 127) >> 1 << 23);
}

/* ---- Formats with a codebook ----
 *
 * An index names the levels of four or eight elements. A level and a sign then give a code. */

/* The bits from bit `at` on of an array of words at `offset`, up to the end of their word. */
INLINE word read_bits(block_in_panel block, size_t offset, size_t at) {
    return shift_down(read_word(block, offset + at / 32 * 4), at % 32);
}

#define BITS(format, member, at) read_bits(block, offsetof(ndv_##format, member), at)
#define ENTRIES(name, indices)                                                                     \
    look_up_halves(name##_CODEBOOK, sizeof name##_CODEBOOK / sizeof(uint16_t), indices)

/* The lowest two fields of `width` bits, one in each half of a word. */
INLINE word side_by_side(word bits, int width) {
    const uint32_t field = (1u << width) - 1;
    return (bits & field) | (bits << (16 - width) & field << 16);
}

/* Puts the levels of two entries, of `each` quads, into the group's codes from quad q on. */
INLINE void take_levels(unpacked_group *group, int q, word entries, int each) {
    UNROLL for (int i = 0; i < 2 * each; i++) {
        const word entry = i < each ? entries & 0xffff : entries >> 16;
        group->quads[q + i] =
            (entry | entry << 12) >> i % each * 2 & (each == 1 ? 0x07070707u : 0x03030303u);
    }
}

/* Bit i of `signs` moves element i to the upper half of the table. */
INLINE void take_signs(unpacked_group *group, int quads, word signs, const int8_t codes[16]) {
    UNROLL for (int q = 0; q < quads; q++) {
        const word spread = times(signs >> 4 * q & 15, 0x01020408u) & 0x08080808u;
        group->quads[q] = look_up(codes, group->quads[q] | spread);
    }
}

/* Each byte has seven signs, and gets the eighth that makes the number of negatives even. */
INLINE word with_eighth_signs(word signs) {
    static const int8_t parities[16] = {0,    -128, -128, 0,    -128, 0,    0,    -128,
                                        -128, 0,    0,    -128, 0,    -128, -128, 0};
    return signs | look_up(parities, (signs ^ signs >> 4) & 0x0f0f0f0fu);
}

/* The same, from four fields of seven bits. */
INLINE word from_sevens(word bits) {
    return with_eighth_signs((bits & 0x7f) | (bits << 1 & 0x7f00) | (bits << 2 & 0x7f0000) |
                             (bits << 3 & 0x7f000000));
}

INLINE real odd_multiple(real scale, word factor, float unit) {
    return scale * (to_real(factor + factor + 1) * unit);
}

UNPACK(iq3_s) {
    static const int8_t codes[16] = {17, 19, 21, 23, 25, 27, 29, 31, 15, 13, 11, 9, 7, 5, 3, 1};
    const word high = BITS(iq3_s, high, first / 4);
    UNROLL for (int q = 0; q < MOST_QUADS; q += 2) {
        const word low = read_word(block, offsetof(ndv_iq3_s, indices) + first / 4 + q / 4 * 4);
        const word indices = side_by_side(low >> q % 4 * 8, 8) | side_by_side(high >> q, 1) << 8;
        take_levels(group, q, ENTRIES(IQ3_S, indices), 1);
    }
    take_signs(group, 8, read_word(block, offsetof(ndv_iq3_s, signs) + first / 8), codes);
    group->scale = odd_multiple(HALF(iq3_s, scale), BITS(iq3_s, factors, first / 8) & 15, 1);
}

UNPACK(iq3_xxs) {
    static const int8_t codes[16] = {68, 76, 84, 92, 100, 108, 116, 126,
                                     60, 52, 44, 36, 28,  20,  12,  2};
    UNROLL for (int q = 0; q < MOST_QUADS; q += 2) {
        const word low = read_word(block, offsetof(ndv_iq3_xxs, indices) + first / 4 + q / 4 * 4);
        take_levels(group, q, ENTRIES(IQ3_XXS, side_by_side(low >> q % 4 * 8, 8)), 1);
    }
    const word signs = read_word(block, offsetof(ndv_iq3_xxs, signs) + first / 8);
    take_signs(group, 8, from_sevens(signs), codes);
    group->scale = odd_multiple(HALF(iq3_xxs, scale), signs >> 28, 0.25f);
}

/* The IQ2 formats differ only in where they keep these. */
INLINE void finish_iq2(unpacked_group *group, int quads, word signs, real scale, word factor) {
    static const int8_t codes[16] = {72, 89, 107, 0, 0, 0, 0, 0, 56, 39, 21};
    take_signs(group, quads, signs, codes);
    group->scale = odd_multiple(scale, factor & 15, 0.125f);
}

UNPACK(iq2_s) {
    const word low = BITS(iq2_s, indices, first), high = BITS(iq2_s, high, first / 4);
    take_levels(group, 0, ENTRIES(IQ2_S, side_by_side(low, 8) | side_by_side(high, 2) << 8), 2);
    finish_iq2(group, 4, BITS(iq2_s, signs, first), HALF(iq2_s, scale),
               BITS(iq2_s, factors, first / 4));
}

UNPACK(iq2_xs) {
    const word both = read_word(block, offsetof(ndv_iq2_xs, indices) + first / 4);
    take_levels(group, 0, ENTRIES(IQ2_XS, both & 0x01ff01ff), 2);
    finish_iq2(group, 4, with_eighth_signs((both >> 9 & 0x7f) | both >> 25 << 8),
               HALF(iq2_xs, scale), BITS(iq2_xs, factors, first / 4));
}

UNPACK(iq2_xxs) {
    const size_t at = offsetof(ndv_iq2_xxs, groups) + first / 4;
    const word indices = read_word(block, at), signs = read_word(block, at + 4);
    take_levels(group, 0, ENTRIES(IQ2_XXS, side_by_side(indices, 8)), 2);
    take_levels(group, 4, ENTRIES(IQ2_XXS, side_by_side(indices >> 16, 8)), 2);
    finish_iq2(group, 8, from_sevens(signs), HALF(iq2_xxs, scale), signs >> 28);
}

/* In the IQ1 formats a level is -1, 0 or 1, and is moved by an eighth: down if bit 3 is set. */
INLINE void move_levels(unpacked_group *group, int first_quad, int quads, word bits) {
    static const int8_t eighths[16] = {9, 17, 25, 0, 0, 0, 0, 0, 7, 15, 23};
    UNROLL for (int q = first_quad; q < first_quad + quads; q++) {
        group->quads[q] = look_up(eighths, group->quads[q] | times(bits & 8, 0x01010101u));
    }
}

UNPACK(iq1_s) {
    const word low = read_word(block, offsetof(ndv_iq1_s, indices) + first / 8);
    const word high = BITS(iq1_s, high, first / 2);
    UNROLL for (int i = 0; i < 2; i++) {
        const word indices = side_by_side(low >> 16 * i, 8) | side_by_side(high >> 6 * i, 3) << 8;
        take_levels(group, 4 * i, ENTRIES(IQ1, indices), 2);
    }
    move_levels(group, 0, 8, high >> 12);
    group->scale = odd_multiple(HALF(iq1_s, scale), high >> 12 & 7, 0.125f);
}

/* Each 16 bits of `scale` have the factors of four groups, and then a nibble of the float16. */
UNPACK(iq1_m) {
    const word low = BITS(iq1_m, indices, first), high = BITS(iq1_m, high, first / 2);
    const word indices = side_by_side(low, 8) | side_by_side(high & 0x77, 4) << 8;
    take_levels(group, 0, ENTRIES(IQ1, indices), 2);
    move_levels(group, 0, 2, high), move_levels(group, 2, 2, high >> 4);
    const word early = BITS(iq1_m, scale, 0), late = BITS(iq1_m, scale, 32);
    const word half =
        (early >> 12 & 15) | (early >> 24 & 0xf0) | (late >> 4 & 0xf00) | (late >> 16 & 0xf000);
    const word factor = BITS(iq1_m, scale, first / 64 * 16 + first / 16 % 4 * 3);
    group->scale = odd_multiple(half_as_real(half), factor & 7, 0.125f);
}

INLINE void unpack_group(ndv_format_code code, unpacked_group *group, block_in_panel block,
                         size_t first) {
#define CASE(format, ...)                                                                          \
    case NDV_FORMAT_##format: unpack_##format(group, block, first); break;
    switch (code) {
        NDV_QUANTISED_FORMATS(CASE)
    default: __builtin_unreachable();
    }
#undef CASE
}

#undef BITS
#undef ENTRIES
#undef FIELDS
#undef HALF
#undef UNPACK
