/* The kernels of cumsum and prod. */
#pragma once

#include <float.h>

#include "cpu/kernels/folds.h"

static void accumulate(const ndv_segment *segment, ndv_rows to, void *totals) {
    total *restrict sums = totals;
    const ndv_segment p = *segment;
    for (int64_t i = 0; i < (p.vertical ? p.length : p.lines); i++) {
        const unaligned_scalar *x = (const unaligned_scalar *)(p.x.data + i * p.x.row);
        unaligned_scalar *out = (unaligned_scalar *)(to.data + i * to.row);
        if (p.vertical) {
            for (int64_t j = 0; j < p.lines; j++) out[j] = (scalar)(sums[j] += x[j]);
        } else {
            total sum = sums[i];
            for (int64_t j = 0; j < p.length; j++) out[j] = (scalar)(sum += x[j]);
            sums[i] = sum;
        }
    }
}

INLINE double size_of(total x) { return __builtin_fabs((double)x); }

/* Multiplies NDV_PRODUCT_ROWS rows into the totals. Returns whether a product left the normal
 * range on the way. An overflow shows at the end, since an infinity never becomes finite again. */
INLINE bool multiply_rows_into(total *restrict to, const total *restrict from, ndv_rows x,
                               int64_t lines) {
    int64_t left_range = 0;
    for (int64_t j = 0; j < lines; j++) {
        total product = from[j];
        double least = DBL_MAX;
        UNROLL for (int i = 0; i < NDV_PRODUCT_ROWS; i++) {
            product *= ((const unaligned_scalar *)(x.data + i * x.row))[j];
            least = size_of(product) < least ? size_of(product) : least;
        }
        const double before = size_of(from[j]), after = size_of(to[j] = product);
        const int64_t was_normal = (before > 0) & (before <= DBL_MAX);
        left_range |= was_normal & ((least < DBL_MIN) | !(after <= DBL_MAX));
    }
    return SCALAR_IS_FLOAT && left_range;
}

static int64_t multiply_down(const ndv_segment *segment, void *totals, void *spare) {
    total *current = totals, *next = spare;
    int64_t done = 0;
    for (; done + NDV_PRODUCT_ROWS <= segment->length; done += NDV_PRODUCT_ROWS) {
        const ndv_rows rows = {segment->x.data + done * segment->x.row, segment->x.row};
        if (multiply_rows_into(next, current, rows, segment->lines)) break;
        total *const stale = current;
        current = next, next = stale;
    }
    if (current != totals) memcpy(totals, current, segment->lines * sizeof(total));
    return done;
}
