#include "cpu/loops/bands.h"

#include "cpu/runtime/settings.h"

enum {
    LEAST_BAND_ROWS = 48, /* with fewer, reading the weight again for each band would show */
    MOST_BAND_BYTES = 8 << 20,
};

ndv_banding ndv_banding_for(ndv_format_code code, int64_t k) {
    return (ndv_banding){ndv_current_kernels()[NDV_FLOAT32], ndv_current_weight_kernels(), code,
                         ndv_format_of(code), k};
}

static int64_t band_row_bytes(const ndv_banding *how) {
    if (ndv_is_quantised(how)) return how->k / NDV_INT8_BLOCK * sizeof(ndv_int8_block);
    return ceil_div(how->k, NDV_CHAIN_LENGTH) * sizeof(ndv_float_block);
}

int64_t ndv_most_band_rows(const ndv_banding *how) {
    const int64_t row_bytes = max64(band_row_bytes(how), 1);
    int64_t rows = ndv_is_quantised(how) ? NDV_MOST_INT8_ROWS : NDV_MOST_BAND_ROWS;
    rows = min64(rows, max64(ndv_l2_bytes() / 2 / row_bytes, LEAST_BAND_ROWS));
    return min64(rows, max64(MOST_BAND_BYTES / row_bytes, 1));
}

int64_t ndv_band_bytes(const ndv_banding *how, int64_t rows) {
    return round_up(rows * band_row_bytes(how) + NDV_BAND_ROW_UNIT * sizeof(ndv_int8_block),
                    NDV_CACHE_LINE);
}

void ndv_fill_band(const ndv_banding *how, ndv_band_scratch *scratch, char *band, int64_t rows,
                   int64_t i, int64_t left, ndv_matrix x, int64_t count, int64_t cols) {
    ndv_int8_block *rounded = (ndv_int8_block *)band + i;
    const bool is_direct = ndv_is_quantised(how) && ndv_is_rows(how->floats, &x);
    const int64_t step = is_direct ? cols : NDV_CHAIN_LENGTH;
    for (int64_t start = left; start < left + cols; start += step) {
        const ndv_matrix part = ndv_matrix_at(x, 0, start);
        const int64_t width = min64(step, left + cols - start);
        if (ndv_is_quantised(how)) {
            const ndv_rows converted = {(char *)scratch->converted, sizeof *scratch->converted};
            if (!is_direct) how->floats->load(converted, &part, count, width);
            how->kernels->round_to_int8(how->code, rounded + start / NDV_INT8_BLOCK * rows, rows,
                                        is_direct ? ndv_rows_of(part) : converted, count, width);
        } else {
            ndv_float_block *to = (ndv_float_block *)band + start / NDV_CHAIN_LENGTH * rows + i;
            how->floats->load((ndv_rows){(char *)to, sizeof *to}, &part, count, width);
        }
    }
}

/* An Intel core reads memory half as fast again from four pages at once as from one. AMD's read
 * best in order. Up to Zen 4, the hardware's prefetcher keeps more reads in flight than ours can,
 * and ours disturbs it, but it follows only a kernel that reads at an even pace. On a Zen 5,
 * decoding is 5 to 14% quicker with the smallest window than with none, and 5% more if the weight
 * leaves the rest of the step in the caches. */
ndv_prefetching ndv_choose_prefetching(const ndv_banding *how, int64_t rows) {
    enum { PAGE = 4096, FEW_ROWS = 4, SMALLEST_WINDOW = NDV_PREFETCH_STREAMS * NDV_CACHE_LINE };
    const int family = ndv_amd_family();
    const bool are_few = rows <= FEW_ROWS;
    if (!family) return (ndv_prefetching){NDV_PREFETCH_STREAMS * PAGE, 7 * PAGE};
    if (family >= NDV_ZEN_5)
        return (ndv_prefetching){are_few ? SMALLEST_WINDOW : 0, 2 * PAGE, are_few};
    const bool is_even = !ndv_is_quantised(how) || (how->code == NDV_FORMAT_q8_0 && are_few);
    return (ndv_prefetching){rows == 1 ? SMALLEST_WINDOW : 0, is_even ? 0 : PAGE};
}

/* A model's weights come from memory, at 8 bytes a cycle. A cycle does two vectors of float32
 * multiply-adds, or three times as many of int8. */
double ndv_cycles_per_byte(const ndv_banding *how, double rows) {
    const double per_cycle = how->floats->lanes * (ndv_is_quantised(how) ? 6 : 2);
    return 1.0 / 8 + rows * how->format.elements / how->format.bytes / per_cycle;
}
