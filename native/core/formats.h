/* The formats of packed weights, and the two layouts that a weight can have in memory.
 *
 * A row of a weight is a run of blocks, each a record as GGUF stores it. A block has one or more
 * groups. The elements of a group share a scale, and in some formats a minimum:
 *
 *     value = scale * (code - zero) + minimum
 *
 * core/unpack.h says where each record keeps those. */
#pragma once

#include <assert.h>
#include <stddef.h>

#include "core/dtype.h"

typedef uint16_t ndv_half; /* the bits of a float16 */

/* clang-format off */
typedef struct { ndv_half scale; int8_t codes[32]; } ndv_q8_0;
typedef struct { ndv_half scale; uint8_t codes[16]; } ndv_q4_0;
typedef struct { ndv_half scale, minimum; uint8_t codes[16]; } ndv_q4_1;
typedef struct { ndv_half scale; uint8_t high[4], codes[16]; } ndv_q5_0;
typedef struct { ndv_half scale, minimum; uint8_t high[4], codes[16]; } ndv_q5_1;
typedef struct { uint8_t factors[16], codes[64]; ndv_half scale, minimum; } ndv_q2_k;
typedef struct { uint8_t high[32], codes[64], factors[8], high_factors[4]; ndv_half scale; } ndv_q3_k;
typedef struct { ndv_half scale, minimum; uint8_t factors[12], codes[128]; } ndv_q4_k;
typedef struct { ndv_half scale, minimum; uint8_t factors[12], high[32], codes[128]; } ndv_q5_k;
typedef struct { uint8_t codes[128], high[64]; int8_t factors[16]; ndv_half scale; } ndv_q6_k;
typedef struct { ndv_half scale; uint8_t codes[16]; } ndv_iq4_nl;
typedef struct { ndv_half scale; uint16_t high_factors; uint8_t factors[4], codes[128]; } ndv_iq4_xs;
typedef struct { uint8_t scale, codes[16]; } ndv_mxfp4;
typedef struct { ndv_half scale; uint8_t indices[64], high[8], signs[32], factors[4]; } ndv_iq3_s;
typedef struct { ndv_half scale; uint8_t indices[64], signs[32]; } ndv_iq3_xxs;
typedef struct { ndv_half scale; uint8_t indices[32], signs[32], high[8], factors[8]; } ndv_iq2_s;
typedef struct { ndv_half scale; uint8_t indices[64], factors[8]; } ndv_iq2_xs;
typedef struct { ndv_half scale; uint8_t groups[64]; } ndv_iq2_xxs;
typedef struct { ndv_half scale; uint8_t indices[32], high[16]; } ndv_iq1_s;
typedef struct { uint8_t indices[32], high[16], scale[8]; } ndv_iq1_m;

/* The columns are the fields of ndv_format, below.
 *
 *    name    elements bytes group bits zero x_limit minimum halves bit mask */
#define NDV_QUANTISED_FORMATS(F)                                                                   \
    F(q8_0,   32,      34,   32,   8,   0,   127,    false,  1,     0)                             \
    F(q4_0,   32,      18,   32,   4,   8,   127,    false,  1,     0)                             \
    F(q4_1,   32,      20,   32,   4,   0,   120,    true,   2,     0)                             \
    F(q5_0,   32,      22,   32,   5,   16,  112,    false,  1,     offsetof(ndv_q5_0, high))      \
    F(q5_1,   32,      24,   32,   5,   0,   112,    true,   2,     offsetof(ndv_q5_1, high))      \
    F(q2_k,   256,     84,   16,   2,   0,   127,    true,   2,     0)                             \
    F(q3_k,   256,     110,  16,   3,   4,   127,    false,  1,     0)                             \
    F(q4_k,   256,     144,  32,   4,   0,   120,    true,   2,     0)                             \
    F(q5_k,   256,     176,  32,   5,   0,   112,    true,   2,     0)                             \
    F(q6_k,   256,     210,  16,   6,   32,  127,    false,  1,     0)                             \
    F(iq4_nl, 32,      18,   32,   8,   0,   127,    false,  1,     0)                             \
    F(iq4_xs, 256,     136,  32,   8,   0,   127,    false,  2,     0)                             \
    F(mxfp4,  32,      17,   32,   5,   16,  112,    false,  0,     0)                             \
    F(iq3_s,  256,     110,  32,   5,   16,  112,    false,  1,     0)                             \
    F(iq3_xxs, 256,    98,   32,   7,   64,  127,    false,  1,     0)                             \
    F(iq2_s,  256,     82,   16,   7,   64,  127,    false,  1,     0)                             \
    F(iq2_xs, 256,     74,   16,   7,   64,  127,    false,  1,     0)                             \
    F(iq2_xxs, 256,    66,   32,   7,   64,  127,    false,  1,     0)                             \
    F(iq1_s,  256,     50,   32,   5,   16,  112,    false,  1,     0)                             \
    F(iq1_m,  256,     56,   16,   5,   16,  127,    false,  0,     0)

/* The block of a float format is one element. */
#define NDV_FLOAT_FORMATS(F)                                                                       \
    F(float32, NDV_FLOAT32, 4)                                                                     \
    F(float16, NDV_FLOAT16, 2)                                                                     \
    F(bfloat16, NDV_BFLOAT16, 2)
/* clang-format on */

