/* Device memory, and the order in which streams may use it.
 *
 * A buffer notes which streams have used it and records no events, so a program on one stream pays
 * nothing. When another stream comes, it waits for all that those have queued by then. */
#include <pthread.h>
#include <stdlib.h>

#include "cuda/runtime.h"

struct ndv_buffer {
    int device;
    void *owned;           /* null for adopted memory */
    int64_t bytes;         /* of that */
    bool lent;             /* another library may be using it, on streams that we do not know */
    cudaStream_t writer;   /* the stream of the last write */
    cudaStream_t *readers; /* the others since that write */
    int reader_count;
};

/* Guards every buffer's list of streams. The storage's own lock is not enough, since several
 * readers hold that at once. */
static pthread_mutex_t records = PTHREAD_MUTEX_INITIALIZER;

/* If the device is full, the pool may still hold freed blocks, some of them waiting on other
 * streams. So it waits for the device, empties the pool and tries again. */
static cudaError_t take_from_pool(void **data, size_t size, cudaMemPool_t pool,
                                  cudaStream_t stream) {
    cudaError_t error = cudaMallocFromPoolAsync(data, size, pool, stream);
    if (error != cudaErrorMemoryAllocation) return error;
    if ((error = cudaDeviceSynchronize()) || (error = cudaMemPoolTrimTo(pool, 0))) return error;
    return cudaMallocFromPoolAsync(data, size, pool, stream);
}

int ndv_gpu_malloc(void **data, int64_t bytes, cudaStream_t stream) {
    const ndv_gpu_facts *facts;
    NDV_TRY(ndv_gpu_current_facts(&facts));
    size_t size = max64(bytes, 1);
    cudaError_t error =
        facts->pool ? take_from_pool(data, size, facts->pool, stream) : cudaMalloc(data, size);
    if (error != cudaSuccess) *data = NULL;
    if (error == cudaErrorMemoryAllocation)
        return ndv_fail(NDV_ERROR_MEMORY, "cannot allocate %lld bytes on the GPU",
                        (long long)bytes);
    return ndv_gpu_check(error, "allocating");
}

/* A free fails only when CUDA is shutting down, or with an error that every later call repeats. */
void ndv_gpu_free(void *data, cudaStream_t stream) {
    const ndv_gpu_facts *facts;
    if (!data || ndv_gpu_current_facts(&facts) != NDV_OK) return;
    facts->pool ? cudaFreeAsync(data, stream) : cudaFree(data);
}

int ndv_gpu_empty_cache(int device) {
    const ndv_gpu_facts *facts;
    NDV_TRY(ndv_gpu_synchronize_device(device));
    ndv_gpu_forget_graphs();
    ON_DEVICE(device);
    NDV_TRY(ndv_gpu_current_facts(&facts));
    return facts->pool ? ndv_gpu_check(cudaMemPoolTrimTo(facts->pool, 0), "freeing") : NDV_OK;
}

static int await_all_users(const ndv_buffer *buffer, cudaStream_t stream) {
    for (int i = 0; i < buffer->reader_count; i++)
        NDV_TRY(ndv_gpu_make_wait(stream, buffer->readers[i]));
    return ndv_gpu_make_wait(stream, buffer->writer);
}

static int become_writer(ndv_buffer *buffer, cudaStream_t stream) {
    NDV_TRY(await_all_users(buffer, stream));
    buffer->writer = stream, buffer->reader_count = 0;
    return NDV_OK;
}

static int become_reader(ndv_buffer *buffer, cudaStream_t stream) {
    bool has_waited = stream == buffer->writer;
    for (int i = 0; i < buffer->reader_count; i++) has_waited |= stream == buffer->readers[i];
    if (has_waited) return NDV_OK;
    NDV_TRY(ndv_gpu_make_wait(stream, buffer->writer));
    cudaStream_t *grown = realloc(buffer->readers, (buffer->reader_count + 1) * sizeof *grown);
    if (!grown) return ndv_fail(NDV_ERROR_MEMORY, "cannot grow a buffer's list of streams");
    buffer->readers = grown;
    buffer->readers[buffer->reader_count++] = stream;
    return NDV_OK;
}

