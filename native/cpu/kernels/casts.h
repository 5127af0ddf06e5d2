/* Converts a row between scalars and the dtypes that elements.h does not handle. These are
 * plain loops, which the compiler vectorises where it can. */
#pragma once

#include "cpu/kernels/elements.h"

/* dtype, C type, least and greatest value */
#define FOR_EACH_INTEGER_DTYPE(X)                                                                  \
    X(NDV_INT8, int8_t, INT8_MIN, INT8_MAX)                                                        \
    X(NDV_INT16, int16_t, INT16_MIN, INT16_MAX)                                                    \
    X(NDV_INT32, int32_t, INT32_MIN, INT32_MAX)                                                    \
    X(NDV_INT64, int64_t, INT64_MIN, INT64_MAX)                                                    \
    X(NDV_UINT8, uint8_t, 0, UINT8_MAX)                                                            \
    X(NDV_UINT16, uint16_t, 0, UINT16_MAX)                                                         \
    X(NDV_UINT32, uint32_t, 0, UINT32_MAX)                                                         \
    X(NDV_UINT64, uint64_t, 0, UINT64_MAX)

/* Converts `count` elements of type FROM to type TO. `expression` computes each from `x`. The
 * contiguous case has a loop of its own, so that it can be vectorised. */
#define CONVERT(TO, to, to_step, FROM, from, from_step, expression)                                \
    if (to_step == sizeof(TO) && from_step == sizeof(FROM))                                        \
        CONVERT_EACH(TO, to, sizeof(TO), FROM, from, sizeof(FROM), expression)                     \
    else                                                                                           \
        CONVERT_EACH(TO, to, to_step, FROM, from, from_step, expression)

#define CONVERT_EACH(TO, to, to_step, FROM, from, from_step, expression)                           \
    for (int64_t i = 0; i < count; i++) {                                                          \
        FROM x;                                                                                    \
        memcpy(&x, from + i * (int64_t)(from_step), sizeof x);                                     \
        TO converted = (TO)(expression);                                                           \
        memcpy(to + i * (int64_t)(to_step), &converted, sizeof converted);                         \
    }

/* Reads integers and bools. Floats never come here: they are always loaded by the build of
 * their own arithmetic type, in vectors. */
static void cast_to_scalars(char *restrict to, ndv_dtype dtype, const char *restrict from,
                            int64_t step, int64_t count) {
#define READ(type, expression) CONVERT(scalar, to, SCALAR_SIZE, type, from, step, expression) break;
#define READ_INTEGER(code, type, least, greatest)                                                  \
    case code: READ(type, x)
    switch (dtype) {
        FOR_EACH_INTEGER_DTYPE(READ_INTEGER)
    case NDV_BOOL: READ(uint8_t, x != 0)
    default: break;
    }
}

/* Rounds toward zero and, if that was inexact, sets the last bit. The bit records that
 * something was dropped, so a second rounding to a half type cannot mistake the value for a
 * tie, and gives what rounding x directly would. */
INLINE float round_to_odd(double x) {
    float nearest = (float)x;
    uint32_t bits;
    memcpy(&bits, &nearest, sizeof bits);
    if (nearest != x && x == x) bits = (bits - (__builtin_fabs(nearest) > __builtin_fabs(x))) | 1;
    memcpy(&nearest, &bits, sizeof bits);
    return nearest;
}

static void cast_to_halves(ndv_dtype dtype, char *to, int64_t step, const char *from,
                           int64_t count) {
    enum { WIDTH = VECTOR_BYTES / sizeof(float) };
    for (int64_t start = 0; start < count; start += WIDTH) {
        int64_t width = min64(WIDTH, count - start);
        f32v floats = {0};
        for (int i = 0; i < width; i++)
            floats[i] = round_to_odd((double)get_scalar(from + (start + i) * SCALAR_SIZE));
        char halves[WIDTH * 2];
        dtype == NDV_FLOAT16 ? store_f16(halves, floats) : store_bf16(halves, floats);
        for (int i = 0; i < width; i++) memcpy(to + (start + i) * step, halves + 2 * i, 2);
    }
}

/* Integers wrap. C leaves an out-of-range float undefined; here it saturates, and NaN gives 0. */
#if SCALAR_IS_FLOAT
#define TO_INTEGER(type, least, greatest)                                                          \
    x >= (scalar)greatest ? greatest : x > (scalar)least ? (type)x : x == x ? least : 0
#else
#define TO_INTEGER(type, least, greatest) x
#endif

static void cast_from_scalars(ndv_dtype dtype, char *restrict to, int64_t step,
                              const char *restrict from, int64_t count) {
#define WRITE(type, expression)                                                                    \
    CONVERT(type, to, step, scalar, from, SCALAR_SIZE, expression) break;
#define WRITE_INTEGER(code, type, least, greatest)                                                 \
    case code: WRITE(type, TO_INTEGER(type, least, greatest))
    switch (dtype) {
        FOR_EACH_INTEGER_DTYPE(WRITE_INTEGER)
    case NDV_BOOL: WRITE(uint8_t, x != 0)
    case NDV_FLOAT32: WRITE(float, x)
    case NDV_FLOAT64: WRITE(double, x)
    default: cast_to_halves(dtype, to, step, from, count);
    }
}
