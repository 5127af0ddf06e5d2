/* AVX-512 F, BW, DQ and VL. portable.h describes each function. */
#pragma once

#include <immintrin.h>

#define VECTOR_BYTES 64
#define VECTOR_REGISTERS 32
#include "cpu/simd/vector.h"

INLINE __m128i load_quad(const char *p) { return _mm_loadu_si128((const __m128i_u *)p); }
INLINE __m256i load_half_vector(const char *p) { return _mm256_loadu_si256((const __m256i_u *)p); }

INLINE f32v fma_f32(f32v a, f32v b, f32v c) { return _mm512_fmadd_ps(a, b, c); }
INLINE f64v fma_f64(f64v a, f64v b, f64v c) { return _mm512_fmadd_pd(a, b, c); }

/* Zen 4 runs a vector as two halves in turn, so one that is at most half full can be done in half
 * the time. These add only the products of the low half, and leave the high half unspecified. */
#ifdef __AVX512VL__ /* and so not under SIMDe */
#define VECTOR_HAS_HALF_FMA
INLINE f32v half_fma_f32(f32v a, f32v b, f32v sum) {
    __asm__("vfmadd231ps %t2, %t1, %t0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
INLINE f64v half_fma_f64(f64v a, f64v b, f64v sum) {
    __asm__("vfmadd231pd %t2, %t1, %t0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#endif

INLINE f32v greater_f32(f32v a, f32v b) { return _mm512_max_ps(a, b); }
INLINE f64v greater_f64(f64v a, f64v b) { return _mm512_max_pd(a, b); }
INLINE f32v lesser_f32(f32v a, f32v b) { return _mm512_min_ps(a, b); }
INLINE f64v lesser_f64(f64v a, f64v b) { return _mm512_min_pd(a, b); }
INLINE f32v sqrt_f32(f32v v) { return _mm512_sqrt_ps(v); }
INLINE f64v sqrt_f64(f64v v) { return _mm512_sqrt_pd(v); }
INLINE bool any_set(u32v mask) { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask); }

/* This one is as quick as a plain load, and `bytes` may be the whole vector. */
#define VECTOR_HAS_FREE_MASKS
INLINE u32v load_first(const char *p, int64_t bytes) {
    return (u32v)_mm512_maskz_loadu_epi32((1u << bytes / 4) - 1, p);
}

#define VECTOR_HAS_STORE_FIRST
INLINE void store_first(char *p, u32v v, int64_t bytes) {
    _mm512_mask_storeu_epi32(p, (1u << bytes / 4) - 1, (__m512i)v);
}

INLINE void store_nontemporal(char *p, u32v v) { _mm512_stream_si512((__m512i *)p, (__m512i)v); }

INLINE u32v load_quads(const char *p, int64_t stride) {
    __m512i v = _mm512_castsi128_si512(load_quad(p));
    v = _mm512_inserti32x4(v, load_quad(p + stride), 1);
    v = _mm512_inserti32x4(v, load_quad(p + 2 * stride), 2);
    return (u32v)_mm512_inserti32x4(v, load_quad(p + 3 * stride), 3);
}

#define ZIP(name, intrinsic)                                                                       \
    INLINE u32v name(u32v a, u32v b) { return (u32v)intrinsic((__m512i)a, (__m512i)b); }
ZIP(zip_low_32, _mm512_unpacklo_epi32)
ZIP(zip_high_32, _mm512_unpackhi_epi32)
ZIP(zip_low_64, _mm512_unpacklo_epi64)
ZIP(zip_high_64, _mm512_unpackhi_epi64)

INLINE u32v load_u16(const char *p) { return (u32v)_mm512_cvtepu16_epi32(load_half_vector(p)); }

INLINE void store_u16(char *p, u32v v) {
    _mm256_storeu_si256((__m256i_u *)p, _mm512_cvtepi32_epi16((__m512i)v));
}

INLINE void split_f16_pairs(u32v pairs, f32v *low, f32v *high) {
    *low = _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)pairs));
    *high = _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)(pairs >> 16)));
}

INLINE f32v load_f16(const char *p) { return _mm512_cvtph_ps(load_half_vector(p)); }

INLINE void store_f16(char *p, f32v v) {
    _mm256_storeu_si256((__m256i_u *)p, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

#define VECTOR_HAS_SORTING

INLINE i32v lesser_i32(i32v a, i32v b) { return (i32v)_mm512_min_epi32((__m512i)a, (__m512i)b); }
INLINE i64v lesser_i64(i64v a, i64v b) { return (i64v)_mm512_min_epi64((__m512i)a, (__m512i)b); }

/* These compress in a register, since compressing straight to memory is very slow on Zen 4. */
#define SPLIT(bits)                                                                                \
    INLINE int split_i##bits(char *lower, char *upper, i##bits##v v, i##bits##v pivot) {           \
        const __m512i keys = (__m512i)v;                                                           \
        const unsigned is_lower = _mm512_cmple_epi##bits##_mask(keys, (__m512i)pivot);             \
        _mm512_storeu_si512(lower, _mm512_mask_compress_epi##bits(keys, is_lower, keys));          \
        _mm512_storeu_si512(upper, _mm512_mask_compress_epi##bits(keys, ~is_lower, keys));         \
        return __builtin_popcount(is_lower);                                                       \
    }
SPLIT(32)
SPLIT(64)
