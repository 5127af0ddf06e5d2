/* A transpose of float16 that takes a third fewer shuffles than transposing pairs and then
 * splitting them, as elements.h does for every instruction set. */
#pragma once

#define VECTOR_HAS_F16_TRANSPOSE

/* Reads 16 halves from each of 16 rows, and returns them as 16 columns. */
INLINE void transpose_f16(const char *p, int64_t stride, f32v columns[16]) {
    /* Rows i and i + 8 share a vector. Each of its four quads belongs to another 8 x 8 matrix. */
    __m512i rows[8], twos[8], fours[8];
    UNROLL for (int i = 0; i < 8; i++, p += stride) {
        __asm__("" : "+r"(p)); /* or GCC keeps all 16 offsets, and spills them */
        rows[i] = _mm512_inserti64x4(_mm512_castsi256_si512(load_half_vector(p)),
                                     load_half_vector(p + 8 * stride), 1);
    }

    /* Within the quads, gather each column's halves from two rows, and then from four. */
    UNROLL for (int i = 0; i < 8; i += 2) {
        twos[i] = _mm512_unpacklo_epi16(rows[i], rows[i + 1]);
        twos[i + 1] = _mm512_unpackhi_epi16(rows[i], rows[i + 1]);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        const int from = i / 2 * 4 + i % 2;
        fours[2 * i] = _mm512_unpacklo_epi32(twos[from], twos[from + 2]);
        fours[2 * i + 1] = _mm512_unpackhi_epi32(twos[from], twos[from + 2]);
    }

    /* One permutation across the quads joins the four pieces of each of two columns. */
    const __m512i first_two = _mm512_setr_epi64(0, 8, 4, 12, 1, 9, 5, 13);
    const __m512i eight_on = _mm512_setr_epi64(2, 10, 6, 14, 3, 11, 7, 15);
    UNROLL for (int i = 0; i < 8; i++) {
        const __m512i both =
            _mm512_permutex2var_epi64(fours[i % 4], i < 4 ? first_two : eight_on, fours[i % 4 + 4]);
        columns[2 * i] = _mm512_cvtph_ps(_mm512_castsi512_si256(both));
        columns[2 * i + 1] = _mm512_cvtph_ps(_mm512_extracti64x4_epi64(both, 1));
    }
}
