/* The kernel of cumsum. */
#pragma once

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
