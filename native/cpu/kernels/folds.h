/* Reductions of lines: extremes and their positions, and sums of the elements or of terms that
 * are made from them, such as softmax's exponentials and a variance's squares.
 *
 * `fold` reduces each block of a line to one value, and `merge` combines the blocks. Horizontal
 * and vertical segments both follow the order that api.h gives at NDV_SUM_BLOCK, and so give
 * the same bits. With 8 lanes, the 16 partial results of a line are held so:
 *
 *   horizontal   in two vectors, whose lanes are combined at the end
 *   vertical     in one column of a 16-row buffer, whose rows are combined at the end */
#pragma once

#include "cpu/kernels/arithmetic.h"

#if SCALAR_IS_FLOAT
#include "cpu/kernels/exp_log.h"
typedef double total;
#define LEAST_SCALAR (-INFINITY)
#define GREATEST_SCALAR INFINITY
#else
typedef int64_t total;
#define GREATEST_SCALAR ((scalar)(UINT64_MAX >> (65 - 8 * SCALAR_SIZE)))
#define LEAST_SCALAR (-GREATEST_SCALAR - 1)
#endif

/* The vectors that hold a horizontal line's partial results. */
enum { PARTIAL_VECTORS = NDV_PARTIAL_SUMS / LANES };

INLINE bool sums_deviations(ndv_fold_kind kind) {
    return kind == NDV_FOLD_DEVIATIONS || kind == NDV_FOLD_SQUARED_DEVIATIONS;
}
INLINE bool is_sum(ndv_fold_kind kind) {
    return kind == NDV_FOLD_SUM || kind == NDV_FOLD_COUNT || kind == NDV_FOLD_EXP_SUM ||
           sums_deviations(kind);
}
INLINE bool seeks_least(ndv_fold_kind kind) {
    return kind == NDV_FOLD_MIN || kind == NDV_FOLD_ARGMIN;
}
INLINE bool seeks_position(ndv_fold_kind kind) {
    return kind == NDV_FOLD_ARGMAX || kind == NDV_FOLD_ARGMIN;
}

INLINE vec identity(ndv_fold_kind kind) {
    return splat(is_sum(kind) ? 0 : seeks_least(kind) ? GREATEST_SCALAR : LEAST_SCALAR);
}

INLINE vec combine(ndv_fold_kind kind, vec a, vec b) {
    if (is_sum(kind)) return a + b;
    return kind == NDV_FOLD_FAST_MAX ? greater(a, b)
           : seeks_least(kind)       ? minimum(a, b)
                                     : maximum(a, b);
}

/* What is applied to the elements in each lane, by the kinds that need it. */
typedef struct {
    vec shift, scale;
} adjustment;

/* That of the vertical lines from byte `at` on, or of the one horizontal line there. */
INLINE adjustment adjustment_at(ndv_fold_kind kind, const ndv_fold *f, int64_t at, bool vertical) {
    adjustment by = {0};
    if (sums_deviations(kind) || kind == NDV_FOLD_EXP_SUM)
        by.shift = vertical ? get(f->shifts + at) : splat(get_scalar(f->shifts + at));
    if (sums_deviations(kind))
        by.scale = vertical ? get(f->scales + at) : splat(get_scalar(f->scales + at));
    return by;
}

/* What is folded in place of x. For NDV_FOLD_EXP_SUM, the caller has yet to take exp. */
INLINE vec term_of(ndv_fold_kind kind, vec x, adjustment by) {
    if (kind == NDV_FOLD_COUNT) return blend(x != 0, splat(1), splat(0));
    if (kind == NDV_FOLD_EXP_SUM) return x - by.shift;
    if (!sums_deviations(kind)) return x;
    const vec deviation = x * by.scale - by.shift;
    return kind == NDV_FOLD_DEVIATIONS ? deviation : deviation * deviation;
}

/* Reads the terms of a fold: `vectors` vectors, `step` bytes apart, with `count` lanes of each
 * in use. For NDV_FOLD_EXP_SUM the terms are exp(x - shift). Those are also stored, `exps.row`
 * apart from byte `offset` on, unless `exps.data` is null. */
