/* Runs a program on a GPU, where two instructions can share a launch.
 *
 * In decoding, each norm is of one row and feeds a product. So such a norm is held back until the
 * next instruction is known. If that is the product, its kernel does both. */
#include <string.h>

#include "cuda/runtime.h"

/* The `stream` of the device below. */
typedef struct {
    cudaStream_t stream;
    bool is_holding;
    ndv_instruction norm;
    ndv_tensor norm_operands[4]; /* out, x, weight and bias */
    int status;                  /* of a launch that had no way to return it */
} program_run;

static int launch_held_norm(program_run *run) {
    if (run->is_holding) run->status = ndv_cuda.launch(&run->norm, run->stream);
    run->is_holding = false;
    return run->status;
}

static bool is_all_on_device(const ndv_instruction *in) {
    for (int i = 0; i < in->count; i++)
        if (in->operands[i].on_host) return false;
    return true;
}

static bool are_apart(const ndv_tensor *a, const ndv_tensor *b) {
    return ndv_overlap_between(a, b) == NDV_DISJOINT;
}

/* The blocks of one launch run in no order, so neither output may touch what any block reads. */
static bool can_share_launch(const ndv_instruction *norm, const ndv_instruction *in) {
    if (in->opcode != NDV_OP_LINEAR || !is_all_on_device(in)) return false;
    const ndv_tensor *normalised = &norm->operands[0], *x = &in->operands[NDV_LINEAR_X];
    bool can = x->dtype == normalised->dtype && ndv_same_shape(x, normalised) &&
               ndv_same_elements(x, normalised);
    for (int i = 1; i < norm->count; i++)
        can = can && are_apart(normalised, &norm->operands[i]) &&
              are_apart(&in->operands[NDV_LINEAR_OUT], &norm->operands[i]);
    for (int i = 0; i < in->count; i++)
        can = can && (i == NDV_LINEAR_X || are_apart(normalised, &in->operands[i]));
    return can;
}

static int launch(const ndv_instruction *in, void *context) {
    program_run *run = context;
    ndv_queue queue;
    if (run->is_holding && can_share_launch(&run->norm, in)) {
        NDV_TRY(ndv_gpu_prepare(in, run->stream, &queue));
        run->is_holding = false;
        return ndv_gpu_norm_and_linear(&run->norm, in, &queue);
    }
    NDV_TRY(launch_held_norm(run));
    if (in->opcode != NDV_OP_NORM || !is_all_on_device(in) || !ndv_gpu_product_can_take(in))
        return ndv_cuda.launch(in, run->stream);

    NDV_TRY(ndv_gpu_prepare(in, run->stream, &queue));
    run->norm = *in, run->is_holding = true;
    run->norm.operands = memcpy(run->norm_operands, in->operands, in->count * sizeof(ndv_tensor));
    return NDV_OK;
}

static void *allocate(int64_t bytes, void *context) {
    return ndv_cuda.allocate(bytes, ((program_run *)context)->stream);
}

/* The memory may be a copy of an input of the norm that is being held. */
static void release(void *data, void *context) {
    program_run *run = context;
    launch_held_norm(run);
    ndv_cuda.free(data, run->stream);
}

int ndv_gpu_run(const int64_t *program, void *const *pointers, ndv_buffer *const *buffers,
                const ndv_stream *stream) {
    static const ndv_device device = {ndv_gpu_status, allocate, release, launch};
    ON_DEVICE(stream->device);
    for (int64_t slot = 0; slot < program[NDV_SLOTS]; slot++)
        if (buffers[slot]) NDV_TRY(ndv_gpu_use(buffers[slot], program[NDV_WRITTEN + slot], stream));
    program_run run = {stream->handle};
    const int status = ndv_run_placed(program, pointers, &(ndv_placement){&device, &run, buffers});
    const int last_status = launch_held_norm(&run);
    return status != NDV_OK ? status : last_status;
}
