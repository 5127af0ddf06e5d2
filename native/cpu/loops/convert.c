#include "cpu/loops/convert.h"

#include <string.h>

enum { LONG_ROW_BYTES = 256 };

static void convert(const ndv_kernels *kernels, const ndv_matrix *to, const ndv_matrix *from,
                    int64_t rows, int64_t cols, char *scratch) {
    if (ndv_is_rows(kernels, to)) {
        kernels->load(ndv_rows_of(*to), from, rows, cols);
        return;
    }
    ndv_rows lanes = ndv_rows_of(*from);
    if (!ndv_is_rows(kernels, from)) {
        lanes = (ndv_rows){scratch, cols * kernels->scalar_size};
        kernels->load(lanes, from, rows, cols);
    }
    kernels->store(to, lanes, rows, cols);
}

/* The lanes in which a cast rounds only once, or twice from integers past 2^53 to bfloat16. */
static ndv_dtype cast_lanes(ndv_dtype to, ndv_dtype from) {
    if (ndv_is_float(from) || !ndv_is_float(to)) return ndv_arithmetic_type(from);
    return to == NDV_FLOAT32 || (ndv_is_half(to) && ndv_dtype_size(from) < 4) ? NDV_FLOAT32
                                                                              : NDV_FLOAT64;
}

void ndv_cast_block(const ndv_kernels *const *kernels, const ndv_matrix *to, const ndv_matrix *from,
                    int64_t rows, int64_t cols, char *scratch) {
    if (to->dtype == from->dtype)
        ndv_copy_block(kernels, ndv_dtype_size(to->dtype), *to, *from, rows, cols, scratch);
    else
        convert(kernels[cast_lanes(to->dtype, from->dtype)], to, from, rows, cols, scratch);
}

/* The integer dtype that moves items of this size unchanged, if there is one. */
static ndv_dtype carrier(int64_t size) {
    switch (size) {
    case 1: return NDV_UINT8;
    case 2: return NDV_UINT16;
    case 4: return NDV_INT32;
    case 8: return NDV_INT64;
    default: return NDV_OPAQUE;
    }
}

void ndv_copy_block(const ndv_kernels *const *kernels, int64_t size, ndv_matrix to, ndv_matrix from,
                    int64_t rows, int64_t cols, char *scratch) {
    to.dtype = from.dtype = carrier(size);
    bool dense = to.col == size && from.col == size;
    if (dense && to.row == cols * size && from.row == to.row) cols *= rows, rows = 1;
    if (to.dtype != NDV_OPAQUE && !(dense && (size < 4 || cols * size >= LONG_ROW_BYTES))) {
        convert(kernels[ndv_arithmetic_type(to.dtype)], &to, &from, rows, cols, scratch);
        return;
    }
    int64_t run = dense ? cols : 1;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j += run)
            memmove(ndv_matrix_at(to, i, j).data, ndv_matrix_at(from, i, j).data, run * size);
}