#define NDV_ASSERT_SIZE(name, elements, bytes, ...)                                                \
    static_assert(sizeof(ndv_##name) == bytes, "the size of a block of " #name);
NDV_QUANTISED_FORMATS(NDV_ASSERT_SIZE)

#define NDV_FORMAT_CODE(name, ...) NDV_FORMAT_##name,
typedef enum {
    NDV_FLOAT_FORMATS(NDV_FORMAT_CODE) NDV_QUANTISED_FORMATS(NDV_FORMAT_CODE) NDV_FORMAT_COUNT
} ndv_format_code;

typedef struct {
    int elements, bytes; /* in a block */
    int group;           /* elements that share a scale: 32 or 16, and 0 in a float format */
    int bits;            /* of an unpacked code, which is unsigned, or with 8 bits signed */
    int zero;
    int x_limit; /* the greatest code of an x that multiplies it */
    bool has_minimum;
    int halves, halves_at; /* the record's 16-bit fields, which are adjacent and start at `scale` */
    int bit_mask_at;       /* a field with one bit for each element, or 0 if there is none */
    ndv_dtype dtype;       /* of the values, as they are stored or unpacked */
} ndv_format;

#ifdef __CUDACC__
#define NDV_SHARED_INLINE static __host__ __device__ __forceinline__
#else
#define NDV_SHARED_INLINE static inline __attribute__((always_inline))
#endif

/* With a constant code, every field of the result is a constant. */
NDV_SHARED_INLINE ndv_format ndv_format_of(ndv_format_code code) {
#define FLOAT(name, dtype, size) {1, size, 0, 0, 0, 0, false, size == 2, 0, 0, dtype},
#define QUANTISED(name, elements, bytes, group, bits, zero, x_limit, has_minimum, halves,          \
                  bit_mask_at)                                                                     \
    {elements,    bytes,      group,                                                               \
     bits,        zero,       x_limit,                                                             \
     has_minimum, halves,     offsetof(ndv_##name, scale),                                         \
     bit_mask_at, NDV_FLOAT32},
    static const ndv_format formats[] = {NDV_FLOAT_FORMATS(FLOAT) NDV_QUANTISED_FORMATS(QUANTISED)};
#undef FLOAT
#undef QUANTISED
    return formats[code];
}

/* In the standard layout, the one in files, row follows row. The products read panels. A panel
 * takes 32 rows and interleaves them, 16-bit fields by halves and all else by 32-bit words, so that
 * a vector, or a warp, reads the same word of neighbouring rows. For q4_0:
 *
 *     row r     [scale r][word r.0][word r.1][word r.2][word r.3] [next block...
 *     panel     [scale 0 ... scale 31][word 0.0 ... word 31.0] ... [word 0.3 ... word 31.3]
 * [next...
 *
 * So the `size` bytes at `offset` in row r are at 32 * offset + r * size in its panel. The last
 * panel is filled up with rows of zeros. Every device has the same layout. */
enum { NDV_PANEL_ROWS = 32 };

/* The size of the field at `offset` in a record. A record of odd length starts with a lone byte. */
NDV_SHARED_INLINE int ndv_field_size(const ndv_format *format, int offset) {
    if (offset == 0 && format->bytes % 2) return 1;
    const int within_halves = offset - format->halves_at;
    return within_halves >= 0 && within_halves < 2 * format->halves ? 2 : 4;
}

/* A panel changes the order of a bit mask: the bit of element 4 * q + b moves to bit q of byte b.
 * One shift then lines up the bits of four elements with their bytes of codes. */
NDV_SHARED_INLINE uint32_t ndv_reorder_bit_mask(uint32_t mask, bool for_panel) {
    /* That rotates the five bits of each bit's position, which four exchanges can do. */
    static const struct {
        uint32_t lower, distance;
    } exchanges[] = {{0x22222222, 1}, {0x0a0a0a0a, 3}, {0x00cc00cc, 6}, {0x0000f0f0, 12}};
    for (int step = 0; step < 4; step++) {
        const int i = for_panel ? step : 3 - step;
        const uint32_t differ = (mask ^ mask >> exchanges[i].distance) & exchanges[i].lower;
        mask ^= differ | differ << exchanges[i].distance;
    }
    return mask;
}

/* Same bits: the arithmetic of a product with a quantised weight, on every device.
 *
 * Each row of x is rounded in blocks of NDV_INT8_BLOCK. With `most` the block's greatest magnitude,
 *
 *     x_scale = most / limit      x_code = x * (limit / most), rounded to the nearest, ties to even
 *
 * where `limit` is the format's x_limit: 127, or less to leave room in a byte for adding a code of
 * the weight; see the pairs in cpu/kernels/weights_dots.h.
 *
 * The codes are 0 if limit / most is infinite, and x_scale is NaN if any x is not finite. Then each
 * group of the weight's row, in ascending order, adds to a chain:
 *
 *     dot   = the sum of (code - zero) * x_code, which is exact
 *     chain = fma(dot * scale, x_scale, chain)
 *     chain = fma(minimum, (the sum of x_code) * x_scale, chain), if the format has a minimum
 *
 * A chain starts from zero and covers NDV_INT8_CHAIN elements. The chains are added in order, and
 * the bias last. All of that is in float32. */
enum { NDV_INT8_BLOCK = 32, NDV_INT8_CHAIN = 256 };
