#include "cpu/loops/short_sort.h"

#include <string.h>

#include "cpu/kernels/sort_api.h"
#include "cpu/runtime/settings.h"

enum { WIDEST_VECTOR = 16 }; /* in lanes */

int64_t ndv_short_lines_at_once(int64_t length) {
    return NDV_SHORT_SORT_KEYS / length & -WIDEST_VECTOR;
}

bool ndv_sort_short_lines(ndv_order order, ndv_matrix out, ndv_matrix x, int64_t length,
                          int64_t lines, bool places, char *scratch) {
    const int size = order.kernels->scalar_size;
    const ndv_kernels *integers = ndv_current_kernels()[size == 4 ? NDV_INT32 : NDV_INT64];
    const int64_t width = round_up(lines, WIDEST_VECTOR), count = length * width;
    const ndv_rows keys = {scratch, width * size}, moved = {scratch + count * size, keys.row};
    if (width > lines) memset(keys.data, 0, count * size);
    order.kernels->load(keys, &x, length, lines);
    if (order.kernels->to_keys(keys.data, count, order.flip) && !places) return false;
    integers->sort->sort_columns(keys, places ? moved.data : NULL, length);
    if (places) {
        integers->store(&out, moved, length, lines);
    } else {
        order.kernels->from_keys(keys.data, count, order.flip);
        order.kernels->store(&out, keys, length, lines);
    }
    return true;
}
