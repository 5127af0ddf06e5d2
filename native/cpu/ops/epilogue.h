/* An elementwise instruction that updates a product's result in place, and so can be run on each
 * block of that result as soon as it is written, while the block is still in the core's cache. */
#pragma once

#include <stdatomic.h>

#include "core/instruction.h"

/* A block of so many repays starting the instruction, and stays in L2. */
enum { NDV_EPILOGUE_ELEMENTS = 16384 };

/* It sees the result as a matrix, whose columns are the axes from `first_column_axis` on. */
struct ndv_epilogue {
    const ndv_instruction *elementwise;
    int first_column_axis;
    atomic_int status;
};

/* Whether `next`, which follows `product`, can be its epilogue. Both have passed their checks. */
bool ndv_can_be_epilogue(const ndv_instruction *product, const ndv_instruction *next);

int ndv_launch_with_epilogue(ndv_instruction *product, const ndv_instruction *next);

/* The driver calls this from its tasks, so as to cover each element of the result once. */
void ndv_run_epilogue(ndv_epilogue *epilogue, int64_t top, int64_t left, int64_t rows,
                      int64_t cols);
