/* The elementary functions that models seldom use, built from the parts of exp, log and sin. */
#pragma once

#include "cpu/kernels/trigonometry.h"

/* From here on, 1 is too small to matter beside x^2, so the square root of x^2 +- 1 is x. */
static const scalar BEYOND_ONE = 0x1p28;

INLINE mask is_finite(vec x) { return magnitude(x) < INFINITY; }
INLINE vec with_sign_of(vec size, vec x) { return flip_sign(size, sign_of(x)); }
INLINE double_word negated(double_word x) { return (double_word){-x.high, -x.low}; }

/* The nearest scalar. If the high part is inf or NaN, the low part is meaningless. */
INLINE vec rounded(double_word x) { return blend(is_finite(x.high), x.high + x.low, x.high); }

/* a / b, where the low part of b must be small beside its high part. */
INLINE double_word quotient_of(double_word a, double_word b) {
    double_word q = double_word_quotient(a.high, b);
    return (double_word){q.high, q.low + a.low / b.high};
}

/* ---- Logarithms ---- */

/* log(high + low) is log(high) + low / high, as the next term is too small to matter. */
INLINE double_word log_of(double_word x) {
    double_word log = double_word_log(x.high);
    return (double_word){log.high, log.low + x.low / x.high};
}

INLINE double_word log_of_one_plus(vec x) { return log_of(exact_sum(splat(1), x)); }

/* log(x * 2^doublings) to only a scalar's precision, in a third of the time. */
INLINE vec rounded_log_of(double_word x, vec doublings) {
    const vec tiny = x.low / x.high;
    return log_plus(x.high, &doublings, &tiny);
}

/* log(x) * factor, with the greater terms kept exact. That makes log2(8) and log10(1000) exactly 3.
 */
INLINE vec log_times(vec x, const scalar *factor) {
    vec n, f = split_log(x, &n);
    const double_word whole = double_word_product(widen(n), constant(LN2));
    const double_word head = exact_sum(whole.high, f);
    const vec rest = log_excess(f, whole.low + head.low);
    const double_word product = double_word_product(widen(head.high), constant(factor));
    return with_log_limits(x, product.high + multiply_add(rest, splat(factor[0]), product.low));
}

INLINE vec vector_log2(vec x) { return log_times(x, LOG2_OF_E); }
INLINE vec vector_log10(vec x) { return log_times(x, LOG10_OF_E); }
INLINE vec vector_log1p(vec x) {
    return blend(x == 0, x, rounded_log_of(exact_sum(splat(1), x), splat(0)));
}

/* ---- Exponentials ---- */

/* Beyond +-FAR, either exp(x) or 1 is too small to matter beside the other. */
static const scalar FAR = 40;

INLINE vec exp_of(double_word x) {
    vec low = (vec)((mask)x.low & (magnitude(x.high) < -EXP_UNDERFLOW)); /* NaN if high is inf */
    return exp_of_sum(x.high, &low);
}

/* With x = n ln 2 + r, this is (2^n - 1) + 2^n r + 2^n (exp(r) - 1 - r). The first two terms can
 * nearly cancel, so they are added exactly, and r keeps its rounding error. */
INLINE vec vector_expm1(vec x) {
    vec near = lesser(splat(FAR), greater(splat(-FAR), x));
    vec shifted = multiply_add(near, splat(LOG2_OF_E[0]), splat(ROUNDER)), n = shifted - ROUNDER;
    vec scale = power_of_two((bits)shifted << FRACTION_BITS, 0);
    double_word r = exact_sum(fused(n, splat(-LN2[0]), near), n * -LN2[1]);
    vec rest = multiply_add(r.high * r.high, SERIES(EXP_SERIES, r.high), r.low);
    vec result = rounded(
        double_word_sum(exact_sum(scale, splat(-1)), (double_word){scale * r.high, scale * rest}));
    if (any(x > FAR)) result = blend(x > FAR, exp_of(widen(x)), result);
    return blend(x == 0, x, result);
}

/* max(a, b) + log(1 + exp(-|a - b|)), which cannot overflow. Equal infinities are 0 apart. */
INLINE vec vector_logaddexp(vec a, vec b) {
    vec high = maximum(a, b);
    vec ratio = blend(a == b, splat(1), exp_of(exact_sum(minimum(a, b), -high)));
    return rounded(double_word_sum(widen(high), log_of_one_plus(ratio)));
}

