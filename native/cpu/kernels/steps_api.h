/* What the kernels of the elementwise bytecode take. */
#pragma once

#include "cpu/kernels/api.h"

/* The operands of one step of the elementwise bytecode. Each has contiguous rows of scalars or
 * halves. A source may instead have a column stride of 0, and so one scalar for each row. */
typedef struct {
    ndv_matrix out, sources[3];
    int64_t rows, cols;
    ndv_dtype dtype;  /* the step's own, though a half may have been widened in a slot */
    bool nontemporal; /* `out` has long rows of aligned scalars, to be written past the cache */
} ndv_step_tile;

typedef struct ndv_step_kernels {
    /* The steps, by their codes. */
    void (*by_code[NDV_STEP_COUNT])(const ndv_step_tile *tile);

    /* For int64 only: the steps for uint64, or null where the signed one serves. */
    void (*unsigned_steps[NDV_STEP_COUNT])(const ndv_step_tile *tile);

    /* By dtype, for the integers that have this arithmetic type. */
    struct {
        /* The second source is one scalar, and the first is not. False if it has done nothing. */
        bool (*divide_by_scalar)(const ndv_step_tile *tile, bool gives_remainder);
        /* Every step, for a dtype that is narrower than the arithmetic type. */
        void (*narrow_step)(ndv_step_code code, const ndv_step_tile *tile);
    } integers[NDV_OPAQUE];

    /* The logical steps, on contiguous rows of bools. */
    void (*combine_masks)(ndv_step_code code, const ndv_step_tile *tile);
} ndv_step_kernels;

/* Whether a step takes many instructions, as against one or two. */
static inline bool ndv_is_slow_step(int64_t code) {
    return code > NDV_STEP_DIVIDE || code == NDV_STEP_FLOOR_DIVIDE || code == NDV_STEP_REMAINDER ||
           code == NDV_STEP_POWER;
}
