/* The kernels of the norms. They exist only for floats. */
#pragma once

#include "cpu/kernels/api.h"

/* The sums of x - centre and of its square over a line. */
typedef struct {
    double centre, sum, squares;
} ndv_moments;

/* out = (x - mean) / sqrt(variance + epsilon) * weight + bias, for a segment of some lines. A
 * weight or bias may be null. */
typedef struct {
    ndv_rows out, x, weight, bias;
    int64_t lines, length;
    const ndv_moments *moments; /* of each whole line, which has `whole_length` elements */
    int64_t whole_length;
    double epsilon;
    bool centred; /* if not, the mean is taken as zero */
} ndv_normalization;

typedef struct ndv_norm_kernels {
    /* Adds a segment of each line to its moments. The segment starts at a multiple of
     * NDV_SUM_BLOCK. */
    void (*measure)(ndv_moments *moments, ndv_rows x, int64_t lines, int64_t length);
    void (*normalize)(const ndv_normalization *normalization);
} ndv_norm_kernels;
