/* AVX2 with FMA and F16C. portable.h describes each function. */
#pragma once

#include <immintrin.h>

#define VECTOR_BYTES 32
#define VECTOR_REGISTERS 16
#include "cpu/simd/vector.h"

INLINE __m128i load_quad(const char *p) { return _mm_loadu_si128((const __m128i_u *)p); }

INLINE f32v fma_f32(f32v a, f32v b, f32v c) { return _mm256_fmadd_ps(a, b, c); }
INLINE f64v fma_f64(f64v a, f64v b, f64v c) { return _mm256_fmadd_pd(a, b, c); }

/* The FMA instruction has three forms, each of which overwrites a different operand. Left to
 * choose, GCC moves sums between registers until it spills, so these force the form that
 * overwrites the sum. */
#define VECTOR_HAS_FMA_IN_PLACE
INLINE f32v fma_in_place_f32(f32v a, f32v b, f32v sum) {
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}
INLINE f64v fma_in_place_f64(f64v a, f64v b, f64v sum) {
    __asm__("vfmadd231pd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

INLINE f32v greater_f32(f32v a, f32v b) { return _mm256_max_ps(a, b); }
INLINE f64v greater_f64(f64v a, f64v b) { return _mm256_max_pd(a, b); }
INLINE f32v lesser_f32(f32v a, f32v b) { return _mm256_min_ps(a, b); }
INLINE f64v lesser_f64(f64v a, f64v b) { return _mm256_min_pd(a, b); }
INLINE f32v sqrt_f32(f32v v) { return _mm256_sqrt_ps(v); }
INLINE f64v sqrt_f64(f64v v) { return _mm256_sqrt_pd(v); }
INLINE bool any_set(u32v mask) { return _mm256_movemask_ps((__m256)mask); }

INLINE u32v load_first(const char *p, int64_t bytes) {
    i32v wanted = (i32v){0, 4, 8, 12, 16, 20, 24, 28} < (int32_t)bytes;
    return (u32v)_mm256_maskload_ps((const float *)p, (__m256i)wanted);
}

INLINE void store_nontemporal(char *p, u32v v) { _mm256_stream_si256((__m256i *)p, (__m256i)v); }

INLINE u32v load_quads(const char *p, int64_t stride) {
    return (u32v)_mm256_inserti128_si256(_mm256_castsi128_si256(load_quad(p)),
                                         load_quad(p + stride), 1);
}

#define ZIP(name, intrinsic)                                                                       \
    INLINE u32v name(u32v a, u32v b) { return (u32v)intrinsic((__m256i)a, (__m256i)b); }
ZIP(zip_low_32, _mm256_unpacklo_epi32)
ZIP(zip_high_32, _mm256_unpackhi_epi32)
ZIP(zip_low_64, _mm256_unpacklo_epi64)
ZIP(zip_high_64, _mm256_unpackhi_epi64)

INLINE u32v load_u16(const char *p) { return (u32v)_mm256_cvtepu16_epi32(load_quad(p)); }

INLINE void store_u16(char *p, u32v v) {
    __m128i low = _mm256_castsi256_si128((__m256i)v),
            high = _mm256_extracti128_si256((__m256i)v, 1);
    _mm_storeu_si128((__m128i_u *)p, _mm_packus_epi32(low, high));
}

/* The pack works within each quad, so its 64-bit parts come out as low, high, low, high. The
 * permutation 0xd8 swaps the middle two. */
INLINE void split_f16_pairs(u32v pairs, f32v *low, f32v *high) {
    __m256i sorted = _mm256_permute4x64_epi64(
        _mm256_packus_epi32((__m256i)(pairs & 0xffff), (__m256i)(pairs >> 16)), 0xd8);
    *low = _mm256_cvtph_ps(_mm256_castsi256_si128(sorted));
    *high = _mm256_cvtph_ps(_mm256_extracti128_si256(sorted, 1));
}

INLINE f32v load_f16(const char *p) { return _mm256_cvtph_ps(load_quad(p)); }

INLINE void store_f16(char *p, f32v v) {
    _mm_storeu_si128((__m128i_u *)p, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}
