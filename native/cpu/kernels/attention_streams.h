/* Attention's two products while decoding, when there are too few queries to repay packing the keys
 * and values. Terms are added in the matmul's order, so the bits are those of the packed products.
 *
 * The rows of a cache are short and its pages lie anywhere, which defeats the hardware's
 * prefetcher. So for each cache line that these kernels read, they prefetch one of the operand that
 * comes next.
 */
#pragma once

#include <math.h>

#include "cpu/kernels/attention_api.h"
#include "cpu/kernels/elements.h"

enum {
    STREAMED_ROWS = 4, /* of `a` at a time; further ones find the keys or the values in L1 */
    KEY_VECTORS = 2,   /* of scores at a time for each row, to hide the latency of their chains */
    MOST_VALUE_VECTORS = 4, /* the same, of weighted values */
};

INLINE const char *key_row(const ndv_key_groups *x, uint64_t key) {
    return x->starts[key / NDV_KEY_GROUP] + (int64_t)(key % NDV_KEY_GROUP) * x->stride;
}

/* Scores `rows` queries from row `top` on against KEY_VECTORS vectors of keys, which start at the
 * keys `firsts`. It takes one chain of the dot products: the elements from `start` on.
 *
 * Each lane holds one key, so the keys are transposed in registers as they are read. */
INLINE void score_keys(ndv_dtype dtype, int rows, const ndv_streamed_product *p, int64_t top,
                       const int64_t firsts[KEY_VECTORS], int64_t start) {
    const int depth = quad_elements(dtype), size = element_size(dtype);
    const int64_t a_row = p->a.row, stride = p->b->stride, ahead_stride = p->ahead->stride;
    const char *a = p->a.data + top * a_row + start * SCALAR_SIZE;
    const char *keys[KEY_VECTORS], *ahead[KEY_VECTORS];
    UNROLL for (int v = 0; v < KEY_VECTORS; v++) {
        keys[v] = key_row(p->b, firsts[v]), ahead[v] = key_row(p->ahead, firsts[v]);
    }

    vec sums[STREAMED_ROWS][KEY_VECTORS] = {0};
    int64_t left = min64(p->dim - start, NDV_CHAIN_LENGTH), at = start * size;
    for (; left >= depth; left -= depth, a += depth * SCALAR_SIZE, at += QUAD_BYTES) {
        UNROLL for (int v = 0; v < KEY_VECTORS; v++) {
            vec columns[MOST_QUAD_ELEMENTS];
            fetch_columns(ahead[v] + at, ahead_stride, (uint64_t)at / QUAD_BYTES, false);
            read_columns(dtype, opaque(keys[v] + at), stride, columns);
            UNROLL for (int d = 0; d < depth; d++) {
                UNROLL for (int r = 0; r < rows; r++) {
                    vec factor = splat(get_scalar(a + r * a_row + d * SCALAR_SIZE));
                    sums[r][v] = multiply_add(factor, columns[d], sums[r][v]);
                }
            }
            a = opaque(a); /* keeping the factors for the next vector would spill them */
        }
    }
    for (; left > 0; left--, a += SCALAR_SIZE, at += size) {
        UNROLL for (int v = 0; v < KEY_VECTORS; v++) {
            vec column = gather(dtype, keys[v] + at, stride, LANES);
            UNROLL for (int r = 0; r < rows; r++) {
                sums[r][v] = multiply_add(splat(get_scalar(a + r * a_row)), column, sums[r][v]);
            }
        }
    }

    /* The vectors may overlap, so all of a row's earlier chains are read before any is written. */
    UNROLL for (int r = 0; r < rows; r++) {
        char *scores = p->sums.data + (top + r) * p->sums.row;
        UNROLL for (int v = 0; v < KEY_VECTORS; v++) {
            if (start > 0) sums[r][v] = get(scores + firsts[v] * SCALAR_SIZE) + sums[r][v];
        }
        UNROLL for (int v = 0; v < KEY_VECTORS; v++) {
            put(scores + firsts[v] * SCALAR_SIZE, sums[r][v]);
        }
    }
}

INLINE void stream_keys_as(ndv_dtype dtype, const ndv_streamed_product *p) {
    for (int64_t key = 0; key < p->keys; key += KEY_VECTORS * LANES) {
        /* A vector that would pass the last key moves back: 40 keys are 0-15, 16-31 and 24-39. */
        int64_t firsts[KEY_VECTORS];
        UNROLL for (int v = 0; v < KEY_VECTORS; v++) {
            firsts[v] = min64(key + v * LANES, p->keys - LANES);
        }
        for (int64_t top = 0; top < p->rows; top += STREAMED_ROWS) {
            for (int64_t start = 0; start < p->dim; start += NDV_CHAIN_LENGTH) {
                UNROLL for (int rows = 1; rows <= STREAMED_ROWS; rows++) {
                    if (rows == min64(p->rows - top, STREAMED_ROWS))
                        score_keys(dtype, rows, p, top, firsts, start);
                }
            }
        }
    }
}

