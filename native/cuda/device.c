/* The GPU as a device of the program runner, and the table that Python drives it through. */
#include "cpu/ops/indexing.h"
#include "cuda/runtime.h"

static ndv_gpu_driver *const drivers[NDV_OP_COUNT] = {
#define OP(opcode, check, on_cpu, on_gpu, ...) [opcode] = on_gpu,
#include "core/ops.def"
#undef OP
};

int ndv_gpu_refuse(const ndv_instruction *in, const ndv_queue *queue) {
    (void)in, (void)queue;
    return ndv_fail(NDV_ERROR_DEVICE, "it has no GPU form; move its operands with .to('cpu')");
}

static int check_alignment(const ndv_tensor *x) {
    if (x->dtype == NDV_OPAQUE || ndv_element_count(x) == 0) return NDV_OK;
    uint64_t bits = (uintptr_t)x->data;
    for (int axis = 0; axis < x->rank; axis++) bits |= x->shape[axis] > 1 ? x->strides[axis] : 0;
    if (bits % x->item_size == 0) return NDV_OK;
    return ndv_fail(NDV_ERROR_ARGUMENT,
                    "an operand is misaligned: on a GPU its address and strides must be multiples "
                    "of its item size, %lld",
                    (long long)x->item_size);
}

int ndv_gpu_drive(const ndv_instruction *in, const ndv_queue *queue) {
    return drivers[in->opcode](in, queue);
}

bool ndv_gpu_takes_as_it_is(const ndv_instruction *in, const ndv_tensor *x) {
    if (!x->on_host || ndv_element_count(x) == 0) return true;
    return ndv_repeats_one_element(x) && ndv_ops[in->opcode].takes_host_scalars;
}

/* Points `x`, which is in host memory, at a dense copy on the device. */
static int upload_operand(ndv_tensor *x, ndv_operand_copy *copy, cudaStream_t stream) {
    int64_t shape[NDV_MAX_RANK], bytes = ndv_dense_layout(x, shape, copy->strides);
    ndv_tensor from = *x;
    from.shape = shape;
    ndv_tensor to = from;
    to.strides = copy->strides, to.data = ndv_allocate(bytes, false);
    if (!to.data) return NDV_ERROR_MEMORY;

    int status = ndv_cpu.launch(&(ndv_instruction){NDV_OP_COPY, 1, 2, (ndv_tensor[]){to, from}}, 0);
    if (status == NDV_OK) status = ndv_gpu_malloc(&copy->memory, bytes, stream);
    if (status == NDV_OK) status = ndv_gpu_send(copy->memory, to.data, bytes, stream);
    ndv_free(to.data);
    x->data = copy->memory, x->strides = copy->strides, x->on_host = false;
    return status;
}

static int upload_and_launch(const ndv_instruction *in, const ndv_queue *queue) {
    ndv_operand_copy *copies = NULL;
    int status = NDV_OK;
    for (int i = in->outputs; i < in->count && status == NDV_OK; i++) {
        if (ndv_gpu_takes_as_it_is(in, &in->operands[i])) continue;
        status = ndv_add_operand_copy(&copies);
        if (status == NDV_OK) status = upload_operand(&in->operands[i], copies, queue->stream);
    }
    if (status == NDV_OK) status = ndv_gpu_drive(in, queue);
    ndv_free_operand_copies(copies, &ndv_cuda, queue->stream);
    return status;
}

/* A copy to the host, which a later instruction may read at once. Both sides must be dense. */
static int fetch(const ndv_tensor *to, const ndv_tensor *from, cudaStream_t stream) {
    int64_t bytes = to->item_size;
    for (int axis = to->rank - 1; axis >= 0; bytes *= to->shape[axis--])
        if (to->shape[axis] > 1 && (to->strides[axis] != bytes || from->strides[axis] != bytes))
            return ndv_fail(NDV_ERROR_ARGUMENT, "a copy to the host must be contiguous");
    CUDA_TRY(cudaMemcpyAsync(to->data, from->data, bytes, cudaMemcpyDeviceToHost, stream),
             "downloading");
    CUDA_TRY(cudaStreamSynchronize(stream), "downloading");
    return ndv_gpu_report_faults();
}

int ndv_gpu_prepare(const ndv_instruction *in, cudaStream_t stream, ndv_queue *queue) {
    for (int i = 0; i < in->count; i++)
        NDV_TRY(in->operands[i].on_host ? ndv_check_indices(in, i)
                                        : check_alignment(&in->operands[i]));
    *queue = (ndv_queue){stream};
    ndv_gpu_watch_faults();
    NDV_TRY(ndv_gpu_current_facts(&queue->facts));
    return ndv_gpu_fault_record(&queue->fault);
}

static int launch(const ndv_instruction *in, void *stream) {
    if (in->operands[0].on_host) return fetch(&in->operands[0], &in->operands[1], stream);
    ndv_queue queue;
    NDV_TRY(ndv_gpu_prepare(in, stream, &queue));
    return upload_and_launch(in, &queue);
}

static void *allocate(int64_t bytes, void *stream) {
    void *data;
    return ndv_gpu_malloc(&data, bytes, stream) == NDV_OK ? data : NULL;
}

static void release(void *data, void *stream) { ndv_gpu_free(data, stream); }

const ndv_device ndv_cuda = {ndv_gpu_status, allocate, release, launch};

static const ndv_gpu_runtime runtime = {
    .count = ndv_gpu_count,
    .current = ndv_gpu_current,
    .describe = ndv_gpu_describe,
    .device_of = ndv_gpu_device_of,
    .synchronize_device = ndv_gpu_synchronize_device,
    .empty_cache = ndv_gpu_empty_cache,
    .run = ndv_gpu_run,
    .upload = ndv_gpu_upload,
    .download = ndv_gpu_download,
    .allocate = ndv_gpu_allocate,
    .adopt = ndv_gpu_adopt,
    .lend = ndv_gpu_lend,
    .release = ndv_gpu_release,
    .open_stream = ndv_gpu_open_stream,
    .close_stream = ndv_gpu_close_stream,
    .synchronize_stream = ndv_gpu_synchronize_stream,
    .record = ndv_gpu_record,
    .wait_event = ndv_gpu_wait_event,
    .synchronize_event = ndv_gpu_synchronize_event,
    .query_event = ndv_gpu_query_event,
    .elapsed = ndv_gpu_elapsed,
    .destroy_event = ndv_gpu_destroy_event,
    .use_blas = ndv_gpu_use_blas,
};

const ndv_gpu_runtime *ndv_gpu(void) { return ndv_gpu_status() == NDV_OK ? &runtime : NULL; }
