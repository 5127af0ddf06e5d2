/* sin and cos of any finite angle. */
#pragma once

#include "cpu/kernels/exp_log.h"

/* Returns a large positive x less the nearest multiple of pi/2, and sets `quadrant` to that
 * multiple modulo 4. This is Payne and Hanek's method. x is a 53-bit integer times a power of
 * two, so only a window of the bits of 2/pi can affect x * 2/pi modulo 4: earlier bits add
 * multiples of 4, and later ones are too small to matter. */
static double reduce_far_angle(double x, int *quadrant) {
    typedef unsigned __int128 u128;
    uint64_t raw, window[3];
    memcpy(&raw, &x, sizeof raw);
    uint64_t digits = (raw & ((UINT64_C(1) << 52) - 1)) | UINT64_C(1) << 52;
    /* x = digits * 2^(exponent field - 1075). The table starts with 64 zero bits, and the window
     * starts 2 bits early, for the quadrant. */
    int first_bit = (int)(raw >> 52) - 1075 + 62;
    for (int i = 0; i < 3; i++) {
        const uint64_t *words = &TWO_OVER_PI_BITS[first_bit / 64 + i];
        window[i] = (uint64_t)((((u128)words[0] << 64 | words[1]) << first_bit % 64) >> 64);
    }
    u128 turns = ((u128)(digits * window[0]) << 64) + (u128)digits * window[1] +
                 ((u128)digits * window[2] >> 64); /* two integer bits and 126 of fraction */
    *quadrant = (int)((turns + ((u128)1 << 125)) >> 126);
    __int128 fraction = (__int128)(turns << 2) >> 2;
    double high = (double)fraction, low = (double)(fraction - (__int128)high);
    const double half_pi = 0x1.921fb54442d18p0, half_pi_rest = 0x1.1a62633145c07p-54;
    return fma(high, half_pi, high * half_pi_rest + low * half_pi) * 0x1p-126;
}

static __attribute__((noinline)) void reduce_far_lanes(const vec *x, vec *r, bits *quadrants) {
    for (int i = 0; i < LANES; i++) {
        const double size = fabs((double)(*x)[i]);
        if (!(size > NEAR_ANGLES && size < INFINITY)) continue;
        int quadrant, sign = (*x)[i] < 0 ? -1 : 1;
        (*r)[i] = (scalar)(sign * reduce_far_angle(size, &quadrant));
        (*quadrants)[i] = sign * quadrant;
    }
}

/* Returns x less the nearest multiple of pi/2, and leaves that multiple in the low bits of
 * `quadrants`. It uses the first `parts` terms of HALF_PI. Unless `may_be_far`, the caller
 * knows that no angle is past NEAR_ANGLES. */
INLINE vec reduce_angle(vec x, int parts, bool may_be_far, bits *quadrants) {
    vec rounded = multiply_add(x, splat(1 / HALF_PI[0]), splat(ROUNDER)), n = rounded - ROUNDER;
    vec r = x;
    UNROLL for (int i = 0; i < parts; i++) r = fused(n, splat(-HALF_PI[i]), r);
    *quadrants = (bits)rounded;
    if (may_be_far && __builtin_expect(any(magnitude(x) > NEAR_ANGLES), 0)) {
        vec far_x = x, far_r = r; /* copies, so that the originals can stay in registers */
        bits far_quadrants = *quadrants;
        reduce_far_lanes(&far_x, &far_r, &far_quadrants);
        r = far_r, *quadrants = far_quadrants;
    }
    return r;
}

/* The sine and cosine of r + quadrants * pi/2, for |r| <= pi/4. An odd quadrant swaps the two.
 * The sine is negated in quadrants 2 and 3, and the cosine in 1 and 2. */
INLINE void sin_cos_of_reduced(vec r, bits quadrants, vec *sin, vec *cos) {
    vec z = r * r;
    vec s = multiply_add(r * z, SERIES(SIN_SERIES, z), r);
    vec c = multiply_add(z, multiply_add(z, SERIES(COS_SERIES, z), splat(-0.5)), splat(1));
    const int to_sign = 8 * SCALAR_SIZE - 1;
    mask odd = -(mask)(quadrants & 1), swap = ((mask)s ^ (mask)c) & odd;
    *sin = (vec)((mask)s ^ swap ^ sign_of((vec)(quadrants << (to_sign - 1))));
    *cos = (vec)((mask)c ^ swap ^ sign_of((vec)((quadrants + 1) << (to_sign - 1))));
}

INLINE void vector_sin_cos(vec angle, vec *sin, vec *cos) {
    bits quadrants;
    vec r = reduce_angle(magnitude(angle), NDV_LENGTH(HALF_PI), true, &quadrants);
    sin_cos_of_reduced(r, quadrants, sin, cos);
    *sin = flip_sign(*sin, sign_of(angle));
}

INLINE vec vector_sin(vec x) {
    vec sin, cos;
    vector_sin_cos(x, &sin, &cos);
    return sin;
}

INLINE vec vector_cos(vec x) {
    vec sin, cos;
    vector_sin_cos(x, &sin, &cos);
    return cos;
}
