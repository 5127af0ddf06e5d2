/* exp, log and pow, and the double-word arithmetic that keeps them accurate. */
#pragma once

#include <math.h>

#include "cpu/kernels/constants.h"

#define SERIES(coefficients, x) horner(coefficients, NDV_LENGTH(coefficients), x)

/* 1.5 * 2^FRACTION_BITS. Floats of this size are one apart, so adding it rounds a small number
 * to an integer, which can then be read from the low bits of the sum. Subtracting it again
 * gives that integer as a float. */
static const scalar ROUNDER = 3 * (scalar)(INT64_C(1) << (FRACTION_BITS - 1));

INLINE vec horner(const scalar *coefficients, int count, vec x) {
    vec sum = splat(coefficients[0]);
    UNROLL for (int i = 1; i < count; i++) sum = multiply_add(sum, x, splat(coefficients[i]));
    return sum;
}

INLINE mask sign_of(vec x) { return (mask)x & (mask)splat(-0.0); }
INLINE vec flip_sign(vec x, mask sign) { return (vec)((mask)x ^ sign); }
INLINE vec magnitude(vec x) { return (vec)((mask)x & ~(mask)splat(-0.0)); }
INLINE vec square_root(vec x) { return JOIN(sqrt_, NDV_SCALAR)(x); }

/* a * b + c rounded once on every instruction set, for where the algorithm depends on that. */
INLINE vec fused(vec a, vec b, vec c) {
#ifdef VECTOR_LACKS_FMA
    for (int i = 0; i < LANES; i++)
        c[i] = _Generic(c[i], float: fmaf, double: fma)(a[i], b[i], c[i]);
    return c;
#else
    return multiply_add(a, b, c);
#endif
}

/* The unevaluated sum high + low, which has about twice a scalar's precision. */
typedef struct {
    vec high, low;
} double_word;

INLINE double_word widen(vec x) { return (double_word){x, splat(0)}; }
INLINE double_word constant(const scalar *parts) {
    return (double_word){splat(parts[0]), splat(parts[1])};
}

/* Knuth's TwoSum: the rounded sum, and its rounding error. */
INLINE double_word exact_sum(vec a, vec b) {
    vec sum = a + b, b_part = sum - a;
    return (double_word){sum, (a - (sum - b_part)) + (b - b_part)};
}

INLINE double_word exact_product(vec a, vec b) {
    return (double_word){a * b, fused(a, b, -(a * b))};
}

INLINE double_word double_word_sum(double_word a, double_word b) {
    double_word sum = exact_sum(a.high, b.high);
    return (double_word){sum.high, sum.low + (a.low + b.low)};
}

INLINE double_word double_word_product(double_word a, double_word b) {
    double_word p = exact_product(a.high, b.high);
    return (double_word){p.high, multiply_add(a.high, b.low, multiply_add(a.low, b.high, p.low))};
}

INLINE double_word double_word_quotient(vec a, double_word b) {
    vec reciprocal = 1 / b.high, q = a * reciprocal;
    return (double_word){q, multiply_add(-q, b.low, fused(-q, b.high, a)) * reciprocal};
}

/* 2^n * (1 + excess), kept apart so that callers can round only once. */
typedef struct {
    vec excess;
    bits n; /* shifted to the place of the exponent */
} exponential;

/* A result that may be subnormal is computed 2^LIFT times too large, and multiplied by LOWER at
 * the very end. So it keeps all its digits until then, and underflows in one rounding. */
enum { LIFT = 64 };
static const scalar LOWER = 0x1p-64;

/* 2^(n + offset), where n is already shifted to the place of the exponent. */
INLINE vec power_of_two(bits n, int offset) {
    return (vec)(n + (bits)splat(1) + ((bits)(offset + (mask){0}) << FRACTION_BITS));
}

