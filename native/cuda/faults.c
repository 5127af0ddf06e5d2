/* Bad indices that only a kernel could see.
 *
 * There is no telling who will read the spoiled result, so every thread that was using a GPU at the
 * time is told, once, at its next synchronisation. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "cuda/runtime.h"

static struct {
    pthread_mutex_t mutex;
    ndv_fault *_Atomic record;
    _Atomic uint64_t collected; /* counts from 1 */
    char latest[128];
} faults = {PTHREAD_MUTEX_INITIALIZER, .collected = 1};

static _Thread_local uint64_t reported; /* 0 until this thread uses a GPU */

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
