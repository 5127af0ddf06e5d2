/* The CPU as a device of ndv_execute. */
#include "core/ops.h"
#include "cpu/runtime/machine.h"
#include "cpu/runtime/settings.h"

static ndv_cpu_driver *const drivers[NDV_OP_COUNT] = {
#define OP(opcode, check, on_cpu, on_gpu, ...) [opcode] = on_cpu,
#include "core/ops.def"
#undef OP
};

int ndv_cpu_nothing(const ndv_instruction *instruction) {
    (void)instruction;
    return NDV_OK;
}

/* The caller may have changed the rounding mode or be flushing subnormals, which would change our
 * results, so drivers run in the default mode. */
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