/* Range reduction for exp, after Cody and Waite. It returns r = x + low - n ln 2, for the
 * integer n that is nearest to x / ln 2, so that exp(x + low) = 2^n exp(r). `low` may be null.
 * `exponent` gets n + offset, shifted to the place of a float's exponent. */
INLINE vec reduce_by_ln2(vec x, const vec *low, int offset, bits *exponent) {
    /* Few enough bits that its product with n is exact even without a fused multiply-add. */
    const scalar ln2_head = SCALAR_SIZE == 4 ? 0x1.62e4p-1 : 0x1.62e42fefap-1;
    const scalar ln2_tail = (LN2[0] - ln2_head) + LN2[1], rounder = ROUNDER + offset;
    vec rounded = multiply_add(x, splat(1 / LN2[0]), splat(rounder)), n = rounded - rounder;
    *exponent = (bits)rounded << FRACTION_BITS;
    vec r = multiply_add(n, splat(-ln2_head), x);
    return low ? r + multiply_add(n, splat(-ln2_tail), *low) : multiply_add(n, splat(-ln2_tail), r);
}

/* exp(x + low), for x from EXP_UNDERFLOW to EXP_OVERFLOW. */
INLINE exponential split_exp(vec x, const vec *low) {
    bits n;
    vec r = reduce_by_ln2(x, low, 0, &n);
    return (exponential){multiply_add(r * r, SERIES(EXP_SERIES, r), r), n};
}

/* Replaces each of `count` vectors by its exp, for x <= 0, which is all that softmax needs. The
 * power of two is lifted by 2^LIFT and the polynomial's coefficients are lowered to match, so
 * their product is the only step that can underflow. */
INLINE void exps_of_negatives(int count, vec *x) {
    enum { TERMS = NDV_LENGTH(EXP_SERIES) };
    vec r[BATCH], sum[BATCH];
    UNROLL for (int v = 0; v < count; v++) {
        bits lifted;
        r[v] =
            reduce_by_ln2(greater(splat(EXP_UNDERFLOW), x[v]), NULL, EXPONENT_BIAS + LIFT, &lifted);
        /* Zeroed, since underflowing is slow on some CPUs. */
        x[v] = (vec)((mask)lifted & ~(x[v] < EXP_UNDERFLOW));
        sum[v] = splat(EXP_SERIES[0] * LOWER);
    }
    UNROLL for (int i = 1; i < TERMS + 2; i++) {
        vec coefficient = splat((i < TERMS ? EXP_SERIES[i] : 1) * LOWER);
        UNROLL for (int v = 0; v < count; v++) sum[v] = multiply_add(sum[v], r[v], coefficient);
    }
    UNROLL for (int v = 0; v < count; v++) x[v] *= sum[v];
}

/* exp(x + low) for any x. Small results are computed 2^LIFT higher and large ones 2^LIFT lower,
 * so that 2^n is always a normal number. The last factor, 1 / lift, is made from lift's bits. */
INLINE vec exp_of_sum(vec x, const vec *low) {
    vec clamped = lesser(splat(EXP_OVERFLOW), greater(splat(EXP_UNDERFLOW), x));
    exponential e = split_exp(clamped, low);
    vec lift = blend(x < 0, splat(1 / LOWER), splat(LOWER));
    vec scale = (vec)(e.n + (bits)lift);
    return multiply_add(e.excess, scale, scale) * (vec)(2 * (bits)splat(1) - (bits)lift);
}

INLINE vec vector_exp(vec x) { return exp_of_sum(x, NULL); }

/* Range reduction for log. It splits a positive x into 2^n * (1 + f), with 1 + f between the
 * square roots of a half and of two, and returns f. A subnormal x is first made normal. */
