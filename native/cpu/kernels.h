/* What the drivers call. kernels/ is compiled once for each instruction set and arithmetic type,
 * and each build exports one table. A "lane" is a number of that type.
 *
 * Strides are in bytes, and nothing needs to be aligned. */
#pragma once

#include "core/dtype.h"

/* Same bits: an element of a product is the sum, in order, of one ascending chain of fused
 * multiply-adds from zero for each block of this many terms. Every kernel keeps to that. */
enum { NDV_CHAIN_LENGTH = 256 };

/* Products of at most this many rows read b in place; see stream_rows and stream_cols. */
enum { NDV_ROW_STREAM_ROWS = 12, NDV_COL_STREAM_ROWS = 4 };

typedef struct {
    char *data;
    int64_t row, col; /* strides */
    ndv_dtype dtype;
} ndv_matrix;

/* Rows of adjacent lanes. */
typedef struct {
    char *data;
    int64_t row;
} ndv_rows;

/* sums (m x n) = a (m x k) times b (k x n), or += if `add`. `a` holds lanes. */
typedef struct {
    ndv_matrix a, b;
    int64_t b_panel; /* from one panel of b's columns to the next */
    ndv_rows sums;
    int64_t m, n, k;
    bool add;
    char *chains; /* aligned room for the streams, which say how much they need */
} ndv_block;

typedef struct {
    ndv_dtype dtype;
    int lane_size, lanes; /* in bytes; in a vector */

    /* Convert between any dtype, with any strides, and lanes. */
    void (*load)(ndv_rows to, const ndv_matrix *from, int64_t rows, int64_t cols);
    void (*store)(const ndv_matrix *to, ndv_rows from, int64_t rows, int64_t cols);

    int tile_rows, panel_cols; /* the part of a product that fits in registers */

    /* Lays k x n of b out as panels, each k x panel_cols, padding the last vector with zeros. */
    void (*pack)(char *panels, const ndv_matrix *b, int64_t k, int64_t n);

    /* For at most one chain, and panels of adjacent lanes that may be read in whole vectors. */
    void (*multiply)(const ndv_block *block);

    /* For a few rows and any k: b is read once, in place, along its rows or along its columns,
     * whose elements are adjacent lanes or halves. The panel that ends at column n must exist, even
     * if it starts before column 0. stream_rows needs room for m x n lanes, in whole panels, and
     * stream_cols for NDV_COL_STREAM_ROWS rows of a panel for each chain. */
    void (*stream_rows)(const ndv_block *block);
    void (*stream_cols)(const ndv_block *block);

    /* sums[j] (+)= the dot product of column j of a and of b, both k x n, for at most one chain. */
    void (*dots)(const ndv_block *block);

    /* total += each row in turn. */
    void (*add_rows)(char *total, ndv_rows rows, int64_t count, int64_t n);

    /* sums = alpha * sums + beta * c. Both factors point at a lane; c may be null. */
    void (*scale)(ndv_rows sums, const void *alpha, const ndv_matrix *c, const void *beta,
                  int64_t rows, int64_t cols);

    /* Returns the number of operations done. */
    int64_t (*spin_fma)(int64_t rounds);
} ndv_kernels;

static inline ndv_matrix ndv_matrix_at(ndv_matrix x, int64_t row, int64_t col) {
    x.data += row * x.row + col * x.col;
    return x;
}

static inline ndv_matrix ndv_transposed(ndv_matrix x) {
    return (ndv_matrix){x.data, x.col, x.row, x.dtype};
}

static inline ndv_rows ndv_rows_of(ndv_matrix x) { return (ndv_rows){x.data, x.row}; }

static inline ndv_matrix ndv_matrix_of(const ndv_kernels *kernels, ndv_rows x) {
    return (ndv_matrix){x.data, x.row, kernels->lane_size, kernels->dtype};
}

/* Whether a kernel can work on the matrix where it is. */
static inline bool ndv_is_rows(const ndv_kernels *kernels, const ndv_matrix *x) {
    return x->dtype == kernels->dtype && x->col == kernels->lane_size;
}
