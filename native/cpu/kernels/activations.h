/* The S-shaped functions. Each keeps its relative accuracy in its tails, down into subnormals. */
#pragma once

#include "cpu/kernels/exp_log.h"

/* Far from 0 it is 1 - 2 / (exp(2x) + 1), which hides enough of exp's error for one lane of ln 2 to
 * do. There r is half of exp's reduced argument. */
INLINE vec vector_tanh(vec x) {
    enum { TERMS = NDV_LENGTH(EXP_SERIES) };
    const scalar rounder = ROUNDER + EXPONENT_BIAS;
    vec size = lesser(splat(20), magnitude(x)), z = x * x; /* tanh(20) rounds to 1 */
    vec near = multiply_add(size * z, SERIES(TANH_SERIES, z), size);
    vec rounded = multiply_add(size, splat(2 / LN2[0]), splat(rounder));
    vec r = multiply_add(rounded - rounder, splat(-LN2[0] / 2), size);
    vec series = splat(EXP_SERIES[0] * (2 << TERMS));
    UNROLL for (int i = 1; i <= TERMS; i++) {
        series =
            multiply_add(series, r, splat((i < TERMS ? EXP_SERIES[i] : 1) * (2 << (TERMS - i))));
    }
    vec scale = (vec)((bits)rounded << FRACTION_BITS);
    vec far = 1 - 2 / multiply_add(series, r * scale, scale + 1);
    return flip_sign(blend(size < 0.625, near, far), sign_of(x));
}

/* x / (1 + exp(-z)), where z is `negative` or not and has magnitude -(minus_size + low). */
INLINE vec times_sigmoid(vec x, mask negative, vec minus_size, const vec *low) {
    exponential e = split_exp(greater(splat(EXP_UNDERFLOW), minus_size), low);
    vec lifted = power_of_two(e.n, LIFT);
    vec scale = greater(lifted, splat(1)) * LOWER; /* any smaller would vanish beside 1 */
    vec denominator = multiply_add(e.excess, scale, scale + 1);
    /* Times exp(z) above and below the line. The bound keeps -inf from giving NaN. */
    vec top = greater(splat(EXP_UNDERFLOW), x) * lifted;
    vec quotient = blend(negative, multiply_add(e.excess, top, top), x) / denominator;
    return quotient * blend(negative, splat(LOWER), splat(1));
}

INLINE vec vector_sigmoid(vec x) { return times_sigmoid(splat(1), x < 0, -magnitude(x), NULL); }
INLINE vec vector_silu(vec x) { return times_sigmoid(x, x < 0, -magnitude(x), NULL); }

/* x/2 * (1 + tanh(u)) is x * sigmoid(2u), which does not cancel. */
INLINE vec vector_gelu_tanh(vec x) {
    vec size = lesser(splat(TAIL_END), magnitude(x));
    twofold cubic = twofold_product(exact_product(size, size), constant(GELU_CUBIC));
    twofold z = twofold_product(twofold_sum(cubic, constant(GELU_LINEAR)), widen(-size));
    return times_sigmoid(x, x < 0, z.high, &z.low);
}

/* factor * Phi(-a), where Phi is the normal distribution, lifted by 2^LIFT. */
INLINE vec lifted_normal_tail(vec factor, vec a, twofold minus_half_square) {
    twofold w = twofold_quotient(factor, exact_sum(a, splat(1)));
    vec series = SERIES(TAIL_SERIES, (a - 4) / (a + 4));
    vec rest = multiply_add(w.high, series, w.low * (series + (scalar)0.5));
    exponential e = split_exp(minus_half_square.high, &minus_half_square.low);
    vec scale = power_of_two(e.n, LIFT), head = w.high * (scale * (scalar)0.5), tail = rest * scale;
    return head + multiply_add(head + tail, e.excess, tail);
}

/* x * Phi(x) */
INLINE vec vector_gelu(vec x) {
    vec a = lesser(splat(TAIL_END), magnitude(x));
    vec tail = lifted_normal_tail(a, a, exact_product(a, a * (scalar)-0.5)) * LOWER;
    return flip_sign(magnitude(greater(splat(0), x) - tail), sign_of(x));
}

INLINE vec vector_erf(vec x) {
    vec size = lesser(splat(6), magnitude(x)); /* erf(6) rounds to 1 */
    vec near = multiply_add(size, SERIES(ERF_SERIES, size * size), size);
    if (!any(size > 1)) return flip_sign(near, sign_of(x));
    vec tail = lifted_normal_tail(splat(2), size * (scalar)M_SQRT2, exact_product(size, -size));
    return flip_sign(blend(size > 1, 1 - tail * LOWER, near), sign_of(x));
}
