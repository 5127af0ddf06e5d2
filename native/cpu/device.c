#include "cpu/ops/ops.h"
#include "cpu/runtime/machine.h"
#include "cpu/runtime/settings.h"

static int (*const drivers[NDV_OP_COUNT])(const ndv_instruction *) = {
    [NDV_OP_COPY] = ndv_cpu_copy,
    [NDV_OP_MATMUL] = ndv_cpu_matmul,
    [NDV_OP_SOFTMAX] = ndv_cpu_softmax,
    [NDV_OP_ROPE] = ndv_cpu_rope,
    [NDV_OP_ELEMENTWISE] = ndv_cpu_elementwise,
    [NDV_OP_CALL] = ndv_cpu_call,
    [NDV_OP_REDUCE] = ndv_cpu_reduce,
    [NDV_OP_CUMSUM] = ndv_cpu_cumsum,
    [NDV_OP_TOPK] = ndv_cpu_topk,
    [NDV_OP_GATHER] = ndv_cpu_gather,
    [NDV_OP_SCATTER] = ndv_cpu_scatter,
    [NDV_OP_NONZERO] = ndv_cpu_nonzero,
    [NDV_OP_NORM] = ndv_cpu_norm,
    [NDV_OP_ATTENTION] = ndv_cpu_attention,
};

static int launch(const ndv_instruction *instruction, void *stream) {
    (void)stream;
    uint64_t callers_mode = ndv_enter_default_fp_mode();
    int status = drivers[instruction->opcode](instruction);
    ndv_restore_fp_mode(callers_mode);
    return status;
}

static void *allocate(int64_t bytes, void *stream) {
    (void)stream;
    return ndv_allocate(bytes, false);
}

static void release(void *data, void *stream) {
    (void)stream;
    ndv_free(data);
}

const ndv_device ndv_cpu = {ndv_check_settings, allocate, release, launch};
