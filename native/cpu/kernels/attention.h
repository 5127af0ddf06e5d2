/* The online softmax between attention's two products, taken a block of keys at a time.
 * attention_api.h says what each kernel does. */
#pragma once

#include "cpu/kernels/activations.h"
#include "cpu/kernels/attention_api.h"
#include "cpu/kernels/attention_streams.h"
#include "cpu/kernels/folds.h"

/* A head's rows are too short for the hardware's prefetcher, so the row this far on is prefetched.
 */
enum { HEAD_ROWS_AHEAD = 8 };

INLINE void load_scaled_as(ndv_dtype dtype, ndv_rows to, ndv_rows from, vec factor, int64_t rows,
                           int64_t cols) {
    const int step = LANES * element_size(dtype);
    for (; rows > 0; rows--, to.data += to.row, from.data += from.row) {
        const char *source = from.data;
        char *target = to.data;
        int64_t left = cols;
        for (; left >= LANES; left -= LANES, source += step, target += VECTOR_BYTES) {
            __builtin_prefetch(source + HEAD_ROWS_AHEAD * from.row);
            put(target, factor * read_vector(dtype, source));
        }
        if (left > 0) put(target, factor * read_some(dtype, source, left));
    }
}

static void load_scaled(ndv_rows to, const ndv_matrix *from, const void *factor, int64_t rows,
                        int64_t cols) {
    WITH_CONSTANT_DTYPE(from->dtype, load_scaled_as(DTYPE, to, ndv_rows_of(*from),
                                                    splat(get_scalar(factor)), rows, cols))
}

static void soft_cap(ndv_rows scores, const void *cap, int64_t rows, int64_t keys) {
    const vec limit = splat(get_scalar(cap));
    for (; rows > 0; rows--, scores.data += scores.row) {
        char *at = scores.data;
        for (int64_t left = keys; left > 0; left -= LANES, at += VECTOR_BYTES)
            put(at, limit * vector_tanh(get_some(at, left) / limit));
    }
}

/* The entry of a mask that excludes a key. A boolean mask arrives as zeros and ones. */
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
    /* The mask applies up to `end`, and may be read no further. */
    const int64_t rest = end % LANES, whole = (end - rest) * SCALAR_SIZE;
    for (int64_t at = 0; entries && at < whole; at += VECTOR_BYTES)
        put(scores + at, masked(get(scores + at), get(entries + at), boolean));
    if (rest) {
        vec last = get(scores + whole);
        if (entries) last = masked(last, get_some(entries + whole, rest), boolean);
        put(scores + whole, blend(lane_indices() < (int32_t)rest, last, splat(-INFINITY)));
    }

    /* Then the keys after the window, and those before it. */
    for (int64_t key = round_up(end, LANES); key < keys; key += LANES)
        put(scores + key * SCALAR_SIZE, splat(-INFINITY));
    for (; begin > 0; begin -= LANES, scores += VECTOR_BYTES)
        put(scores, blend(lane_indices() < (int32_t)begin, splat(-INFINITY), get(scores)));
}

/* exp(x) for x <= 0, as 2^n * exp(r) with r = x - n ln 2. It differs from softmax's exp in two
 * ways. It gives exactly zero in place of most subnormals, which would slow the product that
 * follows. And it takes ln 2 as one number and not two, since the error that this leaves is no more
 * than the score has already. */
