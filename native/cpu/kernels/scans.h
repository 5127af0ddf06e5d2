/* The kernels of cumsum, cumprod and prod. */
#pragma once

#include <float.h>

#include "cpu/kernels/folds.h"

INLINE total combined(bool multiplies, total a, scalar b) { return multiplies ? a * b : a + b; }

INLINE void accumulate_by(bool multiplies, const ndv_segment *segment, ndv_rows to, void *totals) {
    total *restrict sums = totals;
    const ndv_segment p = *segment;
    for (int64_t i = 0; i < (p.vertical ? p.length : p.lines); i++) {
        const unaligned_scalar *x = (const unaligned_scalar *)(p.x.data + i * p.x.row);
        unaligned_scalar *out = (unaligned_scalar *)(to.data + i * to.row);
        if (p.vertical) {
            for (int64_t j = 0; j < p.lines; j++)
                out[j] = (scalar)(sums[j] = combined(multiplies, sums[j], x[j]));
        } else {
            total sum = sums[i];
            for (int64_t j = 0; j < p.length; j++)
                out[j] = (scalar)(sum = combined(multiplies, sum, x[j]));
            sums[i] = sum;
        }
    }
}

static void accumulate(const ndv_segment *segment, ndv_rows to, void *totals, bool multiplies) {
    multiplies ? accumulate_by(true, segment, to, totals)
               : accumulate_by(false, segment, to, totals);
}

enum { TOTAL_LANES = VECTOR_BYTES / sizeof(total) };
typedef total total_vector __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

INLINE total_vector get_as_totals(const char *p, int64_t count) {
    typedef scalar few_scalars __attribute__((vector_size(TOTAL_LANES * SCALAR_SIZE)));
    few_scalars few = {0};
    if (count >= TOTAL_LANES) {
        memcpy(&few, p, sizeof few);
    } else {
        const vec some = get_some(p, count);
        memcpy(&few, &some, sizeof few);
    }
    return __builtin_convertvector(few, total_vector);
}

INLINE f64v size_of(total_vector x) { return (f64v)((i64v)x & INT64_MAX); }

/* Multiplies some rows into the totals of `count` lines, or of a whole vector of them. Returns the
 * lanes whose product left the normal range on the way. An overflow shows at the end, since an
 * infinity never becomes finite again. */
INLINE i64v multiply_lanes(total *to, const total *from, ndv_rows x, int64_t rows, int64_t count) {
    total_vector product = *(const total_vector *)from;
    const f64v before = size_of(product);
    f64v least = before;
    for (int64_t i = 0; i < rows; i++) {
        product *= get_as_totals(x.data + i * x.row, count);
        least = lesser_f64(least, size_of(product));
    }
    *(total_vector *)to = product;
    i64v was_normal = (before > 0) & (before <= DBL_MAX);
    for (int64_t i = count; i < TOTAL_LANES; i++) was_normal[i] = 0;
    return was_normal & ((least < DBL_MIN) | ~(size_of(product) <= DBL_MAX));
}

static int64_t multiply_down(const ndv_segment *segment, void *totals, void *spare) {
    const int64_t lines = segment->lines;
    total *current = totals, *next = spare;
    int64_t done = 0;
    for (int64_t rows; (rows = min64(NDV_PRODUCT_ROWS, segment->length - done)); done += rows) {
        ndv_rows x = {segment->x.data + done * segment->x.row, segment->x.row};
        i64v left_range = {0};
        int64_t j = 0;
        for (; j + TOTAL_LANES <= lines; j += TOTAL_LANES, x.data += TOTAL_LANES * SCALAR_SIZE)
            left_range |= multiply_lanes(next + j, current + j, x, rows, TOTAL_LANES);
        if (j < lines) left_range |= multiply_lanes(next + j, current + j, x, rows, lines - j);
        if (SCALAR_IS_FLOAT && any_set((u32v)left_range)) break;
        total *const stale = current;
        current = next, next = stale;
    }
    if (current != totals) memcpy(totals, current, lines * sizeof(total));
    return done;
}
