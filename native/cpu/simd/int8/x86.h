/* Products of bytes on x86, at the width of X86(), with or without VNNI. portable.h describes each
 * function. */
#pragma once

enum { SIGNED_CODES = false };

INLINE u32v look_up(const int8_t table[16], u32v indices) {
    const u32v repeated = load_quads((const char *)table, 0);
    return (u32v)X86(shuffle_epi8)((x86_vector)repeated, (x86_vector)indices);
}

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

/* AVX-VNNI is the same instruction in the encoding of AVX2. */
#ifdef __AVX512VNNI__
#define VNNI_ENCODING ""
#else
#define VNNI_ENCODING "%{vex%} "
#endif

/* With the intrinsic, GCC copies the sum to another register and back at each step. */
INLINE i32v add_quad_product(i32v sum, u32v codes, u32v x) {
    __asm__(VNNI_ENCODING "vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(x));
    return sum;
}

#else

/* vpmaddubsw adds two products into 16 bits, and saturates. With codes of up to 7 bits, 128 >> bits
 * of those sums fit in 16 bits, so they are widened only that often. Codes of 8 bits would saturate
 * at once, so their low and high halves are multiplied apart. */
#define HAS_OWN_DOT_PRODUCT
typedef struct {
    const int32_t *start;
    i32v sum;
    x86_vector low, high;
} dot_product;

INLINE x86_vector add_pairs(x86_vector pairs, u32v codes, u32v x) {
    pairs = X86(add_epi16)(pairs, X86(maddubs_epi16)((x86_vector)codes, (x86_vector)x));
#if VECTOR_REGISTERS == 16
    __asm__("" : "+x"(pairs)); /* or GCC puts off the additions, and runs out of registers */
#endif
    return pairs;
}

INLINE i32v widen_pairs(x86_vector pairs, int16_t factor) {
    return (i32v)X86(madd_epi16)(pairs, X86(set1_epi16)(factor));
}

INLINE dot_product start_dot(const int32_t *start, i32v offset) {
    return (dot_product){start, offset};
}

INLINE void add_quad(dot_product *dot, int index, u32v codes, u32v x, int bits) {
    if (bits == 8) {
        dot->high = add_pairs(dot->high, codes >> 4 & 0x0f0f0f0f, x);
        codes &= 0x0f0f0f0f;
    } else if (index > 0 && index % (128 >> bits) == 0) {
        dot->sum += widen_pairs(dot->low, 1);
        dot->low = (x86_vector){0};
    }
    dot->low = add_pairs(dot->low, codes, x);
}

INLINE i32v end_dot(dot_product dot, int bits) {
    if (bits == 8) dot.sum += widen_pairs(dot.high, 16);
    return dot.sum + widen_pairs(dot.low, 1) + *dot.start;
}

#endif
