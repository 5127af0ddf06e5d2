/* The arithmetic of the elementwise bytecode. */
#pragma once

#include "cuda/elements.cuh"

/* Whether an integer division would trap: that by 0, and that of the least integer by -1. */
template <class T> DEVICE bool may_trap(T b) {
    return b == 0 || (std::is_signed_v<T> && b == T(-1));
}

template <class T> DEVICE bool is_negative(T x) {
    if constexpr (std::is_unsigned_v<T>)
        return false;
    else
        return x < 0;
}

/* As in Python, a remainder has the divisor's sign. Dividing an integer by zero gives 0. */
template <class T> DEVICE T floor_remainder(T a, T b) {
    T rest;
    if constexpr (is_float<T>) {
        if ((rest = fmod(a, b)) == 0) return copysign(T(0), b);
    } else {
        rest = may_trap(b) ? 0 : a % b;
    }
    return rest != 0 && is_negative(rest) != is_negative(b) ? rest + b : rest;
}

/* Consistent with the remainder, which floor(a / b) is not: 1 // 0.1 is 9. */
template <class T> DEVICE T floor_quotient(T a, T b) {
    if constexpr (is_float<T>) {
        if (b == 0) return a / b;
        T rest = fmod(a, b), quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
        if (quotient == 0) return copysign(T(0), a / b);
        return floor(quotient) + (quotient - floor(quotient) > T(0.5));
    } else {
        if (may_trap(b)) return T(Key<T>(a) * Key<T>(b));
        return a / b - (a % b != 0 && is_negative(a) != is_negative(b));
    }
}

/* A negative power of an integer truncates toward zero. */
template <class T> DEVICE T power(T base, T exponent) {
    if constexpr (is_float<T>) {
        return exponent == 2 ? base * base : pow(base, exponent);
    } else {
        if (is_negative(exponent) && base != 1 && base != T(-1)) return 0;
        Key<T> result = 1, square = base;
        for (T left = is_negative(exponent) ? exponent & 1 : exponent; left;
             left >>= 1, square *= square)
            if (left & 1) result *= square;
        return T(result);
    }
}

/* NaN wins, and 0 is above -0. */
template <class T> DEVICE T maximum(T a, T b) {
    if constexpr (!is_float<T>)
        return a > b ? a : b;
    else
        return key_of(a) > key_of(b) ? a : b;
}

template <class T> DEVICE T minimum(T a, T b) {
    if constexpr (!is_float<T>)
        return a < b ? a : b;
    else
        return a != a || (b == b && key_of(a) < key_of(b)) ? a : b;
}

/* x * share, for the activations that scale x by a value from 0 to 1. At x = -inf the share is 0,
 * and the result must be -0, not NaN. */
template <class T> DEVICE T gated(T x, T share) {
    return share == 0 ? copysign(T(0), x) : x * share;
}

