/* The loop nest that several operands share, reduced to as few axes as possible. */
#pragma once

#include "core/tensor.h"

typedef struct {
    int64_t extent;
    int64_t strides[NDV_MAX_OPERANDS];
} ndv_axis;

typedef struct {
    int rank, operands;
    uint8_t order[NDV_MAX_RANK]; /* places in `pool`, outermost first; an axis is too big to move */
    ndv_axis pool[NDV_MAX_RANK];
} ndv_axes;

/* Takes the axes that are not in the bit set `skipped`, drops those of extent 1, sorts the rest by
 * the first operand's strides, and merges neighbours that every operand steps through evenly. */
void ndv_collapse_axes(ndv_axes *axes, const ndv_tensor *operands, int count, uint64_t skipped);

/* The same, but the axes stay in their logical order. */
void ndv_collapse_axes_in_order(ndv_axes *axes, const ndv_tensor *operands, int count,
                                uint64_t skipped);

/* Removes the axis at `position`. A position that does not exist gives an axis of extent 1. */
const ndv_axis *ndv_take_axis(ndv_axes *axes, int position);

/* Whether `outer` continues where `inner` ends, in every operand. */
bool ndv_axes_merge(const ndv_axis *outer, const ndv_axis *inner, int operands);

int64_t ndv_axes_volume(const ndv_axes *axes);

/* Each operand's byte offset at the index-th point of the nest. */
void ndv_axes_offsets(const ndv_axes *axes, int64_t index, int64_t *offsets);

static inline const ndv_axis *ndv_axis_at(const ndv_axes *axes, int position) {
    return &axes->pool[axes->order[position]];
}
