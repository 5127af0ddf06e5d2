/* The kernels of cumsum and topk. */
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

/* A positive double's bits already sort as an integer. A negative one's sort backwards, so all
 * but its sign are flipped. */
static void sort_keys(int64_t *restrict keys, const char *restrict x, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
#if SCALAR_IS_FLOAT
        double value = get_scalar(x + i * SCALAR_SIZE) + 0.0; /* -0 ties with 0 */
        int64_t raw;
        memcpy(&raw, &value, sizeof raw);
        keys[i] = value != value ? INT64_MAX : raw < 0 ? raw ^ INT64_MAX : raw;
#else
        keys[i] = get_scalar(x + i * SCALAR_SIZE);
#endif
    }
}
