/* What attention needs besides the matmul kernels. It exists only for floats. */
#pragma once

#include "cpu/kernels/api.h"

/* Same bits: a query meets the keys in blocks of NDV_KEY_BLOCK, counted from its sequence's key 0.
 * Each block gives a partial result of its own, and those are merged in order.
 *
 * Within a block, the keys of a group are evenly spaced in memory, even in a paged cache. Whole
 * groups of excluded keys may be skipped at the start of a block, and any number at its end: their
 * weights are exactly zero, and the other keys still fall into the same partial sums. */
enum {
    NDV_KEY_BLOCK = NDV_CHAIN_LENGTH,
    NDV_KEY_GROUP = NDV_PARTIAL_SUMS,
    NDV_GROUPS_PER_BLOCK = NDV_KEY_BLOCK / NDV_KEY_GROUP,
    NDV_MOST_GROUPS_AHEAD = 4, /* for prefetching: 8 KB, if a key is 64 halves */
};

/* The state of an online softmax for each of some rows, after some of the keys. A key's weight is
 * exp(score - maximum), and a row's result so far is its sums divided by its total. */
typedef struct {
    char *maxima;  /* a scalar for each row: its highest score */
    char *totals;  /* a scalar for each row: the sum of its weights */
    ndv_rows sums; /* rows x cols, of weight times value, with room for whole vectors */
    int64_t rows, cols;
} ndv_partial;

/* Where the keys, or the values, of a block are. Each is a row of adjacent scalars or halves. */
typedef struct {
    /* The first row of each group. After the last come `ahead` groups of whatever will be read
     * next. A kernel prefetches group i + ahead while it reads group i. */
    char *starts[NDV_GROUPS_PER_BLOCK + NDV_MOST_GROUPS_AHEAD];
    int ahead;
    ndv_dtype dtype;
    int64_t stride; /* from one row of a group to the next */
} ndv_key_groups;

/* One of attention's two products for a few rows, which reads `b` once, where it lies. */
typedef struct {
    ndv_rows a, sums;        /* queries and scores, or weights and weighted values */
    const ndv_key_groups *b; /* keys x dim */
    int64_t rows, keys, dim;
} ndv_streamed_product;

/* Rows of scores and of weights have room for a whole block. A score of -inf excludes a key.
 * The kernels may overwrite the scores that follow the last key. */
typedef struct ndv_attention_kernels {
    /* to = from * factor, padded with zeros to whole vectors. The rows of `from` are adjacent
     * scalars or halves. A head's rows are short, and this has far less to do for each than `load`.
     */
    void (*load_scaled)(ndv_rows to, const ndv_matrix *from, const void *factor, int64_t rows,
                        int64_t cols);

    /* sums = a @ b.T. There must be at least a vector of keys. Unless they fill whole vectors,
     * their groups must follow one another in memory. */
    void (*stream_keys)(const ndv_streamed_product *product);

    /* sums = a @ b. */
    void (*stream_values)(const ndv_streamed_product *product);

    /* As stream_values, for values that are scalars, but skips each row's excluded keys. */
    void (*stream_included)(const ndv_streamed_product *product, ndv_rows scores);

    /* Replaces each score s by cap * tanh(s / cap). `cap` points at a scalar. */
    void (*soft_cap)(ndv_rows scores, const void *cap, int64_t rows, int64_t keys);

    /* How many keys there are up to the last that a row of a mask, given as scalars, admits. */
    int64_t (*mask_end)(const char *mask, bool boolean, int64_t keys);

    /* Applies a row of a mask, which may be null, and excludes the keys outside [begin, end). */
    void (*exclude)(char *scores, const char *mask, bool boolean, int64_t begin, int64_t end,
                    int64_t keys);

    /* Turns scores into weights, and sets the maxima and the totals. */
    void (*weigh)(const ndv_partial *partial, ndv_rows weights, ndv_rows scores, int64_t keys);

    bool (*all_finite)(const char *scalars, int64_t count);

    void (*clear)(const ndv_partial *partial); /* to the state before any key */
    void (*merge)(const ndv_partial *partial, const ndv_partial *later);

    /* Adds the weight of a score with no value to the totals of every `step`-th row from `first`.
     * `sink` points at a scalar. Nothing can be merged afterwards. */
    void (*add_sink)(const ndv_partial *partial, const void *sink, int64_t first, int64_t step);

    /* to = sums / totals, where `totals` has one scalar in each row. `to` may be the sums. */
    void (*divide)(ndv_rows to, ndv_rows sums, ndv_rows totals, int64_t rows, int64_t cols);
} ndv_attention_kernels;
