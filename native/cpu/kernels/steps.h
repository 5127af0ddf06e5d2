/* The steps of the elementwise bytecode. Each is an expression of the vectors a, b and c.
 *
 * The steps that models spend their time in get loops of their own. The others, the *plain* steps,
 * share one loop, which calls them for each batch of vectors; see step_loops.h. */
#pragma once

#include "cpu/kernels/arithmetic.h"

/* 1 where m is set, and 0 elsewhere. */
INLINE vec truth(mask m) { return (vec)(m & (mask)splat(1)); }

/* Applies a scalar function lane by lane, for operations that have no vector instruction. */
#define EACH_LANE(function, a, b)                                                                  \
    ({                                                                                             \
        vec each = a;                                                                              \
        for (int l = 0; l < LANES; l++) each[l] = function(a[l], b[l]);                            \
        each;                                                                                      \
    })

#if SCALAR_IS_FLOAT

#include "cpu/kernels/activations.h"
#include "cpu/kernels/elementary.h"

static scalar slow_remainder(scalar a, scalar b) {
    return _Generic(a, float: fmodf, double: fmod)(a, b);
}

/* Exactly C's fmod. While |a / b| is small enough to round to the nearest integer n, one fused
 * multiply-add gives |a| - n |b| exactly. If n was rounded up that is negative, and |b| is
 * added back. Larger quotients go to the C library. */
INLINE vec truncated_remainder(vec a, vec b) {
    vec x = magnitude(a), y = magnitude(b), quotient = x / y;
    if (any(~((quotient < ROUNDER / 8) & (y < INFINITY)))) return EACH_LANE(slow_remainder, a, b);
    vec rest = fused(ROUNDER - (quotient + ROUNDER), y, x);
    return flip_sign(blend(rest < 0, rest + y, magnitude(rest)), sign_of(a));
}

/* Whether a remainder is not zero and has the opposite sign to the divisor. */
INLINE mask opposes(vec rest, vec b) { return (rest != 0) & ((rest < 0) ^ (b < 0)); }

/* As in Python, a remainder has the divisor's sign. */
INLINE vec vector_remainder(vec a, vec b) {
    vec rest = truncated_remainder(a, b);
    return blend(rest == 0, (vec)sign_of(b), blend(opposes(rest, b), rest + b, rest));
}

/* Consistent with the remainder, which floor(a / b) is not: 1 // 0.1 is 9. */
INLINE vec vector_floor_quotient(vec a, vec b) {
    vec rest = truncated_remainder(a, b), quotient = (a - rest) / b - truth(opposes(rest, b));
    vec whole = vector_round(quotient);
    whole -= truth(whole - quotient == 0.5); /* NumPy rounds a tie down */
    return blend(b == 0, a / b, blend(quotient == 0, (vec)sign_of(a / b), whole));
}

#define FOR_EACH_STEP_OF_THIS_KIND(X)                                                              \
    X(FLOOR_DIVIDE, 2, vector_floor_quotient(a, b))                                                \
    X(REMAINDER, 2, vector_remainder(a, b))                                                        \
    X(POWER, 2, vector_power(a, b))                                                                \
    X(ABS, 1, magnitude(a))                                                                        \
    X(ROUND, 1, vector_round(a))                                                                   \
    X(FLOOR, 1, vector_floor(a))                                                                   \
    X(CEIL, 1, vector_ceil(a))                                                                     \
    X(TRUNC, 1, vector_trunc(a))                                                                   \
    X(ISFINITE, 1, truth(is_finite(a)))                                                            \
    X(ISINF, 1, truth(magnitude(a) == INFINITY))                                                   \
    X(SIGNBIT, 1, truth((mask)a < 0))                                                              \
    X(DIVIDE, 2, a / b)                                                                            \
    X(SQRT, 1, square_root(a))                                                                     \
    X(RSQRT, 1, 1 / square_root(a))                                                                \
    X(EXP, 1, vector_exp(a))                                                                       \
    X(LOG, 1, vector_log(a))                                                                       \
    X(LOG2, 1, vector_log2(a))                                                                     \
    X(LOG10, 1, vector_log10(a))                                                                   \
    X(TANH, 1, vector_tanh(a))                                                                     \
    X(SIN, 1, vector_sin(a))                                                                       \
    X(COS, 1, vector_cos(a))                                                                       \
    X(ERF, 1, vector_erf(a))                                                                       \
    X(SIGMOID, 1, vector_sigmoid(a))                                                               \
    X(SILU, 1, vector_silu(a))                                                                     \
    X(GELU, 1, vector_gelu(a))                                                                     \
    X(GELU_TANH, 1, vector_gelu_tanh(a))

/* X(name, expression) for each plain step. The expression may also use the step's `dtype`. */
#define FOR_EACH_PLAIN_STEP(X)                                                                     \
    X(COPYSIGN, with_sign_of(magnitude(a), b))                                                     \
    X(NEXTAFTER, vector_nextafter(a, b, dtype))                                                    \
    X(RECIPROCAL, 1 / a)                                                                           \
    X(HYPOT, vector_hypot(a, b))                                                                   \
    X(EXPM1, vector_expm1(a))                                                                      \
    X(LOG1P, vector_log1p(a))                                                                      \
    X(LOGADDEXP, vector_logaddexp(a, b))                                                           \
    X(TAN, vector_tan(a))                                                                          \
    X(ASIN, vector_asin(a))                                                                        \
    X(ACOS, vector_acos(a))                                                                        \
    X(ATAN, vector_atan2(a, splat(1)))                                                             \
    X(ATAN2, vector_atan2(a, b))                                                                   \
    X(SINH, vector_sinh(a))                                                                        \
    X(COSH, vector_cosh(a))                                                                        \
    X(ASINH, vector_asinh(a))                                                                      \
    X(ACOSH, vector_acosh(a))                                                                      \
    X(ATANH, vector_atanh(a))                                                                      \
    X(SIGN, blend(a == a, truth(a > 0) - truth(a < 0), a))

