/* Uploads that the caller does not wait for: an op's indices, or its bytecode.
 *
 * A copy from ordinary memory may wait for all of the stream's earlier work. So the bytes go
 * through a ring of pinned slots, each with an event that says when it can be used again. */
#include <pthread.h>
#include <string.h>

#include "cuda/runtime.h"

/* The host can be this many small uploads ahead of the device. */
enum { SLOTS = 256, SLOT_BYTES = 16 << 10 };
/* Anything larger would take much of the ring, and a wait costs little beside its copy. */
enum { MOST_STAGED_BYTES = 16 * SLOT_BYTES };

static struct {
    pthread_mutex_t mutex;
    char (*slots)[SLOT_BYTES];
    cudaEvent_t copied[SLOTS]; /* null if the slot is free */
    int next;
} ring = {PTHREAD_MUTEX_INITIALIZER};

static int send_through_slot(char *to, const char *from, int64_t bytes, cudaStream_t stream) {
    if (!ring.slots)
        CUDA_TRY(cudaHostAlloc((void **)&ring.slots, SLOTS * SLOT_BYTES, cudaHostAllocPortable),
                 "allocating pinned memory");
    cudaEvent_t *copied = &ring.copied[ring.next], event;
    if (*copied) {
        CUDA_TRY(cudaEventSynchronize(*copied), "uploading");
        cudaEventDestroy(*copied), *copied = NULL;
    }
    const void *staged = memcpy(ring.slots[ring.next], from, bytes);
    CUDA_TRY(cudaMemcpyAsync(to, staged, bytes, cudaMemcpyHostToDevice, stream), "uploading");
    NDV_TRY(ndv_gpu_record_new(&event, cudaEventDisableTiming, stream));
    *copied = event, ring.next = (ring.next + 1) % SLOTS;
    return NDV_OK;
}

int ndv_gpu_send_and_wait(void *to, const void *from, int64_t bytes, cudaStream_t stream) {
    CUDA_TRY(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream), "uploading");
    return ndv_gpu_check(cudaStreamSynchronize(stream), "uploading");
}

int ndv_gpu_send(void *to, const void *from, int64_t bytes, cudaStream_t stream) {
    if (bytes > MOST_STAGED_BYTES) return ndv_gpu_send_and_wait(to, from, bytes, stream);
    int status = NDV_OK;
    pthread_mutex_lock(&ring.mutex);
    for (int64_t done = 0; done < bytes && status == NDV_OK; done += SLOT_BYTES)
        status = send_through_slot((char *)to + done, (const char *)from + done,
                                   min64(bytes - done, SLOT_BYTES), stream);
    pthread_mutex_unlock(&ring.mutex);
    return status;
}
