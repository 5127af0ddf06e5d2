/* Cuts operands of one shape into small two-dimensional tiles, and visits them on the pool. */
#pragma once

#include "core/axes.h"
#include "cpu/kernels/api.h"

enum {
    NDV_TINY_TILE = 64, /* elements, for which planning would cost more than the work */
    NDV_LONG_ROW = 256,

    /* An op that moves this much leaves little of its result in the cache anyway. Writing past the
     * cache then saves reading each line first. */
    NDV_NONTEMPORAL_FROM_BYTES = 24 << 20,
};

typedef struct {
    const ndv_matrix *operands; /* each one's part */
    int64_t rows, cols;
    char *scratch;
    bool fresh; /* otherwise the scratch is as the previous tile left it */
} ndv_tile;

typedef struct {
    void (*visit)(const void *context, const ndv_tile *tile);
    const void *context;
    int64_t tile_elements; /* at most */
    int64_t scratch_bytes;
    double cycles_per_element;
    /* For a transposed operand, if not zero: the shape of tiles, which then sweep down strips. */
    int64_t crossed_rows, crossed_cols;
    /* An input that is the same row all the way down costs nothing, however short that row is. */
    bool keeps_repeats;
    /* If all rows are long, and adjacent elements or one input element repeated, then a tile may
     * have any number of columns, and up to NDV_LONG_ROW rows. */
    bool takes_long_rows;
} ndv_tile_job;

/* A tile's rows run along the first operand's memory. If another operand is contiguous along a
 * different axis, the tile's columns run along that one, so that both use whole cache lines. */
int ndv_for_each_tile(const ndv_tile_job *job, const ndv_tensor *operands, int count);