/* ---- Hyperbolic functions ---- */

/* Beyond FAR, sinh and cosh are both exp(size) / 2. That is computed as exp(size - ln 2), which is
 * still finite for a little way after exp(size) has overflowed. */
INLINE vec unless_far(vec size, vec near) {
    if (!any(size > FAR)) return near;
    return blend(size > FAR, exp_of(double_word_sum(widen(size), negated(constant(LN2)))), near);
}

/* With t = exp(size) - 1, sinh is (t + t / (1 + t)) / 2, and cosh is 1 + t^2 / 2(1 + t). */
INLINE vec vector_sinh(vec x) {
    vec size = magnitude(x), t = vector_expm1(size);
    return with_sign_of(unless_far(size, (t + t / (1 + t)) * (scalar)0.5), x);
}

INLINE vec vector_cosh(vec x) {
    vec size = magnitude(x), t = vector_expm1(size), ratio = t / (1 + t);
    return unless_far(size, multiply_add(t * (scalar)0.5, ratio, splat(1)));
}

/* asinh and acosh are log(x + sqrt(x^2 +- 1)). The caller gives that sum as a double word, which
 * keeps the digits of a result near 0. For a large x, whose square may overflow, it is 2x. */
INLINE vec inverse_hyperbolic(vec x, double_word sum) {
    mask far = x > BEYOND_ONE;
    sum = (double_word){blend(far, x, sum.high), blend(far, splat(0), sum.low)};
    return rounded_log_of(sum, blend(far, splat(1), splat(0)));
}

INLINE vec vector_asinh(vec x) {
    vec size = magnitude(x), square = size * size;
    vec excess = size + square / (1 + square_root(1 + square)); /* of the sum over 1 */
    return with_sign_of(inverse_hyperbolic(size, exact_sum(splat(1), excess)), x);
}

INLINE vec vector_acosh(vec x) {
    vec acosh = inverse_hyperbolic(x, exact_sum(x, square_root(fused(x, x, splat(-1)))));
    return blend(x < 1, splat(NAN), acosh);
}

/* log(1 + 2x / (1 - x)) / 2, with the quotient as a double word. */
INLINE vec vector_atanh(vec x) {
    vec size = magnitude(x);
    double_word excess = double_word_quotient(size + size, exact_sum(splat(1), -size));
    vec twice = rounded_log_of(double_word_sum(widen(splat(1)), excess), splat(0));
    return with_sign_of(blend(size == 1, splat(INFINITY), twice * (scalar)0.5), x);
}

/* ---- Tangents, and the inverse trigonometric functions ---- */

/* sin(r) / cos(r) for the reduced angle r, or in an odd quadrant -cos(r) / sin(r). Both are double
 * words, so that their rounding errors do not add up. */
INLINE vec vector_tan(vec x) {
    bits quadrants;
    vec r = reduce_angle(magnitude(x), NDV_LENGTH(HALF_PI), true, &quadrants), z = r * r;
    double_word sin = exact_sum(r, r * z * SERIES(SIN_SERIES, z));
    double_word cos = exact_sum(splat(1), z * multiply_add(z, SERIES(COS_SERIES, z), splat(-0.5)));
    mask odd = -(mask)(quadrants & 1);
    double_word top = {blend(odd, -cos.high, sin.high), blend(odd, -cos.low, sin.low)};
    double_word bottom = {blend(odd, sin.high, cos.high), blend(odd, sin.low, cos.low)};
    return with_sign_of(rounded(quotient_of(top, bottom)), x);
}

/* The angle of (x, |y|) is a whole number of eighths of a turn, plus or minus atan(t) for a small
 * t. Three identities lead there from q, the lesser of |y / x| and |x / y|:
 *
 *   q > tan(pi/8)   atan(q) = pi/4 + atan((q - 1) / (q + 1))
 *   |y| > |x|       the angle is pi/2 less that
 *   x is negative   the angle is pi less that */
