/* The last pass of softmax. The first two are folds. */
#pragma once

#include "cpu/kernels/exp_log.h"

static void softmax_factors(char *factors, const double *totals, int64_t lines, bool logarithms) {
    lane *each = (lane *)factors;
    for (int64_t j = 0; j < lines; j++) each[j] = (lane)totals[j];
    for (int64_t j = 0; j < lines; j += LANES) {
        vec sums = get_some((const char *)&each[j], lines - j);
        put(&each[j], logarithms ? vector_log(sums) : 1 / sums);
    }
}

/* `vectors` vectors from byte `at` of a row on, each with `count` lanes. */
INLINE void end_vectors(ndv_softmax_end how, int vectors, bool down, const char *x, char *out,
                        int64_t at, int64_t count, const char *shifts, const char *factors) {
    vec y[BATCH];
    UNROLL for (int v = 0; v < vectors; v++) {
        y[v] = get_some(x + at + v * VECTOR_BYTES, count);
        if (how != NDV_SCALE_EXPS)
            y[v] -= down ? get(shifts + at + v * VECTOR_BYTES) : splat(get_lane(shifts));
    }
    if (how == NDV_SCALE_INPUTS) exps_of_negatives(vectors, y);
    UNROLL for (int v = 0; v < vectors; v++) {
        vec factor = down ? get(factors + at + v * VECTOR_BYTES) : splat(get_lane(factors));
        y[v] = how == NDV_SUBTRACT_LOGS ? y[v] - factor : y[v] * factor;
    }
    UNROLL for (int v = 0; v < vectors; v++) put_some(out + at + v * VECTOR_BYTES, y[v], count);
}

INLINE void end_rows(ndv_softmax_end how, bool down, ndv_piece p, ndv_rows to, const char *shifts,
                     const char *factors) {
    for (int64_t i = 0; i < (down ? p.length : p.lines);
         i++, p.x.data += p.x.row, to.data += to.row) {
        int64_t at = 0, left = down ? p.lines : p.length, own = down ? 0 : i * LANE_SIZE;
        for (; left >= BATCH * LANES; left -= BATCH * LANES, at += BATCH * VECTOR_BYTES) {
            UNROLL for (int line = 0; line < BATCH * VECTOR_BYTES; line += NDV_CACHE_LINE) {
                if (!down) break; /* rows of a strip are too short for the hardware to foresee */
                __builtin_prefetch(p.x.data + 2 * p.x.row + at + line);
                __builtin_prefetch(to.data + 2 * to.row + at + line, 1);
            }
            end_vectors(how, BATCH, down, p.x.data, to.data, at, LANES, shifts + own,
                        factors + own);
        }
        for (; left > 0; left -= LANES, at += VECTOR_BYTES)
            end_vectors(how, 1, down, p.x.data, to.data, at, left, shifts + own, factors + own);
    }
}

INLINE void softmax_end_as(ndv_softmax_end how, ndv_piece p, ndv_rows to, const char *shifts,
                           const char *factors) {
    if (p.down)
        end_rows(how, true, p, to, shifts, factors);
    else
        end_rows(how, false, p, to, shifts, factors);
}

static void softmax_end(ndv_softmax_end how, const ndv_piece *piece, ndv_rows to,
                        const char *shifts, const char *factors) {
    if (how == NDV_SCALE_EXPS) softmax_end_as(NDV_SCALE_EXPS, *piece, to, shifts, factors);
    if (how == NDV_SCALE_INPUTS) softmax_end_as(NDV_SCALE_INPUTS, *piece, to, shifts, factors);
    if (how == NDV_SUBTRACT_LOGS) softmax_end_as(NDV_SUBTRACT_LOGS, *piece, to, shifts, factors);
}
