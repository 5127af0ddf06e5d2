/* The interface between the drivers (ops/ and loops/) and the kernels.
 *
 * kernels/ is compiled once for each instruction set and each arithmetic type, and each build
 * exports one ndv_kernels table. These words are used throughout:
 *
 *   scalar   a number of the build's arithmetic type: float32, float64, int32 or int64
 *   element  an entry of a tensor, of any dtype; it is converted to a scalar to be worked on
 *   half     a float16 or bfloat16 element
 *   lane     one slot of a vector register
 *   chain    a sum that is built by one multiply-add after another, in ascending order
 *   panel    a few adjacent columns of b, as many as the micro-kernel multiplies at once
 *   line     the elements of a tensor along the axes that an op reduces or scans; the hardware's
 *            lines are always called cache lines
 *
 * Strides are in bytes, and nothing needs to be aligned. */
#pragma once

#include "core/dtype.h"

enum { NDV_MOST_INDICES = 256 }; /* that a kernel reads at a time */

/* The order of a product's sums, which every kernel follows so that all give the same bits. The
 * k terms of an element are cut into chains of this length. Each chain starts from zero, and
 * the chains are added in order: with k = 600, (terms 0..255 + terms 256..511) + terms
 * 512..599. */
enum { NDV_CHAIN_LENGTH = 256 };

/* Products of at most this many rows read b in place; see stream_rows and stream_cols. */
enum { NDV_ROW_STREAM_ROWS = 12, NDV_COL_STREAM_ROWS = 8 };

typedef struct {
    char *data;
    int64_t row, col; /* strides */
    ndv_dtype dtype;
} ndv_matrix;

/* A matrix of scalars whose rows are contiguous. This is what most kernels work on. */
typedef struct {
    char *data;
    int64_t row;
} ndv_rows;

/* A block of a product: sums (m x n) = a (m x k) times b (k x n), or += if `add`. The elements of
 * `a` are scalars, except in `dots`. */
typedef struct {
    ndv_matrix a, b;
    int64_t b_panel; /* the stride from one panel of b to the next */
    ndv_rows sums;
    int64_t m, n, k;
    bool add;
    char *chains; /* aligned room for stream_rows */
} ndv_block;

/* The order of a reduction's sums, which gives the same bits for any vector width and layout. A
 * line is cut into blocks of NDV_SUM_BLOCK elements. Element i of a block goes to partial sum i
 * % 16. The upper half of the partial sums is then added to the lower half until one is left.
 * Last, the blocks' sums are added in order, as doubles if they are floats. */
enum { NDV_SUM_BLOCK = 1024, NDV_PARTIAL_SUMS = 16 };

enum { NDV_PRODUCT_ROWS = 8 }; /* that multiply_down takes between two checks of the range */

/* The same `length` elements of each of several lines. Three lines a, b and c lie in x so:
 *
 *   horizontal    a0 a1 a2 a3        vertical    a0 b0 c0
 *                 b0 b1 b2 b3                    a1 b1 c1
 *                 c0 c1 c2 c3                    a2 b2 c2
 *                                                a3 b3 c3
 *
 * Vectors run along the rows of x, so in a vertical segment each lane has a line to itself.
 * Every array with an entry for each line is padded to whole vectors. */
typedef struct {
    ndv_rows x;
    int64_t lines, length;
    bool vertical;
} ndv_segment;

/* To fold is to reduce some elements to one value. */
typedef enum {
    NDV_FOLD_SUM,
    NDV_FOLD_MAX,
    NDV_FOLD_MIN,
    NDV_FOLD_ARGMAX,
    NDV_FOLD_ARGMIN,
    NDV_FOLD_COUNT, /* of the elements that are not zero */

    /* The rest are for floats only. */
    NDV_FOLD_FAST_MAX,           /* a quicker maximum that may miss NaN */
    NDV_FOLD_EXP_SUM,            /* of exp(x - shift) */
    NDV_FOLD_DEVIATIONS,         /* the sum of x * scale - shift */
    NDV_FOLD_SQUARED_DEVIATIONS, /* the sum of the squares of those */
} ndv_fold_kind;

typedef struct {
    ndv_fold_kind kind;
    const char *shifts, *scales; /* a scalar for each line, if the kind needs them */
    ndv_rows exps;               /* if not null, gets the exponentials, laid out as x is */
} ndv_fold;

/* The results of folding, with a row for each block and a column for each line. For argmax and
 * argmin, `positions` are indices within the block, as integers of a scalar's size. */
typedef struct {
    char *values, *positions;
    int64_t row;
} ndv_folded;

/* What the last pass of a softmax computes. */
typedef enum {
    NDV_SCALE_EXPS,    /* x * factor */
    NDV_SCALE_INPUTS,  /* exp(x - shift) * factor */
    NDV_SUBTRACT_LOGS, /* x - shift - factor */
} ndv_softmax_end;