INLINE vec split_log(vec x, vec *n) {
    const bits root_half = (bits)splat(0.70710678118654752);
    mask subnormal = x < SMALLEST_NORMAL;
    bits raised = (bits)blend(subnormal, x * (1 / LOWER), x);
    bits biased = (raised + ((bits)splat(1) - root_half)) >> FRACTION_BITS;
    *n = (vec)(biased + (bits)splat(ROUNDER)) -
         blend(subnormal, splat(ROUNDER + EXPONENT_BIAS + LIFT), splat(ROUNDER + EXPONENT_BIAS));
    return (vec)(raised - (biased << FRACTION_BITS) + (bits)splat(1)) - 1;
}

/* Returns `log` where x is positive and finite, and otherwise -inf, NaN or inf, as C's log
 * does. */
INLINE vec with_log_limits(vec x, vec log) {
    mask ordinary = (x > 0) & (x < INFINITY);
    if (!any(~ordinary)) return log;
    return blend(ordinary, log, blend(x == 0, splat(-INFINITY), blend(x < 0, splat(NAN), x)));
}

/* log(1 + f) - f + tiny. It is 2 atanh(s) with s = f / (2 + f), arranged so that the exact f
 * carries most of the logarithm. */
INLINE vec log_excess(vec f, vec tiny) {
    vec s = f / (2 + f), z = s * s;
    vec series = z * multiply_add(z, SERIES(LOG_SERIES, z), splat(TWO_THIRDS[0]));
    return multiply_add(s, series - f, tiny);
}

/* log(x * 2^doublings) + tiny, where either of the last two may be null. */
INLINE vec log_plus(vec x, const vec *doublings, const vec *tiny) {
    vec n, f = split_log(x, &n);
    if (doublings) n += *doublings;
    vec small = log_excess(f, tiny ? n * LN2[1] + *tiny : n * LN2[1]);
    return with_log_limits(x, multiply_add(n, splat(LN2[0]), f + small));
}

INLINE vec vector_log(vec x) { return log_plus(x, NULL, NULL); }

/* log(x) to double-word precision. pow needs that, since exp magnifies the relative error of y
 * * log(x) by up to EXP_OVERFLOW. */
INLINE double_word double_word_log(vec x) {
    vec n, f = split_log(x, &n);
    double_word s = double_word_quotient(f, exact_sum(splat(2), f)), z = double_word_product(s, s);
    double_word factor =
        double_word_sum(constant(TWO_THIRDS), widen(z.high * SERIES(LOG_SERIES, z.high)));
    double_word log = double_word_sum((double_word){2 * s.high, 2 * s.low},
                                      double_word_product(double_word_product(s, z), factor));
    log = double_word_sum(double_word_product(widen(n), constant(LN2)), log);
    return (double_word){with_log_limits(x, log.high), log.low};
}

INLINE mask is_integer(vec x) {
    const scalar all_integers = (scalar)(INT64_C(1) << FRACTION_BITS);
    vec size = magnitude(x);
    return (size >= all_integers) | ((size + all_integers) - all_integers == size);
}

/* As C's pow, by way of exp(y * log |x|). x ** 2 and x ** 0.5 give exactly x * x and sqrt(x). */
INLINE vec vector_power(vec x, vec y) {
    mask is_square = y == 2, is_root = (y == 0.5) & (x > 0);
    if (!any(~is_square)) return x * x;
    vec exact = blend(is_square, x * x, square_root(x));
    if (!any(~(is_square | is_root))) return exact;

    double_word exponent = double_word_product(double_word_log(magnitude(x)), widen(y));
    vec low = (vec)((mask)exponent.low & (magnitude(exponent.high) < -EXP_UNDERFLOW));
    vec power = exp_of_sum(exponent.high, &low);

    mask whole = is_integer(y), odd = whole & ~is_integer(y * (scalar)0.5);
    power = blend((y == 0) | (x == 1) | ((x == -1) & whole), splat(1), power);
    power =
        blend((x < 0) & (x > -INFINITY) & ~whole, splat(NAN), flip_sign(power, sign_of(x) & odd));
    return blend(is_square | is_root, exact, power);
}
