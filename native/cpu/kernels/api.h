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
enum { NDV_ROW_STREAM_ROWS = 12, NDV_COL_STREAM_ROWS = 8 };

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
    char *chains; /* aligned room for stream_rows */
} ndv_block;

/* Same bits: a line is summed in blocks of this many elements. In a block, element i goes to
 * partial sum i % 16, and those fold in halves. Block sums are added in order, floats as doubles.
 */
enum { NDV_SUM_BLOCK = 1024, NDV_PARTIAL_SUMS = 16 };

/* A stretch of some lines. They run along the rows of x or, if `vertical`, down its columns. Arrays
 * with an entry for each line are padded to whole vectors. */
typedef struct {
    ndv_rows x;
    int64_t lines, length;
    bool vertical;
} ndv_segment;

typedef enum {
    NDV_FOLD_SUM,
    NDV_FOLD_MAX,
    NDV_FOLD_MIN,
    NDV_FOLD_ARGMAX,
    NDV_FOLD_ARGMIN,
    NDV_FOLD_FAST_MAX, /* a quicker maximum that may miss NaN */
    NDV_FOLD_EXP_SUM,  /* of exp(x - shift) */
} ndv_fold_kind;

typedef struct {
    ndv_fold_kind kind;
    const char *shifts; /* a lane for each line */
    ndv_rows exps;      /* if not null, gets the exponentials, laid out as x is */
} ndv_fold;

/* What each block of each line folds to: a row per block. `places` are indices within the block, as
 * integers of a lane's size. */
typedef struct {
    char *values, *places;
    int64_t row;
} ndv_folded;

typedef enum {
    NDV_SCALE_EXPS,    /* x * factor */
    NDV_SCALE_INPUTS,  /* exp(x - shift) * factor */
    NDV_SUBTRACT_LOGS, /* x - shift - factor */
} ndv_softmax_end;

/* What one step of the elementwise bytecode works on: rows of adjacent lanes or halves. A source
 * may also be one lane for each row, with a column stride of 0. */
typedef struct {
    ndv_matrix out, sources[3];
    int64_t rows, cols;
    bool nontemporal; /* `out` has long rows of aligned lanes, which are written past the cache */
} ndv_step_tile;

typedef struct {
    ndv_dtype dtype;
    int scalar_size, lanes; /* in bytes; in a vector */

    /* Convert between any dtype, with any strides, and lanes. */
    void (*load)(ndv_rows to, const ndv_matrix *from, int64_t rows, int64_t cols);
    void (*store)(const ndv_matrix *to, ndv_rows from, int64_t rows, int64_t cols);

    /* Copies dense rows, without first reading the lines that they cover. */
    void (*copy_nontemporal)(ndv_rows to, const char *from, int64_t rows, int64_t bytes);

    int tile_rows, panel_cols; /* the part of a product that fits in registers */

    /* Lays k x n of b out as panels, each k x panel_cols, padding the last vector with zeros. */
    void (*pack)(char *panels, const ndv_matrix *b, int64_t k, int64_t n);

    /* For at most one chain, and panels of adjacent lanes that may be read in whole vectors. */
    void (*multiply)(const ndv_block *block);

    /* For a few rows and any k: b is read once, in place, along its rows or along its columns,
     * whose elements are adjacent lanes or halves. The panel that ends at column n must exist, even
     * if it starts before column 0. stream_rows needs room for m x n lanes, in whole panels. */
    void (*stream_rows)(const ndv_block *block);
    void (*stream_cols)(const ndv_block *block);

    /* sums[j] (+)= the dot product of column j of a and of b, both k x n, for at most one chain. */
    void (*dots)(const ndv_block *block);

    /* total += each row in turn. */
    void (*add_rows)(char *total, ndv_rows rows, int64_t count, int64_t n);

    /* sums = alpha * sums + beta * c. Both factors point at a lane; c may be null. */
    void (*scale)(ndv_rows sums, const void *alpha, const ndv_matrix *c, const void *beta,
                  int64_t rows, int64_t cols);

    /* `partials` has room for NDV_PARTIAL_SUMS rows of the lines. */
    void (*fold)(const ndv_fold *fold, const ndv_segment *segment, ndv_folded to, char *partials);

    /* Takes folded blocks, the first of which starts at `start`, into each line's running total: a
     * double or int64 for sums, else a lane and its index. */
    void (*merge)(ndv_fold_kind kind, ndv_folded from, int64_t blocks, int64_t start, int64_t lines,
                  void *totals, int64_t *indices);

    /* Writes running sums, continuing from `totals`, which are as in merge. */
    void (*accumulate)(const ndv_segment *segment, ndv_rows to, void *totals);

    /* Integers that sort as the lanes do, with NaN greatest. */
    void (*sort_keys)(int64_t *keys, const char *x, int64_t count);

    void (*steps[NDV_STEP_COUNT])(const ndv_step_tile *tile);
    void (*combine_masks)(ndv_step_code code, const ndv_step_tile *tile); /* of adjacent bytes */

    /* The next two exist only for floats. */
    void (*softmax_factors)(char *factors, const double *totals, int64_t lines, bool logarithms);
    void (*softmax_end)(ndv_softmax_end how, const ndv_segment *segment, ndv_rows to,
                        const char *shifts, const char *factors);

    /* Null unless the lanes are floats; see norm.h, rope.h and attention.h. */
    const struct ndv_rope_kernels *rope;
    const struct ndv_norm_kernels *norm;
    const struct ndv_attention_kernels *attention;

    /* Returns the number of operations done. */
    int64_t (*spin_fma)(int64_t rounds);
} ndv_kernels;

/* An odd number of cache lines, so that the rows of a buffer fall in different cache sets. */
static inline int64_t ndv_padded_row(int64_t bytes) {
    return round_up(bytes, NDV_CACHE_LINE) | NDV_CACHE_LINE;
}

/* Whether a step takes many instructions, as against one or two. */
static inline bool ndv_is_slow_step(int64_t code) {
    return code > NDV_STEP_DIVIDE || code == NDV_STEP_FLOOR_DIVIDE || code == NDV_STEP_REMAINDER ||
           code == NDV_STEP_POWER;
}

static inline ndv_matrix ndv_matrix_at(ndv_matrix x, int64_t row, int64_t col) {
    x.data += row * x.row + col * x.col;
    return x;
}

static inline ndv_matrix ndv_transposed(ndv_matrix x) {
    return (ndv_matrix){x.data, x.col, x.row, x.dtype};
}

static inline ndv_rows ndv_rows_of(ndv_matrix x) { return (ndv_rows){x.data, x.row}; }

static inline ndv_matrix ndv_matrix_of(const ndv_kernels *kernels, ndv_rows x) {
    return (ndv_matrix){x.data, x.row, kernels->scalar_size, kernels->dtype};
}

/* Whether a kernel can work on the matrix where it is. */
static inline bool ndv_is_rows(const ndv_kernels *kernels, const ndv_matrix *x) {
    return x->dtype == kernels->dtype && x->col == kernels->scalar_size;
}
