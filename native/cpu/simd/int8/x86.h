/* Products of bytes on x86, at the width of X86(), with or without VNNI. portable.h describes each
 * function. */
#pragma once

enum { SIGNED_CODES = false };

INLINE u32v look_up(const int8_t table[16], u32v indices) {
    const u32v repeated = load_quads((const char *)table, 0);
    return (u32v)X86(shuffle_epi8)((x86_vector)repeated, (x86_vector)indices);
}

#ifdef __AVX512VNNI__

enum { QUADS_PER_DOT = 1 };

/* With the intrinsic, GCC copies the sum to another register and back at each step. */
INLINE i32v add_dots(i32v sum, const u32v *codes, const u32v *x, int count, int bits) {
    (void)count, (void)bits;
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(*codes), "v"(*x));
    return sum;
}

#else

enum { QUADS_PER_DOT = 8 };

/* vpmaddubsw adds two products into 16 bits, and saturates. With codes of up to 7 bits, 128 >> bits
 * of those sums fit in 16 bits, so they are widened only that often. */
INLINE i32v add_narrow_dots(i32v sum, const u32v *codes, const u32v *x, int count, int bits,
                            int16_t factor) {
    x86_vector pairs = {0};
    UNROLL for (int i = 0; i < count; i++) {
        pairs = X86(add_epi16)(pairs, X86(maddubs_epi16)((x86_vector)codes[i], (x86_vector)x[i]));
        if ((i + 1) % (128 >> bits) && i + 1 < count) continue;
        sum += (i32v)X86(madd_epi16)(pairs, X86(set1_epi16)(factor));
        pairs = (x86_vector){0};
    }
    return sum;
}

/* Codes of 8 bits would saturate at once, so their two halves are multiplied apart. */
INLINE i32v add_dots(i32v sum, const u32v *codes, const u32v *x, int count, int bits) {
    if (bits < 8) return add_narrow_dots(sum, codes, x, count, bits, 1);
    u32v low[QUADS_PER_DOT], high[QUADS_PER_DOT];
    UNROLL for (int i = 0; i < count; i++) {
        low[i] = codes[i] & 0x0f0f0f0f, high[i] = codes[i] >> 4 & 0x0f0f0f0f;
    }
    return add_narrow_dots(add_narrow_dots(sum, low, x, count, 4, 1), high, x, count, 4, 16);
}

#endif
