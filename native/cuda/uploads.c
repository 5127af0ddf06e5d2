/* Uploads that the caller does not wait for: an op's indices, or its bytecode.
 *
 * CUDA may read the source of an asynchronous copy at any time until the stream gets there. So the
 * source is kept on a list, with an event that says when it can be freed. */
#include <pthread.h>
#include <stdlib.h>

#include "cuda/runtime.h"

/* A source stays listed until a later upload, so a large one is waited for instead. */
enum { MOST_KEPT_BYTES = 256 << 10 };

typedef struct upload {
    void *source;
    cudaEvent_t copied;
    struct upload *next;
} upload;

/* Oldest first. */
static struct {
    pthread_mutex_t mutex;
    upload *first, **end;
} pending = {PTHREAD_MUTEX_INITIALIZER, .end = &pending.first};

/* Adds an upload to the list, and frees the oldest ones if they have finished. */
static void keep(upload *latest) {
    pthread_mutex_lock(&pending.mutex);
    *pending.end = latest, pending.end = &latest->next;
    while (pending.first != latest && cudaEventQuery(pending.first->copied) == cudaSuccess) {
        upload *done = pending.first;
        pending.first = done->next;
        cudaEventDestroy(done->copied), ndv_free(done->source), free(done);
    }
    pthread_mutex_unlock(&pending.mutex);
}

int ndv_gpu_send(void *to, void *source, int64_t bytes, cudaStream_t stream) {
    cudaError_t error = cudaMemcpyAsync(to, source, bytes, cudaMemcpyHostToDevice, stream);
    upload *latest = !error && bytes <= MOST_KEPT_BYTES ? calloc(1, sizeof *latest) : NULL;
    if (latest && ndv_gpu_record_new(&latest->copied, cudaEventDisableTiming, stream) == NDV_OK) {
        latest->source = source;
        keep(latest);
        return NDV_OK;
    }
    if (!error) error = cudaStreamSynchronize(stream);
    ndv_free(source), free(latest);
    return ndv_gpu_check(error, "uploading");
}
