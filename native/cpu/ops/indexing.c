/* Checks index tensors before anything is read through them. */
#include "cpu/ops/indexing.h"

#include <stdio.h>

#include "cpu/loops/tiles.h"
#include "cpu/runtime/settings.h"

typedef struct {
    int64_t least, end;
    bool found;
    int64_t stray; /* the first index found outside [least, end) */
} range_check;

static void check_tile(const void *context, const ndv_tile *tile) {
    range_check *check = *(range_check *const *)context;
    const ndv_kernels *kernels = ndv_current_kernels()[NDV_INT64];
    for (int64_t i = 0; i < tile->rows; i++) {
        for (int64_t j = 0; j < tile->cols && !check->found; j += NDV_MOST_INDICES) {
            const ndv_matrix part = ndv_matrix_at(*tile->operands, i, j);
            check->found = kernels->find_stray(&part, min64(NDV_MOST_INDICES, tile->cols - j),
                                               check->least, check->end, &check->stray);
        }
    }
}

int ndv_check_indices(const ndv_instruction *in, int operand) {
    ndv_bounds bounds;
    if (!ndv_index_bounds(in, operand, &bounds)) return NDV_OK;
    const ndv_tensor *indices = &in->operands[operand];
    /* A broadcast axis repeats its values, so they are checked only once. */
    int64_t shape[NDV_MAX_RANK];
    ndv_tensor distinct = *indices;
    for (int axis = 0; axis < distinct.rank; axis++) {
        if (indices->shape[axis] == 0) return NDV_OK;
        shape[axis] = indices->strides[axis] ? indices->shape[axis] : 1;
    }
    distinct.shape = shape;
    bool is_unsigned = indices->dtype == NDV_UINT64; /* its upper half loads as negative */
    range_check check = {is_unsigned ? 0 : bounds.least, bounds.end}, *pointer = &check;
    ndv_for_each_tile(&(ndv_tile_job){check_tile, &pointer, 64 * NDV_MOST_INDICES}, &distinct, 1);
    if (!check.found) return NDV_OK;
    char text[24];
    snprintf(text, sizeof text, is_unsigned ? "%llu" : "%lld", (long long)check.stray);
    return bounds.refuse(text, bounds.end);
}
