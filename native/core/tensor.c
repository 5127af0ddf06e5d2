#include "core/tensor.h"

/* Beyond any address space, yet small enough that sums of a few offsets cannot overflow. */
static const int64_t MAX_BYTES = INT64_C(1) << 58;

static bool multiply_within_limit(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product) && *product <= MAX_BYTES &&
           *product >= -MAX_BYTES;
}

int ndv_check_tensor(const ndv_tensor *tensor, ndv_span *span) {
    if ((unsigned)tensor->dtype > NDV_OPAQUE || tensor->item_size < 1 ||
        (tensor->dtype != NDV_OPAQUE && tensor->item_size != ndv_dtype_size(tensor->dtype)))
        return ndv_fail(NDV_ERROR_DTYPE, "no dtype has code %d and size %lld", (int)tensor->dtype,
                        (long long)tensor->item_size);

    bool empty = false, is_countable = tensor->item_size <= MAX_BYTES, fits = true;
    int64_t bytes = tensor->item_size, low = 0, high = tensor->item_size;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t extent = tensor->shape[axis], reach;
        if (extent < 0) return ndv_fail(NDV_ERROR_SHAPE, "negative size %lld", (long long)extent);
        empty |= extent == 0;
        if (extent <= 1) continue;
        is_countable = is_countable && multiply_within_limit(bytes, extent, &bytes);
        fits = fits && multiply_within_limit(extent - 1, tensor->strides[axis], &reach);
        if (!fits) continue;
        low += min64(reach, 0), high += max64(reach, 0);
        fits = high - low <= MAX_BYTES;
    }
    *span = empty ? (ndv_span){0, 0} : (ndv_span){low, high};
    /* Even an empty tensor's other sizes are multiplied together, so they too have a limit. */
    if (empty && is_countable) return NDV_OK;
    if (!empty && !tensor->data)
        return ndv_fail(NDV_ERROR_ARGUMENT, "an operand is a null pointer");
    uintptr_t address = (uintptr_t)tensor->data;
    if (!is_countable || !fits || address < (uintptr_t)-low ||
        address > UINTPTR_MAX - (uintptr_t)high)
        return ndv_fail(NDV_ERROR_SHAPE,
                        "an operand's sizes and strides reach outside the address space");
    return NDV_OK;
}

int64_t ndv_element_count(const ndv_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
    return count;
}

bool ndv_repeats_one_element(const ndv_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != 0) return false;
    return true;
}

int64_t ndv_dense_layout(const ndv_tensor *tensor, int64_t *shape, int64_t *strides) {
    int64_t bytes = tensor->item_size;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        bool broadcast = tensor->strides[axis] == 0;
        shape[axis] = broadcast ? 1 : tensor->shape[axis];
        strides[axis] = broadcast ? 0 : bytes;
        bytes *= shape[axis];
    }
    return bytes;
}

bool ndv_same_extents(const ndv_tensor *a, const ndv_tensor *b, int leading_axes) {
    for (int axis = 0; axis < leading_axes; axis++)
        if (a->shape[axis] != b->shape[axis]) return false;
    return true;
}

bool ndv_same_shape(const ndv_tensor *a, const ndv_tensor *b) {
    return a->rank == b->rank && ndv_same_extents(a, b, a->rank);
}

bool ndv_same_elements(const ndv_tensor *a, const ndv_tensor *b) {
    if (a->data != b->data || a->item_size != b->item_size || !ndv_same_shape(a, b)) return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis]) return false;
    return true;
}