INLINE void read_terms(ndv_fold_kind kind, int vectors, vec *terms, const char *x, int64_t step,
                       int64_t count, adjustment by, ndv_rows exps, int64_t offset) {
    UNROLL for (int v = 0; v < vectors; v++) terms[v] =
        term_of(kind, get_some(x + v * step, count), by);
#if SCALAR_IS_FLOAT
    if (kind != NDV_FOLD_EXP_SUM) return;
    exps_of_negatives(vectors, terms);
    if (!exps.data) return;
    UNROLL for (int v = 0; v < vectors; v++)
        put_some(exps.data + offset + v * exps.row, terms[v], count);
#else
    (void)exps, (void)offset;
#endif
}

typedef vec partial_results[PARTIAL_VECTORS];

/* Takes the last `left` elements of a block, from byte `at` on, into its partial results. Then
 * it combines those by halves, first across vectors and then across lanes, and returns the
 * result. */
INLINE scalar finish_row(ndv_fold_kind kind, partial_results partial, const char *x, int64_t at,
                         int64_t left, adjustment by, ndv_rows exps) {
    while (left > 0) {
        UNROLL for (int v = 0; v < PARTIAL_VECTORS; v++, at += VECTOR_BYTES, left -= LANES) {
            if (left <= 0) break;
            vec last;
            read_terms(kind, 1, &last, x + at, 0, left, by, exps, at);
            mask present = lane_indices() < (int32_t)left;
            partial[v] = combine(kind, partial[v], blend(present, last, identity(kind)));
        }
    }
    UNROLL for (int half = PARTIAL_VECTORS / 2; half > 0; half /= 2) {
        UNROLL for (int v = 0; v < half; v++) partial[v] =
            combine(kind, partial[v], partial[v + half]);
    }
    vec folded = partial[0];
    UNROLL for (int level = 1; level <= __builtin_ctz(LANES); level++) {
        folded = combine(kind, folded, shuffle(folded, folded, lane_indices() ^ (LANES >> level)));
    }
    return folded[0];
}

/* The sum of exp(x - shift) over one horizontal block. While exp keeps the core busy, the data
 * `ahead` bytes on, which is the next group of lines, is prefetched. */
INLINE scalar sum_row_of_exps(const char *x, int64_t left, adjustment by, char *exps,
                              int64_t ahead) {
    const int round = (int)max64(PARTIAL_VECTORS, BATCH);
    const ndv_rows stored = {exps, VECTOR_BYTES};
    partial_results partial = {0};
    int64_t at = 0;
    for (; left >= round * LANES; left -= round * LANES) {
        UNROLL for (int first = 0; first < round; first += BATCH, at += BATCH * VECTOR_BYTES) {
            UNROLL for (int line = 0; line < BATCH * VECTOR_BYTES; line += NDV_CACHE_LINE) {
                __builtin_prefetch(x + at + line + ahead);
            }
            vec terms[BATCH];
            read_terms(NDV_FOLD_EXP_SUM, BATCH, terms, x + at, VECTOR_BYTES, LANES, by, stored, at);
            UNROLL for (int v = 0; v < BATCH; v++) partial[(first + v) % PARTIAL_VECTORS] +=
                terms[v];
        }
    }
    return finish_row(NDV_FOLD_EXP_SUM, partial, x, at, left, by, stored);
}

/* Folds one block of each of `rows` horizontal lines. They are taken side by side, because
 * several streams get more bandwidth from memory than one does. */
INLINE void fold_rows(ndv_fold_kind kind, int rows, const char *x, int64_t row, int64_t left,
                      const adjustment *by, ndv_rows values) {
    partial_results partial[BATCH];
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < PARTIAL_VECTORS; v++) partial[r][v] = identity(kind);
    }
    int64_t at = 0;
    for (; left >= NDV_PARTIAL_SUMS;
         left -= NDV_PARTIAL_SUMS, at += NDV_PARTIAL_SUMS * SCALAR_SIZE) {
        UNROLL for (int r = 0; r < rows; r++) {
            UNROLL for (int v = 0; v < PARTIAL_VECTORS; v++) {
                const vec term = term_of(kind, get(x + r * row + at + v * VECTOR_BYTES), by[r]);
                partial[r][v] = combine(kind, partial[r][v], term);
            }
        }
    }
    UNROLL for (int r = 0; r < rows; r++) {
        put_scalar(values.data + r * values.row,
                   finish_row(kind, partial[r], x + r * row, at, left, by[r], (ndv_rows){0}));
    }
}

