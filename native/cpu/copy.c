/* Strided copies and casts. */
#include <string.h>

#include "cpu/ops.h"
#include "cpu/settings.h"
#include "cpu/tiles.h"

enum { TILE_ELEMENTS = 2048, LONG_ROW_BYTES = 256 };

static void convert(const ndv_kernels *kernels, const ndv_matrix *to, const ndv_matrix *from,
                    int64_t rows, int64_t cols, char *scratch) {
    if (ndv_is_rows(kernels, to)) {
        kernels->load(ndv_rows_of(*to), from, rows, cols);
        return;
    }
    ndv_rows lanes = ndv_rows_of(*from);
    if (!ndv_is_rows(kernels, from)) {
        lanes = (ndv_rows){scratch, cols * kernels->lane_size};
        kernels->load(lanes, from, rows, cols);
    }
    kernels->store(to, lanes, rows, cols);
}

static void cast_tile(const void *kernels, const ndv_matrix *tile, int64_t rows, int64_t cols,
                      char *scratch) {
    convert(kernels, &tile[0], &tile[1], rows, cols, scratch);
}

/* The lanes in which a cast rounds only once. */
static ndv_dtype cast_lanes(ndv_dtype to, ndv_dtype from) {
    if (ndv_is_float(from) || !ndv_is_float(to)) return ndv_arithmetic_type(from);
    return to == NDV_FLOAT32 || (ndv_is_half(to) && ndv_dtype_size(from) < 4) ? NDV_FLOAT32
                                                                              : NDV_FLOAT64;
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

typedef struct {
    int64_t size;
    const ndv_kernels *kernels;
} plain_copy;

static void copy_tile(const void *context, const ndv_matrix *tile, int64_t rows, int64_t cols,
                      char *scratch) {
    const plain_copy *copy = context;
    ndv_matrix to = tile[0], from = tile[1];
    to.dtype = from.dtype = carrier(copy->size);
    bool dense = to.col == copy->size && from.col == copy->size;
    if (to.dtype != NDV_OPAQUE &&
        !(dense && (copy->size < 4 || cols * copy->size >= LONG_ROW_BYTES))) {
        convert(copy->kernels, &to, &from, rows, cols, scratch);
        return;
    }
    int64_t run = dense ? cols : 1;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j += run)
            memcpy(ndv_matrix_at(to, i, j).data, ndv_matrix_at(from, i, j).data, run * copy->size);
}

int ndv_cpu_copy(const ndv_instruction *instruction) {
    const ndv_tensor *to = &instruction->operands[0], *from = &instruction->operands[1];
    const ndv_kernels *const *kernels = ndv_current_kernels();
    plain_copy copy = {to->item_size, kernels[ndv_arithmetic_type(carrier(to->item_size))]};
    ndv_tile_job job = {copy_tile, &copy, TILE_ELEMENTS, TILE_ELEMENTS * sizeof(double),
                        .cycles_per_element = (double)(to->item_size + from->item_size) / 32};
    if (to->dtype != from->dtype) {
        job.visit = cast_tile;
        job.context = kernels[cast_lanes(to->dtype, from->dtype)];
    } else if (ndv_same_elements(to, from)) {
        return NDV_OK;
    }
    return ndv_for_each_tile(&job, instruction->operands, 2);
}
