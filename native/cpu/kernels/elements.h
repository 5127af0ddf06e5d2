/* Reads elements into vectors of scalars, and writes them back. The elements are scalars
 * themselves or, in the float32 build, halves. The int32 build also takes uint16, which is how
 * two-byte items of any kind are copied.
 *
 * `dtype` is a constant wherever these functions are inlined, so their tests on it cost
 * nothing. */
#pragma once

#include "cpu/kernels/arithmetic.h"

enum { MOST_QUAD_ELEMENTS = QUAD_BYTES / 2 };

/* Runs `statement` with `dtype` as the constant DTYPE, so that it is compiled for each dtype. */
#ifdef NDV_SCALAR_f32
#define WITH_CONSTANT_DTYPE(dtype, statement)                                                      \
    switch (dtype) {                                                                               \
    case NDV_FLOAT16: WITH_DTYPE(NDV_FLOAT16, statement) break;                                    \
    case NDV_BFLOAT16: WITH_DTYPE(NDV_BFLOAT16, statement) break;                                  \
    default: WITH_DTYPE(SCALAR_DTYPE, statement)                                                   \
    }
#else
#define WITH_CONSTANT_DTYPE(dtype, statement) WITH_DTYPE(SCALAR_DTYPE, statement)
#endif
#define WITH_DTYPE(value, statement)                                                               \
    {                                                                                              \
        const ndv_dtype DTYPE = value;                                                             \
        statement;                                                                                 \
    }

INLINE int element_size(ndv_dtype dtype) { return dtype == SCALAR_DTYPE ? SCALAR_SIZE : 2; }

/* Rounds to nearest even. A NaN is made quiet instead, since rounding could turn it into inf. */
INLINE void store_bf16(char *p, f32v v) {
    u32v bits = (u32v)v, is_nan = (u32v)(v != v);
    u32v nearest_even = bits + (0x7fff + (bits >> 16 & 1));
    store_u16(p, ((nearest_even & ~is_nan) | ((bits | 0x00400000) & is_nan)) >> 16);
}

INLINE vec read_vector(ndv_dtype dtype, const char *p) {
    if (dtype == NDV_FLOAT16) return (vec)load_f16(p);
    if (dtype == NDV_BFLOAT16) return (vec)(load_u16(p) << 16);
    if (dtype == NDV_UINT16) return (vec)load_u16(p);
    return get(p);
}

INLINE void write_vector(ndv_dtype dtype, char *p, vec v) {
    if (dtype == NDV_FLOAT16)
        store_f16(p, (f32v)v);
    else if (dtype == NDV_BFLOAT16)
        store_bf16(p, (f32v)v);
    else if (dtype == NDV_UINT16)
        store_u16(p, (u32v)v & 0xffff);
    else
        put(p, v);
}

/* The first `count` elements, or a whole vector if there are that many. The rest read as zero. */
INLINE vec read_some(ndv_dtype dtype, const char *p, int64_t count) {
    if (count >= LANES) return read_vector(dtype, p);
    if (dtype == SCALAR_DTYPE) return get_some(p, count);
    char padded[VECTOR_BYTES] = {0};
    copy_short(padded, p, count * 2);
    return read_vector(dtype, padded);
}

INLINE void write_some(ndv_dtype dtype, char *p, vec v, int64_t count) {
    if (count >= LANES) {
        write_vector(dtype, p, v);
        return;
    }
    char converted[VECTOR_BYTES];
    write_vector(dtype, converted, v);
    copy_short(p, converted, count * element_size(dtype));
}

/* As read_some and write_some, for elements any distance apart. */
INLINE vec gather(ndv_dtype dtype, const char *p, int64_t stride, int64_t count) {
    if (dtype == SCALAR_DTYPE) {
        vec v = {0};
        UNROLL for (int i = 0; i < LANES; i++) v[i] = i < count ? get_scalar(p + i * stride) : 0;
        return v;
    }
    uint16_t halves[LANES] = {0};
    UNROLL for (int i = 0; i < LANES; i++) if (i < count) memcpy(&halves[i], p + i * stride, 2);
    return read_vector(dtype, (const char *)halves);
}

/* A whole vector of elements `stride` apart. The strides of x[::-1] and x[::2] need only whole
 * reads and a shuffle. */
INLINE vec read_spaced(ndv_dtype dtype, const char *p, int64_t stride) {
    const int size = element_size(dtype);
    if (stride == -size) {
        vec backwards = read_vector(dtype, p - (LANES - 1) * size);
        return shuffle(backwards, backwards, LANES - 1 - lane_indices());
    }
    if (stride != 2 * size) return gather(dtype, p, stride, LANES);
    /* The second read starts an element early, so that it ends on the last one that is wanted. */
    const mask picks = 2 * lane_indices() - (lane_indices() >= LANES / 2);
    return shuffle(read_vector(dtype, p), read_vector(dtype, p + (LANES - 1) * size), picks);
}

INLINE void scatter(ndv_dtype dtype, char *p, int64_t stride, vec v, int64_t count) {
    const int size = element_size(dtype);
    char converted[VECTOR_BYTES];
    write_vector(dtype, converted, v);
    UNROLL for (int i = 0; i < LANES; i++) {
        if (i < count) memcpy(p + i * stride, converted + i * size, size);
    }
}

INLINE int quad_elements(ndv_dtype dtype) { return QUAD_BYTES / element_size(dtype); }

/* Prefetches for a loop that calls read_columns once in each `turn`. A cache line holds four
 * quads, so it is enough for each turn to prefetch a different quarter of the LANES rows.
 * Unless the data is needed `soon`, it goes only to L2, where it evicts nothing that is in use. */
INLINE void fetch_columns(const char *p, int64_t row, int64_t turn, bool soon) {
    UNROLL for (int i = 0; i < LANES; i += 4) {
        const char *line = p + (i + (turn & 3)) * row;
        soon ? __builtin_prefetch(line) : __builtin_prefetch(line, 0, 2);
    }
}

/* Converts one column from get_columns to scalars. If the elements have two bytes, each lane
 * holds two of them, and the result is two columns. Transposing them in such pairs takes half
 * as many shuffles as widening them first. */
INLINE void widen_column(ndv_dtype dtype, vec raw, vec *columns) {
    if (dtype == SCALAR_DTYPE) {
        columns[0] = raw;
        return;
    }
    f32v low = (f32v)((u32v)raw << 16), high = (f32v)((u32v)raw & 0xffff0000);
    if (dtype == NDV_FLOAT16) split_f16_pairs((u32v)raw, &low, &high);
    if (dtype == NDV_UINT16) low = (f32v)((u32v)raw & 0xffff), high = (f32v)((u32v)raw >> 16);
    columns[0] = (vec)low, columns[1] = (vec)high;
}

/* As get_columns, for elements of `dtype`. It gives quad_elements(dtype) columns. */
INLINE void read_columns(ndv_dtype dtype, const char *p, int64_t row, vec *columns) {
    vec raw[QUAD_LANES];
    get_columns(p, row, raw);
    UNROLL for (int i = 0; i < QUAD_LANES; i++)
        widen_column(dtype, raw[i], columns + i * SCALAR_SIZE / element_size(dtype));
}
