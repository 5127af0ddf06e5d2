/* What attention needs besides the matmul kernels. It exists only for floats. */
#pragma once

#include "cpu/kernels.h"

/* Same bits: a query meets the keys in blocks of this many, anchored at key 0. */
enum { NDV_KEY_BLOCK = NDV_CHAIN_LENGTH };

/* The most rows that take in a block of keys together. */
enum { NDV_BAND_ROWS = 24 };

/* An unfinished softmax-weighted mean for each of some rows. Weights are exp(score - peak). */
typedef struct {
    char *peaks, *totals; /* a lane for each row: its highest score, and the sum of its weights */
    ndv_rows sums;        /* of weight times value, in whole vectors */
    int64_t rows, cols;
} ndv_means;

/* Rows of scores and of weights have room for a whole block. A score of -inf excludes a key. */
typedef struct ndv_attention_kernels {
    void (*start)(const ndv_means *means);

    /* The number of keys up to the last that a row of a mask admits. The mask is given as lanes. */
    int64_t (*reach)(const char *mask, bool boolean, int64_t keys);

    /* Applies a mask, which may be null, to the first `reach` scores, and excludes the rest. */
    void (*exclude)(char *scores, const char *mask, bool boolean, int64_t reach, int64_t keys);

    /* Turns a band's scores into weights, possibly in place, and updates all but the new terms of
     * its sums. */
    void (*weigh)(const ndv_means *means, ndv_rows weights, ndv_rows scores, int64_t keys);

    /* Adds those terms as a product would, but without touching the values of excluded keys. */
    void (*add_included)(const ndv_means *means, ndv_rows weights, ndv_rows scores, ndv_rows values,
                         int64_t keys);

    /* Replaces the sums by the means. Returns whether a NaN among them came from the values. */
    bool (*finish)(const ndv_means *means);
} ndv_attention_kernels;
