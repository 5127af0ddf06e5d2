/* What the files of the CUDA back end share on the host. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "core/attention.h"
#include "core/attributes.h"
#include "core/axes.h"
#include "core/ops.h"
#include "core/recurrence.h"
#include "core/weights.h"

/* context.c */

typedef struct {
    int multiprocessors;
    int most_blocks;       /* in a grid */
    int most_shared_bytes; /* for a block of a kernel that asks for them */
    int64_t memory_bytes;  /* set only if there is a pool */
    cudaMemPool_t pool;    /* null if the device has no stream-ordered allocator */
} ndv_gpu_facts;

int ndv_gpu_status(void);
int ndv_gpu_count(void);
int ndv_gpu_current(int *device);
int ndv_gpu_describe(int device, char name[256], int *capability);
int ndv_gpu_device_of(const void *address, int *device);

/* The facts of the thread's current device, which is set up on first use. */
int ndv_gpu_current_facts(const ndv_gpu_facts **facts);

/* Notes that a device's buffers have grown or shrunk, so that its pool keeps only so much more. */
void ndv_gpu_count_in_use(int device, int64_t change);

/* Lets other GPUs reach a device's pool, as they can reach memory from cudaMalloc. */
void ndv_gpu_open_pool_to_peers(int device);

/* NDV_OK, or a failure whose message says what was being done. */
int ndv_gpu_check(cudaError_t error, const char *doing);
#define CUDA_TRY(call, doing) NDV_TRY(ndv_gpu_check(call, doing))

/* Makes a device current until the enclosing block ends. */
#define ON_DEVICE(device)                                                                          \
    __attribute__((cleanup(ndv_gpu_leave))) int device_before_ = -1;                               \
    NDV_TRY(ndv_gpu_enter(device, &device_before_))
int ndv_gpu_enter(int device, int *before);
void ndv_gpu_leave(const int *before);

/* faults.c */

/* Where a kernel notes an index that is out of range. The host can read it without a copy. */
typedef struct {
    int64_t raised, value, is_unsigned, least, end;
} ndv_fault;

/* The one record, which all devices share. */
int ndv_gpu_fault_record(ndv_fault **record);
/* From its first call on, this thread is told of faults. */
void ndv_gpu_watch_faults(void);
/* Fails if there has been a fault since this thread last asked. */
int ndv_gpu_report_faults(void);

/* streams.c */

/* Makes an event, and records it at the end of the stream's work so far. */
int ndv_gpu_record_new(cudaEvent_t *event, unsigned flags, cudaStream_t stream);

/* Later work on `waiting` starts only after all that `awaited` has queued so far. The functions
 * below it are described in ndv_gpu_runtime. */
int ndv_gpu_make_wait(cudaStream_t waiting, cudaStream_t awaited);
int ndv_gpu_open_stream(ndv_stream *stream);
void ndv_gpu_close_stream(ndv_stream *stream);
int ndv_gpu_synchronize_stream(const ndv_stream *stream);
int ndv_gpu_synchronize_device(int device);
int ndv_gpu_record(void **event, const ndv_stream *stream);
int ndv_gpu_wait_event(const ndv_stream *stream, void *event);
int ndv_gpu_synchronize_event(void *event);
int ndv_gpu_query_event(void *event, int *done);
int ndv_gpu_elapsed(void *start, void *end, float *milliseconds);
void ndv_gpu_destroy_event(void *event);

/* buffers.c */

/* Allocates and frees on the current device, in order with the other work of `stream`. */
int ndv_gpu_malloc(void **data, int64_t bytes, cudaStream_t stream);
void ndv_gpu_free(void *data, cudaStream_t stream);
int ndv_gpu_empty_cache(int device);

/* Makes `stream` wait for whatever must come before this use of the buffer. */
int ndv_gpu_use(ndv_buffer *buffer, bool write, const ndv_stream *stream);
int ndv_gpu_allocate(ndv_buffer **buffer, char **data, int64_t bytes, int zeroed,
                     const ndv_stream *stream);
int ndv_gpu_adopt(ndv_buffer **buffer, const ndv_stream *producer, const ndv_stream *stream);
int ndv_gpu_lend(ndv_buffer *buffer, const ndv_stream *consumer);
void ndv_gpu_release(ndv_buffer *buffer);
int ndv_gpu_upload(void *to, ndv_buffer *buffer, const void *from, int64_t bytes,
                   const ndv_stream *stream);
