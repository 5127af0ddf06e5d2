/* Attention's products while decoding. They keep to the matmul's order of terms, but suit a matrix
 * of many short rows, which may lie far apart and which no hardware prefetcher would follow. */
#pragma once

#include <math.h>

#include "cpu/kernels/elements.h"

enum {
    STREAMED_ROWS = 4, /* at a time; further ones find the keys or the values in L1 */
    KEY_VECTORS = 2,
    VALUE_RUN = 16, /* of keys, between visits to the sums */
    MOST_VALUE_VECTORS = 4,
    AHEAD_BYTES = 8 << 10,
};

/* Walks the cache lines of a matrix's rows in order. */
typedef struct {
    const char *row;
    int64_t at, bytes, stride;
} fetcher;

/* Starts some way past `row`, and at least past the `busy` rows from there on. */
INLINE fetcher fetcher_past(const char *row, int64_t busy, int64_t bytes, int64_t stride) {
    return (fetcher){row + max64(busy, AHEAD_BYTES / max64(bytes, 1)) * stride, 0, bytes, stride};
}

INLINE void fetch_bytes(fetcher *f, int bytes) {
    UNROLL for (int done = 0; done < bytes; done += NDV_CACHE_LINE) {
        __builtin_prefetch(f->row + f->at, 0, 2);
        f->at += NDV_CACHE_LINE;
        if (f->at >= f->bytes) f->at = 0, f->row += f->stride;
    }
}

/* One chain of the scores of KEY_VECTORS vectors of keys, whose channels are read as columns. */
INLINE void score_keys(ndv_dtype dtype, int rows, const ndv_block *p, fetcher *ahead) {
    const int depth = quad_elements(dtype), size = element_size(dtype);
    const int64_t a_row = p->a.row, key = p->b.col;
    const char *a = p->a.data, *b = p->b.data;
    vec sums[STREAMED_ROWS][KEY_VECTORS] = {0};
    int64_t left = p->k;
    for (; left >= depth; left -= depth, a += depth * SCALAR_SIZE, b += QUAD_BYTES) {
        fetch_bytes(ahead, KEY_VECTORS * LANES * QUAD_BYTES);
        UNROLL for (int v = 0; v < KEY_VECTORS; v++) {
            vec channels[MOST_QUAD_ELEMENTS];
            read_columns(dtype, b + v * LANES * key, key, channels);
            UNROLL for (int d = 0; d < depth; d++) {
                UNROLL for (int r = 0; r < rows; r++) {
                    vec factor = splat(get_scalar(a + r * a_row + d * SCALAR_SIZE));
                    sums[r][v] = multiply_add(factor, channels[d], sums[r][v]);
                }
            }
            __asm__("" : "+r"(a)); /* keeping the factors for the next vector would spill them */
        }
    }
    for (; left > 0; left--, a += SCALAR_SIZE, b += size) {
        UNROLL for (int v = 0; v < KEY_VECTORS; v++) {
            vec channel = gather(dtype, b + v * LANES * key, key, LANES);
            UNROLL for (int r = 0; r < rows; r++) {
                sums[r][v] = multiply_add(splat(get_scalar(a + r * a_row)), channel, sums[r][v]);
            }
        }
    }
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < KEY_VECTORS; v++) {
            char *place = p->sums.data + r * p->sums.row + v * VECTOR_BYTES;
            put(place, p->add ? get(place) + sums[r][v] : sums[r][v]);
        }
    }
}

INLINE void stream_keys_as(ndv_dtype dtype, const ndv_block *whole) {
    enum { WIDTH = KEY_VECTORS * LANES };
    for (int64_t next = 0; next < whole->n; next += WIDTH) {
        /* The last keys overlap their neighbours. */
        const int64_t j = min64(next, whole->n - WIDTH);
        fetcher ahead = fetcher_past(ndv_matrix_at(whole->b, 0, j).data, WIDTH,
                                     whole->k * element_size(dtype), whole->b.col);
        for (int64_t top = 0; top < whole->m; top += STREAMED_ROWS) {
            for (int64_t start = 0; start < whole->k; start += NDV_CHAIN_LENGTH) {
                const ndv_block part = {
                    .a = ndv_matrix_at(whole->a, top, start),
                    .b = ndv_matrix_at(whole->b, start, j),
                    .sums = {whole->sums.data + top * whole->sums.row + j * SCALAR_SIZE,
                             whole->sums.row},
                    .k = min64(NDV_CHAIN_LENGTH, whole->k - start),
                    .add = start > 0};
                UNROLL for (int rows = 1; rows <= STREAMED_ROWS; rows++) {
                    if (rows == min64(whole->m - top, STREAMED_ROWS))
                        score_keys(dtype, rows, &part, &ahead);
                }
            }
        }
    }
}

