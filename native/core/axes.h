/* The loop nest that several operands share, reduced to as few axes as possible. */
#pragma once

#include "core/tensor.h"

typedef struct {
    int64_t extent;
    const int64_t *strides; /* by operand */
} ndv_axis;

enum { NDV_FEW_OPERANDS = 4 };

/* It points into itself, so it must not be copied. */
typedef struct {
    int rank, operands;
    ndv_axis axes[NDV_MAX_RANK]; /* outermost first */
    int64_t room[NDV_MAX_RANK * NDV_FEW_OPERANDS];
} ndv_axes;

/* For up to NDV_FEW_OPERANDS operands. Takes the axes that are not in the bit set `skipped`, drops
 * those of extent 1, sorts the rest by the first operand's strides, and merges neighbours that
 * every operand steps through evenly.
 *
 * Two dense arrays of shape (2, 3, 4) collapse to one axis of 24. If the second is a row of 4 that
 * is broadcast, they collapse to axes of 6 and 4. */
void ndv_collapse_axes(ndv_axes *axes, const ndv_tensor *operands, int count, uint64_t skipped);

/* The same, but unless `sort` the axes stay in their logical order. More than NDV_FEW_OPERANDS need
 * `room` for rank * count strides; otherwise it may be null. */
void ndv_collapse_axes_in(ndv_axes *axes, const ndv_tensor *operands, int count, uint64_t skipped,
                          bool sort, int64_t *room);

/* A position that does not exist gives an axis of extent 1. */
const ndv_axis *ndv_axis_at(const ndv_axes *axes, int position);

/* The same, and removes it. */
ndv_axis ndv_take_axis(ndv_axes *axes, int position);

int64_t ndv_axes_volume(const ndv_axes *axes);

/* Each operand's byte offset at the index-th point of the nest. */
void ndv_axes_offsets(const ndv_axes *axes, int64_t index, int64_t *offsets);
