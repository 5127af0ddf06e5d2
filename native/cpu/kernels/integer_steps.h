/* The steps of the elementwise bytecode that are plain loops over integers of one width, which the
 * compiler vectorises. The narrow integers have all of their steps here, since widening a byte to a
 * scalar would quarter their speed. Every width divides by a scalar here, by multiplying.
 *
 * This file is included once for each type T, with BITS defined as its width, and with NARROW
 * defined if no kernels have it as their scalar. */

#ifndef NDV_INTEGER_STEPS_SHARED
#define NDV_INTEGER_STEPS_SHARED

#include "cpu/kernels/step_loops.h"

typedef void row_loop(char *out, const char *const *sources, int64_t count);

/* Runs a loop on each row of a tile. A scalar source is first repeated across a few cache lines, so
 * that no step needs a second loop for it. */
static void for_each_row(const ndv_step_tile *t, row_loop *loop) {
    enum { REPEATED_BYTES = 1024 };
    const int64_t size = t->out.col, row_bytes = t->cols * size;
    _Alignas(NDV_CACHE_LINE) uint64_t repeated[3][REPEATED_BYTES / 8];
    const uint64_t ones = UINT64_MAX / (UINT64_MAX >> (64 - 8 * size)); /* 0x0101... for bytes */
    for (int64_t i = 0; i < t->rows; i++) {
        int64_t piece = row_bytes;
        for (int s = 0; s < 3; s++) {
            if (t->sources[s].col) continue;
            piece = min64(row_bytes, REPEATED_BYTES);
            uint64_t bits = 0;
            memcpy(&bits, ndv_matrix_at(t->sources[s], i, 0).data, size);
            for (int64_t word = 0; word < ceil_div(piece, 8); word++)
                repeated[s][word] = bits * ones;
        }
        for (int64_t at = 0; at < row_bytes; at += piece) {
            const char *from[3];
            for (int s = 0; s < 3; s++)
                from[s] = t->sources[s].col ? ndv_matrix_at(t->sources[s], i, 0).data + at
                                            : (const char *)repeated[s];
            loop(ndv_matrix_at(t->out, i, 0).data + at, from, min64(piece, row_bytes - at) / size);
        }
    }
}

/* A negative power truncates toward zero. */
static inline int64_t narrow_power(int64_t base, int64_t exponent) {
    if (exponent < 0) return base == -1 && exponent & 1 ? -1 : base == 1 || base == -1;
    int64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) power *= base;
    return power;
}

#define FOR_EACH_NARROW_STEP(X)                                                                    \
    X(BITWISE_AND, (a & b))                                                                        \
    X(BITWISE_OR, a | b)                                                                           \
    X(BITWISE_XOR, a ^ b)                                                                          \
    X(INVERT, ~a)                                                                                  \
    X(LOGICAL_NOT, a == 0)                                                                         \
    X(ADD, a + b)                                                                                  \
    X(SUBTRACT, a - b)                                                                             \
    X(MULTIPLY, (a * b))                                                                           \
    X(FLOOR_DIVIDE, OF_T(quotient)(a, b))                                                          \
    X(REMAINDER, (a - OF_T(quotient)(a, b) * b) & -(b != 0))                                       \
    X(POWER, narrow_power(a, b))                                                                   \
    X(NEGATIVE, -a)                                                                                \
    X(ABS, a > 0 ? a : -a)                                                                         \
    X(RELU, a > 0 ? a : 0)                                                                         \
    X(MAXIMUM, a > b ? a : b)                                                                      \
    X(MINIMUM, a < b ? a : b)                                                                      \
    X(EQUAL, a == b)                                                                               \
    X(NOT_EQUAL, a != b)                                                                           \
    X(LESS, a < b)                                                                                 \
    X(LESS_EQUAL, a <= b)                                                                          \
    X(GREATER, a > b)                                                                              \
    X(GREATER_EQUAL, a >= b)                                                                       \
    X(WHERE, a ? b : c)                                                                            \
    X(SIGN, a > 0 ? 1 : -(a != 0))                                                                 \
    X(BITWISE_LEFT_SHIFT, (U)b < BITS ? (uint32_t)a << (b & (BITS - 1)) : 0)                       \
    X(BITWISE_RIGHT_SHIFT, (U)b < BITS ? a >> (b & (BITS - 1)) : a >> (BITS - 1) >> 1)

