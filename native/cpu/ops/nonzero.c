/* The coordinates of a mask's true elements, in row-major order. `out` has a row for each of
 * them, which the caller has counted, and a column for each axis. */
#include <string.h>

#include "cpu/ops/ops.h"

int ndv_cpu_nonzero(const ndv_instruction *in) {
    const ndv_tensor *out = &in->operands[0], *mask = &in->operands[1];
    const int last = mask->rank - 1;
    const int64_t width = mask->shape[last], step = mask->strides[last], room = out->shape[0];
    const int64_t row_stride = out->strides[0], axis_stride = out->strides[1];
    char *const coordinates = out->data;
    int64_t index[NDV_MAX_RANK] = {0}, found = 0, offset = 0;
    for (int64_t left = ndv_element_count(mask); left > 0; left -= width) {
        /* Writing every column number, and moving on only if its element is set, avoids a branch
         * that cannot be predicted. */
        const char *row = mask->data + offset;
        int64_t first = found;
        for (int64_t j = 0; j < width && found < room; found += row[j++ * step] != 0)
            memcpy(coordinates + last * axis_stride + found * row_stride, &j, sizeof j);
        for (int axis = 0; axis < last; axis++)
            for (int64_t i = first; i < found; i++)
                memcpy(coordinates + axis * axis_stride + i * row_stride, &index[axis],
                       sizeof *index);
        /* Step to the mask's next row, as an odometer does. */
        for (int axis = last - 1; axis >= 0; axis--) {
            offset += mask->strides[axis];
            if (++index[axis] < mask->shape[axis]) break;
            offset -= index[axis] * mask->strides[axis];
            index[axis] = 0;
        }
    }
    return found == room ? NDV_OK : ndv_fail(NDV_ERROR_SHAPE, "the mask changed while it was read");
}