/* Folds one block of each line, and writes a scalar for each to `values`. */
INLINE void fold_horizontal(ndv_fold_kind kind, const ndv_fold *f, const ndv_segment *block,
                            char *values) {
    const ndv_rows x = block->x, exps = f->exps;
    const int64_t lines = block->lines, length = block->length;
    int64_t i = 0;
    if (kind == NDV_FOLD_EXP_SUM) {
        for (; i < lines; i++)
            put_scalar(values + i * SCALAR_SIZE,
                       sum_row_of_exps(x.data + i * x.row, length,
                                       adjustment_at(kind, f, i * SCALAR_SIZE, false),
                                       exps.data ? exps.data + i * exps.row : NULL, lines * x.row));
        return;
    }
    adjustment by[BATCH];
    for (; i + BATCH <= lines; i += BATCH) {
        UNROLL for (int r = 0; r < BATCH; r++) by[r] =
            adjustment_at(kind, f, (i + r) * SCALAR_SIZE, false);
        fold_rows(kind, BATCH, x.data + i * x.row, x.row, length, by,
                  (ndv_rows){values + i * SCALAR_SIZE, SCALAR_SIZE});
    }
    for (; i < lines; i++) {
        by[0] = adjustment_at(kind, f, i * SCALAR_SIZE, false);
        fold_rows(kind, 1, x.data + i * x.row, 0, length, by,
                  (ndv_rows){values + i * SCALAR_SIZE, SCALAR_SIZE});
    }
}

/* Takes `depth` rows of a vertical block into the row of partial results that they share. They
 * are rows top, top + 16, top + 32 and so on. Taking several saves loads and stores of
 * `partial`. */
INLINE void fold_into_partial(ndv_fold_kind kind, int depth, const ndv_fold *f,
                              const ndv_segment *block, int64_t top, char *partial) {
    const ndv_rows exps = {f->exps.data, NDV_PARTIAL_SUMS * f->exps.row};
    const char *x = block->x.data + top * block->x.row;
    const int64_t row = block->x.row, exps_top = top * f->exps.row;
    for (int64_t left = block->lines, at = 0; left > 0; left -= LANES, at += VECTOR_BYTES) {
        vec result = top < NDV_PARTIAL_SUMS ? identity(kind) : get(partial + at), terms[BATCH];
        read_terms(kind, depth, terms, x + at, NDV_PARTIAL_SUMS * row, left,
                   adjustment_at(kind, f, at, true), exps, exps_top + at);
        UNROLL for (int d = 0; d < depth; d++) {
            if (depth > 1) __builtin_prefetch(x + (d * NDV_PARTIAL_SUMS + 1) * row + at);
            result = combine(kind, result, terms[d]);
        }
        put(partial + at, result);
    }
}

/* As fold_horizontal. Row p of `partials` collects rows p, p + 16, p + 32 ... of the block. */
INLINE void fold_vertical(ndv_fold_kind kind, const ndv_fold *f, const ndv_segment *block,
                          char *values, char *partials) {
    enum { BAND = BATCH * NDV_PARTIAL_SUMS };
    const int64_t width = round_up(block->lines, LANES) * SCALAR_SIZE;
    int64_t top = 0;
    for (; top + BAND <= block->length; top += BAND)
        for (int p = 0; p < NDV_PARTIAL_SUMS; p++)
            fold_into_partial(kind, BATCH, f, block, top + p, partials + p * width);
    for (; top < block->length; top++)
        fold_into_partial(kind, 1, f, block, top, partials + top % NDV_PARTIAL_SUMS * width);

    /* Add the upper half of the rows to the lower half, until one row is left. */
    int64_t used = min64(block->length, NDV_PARTIAL_SUMS);
    for (int half = NDV_PARTIAL_SUMS / 2; half > 0; used = min64(used, half), half /= 2)
        for (int64_t at = 0; at < (used - half) * width; at += VECTOR_BYTES)
            put(partials + at,
                combine(kind, get(partials + at), get(partials + half * width + at)));
    memcpy(values, partials, width);
}

INLINE bool is_nan(scalar x) { return __builtin_isnan((double)x); }

/* A later value wins only if it is strictly better, or if it is the line's first NaN. */
INLINE bool beats(bool least, scalar later, scalar best) {
    return !is_nan(best) && !(least ? later >= best : later <= best);
}

INLINE mask matches(vec x, vec wanted) {
#if SCALAR_IS_FLOAT
    return (x == wanted) | (x != x);
#else
    return x == wanted;
#endif
}

/* Finds where each line of a block first has the value that it folded to. If a line holds a
 * NaN, that is its value, so any NaN matches.
 *
 * Few blocks beat those `before` them, if that is not null. The rest need no search, and pass on
 * the earlier value, with which they cannot win the merge. */