INLINE vec vector_atan2(vec y, vec x) {
    vec across = magnitude(x), up = magnitude(y);
    /* 0 / 0 counts as 0, and inf / inf as 1. */
    vec q = blend(across == up, blend(up == 0, up, splat(1)),
                  minimum(across, up) / maximum(across, up));
    mask is_high = q > (scalar)(M_SQRT2 - 1), is_steep = up > across, is_left = (mask)x < 0;
    double_word t = quotient_of(exact_sum(q, splat(-1)), exact_sum(q, splat(1)));
    t = (double_word){blend(is_high, t.high, q), blend(is_high, t.low, splat(0))};
    vec z = t.high * t.high, rest = multiply_add(t.high * z, SERIES(ATAN_SERIES, z), t.low);

    vec eighths = blend(is_high, splat(1), splat(0));
    eighths = blend(is_steep, 2 - eighths, eighths);
    eighths = blend(is_left, 4 - eighths, eighths);
    mask minus = sign_of((vec)(is_steep ^ is_left));
    double_word whole = double_word_product(widen(eighths * (scalar)0.5), constant(HALF_PI));
    double_word part = {flip_sign(t.high, minus), flip_sign(rest, minus)};
    return with_sign_of(rounded(double_word_sum(whole, part)), y);
}

/* The other leg of a right triangle whose hypotenuse is 1, or NaN if x is too long to be one. */
INLINE vec other_leg(vec x) { return square_root(fused(-x, x, splat(1))); }

INLINE vec vector_asin(vec x) { return vector_atan2(x, other_leg(x)); }
INLINE vec vector_acos(vec x) { return vector_atan2(other_leg(x), x); }

/* Huge or tiny operands are scaled by a power of two, so that their squares stay normal. As in C,
 * an infinity wins over a NaN. */
INLINE vec vector_hypot(vec a, vec b) {
    const scalar limit = SCALAR_SIZE == 4 ? 0x1p50 : 0x1p400, lift = limit * limit;
    a = magnitude(a), b = magnitude(b);
    vec high = maximum(a, b), low = minimum(a, b);
    vec scale =
        blend(high > limit, splat(1 / lift), blend(high < 1 / limit, splat(lift), splat(1)));
    high *= scale, low *= scale;
    vec length = square_root(multiply_add(high, high, low * low)) / scale;
    return blend((a == INFINITY) | (b == INFINITY), splat(INFINITY), length);
}

/* ---- Rounding ---- */

/* Adding 2^FRACTION_BITS leaves no room for a fraction, so the sum is rounded to nearest even. Any
 * larger number is an integer already. */
INLINE vec vector_round(vec x) {
    const scalar all_integers = (scalar)(INT64_C(1) << FRACTION_BITS);
    vec size = magnitude(x);
    return with_sign_of(blend(size < all_integers, (size + all_integers) - all_integers, size), x);
}

INLINE vec vector_floor(vec x) {
    vec nearest = vector_round(x);
    return blend(nearest > x, nearest - 1, nearest);
}

INLINE vec vector_ceil(vec x) { return -vector_floor(-x); }
INLINE vec vector_trunc(vec x) { return with_sign_of(vector_floor(magnitude(x)), x); }

/* The value of `dtype` that follows a in the direction of b. Floats of one sign are ordered as
 * their bits are, so this adds 1 to the last bit that the dtype keeps, or subtracts it.
 *
 * float16 also has a narrower range than the float32 that holds it. Its infinity acts as 2^16, and
 * its subnormals are 2^-24 apart. */
INLINE vec vector_nextafter(vec a, vec b, ndv_dtype dtype) {
    const int dropped_bits = dtype == NDV_FLOAT16 ? 13 : dtype == NDV_BFLOAT16 ? 16 : 0;
    mask outward = (a == 0) | ((a < b) ^ (a < 0));
    vec size = dtype == NDV_FLOAT16 ? lesser(splat(0x1p16), magnitude(a)) : magnitude(a);
    vec next = (vec)((mask)size + ((~outward | 1) << dropped_bits));
    if (dtype == NDV_FLOAT16)
        next = blend(outward, greater(next, size + 0x1p-24f), lesser(next, size - 0x1p-24f));
    next = with_sign_of(next, blend(a == 0, b, a));
    return blend((a != a) | (b != b), a + b, blend(a == b, b, next));
}
