#include "cpu/loops/keys.h"

#include "cpu/runtime/settings.h"

/* A uint64 is loaded as an int64, and flipping its top bit restores its order. Flipping every bit
 * reverses an order. */
ndv_order ndv_order_of(ndv_dtype dtype, bool descending) {
    const int64_t flip = dtype == NDV_UINT64 ? INT64_MIN : 0;
    return (ndv_order){ndv_current_kernels()[ndv_arithmetic_type(dtype)],
                       descending ? ~flip : flip};
}

void ndv_load_keys(ndv_order order, int64_t *keys, ndv_matrix line, int64_t count) {
    if (ndv_is_rows(order.kernels, &line)) {
        order.kernels->to_wide_keys(keys, line.data, count, order.flip);
        return;
    }
    char scalars[NDV_KEY_CHUNK * sizeof(int64_t)];
    for (int64_t start = 0; start < count; start += NDV_KEY_CHUNK) {
        const int64_t length = min64(NDV_KEY_CHUNK, count - start);
        const ndv_matrix chunk = ndv_matrix_at(line, 0, start);
        order.kernels->load((ndv_rows){scalars}, &chunk, 1, length);
        order.kernels->to_wide_keys(keys + start, scalars, length, order.flip);
    }
}

void ndv_gather_keys(ndv_order order, int64_t *keys, ndv_matrix line, const int64_t *places,
                     int64_t count) {
    const int64_t size = ndv_dtype_size(line.dtype);
    char elements[NDV_KEY_CHUNK * sizeof(int64_t)];
    for (int64_t start = 0; start < count; start += NDV_KEY_CHUNK) {
        const int64_t length = min64(NDV_KEY_CHUNK, count - start);
        for (int64_t i = 0; i < length; i++)
            ndv_copy_element(elements + i * size, line.data + places[start + i] * line.col, size);
        ndv_load_keys(order, keys + start, (ndv_matrix){elements, 0, size, line.dtype}, length);
    }
}