static void stream_keys(const ndv_streamed_product *product) {
    WITH_CONSTANT_DTYPE(product->b->dtype, stream_keys_as(DTYPE, product))
}

/* One group of values, and the weights and sums of some rows. */
typedef struct {
    ndv_rows weights, sums;
    const char *values, *ahead;
    int64_t stride, ahead_stride, keys;
    bool continues;     /* whether the sums hold earlier groups' terms */
    const char *scores; /* if not null there is one row, whose excluded keys are skipped */
} value_group;

/* Adds the group's terms to `vectors` vectors of sums from column `col` on, each `count` wide. */
INLINE void add_values(ndv_dtype dtype, int rows, int vectors, const value_group *g, int64_t col,
                       int64_t count) {
    const int size = element_size(dtype), step = LANES * size;
    const char *values = g->values + col * size, *ahead = g->ahead + col * size;
    char *place = g->sums.data + col * SCALAR_SIZE;
    vec sums[STREAMED_ROWS][MOST_VALUE_VECTORS];
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = g->continues ? get(place + r * g->sums.row + v * VECTOR_BYTES) : splat(0);
        }
    }
    for (int64_t at = 0; at < g->keys * SCALAR_SIZE;
         at += SCALAR_SIZE, values += g->stride, ahead += g->ahead_stride) {
        if (g->scores && get_scalar(g->scores + at) == -INFINITY) continue;
        UNROLL for (int v = 0; v < vectors; v++) {
            if (v * step % NDV_CACHE_LINE == 0) __builtin_prefetch(ahead + v * step, 0, 2);
            vec value = read_some(dtype, values + v * step, count);
            UNROLL for (int r = 0; r < rows; r++) {
                vec weight = splat(get_scalar(g->weights.data + r * g->weights.row + at));
                sums[r][v] = multiply_add(weight, value, sums[r][v]);
            }
        }
    }
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            put(place + r * g->sums.row + v * VECTOR_BYTES, sums[r][v]);
        }
    }
}

INLINE void add_group(ndv_dtype dtype, int rows, const value_group *g, int64_t dim) {
    /* The sums may take half of the registers. */
    const int vectors = 2 * rows * MOST_VALUE_VECTORS <= VECTOR_REGISTERS ? MOST_VALUE_VECTORS
                                                                          : MOST_VALUE_VECTORS / 2;
    int64_t col = 0;
    for (; col + vectors * LANES <= dim; col += vectors * LANES)
        add_values(dtype, rows, vectors, g, col, LANES);
    for (; col < dim; col += LANES) add_values(dtype, rows, 1, g, col, dim - col);
}

/* The group that starts at `key`, for the rows from `top` on. */
INLINE value_group group_at(const ndv_streamed_product *p, int64_t top, int64_t key) {
    return (value_group){
        .weights = {p->a.data + top * p->a.row + key * SCALAR_SIZE, p->a.row},
        .sums = {p->sums.data + top * p->sums.row, p->sums.row},
        .values = key_row(p->b, key),
        .ahead = key_row(p->ahead, key),
        .stride = p->b->stride,
        .ahead_stride = p->ahead->stride,
        .keys = min64(NDV_KEY_GROUP, p->keys - key),
        .continues = key > 0,
    };
}

INLINE void stream_values_as(ndv_dtype dtype, const ndv_streamed_product *p) {
    for (int64_t key = 0; key < p->keys; key += NDV_KEY_GROUP) {
        for (int64_t top = 0; top < p->rows; top += STREAMED_ROWS) {
            const value_group group = group_at(p, top, key);
            UNROLL for (int rows = 1; rows <= STREAMED_ROWS; rows++) {
                if (rows == min64(p->rows - top, STREAMED_ROWS))
                    add_group(dtype, rows, &group, p->dim);
            }
        }
    }
}

static void stream_values(const ndv_streamed_product *product) {
    WITH_CONSTANT_DTYPE(product->b->dtype, stream_values_as(DTYPE, product))
}

static void stream_included(const ndv_streamed_product *p, ndv_rows scores) {
    for (int64_t key = 0; key < p->keys; key += NDV_KEY_GROUP) {
        for (int64_t row = 0; row < p->rows; row++) {
            value_group group = group_at(p, row, key);
            group.scores = scores.data + row * scores.row + key * SCALAR_SIZE;
            add_group(SCALAR_DTYPE, 1, &group, p->dim);
        }
    }
}
