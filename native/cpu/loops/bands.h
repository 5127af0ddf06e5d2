/* What the drivers of products with a packed weight share.
 *
 * A band is some rows of x in the form that the kernel reads: rounded to int8, or as floats. It
 * stays in L2 while the weight's panels stream past it. */
#pragma once

#include "cpu/kernels/weights_api.h"

enum {
    NDV_MOST_BAND_ROWS = 144,
    NDV_CONVERTED_ROWS = 16, /* of an x that is not rows of float32, converted at a time */
};

/* Everything that follows from a weight's format and its width. */
typedef struct {
    const ndv_kernels *floats;
    const ndv_weight_kernels *kernels;
    ndv_format_code code;
    ndv_format format;
    int64_t k;
} ndv_banding;

/* The start of a thread's scratch memory. */
typedef struct {
    int64_t band_held; /* counting from 1; the pool starts this at 0 */
    _Alignas(NDV_CACHE_LINE) float converted[NDV_CONVERTED_ROWS][NDV_CHAIN_LENGTH];
    char for_kernel[NDV_PANEL_SCRATCH_BYTES(NDV_MOST_BAND_ROWS)];
} ndv_band_scratch;

ndv_banding ndv_banding_for(ndv_format_code code, int64_t k);

static inline bool ndv_is_quantised(const ndv_banding *how) { return how->format.group > 0; }

int64_t ndv_most_band_rows(const ndv_banding *how);
int64_t ndv_band_bytes(const ndv_banding *how, int64_t rows);

/* Puts `cols` columns of a few rows of x into a band of `rows`, at its row i and column `left`. */
void ndv_fill_band(const ndv_banding *how, ndv_band_scratch *scratch, char *band, int64_t rows,
                   int64_t i, int64_t left, ndv_matrix x, int64_t count, int64_t cols);

ndv_prefetching ndv_choose_prefetching(const ndv_banding *how, int64_t rows);

/* About how long one core takes for each byte of a weight, with this many rows of x. */
double ndv_cycles_per_byte(const ndv_banding *how, double rows);
