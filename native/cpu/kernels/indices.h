/* The kernels that read index tensors, for the int64 build. The compiler vectorises them. */
#pragma once

#include "cpu/kernels/transfer.h"

/* A row of indices as scalars: where it lies if it can, and otherwise in `room`. */
INLINE const unaligned_scalar *as_scalars(const ndv_matrix *indices, int64_t count, scalar *room) {
    if (indices->dtype == SCALAR_DTYPE && indices->col == SCALAR_SIZE)
        return (const unaligned_scalar *)indices->data;
    load((ndv_rows){(char *)room}, indices, 1, count);
    return room;
}

static bool find_stray(const ndv_matrix *indices, int64_t count, int64_t least, int64_t end,
                       int64_t *stray) {
    scalar room[NDV_MOST_INDICES];
    const unaligned_scalar *values = as_scalars(indices, count, room);
    const uint64_t allowed = end - least;
    uint64_t farthest = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t distance = (int64_t)values[i] - least;
        farthest = distance > farthest ? distance : farthest;
    }
    for (int64_t i = 0; farthest >= allowed && i < count; i++)
        if ((uint64_t)((*stray = values[i]) - least) >= allowed) return true;
    return false;
}

static void add_offsets(int64_t *restrict offsets, bool are_new, const ndv_matrix *indices,
                        int64_t count, int64_t extent, int64_t stride) {
    scalar room[NDV_MOST_INDICES];
    const unaligned_scalar *values = as_scalars(indices, count, room);
    if (are_new) memset(offsets, 0, count * sizeof *offsets);
    for (int64_t i = 0; i < count; i++) {
        /* Clamped, because a wrapped array can change after it was checked. */
        const int64_t index = values[i];
        const uint64_t position = index + (index < 0 ? extent : 0);
        offsets[i] += (position < (uint64_t)extent ? (int64_t)position : 0) * stride;
    }
}
