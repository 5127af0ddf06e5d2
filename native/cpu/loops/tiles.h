/* Cuts operands of one shape into small two-dimensional tiles, and visits them on the pool.
 *
 * A tile's rows run along the first operand's memory. If another operand is contiguous along a
 * different axis, it is said to be transposed. The tile's columns then run along that axis, so
 * that both operands use whole cache lines. */
#pragma once

#include "core/axes.h"
#include "cpu/kernels/api.h"

enum {
    NDV_TINY_TILE = 64, /* up to this many elements, planning would cost more than the work */
    NDV_LONG_ROW = 256, /* from this many elements, the cost of starting a row is negligible */

    /* An op that moves this much leaves little of its result in the cache anyway. Writing past the
     * cache then saves reading each line first. */
    NDV_NONTEMPORAL_FROM_BYTES = 24 << 20,
};

typedef struct {
    const ndv_matrix *operands; /* each operand's part of the tile */
    int64_t rows, cols;
    char *scratch;
    bool fresh; /* the first tile of a task; later ones find the scratch as it was left */
} ndv_tile;

typedef struct {
    void (*visit)(const void *context, const ndv_tile *tile);
    const void *context;
    int64_t tile_elements; /* at most */
    int64_t scratch_bytes;
    double cycles_per_element;
    /* If not zero, the shape of the tiles when an operand is transposed and at least this large. */
    int64_t transposed_rows, transposed_cols;
    /* `visit` loads an input that repeats one row only once, so that row may be short. */
    bool keeps_repeats;
    /* `visit` can take a tile of any width, and up to NDV_LONG_ROW rows, if every operand's rows
     * are long and either contiguous or one element repeated. */
    bool takes_long_rows;
} ndv_tile_job;

int ndv_for_each_tile(const ndv_tile_job *job, const ndv_tensor *operands, int count);
