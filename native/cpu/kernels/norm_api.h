/* The kernels of the norms. They exist only for floats. */
#pragma once

#include "cpu/kernels/api.h"

/* The sums of x - centre and of its square over a line. */
typedef struct {
    double centre, sum, squares;
} ndv_moments;

/* A line is normalized as (x - centre - residue) * factor, each rounded to a scalar. The mean is
 * centre + residue: one scalar would lose a spread that is small beside the mean. */
typedef struct {
    double centre, residue, factor;
} ndv_line_norm;

/* out = normalized x * weight + bias, for a segment of some lines. A weight or bias may be null. */
typedef struct {
    ndv_rows out, x, weight, bias;
    int64_t lines, length;
    const ndv_line_norm *norms; /* one for each line */
} ndv_normalization;

typedef struct ndv_norm_kernels {
    /* Adds a segment of each line to its moments. The segment starts at a multiple of
     * NDV_SUM_BLOCK. */
    void (*measure)(ndv_moments *moments, ndv_rows x, int64_t lines, int64_t length);
    void (*normalize)(const ndv_normalization *normalization);
} ndv_norm_kernels;