int ndv_gpu_download(void *to, const void *from, ndv_buffer *buffer, int64_t bytes,
                     const ndv_stream *stream);

/* uploads.c */

/* These queue a copy to the device, and the caller may reuse `from` at once. */
int ndv_gpu_send(void *to, const void *from, int64_t bytes, cudaStream_t stream);
int ndv_gpu_send_and_wait(void *to, const void *from, int64_t bytes, cudaStream_t stream);

/* blas.c */

typedef struct {
    void *data;
    int64_t row, col, batch; /* byte strides */
} ndv_blas_matrix;

/* out = alpha * a * b + beta * out, for each of `batches`. */
typedef struct {
    ndv_dtype dtype;
    int64_t m, n, k, batches;
    ndv_blas_matrix out, a, b;
    const void *alpha, *beta;
} ndv_blas_product;

int ndv_gpu_use_blas(const char *path);

/* Sets `handle` to what ndv_blas_multiply needs, or to null if cuBLAS cannot do the product. */
int ndv_blas_find_handle(const ndv_blas_product *product, cudaStream_t stream, const void **handle);

/* cuBLAS may still turn out to have no kernel for it, and then nothing has been written. */
int ndv_blas_multiply(const void *handle, const ndv_blas_product *product, bool *done);

/* graphs.c */

/* Stands between the drivers of several instructions and the stream. It hands out their scratch
 * from one block, and takes their launches into a graph if it has one. */
typedef struct {
    char *scratch;
    int64_t scratch_bytes;
    int64_t used, most_used; /* of scratch, by this instruction and by any */
    bool needs_stream;       /* a driver has queued something that is not a kernel */
    cudaGraph_t graph;
    cudaGraphNode_t last;
} ndv_plan;

/* What a driver needs to launch its kernels. core/ops.def lists the drivers. */
struct ndv_queue {
    cudaStream_t stream; /* a driver may have it only from ndv_gpu_stream */
    const ndv_gpu_facts *facts;
    ndv_fault *fault;
    ndv_plan *plan; /* null for a lone instruction */
};

/* The stream, for work that is not a kernel. The instructions around it then never become a graph.
 */
static inline cudaStream_t ndv_gpu_stream(const ndv_queue *queue) {
    if (queue->plan) queue->plan->needs_stream = true;
    return queue->stream;
}

/* Scratch for the present instruction, or null if none has been planned. */
void *ndv_gpu_planned_scratch(const ndv_queue *queue, int64_t bytes);

/* Checked instructions that are bound to device memory, written out with everything that decides
 * their launches. So if two scripts have the same words, one graph serves both. */
typedef struct {
    int64_t *words;
    int64_t length, instructions;
} ndv_script;

/* Runs a script, as a graph if it has come up before. */
int ndv_gpu_replay(const ndv_script *script, ndv_queue queue);
void ndv_gpu_forget_graphs(void);

/* device.c */

/* Checks what ndv_execute has not, which is alignment and the indices on the host. */
int ndv_gpu_prepare(const ndv_instruction *in, cudaStream_t stream, ndv_queue *queue);

/* Whether a driver takes an operand where it is, with no upload. */
bool ndv_gpu_takes_as_it_is(const ndv_instruction *in, const ndv_tensor *x);
int ndv_gpu_drive(const ndv_instruction *in, const ndv_queue *queue);

/* programs.c */

int ndv_gpu_run(const int64_t *program, void *const *pointers, ndv_buffer *const *buffers,
                const ndv_stream *stream);

/* Calls the drivers of a script's instructions. */
int ndv_gpu_drive_script(const ndv_script *script, const ndv_queue *queue);

/* weights_few_rows.cu */

/* Whether a norm is small enough for the kernel of an NDV_OP_LINEAR that reads its result. */
bool ndv_gpu_product_can_take(const ndv_instruction *norm);
int ndv_gpu_norm_and_linear(const ndv_instruction *norm, const ndv_instruction *linear,
                            const ndv_queue *queue);

#ifdef __cplusplus
}
#endif
