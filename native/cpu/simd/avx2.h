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

/* The rest speeds up sorting. Without it, kernels/sort.h uses plain C. */
#define VECTOR_HAS_SORTING

INLINE i32v lesser_i32(i32v a, i32v b) { return (i32v)_mm256_min_epi32((__m256i)a, (__m256i)b); }
INLINE i64v lesser_i64(i64v a, i64v b) { return a ^ ((a ^ b) & (a > b)); }

/* The numbers of the set bits of a byte, one in each hex digit: 0b10010010 gives 0x741. */
#define PLACE(set, bit) (((set) >> bit & 1u) * bit << 4 * __builtin_popcount((set) % (1 << bit)))
#define PLACES_1(s)                                                                                \
    PLACE(s, 1) | PLACE(s, 2) | PLACE(s, 3) | PLACE(s, 4) | PLACE(s, 5) | PLACE(s, 6) | PLACE(s, 7)
#define PLACES_4(s) PLACES_1(s), PLACES_1(s + 1), PLACES_1(s + 2), PLACES_1(s + 3)
#define PLACES_16(s) PLACES_4(s), PLACES_4(s + 4), PLACES_4(s + 8), PLACES_4(s + 12)
#define PLACES_64(s) PLACES_16(s), PLACES_16(s + 16), PLACES_16(s + 32), PLACES_16(s + 48)

/* Stores a vector that starts with the 32-bit lanes of v that are in the bit set `chosen`. */
INLINE void store_chosen(char *p, __m256i v, int chosen) {
    static const uint32_t places[] = {PLACES_64(0), PLACES_64(64), PLACES_64(128), PLACES_64(192)};
    const u32v order = (places[chosen] + (u32v){0}) >> (u32v){0, 4, 8, 12, 16, 20, 24, 28};
    _mm256_storeu_si256((__m256i_u *)p, _mm256_permutevar8x32_epi32(v, (__m256i)order));
}

INLINE int split_words(char *lower, char *upper, __m256i v, __m256 is_upper) {
    const int uppers = _mm256_movemask_ps(is_upper), lowers = uppers ^ 0xff;
    store_chosen(lower, v, lowers);
    store_chosen(upper, v, uppers);
    return __builtin_popcount(lowers);
}

/* Stores the lanes that are at most the pivot at `lower`, and the others at `upper`. Returns how
 * many are lower. It may overwrite a whole vector at each place. */
INLINE int split_i32(char *lower, char *upper, i32v v, i32v pivot) {
    return split_words(lower, upper, (__m256i)v, (__m256)(v > pivot));
}

INLINE int split_i64(char *lower, char *upper, i64v v, i64v pivot) {
    return split_words(lower, upper, (__m256i)v, (__m256)(v > pivot)) / 2;
}
