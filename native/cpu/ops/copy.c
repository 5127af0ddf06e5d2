/* Strided copies of any fixed-size items. */
#include "cpu/loops/convert.h"
#include "cpu/loops/tiles.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/settings.h"

enum {
    TILE_ELEMENTS = 2048, /* 16 KB as doubles, so that a tile stays in L1 */
    LARGE_SIDE = 256,     /* of a tile in a large transpose, which stays in L2 */
    SHORTEST_NONTEMPORAL_BYTES = 2 * NDV_CACHE_LINE, /* a shorter row may fill no cache line */
    BYTES_PER_CYCLE = 16, /* about what a core copies within its caches */
};

typedef struct {
    const ndv_kernels *const *kernels;
    int64_t size;
} copy_job;

static void copy_tile(const void *context, const ndv_tile *tile) {
    const copy_job *job = context;
    ndv_copy_block(job->kernels, job->size, tile->operands[0], tile->operands[1], tile->rows,
                   tile->cols, tile->scratch);
}

/* An ordinary store first reads the cache line that it lands in. In a large copy, and above all
 * in a transpose, that takes longer than all the rest. So each tile is gathered in scratch, and
 * then written with non-temporal stores. */
static void copy_large_tile(const void *context, const ndv_tile *tile) {
    const copy_job *job = context;
    const ndv_matrix *to = &tile->operands[0], *from = &tile->operands[1];
    ndv_matrix dense = {tile->scratch, tile->cols * job->size, job->size};
    if (to->col != job->size || dense.row < SHORTEST_NONTEMPORAL_BYTES) {
        copy_tile(context, tile);
        return;
    }
    if (from->col == job->size && tile->rows == 1)
        dense.data = from->data;
    else
        ndv_copy_block(job->kernels, job->size, dense, *from, tile->rows, tile->cols,
                       dense.data + tile->rows * dense.row);
    job->kernels[NDV_INT32]->copy_nontemporal(ndv_rows_of(*to), dense.data, tile->rows, dense.row);
}

int ndv_cpu_copy(const ndv_instruction *in) {
    if (ndv_same_elements(&in->operands[0], &in->operands[1])) return NDV_OK;
    copy_job copy = {ndv_current_kernels(), in->operands[0].item_size};
    ndv_tile_job job = {copy_tile, &copy, TILE_ELEMENTS, TILE_ELEMENTS * sizeof(double),
                        .cycles_per_element = (double)copy.size / BYTES_PER_CYCLE};
    const ndv_tensor *out = &in->operands[0];
    if (copy.size <= 8 && 2 * ndv_element_count(out) * copy.size >= NDV_NONTEMPORAL_FROM_BYTES) {
        /* Unless rows start on cache lines, each tile writes two in part, so it is made wider. */
        bool aligned = (uintptr_t)out->data % NDV_CACHE_LINE == 0;
        for (int axis = 0; axis < out->rank; axis++)
            aligned &= out->strides[axis] == copy.size || out->strides[axis] % NDV_CACHE_LINE == 0;
        job.visit = copy_large_tile;
        job.transposed_rows = LARGE_SIDE,
        job.transposed_cols = aligned ? LARGE_SIDE / 2 : LARGE_SIDE;
        job.scratch_bytes = 2 * sizeof(double) * LARGE_SIDE * LARGE_SIDE;
    }
    return ndv_for_each_tile(&job, in->operands, 2);
}
