/* The steps of the elementwise bytecode, for one instruction set and one arithmetic type. */
#include "cpu/kernels/step_loops.h"

const ndv_step_kernels JOIN(NDV_TABLE, _steps) = {
    .by_code = {FOR_EACH_STEP(STEP_ENTRY) FOR_EACH_PLAIN_STEP(STEP_ENTRY)},
    .unsigned_steps = {FOR_EACH_UNSIGNED_STEP(UNSIGNED_STEP_ENTRY)},
    .combine_masks = combine_masks,
};
