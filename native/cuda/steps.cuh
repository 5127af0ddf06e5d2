/* The arithmetic of the elementwise bytecode. */
#pragma once

#include "cuda/elements.cuh"

/* As in Python, a remainder has the divisor's sign. Dividing an integer by zero gives 0. */
template <class T> DEVICE T floor_remainder(T a, T b) {
    T rest;
    if constexpr (is_float<T>) {
        if ((rest = fmod(a, b)) == 0) return copysign(T(0), b);
    } else {
        rest = b == 0 || b == -1 ? 0 : a % b;
    }
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* Consistent with the remainder, which floor(a / b) is not: 1 // 0.1 is 9. */
template <class T> DEVICE T floor_quotient(T a, T b) {
    if constexpr (is_float<T>) {
        if (b == 0) return a / b;
        T rest = fmod(a, b), quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
        if (quotient == 0) return copysign(T(0), a / b);
        return floor(quotient) + (quotient - floor(quotient) > T(0.5));
    } else {
        if (b == 0 || b == -1) return T(Key<T>(a) * Key<T>(b));
        return a / b - (a % b != 0 && (a < 0) != (b < 0));
    }
}

/* A negative power of an integer truncates toward zero. */
template <class T> DEVICE T power(T base, T exponent) {
    if constexpr (is_float<T>) {
        return exponent == 2 ? base * base : pow(base, exponent);
    } else {
        if (exponent < 0 && base != 1 && base != -1) return 0;
        Key<T> result = 1, square = base;
        for (T left = exponent < 0 ? exponent & 1 : exponent; left; left >>= 1, square *= square)
            if (left & 1) result *= square;
        return T(result);
    }
}

/* NaN wins, and 0 is above -0. */
template <class T> DEVICE T maximum(T a, T b) { return key_of(a) > key_of(b) ? a : b; }
template <class T> DEVICE T minimum(T a, T b) {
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

/* The steps whose code is long. They are called, not inlined once for each element of a Vec. */
template <class T> __device__ __noinline__ T slow_step(int code, T a, T b) {
    if constexpr (is_float<T>) {
        switch (code) {
        case NDV_STEP_LOG: return log(a);
        case NDV_STEP_SIN: return sin(a);
        case NDV_STEP_COS: return cos(a);
        case NDV_STEP_ERF: return erf(a);
        case NDV_STEP_TANH: return tanh(a);
        case NDV_STEP_GELU: return gelu(a);
        case NDV_STEP_GELU_TANH: return gelu_tanh(a);
        }
    }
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

/* Any step of one or two arguments. */
template <class T, int N> DEVICE Vec<T, N> apply(int code, Vec<T, N> as, const Vec<T, N> &bs) {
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
        switch (code) { STEP(ABS, a < 0 ? -Wrapping(a) : Wrapping(a)); }
    }
    EACH(slow_step(code, a, b));
}
