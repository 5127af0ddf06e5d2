/* What cumsum and topk do to lanes. */
#pragma once

#include "cpu/kernels/folds.h"

static void accumulate(const ndv_piece *piece, ndv_rows to, void *totals) {
    total *restrict sums = totals;
    const ndv_piece p = *piece;
    for (int64_t i = 0; i < (p.down ? p.length : p.lines); i++) {
        const loose_lane *x = (const loose_lane *)(p.x.data + i * p.x.row);
        loose_lane *out = (loose_lane *)(to.data + i * to.row);
        if (p.down) {
            for (int64_t j = 0; j < p.lines; j++) out[j] = (lane)(sums[j] += x[j]);
        } else {
            total sum = sums[i];
            for (int64_t j = 0; j < p.length; j++) out[j] = (lane)(sum += x[j]);
            sums[i] = sum;
        }
    }
}

static void sort_keys(int64_t *restrict keys, const char *restrict x, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
#if LANE_IS_FLOAT
        double value = get_lane(x + i * LANE_SIZE) + 0.0; /* -0 ties with 0 */
        int64_t raw;
        memcpy(&raw, &value, sizeof raw);
        keys[i] = value != value ? INT64_MAX : raw < 0 ? raw ^ INT64_MAX : raw;
#else
        keys[i] = get_lane(x + i * LANE_SIZE);
#endif
    }
}
