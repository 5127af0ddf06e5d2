/* Rounds floats to codes: x's before each product, and a weight's once, when it is packed. */
#pragma once

#include "cpu/kernels/weights_dots.h"

enum { BLOCK_VECTORS = NDV_INT8_BLOCK / LANES, INFINITY_BITS = 0x7f800000, X_FETCH_AHEAD = 4096 };

typedef int8_t byte_per_lane __attribute__((vector_size(LANES)));

/* As integers, magnitudes keep their order, and NaN is above infinity. */
INLINE i32v magnitude_bits(vec x) { return (i32v)x & INT32_MAX; }

INLINE i32v larger(i32v a, i32v b) {
    UNROLL for (int i = 0; i < LANES; i++) a[i] = a[i] > b[i] ? a[i] : b[i];
    return a;
}

/* Lane i of the result is the sum, or the maximum, of the lanes of each[i]. Each round combines
 * neighbouring lanes and so halves the number of vectors, which takes three steps for each vector
 * where reducing it alone would take up to eight. */
INLINE i32v reduce_each(i32v each[LANES], bool maximum) {
    UNROLL for (int count = LANES / 2; count > 0; count /= 2) {
        UNROLL for (int i = 0; i < count; i++) {
            const vec a = (vec)each[2 * i], b = (vec)each[2 * i + 1];
            const i32v even = (i32v)shuffle(a, b, 2 * lane_indices());
            const i32v odd = (i32v)shuffle(a, b, 2 * lane_indices() + 1);
            each[i] = maximum ? larger(even, odd) : even + odd;
        }
    }
    return each[0];
}

/* Rounds LANES blocks at once, so that one division serves them all. */
static void round_blocks(const ndv_format *format, ndv_int8_block *const to[LANES],
                         const char *const from[LANES]) {
    i32v greatest[LANES], halves[2][LANES], products[LANES];
    for (int i = 0; i < LANES; i++) {
        __builtin_prefetch(from[i] + X_FETCH_AHEAD),
            __builtin_prefetch(from[i] + X_FETCH_AHEAD + NDV_CACHE_LINE);
        greatest[i] = magnitude_bits(get(from[i]));
        UNROLL for (int v = 1; v < BLOCK_VECTORS; v++) {
            greatest[i] = larger(greatest[i], magnitude_bits(get(from[i] + v * VECTOR_BYTES)));
        }
    }
    const vec most = (vec)reduce_each(greatest, true), inverse = (float)format->x_limit / most;
    const mask is_finite = (i32v)most < INFINITY_BITS;
    const vec scales = blend(is_finite, most / (float)format->x_limit, splat(__builtin_nanf("")));
    const vec factors = blend(inverse < __builtin_inff(), inverse, splat(0));

    for (int i = 0; i < LANES; i++) {
        halves[0][i] = halves[1][i] = (i32v){0};
        UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) {
            const vec scaled = get(from[i] + v * VECTOR_BYTES) * factors[i];
            const i32v codes = (i32v)(scaled + FLOAT_OF_BIAS) - INTEGER_BIAS;
            const byte_per_lane bytes = __builtin_convertvector(codes, byte_per_lane);
            memcpy(to[i]->codes + v * LANES, &bytes, LANES);
            halves[v / (BLOCK_VECTORS / 2)][i] += codes;
        }
        to[i]->scale = scales[i];
        if (can_pair(*format)) products[i] = x_terms(format, halves[0][i], halves[1][i]);
    }

    const int groups = NDV_INT8_BLOCK / format->group;
    if (groups == 1)
        for (int i = 0; i < LANES; i++) halves[0][i] += halves[1][i];
    for (int g = 0; g < groups; g++) {
        const i32v total = reduce_each(halves[g], false) & is_finite;
        const i32v starts = INTEGER_BIAS - zero_as_multiplied(*format) * total;
        const vec sums = to_real((word)total) * scales;
        for (int i = 0; i < LANES; i++) to[i]->starts[g] = starts[i], to[i]->sums[g] = sums[i];
    }
    if (!can_pair(*format)) return;
    const i32v starts = INTEGER_BIAS - (reduce_each(products, false) & is_finite);
    for (int i = 0; i < LANES; i++) to[i]->starts[1] = starts[i];
}

