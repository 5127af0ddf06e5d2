/* Strided copies of any fixed-size items. */
#include "cpu/convert.h"
#include "cpu/ops.h"
#include "cpu/settings.h"
#include "cpu/tiles.h"

enum { TILE_ELEMENTS = 2048 };

typedef struct {
    const ndv_kernels *const *kernels;
    int64_t size;
} copy_job;

static void copy_tile(const void *context, const ndv_tile *tile) {
    const copy_job *job = context;
    ndv_copy_block(job->kernels, job->size, tile->operands[0], tile->operands[1], tile->rows,
                   tile->cols, tile->scratch);
}

int ndv_cpu_copy(const ndv_instruction *in) {
    if (ndv_same_elements(&in->operands[0], &in->operands[1])) return NDV_OK;
    copy_job copy = {ndv_current_kernels(), in->operands[0].item_size};
    ndv_tile_job job = {copy_tile, &copy, TILE_ELEMENTS, TILE_ELEMENTS * sizeof(double),
                        .cycles_per_element = (double)copy.size / 16};
    return ndv_for_each_tile(&job, in->operands, 2);
}