static void stream_keys(const ndv_block *product) {
    WITH_CONSTANT_DTYPE(product->b.dtype, stream_keys_as(DTYPE, product))
}

/* Extends the chains of `vectors` vectors from column j on, each with `count` lanes. With `scores`,
 * there is one row. */
INLINE void extend_values(ndv_dtype dtype, int rows, int vectors, const ndv_block *p, int64_t j,
                          int64_t count, const char *scores, fetcher *ahead) {
    const int step = LANES * element_size(dtype);
    const int64_t a_row = p->a.row, b_row = p->b.row, sums_row = p->sums.row, keys = p->k;
    const char *b = p->b.data + j * element_size(dtype);
    char *place = p->sums.data + j * SCALAR_SIZE;
    vec sums[STREAMED_ROWS][MOST_VALUE_VECTORS];
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = p->add ? get(place + r * sums_row + v * VECTOR_BYTES) : splat(0);
        }
    }
    for (int64_t at = 0; at < keys * SCALAR_SIZE; at += SCALAR_SIZE, b += b_row) {
        if (scores && get_scalar(scores + at) == -INFINITY) continue;
        fetch_bytes(ahead, vectors * step);
        UNROLL for (int v = 0; v < vectors; v++) {
            vec value = read_some(dtype, b + v * step, count);
            UNROLL for (int r = 0; r < rows; r++) {
                vec weight = splat(get_scalar(p->a.data + r * a_row + at));
                sums[r][v] = multiply_add(weight, value, sums[r][v]);
            }
        }
    }
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            put(place + r * sums_row + v * VECTOR_BYTES, sums[r][v]);
        }
    }
}

INLINE void extend_all_values(ndv_dtype dtype, int rows, const ndv_block *p, const char *scores,
                              fetcher *ahead) {
    const int vectors = rows > 2 ? MOST_VALUE_VECTORS / 2 : MOST_VALUE_VECTORS;
    int64_t j = 0;
    for (; j + vectors * LANES <= p->n; j += vectors * LANES)
        extend_values(dtype, rows, vectors, p, j, LANES, scores, ahead);
    for (; j < p->n; j += LANES) extend_values(dtype, rows, 1, p, j, p->n - j, scores, ahead);
}

INLINE void stream_values_as(ndv_dtype dtype, const ndv_block *whole, bool skipping,
                             ndv_rows scores) {
    const int height = skipping ? 1 : STREAMED_ROWS;
    for (int64_t first = 0; first < whole->k; first += VALUE_RUN) {
        ndv_block run = {.b = ndv_matrix_at(whole->b, first, 0),
                         .n = whole->n,
                         .k = min64(VALUE_RUN, whole->k - first),
                         .add = first > 0};
        fetcher ahead = fetcher_past(run.b.data, VALUE_RUN, run.n * element_size(dtype), run.b.row);
        for (int64_t top = 0; top < whole->m; top += height) {
            run.a = ndv_matrix_at(whole->a, top, first);
            run.sums = (ndv_rows){whole->sums.data + top * whole->sums.row, whole->sums.row};
            if (skipping) {
                extend_all_values(dtype, 1, &run,
                                  scores.data + top * scores.row + first * SCALAR_SIZE, &ahead);
                continue;
            }
            UNROLL for (int rows = 1; rows <= STREAMED_ROWS; rows++) {
                if (rows == min64(whole->m - top, STREAMED_ROWS))
                    extend_all_values(dtype, rows, &run, NULL, &ahead);
            }
        }
    }
}

static void stream_values(const ndv_block *product) {
    WITH_CONSTANT_DTYPE(product->b.dtype, stream_values_as(DTYPE, product, false, (ndv_rows){0}))
}

static void stream_included(const ndv_block *product, ndv_rows scores) {
    stream_values_as(SCALAR_DTYPE, product, true, scores);
}
