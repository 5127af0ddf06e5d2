/* Both half types, by way of double so that each value is rounded once. */
#pragma once

#include <stdint.h>

template <int FRACTION_BITS> struct Half {
    uint16_t bits;
    static Half nearest(double x);
    float value() const;
};

using __half = Half<10>;
using __nv_bfloat16 = Half<7>;

inline float __half2float(__half x) { return x.value(); }
inline float __bfloat162float(__nv_bfloat16 x) { return x.value(); }
inline __half __float2half(float x) { return __half::nearest(x); }
inline __half __double2half(double x) { return __half::nearest(x); }
inline __nv_bfloat16 __float2bfloat16(float x) { return __nv_bfloat16::nearest(x); }
inline __nv_bfloat16 __double2bfloat16(double x) { return __nv_bfloat16::nearest(x); }

template <class T> struct HalfPair {
    T x, y;
};
inline HalfPair<__half> __floats2half2_rn(float x, float y) {
    return {__float2half(x), __float2half(y)};
}
inline HalfPair<__nv_bfloat16> __floats2bfloat162_rn(float x, float y) {
    return {__float2bfloat16(x), __float2bfloat16(y)};
}
