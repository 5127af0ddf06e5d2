/* Attention's two products while decoding, when there are too few queries to repay packing the keys
 * and values. Terms are added in the matmul's order, so the bits are those of the packed products.
 *
 * The rows of a cache are short and its pages lie anywhere, which defeats the hardware's
 * prefetcher. So for each cache line that these kernels read, they prefetch one a few groups on. */
#pragma once

#include <math.h>

#include "cpu/kernels/attention_api.h"
#include "cpu/kernels/elements.h"
#if VECTOR_BYTES == 64
#include "cpu/simd/avx512_transpose.h"
#endif

enum {
    STREAMED_ROWS = 4, /* of `a` at a time; further ones find the keys or the values in L1 */
    KEY_VECTORS = 2,   /* of scores at a time for each row, to hide the latency of their chains */
    MOST_VALUE_VECTORS = 4, /* the same, of weighted values */
};

INLINE const char *key_row(const ndv_key_groups *x, uint64_t key) {
    return x->starts[key / NDV_KEY_GROUP] + (int64_t)(key % NDV_KEY_GROUP) * x->stride;
}

/* Walks the cache lines of a group's rows in order. */
typedef struct {
    const char *row;
    int64_t at, row_bytes, stride;
} prefetcher;

INLINE prefetcher prefetcher_past(ndv_dtype dtype, const ndv_streamed_product *p, int64_t key) {
    return (prefetcher){key_row(p->b, key + p->b->ahead * NDV_KEY_GROUP), 0,
                        p->dim * element_size(dtype), p->b->stride};
}

INLINE void prefetch_bytes(prefetcher *f, int bytes) {
    UNROLL for (int done = 0; done < bytes; done += NDV_CACHE_LINE) {
        __builtin_prefetch(f->row + f->at);
        f->at += NDV_CACHE_LINE;
        if (f->at >= f->row_bytes) f->at = 0, f->row += f->stride;
    }
}

/* A lane scores one key, so the keys are transposed in registers, some columns at a time. */
enum { MOST_KEY_COLUMNS = 16 };

/* How many columns it is quickest to take at a time. */
INLINE int key_columns(ndv_dtype dtype) {
#ifdef VECTOR_HAS_F16_TRANSPOSE
    if (dtype == NDV_FLOAT16) return MOST_KEY_COLUMNS;
#endif
    return quad_elements(dtype);
}

/* Reads `count` columns of a vector of keys: 1, a quad of them, or key_columns(dtype). */
INLINE void read_key_columns(ndv_dtype dtype, int count, const char *keys, int64_t stride,
                             vec *columns) {
    if (count == 1) columns[0] = gather(dtype, keys, stride, LANES);
    if (count == quad_elements(dtype)) read_columns(dtype, keys, stride, columns);
#ifdef VECTOR_HAS_F16_TRANSPOSE
    if (count == MOST_KEY_COLUMNS) transpose_f16(keys, stride, (f32v *)columns);
#endif
}

/* The dot products of some queries with KEY_VECTORS vectors of keys, part of the way along. */
typedef struct {
    vec sums[STREAMED_ROWS][KEY_VECTORS];
    const char *queries, *keys[KEY_VECTORS]; /* at the next column */
    int64_t query_stride, key_stride;
    int64_t left; /* columns */
} dot_products;

/* Takes `count` columns at a time, for as long as that many are left. */
INLINE void extend_dot_products(ndv_dtype dtype, int rows, int count, dot_products *d,
                                prefetcher ahead[KEY_VECTORS]) {
    const int bytes = count * element_size(dtype);
    for (; d->left >= count; d->left -= count, d->queries += count * SCALAR_SIZE) {
        UNROLL for (int v = 0; v < KEY_VECTORS; v++) {
            vec columns[MOST_KEY_COLUMNS];
            if (count > 1) prefetch_bytes(&ahead[v], LANES * bytes);
            read_key_columns(dtype, count, d->keys[v], d->key_stride, columns);
            UNROLL for (int c = 0; c < count; c++) {
                UNROLL for (int r = 0; r < rows; r++) {
                    const char *query = d->queries + r * d->query_stride + c * SCALAR_SIZE;
                    d->sums[r][v] =
                        multiply_add(splat(get_scalar(query)), columns[c], d->sums[r][v]);
                }
            }
            d->keys[v] = opaque(d->keys[v] + bytes);
            d->queries = opaque(d->queries); /* keeping them for the next vector would spill them */
        }
    }
}

/* Scores `rows` queries from row `top` on against the vectors of keys that start at the keys
 * `firsts`. It takes one chain of the dot products: the columns from `start` on. */
INLINE void score_keys(ndv_dtype dtype, int rows, const ndv_streamed_product *p, int64_t top,
                       const int64_t firsts[KEY_VECTORS], int64_t start,
                       prefetcher ahead[KEY_VECTORS]) {
    dot_products d = {.queries = p->a.data + top * p->a.row + start * SCALAR_SIZE,
                      .query_stride = p->a.row,
                      .key_stride = p->b->stride,
                      .left = min64(p->dim - start, NDV_CHAIN_LENGTH)};
    UNROLL for (int v = 0; v < KEY_VECTORS; v++) {
        d.keys[v] = key_row(p->b, firsts[v]) + start * element_size(dtype);
    }
    if (key_columns(dtype) > quad_elements(dtype))
        extend_dot_products(dtype, rows, key_columns(dtype), &d, ahead);
    extend_dot_products(dtype, rows, quad_elements(dtype), &d, ahead);
    extend_dot_products(dtype, rows, 1, &d, ahead);

    /* The vectors may overlap, so all of a row's earlier chains are read before any is written. */
    UNROLL for (int r = 0; r < rows; r++) {
        char *scores = p->sums.data + (top + r) * p->sums.row;
        UNROLL for (int v = 0; v < KEY_VECTORS; v++) {
            if (start > 0) d.sums[r][v] = get(scores + firsts[v] * SCALAR_SIZE) + d.sums[r][v];
        }
        UNROLL for (int v = 0; v < KEY_VECTORS; v++) {
            put(scores + firsts[v] * SCALAR_SIZE, d.sums[r][v]);
        }
    }
}

