/* Streams and events. */
#include <pthread.h>
#include <stdlib.h>

#include "cuda/runtime.h"

/* Closed streams wait here to be opened again, since a buffer may still name them. */
typedef struct spare {
    ndv_stream stream;
    struct spare *next;
} spare;

static struct {
    pthread_mutex_t mutex;
    spare *first;
} spares = {PTHREAD_MUTEX_INITIALIZER};

static bool take_spare(ndv_stream *stream) {
    pthread_mutex_lock(&spares.mutex);
    spare **link = &spares.first;
    while (*link && (*link)->stream.device != stream->device) link = &(*link)->next;
    spare *found = *link;
    if (found) *link = found->next, *stream = found->stream;
    pthread_mutex_unlock(&spares.mutex);
    bool taken = found;
    free(found);
    return taken;
}

int ndv_gpu_open_stream(ndv_stream *stream) {
    ON_DEVICE(stream->device);
    if (take_spare(stream)) return NDV_OK;
    cudaStream_t handle;
    CUDA_TRY(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking), "making a stream");
    stream->handle = handle;
    return NDV_OK;
}

void ndv_gpu_close_stream(ndv_stream *stream) {
    spare *closed = ndv_gpu_status() == NDV_OK ? malloc(sizeof *closed) : NULL;
    if (!closed) return;
    pthread_mutex_lock(&spares.mutex);
    *closed = (spare){*stream, spares.first};
    spares.first = closed;
    pthread_mutex_unlock(&spares.mutex);
}

int ndv_gpu_record_new(cudaEvent_t *event, unsigned flags, cudaStream_t stream) {
    CUDA_TRY(cudaEventCreateWithFlags(event, flags), "making an event");
    int status = ndv_gpu_check(cudaEventRecord(*event, stream), "recording an event");
    if (status != NDV_OK) cudaEventDestroy(*event);
    return status;
}

int ndv_gpu_make_wait(cudaStream_t waiting, cudaStream_t awaited) {
    if (waiting == awaited) return NDV_OK;
    cudaEvent_t event;
    NDV_TRY(ndv_gpu_record_new(&event, cudaEventDisableTiming, awaited));
    int status = ndv_gpu_check(cudaStreamWaitEvent(waiting, event, 0), "ordering two streams");
    cudaEventDestroy(event);
    return status;
}

static int after_waiting(cudaError_t error) {
    CUDA_TRY(error, "waiting for the device");
    return ndv_gpu_report_faults();
}

int ndv_gpu_synchronize_stream(const ndv_stream *stream) {
    ON_DEVICE(stream->device);
    return after_waiting(cudaStreamSynchronize(stream->handle));
}

int ndv_gpu_synchronize_device(int device) {
    ON_DEVICE(device);
    return after_waiting(cudaDeviceSynchronize());
}

int ndv_gpu_record(void **event, const ndv_stream *stream) {
    ON_DEVICE(stream->device);
    return ndv_gpu_record_new((cudaEvent_t *)event, cudaEventDefault, stream->handle);
}

int ndv_gpu_wait_event(const ndv_stream *stream, void *event) {
    ON_DEVICE(stream->device);
    return ndv_gpu_check(cudaStreamWaitEvent(stream->handle, event, 0), "waiting for an event");
}

int ndv_gpu_synchronize_event(void *event) { return after_waiting(cudaEventSynchronize(event)); }

int ndv_gpu_query_event(void *event, int *done) {
    cudaError_t error = cudaEventQuery(event);
    *done = error != cudaErrorNotReady;
    return *done ? ndv_gpu_check(error, "querying an event") : NDV_OK;
}

int ndv_gpu_elapsed(void *start, void *end, float *milliseconds) {
    NDV_TRY(ndv_gpu_synchronize_event(start));
    NDV_TRY(ndv_gpu_synchronize_event(end));
    return ndv_gpu_check(cudaEventElapsedTime(milliseconds, start, end), "timing two events");
}

void ndv_gpu_destroy_event(void *event) {
    if (ndv_gpu_status() == NDV_OK) cudaEventDestroy(event);
}