typedef struct {
    ndv_dtype dtype;
    int scalar_size; /* in bytes */
    int lanes;       /* in a vector */

    /* Convert a matrix of any dtype and strides to rows of scalars, and back. */
    void (*load)(ndv_rows to, const ndv_matrix *from, int64_t rows, int64_t cols);
    void (*store)(const ndv_matrix *to, ndv_rows from, int64_t rows, int64_t cols);

    /* Copies `rows` rows of `bytes` each, which lie end to end at `from`. Its stores bypass the
     * cache, which saves reading each cache line of `to` before it is overwritten. */
    void (*copy_nontemporal)(ndv_rows to, const char *from, int64_t rows, int64_t bytes);

    int tile_rows, panel_cols; /* the micro-kernel's tile: MR and NR in BLIS */
    bool reads_ragged_rows;    /* it reads b's rows only to their ends, and not in whole vectors */

    /* Packs k x n of b into panels; matmul_pack.h draws the layout. */
    void (*pack)(char *panels, const ndv_matrix *b, int64_t k, int64_t n);

    /* Runs the micro-kernel over a block. k is at most NDV_CHAIN_LENGTH. The panels of b, packed or
     * not, have contiguous rows of scalars, which are read in whole vectors. */
    void (*multiply)(const ndv_block *block);

    /* For a few rows of a and any k. These read b once, without packing it: stream_rows if its rows
     * are contiguous, and stream_cols if its columns are. b holds scalars or halves. A whole panel
     * that ends at column n must be readable, even if it starts before column 0. stream_rows needs
     * room at `chains` for m x n scalars, with n rounded up to whole panels. */
    void (*stream_rows)(const ndv_block *block);
    void (*stream_cols)(const ndv_block *block);

    /* sums[j] (+)= the dot product of column j of a and column j of b. Both are k x n, and k is at
     * most NDV_CHAIN_LENGTH. */
    void (*dots)(const ndv_block *block);

    /* Adds `count` rows of n scalars to `total`, one after another. */
    void (*add_rows)(char *total, ndv_rows rows, int64_t count, int64_t n);

    /* sums = alpha * sums + beta * c. Both factors point at a scalar; c may be null. */
    void (*scale)(ndv_rows sums, const void *alpha, const ndv_matrix *c, const void *beta,
                  int64_t rows, int64_t cols);

    /* Folds each block of each line of a segment, which starts at the start of a block. `partials`
     * is scratch for NDV_PARTIAL_SUMS rows with a scalar for each line. */
    void (*fold)(const ndv_fold *fold, const ndv_segment *segment, ndv_folded to, char *partials);

    /* Merges the results of `blocks` blocks, the first of which starts at element `start`, into
     * each line's running total. A sum's total is a double or an int64. Any other is a scalar, and
     * argmax and argmin also keep its index in `indices`. */
    void (*merge)(ndv_fold_kind kind, ndv_folded from, int64_t blocks, int64_t start, int64_t lines,
                  void *totals, int64_t *indices);

    /* The nonzero bytes of a run, such as the true elements of a mask. */
    int64_t (*count_bytes)(const char *x, int64_t length);

    /* The least or the greatest of a run of 8- or 16-bit integers. */
    int32_t (*narrow_extreme)(ndv_dtype dtype, bool least, const char *x, int64_t length);

    /* Writes a segment's cumulative sums. It continues from `totals`, which are as in merge. */
    void (*accumulate)(const ndv_segment *segment, ndv_rows to, void *totals, bool multiplies);

    /* Multiplies a vertical segment's rows into `totals`, up to NDV_PRODUCT_ROWS at a time, and
     * returns how many it took. It stops before any that would take a double out of the normal
     * range. `spare` is as much room as the totals. */
    int64_t (*multiply_down)(const ndv_segment *segment, void *totals, void *spare);

    /* Turn scalars into sort keys of the same width, in place, and back; see keys.h. Each key is
     * xored with `flip`. to_keys returns whether it met -0 or NaN, whose bits a key does not keep.
     */
    bool (*to_keys)(char *x, int64_t count, int64_t flip);
    void (*from_keys)(char *x, int64_t count, int64_t flip);

    /* Writes the same keys as int64. */
    void (*to_wide_keys)(int64_t *keys, const char *x, int64_t count, int64_t flip);

    /* Null unless the scalars are integers; see sort_api.h. */
    const struct ndv_sort_kernels *sort;

    /* For int64 only. Each reads one row of up to NDV_MOST_INDICES indices. The first looks for one
     * outside [least, end), and the second adds each one's byte offset along an axis. */
    bool (*find_stray)(const ndv_matrix *indices, int64_t count, int64_t least, int64_t end,
                       int64_t *stray);
    void (*add_offsets)(int64_t *offsets, bool are_new, const ndv_matrix *indices, int64_t count,
                        int64_t extent, int64_t stride);

    const struct ndv_step_kernels *steps; /* of the elementwise bytecode; see steps.c */

    /* For floats only. softmax_factors turns each line's sum of exponentials into its reciprocal or
     * its logarithm, which softmax_end then applies to a segment. */
    void (*softmax_factors)(char *factors, const double *totals, int64_t lines, bool logarithms);
    void (*softmax_end)(ndv_softmax_end how, const ndv_segment *segment, ndv_rows to,
                        const char *shifts, const char *factors);

    /* Null unless the scalars are floats; each has a header, such as rope_api.h. */
    const struct ndv_rope_kernels *rope;
    const struct ndv_norm_kernels *norm;
    const struct ndv_attention_kernels *attention;
    const struct ndv_convolution_kernels *convolution;
    const struct ndv_recurrence_kernels *recurrence;

    /* Runs multiply-adds at the core's peak rate, and returns how many operations it did. */
    int64_t (*spin_fma)(int64_t rounds);
} ndv_kernels;

/* A stride for rows of `bytes` in a buffer. It is an odd number of cache lines, so that the
 * rows fall in different cache sets: 1024 becomes 1088. */
static inline int64_t ndv_padded_row(int64_t bytes) {
    return round_up(bytes, NDV_CACHE_LINE) | NDV_CACHE_LINE;
}

/* The part of x from (row, col) on. */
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

/* Whether x already has contiguous rows of scalars, so that a kernel can use it in place. */
static inline bool ndv_is_rows(const ndv_kernels *kernels, const ndv_matrix *x) {
    return x->dtype == kernels->dtype && x->col == kernels->scalar_size;
}