INLINE void stream_keys_as(ndv_dtype dtype, const ndv_streamed_product *p) {
    for (int64_t key = 0; key < p->keys; key += KEY_VECTORS * LANES) {
        /* A vector that would pass the last key moves back: 40 keys are 0-15, 16-31 and 24-39. */
        int64_t firsts[KEY_VECTORS];
        prefetcher ahead[KEY_VECTORS];
        UNROLL for (int v = 0; v < KEY_VECTORS; v++) {
            firsts[v] = min64(key + v * LANES, p->keys - LANES);
            ahead[v] = prefetcher_past(dtype, p, firsts[v]);
        }
        for (int64_t top = 0; top < p->rows; top += STREAMED_ROWS) {
            for (int64_t start = 0; start < p->dim; start += NDV_CHAIN_LENGTH) {
                UNROLL for (int rows = 1; rows <= STREAMED_ROWS; rows++) {
                    if (rows == min64(p->rows - top, STREAMED_ROWS))
                        score_keys(dtype, rows, p, top, firsts, start, ahead);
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
    const char *values;
    int64_t stride, keys;
    bool continues;     /* whether the sums hold earlier groups' terms */
    const char *scores; /* if not null there is one row, whose excluded keys are skipped */
} value_group;

/* Adds the group's terms to `vectors` vectors of sums from column `col` on, each `count` wide. */
INLINE void add_values(ndv_dtype dtype, int rows, int vectors, const value_group *g, int64_t col,
                       int64_t count, prefetcher *ahead) {
    const int size = element_size(dtype), step = LANES * size;
    const char *values = g->values + col * size;
    char *place = g->sums.data + col * SCALAR_SIZE;
    vec sums[STREAMED_ROWS][MOST_VALUE_VECTORS];
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = g->continues ? get(place + r * g->sums.row + v * VECTOR_BYTES) : splat(0);
        }
    }
    for (int64_t at = 0; at < g->keys * SCALAR_SIZE; at += SCALAR_SIZE, values += g->stride) {
        if (g->scores && get_scalar(g->scores + at) == -INFINITY) continue;
        prefetch_bytes(ahead, vectors * step);
        UNROLL for (int v = 0; v < vectors; v++) {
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

INLINE void add_group(ndv_dtype dtype, int rows, const value_group *g, int64_t dim,
                      prefetcher *ahead) {
    /* The sums may take half of the registers. */
    const int vectors = 2 * rows * MOST_VALUE_VECTORS <= VECTOR_REGISTERS ? MOST_VALUE_VECTORS
                                                                          : MOST_VALUE_VECTORS / 2;
    int64_t col = 0;
    for (; col + vectors * LANES <= dim; col += vectors * LANES)
        add_values(dtype, rows, vectors, g, col, LANES, ahead);
    for (; col < dim; col += LANES) add_values(dtype, rows, 1, g, col, dim - col, ahead);
}

/* The group that starts at `key`, for the rows from `top` on. */
INLINE value_group group_at(const ndv_streamed_product *p, int64_t top, int64_t key) {
    return (value_group){
        .weights = {p->a.data + top * p->a.row + key * SCALAR_SIZE, p->a.row},
        .sums = {p->sums.data + top * p->sums.row, p->sums.row},
        .values = key_row(p->b, key),
        .stride = p->b->stride,
        .keys = min64(NDV_KEY_GROUP, p->keys - key),
        .continues = key > 0,
    };
}

INLINE void stream_values_as(ndv_dtype dtype, const ndv_streamed_product *p) {
    for (int64_t key = 0; key < p->keys; key += NDV_KEY_GROUP) {
        prefetcher ahead = prefetcher_past(dtype, p, key);
        for (int64_t top = 0; top < p->rows; top += STREAMED_ROWS) {
            const value_group group = group_at(p, top, key);
            UNROLL for (int rows = 1; rows <= STREAMED_ROWS; rows++) {
                if (rows == min64(p->rows - top, STREAMED_ROWS))
                    add_group(dtype, rows, &group, p->dim, &ahead);
            }
        }
    }
}

static void stream_values(const ndv_streamed_product *product) {
    WITH_CONSTANT_DTYPE(product->b->dtype, stream_values_as(DTYPE, product))
}

static void stream_included(const ndv_streamed_product *p, ndv_rows scores) {
    for (int64_t key = 0; key < p->keys; key += NDV_KEY_GROUP) {
        prefetcher ahead = prefetcher_past(SCALAR_DTYPE, p, key);
        for (int64_t row = 0; row < p->rows; row++) {
            value_group group = group_at(p, row, key);
            group.scores = scores.data + row * scores.row + key * SCALAR_SIZE;
            add_group(SCALAR_DTYPE, 1, &group, p->dim, &ahead);
        }
    }
}
