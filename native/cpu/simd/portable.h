/* Plain C, for any processor. It also serves as the specification of the other headers.
 * One may also offer the extras that avx2.h and avx512.h mark with VECTOR_HAS_. */
#pragma once

#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 16
#define VECTOR_LACKS_FMA
#include "cpu/simd/vector.h"

/* a * b + c. Other instruction sets round it once. Plain C has no quick way to, so here it is
 * rounded twice. */
INLINE f32v fma_f32(f32v a, f32v b, f32v c) { return a * b + c; }
INLINE f64v fma_f64(f64v a, f64v b, f64v c) { return a * b + c; }

INLINE u32v choose(i32v mask, u32v yes, u32v no) { return (yes & (u32v)mask) | (no & ~(u32v)mask); }

/* a > b ? a : b, and a < b ? a : b */
INLINE f32v greater_f32(f32v a, f32v b) { return (f32v)choose(a > b, (u32v)a, (u32v)b); }
INLINE f64v greater_f64(f64v a, f64v b) { return (f64v)choose((i32v)(a > b), (u32v)a, (u32v)b); }
INLINE f32v lesser_f32(f32v a, f32v b) { return (f32v)choose(a < b, (u32v)a, (u32v)b); }
INLINE f64v lesser_f64(f64v a, f64v b) { return (f64v)choose((i32v)(a < b), (u32v)a, (u32v)b); }

INLINE f32v sqrt_f32(f32v v) {
    for (int i = 0; i < 4; i++) v[i] = __builtin_sqrtf(v[i]);
    return v;
}
INLINE f64v sqrt_f64(f64v v) { return (f64v){__builtin_sqrt(v[0]), __builtin_sqrt(v[1])}; }

/* Whether any lane of a comparison's result is set. */
INLINE bool any_set(u32v mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }

/* Reads `bytes`, a multiple of 4 below VECTOR_BYTES, and no further. The other lanes are zero. */
INLINE u32v load_first(const char *p, int64_t bytes) {
    u32v v = {0};
    copy_short(&v, p, bytes);
    return v;
}

/* Stores to an aligned address without reading its line into the cache first, where there is a way.
 * Other threads may not see such stores before ndv_finish_stores. */
INLINE void store_nontemporal(char *p, u32v v) { memcpy(p, &v, sizeof v); }

/* A quad is 16 bytes of a vector. Quad q is read from p + q * stride. */
INLINE u32v load_quads(const char *p, int64_t stride) {
    (void)stride;
    u32v v;
    memcpy(&v, p, sizeof v);
    return v;
}

/* Within each quad, interleave the low or the high halves of a and b. */
INLINE u32v zip_low_32(u32v a, u32v b) { return (u32v){a[0], b[0], a[1], b[1]}; }
INLINE u32v zip_high_32(u32v a, u32v b) { return (u32v){a[2], b[2], a[3], b[3]}; }
INLINE u32v zip_low_64(u32v a, u32v b) { return (u32v){a[0], a[1], b[0], b[1]}; }
INLINE u32v zip_high_64(u32v a, u32v b) { return (u32v){a[2], a[3], b[2], b[3]}; }

/* One 16-bit number in memory for each 32-bit lane. Stored lanes must be below 65536. */
INLINE u32v load_u16(const char *p) {
    uint16_t h[4];
    memcpy(h, p, sizeof h);
    return (u32v){h[0], h[1], h[2], h[3]};
}

INLINE void store_u16(char *p, u32v v) {
    uint16_t h[4] = {v[0], v[1], v[2], v[3]};
    memcpy(p, h, sizeof h);
}

/* Converts the float16 in the low half of each lane. Shifting by 13 lines its exponent and
 * fraction up with a float32's. The exponent biases, 15 and 127, then differ by 112. A
 * magnitude from 0x0f800000 up has the greatest float16 exponent, and so is inf or NaN. */
INLINE f32v widen_f16(u32v bits) {
    u32v magnitude = (bits & 0x7fff) << 13;
    u32v finite = (u32v)((f32v)magnitude * 0x1p112f); /* rebiases, and normalises subnormals */
    return (f32v)(choose(magnitude >= 0x0f800000, magnitude | 0x7f800000, finite) | (bits & 0x8000)
                                                                                        << 16);
}

/* The float16 values in the low and in the high half of each 32-bit lane. */
INLINE void split_f16_pairs(u32v pairs, f32v *low, f32v *high) {
    *low = widen_f16(pairs);
    *high = widen_f16(pairs >> 16);
}

/* One float16 in memory for each lane. Stores round to nearest even. */
INLINE f32v load_f16(const char *p) { return widen_f16(load_u16(p)); }

/* Each lane is converted in all three ways, and its magnitude chooses one: below 2^-14
 * (0x38800000) the result is subnormal, and from 2^16 (0x47800000) it is inf or NaN. Floats
 * near 0.5 are 2^-24 apart, as subnormal float16s are, so adding 0.5 rounds to one of those. */
INLINE void store_f16(char *p, f32v v) {
    u32v magnitude = (u32v)v & 0x7fffffff;
    u32v normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    u32v subnormal = (u32v)((f32v)magnitude + 0.5f) - 0x3f000000; /* less the bits of 0.5 */
    u32v infinity_or_nan = 0x7c00 | ((u32v)(magnitude > 0x7f800000) & 0x200);
    u32v bits = choose(magnitude < 0x38800000, subnormal, normal);
    store_u16(p, choose(magnitude >= 0x47800000, infinity_or_nan, bits) | ((u32v)v >> 16 & 0x8000));
}
