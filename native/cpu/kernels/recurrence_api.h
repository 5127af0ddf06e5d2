/* The kernels of the recurrent ops. They exist only for floats.
 *
 * Each lane has a column to itself, and every sum is one chain down that column. So the bits do not
 * depend on the vectors' width, nor on where a sequence is cut. */
#pragma once

#include "cpu/kernels/api.h"

/* Some tokens of one head, for `delta_columns` of its columns. */
typedef struct {
    ndv_rows q, k;              /* a row of `depth` scalars for each token */
    const char *decays, *betas; /* a scalar for each token */
    char *values;               /* a row of v for each token, which its result replaces */
    char *state;                /* `depth` rows */
    int64_t tokens, depth;
} ndv_delta_run;

typedef struct ndv_recurrence_kernels {
    int delta_columns;
    void (*delta_rule)(const ndv_delta_run *run);

    /* Row t of out = the sum over j of (row j of weights) * (row t + j of x). Rows are padded to
     * whole vectors. */
    void (*slide)(ndv_rows out, ndv_rows x, ndv_rows weights, int64_t tokens, int64_t taps,
                  int64_t columns);
} ndv_recurrence_kernels;
