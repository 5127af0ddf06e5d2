/* The steps of the elementwise bytecode, for one instruction set and one arithmetic type. */
#include "cpu/kernels/step_loops.h"

/* Each integer dtype belongs to the kernels of its arithmetic type. */
#if defined NDV_SCALAR_i32
#define T int32_t
#define BITS 32
#include "cpu/kernels/integer_steps.h"
#define NARROW
#define T int8_t
#define BITS 8
#include "cpu/kernels/integer_steps.h"
#define T uint8_t
#define BITS 8
#include "cpu/kernels/integer_steps.h"
#define T int16_t
#define BITS 16
#include "cpu/kernels/integer_steps.h"
#define T uint16_t
#define BITS 16
#include "cpu/kernels/integer_steps.h"
#define INTEGERS                                                                                   \
    [NDV_INT32] = {divide_by_scalar_int32_t}, [NDV_INT8] = ALL_OF(int8_t),                         \
    [NDV_UINT8] = ALL_OF(uint8_t), [NDV_INT16] = ALL_OF(int16_t), [NDV_UINT16] = ALL_OF(uint16_t)

#elif defined NDV_SCALAR_i64
#define T int64_t
#define BITS 64
#include "cpu/kernels/integer_steps.h"
#define T uint64_t
#define BITS 64
#include "cpu/kernels/integer_steps.h"
#define NARROW
#define T uint32_t
#define BITS 32
#include "cpu/kernels/integer_steps.h"
#define INTEGERS                                                                                   \
    [NDV_INT64] = {divide_by_scalar_int64_t}, [NDV_UINT64] = {divide_by_scalar_uint64_t},          \
    [NDV_UINT32] = ALL_OF(uint32_t)

#else
#define INTEGERS {0}
#endif

#define ALL_OF(type) {divide_by_scalar_##type, narrow_step_##type}

const ndv_step_kernels JOIN(NDV_TABLE, _steps) = {
    .by_code = {FOR_EACH_STEP(STEP_ENTRY) FOR_EACH_PLAIN_STEP(STEP_ENTRY)},
    .unsigned_steps = {FOR_EACH_UNSIGNED_STEP(UNSIGNED_STEP_ENTRY)},
    .integers = {INTEGERS},
    .combine_masks = combine_masks,
};
