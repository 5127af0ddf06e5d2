/* The softmax between attention's two products, taken a block of keys at a time. */
#pragma once

#include "cpu/attention.h"
#include "cpu/kernels/folds.h"

static void start_means(const ndv_means *means) {
    for (int64_t i = 0; i < means->rows; i++) {
        put_lane(means->peaks + i * LANE_SIZE, -INFINITY);
        put_lane(means->totals + i * LANE_SIZE, 0);
    }
    memset(means->sums.data, 0, means->rows * means->sums.row);
}

INLINE lane excluding_entry(bool boolean) { return boolean ? 0 : -INFINITY; }

static int64_t mask_reach(const char *entries, bool boolean, int64_t keys) {
    const lane excluding = excluding_entry(boolean);
    while (keys >= LANES && !any(get(entries + (keys - LANES) * LANE_SIZE) != excluding))
        keys -= LANES;
    while (keys > 0 && get_lane(entries + (keys - 1) * LANE_SIZE) == excluding) keys--;
    return keys;
}

/* An excluded score is replaced and not added to, since it may be NaN. */
INLINE vec masked(vec scores, vec entries, bool boolean) {
    return blend(entries == excluding_entry(boolean), splat(-INFINITY),
                 boolean ? scores : scores + entries);
}

static void exclude_keys(char *scores, const char *entries, bool boolean, int64_t reach,
                         int64_t keys) {
    const int64_t rest = reach % LANES;
    int64_t at = 0, whole = (reach - rest) * LANE_SIZE;
    for (; entries && at < whole; at += VECTOR_BYTES)
        put(scores + at, masked(get(scores + at), get(entries + at), boolean));
    at = whole;
    if (rest) {
        vec last = get(scores + at);
        if (entries) last = masked(last, get_some(entries + at, rest), boolean);
        put(scores + at, blend(lane_indices() < (int32_t)rest, last, splat(-INFINITY)));
        at += VECTOR_BYTES;
    }
    for (; at < keys * LANE_SIZE; at += VECTOR_BYTES) put(scores + at, splat(-INFINITY));
}

static void weigh_scores(const ndv_means *means, ndv_rows weights, ndv_rows scores, int64_t keys) {
    enum { VECTORS = (NDV_BAND_ROWS + LANES - 1) / LANES };
    const int64_t rows = means->rows;
    vec shifts[VECTORS] = {0}, decays[VECTORS], added[VECTORS] = {0};
    const ndv_piece piece = {scores, rows, keys};
    fold_along(NDV_FOLD_PEAK, &(ndv_fold){0}, &piece, (char *)shifts);
    for (int64_t v = 0, left = rows; left > 0; v++, left -= LANES) {
        char *peaks = means->peaks + v * VECTOR_BYTES;
        vec before = get_some(peaks, left), peak = greater(before, shifts[v]);
        put_some(peaks, peak, left);
        shifts[v] = blend(peak == -INFINITY, splat(0), peak); /* no key is included yet */
        decays[v] = before - shifts[v];
        exps_of_negatives(1, &decays[v]);
    }

    for (int64_t i = 0; i < rows; i++) {
        vec shift = splat(get_lane((char *)shifts + i * LANE_SIZE));
        put_lane((char *)added + i * LANE_SIZE,
                 sum_row_of_exps(scores.data + i * scores.row, keys, shift,
                                 weights.data + i * weights.row, 0));
        lane decay = get_lane((char *)decays + i * LANE_SIZE);
        if (decay == 1) continue;
        char *sums = means->sums.data + i * means->sums.row;
        for (int64_t at = 0; at < means->cols * LANE_SIZE; at += VECTOR_BYTES)
            put(sums + at, get(sums + at) * decay);
    }

    for (int64_t v = 0, left = rows; left > 0; v++, left -= LANES) {
        char *totals = means->totals + v * VECTOR_BYTES;
        put_some(totals, multiply_add(get_some(totals, left), decays[v], added[v]), left);
    }
}

static void add_included(const ndv_means *means, ndv_rows weights, ndv_rows scores, ndv_rows values,
                         int64_t keys) {
    for (int64_t i = 0; i < means->rows; i++) {
        for (int64_t col = 0; col < means->cols; col += BATCH * LANES) {
            const int64_t vectors = ceil_div(means->cols - col, LANES), at = col * LANE_SIZE;
            vec chains[BATCH] = {0};
            for (int64_t j = 0; j < keys; j++) {
                if (get_lane(scores.data + i * scores.row + j * LANE_SIZE) == -INFINITY) continue;
                vec weight = splat(get_lane(weights.data + i * weights.row + j * LANE_SIZE));
                const char *value = values.data + j * values.row + at;
                UNROLL for (int v = 0; v < BATCH; v++) {
                    if (v < vectors)
                        chains[v] = multiply_add(weight, get(value + v * VECTOR_BYTES), chains[v]);
                }
            }
            char *sums = means->sums.data + i * means->sums.row + at;
            UNROLL for (int v = 0; v < BATCH; v++, sums += VECTOR_BYTES) {
                if (v < vectors) put(sums, get(sums) + chains[v]);
            }
        }
    }
}

static bool finish_means(const ndv_means *means) {
    mask spoiled = {0};
    for (int64_t i = 0; i < means->rows; i++) {
        const vec total = splat(get_lane(means->totals + i * LANE_SIZE));
        char *sums = means->sums.data + i * means->sums.row;
        for (int64_t left = means->cols; left > 0; left -= LANES, sums += VECTOR_BYTES) {
            /* An excluded key's term of zero can turn a sum of -0 into +0, so none stays -0. */
            vec mean = blend(total == 0, splat(0), (get(sums) + 0) / total);
            spoiled |= (mean != mean) & (total == total) & (lane_indices() < (int32_t)left);
            put(sums, mean);
        }
    }
    return any(spoiled);
}

static const ndv_attention_kernels attention_kernels = {start_means,  mask_reach,   exclude_keys,
                                                        weigh_scores, add_included, finish_means};
