/* Sort keys: signed integers that are in the same order as the scalars that they stand for. -0 has
 * the key of 0, and every NaN has the greatest key. */
#pragma once

#include "cpu/kernels/arithmetic.h"

typedef __typeof__(((mask){0})[0]) key; /* as wide as a scalar */
typedef key __attribute__((aligned(1), may_alias)) unaligned_key;

#define GREATEST_KEY ((key)(UINT64_MAX >> (65 - 8 * SCALAR_SIZE)))
#define SIGN_BIT (~GREATEST_KEY)
#define INFINITY_BITS ((key)(SCALAR_SIZE == 4 ? 0x7f800000 : 0x7ff0000000000000))

/* A float's bits are a sign and a magnitude, and magnitudes already sort as integers. */
INLINE key key_of(key bits) {
    if (!SCALAR_IS_FLOAT) return bits;
    const key magnitude = bits & GREATEST_KEY;
    return magnitude > INFINITY_BITS ? GREATEST_KEY : bits < 0 ? -magnitude : magnitude;
}

INLINE key bits_of_key(key k) { return SCALAR_IS_FLOAT && k < 0 ? -k | SIGN_BIT : k; }

static bool to_keys(char *x, int64_t count, int64_t flip) {
    unaligned_key *items = (unaligned_key *)x;
    key lost = 0;
    for (int64_t i = 0; i < count; i++) {
        const key bits = items[i], k = key_of(bits);
        lost |= (bits == SIGN_BIT) | (k == GREATEST_KEY);
        items[i] = k ^ (key)flip;
    }
    return SCALAR_IS_FLOAT && lost;
}

static void from_keys(char *x, int64_t count, int64_t flip) {
    unaligned_key *items = (unaligned_key *)x;
    for (int64_t i = 0; i < count; i++) items[i] = bits_of_key(items[i] ^ (key)flip);
}

static void to_wide_keys(int64_t *restrict keys, const char *restrict x, int64_t count,
                         int64_t flip) {
    for (int64_t i = 0; i < count; i++) keys[i] = key_of(((const unaligned_key *)x)[i]) ^ (key)flip;
}