static void find_positions(bool least, const ndv_segment *block, const char *before, char *values,
                           char *positions) {
    const ndv_rows x = block->x;
    if (block->vertical) {
        /* Going backwards leaves the earliest match. */
        for (int64_t i = block->length - 1; i >= 0; i--) {
            for (int64_t left = block->lines, at = 0; left > 0; left -= LANES, at += VECTOR_BYTES) {
                mask found = matches(get_some(x.data + i * x.row + at, left), get(values + at));
                put(positions + at,
                    blend(found, (vec)((int32_t)i + (mask){0}), get(positions + at)));
            }
        }
        return;
    }
    for (int64_t i = 0; i < block->lines; i++) {
        const char *line = x.data + i * x.row;
        scalar wanted = get_scalar(values + i * SCALAR_SIZE), seen;
        if (before && !beats(least, wanted, seen = get_scalar(before + i * SCALAR_SIZE))) {
            put_scalar(values + i * SCALAR_SIZE, seen);
            continue;
        }
        int64_t j = 0, last = block->length - 1;
        while (j + LANES <= last && !any(matches(get(line + j * SCALAR_SIZE), splat(wanted))))
            j += LANES;
        while (j < last && (seen = get_scalar(line + j * SCALAR_SIZE)) != wanted && !is_nan(seen))
            j++;
        put_scalar(positions + i * SCALAR_SIZE, ((vec)(mask){j})[0]);
    }
}

/* A single long line would be one stream, so its four quarters are folded side by side, as if
 * they were four lines. Returns how many of its blocks that covered. */
INLINE int64_t fold_in_quarters(ndv_fold_kind kind, const ndv_fold *f, const ndv_segment *line,
                                ndv_folded to) {
    enum { BLOCK_BYTES = NDV_SUM_BLOCK * SCALAR_SIZE };
    const int64_t blocks = line->length / NDV_SUM_BLOCK / BATCH;
    adjustment by[BATCH];
    UNROLL for (int r = 0; r < BATCH; r++) by[r] = adjustment_at(kind, f, 0, false);
    for (int64_t i = 0; i < blocks; i++)
        fold_rows(kind, BATCH, line->x.data + i * BLOCK_BYTES, blocks * BLOCK_BYTES, NDV_SUM_BLOCK,
                  by, (ndv_rows){to.values + i * to.row, blocks * to.row});
    return blocks * BATCH;
}

/* Folds each block of a segment. `kind` is f.kind as a constant, except that argmax and argmin
 * fold as max and min, and then search for the position. */
INLINE void fold_as(ndv_fold_kind kind, ndv_fold f, ndv_segment block, ndv_folded to,
                    char *partials) {
    const bool single = block.lines == 1 && !block.vertical && kind != NDV_FOLD_EXP_SUM;
    int64_t folded = single ? fold_in_quarters(kind, &f, &block, to) : 0;
    const char *before = NULL;
    for (int64_t left = block.length; left > 0; left -= NDV_SUM_BLOCK, folded--) {
        block.length = min64(left, NDV_SUM_BLOCK);
        if (block.vertical)
            fold_vertical(kind, &f, &block, to.values, partials);
        else if (folded <= 0)
            fold_horizontal(kind, &f, &block, to.values);
        if (seeks_position(f.kind))
            find_positions(seeks_least(kind), &block, before, to.values, to.positions);

        before = to.values;
        to.values += to.row, to.positions += to.row;
        block.x.data += NDV_SUM_BLOCK * (block.vertical ? block.x.row : SCALAR_SIZE);
        if (f.exps.data) f.exps.data += NDV_SUM_BLOCK * (block.vertical ? f.exps.row : SCALAR_SIZE);
    }
}

/* These are rarer, so they are kept apart from the others' code. */
static __attribute__((noinline)) void fold_statistic(const ndv_fold *f, const ndv_segment *segment,
                                                     ndv_folded to, char *partials) {
    if (SCALAR_IS_FLOAT && f->kind == NDV_FOLD_DEVIATIONS)
        fold_as(NDV_FOLD_DEVIATIONS, *f, *segment, to, partials);
    else if (SCALAR_IS_FLOAT && f->kind == NDV_FOLD_SQUARED_DEVIATIONS)
        fold_as(NDV_FOLD_SQUARED_DEVIATIONS, *f, *segment, to, partials);
    else
        fold_as(NDV_FOLD_COUNT, *f, *segment, to, partials);
}

