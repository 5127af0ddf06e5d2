/* The last pass of softmax. The first two are folds. */
#pragma once

#include "cpu/kernels/exp_log.h"

static void softmax_factors(char *factors, const double *totals, int64_t lines, bool logarithms) {
    scalar *each = (scalar *)factors;
    for (int64_t j = 0; j < lines; j++) each[j] = (scalar)totals[j];
    for (int64_t j = 0; j < lines; j += LANES) {
        vec sums = get_some((const char *)&each[j], lines - j);
        put(&each[j], logarithms ? vector_log(sums) : 1 / sums);
    }
}

/* Computes `vectors` vectors of the result, from byte `at` of a row on, each with `count`
 * lanes. In a vertical segment each lane has its own shift and factor; in a horizontal one the
 * row has. */
INLINE void end_vectors(ndv_softmax_end how, int vectors, bool vertical, const char *x, char *out,
                        int64_t at, int64_t count, const char *shifts, const char *factors) {
    vec y[BATCH];
    UNROLL for (int v = 0; v < vectors; v++) {
        y[v] = get_some(x + at + v * VECTOR_BYTES, count);
        if (how != NDV_SCALE_EXPS)
            y[v] -= vertical ? get(shifts + at + v * VECTOR_BYTES) : splat(get_scalar(shifts));
    }
    if (how == NDV_SCALE_INPUTS) exps_of_negatives(vectors, y);
    UNROLL for (int v = 0; v < vectors; v++) {
        vec factor = vertical ? get(factors + at + v * VECTOR_BYTES) : splat(get_scalar(factors));
        y[v] = how == NDV_SUBTRACT_LOGS ? y[v] - factor : y[v] * factor;
    }
    UNROLL for (int v = 0; v < vectors; v++) put_some(out + at + v * VECTOR_BYTES, y[v], count);
}

INLINE void end_rows(ndv_softmax_end how, bool vertical, ndv_segment p, ndv_rows to,
                     const char *shifts, const char *factors) {
    for (int64_t i = 0; i < (vertical ? p.length : p.lines);
         i++, p.x.data += p.x.row, to.data += to.row) {
        int64_t at = 0, left = vertical ? p.lines : p.length, own = vertical ? 0 : i * SCALAR_SIZE;
        for (; left >= BATCH * LANES; left -= BATCH * LANES, at += BATCH * VECTOR_BYTES) {
            UNROLL for (int line = 0; line < BATCH * VECTOR_BYTES; line += NDV_CACHE_LINE) {
                if (!vertical)
                    break; /* only these rows are too short for the hardware's prefetcher */
                __builtin_prefetch(p.x.data + 2 * p.x.row + at + line);
                __builtin_prefetch(to.data + 2 * to.row + at + line, 1);
            }
            end_vectors(how, BATCH, vertical, p.x.data, to.data, at, LANES, shifts + own,
                        factors + own);
        }
        for (; left > 0; left -= LANES, at += VECTOR_BYTES)
            end_vectors(how, 1, vertical, p.x.data, to.data, at, left, shifts + own, factors + own);
    }
}

INLINE void softmax_end_as(ndv_softmax_end how, ndv_segment p, ndv_rows to, const char *shifts,
                           const char *factors) {
    if (p.vertical)
        end_rows(how, true, p, to, shifts, factors);
    else
        end_rows(how, false, p, to, shifts, factors);
}

static void softmax_end(ndv_softmax_end how, const ndv_segment *segment, ndv_rows to,
                        const char *shifts, const char *factors) {
    if (how == NDV_SCALE_EXPS) softmax_end_as(NDV_SCALE_EXPS, *segment, to, shifts, factors);
    if (how == NDV_SCALE_INPUTS) softmax_end_as(NDV_SCALE_INPUTS, *segment, to, shifts, factors);
    if (how == NDV_SUBTRACT_LOGS) softmax_end_as(NDV_SUBTRACT_LOGS, *segment, to, shifts, factors);
}
