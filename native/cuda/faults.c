/* Reports indices that are out of range, when they are in device memory.
 *
 * Only the kernel sees such an index, after the call has returned, so it notes it in a record that
 * the host can read. Any thread might go on to read the spoiled result. So every thread that was
 * using a GPU at the time gets the error, once, at its next synchronisation. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "cuda/runtime.h"

static struct {
    pthread_mutex_t mutex;
    ndv_fault *_Atomic record;
    _Atomic uint64_t collected; /* one more than the number of faults so far */
    char latest[128];
} faults = {PTHREAD_MUTEX_INITIALIZER, .collected = 1};

static _Thread_local uint64_t
    reported; /* `collected` when it last looked, or 0 before it uses a GPU */

static int create_record(void) {
    void *record;
    CUDA_TRY(cudaHostAlloc(&record, sizeof(ndv_fault), cudaHostAllocPortable | cudaHostAllocMapped),
             "allocating pinned memory");
    *(ndv_fault *)record = (ndv_fault){0};
    faults.record = record;
    return NDV_OK;
}

int ndv_gpu_fault_record(ndv_fault **record) {
    int status = NDV_OK;
    if (!faults.record) {
        pthread_mutex_lock(&faults.mutex);
        if (!faults.record) status = create_record();
        pthread_mutex_unlock(&faults.mutex);
    }
    *record = faults.record;
    return status;
}

void ndv_gpu_watch_faults(void) {
    if (!reported) reported = faults.collected;
}

static void collect(volatile ndv_fault *record) {
    char value[24];
    snprintf(value, sizeof value, record->is_unsigned ? "%llu" : "%lld", (long long)record->value);
    snprintf(faults.latest, sizeof faults.latest, "%s, outside %lld to %lld", value,
             (long long)record->least, (long long)record->end - 1);
    record->raised = false;
    faults.collected++;
}

int ndv_gpu_report_faults(void) {
    int status = NDV_OK;
    ndv_gpu_watch_faults();
    pthread_mutex_lock(&faults.mutex);
    volatile ndv_fault *record = faults.record;
    if (record && record->raised) collect(record);
    if (reported != faults.collected)
        status = ndv_fail(NDV_ERROR_BOUNDS,
                          "an earlier op on the GPU met an index, position or length of %s",
                          faults.latest);
    reported = faults.collected;
    pthread_mutex_unlock(&faults.mutex);
    return status;
}
