/* Lets the AVX-512 kernels run on AVX2, by way of SIMDe, for tests. Below are the intrinsics that
 * SIMDe 0.8 lacks. */
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <immintrin.h>
#include <simde/x86/avx512.h>

typedef uint32_t words16 __attribute__((vector_size(64)));
typedef uint16_t halves16 __attribute__((vector_size(32)));

static inline __m512i load_masked(unsigned mask, const void *p) {
    words16 v = {0};
    for (int i = 0; i < 16; i++) {
        uint32_t word = 0;
        if (mask >> i & 1) __builtin_memcpy(&word, (const char *)p + 4 * i, 4);
        v[i] = word;
    }
    return (__m512i)v;
}

static inline void store_masked(void *p, unsigned mask, __m512i v) {
    for (int i = 0; i < 16; i++) {
        const uint32_t word = ((words16)v)[i];
        if (mask >> i & 1) __builtin_memcpy((char *)p + 4 * i, &word, 4);
    }
}

static inline __m256i narrow_floats(__m512 v) {
    __m256 halves[2];
    __builtin_memcpy(halves, &v, sizeof v);
    return _mm256_set_m128i(_mm256_cvtps_ph(halves[1], 0), _mm256_cvtps_ph(halves[0], 0));
}

static inline __m512 widen_floats(__m256i v) {
    __m256 halves[] = {_mm256_cvtph_ps(_mm256_castsi256_si128(v)),
                       _mm256_cvtph_ps(_mm256_extracti128_si256(v, 1))};
    __m512 wide;
    __builtin_memcpy(&wide, halves, sizeof wide);
    return wide;
}

#undef _mm512_stream_si512
#undef _mm512_maskz_loadu_epi32
#undef _mm512_mask_storeu_epi32
#undef _mm512_cvtps_ph
#undef _mm512_cvtph_ps
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepi32_epi16
#define _mm512_maskz_loadu_epi32 load_masked
#define _mm512_mask_storeu_epi32 store_masked
#define _mm512_cvtps_ph(v, rounding) narrow_floats(v)
#define _mm512_cvtph_ps widen_floats
#define _mm512_cvtepu16_epi32(v) ((__m512i) __builtin_convertvector((halves16)(v), words16))
#define _mm512_cvtepi32_epi16(v) ((__m256i) __builtin_convertvector((words16)(v), halves16))
#define _mm512_stream_si512 _mm512_store_si512