#define OF_T(name) JOIN(JOIN(name, _), T)
#define U JOIN(JOIN(uint, BITS), _t)
#define DOUBLE_WIDTH JOIN(DOUBLE_WIDTH_, BITS)
#define DOUBLE_WIDTH_8 uint16_t
#define DOUBLE_WIDTH_16 uint32_t
#define DOUBLE_WIDTH_32 uint64_t
#define DOUBLE_WIDTH_64 unsigned __int128
#endif

typedef T OF_T(unaligned) __attribute__((aligned(1), may_alias));

/* The upper half of a product. No vector instruction gives that of 64 bits, so it comes in parts.
 */
INLINE U OF_T(high_product)(U a, U b) {
    if (BITS < 64) return (DOUBLE_WIDTH)a * b >> BITS;
    const uint64_t a_low = (uint32_t)a, a_high = (uint64_t)a >> 32;
    const uint64_t b_low = (uint32_t)b, b_high = (uint64_t)b >> 32;
    const uint64_t middle = a_high * b_low + (a_low * b_low >> 32);
    return a_high * b_high + (middle >> 32) + ((a_low * b_high + (uint32_t)middle) >> 32);
}

/* Granlund and Montgomery, "Division by Invariant Integers using Multiplication", figure 4.1. For
 * bytes, one product with 2^16 / b is already exact. A negative a is complemented before and after,
 * which rounds down. The divisor is above 1. */
INLINE void OF_T(divide_row)(OF_T(unaligned) * out, const OF_T(unaligned) * x, int64_t count, U b,
                             bool gives_remainder) {
    const int bits = 64 - __builtin_clzll(b - 1); /* log2(b), rounded up */
    const U magic = (U)(((((DOUBLE_WIDTH)1 << bits) - b) << BITS) / b + 1);
    const volatile uint16_t narrow = UINT16_MAX / b + 1; /* or GCC forgets that it fits 16 bits */
    const uint16_t reciprocal = narrow;
    FOR_EACH_ELEMENT(int64_t i = 0; i < count; i++) {
        const U sign = x[i] >> (BITS - 1) >> 1, a = x[i] ^ sign,
                high = OF_T(high_product)(a, magic);
        const U quotient =
            sign ^ (BITS == 8 ? (U)((uint32_t)(uint16_t)a * reciprocal >> 16)
                              : (U)(high + ((U)(a - high) >> 1)) >> ((bits - 1) & (BITS - 1)));
        out[i] = gives_remainder ? x[i] - quotient * b : quotient;
    }
}

static bool OF_T(divide_by_scalar)(const ndv_step_tile *t, bool gives_remainder) {
    const T b = *(const OF_T(unaligned) *)t->sources[1].data;
    if (b < 2) return false;
    for (int64_t i = 0; i < t->rows; i++) {
        void *out = ndv_matrix_at(t->out, i, 0).data, *x = ndv_matrix_at(t->sources[0], i, 0).data;
        if (gives_remainder)
            OF_T(divide_row)(out, x, t->cols, b, true);
        else
            OF_T(divide_row)(out, x, t->cols, b, false);
    }
    return true;
}

#ifdef NARROW

/* A float that holds both integers has a quotient with the right whole part. */
INLINE T OF_T(quotient)(T a, T b) {
    const T divisor = b | (b == 0);
    if (BITS == 32) return (T)((double)a / divisor) & -(b != 0);
    const int32_t whole = (int32_t)((float)a / divisor), rest = a - whole * divisor;
    return (whole - ((rest != 0) & ((rest ^ (int32_t)divisor) < 0))) & -(b != 0);
}

#define DEFINE_NARROW_STEP(name, expression)                                                       \
    static void OF_T(row_##name)(char *out, const char *const *sources, int64_t count) {           \
        const OF_T(unaligned) *x = (const void *)sources[0], *y = (const void *)sources[1],        \
                              *z = (const void *)sources[2];                                       \
        FOR_EACH_ELEMENT(int64_t i = 0; i < count; i++) {                                          \
            const T a = x[i], b = y[i], c = z[i];                                                  \
            (void)b, (void)c;                                                                      \
            ((OF_T(unaligned) *)out)[i] = expression;                                              \
        }                                                                                          \
    }
#define NARROW_STEP_ENTRY(name, expression) [NDV_STEP_##name] = OF_T(row_##name),

FOR_EACH_NARROW_STEP(DEFINE_NARROW_STEP)

static void OF_T(narrow_step)(ndv_step_code code, const ndv_step_tile *t) {
    static row_loop *const loops[] = {FOR_EACH_NARROW_STEP(NARROW_STEP_ENTRY)};
    for_each_row(t, loops[code]);
}
#endif

#undef T
#undef BITS
