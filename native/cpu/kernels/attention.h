/* The softmax between attention's two products, taken a block of keys at a time. */
#pragma once

#include "cpu/kernels/activations.h"
#include "cpu/kernels/attention_api.h"
#include "cpu/kernels/attention_streams.h"
#include "cpu/kernels/folds.h"

static void soft_cap(ndv_rows scores, const void *cap, int64_t rows, int64_t keys) {
    const vec limit = splat(get_scalar(cap));
    for (; rows > 0; rows--, scores.data += scores.row) {
        char *at = scores.data;
        for (int64_t left = keys; left > 0; left -= LANES, at += VECTOR_BYTES)
            put(at, limit * vector_tanh(get_some(at, left) / limit));
    }
}

INLINE scalar excluding_entry(bool boolean) { return boolean ? 0 : -INFINITY; }

static int64_t mask_end(const char *entries, bool boolean, int64_t keys) {
    const scalar excluding = excluding_entry(boolean);
    while (keys >= LANES && !any(get(entries + (keys - LANES) * SCALAR_SIZE) != excluding))
        keys -= LANES;
    while (keys > 0 && get_scalar(entries + (keys - 1) * SCALAR_SIZE) == excluding) keys--;
    return keys;
}

/* An excluded score is replaced and not added to, since it may be NaN. */
INLINE vec masked(vec scores, vec entries, bool boolean) {
    return blend(entries == excluding_entry(boolean), splat(-INFINITY),
                 boolean ? scores : scores + entries);
}

static void exclude_keys(char *scores, const char *entries, bool boolean, int64_t begin,
                         int64_t end, int64_t keys) {
    const int64_t rest = end % LANES;
    int64_t at = 0, whole = (end - rest) * SCALAR_SIZE;
    for (; entries && at < whole; at += VECTOR_BYTES)
        put(scores + at, masked(get(scores + at), get(entries + at), boolean));
    at = whole;
    if (rest) {
        vec last = get(scores + at);
        if (entries) last = masked(last, get_some(entries + at, rest), boolean);
        put(scores + at, blend(lane_indices() < (int32_t)rest, last, splat(-INFINITY)));
        at += VECTOR_BYTES;
    }
    for (; at < keys * SCALAR_SIZE; at += VECTOR_BYTES) put(scores + at, splat(-INFINITY));
    for (; begin > 0; begin -= LANES, scores += VECTOR_BYTES)
        put(scores, blend(lane_indices() < (int32_t)begin, splat(-INFINITY), get(scores)));
}

/* exp(x) for x <= 0. Unlike softmax's it gives zero in place of most subnormals, which would slow
 * the product that follows, and it reduces x only as exactly as a score is known. */
INLINE vec weight_of(vec x) {
    const scalar rounder = ROUNDER + EXPONENT_BIAS;
    x = greater(splat(-EXPONENT_BIAS * LN2[0]), x); /* where the power below has no bit set */
    vec rounded = multiply_add(x, splat(1 / LN2[0]), splat(rounder));
    vec power = (vec)((bits)rounded << FRACTION_BITS);
    vec r = multiply_add(rounded - rounder, splat(-LN2[0]), x), square = r * r;
    vec sum = splat(EXP_SERIES[0]); /* two terms at a step, which halves the latency */
    UNROLL for (int i = 1; i < NDV_LENGTH(EXP_SERIES); i += 2) {
        sum = multiply_add(sum, square, horner(&EXP_SERIES[i], 2, r));
    }
    return multiply_add(multiply_add(sum, square, r), power, power);
}

_Static_assert(NDV_LENGTH(EXP_SERIES) % 2, "weight_of takes the terms after the first in pairs");

/* What is subtracted from scores. A row that has no key yet must not get inf - inf. */
INLINE vec shift_for(vec highest) { return blend(highest == -INFINITY, splat(0), highest); }

INLINE scalar weigh_row(char *weights, const char *scores, int64_t left, vec shift) {
    partial_results totals = {0};
    for (; left >= NDV_PARTIAL_SUMS; left -= NDV_PARTIAL_SUMS) {
        UNROLL for (int v = 0; v < PARTIAL_VECTORS; v++) {
            vec weight = weight_of(get(scores) - shift);
            put(weights, weight), totals[v] += weight;
            scores += VECTOR_BYTES, weights += VECTOR_BYTES;
        }
    }
    for (int64_t at = 0; at < left * SCALAR_SIZE; at += VECTOR_BYTES)
        put(weights + at, weight_of(get_some(scores + at, left - at / SCALAR_SIZE) - shift));
    return finish_row(NDV_FOLD_SUM, totals, weights, 0, left, splat(0), (ndv_rows){0});
}

