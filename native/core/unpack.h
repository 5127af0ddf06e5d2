/* How each quantised format gives up one group of a block; see core/formats.h.
 *
 * The CPU unpacks a vector of rows at once, and a GPU thread one row. So the file that includes
 * this one first defines:
 *
 *   word, real                 a uint32 and a float for each row, with C's operators
 *   block_in_panel             where one block of those rows is
 *   read_word(block, offset)   the four bytes at that offset in the record
 *   read_u16(block, offset)    two bytes, in a word
 *   read_half(block, offset)   a float16, as a real
 *   shift_down(word, bits)     word >> bits
 *   to_real(word)              converts, taking the word as signed
 *   look_up(table, word)       replaces each byte, which is below 16, by that entry of the table
 *   INLINE                     the qualifiers of an always-inline function */
#pragma once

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

#undef FIELDS
#undef HALF
#undef UNPACK