static void round_to_int8(ndv_format_code code, ndv_int8_block *to, int64_t pitch, ndv_rows x,
                          int64_t rows, int64_t cols) {
    const ndv_format format = ndv_format_of(code);
    ndv_int8_block *targets[LANES];
    const char *sources[LANES];
    int count = 0;
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < cols / NDV_INT8_BLOCK; j++) {
            targets[count] = &to[j * pitch + i];
            sources[count] = x.data + i * x.row + j * NDV_INT8_BLOCK * SCALAR_SIZE;
            if (++count == LANES) round_blocks(&format, targets, sources), count = 0;
        }
    }
    if (count == 0) return;
    /* The spare lanes repeat a block. */
    for (int i = count; i < LANES; i++) targets[i] = targets[0], sources[i] = sources[0];
    round_blocks(&format, targets, sources);
}

/* The rest makes q8_0 and q4_0 byte for byte as GGUF's own tools do. Both have blocks of 32. */

/* The first value of the greatest magnitude, or a NaN if there is one. */
INLINE float extreme_of(const float *values) {
    int32_t bits[NDV_INT8_BLOCK], most = 0, place = 0;
    memcpy(bits, values, sizeof bits);
    for (int i = 0; i < NDV_INT8_BLOCK; i++) bits[i] &= INT32_MAX;
    for (int i = 0; i < NDV_INT8_BLOCK; i++) most = bits[i] > most ? bits[i] : most;
    for (int i = 0; i < NDV_INT8_BLOCK; i++) {
        const int32_t from_end = bits[i] == most ? NDV_INT8_BLOCK - i : 0;
        place = from_end > place ? from_end : place;
    }
    return values[NDV_INT8_BLOCK - place];
}

/* Stores a block's scale, and gives the factor that turns its values into codes. That is 0 if the
 * scale is too small to invert, and then the scale is stored as 0 too. */
INLINE bool set_scale(ndv_half *stored, float scale, float *factor) {
    ndv_half halves[LANES];
    store_f16((char *)halves, splat(scale));
    *stored = halves[0];
    *factor = __builtin_isinf(1 / scale) ? 0 : 1 / scale;
    return (*stored & 0x7c00) != 0x7c00;
}

static bool quantise_q8_0(char *to, const float *values, int64_t blocks) {
    for (ndv_q8_0 block; blocks > 0; blocks--, values += NDV_INT8_BLOCK, to += sizeof block) {
        float factor;
        if (!set_scale(&block.scale, __builtin_fabsf(extreme_of(values)) / 127, &factor))
            return false;
        for (int i = 0; i < NDV_INT8_BLOCK; i++) {
            const float scaled = values[i] * factor;
            const int whole = (int)scaled; /* twice the rest is 1 or -1 from a half on */
            block.codes[i] = whole + (int)(2 * (scaled - whole));
        }
        memcpy(to, &block, sizeof block);
    }
    return true;
}

static bool quantise_q4_0(char *to, const float *values, int64_t blocks) {
    for (ndv_q4_0 block; blocks > 0; blocks--, values += NDV_INT8_BLOCK, to += sizeof block) {
        float factor;
        if (!set_scale(&block.scale, extreme_of(values) / -8, &factor)) return false;
        int codes[NDV_INT8_BLOCK];
        for (int i = 0; i < NDV_INT8_BLOCK; i++) {
            const int code = (int)(values[i] * factor + 8.5f);
            codes[i] = code < 15 ? code : 15;
        }
        for (int i = 0; i < 16; i++) block.codes[i] = codes[i] | codes[i + 16] << 4;
        memcpy(to, &block, sizeof block);
    }
    return true;
}
