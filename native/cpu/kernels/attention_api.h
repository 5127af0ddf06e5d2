/* What attention needs besides the matmul kernels. It exists only for floats. */
#pragma once

#include "cpu/kernels/api.h"

/* Same bits: a query meets the keys in blocks of this many, anchored at key 0. Each block gives a
 * weighted mean of its own, and those are merged in order. */
enum { NDV_KEY_BLOCK = NDV_CHAIN_LENGTH };

/* An unfinished softmax-weighted mean for each of some rows. Weights are exp(score - peak). */
typedef struct {
    char *peaks, *totals; /* a scalar for each row: its highest score, and the sum of its weights */
    ndv_rows sums;        /* of weight times value, with room for whole vectors */
    int64_t rows, cols;
} ndv_means;

/* Rows of scores and of weights have room for a whole block. A score of -inf excludes a key. */
typedef struct ndv_attention_kernels {
    /* The two products for a few rows, which read the keys or the values once, in place. Their
     * channels must be adjacent scalars or halves. stream_keys needs at least a panel of keys. */
    void (*stream_keys)(const ndv_block *product);
    void (*stream_values)(const ndv_block *product);

    /* As stream_values, for values that are scalars, but skips the keys that a row's scores
     * exclude.
     */
    void (*stream_included)(const ndv_block *product, ndv_rows scores);

    /* The number of keys up to the last that a row of a mask admits. The mask is given as scalars.
     */
    int64_t (*reach)(const char *mask, bool boolean, int64_t keys);

    /* Applies a mask, which may be null, to the first `reach` scores, and excludes the rest. */
    void (*exclude)(char *scores, const char *mask, bool boolean, int64_t reach, int64_t keys);

    /* Turns scores into weights, and sets the peaks and totals. */
    void (*weigh)(const ndv_means *means, ndv_rows weights, ndv_rows scores, int64_t keys);

    bool (*all_finite)(const char *scalars, int64_t count);

    void (*clear)(const ndv_means *means); /* to the means of no keys */
    void (*merge)(const ndv_means *means, const ndv_means *later);
    void (*finish)(const ndv_means *means); /* divides the sums by the totals */
} ndv_attention_kernels;
