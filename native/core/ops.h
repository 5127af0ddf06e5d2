/* Everything that the library knows about an op, apart from how to compute it. ops.def has the
 * values. */
#pragma once

#include "core/bounds.h"

/* The stream that a GPU driver launches on; see cuda/runtime.h. */
typedef struct ndv_queue ndv_queue;

/* Refuses an instruction that breaks its opcode's contract. Drivers rely on this, and check nothing
 * themselves but the values of indices. On the CPU it must read no operand's memory, since
 * ndv_prepare calls it with made-up addresses. */
typedef int ndv_op_check(const ndv_instruction *in);

/* A driver gets a checked instruction whose outputs are safe to write. The CPU's returns when the
 * result is ready, and the GPU's when its kernels have been launched. */
typedef int ndv_cpu_driver(const ndv_instruction *in);
typedef int ndv_gpu_driver(const ndv_instruction *in, const ndv_queue *queue);

typedef struct {
    ndv_op_check *check;
    ndv_op_traits traits;
    /* The values that each operand of indices may hold. Null if there are none. */
    ndv_bounds_rule *bounds;
    /* The bit set of inputs that may be the very elements of an output, because the drivers read
     * each element before they write it. Any other input that overlaps an output is copied. */
    uint64_t in_place;
    /* An op with nothing to write is skipped, unless it must still check its indices. */
    bool runs_when_empty;
    /* The GPU driver passes a scalar from host memory as a kernel's argument, with no upload. */
    bool takes_host_scalars;
} ndv_op;

extern const ndv_op ndv_ops[NDV_OP_COUNT];

#define OP(opcode, check, on_cpu, on_gpu, ...)                                                     \
    ndv_op_check check;                                                                            \
    ndv_cpu_driver on_cpu;                                                                         \
    ndv_gpu_driver on_gpu;
#include "core/ops.def"
#undef OP