static void weigh_scores(const ndv_partial *partial, ndv_rows weights, ndv_rows scores,
                         int64_t keys) {
    const ndv_partial m = *partial;
    fold_horizontal(NDV_FOLD_FAST_MAX, &(ndv_fold){0}, &(ndv_segment){scores, m.rows, keys},
                    m.maxima);
    for (int64_t i = 0; i < m.rows; i++, weights.data += weights.row, scores.data += scores.row) {
        vec shift = shift_for(splat(get_scalar(m.maxima + i * SCALAR_SIZE)));
        put_scalar(m.totals + i * SCALAR_SIZE, weigh_row(weights.data, scores.data, keys, shift));
    }
}

static void clear_partial(const ndv_partial *partial) {
    for (int64_t i = 0; i < partial->rows; i++) {
        put_scalar(partial->maxima + i * SCALAR_SIZE, -INFINITY);
        put_scalar(partial->totals + i * SCALAR_SIZE, 0);
    }
    memset(partial->sums.data, 0, partial->rows * partial->sums.row);
}

static bool all_finite(const char *x, int64_t count) {
    mask finite = ~(mask){0};
    for (; count > 0; count -= LANES, x += VECTOR_BYTES)
        finite &= magnitude(get_some(x, count)) < INFINITY;
    return !any(~finite);
}

INLINE void mix(char *sums, vec kept, const char *added, vec taken, int64_t count) {
    put(sums, multiply_add(get_some(added, count), taken, get_some(sums, count) * kept));
}

static void merge_partials(const ndv_partial *partial, const ndv_partial *later) {
    const ndv_partial a = *partial, b = *later;
    for (int64_t top = 0; top < a.rows; top += LANES) {
        const int64_t rows = min64(a.rows - top, LANES), at = top * SCALAR_SIZE;
        const vec a_max = get_some(a.maxima + at, rows), b_max = get_some(b.maxima + at, rows);
        const vec highest = greater(a_max, b_max), shift = shift_for(highest);
        const vec a_share = weight_of(a_max - shift), b_share = weight_of(b_max - shift);
        const vec total = multiply_add(get_some(b.totals + at, rows), b_share,
                                       get_some(a.totals + at, rows) * a_share);
        put_some(a.maxima + at, highest, rows), put_some(a.totals + at, total, rows);
        for (int64_t i = 0; i < rows; i++) {
            char *sums = a.sums.data + (top + i) * a.sums.row;
            const char *added = b.sums.data + (top + i) * b.sums.row;
            const vec kept = splat(a_share[i]), taken = splat(b_share[i]);
            int64_t left = a.cols;
            for (; left >= LANES; left -= LANES, sums += VECTOR_BYTES, added += VECTOR_BYTES)
                mix(sums, kept, added, taken, LANES);
            if (left > 0) mix(sums, kept, added, taken, left);
        }
    }
}

static void finish_partial(const ndv_partial *partial) {
    const ndv_partial m = *partial;
    for (int64_t i = 0; i < m.rows; i++) {
        const scalar total = get_scalar(m.totals + i * SCALAR_SIZE);
        const vec divisor = splat(total == 0 ? 1 : total); /* the sums of no keys are zeros */
        char *sums = m.sums.data + i * m.sums.row;
        /* An excluded key's term of zero can turn a sum of -0 into +0, so none stays -0. */
        for (int64_t left = m.cols; left > 0; left -= LANES, sums += VECTOR_BYTES)
            put(sums, (get_some(sums, left) + 0) / divisor);
    }
}

static const ndv_attention_kernels attention_kernels = {
    .stream_keys = stream_keys,
    .stream_values = stream_values,
    .stream_included = stream_included,
    .soft_cap = soft_cap,
    .mask_end = mask_end,
    .exclude = exclude_keys,
    .weigh = weigh_scores,
    .clear = clear_partial,
    .all_finite = all_finite,
    .merge = merge_partials,
    .finish = finish_partial,
};