static void fold(const ndv_fold *f, const ndv_segment *segment, ndv_folded to, char *partials) {
    if (f->kind == NDV_FOLD_SUM)
        fold_as(NDV_FOLD_SUM, *f, *segment, to, partials);
    else if (SCALAR_IS_FLOAT && f->kind == NDV_FOLD_EXP_SUM)
        fold_as(NDV_FOLD_EXP_SUM, *f, *segment, to, partials);
    else if (SCALAR_IS_FLOAT && f->kind == NDV_FOLD_FAST_MAX)
        fold_as(NDV_FOLD_FAST_MAX, *f, *segment, to, partials);
    else if (f->kind == NDV_FOLD_COUNT || sums_deviations(f->kind))
        fold_statistic(f, segment, to, partials);
    else if (seeks_least(f->kind))
        fold_as(NDV_FOLD_MIN, *f, *segment, to, partials);
    else
        fold_as(NDV_FOLD_MAX, *f, *segment, to, partials);
}

static void merge_positions(bool least, ndv_folded from, int64_t start, int64_t lines, scalar *best,
                            int64_t *indices) {
    for (int64_t j = 0; j < lines; j++) {
        scalar value = get_scalar(from.values + j * SCALAR_SIZE);
        if (start > 0 && !beats(least, value, best[j])) continue;
        best[j] = value;
        indices[j] = start + ((mask)(vec){get_scalar(from.positions + j * SCALAR_SIZE)})[0];
    }
}

static void merge(ndv_fold_kind kind, ndv_folded from, int64_t blocks, int64_t start, int64_t lines,
                  void *totals, int64_t *indices) {
    for (; blocks > 0;
         blocks--, start += NDV_SUM_BLOCK, from.values += from.row, from.positions += from.row) {
        if (is_sum(kind)) {
            total *restrict sums = totals;
            const scalar *restrict values = (const scalar *)from.values;
            for (int64_t j = 0; j < lines; j++) sums[j] = (start > 0 ? sums[j] : 0) + values[j];
        } else if (seeks_position(kind)) {
            merge_positions(seeks_least(kind), from, start, lines, totals, indices);
        } else {
            for (int64_t at = 0; at < lines * SCALAR_SIZE; at += VECTOR_BYTES) {
                char *best = (char *)totals + at;
                vec value = get(from.values + at);
                put(best, start > 0 ? combine(kind, get(best), value) : value);
            }
        }
    }
}

/* Each lane counts in a byte of its own, which is added to the total before it can overflow. */
static int64_t count_bytes(const char *x, int64_t length) {
    typedef uint8_t bytes __attribute__((vector_size(VECTOR_BYTES)));
    int64_t count = 0, at = 0;
    while (length - at >= VECTOR_BYTES) {
        const int64_t last = min64(length, at + UINT8_MAX * VECTOR_BYTES) - VECTOR_BYTES;
        bytes counts = {0};
        for (; at <= last; at += VECTOR_BYTES) counts -= (bytes)((bytes)get(x + at) != 0);
        uint16_t sum = 0;
        for (int i = 0; i < VECTOR_BYTES; i++) sum += counts[i];
        count += sum;
    }
    for (; at < length; at++) count += x[at] != 0;
    return count;
}

/* Flipping some bits makes every case a search for the greatest unsigned value. */
#define GREATEST_FLIPPED(T)                                                                        \
    ({                                                                                             \
        typedef T unaligned __attribute__((aligned(1)));                                           \
        const T flip = (is_signed ? (T) ~((T) - 1 >> 1) : 0) ^ (least ? (T) - 1 : 0);              \
        T greatest = 0;                                                                            \
        for (int64_t i = 0; i < length; i++) {                                                     \
            const T flipped = ((const unaligned *)x)[i] ^ flip;                                    \
            greatest = flipped > greatest ? flipped : greatest;                                    \
        }                                                                                          \
        (T)(greatest ^ flip);                                                                      \
    })

static int32_t narrow_extreme(ndv_dtype dtype, bool least, const char *x, int64_t length) {
    const bool is_signed = dtype == NDV_INT8 || dtype == NDV_INT16;
    const int32_t bits =
        ndv_dtype_size(dtype) == 1 ? GREATEST_FLIPPED(uint8_t) : GREATEST_FLIPPED(uint16_t);
    return dtype == NDV_INT8 ? (int8_t)bits : dtype == NDV_INT16 ? (int16_t)bits : bits;
}