int ndv_gpu_use(ndv_buffer *buffer, bool write, const ndv_stream *stream) {
    if (buffer->device != stream->device)
        return ndv_fail(NDV_ERROR_DEVICE, "memory of cuda:%d met a stream of cuda:%d",
                        buffer->device, stream->device);
    pthread_mutex_lock(&records);
    int status = (write ? become_writer : become_reader)(buffer, stream->handle);
    pthread_mutex_unlock(&records);
    return status;
}

int ndv_gpu_adopt(ndv_buffer **buffer, const ndv_stream *producer, const ndv_stream *stream) {
    ON_DEVICE(stream->device);
    if (producer) NDV_TRY(ndv_gpu_make_wait(stream->handle, producer->handle));
    *buffer = malloc(sizeof **buffer);
    if (!*buffer) return ndv_fail(NDV_ERROR_MEMORY, "cannot allocate a buffer's record");
    **buffer = (ndv_buffer){stream->device, .writer = stream->handle};
    return NDV_OK;
}

int ndv_gpu_allocate(ndv_buffer **buffer, char **data, int64_t bytes, int zeroed,
                     const ndv_stream *stream) {
    ON_DEVICE(stream->device);
    NDV_TRY(ndv_gpu_adopt(buffer, NULL, stream));
    int status = ndv_gpu_malloc(&(*buffer)->owned, bytes, stream->handle);
    *data = (*buffer)->owned;
    if (status == NDV_OK && zeroed)
        status = ndv_gpu_check(cudaMemsetAsync(*data, 0, bytes, stream->handle), "zeroing");
    if (status != NDV_OK) {
        ndv_gpu_free(*data, stream->handle), free(*buffer);
        return status;
    }
    (*buffer)->bytes = bytes;
    ndv_gpu_count_in_use(stream->device, bytes);
    return NDV_OK;
}

/* The consumer's stream waits for our work. If it is the default stream it also becomes the writer,
 * so that our later work waits for it. Any other could be destroyed while we still named it.
 *
 * If its device is given as -1, the host then waits for that stream. Unlike a synchronisation, this
 * reports no bad index, as the consumer might swallow the error. */
int ndv_gpu_lend(ndv_buffer *buffer, const ndv_stream *consumer) {
    ON_DEVICE(buffer->device);
    ndv_gpu_open_pool_to_peers(buffer->device);
    int status = NDV_OK;
    pthread_mutex_lock(&records);
    buffer->lent = true;
    if (consumer)
        status = consumer->handle ? await_all_users(buffer, consumer->handle)
                                  : become_writer(buffer, NULL);
    pthread_mutex_unlock(&records);
    if (status != NDV_OK || !consumer || consumer->device >= 0) return status;
    return ndv_gpu_check(cudaStreamSynchronize(consumer->handle), "exporting");
}

static int free_after_users(ndv_buffer *buffer) {
    ON_DEVICE(buffer->device);
    if (buffer->lent) CUDA_TRY(cudaDeviceSynchronize(), "freeing");
    NDV_TRY(await_all_users(buffer, buffer->writer));
    if (!buffer->owned) return ndv_gpu_check(cudaStreamSynchronize(buffer->writer), "freeing");
    ndv_gpu_free(buffer->owned, buffer->writer);
    ndv_gpu_count_in_use(buffer->device, -buffer->bytes);
    return NDV_OK;
}

void ndv_gpu_release(ndv_buffer *buffer) {
    free_after_users(buffer); /* it fails only as ndv_gpu_free does */
    free(buffer->readers);
    free(buffer);
}

int ndv_gpu_upload(void *to, ndv_buffer *buffer, const void *from, int64_t bytes,
                   const ndv_stream *stream) {
    ON_DEVICE(stream->device);
    if (bytes == 0) return NDV_OK;
    NDV_TRY(ndv_gpu_use(buffer, true, stream));
    return ndv_gpu_send_and_wait(to, from, bytes, stream->handle);
}

int ndv_gpu_download(void *to, const void *from, ndv_buffer *buffer, int64_t bytes,
                     const ndv_stream *stream) {
    ON_DEVICE(stream->device);
    NDV_TRY(ndv_gpu_use(buffer, false, stream));
    if (bytes > 0)
        CUDA_TRY(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream->handle),
                 "downloading");
    return ndv_gpu_synchronize_stream(stream);
}