INLINE vec weight_of(vec x) {
    const scalar rounder = ROUNDER + EXPONENT_BIAS;
    x = greater(splat(-EXPONENT_BIAS * LN2[0]), x); /* at this bound, `power` comes out as 0 */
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

/* What is subtracted from a row's scores: their maximum. If every key so far is excluded that is
 * -inf, and subtracting it would give NaN. */
INLINE vec shift_for(vec highest) { return blend(highest == -INFINITY, splat(0), highest); }

/* Combines a row's 16 running sums or maxima, in the order that every other reduction uses. */
INLINE scalar fold_lanes(ndv_fold_kind kind, partial_results partial) {
    return finish_row(kind, partial, NULL, 0, 0, (adjustment){0}, (ndv_rows){0});
}

/* Returns a row's maximum. It also fills the last group with -inf, so that weigh_row can take whole
 * groups. */
INLINE scalar pad_and_find_maximum(char *scores, int64_t keys) {
    partial_results highest;
    UNROLL for (int v = 0; v < PARTIAL_VECTORS; v++) highest[v] = splat(-INFINITY);
    for (; keys > NDV_KEY_GROUP; keys -= NDV_KEY_GROUP) {
        UNROLL for (int v = 0; v < PARTIAL_VECTORS; v++, scores += VECTOR_BYTES) {
            highest[v] = greater(highest[v], get(scores));
        }
    }
    UNROLL for (int v = 0; v < PARTIAL_VECTORS; v++, scores += VECTOR_BYTES) {
        const mask present = lane_indices() + v * LANES < (int32_t)keys;
        const vec last = blend(present, get(scores), splat(-INFINITY));
        put(scores, last), highest[v] = greater(highest[v], last);
    }
    return fold_lanes(NDV_FOLD_FAST_MAX, highest);
}

/* Returns the total of the weights. */
INLINE scalar weigh_row(char *weights, const char *scores, int64_t keys, vec shift) {
    partial_results totals = {0};
    for (; keys > 0; keys -= NDV_KEY_GROUP) {
        UNROLL for (int v = 0; v < PARTIAL_VECTORS; v++) {
            vec weight = weight_of(get(scores) - shift);
            put(weights, weight), totals[v] += weight;
            scores += VECTOR_BYTES, weights += VECTOR_BYTES;
        }
    }
    return fold_lanes(NDV_FOLD_SUM, totals);
}

/* All the maxima come first, so that no row's exponentials wait for its maximum. */
static void weigh_scores(const ndv_partial *partial, ndv_rows weights, ndv_rows scores,
                         int64_t keys) {
    const ndv_partial p = *partial;
    for (int64_t i = 0; i < p.rows; i++)
        put_scalar(p.maxima + i * SCALAR_SIZE,
                   pad_and_find_maximum(scores.data + i * scores.row, keys));
    for (int64_t i = 0; i < p.rows; i++, weights.data += weights.row, scores.data += scores.row) {
        vec shift = shift_for(splat(get_scalar(p.maxima + i * SCALAR_SIZE)));
        put_scalar(p.totals + i * SCALAR_SIZE, weigh_row(weights.data, scores.data, keys, shift));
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

/* sums = sums * kept + added * taken */
INLINE void mix(char *sums, vec kept, const char *added, vec taken, int64_t count) {
    put(sums, multiply_add(get_some(added, count), taken, get_some(sums, count) * kept));
}

/* The two sides' weights are relative to different maxima, so each side is rescaled by exp(its
 * maximum - the greater one). With maxima of 3 and 5, the first is multiplied by exp(-2) and the
 * second by 1. The factors are found for a vector of rows at a time. */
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

/* The weights stay relative to the keys' maximum, so a far greater sink makes the total infinite.
 */
static void add_sink(const ndv_partial *partial, const void *sink, int64_t first, int64_t step) {
    const vec score = splat(get_scalar(sink));
    for (int64_t at = first * SCALAR_SIZE; at < partial->rows * SCALAR_SIZE;
         at += step * SCALAR_SIZE) {
        const scalar total = get_scalar(partial->totals + at);
        if (total == 0) continue; /* the row has no keys */
        const vec maximum = splat(get_scalar(partial->maxima + at));
        const vec shift = greater(maximum, score);
        const vec weight = weight_of(score - shift) / weight_of(maximum - shift);
        put_some(partial->totals + at, total + weight, 1);
    }
}

static void divide_sums(ndv_rows to, ndv_rows sums, ndv_rows totals, int64_t rows, int64_t cols) {
    for (; rows > 0; rows--, to.data += to.row, sums.data += sums.row, totals.data += totals.row) {
        const scalar total = get_scalar(totals.data);
        const vec divisor = splat(total == 0 ? 1 : total); /* the sums of no keys are zeros */
        /* An excluded key's term of zero can turn a sum of -0 into +0. Adding 0 does that to every
         * sum, so that it does not matter which excluded keys were skipped. */
        int64_t at = 0, left = cols;
        for (; left >= LANES; left -= LANES, at += VECTOR_BYTES) {
            __builtin_prefetch(to.data + at + HEAD_ROWS_AHEAD * to.row, 1);
            put(to.data + at, (get(sums.data + at) + 0) / divisor);
        }
        if (left > 0) put_some(to.data + at, (get_some(sums.data + at, left) + 0) / divisor, left);
    }
}

static const ndv_attention_kernels attention_kernels = {
    .load_scaled = load_scaled,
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
    .add_sink = add_sink,
    .divide = divide_sums,
};
