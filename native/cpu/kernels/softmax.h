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

INLINE vec softmax_value(ndv_softmax_end how, vec x, vec shift, vec factor) {
    if (how == NDV_SUBTRACT_LOGS) return (x - shift) - factor;
    return (how == NDV_SCALE_EXPS ? x : exp_of_negative(x - shift)) * factor;
}

INLINE void softmax_end_as(ndv_softmax_end how, ndv_piece p, ndv_rows to, const char *shifts,
                           const char *factors) {
    for (int64_t i = 0; i < (p.down ? p.length : p.lines); i++) {
        const char *x = p.x.data + i * p.x.row;
        char *out = to.data + i * to.row;
        int64_t at = 0;
        if (p.down) {
            for (int64_t left = p.lines; left > 0; left -= LANES, at += VECTOR_BYTES)
                put_some(
                    out + at,
                    softmax_value(how, get_some(x + at, left), get(shifts + at), get(factors + at)),
                    left);
            continue;
        }
        vec shift = splat(get_lane(shifts + i * LANE_SIZE));
        vec factor = splat(get_lane(factors + i * LANE_SIZE));
        int64_t left = p.length;
        for (; left >= LANES; left -= LANES, at += VECTOR_BYTES)
            put(out + at, softmax_value(how, get(x + at), shift, factor));
        if (left > 0)
            put_some(out + at, softmax_value(how, get_some(x + at, left), shift, factor), left);
    }
}

static void softmax_end(ndv_softmax_end how, const ndv_piece *piece, ndv_rows to,
                        const char *shifts, const char *factors) {
    if (how == NDV_SCALE_EXPS) softmax_end_as(NDV_SCALE_EXPS, *piece, to, shifts, factors);
    if (how == NDV_SCALE_INPUTS) softmax_end_as(NDV_SCALE_INPUTS, *piece, to, shifts, factors);
    if (how == NDV_SUBTRACT_LOGS) softmax_end_as(NDV_SUBTRACT_LOGS, *piece, to, shifts, factors);
}