template <class T> DEVICE T sigmoid(T x) {
    T small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

/* x/2 * (1 + tanh(u)) is x * sigmoid(2u), which does not cancel. */
template <class T> DEVICE T gelu_tanh(T x) {
    return gated(x, sigmoid(T(1.5957691216057308) * (x + T(0.044715) * x * x * x)));
}

template <class T> DEVICE T gelu(T x) { return gated(x, erfc(x * T(-0.7071067811865476)) / 2); }

/* Equal infinities are 0 apart. The rounding error of the difference is put back, since exp would
 * magnify it. */
template <class T> DEVICE T logaddexp(T a, T b) {
    const T high = maximum(a, b), low = minimum(a, b), apart = a == b ? 0 : low - high;
    const T high_part = apart - low, error = (low - (apart - high_part)) - (high + high_part);
    const T ratio = exp(apart);
    return high + log1p(ratio == 0 || a == b ? ratio : ratio + ratio * error);
}

/* The value of `dtype` that follows a in the direction of b. A half is held in a float, so its last
 * bit lies higher. float16's infinity acts as 2^16, and its subnormals are 2^-24 apart. */
template <class T> DEVICE T next_after(T a, T b, int dtype) {
    if (a != a || b != b) return a + b;
    if (a == b) return b;
    const bool is_f16 = dtype == NDV_FLOAT16, outward = a == 0 || (a < b) != (a < 0);
    const Key<T> last_bit = 1 << (is_f16 ? 13 : dtype == NDV_BFLOAT16 ? 16 : 0);
    const T size = is_f16 ? fmin(fabs(a), T(0x1p16)) : fabs(a);
    T next = same_bits<T>(same_bits<Key<T>>(size) + (outward ? last_bit : -last_bit));
    if (is_f16) next = outward ? fmax(next, size + T(0x1p-24)) : fmin(next, size - T(0x1p-24));
    return copysign(next, a == 0 ? b : a);
}

/* The steps whose code is long, or that models seldom use. They are called, not inlined once for
 * each element of a Vec. */
template <class T>
__device__ __noinline__ T slow_step(int code, T a, T b, [[maybe_unused]] int dtype) {
    if constexpr (is_float<T>) {
        switch (code) {
        case NDV_STEP_LOG: return log(a);
        case NDV_STEP_SIN: return sin(a);
        case NDV_STEP_COS: return cos(a);
        case NDV_STEP_ERF: return erf(a);
        case NDV_STEP_TANH: return tanh(a);
        case NDV_STEP_GELU: return gelu(a);
        case NDV_STEP_GELU_TANH: return gelu_tanh(a);
        case NDV_STEP_ROUND: return rint(a);
        case NDV_STEP_FLOOR: return floor(a);
        case NDV_STEP_CEIL: return ceil(a);
        case NDV_STEP_TRUNC: return trunc(a);
        case NDV_STEP_ISFINITE: return fabs(a) < T(INFINITY);
        case NDV_STEP_ISINF: return fabs(a) == T(INFINITY);
        case NDV_STEP_SIGNBIT: return copysign(T(1), a) < 0;
        case NDV_STEP_COPYSIGN: return copysign(a, b);
        case NDV_STEP_NEXTAFTER: return next_after(a, b, dtype);
        case NDV_STEP_RECIPROCAL: return 1 / a;
        case NDV_STEP_HYPOT: return hypot(a, b);
        case NDV_STEP_EXPM1: return expm1(a);
        case NDV_STEP_LOG1P: return log1p(a);
        case NDV_STEP_LOG2: return log2(a);
        case NDV_STEP_LOG10: return log10(a);
        case NDV_STEP_LOGADDEXP: return logaddexp(a, b);
        case NDV_STEP_TAN: return tan(a);
        case NDV_STEP_ASIN: return asin(a);
        case NDV_STEP_ACOS: return acos(a);
        case NDV_STEP_ATAN: return atan(a);
        case NDV_STEP_ATAN2: return atan2(a, b);
        case NDV_STEP_SINH: return sinh(a);
        case NDV_STEP_COSH: return cosh(a);
        case NDV_STEP_ASINH: return asinh(a);
        case NDV_STEP_ACOSH: return acosh(a);
        case NDV_STEP_ATANH: return atanh(a);
        }
    } else {
        /* As in NumPy, a count that is negative, or the width or more, shifts out every bit. */
        const bool keeps_bits = Key<T>(b) < 8 * sizeof(T);
        if (code == NDV_STEP_BITWISE_LEFT_SHIFT) return keeps_bits ? T(Key<T>(a) << b) : 0;
        if (code == NDV_STEP_BITWISE_RIGHT_SHIFT) return keeps_bits ? a >> b : -T(is_negative(a));
    }
    if (code == NDV_STEP_SIGN) return a != a ? a : T((a > 0) - is_negative(a));
    return code == NDV_STEP_POWER       ? power(a, b)
           : code == NDV_STEP_REMAINDER ? floor_remainder(a, b)
                                        : floor_quotient(a, b);
}

/* Returns `expression` of each pair of elements, a and b. */
#define EACH(expression)                                                                           \
    UNROLL for (int i = 0; i < N; i++) {                                                           \
        [[maybe_unused]] const T a = as[i], b = bs[i];                                             \
        as[i] = T(expression);                                                                     \
    }                                                                                              \
    return as
#define STEP(name, expression)                                                                     \
    case NDV_STEP_##name: EACH(expression)

template <class T, int N>
DEVICE Vec<T, N> apply_logic(int code, Vec<T, N> as, const Vec<T, N> &bs) {
    switch (code) {
        STEP(BITWISE_AND, a & b);
        STEP(BITWISE_OR, a | b);
        STEP(BITWISE_XOR, a ^ b);
        STEP(INVERT, ~a);
    }
    EACH(a == 0);
}

/* Any step of one or two arguments. `dtype` is the step's own, which may be narrower than T. */
template <class T, int N>
DEVICE Vec<T, N> apply(int code, int dtype, Vec<T, N> as, const Vec<T, N> &bs) {
    using Wrapping = std::conditional_t<is_float<T>, T, Key<T>>;
    switch (code) {
        STEP(ADD, Wrapping(a) + Wrapping(b));
        STEP(SUBTRACT, Wrapping(a) - Wrapping(b));
        STEP(MULTIPLY, Wrapping(a) * Wrapping(b));
        STEP(NEGATIVE, -Wrapping(a));
        STEP(RELU, a <= 0 ? 0 : a);
        STEP(MAXIMUM, maximum(a, b));
        STEP(MINIMUM, minimum(a, b));
        STEP(EQUAL, a == b);
        STEP(NOT_EQUAL, a != b);
        STEP(LESS, a < b);
        STEP(LESS_EQUAL, a <= b);
        STEP(GREATER, a > b);
        STEP(GREATER_EQUAL, a >= b);
    }
    if constexpr (is_float<T>) {
        switch (code) {
            STEP(ABS, fabs(a));
            STEP(DIVIDE, a / b);
            STEP(SQRT, sqrt(a));
            STEP(RSQRT, 1 / sqrt(a));
            STEP(EXP, exp(a));
            STEP(SIGMOID, sigmoid(a));
            STEP(SILU, gated(a, sigmoid(a)));
        }
    } else {
        if (code <= NDV_STEP_LOGICAL_NOT) return apply_logic(code, as, bs);
        switch (code) { STEP(ABS, is_negative(a) ? -Wrapping(a) : Wrapping(a)); }
    }
    EACH(slow_step(code, a, b, dtype));
}