#else

/* Dividing by zero, or the least integer by -1, would trap. */
INLINE scalar floor_remainder(scalar a, scalar b) {
    scalar rest = b == 0 || b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE scalar floor_quotient(scalar a, scalar b) {
    return b == 0 ? 0 : b == -1 ? -a : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

/* A negative power truncates toward zero. */
INLINE vec integer_power(vec base, vec exponent) {
    mask inverse = exponent < 0;
    vec power = splat(1), square = base;
    for (vec left = blend(inverse, exponent & 1, exponent); any(left != 0); left >>= 1) {
        power = blend((left & 1) != 0, power * square, power);
        square *= square;
    }
    return power & (~inverse | (base == 1) | (base == -1));
}

#define FOR_EACH_STEP_OF_THIS_KIND(X)                                                              \
    X(FLOOR_DIVIDE, 2, EACH_LANE(floor_quotient, a, b))                                            \
    X(REMAINDER, 2, EACH_LANE(floor_remainder, a, b))                                              \
    X(POWER, 2, integer_power(a, b))                                                               \
    X(ABS, 1, maximum(a, -a))                                                                      \
    X(BITWISE_AND, 2, (a & b))                                                                     \
    X(BITWISE_OR, 2, a | b)                                                                        \
    X(BITWISE_XOR, 2, a ^ b)                                                                       \
    X(INVERT, 1, ~a)                                                                               \
    X(LOGICAL_NOT, 1, truth(a == 0))

#ifdef NDV_SCALAR_i32
typedef u32v unsigned_vec;
#else
typedef u64v unsigned_vec;
#endif

/* As in NumPy, shifting by a negative count, or by the width or more, shifts out every bit. */
enum { SCALAR_BITS = 8 * SCALAR_SIZE };
INLINE mask keeps_bits(vec count) { return (unsigned_vec)count < SCALAR_BITS; }

#define FOR_EACH_PLAIN_STEP(X)                                                                     \
    X(SIGN, truth(a > 0) - truth(a < 0))                                                           \
    X(BITWISE_LEFT_SHIFT, (vec)((unsigned_vec)a << (b & (SCALAR_BITS - 1))) & keeps_bits(b))       \
    X(BITWISE_RIGHT_SHIFT, a >> blend(keeps_bits(b), b, splat(SCALAR_BITS - 1)))

#endif

#ifdef NDV_SCALAR_i64

INLINE scalar unsigned_quotient(uint64_t a, uint64_t b) { return b ? a / b : 0; }
INLINE scalar unsigned_remainder(uint64_t a, uint64_t b) { return b ? a % b : 0; }
INLINE mask below(vec a, vec b) { return (u64v)a < (u64v)b; }

/* An exponent with its top bit set would count as negative. Modulo 2^64, the powers of an odd base
 * repeat after 2^62, and those of an even one are all 0 by then, so that can stand in for 2^63. */
INLINE vec unsigned_power(vec base, vec exponent) {
    return integer_power(base,
                         blend(exponent < 0, (exponent & INT64_MAX) | INT64_C(1) << 62, exponent));
}

/* The plain steps that uint64 has in place of int64's. The rest give the same bits for both. */
#define FOR_EACH_UNSIGNED_STEP(X)                                                                  \
    X(FLOOR_DIVIDE, EACH_LANE(unsigned_quotient, a, b))                                            \
    X(REMAINDER, EACH_LANE(unsigned_remainder, a, b))                                              \
    X(POWER, unsigned_power(a, b))                                                                 \
    X(ABS, a)                                                                                      \
    X(RELU, a)                                                                                     \
    X(SIGN, truth(a != 0))                                                                         \
    X(MAXIMUM, blend(below(a, b), b, a))                                                           \
    X(MINIMUM, blend(below(a, b), a, b))                                                           \
    X(LESS, truth(below(a, b)))                                                                    \
    X(LESS_EQUAL, truth(~below(b, a)))                                                             \
    X(GREATER, truth(below(b, a)))                                                                 \
    X(GREATER_EQUAL, truth(~below(a, b)))                                                          \
    X(BITWISE_RIGHT_SHIFT, (vec)((u64v)a >> (b & (SCALAR_BITS - 1))) & keeps_bits(b))

#else
#define FOR_EACH_UNSIGNED_STEP(X)
#endif

/* X(name, number of sources, expression) for each step that has loops of its own. */
#define FOR_EACH_STEP(X)                                                                           \
    FOR_EACH_STEP_OF_THIS_KIND(X)                                                                  \
    X(ADD, 2, a + b)                                                                               \
    X(SUBTRACT, 2, a - b)                                                                          \
    X(MULTIPLY, 2, (a * b))                                                                        \
    X(NEGATIVE, 1, -a)                                                                             \
    X(RELU, 1, (vec)((mask)a & ~(a <= 0)))                                                         \
    X(MAXIMUM, 2, maximum(a, b))                                                                   \
    X(MINIMUM, 2, minimum(a, b))                                                                   \
    X(EQUAL, 2, truth(a == b))                                                                     \
    X(NOT_EQUAL, 2, truth(a != b))                                                                 \
    X(LESS, 2, truth(a < b))                                                                       \
    X(LESS_EQUAL, 2, truth(a <= b))                                                                \
    X(GREATER, 2, truth(a > b))                                                                    \
    X(GREATER_EQUAL, 2, truth(a >= b))                                                             \
    X(WHERE, 3, blend(a != 0, b, c))
