/* tanh, sigmoid, SiLU, GELU and erf. Each keeps its relative accuracy in its tails, down into
 * the subnormal numbers. */
#pragma once

#include "cpu/kernels/exp_log.h"

/* Near 0, tanh is a polynomial. Further out it is 1 - 2 / (exp(2|x|) + 1), with the sign of x.
 *
 * That formula damps the error of exp, so the range reduction needs only the first part of ln
 * 2. It reduces |x| rather than 2|x|, so r is half of exp's usual argument, and each
 * coefficient is multiplied by a power of two to make up for it. */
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

/* x * sigmoid(z). The caller passes z as its sign, `negative`, and -|z| = minus_size + low.
 *
 * With e = exp(-|z|), which cannot overflow, the result is x / (1 + e) for a positive z, and x
 * e / (1 + e) for a negative one. */
INLINE vec times_sigmoid(vec x, mask negative, vec minus_size, const vec *low) {
    exponential e = split_exp(greater(splat(EXP_UNDERFLOW), minus_size), low);
    vec lifted = power_of_two(e.n, LIFT);
    vec scale = greater(lifted, splat(1)) * LOWER; /* any smaller would vanish beside 1 */
    vec denominator = multiply_add(e.excess, scale, scale + 1);
    /* The numerator for a negative z. Clamping x keeps -inf * 0 from giving NaN. */
    vec top = greater(splat(EXP_UNDERFLOW), x) * lifted;
    vec quotient = blend(negative, multiply_add(e.excess, top, top), x) / denominator;
    return quotient * blend(negative, splat(LOWER), splat(1));
}

INLINE vec vector_sigmoid(vec x) { return times_sigmoid(splat(1), x < 0, -magnitude(x), NULL); }
INLINE vec vector_silu(vec x) { return times_sigmoid(x, x < 0, -magnitude(x), NULL); }

/* GELU's tanh form, x/2 * (1 + tanh(u)), equals x * sigmoid(2u), which does not cancel for a
 * negative x. 2u = x * (GELU_LINEAR + GELU_CUBIC * x^2) is computed as a double word. */
INLINE vec vector_gelu_tanh(vec x) {
    vec size = lesser(splat(TAIL_END), magnitude(x));
    double_word cubic = double_word_product(exact_product(size, size), constant(GELU_CUBIC));
    double_word z =
        double_word_product(double_word_sum(cubic, constant(GELU_LINEAR)), widen(-size));
    return times_sigmoid(x, x < 0, z.high, &z.low);
}

/* factor * Phi(-a) * 2^LIFT, where Phi is the normal distribution function, and a >= 0. It uses
 * Phi(-a) = exp(-a^2/2) * (1/2 + TAIL_SERIES) / (a + 1). The caller supplies -a^2/2. */
INLINE vec lifted_normal_tail(vec factor, vec a, double_word minus_half_square) {
    double_word w = double_word_quotient(factor, exact_sum(a, splat(1)));
    vec series = SERIES(TAIL_SERIES, (a - 4) / (a + 4));
    vec rest = multiply_add(w.high, series, w.low * (series + (scalar)0.5));
    exponential e = split_exp(minus_half_square.high, &minus_half_square.low);
    vec scale = power_of_two(e.n, LIFT), head = w.high * (scale * (scalar)0.5), tail = rest * scale;
    return head + multiply_add(head + tail, e.excess, tail);
}

/* x * Phi(x), which is max(x, 0) - |x| * Phi(-|x|). */
INLINE vec vector_gelu(vec x) {
    vec a = lesser(splat(TAIL_END), magnitude(x));
    vec tail = lifted_normal_tail(a, a, exact_product(a, a * (scalar)-0.5)) * LOWER;
    return flip_sign(magnitude(greater(splat(0), x) - tail), sign_of(x));
}

/* A polynomial up to |x| = 1, and past that 1 - 2 Phi(-|x| sqrt(2)), with the sign of x. */
INLINE vec vector_erf(vec x) {
    vec size = lesser(splat(6), magnitude(x)); /* erf(6) rounds to 1 */
    vec near = multiply_add(size, SERIES(ERF_SERIES, size * size), size);
    if (!any(size > 1)) return flip_sign(near, sign_of(x));
    vec tail = lifted_normal_tail(splat(2), size * (scalar)M_SQRT2, exact_product(size, -size));
    return flip_sign(blend(size > 1, 1 - tail * LOWER, near), sign_of(x));
}
